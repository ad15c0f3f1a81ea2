"""The settings of a reconstruction."""

from pnp.config.correction import CorrectionOptions
from pnp.config.grating import GratingOptions
from pnp.config.reading import ReadingOptions


class Config(GratingOptions, CorrectionOptions, ReadingOptions):
    """Everything that `pnp.reconstruct` needs besides the scan."""
