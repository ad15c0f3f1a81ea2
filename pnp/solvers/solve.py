"""The solvers in one call each."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypedDict, Unpack

import torch

from pnp.solvers.admm import admm_steps
from pnp.solvers.least_squares import LeastSquares
from pnp.solvers.pgd import pgd_steps
from pnp.solvers.prior import Prior
from pnp.solvers.run import Result, run
from pnp.solvers.term import DataTerm
from pnp_runtime.arrays import like

Steps = Callable[[DataTerm, Prior], Iterator[tuple[torch.Tensor, torch.Tensor]]]
PriorLike = str | Callable[..., Any]


class Settings(TypedDict, total=False):
    """The keywords that both solvers take."""

    nonnegative: bool  # clamp the volume at zero; off, since negative values can be real
    depth: int  # how many neighbouring slices the prior sees together; 1
    iterations: int  # at most; 100
    tolerance: float | None  # of the relative fixed-point residual; by default, a residual far below the noise
    start: Any  # a first volume in place of FBP's
    callback: Callable[[Result], object] | None  # called after each iteration; returning True stops the solve


def admm(
    A: Any, y: Any, prior: PriorLike = "insidenet", weights: Any = None, strength: float = 1.0, **more: Unpack[Settings]
) -> Result:
    """Reconstruct from `y = A(x) + noise` by plug-and-play ADMM.

    `prior` is a denoiser, its name, or any callable `(x, sigma)`. `weights` are the inverse variances of `y`, up to one
    factor. `strength` multiplies the strength that is chosen from the data. See `Settings` for the keywords.
    """
    return _solve(admm_steps, A, y, prior, weights, strength, **more)


def pgd(
    A: Any,
    y: Any,
    prior: PriorLike = "insidenet",
    weights: Any = None,
    strength: float = 1.0,
    *,
    accelerate: bool = True,
    **more: Unpack[Settings],
) -> Result:
    """As `admm`, by proximal gradient descent, with momentum unless `accelerate` is False."""
    return _solve(partial(pgd_steps, accelerate=accelerate), A, y, prior, weights, strength, **more)


def _solve(
    steps: Steps,
    A: Any,
    y: Any,
    denoiser: PriorLike,
    weights: Any,
    strength: float,
    nonnegative: bool = False,
    depth: int = 1,
    iterations: int = 100,
    tolerance: float | None = None,
    start: Any = None,
    callback: Callable[[Result], object] | None = None,
) -> Result:
    with torch.set_grad_enabled(torch.is_grad_enabled() and getattr(y, "requires_grad", False)):
        term = LeastSquares(A, y, weights, start)
        prior = Prior(denoiser, term, strength, nonnegative, depth)
        return run(steps(term, prior), term, prior, iterations, tolerance, callback, partial(like, given=y))
