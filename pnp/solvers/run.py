"""Iterate until each problem has converged, keeping a history and watching for divergence."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import torch

from pnp.solvers.prior import Prior
from pnp.solvers.term import DataTerm, ratio

CLOSE = 0.02  # in sigmas: by default a problem has converged once its residual is this small, or half if sluggish
BLOWN_UP = 10  # times the smallest residual so far, or the first estimate's size


class Iteration(NamedTuple):
    """One entry of a solver's history."""

    residual: float  # the fixed-point residual over the estimate's size; the largest among the running problems
    applications: int  # of A^T A so far, set-up included
    seconds: float  # since the first iteration began


@dataclass
class Result:
    """What a solver returns, and what its callback sees after each iteration."""

    volume: Any  # an array or a tensor, like the projections
    sigma: Any  # of the prior, for each independent problem
    assured: bool  # whether the convergence theorem covers this denoiser and this operator
    remark: str  # says so, or why not
    converged: bool = False
    diverged: bool = False  # then `volume` is the iterate with the smallest residual
    history: list[Iteration] = field(default_factory=list)


def run(
    steps: Iterator[tuple[torch.Tensor, torch.Tensor]],
    term: DataTerm,
    prior: Prior,
    iterations: int,
    tolerance: float | None = None,
    callback: Callable[[Result], object] | None = None,
    convert: Callable[[torch.Tensor], Any] = lambda tensor: tensor,
) -> Result:
    """Take at most `iterations` of `steps`. A problem's estimate is final as soon as it meets the tolerance."""
    if iterations < 1 or not (tolerance is None or tolerance >= 0):
        raise ValueError(f"iterations must be 1 or more and tolerance 0 or more, not {iterations} and {tolerance}.")
    doubt = term.doubt or ("the denoiser declares no averagedness" if prior.averagedness in (None, 1) else None)
    remark = f"Convergence is not assured: {doubt}." if doubt else "Convergence is assured."
    result = Result(None, None, doubt is None, remark)
    kept, began = term.start, time.perf_counter()
    running, failed = (torch.full_like(prior.sigma, value, dtype=torch.bool) for value in (True, False))
    least, limit = (
        torch.full_like(prior.sigma, torch.inf),
        BLOWN_UP * (prior.pooled(term.size(), torch.mean) + prior.sigma),
    )
    for estimate, own_residual in islice(steps, iterations):
        residual, size = (prior.pooled(each, torch.mean) for each in (own_residual, term.rms(estimate)))
        sound = (size <= limit) & (residual <= BLOWN_UP * least + prior.sigma)  # the theorem excuses the warm-up
        failed = failed | (running & ~sound)
        kept = torch.where(running & sound & ((residual <= least) | (doubt is None)), estimate, kept)
        least = torch.where(prior.moving, torch.inf, torch.minimum(least, residual))  # counted from the warm-up's end
        worst = torch.where(running, ratio(residual, size), 0).max()
        allowed = CLOSE / (1 + term.sluggish) * prior.sigma if tolerance is None else tolerance * size
        running = running & sound & ((residual > allowed) | prior.moving)

        largest, more, diverged = torch.stack([worst, running.any(), failed.any()]).tolist()  # the one wait for a GPU
        result.history.append(Iteration(largest, term.applications, time.perf_counter() - began))
        result.converged, result.diverged = not (more or diverged), bool(diverged)
        result.sigma = convert(prior.sigma.squeeze((-2, -1)))
        if callback is not None:
            result.volume = convert(term.volume(kept))
        if (callback is not None and callback(result) is True) or not more:
            break
    result.volume = convert(term.volume(kept).contiguous())
    return result
