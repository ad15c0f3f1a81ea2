"""How noisy a scan is: by its projections' differences, and by a sample of the noise in the gradient."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from pnp.noise import noise_scale
from pnp.solvers.arrays import Large, gathered
from pnp.solvers.problem import slice_rms


def sigma(sample: Large, area: tuple[slice, slice], expected: torch.Tensor) -> torch.Tensor:
    """For each slice, the size of the fine detail in `sample`. That holds correlated noise, streaks and model error.

    With few views an estimate fits part of the noise, which then is missing from the sample. So where the sample shows
    less than is `expected`, the two meet halfway.
    """

    def fine(sample: torch.Tensor) -> torch.Tensor:
        images = sample.detach()[..., *area].flatten(0, -3)
        for size in ((1, 7), (7, 1)):
            images = avg_pool2d(images, size, 1, (size[0] // 2, size[1] // 2), count_include_pad=False)
        return slice_rms((part := sample[..., *area]) - images.reshape(part.shape))

    shown = gathered(fine, sample).maximum(0.05 * expected)
    level = shown.sqrt() * shown.maximum(expected).sqrt()
    return torch.where(level > 0, level, 1)  # an empty slice stays empty at any sigma


def statistics(values: Large, weights: Large, planar: bool) -> tuple[torch.Tensor, ...]:
    """For each slice, or for all: the s in variance = s**2 / weight, and the median weight, as (..., z or 1, 1, 1)."""
    step = 1 if planar else max(1, values.shape[-2] // 8)
    parts = [gathered(lambda each: each.detach()[..., ::step, :].contiguous(), each) for each in (values, weights)]
    if planar:
        parts = [each.transpose(-3, -2)[..., None, :] for each in parts]
    problems = zip(*(each.cpu().numpy().reshape(-1, *each.shape[-3:]) for each in parts), strict=True)
    found = [(_scale(some, own), np.median(own[own > 0]) if own.any() else 1) for some, own in problems]
    return parts[0].new_tensor(np.array(found)).reshape(*values.shape[:-3], -1, 1, 1, 2).unbind(-1)


def _scale(values: Any, weights: Any) -> float:
    """Between few views, texture looks like noise. Any air at the detector's ends shows the noise alone."""
    overall, width = noise_scale(values, weights), max(4, values.shape[-1] // 32)
    ends = (np.concatenate([each[..., :width], each[..., -width:]], 1) for each in (values, weights))
    return min(overall, 1.15 * noise_scale(*ends) or overall)
