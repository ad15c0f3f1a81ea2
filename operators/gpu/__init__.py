"""The CUDA back end: Triton kernels for circular scans, with the weights of `operators.rays`."""

import math

import torch

from operators.backends import Projector
from operators.geometry import CircularGeometry, Geometry
from operators.grid import Grid

try:
    from operators.gpu import cone, cone_adjoint, planar
except ModuleNotFoundError as error:
    raise ValueError(f"backend='triton' needs the package {error.name}; run pip install triton.") from error
from operators.gpu.plane import Plane
from operators.gpu.primitives import INTERPRETED

LARGEST = 2**29  # values in a sinogram, a slice or one view's table: the kernels count those in 32 bits


def obstacle(geometry: Geometry, grid: Grid) -> str | None:
    """Why these kernels can't project this scan, if they can't."""
    if not isinstance(geometry, CircularGeometry):
        return "the GPU kernels take only parallel_beam, fan_beam and cone_beam scans"
    if max(geometry.views * geometry.shape[2], grid.shape[1] * grid.shape[2]) > LARGEST:
        return f"a sinogram of {geometry.shape[::2]} or a slice of {grid.shape[1:]} has over {LARGEST} values"
    if not geometry.planar:
        table = cone_adjoint.table_shape(Plane(geometry, grid, torch.device("cpu")))
        if math.prod(table) > LARGEST:
            return f"a voxel's shadow is up to {table[1] - 1} rows high, too many on a detector of {geometry.shape[1:]}"
    return None


def _kernels(geometry: CircularGeometry, grid: Grid, device: torch.device) -> planar.Kernels | cone.Kernels:
    if device.type != "cuda" and not INTERPRETED:
        raise ValueError(f"backend='triton' needs CUDA tensors, but the data is on {device}; use backend='auto'.")
    return (planar if geometry.planar else cone).Kernels(Plane(geometry, grid, device))


class _OnDevice:
    """Runs the kernels on the device of the tensor that is given, which keeps its own tables."""

    exact_adjoint = True

    def __init__(self, geometry: CircularGeometry, grid: Grid) -> None:
        self._geometry, self._grid = geometry, grid
        self._by_device: dict[torch.device, planar.Kernels | cone.Kernels] = {}

    def _on(self, device: torch.device) -> planar.Kernels | cone.Kernels:
        if device not in self._by_device:
            self._by_device[device] = _kernels(self._geometry, self._grid, device)
        return self._by_device[device]

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        with torch.cuda.device_of(volume):
            return self._on(volume.device).forward(volume.contiguous())

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        with torch.cuda.device_of(projections):
            return self._on(projections.device).adjoint(projections.contiguous())


def projector(geometry: Geometry, grid: Grid) -> Projector:
    if reason := obstacle(geometry, grid):
        raise ValueError(f"backend='triton' can't be used: {reason}; use backend='auto'.")
    assert isinstance(geometry, CircularGeometry)
    return _OnDevice(geometry, grid)


def backproject(geometry: CircularGeometry, grid: Grid, filtered: torch.Tensor, distance_power: int) -> torch.Tensor:
    with torch.cuda.device_of(filtered):
        return _kernels(geometry, grid, filtered.device).backproject(filtered.contiguous(), distance_power)
