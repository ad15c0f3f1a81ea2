"""The settings of a reconstruction."""

from pnp.config.correction import CorrectionOptions
from pnp.config.grating import GratingOptions
from pnp.config.method import GridOptions, MethodOptions, ResourceOptions
from pnp.config.reading import ReadingOptions
from pnp.config.selfsupervised import SelfSupervisedOptions


class Config(
    ResourceOptions,
    SelfSupervisedOptions,
    GratingOptions,
    GridOptions,
    CorrectionOptions,
    ReadingOptions,
    MethodOptions,
):
    """Everything that `pnp.reconstruct` needs besides the scan."""
