"""Weight, filter and backproject, a few views at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from operators.absorption import Absorption
from operators.fbp.coverage import CENTRED, ray_weights
from operators.fbp.filters import WINDOWS, RowFilter, hilbert, ramp
from operators.fbp.interpolation import Interpolation
from operators.fbp.rows import Rows
from operators.geometry import CircularGeometry, DivergentBeam
from operators.grid import Grid
from operators.interop import as_operator, in_view_order
from operators.phase import DifferentialPhase
from pnp_runtime.arrays import Array, like

CACHED = 2**17  # filtered samples that a CPU works on at once
STORED = 2**26  # filtered samples that wait for one backprojection, unless the volume is larger


class NoFBP(ValueError):
    """The operator has no analytic inverse here. The iterative solvers still apply."""


def fbp(A: Any, y: Array, window: str = "ramp") -> Array:
    """Invert `y = A(x)` by filtered backprojection: FDK for cone beam, and the Hilbert filter for differential phase.

    `window` is "ramp" (none), "shepp-logan", "cosine", "hamming" or "hann", from the sharpest to the smoothest.
    Uneven angles, short scans, offset detectors and truncated objects need no option.
    """
    A, y = as_operator(A), in_view_order(A, y)
    if not isinstance(A, Absorption | DifferentialPhase):
        raise NoFBP(f"FBP inverts Absorption and DifferentialPhase, not {type(A).__name__}; use admm or pgd.")
    if not isinstance(A.geometry, CircularGeometry):
        raise NoFBP("FBP needs a circular scan, and this geometry is given view by view; use admm or pgd.")
    if window not in WINDOWS:
        raise ValueError(f"There is no window {window!r}; choose {', '.join(WINDOWS)}.")
    given = A.as_projections(y)
    projections = given.reshape(-1, *A.geometry.shape)
    if isinstance(A, DifferentialPhase):
        stage: _Filtering = _PhaseFiltering(A.geometry, A.grid, window, given.device, 1 / A.sensitivity)
    else:
        stage = _Filtering(
            A.geometry, A.grid, window, given.device, A.geometry.magnification / A.geometry.pixel_size[1]
        )

    volume = _backproject(stage, A.grid, projections)
    if not volume.sum().isfinite() and (bad := int((~given.isfinite()).sum())):
        raise ValueError(f"{bad} of the projections' values are NaN or infinite; fill them in before FBP.")
    return like(volume.reshape(*given.shape[:-3], *A.grid.shape), y)


class _Filtering:
    """From some views of line integrals to what is backprojected, on the detector of `self.geometry`."""

    kernel = staticmethod(ramp)

    def __init__(self, geometry: CircularGeometry, grid: Grid, window: str, device: torch.device, scale: float) -> None:
        self._rows = Rows(geometry, grid, device)
        self._filter = RowFilter(self.kernel, window, geometry, grid, device)
        self._weights = torch.from_numpy(scale * ray_weights(geometry)[:, None]).to(device, torch.float32)
        self._cosines = None
        resampled, (below, above) = self._rows.geometry, self._rows.beyond
        if isinstance(resampled, DivergentBeam):
            height = np.zeros(1) if resampled.planar else resampled.row_positions()
            slope = np.hypot(height[:, None], resampled.column_positions()) / resampled.source_to_detector
            self._cosines = torch.from_numpy(1 / np.hypot(1, slope)).to(device, torch.float32)
        self.geometry = replace(
            resampled,
            detector_shape=(below + resampled.detector_shape[0] + above, len(self._filter.columns)),
            center=geometry.center - self._filter.columns.start,
            center_row=resampled.center_row + below,
        )

    def __call__(self, projections: torch.Tensor, views: slice, out: torch.Tensor) -> None:
        weights = self._weights[views] if self._cosines is None else self._weights[views] * self._cosines
        rows = self._rows(projections[:, views])
        ends = torch.stack([rows[..., end] * weights[..., end] for end in (0, -1)], -1)
        filtered = self._filter(self._weighted(rows, weights), ends)
        first = self._rows.beyond[0]
        stop = first + filtered.shape[2]
        out[:, :, :first], out[:, :, first:stop], out[:, :, stop:] = filtered[:, :, :1], filtered, filtered[:, :, -1:]

    def _weighted(self, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return rows * weights


class _PhaseFiltering(_Filtering):
    """The same for the line integrals' derivative along the rows."""

    kernel = staticmethod(hilbert)

    def _weighted(self, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        geometry = self._rows.geometry
        if not geometry.divergent or rows.shape[-1] < 2:
            return rows * weights
        # A point source's formula differentiates after weighting, so the product rule brings in the line integrals.
        # They are zero at the edge that is farther from the axis; with no such edge, each counts half.
        offset = geometry.center - (rows.shape[-1] - 1) / 2
        from_right = 0.5 if abs(offset) <= CENTRED else float(offset < 0)
        integrals = rows.cumsum(-1)
        integrals = integrals.sub(integrals[..., -1:], alpha=from_right).sub_(rows, alpha=0.5)
        return (rows * weights).addcmul_(integrals, torch.gradient(weights, dim=-1)[0])


def _backproject(stage: _Filtering, grid: Grid, projections: torch.Tensor) -> torch.Tensor:
    batch, geometry = len(projections), stage.geometry
    view_size = batch * int(np.prod(geometry.detector_shape))
    on_cpu = projections.device.type == "cpu"
    stored = max(STORED if on_cpu else 4 * STORED, batch * int(np.prod(grid.shape)) // 2)
    groups = min(-(-geometry.views * view_size // stored), geometry.views)
    volume = None
    for group in np.array_split(np.arange(geometry.views), groups):
        filtered = projections.new_empty(batch, len(group), *geometry.detector_shape)
        # Autograd would copy the whole scan's gradient for each block.
        block = max(1, CACHED // view_size) if on_cpu and not projections.requires_grad else len(group)
        for start in range(0, len(group), block):
            views = group[start : start + block]
            stage(projections, slice(views[0], views[-1] + 1), filtered[:, start : start + block])
        part = Interpolation(geometry.select(views=group), grid).T(filtered)
        volume = part if volume is None else volume + part
    assert volume is not None
    return volume
