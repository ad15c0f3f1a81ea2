"""Iterate until each problem has converged, watching for divergence."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from pnp.solvers.arrays import Large, chosen, ratio
from pnp.solvers.method import Method
from pnp.solvers.tuning import BLOWN_UP, CLOSER


class Run(NamedTuple):
    """A stage so far. The small tensors have an entry for each problem."""

    state: Any  # the method's
    kept: Large  # a problem's estimate is final as soon as it meets the tolerance
    running: torch.Tensor
    failed: torch.Tensor
    least: torch.Tensor  # the smallest residual
    limit: torch.Tensor  # the largest size of a sound estimate
    worst: float = 0.0  # the largest relative residual in the last iteration
    more: bool = True
    diverged: bool = False
    iterations: int = 0


def begun(method: Method, image: Large, gradient: Large, running: torch.Tensor) -> Run:
    problem = method.problem
    limit = BLOWN_UP * (problem.rms(image).maximum(problem.rms(problem.start)) + problem.pooled(method.prior.sigma))
    state = method.start(image, gradient)
    return Run(state, image, running, torch.zeros_like(running), torch.full_like(limit, torch.inf), limit)


def advanced(run: Run, method: Method, close: float, tolerance: float | None) -> Run:
    """After one more iteration. A problem ends at a residual of `close` sigmas, or of `tolerance` times its size."""
    problem, state = method.problem, method.step(run.state)
    residual, size, sigma = state.residual, problem.rms(state.estimate), problem.pooled(method.prior.sigma)
    sound = (size <= run.limit) & (residual <= BLOWN_UP * run.least + sigma)
    kept = chosen(run.running & sound & ((residual <= run.least) | (doubt(method) is None)), state.estimate, run.kept)
    allowed = close / (CLOSER if problem.ill_conditioned else 1) * sigma if tolerance is None else tolerance * size
    running, failed = run.running & sound & (residual > allowed), run.failed | (run.running & ~sound)
    worst = torch.where(run.running, ratio(residual, size), 0).max()
    largest, more, diverged = torch.stack([worst, running.any(), failed.any()]).tolist()  # the one wait for a GPU
    least = run.least.minimum(residual)
    return Run(state, kept, running, failed, least, run.limit, largest, bool(more), bool(diverged), run.iterations + 1)


def doubt(method: Method) -> str | None:
    """Why the convergence theorem does not cover this run."""
    unproved = "the denoiser declares no averagedness" if method.prior.averagedness in (None, 1) else None
    return method.problem.doubt or unproved


def flattened(value: Any, name: str = "run") -> Iterator[tuple[str, Any]]:
    """The arrays and numbers in nested named tuples, each with its dotted name."""
    if not hasattr(value, "_fields"):
        yield name, value
        return
    for field, each in zip(value._fields, value, strict=True):
        yield from flattened(each, f"{name}.{field}")


def refilled(like: Any, saved: dict[str, Any], name: str = "run") -> Any:
    """The inverse of `flattened`."""
    if not hasattr(like, "_fields"):
        return saved[name]
    return type(like)(*(refilled(getattr(like, field), saved, f"{name}.{field}") for field in like._fields))
