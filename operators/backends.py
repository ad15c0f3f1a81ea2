"""The back ends that project, and the choice between them."""

import warnings
from importlib import import_module
from importlib.util import find_spec
from typing import Protocol

import torch

from operators.geometry import CircularGeometry, Geometry
from operators.grid import Grid

# Each module has `projector(geometry, grid) -> Projector`. Those that `auto` picks also have `backproject`.
BACKENDS = {"numba": "operators.cpu", "triton": "operators.gpu", "astra": "operators.astra_backend"}


class Projector(Protocol):
    """Line integrals for one geometry and grid, on contiguous float32 tensors with one batch axis.

    For a planar geometry the slices are the detector rows, one to one, whatever their pitch.
    """

    exact_adjoint: bool

    def forward(self, volume: torch.Tensor) -> torch.Tensor: ...

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor: ...


def projector(backend: str, geometry: Geometry, grid: Grid, device: torch.device) -> Projector:
    """The named back end's projector; `auto` is the fastest one with an exact transpose on `device`."""
    module = import_module(BACKENDS[_automatic(geometry, grid, device) if backend == "auto" else backend])
    # ASTRA alone has different projectors for different devices.
    result: Projector = module.projector(geometry, grid, *([device] if backend == "astra" else []))
    return result


def backproject(geometry: CircularGeometry, grid: Grid, filtered: torch.Tensor) -> torch.Tensor:
    """FBP's backprojection of (batch, view, row, column): not a transpose, but an interpolation on the detector.

    Each voxel sums, over the views, the (bi)linear interpolation at its centre's image, with zeros beyond the detector.
    For a point source each term is multiplied by (source_to_axis / depth) ** 2, the depth being taken along the central
    ray. For a planar geometry the slices are the rows, one to one.
    """
    backend = _automatic(geometry, grid, filtered.device)
    options = {"distance_power": 2} if backend == "triton" else {}
    volume: torch.Tensor = import_module(BACKENDS[backend]).backproject(geometry, grid, filtered, **options)
    return volume.to(filtered.device)


def _automatic(geometry: Geometry, grid: Grid, device: torch.device) -> str:
    if device.type != "cuda":
        return "numba"
    installed = find_spec("triton") is not None
    obstacle = import_module(BACKENDS["triton"]).obstacle(geometry, grid) if installed else "Triton is not installed"
    if obstacle:
        warnings.warn(f"Projecting on the CPU, which is much slower: {obstacle}.", stacklevel=2)
    return "numba" if obstacle else "triton"
