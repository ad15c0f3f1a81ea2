"""From an operator, its data and their weights to a least-squares problem."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from operators.fbp import NoFBP, fbp
from operators.geometry import CircularGeometry, Geometry, ParallelBeam
from operators.grid import Grid
from operators.linear import Operator
from operators.padding import covering_grid
from operators.slices import slices_to_rows
from pnp.solvers import noise, tuning, weighting
from pnp.solvers.air import air
from pnp.solvers.arrays import Large, blockwise, gathered, ratio
from pnp.solvers.least_squares import LeastSquares
from pnp.solvers.preconditioner import Circulant
from pnp.solvers.problem import Penalty

FIRST_STEPS = 12  # of conjugate gradients, towards a first estimate where there is no FBP


def least_squares(
    A: Operator,
    values: Large,
    weights: Any = None,
    grid: Grid | None = None,
    coupled: bool = False,
    invert: Callable[[Operator, Large], Large] = fbp,
) -> LeastSquares:
    """`weights` are inverse variances up to one factor, and `invert` is FBP.

    The estimate lives on `grid`. By default that is `A.grid`, grown to wherever the data show that the object goes on.
    """
    asked, weights = A.grid, weighting.checked(weights, values)
    values = weighting.filled(values, weights)
    with suppress(NotImplementedError):  # an operator from outside stays on its own grid
        A = A.on(grid or covering_grid(A, values))
    planar = (
        isinstance(A.geometry, CircularGeometry) and A.geometry.planar and slices_to_rows(A.geometry, A.grid) is None
    )
    try:
        start, first_steps = invert(A, values), 0
    except NoFBP:
        start, first_steps = 0 * A.T(values), FIRST_STEPS

    # A little off the middle: on the axis, a voxel meets every view at the same place between two pixels.
    point = (A.grid.shape[1] // 2 + A.grid.shape[1] // 40, A.grid.shape[2] // 2 + A.grid.shape[2] // 17)
    trace = A(blockwise(lambda each: _impulses(each, point), start))
    differential, wedge = _is_differential(trace), has_wedge(A.geometry)
    scale, median = noise.statistics(values, weights, planar)
    weights = blockwise(torch.minimum, weights, tuning.WILD_WEIGHT * median.transpose(-3, -2))
    used = (weighting.for_phase if differential else weighting.for_absorption)(A, values, weights, scale, planar)
    response = A.T(blockwise(torch.mul, trace, used.typical))
    factor = _unit_diagonal(gathered(lambda each: each[..., point[0], point[1], None, None].clone(), response), planar)
    density = min(1.0, _directions(A.geometry) / (tuning.DENSE * max(asked.shape[1:])))
    gaps = wedge or density < tuning.SPARSE
    mass, missing = used.mean(torch.abs, values), used.mean(torch.sub, values, A(start))
    problem = LeastSquares(
        A=A,
        values=values,
        weights=used.scaled(factor.transpose(-3, -2)),
        signs=_alternating(A.geometry, gathered(lambda each: each.amax(-1, keepdim=True) > 0, weights)),
        truncated=(missing.abs() > tuning.MISSING_MASS * mass) & (first_steps == 0),
        model=Circulant.of(response * factor, point),
        start=start,
        window=_window(A.grid, asked),
        noise=scale * factor.sqrt(),
        coupled=coupled and A.grid.shape[0] > 1,
        joined=coupled or not planar,
        ill_conditioned=gaps or differential,
        density=density,
        inner_steps=2 if gaps else 1,
        applications=2 + first_steps + (gaps and not differential),
        air=air(A, values, weights, scale.transpose(-3, -2)) if gaps and not differential else None,
        doubt=None if A.exact_adjoint(values.device) else "the operator's transpose is not exact",
    )
    if first_steps:
        fit = problem.prox(problem.fit_at(start, problem.gradient(start)), start, start, Penalty(0.05), first_steps)
        problem = replace(problem, start=fit.image)
    return problem


def has_wedge(geometry: Geometry) -> bool:
    """Whether the scan is one of limited angle."""
    if not isinstance(geometry, CircularGeometry):
        return False
    directions = np.sort(geometry.angles % np.pi)
    return bool(np.diff(directions, append=directions[0] + np.pi).max() > np.deg2rad(tuning.WEDGE))


def _directions(geometry: Geometry) -> int:
    """How many views tell something new. In parallel beam, opposite ones do not."""
    if not isinstance(geometry, ParallelBeam):
        return geometry.views
    return len(np.unique(np.round(geometry.angles / np.pi % 1, 4) % 1))


def _impulses(like: torch.Tensor, point: tuple[int, int]) -> torch.Tensor:
    impulses = torch.zeros_like(like)
    impulses[..., point[0], point[1]] = 1
    return impulses


def _is_differential(trace: Large) -> bool:
    """Whether a point's projections sum to nothing. That holds however a phase operator is wrapped."""
    sums = gathered(lambda each: torch.stack([each.sum(-1).abs(), each.abs().sum(-1)], -1), trace)
    return bool(sums[..., 0].sum() < 0.5 * sums[..., 1].sum())


def _unit_diagonal(diagonal: torch.Tensor, planar: bool) -> torch.Tensor:
    """The factor on the weights of each slice, or of all, that brings the Hessian's diagonal to 1."""
    if not planar:
        diagonal = ratio(diagonal.square().sum(-3, keepdim=True), diagonal.sum(-3, keepdim=True))
    return ratio(torch.ones_like(diagonal), diagonal)


def _alternating(geometry: Geometry, live: torch.Tensor) -> torch.Tensor:
    order = np.arange(geometry.views)
    if isinstance(geometry, CircularGeometry):
        order = np.argsort((geometry.angles - geometry.angles.min()) % (2 * np.pi), kind="stable")
    return 1.0 - 2 * (live[..., order, :, :].cumsum(-3) % 2)[..., np.argsort(order), :, :]


def _window(outer: Grid, inner: Grid) -> Any:
    """The index of `inner`'s voxels in a volume on `outer`."""
    firsts = (round((inner.coordinates(a)[0] - outer.coordinates(a)[0]) / outer.voxel_size[a]) for a in range(3))
    return tuple(slice(first, first + count) for first, count in zip(firsts, inner.shape, strict=True))
