"""The CPU back end: numba kernels on explicit vectors, with one module for each kind of geometry."""

from importlib import import_module
from types import ModuleType

import torch

from operators.backends import Projector
from operators.geometry import CircularGeometry, ConeBeam, FanBeam, Geometry, ParallelBeam
from operators.grid import Grid

_MODULES = {ParallelBeam: "planar", FanBeam: "planar", ConeBeam: "cone"}


def _kernels(geometry: Geometry) -> ModuleType:
    return import_module(f"{__name__}.{_MODULES.get(type(geometry), 'general')}")


class _OnHost:
    """A projector for tensors on any device: the kernels see CPU tensors, and the results stay on the CPU."""

    exact_adjoint = True

    def __init__(self, kernels: Projector) -> None:
        self._kernels = kernels

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        return self._kernels.forward(volume.detach().cpu())

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        return self._kernels.adjoint(projections.detach().cpu())


def projector(geometry: Geometry, grid: Grid) -> Projector:
    return _OnHost(_kernels(geometry).projector(geometry, grid))


def backproject(geometry: CircularGeometry, grid: Grid, filtered: torch.Tensor) -> torch.Tensor:
    on_host = filtered.detach().cpu().contiguous()
    volume: torch.Tensor = _kernels(geometry).backproject(geometry, grid, on_host)
    return volume
