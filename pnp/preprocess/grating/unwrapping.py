"""Undo the wraps of the differential phase, with the absorption as a guide.

Where one material meets air, the differential phase is a fixed multiple of the absorption's slope. The guide only ever
chooses whole turns, so the phase keeps its own contrast and noise.
"""

import itertools

import numpy as np
import torch
from torch.nn import functional

from pnp.preprocess.grating.curves import wrap

SAMPLE = 2**17  # pixels that the guide's factor is estimated from
SLOPE, SMOOTH = [-0.5, 0, 0.5], np.bartlett(13)[1:-1] / 6
BLUR = [0.25, 0.5, 0.25]  # of a slope between pixel means, against one between pixel edges
SIGNIFICANCE = 8  # a slope's power must exceed its noise's by this factor
REACH, CORE = 6, 2  # columns on each side of an edge that are compared, and that may change


def guide_slope(absorption: torch.Tensor, variance: torch.Tensor) -> torch.Tensor:
    """The line integrals' change per column: sharp where that stands out of the noise, and smoothed elsewhere."""
    fine = _filter(absorption, SLOPE)
    coarse = _filter(fine, SMOOTH)
    detail = fine - coarse
    noise = _filter(variance, [0.25, 0, 0.25]) / _filter(detail * detail, [1 / 3] * 3)
    return coarse + detail * (1 - SIGNIFICANCE * noise).nan_to_num(0).clamp(min=0)


def phase_per_slope(phase: torch.Tensor, absorption: torch.Tensor, variance: torch.Tensor) -> tuple[float, float]:
    """The factor that best turns the absorption's slope into `phase` modulo 2 pi, and how much of it that explains."""
    views, rows, columns = phase.shape
    lines = max(1, SAMPLE // columns)
    part = (slice(None, None, -(-views // lines)), slice(None, None, -(-rows * min(views, lines) // lines)))
    phase, absorption, variance = phase[part], absorption[part], variance[part]
    slope = guide_slope(absorption, variance) * phase.isfinite()
    phase, smooth = phase.nan_to_num(0), _filter(_filter(absorption, SLOPE) * phase.isfinite(), SMOOTH)
    clearest = (slope.square() / variance).nan_to_num(0).flatten().topk(phase.numel() // 6 + 1).indices
    found, slopes = phase.take(clearest), slope.take(clearest)
    if not slopes.any():
        return 0.0, 0.0

    sizes = torch.logspace(-3, 1.5, 200, device=slope.device) / slopes.square().mean().sqrt()
    factors = torch.cat([sizes, -sizes])
    change = _filter(_filter(slope, SLOPE).abs(), BLUR).take(clearest)
    steady = (1 / (1 + (5 * change / slopes) ** 2)).nan_to_num(0)  # blur falsifies a slope that changes fast
    misfit, index = ((1 - torch.cos(found - factors[:, None] * slopes)) @ steady).min(0)
    # It is refined behind the least material: at the outline, not at a dense inclusion.
    edges = clearest[absorption.take(clearest).abs().argsort()[: len(clearest) // 2 + 1]]
    factor, steepest = factors[index], edges[smooth.take(edges).abs().topk(len(edges) // 3 + 1).indices]
    for _ in range(3):  # noise and blur in the slope bias that search, but cancel once both sides are smoothed alike
        unwrapped = _follow(phase, factor * absorption, factor**2 * variance, factor * slope)
        factor = (_filter(unwrapped, np.convolve(SMOOTH, BLUR)) / smooth).take(steepest).nanmedian()
    return float(factor.nan_to_num(0, 0, 0)), float((1 - misfit / ((1 - found.cos()) @ steady)).nan_to_num(0))


def unwrap(phase: torch.Tensor, absorption: torch.Tensor, variance: torch.Tensor, factor: float) -> torch.Tensor:
    """`phase` plus whole turns, and the guide where it is NaN. `factor` is from `phase_per_slope`.

    The arrays are (view, row, column), with the views in order of angle; `variance` is that of `absorption`.
    """
    guide = factor * guide_slope(absorption, variance)
    unwrapped = _follow(phase, factor * absorption, factor**2 * variance, guide)

    # Bone and metal refract less for their absorption: there, a multiple of the guide fits better without any turns.
    plain = torch.where(phase.isnan(), guide, wrap(phase))
    steep, blurred = guide.abs() > 1, _filter(plain, BLUR)
    along = _around(steep * guide * blurred).square() / _around(steep * guide * guide).clamp(min=1)
    gain = _around(steep * (blurred.square() - (_filter(unwrapped, BLUR) - guide).square())) - along
    return torch.where(gain >= 0, unwrapped, plain)


def _follow(phase: torch.Tensor, absorption: torch.Tensor, variance: torch.Tensor, guide: torch.Tensor) -> torch.Tensor:
    """The turns nearest to the guide. At an edge it is blurred by more than pi: there, try all and compare sums."""
    phase = guide + wrap(phase - guide).nan_to_num(0)
    size, columns = guide.abs(), phase.shape[2]
    peaks = (size > 1.5) & (size == functional.max_pool1d(size, 2 * (REACH + CORE) + 1, 1, REACH + CORE))
    peaks[..., 1:] &= ~peaks[..., :-1]
    peaks[..., :REACH] = peaks[..., max(0, columns - REACH) :] = False
    window = peaks.flatten().nonzero() + torch.arange(-REACH, REACH + 1, device=phase.device)  # (edge, column)
    found, expected = phase.take(window), guide.take(window)

    turns = phase.new_tensor(list(itertools.product((0, -1, 1), repeat=2 * CORE + 1)))
    changes = functional.pad(2 * np.pi * turns, (REACH - CORE,) * 2)  # (candidate, column)
    summed = changes.cumsum(1) - changes / 2
    summed -= summed.mean(1, keepdim=True)
    residual = found.cumsum(1) - found / 2 - absorption.take(window)
    residual -= residual.mean(1, keepdim=True)
    of_sums = 1 / (0.5 + variance.take(window).mean(1, keepdim=True))
    of_slopes = 1 / (1 + expected.diff(dim=1).square().amax(1, keepdim=True))
    cost = of_sums * (2 * residual @ summed.T + summed.square().sum(1))
    cost += of_slopes * (2 * (found - expected) @ changes.T + changes.square().sum(1))
    return phase.put(window, changes[cost.argmin(1)], accumulate=True)


def _filter(values: torch.Tensor, taps: list[float] | np.ndarray) -> torch.Tensor:
    """Correlate along the columns, repeating the end values."""
    padded, columns = functional.pad(values, (len(taps) // 2,) * 2, mode="replicate"), values.shape[2]
    result = torch.zeros_like(values)
    for start in np.flatnonzero(taps):
        result.add_(padded[..., start : start + columns], alpha=float(taps[start]))
    return result


def _around(values: torch.Tensor) -> torch.Tensor:
    """The sum over the nearby columns and views."""
    return _filter(_filter(values, [1] * (2 * REACH + 1)).transpose(0, 2), [1] * 9).transpose(0, 2)
