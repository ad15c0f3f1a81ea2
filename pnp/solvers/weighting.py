"""The statistical weights, as a solver uses them."""

from typing import Any

import torch
from torch.nn.functional import pad

from operators.linear import Operator
from operators.phase import DifferentialPhase
from pnp.solvers.term import ratio
from pnp_runtime.arrays import as_tensor

# No ray counts more than this many typical rays through the object. Those that graze or miss it have little noise,
# so the voxels' error dominates them; trusting them fully gives worse images and a far slower solve.
MOST = 2.0
OUTLIER = 300  # times the median: a few weights beyond this must not set what is typical
GRAZING = 0.25  # the voxels' error in a differential phase, as a share of its second difference along the row


def checked_weights(weights: Any, values: torch.Tensor) -> torch.Tensor:
    """`weights` in the shape of `values`, with 0 where a value is NaN or infinite. None gives each sample 1."""
    given = as_tensor(1.0 if weights is None else weights).detach().to(values.device)
    if given.ndim > values.ndim or any(
        n not in (1, m) for n, m in zip(given.shape[::-1], values.shape[::-1], strict=False)
    ):
        raise ValueError(f"The weights are shaped {tuple(given.shape)}, and the projections {tuple(values.shape)}.")
    finite = values.isfinite()
    given = torch.where(finite, given, 0)
    low, high = torch.aminmax(given)
    if not (low >= 0 and 0 < high < torch.inf):
        found = f"they run from {low:g} to {high:g}" if finite.any() else "no projection value is a finite number"
        raise ValueError(f"The weights are inverse variances, so finite, not negative and not all zero, but {found}.")
    return given.div_(high)


def filled(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """`values`, with those of no weight interpolated, so that they leave no streaks in FBP.

    That is done along the row, or between views where a view's whole row has no weight.
    """
    if not (gappy := weights.amin(-1) == 0).any():
        return values
    known = weights > 0
    values = values.index_put((gappy,), _interpolated(values[gappy], known[gappy]))
    live = known.any(-1, keepdim=True).movedim(-3, -1)
    if (blank := ~live.all(-1)[..., 0]).any():
        lines = values.movedim(-3, -1)
        lines[blank] = _interpolated(lines[blank], live[blank].expand_as(lines[blank]))
    return values


def _interpolated(values: torch.Tensor, known: torch.Tensor) -> torch.Tensor:
    """Linearly along the last axis, between the known values; 0 where there are none."""
    values, count = torch.where(known, values, 0), values.shape[-1]
    place = torch.arange(count, device=values.device)
    left = torch.where(known, place, -1).cummax(-1).values
    right = torch.where(known, place, count).flip(-1).cummin(-1).values.flip(-1)
    left, right = torch.where(left < 0, right, left) % count, torch.where(right == count, left, right) % count
    return torch.lerp(values.gather(-1, left), values.gather(-1, right), ratio(place - left, right - left))


def without_grazing_rays(
    A: DifferentialPhase, phase: torch.Tensor, weights: torch.Tensor, noise_scale: torch.Tensor
) -> torch.Tensor:
    """Lower weights where a ray grazes an edge. Voxels cannot model that spike, and fitting it makes the edge ring."""
    if phase.shape[-1] < 3:
        return weights
    bends = pad(phase.detach().diff(2).square_(), (1, 1))
    excess = ratio(bends.mul_(of_smoothed(weights)), noise_scale**2 + 1e-4 * bends.amax((-3, -1), keepdim=True))
    excess = excess.sub_(9 * 6).clamp_(min=0)  # beyond 3 standard deviations of a second difference of noise
    # The model spreads the spike over two voxels.
    voxel = max(A.grid.voxel_size[1:]) * A.geometry.magnification / A.geometry.pixel_size[1]  # in pixels
    reach = max(1, round(2 * voxel) - 1)
    excess = pad(excess, (reach, reach)).unfold(-1, 2 * reach + 1, 1).mean(-1)
    return weights / excess.mul_(GRAZING**2).add_(1)


def smoothed(values: torch.Tensor) -> torch.Tensor:
    """By (1, 2, 1) / 4 along the row. The map is its own transpose."""
    return values.add(pad(values, (1, 1)).diff(2), alpha=0.25)


def of_smoothed(weights: torch.Tensor) -> torch.Tensor:
    """The weight of anything made from a ray and its two neighbours, where the noisiest of them decides."""
    return smoothed(weights.clamp(min=1e-20).reciprocal_()).reciprocal_()


def typical_weights(A: Operator, values: torch.Tensor, weights: torch.Tensor, axes: tuple[int, ...]) -> torch.Tensor:
    """The mean weight along `axes`, each ray counting by how much of the object it crosses."""
    if isinstance(A, DifferentialPhase):  # which does not show how much that is
        return weights.mean(axes, keepdim=True)
    depth = values.detach().abs().add_(torch.finfo(torch.float32).tiny ** 0.5)
    return (weights * depth).sum(axes, keepdim=True) / depth.sum(axes, keepdim=True)
