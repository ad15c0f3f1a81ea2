"""The smooth part of a residual that no volume on the grid explains: hardening, scatter, or what lies outside.

Left in the data, it is harmless only while the weights are smooth. A dead column or the detector's edge cuts it off
sharply, and the solver then draws that cut in the volume, as an arc or a crack.
"""

import math

import scipy.fft
import torch

from pnp.solvers.arrays import Large, blockwise, ratio
from pnp.solvers.tuning import BACKGROUND_POWER, BACKGROUND_WIDTH
from pnp.solvers.weighting import Weights


def smooth(residual: Large, weights: Weights) -> Large:
    return blockwise(_along_rows, residual, weights.rays)


def beyond_noise(part: Large, residual: Large, weights: Weights) -> torch.Tensor:
    """For each problem, from 0 to 1: how far this smooth part exceeds what the residual's rough part accounts for."""
    rough = weights.mean(lambda r, s, w: (r.detach() - s).square_().mul_(w), residual, part, weights.rays)
    power = weights.mean(lambda s, w: s.square().mul_(w), part, weights.rays)
    by_chance = rough * 1.44 / (2 * math.pi**0.5 * BACKGROUND_WIDTH)  # what the filter passes of white noise
    return (ratio(power, BACKGROUND_POWER * by_chance) - 1).clamp(0, 1)


def _along_rows(residual: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """A weighted Gaussian mean, and the same of what that leaves, so that it follows a slope to the row's ends."""
    residual, columns = residual.detach(), residual.shape[-1]
    length = scipy.fft.next_fast_len(columns + 5 * BACKGROUND_WIDTH, real=True)
    response = torch.exp(-2 * (math.pi * BACKGROUND_WIDTH * torch.fft.rfftfreq(length, device=residual.device)) ** 2)

    def blurred(values: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = torch.fft.irfft(torch.fft.rfft(values, length).mul_(response), length)[..., :columns]
        return result

    total = blurred(weights).add_(1e-4 * weights.amax(-1, keepdim=True))
    first = ratio(blurred(residual * weights), total)
    return first + ratio(blurred((residual - first).mul_(weights)), total)
