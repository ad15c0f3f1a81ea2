"""Differential phase contrast: the derivative of the line integrals across the detector."""

from dataclasses import replace

import torch

from operators.absorption import Absorption
from operators.checks import positions
from operators.geometry import CircularGeometry, Geometry
from operators.grid import Grid
from operators.linear import Operator


class DifferentialPhase(Operator):
    """`sensitivity` x (line integral at a pixel's right edge - at its left edge) / (its width scaled to the axis).

    `grid` and `backend` are as for `Absorption`. A negative sensitivity stands for gratings that step the other way.
    """

    geometry: CircularGeometry
    differential = True

    def __init__(
        self, geometry: Geometry, grid: Grid | None = None, sensitivity: float = 1.0, backend: str = "auto"
    ) -> None:
        if not isinstance(geometry, CircularGeometry):
            raise ValueError("Differential phase needs a parallel_beam, fan_beam or cone_beam geometry.")
        (self.sensitivity,) = positions("sensitivity", sensitivity, 1)
        if not self.sensitivity:
            raise ValueError("sensitivity must not be zero.")
        self.geometry, self.grid, self.backend = geometry, grid or geometry.default_grid(), backend
        self._edges = Absorption(replace(geometry.widened(0, 1), center=geometry.center + 0.5), self.grid, backend)
        self._scale = self.sensitivity * geometry.magnification / geometry.pixel_size[1]

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        return self._edges.forward(volume).diff().mul_(self._scale)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        edges = projections.new_empty(len(projections), *self._edges.geometry.shape)
        torch.sub(projections[..., :-1], projections[..., 1:], out=edges[..., 1:-1])
        edges[..., 0], edges[..., -1] = -projections[..., 0], projections[..., -1]
        return self._edges.adjoint(edges).mul_(self._scale)

    def exact_adjoint(self, device: torch.device | str = "cpu") -> bool:
        return self._edges.exact_adjoint(device)

    def on(self, grid: Grid | None = None, geometry: Geometry | None = None) -> "DifferentialPhase":
        return DifferentialPhase(geometry or self.geometry, grid or self.grid, self.sensitivity, self.backend)
