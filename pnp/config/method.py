"""How the volume is computed, on which grid, and with what."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ByteSize, Field, PositiveFloat

from denoisers.registry import denoiser_names
from pnp.config.options import Options
from pnp.solvers.registry import METHODS


def _registered(name: str) -> str:
    """The papers write INSIDEnet, U-net and BM3D, so case and hyphens are free."""
    names = denoiser_names()
    for each in (name, name.lower(), name.lower().replace("-", "")):
        if each in names:
            return each
    raise ValueError(f"choose from {', '.join(names)}")


def _method(name: str) -> str:
    if (choice := name.strip().lower().replace("_", "-")) not in (names := [*METHODS, "fbp"]):
        raise ValueError(f"choose from {', '.join(names)}")
    return choice


def _box(text: str) -> str:
    if not re.fullmatch(r"(-?\d+)?:(-?\d+)?,(-?\d+)?:(-?\d+)?", box := "".join(text.split())):
        raise ValueError("write the rows and then the columns, as in 100:300,250:400")
    return box


def check_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d{1,2})?", name.lower()):
        raise ValueError(f"There is no device {name!r}; choose auto, cpu, cuda or cuda:N.")
    return name.lower()


DenoiserName = Annotated[str, AfterValidator(_registered)]


class MethodOptions(Options):
    """How the volume is computed."""

    method: Annotated[str, AfterValidator(_method)] = Field(default="admm", title="|".join([*METHODS, "fbp"]))
    """Plug-and-play ADMM or proximal gradient descent, or filtered backprojection alone."""
    denoiser: DenoiserName = Field(default="insidenet", title="NAME")
    """The solver's prior: insidenet, insidenet-gated, unet, bm3d, tv, or one that another package registers."""
    weights: str | None = Field(default=None, title="NAME|PATH")
    """A network's weights, for the prior or for --post: general, phase, absorption or a .safetensors file."""
    strength: float = Field(default=1, ge=1e-3, le=1e3, title="FACTOR")
    """Multiplies the strength that is chosen from the data. More is smoother."""
    post: DenoiserName | None = Field(default=None, title="NAME")
    """A denoiser for the reconstructed slices."""
    window: Literal["ramp", "shepp-logan", "cosine", "hamming", "hann"] = "ramp"
    """FBP's filter, from the sharpest to the smoothest."""
    depth: int = Field(default=4, ge=1, le=16, title="SLICES")
    """Above 1, insidenet sees adjacent slices together, in blocks of 4 times this. Use 1 for unrelated rows."""
    nonnegative: bool = False
    """Let the solver return no negative values."""
    upper_bound: Literal["auto"] | PositiveFloat | None = Field(default=None, title="auto|COEFFICIENT")
    """The solver's highest value. auto measures it, for an object of one material and air."""
    support: str | None = Field(default=None, min_length=1, title="disc|field|FILE")
    """The solver's volume is 0 outside a disc fitted to the outline, the field of view, or a one-slice mask."""
    iterations: int = Field(default=100, ge=1, le=100_000, title="COUNT")
    """The most iterations of the solver."""
    tolerance: float | None = Field(default=None, ge=0, title="RESIDUAL")
    """Stop at this relative fixed-point residual. By default, once the residual is far below the noise."""
    restore: bool | None = None
    """Put back what the prior removed and the data prove. By default, for insidenet."""
    checks: bool = True
    """Check the result against the data, and end with a verdict and a page of evidence."""

    def solver_settings(self) -> dict[str, Any]:
        """A one-shot scan is fitted even under FBP, and then by ADMM."""
        names = {"strength", "nonnegative", "iterations", "tolerance", "restore"}
        return self.model_dump(include=names) | {"method": "admm" if self.method == "fbp" else self.method}


class GridOptions(Options):
    """The voxels within a slice."""

    voxel_size: float | None = Field(default=None, gt=0, title="MM")
    """A voxel's width, in pixels where no pixel size is known. By default it is a pixel's width at the axis."""
    size: int | None = Field(default=None, ge=1, le=65_536, title="VOXELS")
    """Voxels across a slice. By default the slice covers the field of view."""
    roi: Annotated[str, AfterValidator(_box)] | None = Field(default=None, title="Y0:Y1,X0:X1")
    """A region of interest: keep only these rows and columns of the full slice, counted as in Python."""
    mask: bool = False
    """Set the voxels outside the field of view to air's value."""


class MachineOptions(Options):
    """What a run may use, which changes the result by rounding only."""

    device: Annotated[str, AfterValidator(check_device)] = Field(default="auto", title="cpu|cuda|cuda:N")
    """Where to compute; auto is a GPU if there is one."""
    threads: int | None = Field(default=None, ge=1, le=4096, title="COUNT")
    """The most CPU threads. By default, all cores."""
    memory: ByteSize | None = Field(default=None, gt=0, title="SIZE")
    """The most memory for a whole process, as in 2GB or 1.5GiB. By default, 70% of what is free."""


class ResourceOptions(MachineOptions):
    """A cluster."""

    scheduler: str | None = Field(default=None, min_length=1, title="ADDRESS")
    """A Dask scheduler whose workers compute the slabs. They must see the files under the same paths."""
