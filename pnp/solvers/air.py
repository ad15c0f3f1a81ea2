"""Where a scan shows air. Where views are missing, that says more than any denoiser can."""

import torch
from torch.nn.functional import pad

from operators.linear import Operator
from pnp.solvers.arrays import Large, blockwise

SIGNIFICANT = 4  # standard deviations


def air(A: Operator, values: Large, weights: Large, noise_scale: torch.Tensor) -> Large:
    """The voxels on rays that pass outside the whole object. A ray's variance is `noise_scale`^2 / weight."""

    def missing(values: torch.Tensor, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scores = values.detach() * weights.sqrt() / noise_scale.clamp(min=1e-20)
        shadow = _sums(scores, 3).abs() > SIGNIFICANT * 3**0.5
        hits = (1.0 * shadow).cumsum(-1)
        within = (hits > 0) & (shadow | (hits < hits[..., -1:]))  # from a row's first hit to its last
        outside = 1.0 * ((weights > 0) & (hits[..., -1:] > 0) & (_sums(1.0 * within, 3) == 0))
        return outside, _sums(scores * outside, 9) * outside

    # A part too faint for any one view shows in the sum of them all.
    unit = min(A.grid.voxel_size[1:])  # about what one view gives a voxel
    views, scores = (A.T(each) * (1 / unit) for each in blockwise(missing, values, weights))
    return blockwise(lambda count, total: (count > 1) & (total.square() < SIGNIFICANT**2 * 9 * count), views, scores)


def _sums(values: torch.Tensor, count: int) -> torch.Tensor:
    return pad(values, (count // 2, count // 2)).unfold(-1, count, 1).sum(-1)
