"""The stepping curve `mean * (1 + visibility * cos(step phase + phase))` and its least-squares fit.

For even steps over whole periods the fit is Fourier analysis. `wrap`, `describe` and `compare` take tensors or SIMD
vectors, so that the fused CPU kernel and the tensor path share one set of formulas.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import floor, sqrt, where

MOMENTS = 9  # the coefficients of 1, cos and -sin, and the upper triangle of their covariance
MAX_CONDITION = 1e3  # beyond this the steps sit too close together to fix a curve


def basis(phases: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., step, 3): the curve is this times (mean, amplitude cos phase, amplitude sin phase)."""
    return np.stack([np.ones_like(phases), np.cos(phases), -np.sin(phases)], -1)


def moment_matrix(phases: NDArray[np.float64]) -> NDArray[np.float32]:
    """(..., MOMENTS, step): times Poisson counts, it gives the fitted coefficients and their covariance."""
    design = basis(phases)
    if phases.shape[-1] < 3 or np.linalg.cond(design).max() > MAX_CONDITION:
        raise ValueError(
            f"Retrieval needs 3 or more distinct step phases, but they are {phases.reshape(-1)[: phases.shape[-1]]} "
            "radians. Check the step phases; one exposure a view needs one-shot reconstruction."
        )
    fit = np.linalg.pinv(design)
    first, second = np.triu_indices(3)
    return np.concatenate([fit, fit[..., first, :] * fit[..., second, :]], -2).astype(np.float32)


def even_steps(count: int, periods: float = 1) -> NDArray[np.float64]:
    """The phases of `count` even steps, the next of which would complete `periods`."""
    return 2 * np.pi * periods * np.arange(count) / count


def checked_phases(given: ArrayLike, views: int, steps: int) -> NDArray[np.float64]:
    """Step phases as (view, step)."""
    phases = np.asarray(given, dtype=np.float64)
    if phases.shape not in ((steps,), (views, steps)) or not np.isfinite(phases).all():
        raise ValueError(
            f"Expected finite step phases of shape ({steps},) or (view, step) = {views, steps}, but got {phases.shape}."
        )
    return np.broadcast_to(phases, (views, steps))


def wrap(angle: Any) -> Any:
    """The same angle in [-pi, pi]."""
    return angle - 2 * np.pi * floor(angle * (0.5 / np.pi) + 0.5)


def describe(moments: Any) -> Any:
    """The visibility, and the variances of log(mean), the phase and log(visibility), to first order."""
    mean, cos, sin, mean_mean, mean_cos, mean_sin, cos_cos, cos_sin, sin_sin = moments
    power = cos * cos + sin * sin
    per_mean, per_power = 1 / mean, 1 / power
    x, y = cos * per_power, sin * per_power
    mixed, shared = (x + x) * y * cos_sin, (x * mean_cos + y * mean_sin) * per_mean
    of_mean = mean_mean * per_mean * per_mean
    of_phase = y * y * cos_cos - mixed + x * x * sin_sin
    of_visibility = x * x * cos_cos + mixed + y * y * sin_sin - shared - shared + of_mean
    return sqrt(power) * per_mean, of_mean, of_phase, of_visibility


def compare(moments: Any, angle: Any, reference: Any) -> Any:
    """The six fields of `Signals`, from a curve's moments and phase `angle`, and the six rows of a `Reference`."""
    open_mean, open_angle, open_visibility, open_of_mean, open_of_phase, open_of_visibility = reference
    visibility, of_mean, of_phase, of_visibility = describe(moments)
    transmission, dark_field = moments[0] / open_mean, visibility / open_visibility
    lit = (transmission > 0) & (transmission < np.inf) & (of_mean > 0)  # false for NaN
    modulated = lit & (visibility > 1e-5) & (open_visibility > 0) & (of_phase > 0)
    return (
        where(lit, transmission, 0.0),
        where(modulated, wrap(open_angle - angle), 0.0),
        where(modulated, dark_field, 1.0),
        where(lit, transmission * transmission * (of_mean + open_of_mean), np.inf),
        where(modulated, of_phase + open_of_phase, np.inf),
        where(modulated, dark_field * dark_field * abs(of_visibility + open_of_visibility), np.inf),
    )
