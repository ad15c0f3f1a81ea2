"""How `pnp denoise` treats each slice."""

from pydantic import ByteSize, Field

from pnp.config.options import Options


class DenoiserOptions(Options):
    """The denoiser, and the noise that it removes."""

    denoiser: str = Field(default="insidenet", title="NAME")
    """insidenet, insidenet-gated, unet, bm3d, tv, or one that another package registers."""

    weights: str | None = Field(default=None, title="NAME|PATH")
    """A network's weights: general (the default), absorption, phase, or a .safetensors file."""

    sigma: float | None = Field(default=None, ge=0)
    """The noise's standard deviation, in the images' own unit. Estimated for each slice by default."""


class DenoisingOptions(DenoiserOptions):
    """How `pnp denoise` treats each slice."""

    memory: ByteSize | None = Field(default=None, gt=0, title="2GB", exclude=True)  # of this machine, so not stored
    """The most memory for the whole process. By default, most of what is free."""
