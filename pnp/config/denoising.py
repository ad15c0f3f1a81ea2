"""How `pnp denoise` treats each slice."""

from pydantic import Field

from pnp.config.options import Options


class DenoisingOptions(Options):
    """How `pnp denoise` treats each slice."""

    denoiser: str = Field("insidenet", title="NAME")
    """insidenet, insidenet-gated, unet, bm3d, tv, or one that another package registers."""

    weights: str | None = Field(None, title="NAME|PATH")
    """A network's weights: general (the default), absorption, phase, or a .safetensors file."""

    sigma: float | None = Field(None, ge=0)
    """The noise's standard deviation, in the images' own unit. Estimated for each slice by default."""
