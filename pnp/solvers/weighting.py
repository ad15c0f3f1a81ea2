"""The statistical weights, as a solver uses them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch.nn.functional import pad

from operators.linear import Operator
from pnp.solvers.arrays import Large, blockwise, gathered, ratio
from pnp.solvers.tuning import GRAZING, MOST_WEIGHT, OUTLIER
from pnp_runtime.arrays import as_tensor


@dataclass(frozen=True, eq=False)
class Weights:
    """The matrix W of the data term. Small tensors are shaped to go with (..., view, row, column)."""

    rays: Large
    typical: torch.Tensor  # in each view, of a ray through the object
    planar: bool  # whether each row is a problem of its own
    broad: Large | None = None  # further weights, for the residual smoothed along the row

    def times(self, residual: Large) -> Large:
        if self.broad is None:
            return residual * self.rays
        return blockwise(lambda r, w, b: smoothed(smoothed(r) * b).addcmul_(r, w), residual, self.rays, self.broad)

    def scaled(self, factor: torch.Tensor) -> Self:
        rays, broad = (each if each is None else blockwise(torch.mul, each, factor) for each in (self.rays, self.broad))
        return replace(self, rays=rays, broad=broad, typical=self.typical * factor)

    def mean(self, function: Callable[..., torch.Tensor], *sinograms: Large) -> torch.Tensor:
        """Of `function`, over each slice's rays or over all."""
        return _mean(function, self.planar, *sinograms)

    def best_factor(self, pattern: Large, target: Large) -> torch.Tensor:
        """The multiple of `pattern` that is nearest to `target`, for each problem."""
        return ratio(*(self.mean(lambda a, b, w: a * b * w, pattern, each, self.rays) for each in (target, pattern)))

    def robust(self, residual: Large, misfit: torch.Tensor) -> Self:
        """Huber's weights at this residual, with which a few bad rays pull no harder than rather noisy ones."""
        limit = (OUTLIER * misfit) ** 2

        def lowered(residual: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
            return weights * ratio(residual.detach().square().mul_(weights), limit).clamp_(min=1).rsqrt_()

        return replace(self, rays=blockwise(lowered, residual, self.rays))

    def without_stripes(self, residual: Large) -> Large:
        """Less each detector pixel's weighted mean over the views."""
        sums = (gathered(lambda each: each.sum(-3, keepdim=True), each) for each in (residual * self.rays, self.rays))
        return blockwise(torch.sub, residual, ratio(*(each.sum(-3, keepdim=True) for each in sums)))


def checked(weights: Any, values: Large) -> Large:
    """`weights` in the shape of `values` and at most 1, with 0 where a value is NaN or infinite. None gives 1."""
    given = weights
    if not hasattr(weights, "blockwise"):
        given = as_tensor(1.0 if weights is None else weights).detach().to(values.device)
    shapes = tuple(given.shape), tuple(values.shape)
    if len(shapes[0]) > len(shapes[1]) or any(n not in (1, m) for n, m in zip(*map(reversed, shapes), strict=False)):
        raise ValueError(f"The weights are shaped {shapes[0]}, and the projections {shapes[1]}.")
    given = blockwise(lambda each, weight: torch.where(each.isfinite(), weight, 0), values, given)
    low, high = torch.aminmax(gathered(lambda each: torch.stack(torch.aminmax(each)), given))
    if not (low >= 0 and 0 < high < torch.inf):
        any_finite = gathered(lambda each: each.isfinite().any()[None], values).any()
        found = f"they run from {low:g} to {high:g}" if any_finite else "no projection value is a finite number"
        raise ValueError(f"The weights are inverse variances, so finite, not negative and not all zero, but {found}.")
    return blockwise(torch.div, given, high)


def filled(values: Large, weights: Large) -> Large:
    """`values`, with those of no weight interpolated, so that they leave no streaks in FBP.

    That is done along the row, or between views where a view's whole row has no weight.
    """
    live = gathered(lambda each: each.amax(-1) > 0, weights)  # (..., view, row)
    view = torch.arange(1, live.shape[-2] + 1, device=live.device)[:, None]
    gaps = (view - (view * live).cummax(-2).values) * live.any(-2, keepdim=True)  # views since the last with weight
    return blockwise(_filled, values, weights, halo=int(gaps.max()))


def _filled(values: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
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


def for_absorption(A: Operator, values: Large, weights: Large, noise: torch.Tensor, planar: bool) -> Weights:
    """Capped. What is typical counts each ray by how much of the object it crosses."""
    depth = blockwise(lambda each: each.detach().abs().add_(torch.finfo(torch.float32).tiny ** 0.5), values)
    most = MOST_WEIGHT * _mean(torch.mul, planar, weights, depth) / _mean(torch.clone, planar, depth)
    capped = blockwise(torch.minimum, weights, most)
    return Weights(capped, _of_views(torch.mul, planar, capped, depth) / _of_views(torch.clone, planar, depth), planar)


def for_phase(A: Operator, values: Large, weights: Large, noise: torch.Tensor, planar: bool) -> Weights:
    """Capped, and lower where a ray grazes an edge. Voxels cannot model that spike, and fitting it makes the edge ring.

    Their error there sums to nothing, so what those rays lose they keep for the smoothed residual.
    """
    lowered = weights
    if values.shape[-1] >= 3:
        # The model spreads the spike over two voxels.
        pixel = min(getattr(A.geometry, "pixel_size", A.grid.voxel_size)[1:]) / getattr(A.geometry, "magnification", 1)
        reach = max(1, round(2 * max(A.grid.voxel_size[1:]) / pixel) - 1)
        bends = blockwise(
            lambda each, w: pad(each.detach().diff(2).square_(), (1, 1)) * _of_smoothed(w), values, weights
        )
        largest = gathered(lambda each: each.amax(-1, keepdim=True), bends).amax(-3, keepdim=True)
        floor = noise.transpose(-3, -2) ** 2 + 1e-4 * largest

        def ungrazed(bends: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
            excess = ratio(bends, floor).sub_(9 * 6).clamp_(min=0)  # beyond 3 deviations of noise's second difference
            return weights / pad(excess, (reach, reach)).unfold(-1, 2 * reach + 1, 1).mean(-1).mul_(GRAZING**2).add_(1)

        lowered = blockwise(ungrazed, bends, weights)
    most = MOST_WEIGHT * _mean(torch.clone, planar, lowered)
    capped = blockwise(torch.minimum, lowered, most)
    lost = blockwise(lambda own, kept: own.minimum(most).sub_(kept).minimum(_of_smoothed(own)), weights, capped)
    return Weights(capped, _of_views(torch.clone, planar, capped), planar, lost)


def smoothed(values: torch.Tensor) -> torch.Tensor:
    """By (1, 2, 1) / 4 along the row. The map is its own transpose."""
    return values.add(pad(values, (1, 1)).diff(2), alpha=0.25)


def _of_smoothed(weights: torch.Tensor) -> torch.Tensor:
    """The weight of anything made from a ray and its two neighbours, where the noisiest of them decides."""
    return smoothed(weights.clamp(min=1e-20).reciprocal_()).reciprocal_()


def _of_views(function: Callable[..., torch.Tensor], planar: bool, *sinograms: Large) -> torch.Tensor:
    """The mean of `function` in each view of each problem."""
    return gathered(lambda *each: function(*each).mean(-1 if planar else (-2, -1), keepdim=True), *sinograms)


def _mean(function: Callable[..., torch.Tensor], planar: bool, *sinograms: Large) -> torch.Tensor:
    return _of_views(function, planar, *sinograms).mean(-3, keepdim=True)
