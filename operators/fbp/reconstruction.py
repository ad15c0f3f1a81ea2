"""Weight, filter and backproject, a few views at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn.functional import pad

from operators.absorption import Absorption
from operators.fbp.coverage import CENTRED, ray_weights
from operators.fbp.filters import WINDOWS, RowFilter, hilbert, ramp
from operators.fbp.interpolation import Interpolation
from operators.fbp.rows import Rows
from operators.fbp.truncation import SHADOWS, fit_shadows, probed_columns
from operators.geometry import CircularGeometry, DivergentBeam
from operators.grid import Grid
from operators.interop import as_operator, in_view_order
from operators.linear import Operator
from operators.phase import DifferentialPhase
from pnp_runtime.arrays import Array, like

CPU_BLOCK, GPU_BLOCK = 2**18, 2**26  # samples filtered at once: what the cache holds, and what takes under 2 GB
STORED = 2**26  # filtered samples that wait for one backprojection, unless half the volume is more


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
    volume = _backproject(filtering(A, A.geometry, window, projections), A.grid, projections)
    if not volume.sum().isfinite() and (bad := int((~given.isfinite()).sum())):
        raise ValueError(f"{bad} of the projections' values are NaN or infinite; fill them in before FBP.")
    return like(volume.reshape(*given.shape[:-3], *A.grid.shape), y)


def filtering(A: Operator, geometry: CircularGeometry, window: str, projections: torch.Tensor) -> "_Filtering":
    """The first half of FBP for `A`, whose geometry this is."""
    if isinstance(A, DifferentialPhase):
        return _PhaseFiltering(geometry, A.grid, window, projections, 1 / A.sensitivity)
    return _Filtering(geometry, A.grid, window, projections, geometry.magnification / geometry.pixel_size[1])


class _Filtering:
    """From some views of line integrals to what is backprojected, on the detector of `self.geometry`."""

    kernel = staticmethod(ramp)
    shift = 0.0  # from a pixel to its filtered value, in columns

    def __init__(
        self, geometry: CircularGeometry, grid: Grid, window: str, projections: torch.Tensor, scale: float
    ) -> None:
        device = projections.device
        self._rows = Rows(geometry, grid, device)
        self._filter = RowFilter(self.kernel, window, geometry, grid, device)
        self._weights = torch.from_numpy(scale * ray_weights(geometry)[:, None]).to(device, torch.float32)
        self._shadows, self._cosines = self._fit_shadows(projections), None
        resampled, (below, above) = self._rows.geometry, self._rows.beyond
        if isinstance(resampled, DivergentBeam):
            height = np.zeros(1) if resampled.planar else resampled.row_positions()
            slope = np.hypot(height[:, None], resampled.column_positions()) / resampled.source_to_detector
            self._cosines = torch.from_numpy(1 / np.hypot(1, slope)).to(device, torch.float32)
        self.geometry = replace(
            resampled,
            detector_shape=(below + resampled.detector_shape[0] + above, len(self._filter.columns)),
            center=geometry.center - self._filter.columns.start - self.shift,
            center_row=resampled.center_row + below,
        )

    def __call__(self, projections: torch.Tensor, views: slice, out: torch.Tensor) -> None:
        weights = self._weights[views] if self._cosines is None else self._weights[views] * self._cosines
        rows = self._rows(projections[:, views])
        ends = torch.stack([rows[..., end] * weights[..., end] for end in (0, -1)], -1)
        filtered = self._filter(self._weighted(rows, weights), ends[..., None] * self._shadows[:, views])
        below, above = self._rows.beyond
        out[:, :, below : below + filtered.shape[2]] = filtered
        if below:
            out[:, :, :below] = filtered[:, :, :1]
        if above:
            out[:, :, -above:] = filtered[:, :, -1:]

    def _fit_shadows(self, projections: torch.Tensor) -> torch.Tensor:
        geometry = self._rows.geometry
        return fit_shadows(geometry, self._rows(projections[..., probed_columns(geometry)]))

    def _weighted(self, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return rows * weights


class _PhaseFiltering(_Filtering):
    """The same for the line integrals' derivative along the rows."""

    kernel = staticmethod(hilbert)
    shift = 0.5

    def _fit_shadows(self, projections: torch.Tensor) -> torch.Tensor:
        # A short one: the Hilbert filter would spread the noise of a long one over the whole image.
        return torch.eye(SHADOWS, device=projections.device)[-3].expand(1, projections.shape[1], 1, 1, -1)

    def _weighted(self, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        geometry = self._rows.geometry
        if not geometry.divergent:
            return rows * weights
        # A point source's formula differentiates after weighting, so the weights go on the line integrals at the pixel
        # edges. Those are zero at the end that is farther from the axis; with no such end, each counts half.
        offset = geometry.center - (rows.shape[-1] - 1) / 2
        from_right = 0.5 if abs(offset) <= CENTRED else float(offset < 0)
        integrals = pad(rows, (1, 0)).cumsum(-1)
        weights = pad(weights, (1, 1), mode="replicate")
        return (
            integrals.sub(integrals[..., -1:], alpha=from_right) * weights[..., 1:].lerp(weights[..., :-1], 0.5)
        ).diff()


def _backproject(stage: _Filtering, grid: Grid, projections: torch.Tensor) -> torch.Tensor:
    batch, geometry = len(projections), stage.geometry
    view_size = batch * int(np.prod(geometry.detector_shape))
    stored = max(STORED, batch * int(np.prod(grid.shape)) // 2)
    block = max(1, (CPU_BLOCK if projections.is_cpu else GPU_BLOCK) // view_size)
    if projections.requires_grad:  # autograd would copy the whole scan's gradient for each block
        block = geometry.views
    groups = min(-(-geometry.views * view_size // stored), geometry.views)
    volume = None
    for group in np.array_split(np.arange(geometry.views), groups):
        filtered = projections.new_empty(batch, len(group), *geometry.detector_shape)
        for start in range(0, len(group), block):
            views = group[start : start + block]
            stage(projections, slice(views[0], views[-1] + 1), filtered[:, start : start + block])
        part = Interpolation(geometry.select(views=group), grid).T(filtered)
        volume = part if volume is None else volume.add_(part)
    assert volume is not None
    return volume
