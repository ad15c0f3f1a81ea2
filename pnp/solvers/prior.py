"""A denoiser as a solver applies it: one map, which is fixed before the iterations start."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

from denoisers.base import Denoiser
from pnp.solvers.arrays import Large, blockwise, gathered
from pnp.solvers.constraints import Box
from pnp.solvers.problem import Evidence, slice_rms
from pnp.solvers.tuning import AIR_PULL, UNGUIDED, UNGUIDED_POWER

GUIDED_MEMORY = 200  # bytes for each voxel that a guided prior takes at once


@dataclass(frozen=True, eq=False)
class Prior:
    denoise: Callable[[Large], Large]
    sigma: torch.Tensor  # (..., z, 1, 1)
    averagedness: float | None
    broad_stiffness: float = 1.0  # about how much of a broad pattern it removes at most

    def __call__(self, point: Large) -> Large:
        return self.denoise(point)

    def followed_by(self, then: Callable[[Large], Large], averagedness: float) -> Self:
        """In a composition, the odds a / (1 - a) add."""
        both = self.averagedness
        if both is not None and both < 1:
            odds = sum(each / (1 - each) for each in (both, averagedness))
            both = odds / (1 + odds)
        return replace(self, denoise=lambda point: then(self(point)), averagedness=both, broad_stiffness=1.0)


def fixed_prior(denoiser: Denoiser, evidence: Evidence, first: bool, strength: float, box: Box) -> Prior:
    """The prior that suits the noise in `evidence`. Its estimate is the guide; the `first` is only a blurred FBP."""
    problem, guide, gradient, noise, sigma, _ = evidence
    if (guided := denoiser.as_prior()) is None:
        sigma = strength * UNGUIDED * problem.density**UNGUIDED_POWER * sigma
        apply = partial(_slice_by_slice, denoiser)
        prior = Prior(
            lambda point: blockwise(apply, point, sigma, memory=denoiser.memory), sigma, denoiser.averagedness
        )
    else:
        coupled, run = problem.coupled, partial(blockwise, halo=int(problem.coupled), memory=GUIDED_MEMORY)
        shares = (problem.noise / sigma).clamp(0.03, 30), (gathered(slice_rms, guide) / sigma).clamp(0.3, 300) / 10
        known = (torch.full_like(sigma, each) for each in (first, math.log(max(problem.density, 0.05))))
        facts = torch.cat([*known, *(0.5 * each.log() for each in shares)], -1)
        features = run(partial(guided.features, coupled=coupled), guide, gradient, noise, sigma, facts)
        shrink = guided.denoiser(strength, coupled)
        denoise = lambda point: run(shrink, point, sigma, guide, *features)  # noqa: E731
        prior = Prior(denoise, strength * sigma, guided.averagedness(coupled), guided.broad_stiffness)
    if (air := problem.air) is not None:
        pull = partial(blockwise, lambda air, each: each - AIR_PULL * each * air, air)
        prior = prior.followed_by(pull, AIR_PULL / 2)
    return prior.followed_by(box, 1 / 2) if box else prior


def is_coupled(denoiser: Denoiser, depth: int) -> bool:
    """Whether the prior sees adjacent slices together. Only a guided one can."""
    return depth > 1 and denoiser.as_prior() is not None


def _slice_by_slice(denoiser: Denoiser, point: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    return denoiser.denoise(point.flatten(0, -3), sigma.flatten(0, -3)).reshape(point.shape)
