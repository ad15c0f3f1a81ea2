"""How strong the prior should be, from the scan alone. The constants are tuned on the benchmarks' development set."""

from typing import Any

import numpy as np
import torch

from operators.geometry import CircularGeometry
from operators.linear import Operator
from operators.phase import DifferentialPhase
from pnp.noise import noise_scale
from pnp.solvers.weighting import OUTLIER

DENSE = 0.7  # views for each voxel across the grid, from which on a scan counts as fully sampled
WEDGE = np.deg2rad(20)  # a gap between the views that makes a scan one of limited angle
BANDS = 8


def density(A: Operator) -> float:
    """1 for a fully sampled scan, and less in proportion to its views."""
    return min(1.0, A.geometry.views / (DENSE * max(A.grid.shape[1:])))


def has_wedge(A: Operator) -> bool:
    """Whether the scan is one of limited angle."""
    if not isinstance(A.geometry, CircularGeometry):
        return False
    directions = np.sort(A.geometry.angles % np.pi)
    return bool(np.diff(directions, append=directions[0] + np.pi).max() > WEDGE)


def inner_steps(A: Operator) -> int:
    """Of conjugate gradients in a prox. Few views make the operator cheap and the preconditioner poor."""
    return 3 if has_wedge(A) else 1 if density(A) > 0.5 else 2


def sigma(A: Operator, noise: torch.Tensor, misfit: torch.Tensor, unevenness: torch.Tensor) -> torch.Tensor:
    """The prior's sigma, from the noise in the gradient and the size of the fine detail by which FBP misses the data.

    The misfit keeps the solver from fitting the voxels' own error where there is little noise. With few views it is
    mostly streaks, and smoothing costs more, so both count less; and less again at limited angle.
    """
    if not isinstance(A, DifferentialPhase):
        return torch.hypot(density(A) ** 0.45 * noise, 1.2 * density(A) * misfit) / (1 + has_wedge(A))
    # FBP takes the noise of bad grating regions at full weight. That is in the misfit, but the solver is free of it.
    misfit = (misfit**2 - (0.3 * noise) ** 2 * (unevenness - 1)).clamp(min=0).sqrt()
    return torch.hypot(1.1 * noise, 2.1 * density(A) * misfit)


def statistics(values: torch.Tensor, weights: torch.Tensor, planar: bool) -> tuple[torch.Tensor, ...]:
    """For each problem: the s in variance = s**2 / weight, the median weight, and mean(weight) x mean(1 / weight).

    Each is shaped (..., z or 1, 1, 1).
    """
    if planar:
        values, weights = (each.transpose(-3, -2)[..., None, :] for each in (values, weights))
    sample = slice(None, None, max(1, values.shape[-2] // 8))
    rows = (each[..., sample, :].detach().cpu().numpy() for each in (values, weights))
    problems = zip(*(each.reshape(-1, *each.shape[-3:]) for each in rows), strict=True)
    found = values.new_tensor([(_noise_scale(*problem), *_spread(problem[1])) for problem in problems])
    return found.reshape(*values.shape[: -4 if planar else -3], -1, 1, 1, 3).unbind(-1)


def _spread(weights: Any) -> tuple[float, float]:
    if not (used := weights[weights > 0]).size:
        return 1.0, 1.0
    used = used.clip(max=OUTLIER * (median := float(np.median(used))))
    return median, float(np.mean(1 / np.maximum(used / used.mean(), 1e-3)))


def _noise_scale(values: Any, weights: Any) -> float:
    columns, overall = values.shape[-1], noise_scale(values, weights)
    if columns < 4 * BANDS:
        return overall
    if weights.max() <= 1.01 * weights.min(where=weights > 0, initial=np.inf):
        # These weights do not say where the noise is, and the quietest part is usually air. So average over the object.
        bands = [np.array_split(each, BANDS, -1) for each in (values, weights)]
        variances = [noise_scale(*band) ** 2 for band in zip(*bands, strict=True)]
        return float(np.sqrt(np.average(variances, weights=[np.abs(band).mean() + 1e-30 for band in bands[0]])))
    # Between few views, texture looks like noise. Any air at the detector's ends shows the noise alone.
    width = max(4, columns // 32)
    ends = np.r_[:width, columns - width : columns]
    in_air = noise_scale(*(each[..., ends].reshape(len(each), -1, width) for each in (values, weights)))
    return min(overall, 1.15 * in_air) if in_air else overall
