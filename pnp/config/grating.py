"""Which signal of a grating interferometer is reconstructed, and how it is retrieved."""

from pnp.config.options import Options


class GratingOptions(Options):
    """Which signal of a grating interferometer is reconstructed, and how it is retrieved."""
