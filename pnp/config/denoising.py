"""How `pnp denoise` treats each slice."""

from typing import Literal

from pydantic import Field

from pnp.config.method import DenoiserName, MachineOptions
from pnp.config.options import Options
from pnp.config.storing import TypeOptions


class DenoiserOptions(Options):
    """The denoiser, and the noise that it removes."""

    denoiser: DenoiserName = Field(default="insidenet", title="NAME")
    """insidenet, insidenet-gated, unet, bm3d, tv, or one that another package registers."""

    weights: str | None = Field(default=None, title="NAME|PATH")
    """A network's weights: general (the default), absorption, phase, or a .safetensors file."""

    sigma: float | None = Field(default=None, ge=0)
    """The noise's standard deviation, in the images' own unit. By default it is estimated from the slices."""


class OutputOptions(TypeOptions):
    """The denoised file."""

    dtype: Literal["float32", "uint16", "uint8", "input"] = "float32"  # type: ignore[assignment]
    """Integers get one scale for the whole volume. input keeps the input's type and scaling, as DICOM always does."""


class DenoisingOptions(MachineOptions, OutputOptions, DenoiserOptions):
    """How `pnp denoise` treats each slice."""
