"""The noise level of projections, from the projections alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

SAMPLES = 2**15  # enough for 2%; a larger scan is sampled
BLOCK = 96  # differences whose mean square is judged together

# Each is a list of (axis, lag) second differences. Columns 4 apart are beyond the blur of a scintillator.
APART = ([(0, 1)], [(0, 1), (0, 1), (2, 4)], [(2, 4), (2, 4)])
ADJACENT = ([(2, 1), (2, 1)], [(2, 2), (2, 2)])
MOST_HIDDEN = 600  # the variance over what adjacent columns show of it, under a blur of 1.5 pixels


def noise_scale(values: Any, weights: Any = None) -> float:
    """The s in variance = s**2 / weight, for (view, row, column) arrays or tensors. Without weights, all are 1.

    Differences between views, and between columns too far apart to share their noise, each give the noise plus what
    is left of the object. So the quietest parts of the quietest difference count.
    """
    views, rows, columns = values.shape
    count = min(rows, max(SAMPLES // (views * columns), 3))
    step = rows // count
    index = (slice(None), slice(step // 2, None, step))
    sample = _array(values[index])[:, :count]
    weight = np.ones_like(sample) if weights is None else _array(weights[index])[:, :count]
    usable = (weight > 0) & np.isfinite(sample)
    variance = np.divide(1, weight, out=np.full_like(sample, np.nan), where=usable)
    sample = np.where(usable, sample, np.float32(0))
    if sample.size > 2 * SAMPLES and views >= 128:  # runs of 16 views, spread over the scan, laid out as more rows
        runs = np.arange(16)[:, None] + np.linspace(0, views - 16, max(SAMPLES // (16 * count * columns), 4), dtype=int)
        sample, variance = (each[runs].reshape(16, -1, columns) for each in (sample, variance))
    levels = [_quiet_level(_squares(sample, variance, stencil)) for stencil in APART]
    nearest, next_nearest = (_quiet_level(_squares(sample, variance, stencil)) for stencil in ADJACENT)
    if nearest is not None and next_nearest is not None:  # these keep least of the object, but miss blurred noise
        levels.append(nearest if next_nearest < 1.25 * nearest else MOST_HIDDEN * nearest)
    return float(np.sqrt(min((level for level in levels if level is not None), default=0.0)))


def _array(values: Any) -> NDArray[np.float32]:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values, np.float32)


def _squares(values: NDArray[Any], variance: NDArray[Any], stencil: list[tuple[int, int]]) -> NDArray[Any]:
    """The squared differences, each over its variance, in an order that keeps neighbours together."""
    for axis, lag in dict.fromkeys(stencil):
        taps = (1, -2, 1) if stencil.count((axis, lag)) == 1 else (1, -4, 6, -4, 1)
        length = max(values.shape[axis] - lag * (len(taps) - 1), 0)
        parts = [(slice(None),) * axis + (slice(i * lag, i * lag + length),) for i in range(len(taps))]
        values = np.add.reduce([tap * values[part] for tap, part in zip(taps, parts, strict=True)])
        variance = np.add.reduce([tap**2 * variance[part] for tap, part in zip(taps, parts, strict=True)])
    squares = values.astype(np.float64) ** 2 / variance
    tall = max(min(len(squares), 6), 1)
    squares = squares[: len(squares) // tall * tall]
    squares = squares.reshape(len(squares) // tall, tall, *squares.shape[1:]).transpose(0, 2, 3, 1)
    return squares[np.isfinite(squares)]


def _quiet_level(squares: NDArray[Any]) -> float | None:
    """The mean square of the blocks that hold noise alone, or None where there are too few differences."""
    if squares.size < 8:
        return None
    size = min(BLOCK, squares.size)
    blocks = squares[: squares.size // size * size].reshape(-1, size)
    live = blocks[np.count_nonzero(blocks, axis=1) > 0.75 * size]  # padding and masks have no noise
    if len(live) < 0.1 * len(blocks):
        return 0.0
    means = np.minimum(live.mean(1), 6 * np.median(live, axis=1))  # noise has 2.2 for this ratio; edges have more
    level = np.quantile(means, 0.15)
    for _ in range(6):
        level = means[means <= 1.8 * level].mean()
    return float(1.02 * level)  # for the noisiest blocks, which the cut leaves out
