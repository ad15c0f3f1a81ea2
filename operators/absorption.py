"""The X-ray transform: line integrals through a volume."""

import numpy as np
import torch

from operators import backends
from operators.geometry import CircularGeometry, DivergentBeam, Geometry
from operators.grid import Grid
from operators.linear import Operator
from operators.slices import mix, slices_to_rows


class Absorption(Operator):
    """Line integrals of a volume in 1/mm along the rays of `geometry`.

    `grid` defaults to the geometry's own. `backend` is "auto", "numba" (CPU), "triton" (CUDA) or "astra".
    """

    def __init__(self, geometry: Geometry, grid: Grid | None = None, backend: str = "auto") -> None:
        if backend != "auto" and backend not in backends.BACKENDS:
            raise ValueError(f"There is no back end {backend!r}; choose auto, {', '.join(backends.BACKENDS)}.")
        if grid is None:
            if not isinstance(geometry, CircularGeometry):
                raise ValueError("A per-view geometry has no default grid; pass a pnp.Grid.")
            grid = geometry.default_grid()
        if isinstance(geometry, DivergentBeam):
            _check_source_outside(geometry, grid)
        self.geometry, self.grid, self.backend = geometry, grid, backend
        self._projectors: dict[torch.device, backends.Projector] = {}
        self._matrices: dict[tuple[torch.device, bool], torch.Tensor] = {}

        # Planar kernels map slices to rows one to one, so z is resampled on the side that leaves them fewer planes.
        self._to_rows, self._kernel_geometry, self._kernel_grid = None, geometry, grid
        if isinstance(geometry, CircularGeometry) and geometry.planar:
            self._to_rows = slices_to_rows(geometry, grid)
        if self._to_rows is not None:
            assert isinstance(geometry, CircularGeometry)
            planes = min(self._to_rows.shape)
            self._kernel_geometry, self._kernel_grid = geometry.select(rows=slice(planes)), grid.slab(0, planes)

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        if self._to_rows is not None and self._kernel_grid.shape != self.grid.shape:
            return self._projector(volume.device).forward(self._mix(volume, 1, transposed=False)).to(volume.device)
        projections = self._projector(volume.device).forward(volume).to(volume.device)
        return projections if self._to_rows is None else self._mix(projections, 2, transposed=False)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        projector, device = self._projector(projections.device), projections.device
        if self._to_rows is None:
            return projector.adjoint(projections).to(device)
        if self._kernel_grid.shape != self.grid.shape:
            return self._mix(projector.adjoint(projections).to(device), 1, transposed=True)
        return projector.adjoint(self._mix(projections, 2, transposed=True)).to(device)

    def exact_adjoint(self, device: torch.device | str = "cpu") -> bool:
        return self._projector(torch.device(device)).exact_adjoint

    def on(self, grid: Grid | None = None, geometry: Geometry | None = None) -> "Absorption":
        return Absorption(geometry or self.geometry, grid or self.grid, self.backend)

    def _mix(self, values: torch.Tensor, axis: int, transposed: bool) -> torch.Tensor:
        assert self._to_rows is not None
        if (key := (values.device, transposed)) not in self._matrices:
            self._matrices[key] = (self._to_rows.T if transposed else self._to_rows).coalesce().to(values.device)
        return mix(self._matrices[key], values, axis)

    def _projector(self, device: torch.device) -> backends.Projector:
        if device not in self._projectors:
            self._projectors[device] = backends.projector(
                self.backend, self._kernel_geometry, self._kernel_grid, device
            )
        return self._projectors[device]


def _check_source_outside(geometry: DivergentBeam, grid: Grid) -> None:
    reach = np.hypot(*(np.abs(grid.coordinates(axis)).max() + grid.voxel_size[axis] for axis in (1, 2)))
    if reach >= geometry.source_to_axis:
        raise ValueError(
            f"The grid reaches {reach:g} mm from the axis, and the source is only {geometry.source_to_axis:g} mm away. "
            "Check voxel_size, pixel_size and the distances: all are in mm."
        )
