"""The solvers in one call each, on arrays or tensors."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import torch

from denoisers.registry import as_denoiser
from operators.interop import as_operator, in_view_order
from pnp.solvers.prior import is_coupled
from pnp.solvers.setup import least_squares
from pnp.solvers.solve import Callback, Result, Settings, solve
from pnp_runtime.arrays import like

PriorLike = str | Callable[..., Any]


class Keywords(TypedDict, total=False):
    """What both solvers take."""

    nonnegative: bool  # clamp the volume at zero; off, since negative values can be real
    depth: int  # above 1, `insidenet` sees neighbouring slices together; 1
    iterations: int  # at most; 100
    tolerance: float | None  # of the relative fixed-point residual; by default, a residual far below the noise
    restore: bool | None  # put back what the prior removed and the data prove; by default, for `insidenet`
    start: Any  # a first volume for the iterations
    callback: Callback | None  # called after each iteration; returning True stops the solve


def admm(
    A: Any, y: Any, prior: PriorLike = "insidenet", weights: Any = None, strength: float = 1.0, **more: Unpack[Keywords]
) -> Result:
    """Reconstruct from `y = A(x) + noise` by plug-and-play ADMM.

    `prior` is a denoiser, its name, or any callable `(x, sigma)`. `weights` are the inverse variances of `y`, up to one
    factor. `strength` multiplies the strength that is chosen from the data. See `Keywords` for the rest.
    """
    return _solve(A, y, prior, weights, method="admm", strength=strength, **more)


def pgd(
    A: Any,
    y: Any,
    prior: PriorLike = "insidenet",
    weights: Any = None,
    strength: float = 1.0,
    *,
    accelerate: bool = True,
    **more: Unpack[Keywords],
) -> Result:
    """As `admm`, by proximal gradient descent, with momentum unless `accelerate` is False."""
    return _solve(A, y, prior, weights, method="pgd", strength=strength, options={"accelerate": accelerate}, **more)


def _solve(
    A: Any,
    y: Any,
    prior: PriorLike,
    weights: Any,
    depth: int = 1,
    start: Any = None,
    callback: Callback | None = None,
    **more: Any,
) -> Result:
    def converted(result: Result) -> Result:
        names = ("volume", "fixed_point", "sigma")
        return replace(result, **{name: like(getattr(result, name).contiguous(), y) for name in names})

    if depth < 1:
        raise ValueError(f"depth must be positive, not {depth}.")
    settings, denoiser, operator = Settings(**more), as_denoiser(prior), as_operator(A)
    with torch.set_grad_enabled(torch.is_grad_enabled() and getattr(y, "requires_grad", False)):
        values = operator.as_projections(in_view_order(A, y))
        weights = None if weights is None else in_view_order(A, weights)
        problem = least_squares(operator, values, weights, coupled=is_coupled(denoiser, depth))
        if start is not None:
            given, start = operator.as_volumes(start).to(values.device), problem.start.clone()
            if not given.isfinite().all():
                raise ValueError("The start holds values that are NaN or infinite.")
            start[..., *problem.window] = given
        watch = callback and (lambda result: callback(converted(result)))
        return converted(solve(problem, denoiser, settings, watch, start=start))
