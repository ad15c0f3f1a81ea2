"""The data term of a linear operator: f(x) = sum of weight x (A x - y)^2 / 2."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.nn.functional import avg_pool2d

from operators.fbp import NoFBP, fbp
from operators.geometry import CircularGeometry
from operators.grid import Grid
from operators.interop import as_operator, in_view_order
from operators.linear import Operator
from operators.padding import covering_grid
from operators.phase import DifferentialPhase
from operators.slices import slices_to_rows
from pnp.solvers import strength, weighting
from pnp.solvers.air import air
from pnp.solvers.preconditioner import Circulant
from pnp.solvers.term import DataTerm, Penalty, ratio

UNCHECKED = 50  # calls of `prox` that take a fixed number of steps, whatever error that leaves
MOST_STEPS = 50  # in one call; more than this only chases rounding
FIRST_STEPS = 12  # towards a first estimate where there is no FBP
POWER_STEPS = 8


class LeastSquares(DataTerm):
    """`weights` are inverse variances up to one factor; `start` is a first volume in place of FBP's.

    The estimate lives on `grid`. By default that is `A.grid`, grown to wherever `y` shows that the object goes on.
    """

    def __init__(self, A: Any, y: Any, weights: Any = None, start: Any = None, grid: Grid | None = None) -> None:
        asked = as_operator(A)
        values = asked.as_projections(in_view_order(A, y))
        self._weights = weighting.checked_weights(None if weights is None else in_view_order(A, weights), values)
        self._values = values = self._filled(values)
        self._A = asked
        with suppress(NotImplementedError):  # an operator from outside stays on its own grid
            self._A = asked.on(grid or covering_grid(asked, values))
        self._asked = _window(self._A.grid, asked.grid)
        self.axes = (-2, -1) if _rows_are_slices(self._A) else (-3, -2, -1)
        if not self._A.exact_adjoint(values.device):
            self.doubt = "the operator's transpose is not exact"

        scales, median, unevenness = strength.statistics(values, self._weights, planar=len(self.axes) == 2)
        self._weights = self._weights.minimum(weighting.OUTLIER * median.transpose(-3, -2))
        self._broad: torch.Tensor | None = None  # further weights, for the residual smoothed along the row
        if isinstance(asked, DifferentialPhase):
            self._broad = self._weights
            self._weights = weighting.without_grazing_rays(asked, values, self._weights, scales.transpose(-3, -2))
        self.sluggish = strength.has_wedge(asked) or isinstance(asked, DifferentialPhase)
        self._calls, self._steps = 0, strength.inner_steps(asked)
        if strength.has_wedge(asked) and not isinstance(asked, DifferentialPhase):
            self.air = air(self._A, values, self._weights, scales.transpose(-3, -2))
        noise = scales * self._calibrate().sqrt()
        self._last: list[tuple[torch.Tensor, torch.Tensor]] = []  # a search direction, and the Hessian times it
        try:
            self._move_to(self._fbp(values))
        except NoFBP:
            self._move_to(values.new_zeros(*values.shape[:-3], *self._A.grid.shape))
            for _ in range(FIRST_STEPS):
                self._descend(-0.05 * self._x - self._slope, Penalty(0.05))
        misfit = self._model.inverse(Penalty(1.0))(self._slope.detach())
        self.roughness, self.detail = self.rms(self.volume(misfit)), _fine_detail(misfit)
        self.noise = strength.sigma(asked, noise, self.rms(self.volume(self.detail)), unevenness)
        self._size = self.rms(self._x)
        if start is not None:
            first = self._x.clone()
            first[self._asked] = asked.as_volumes(start).to(first.device)
            if not first.isfinite().all():
                raise ValueError("The start holds values that are NaN or infinite.")
            self._move_to(first)
        self.start = self._x

    def prox(self, centre: torch.Tensor, pull: torch.Tensor, penalty: Penalty) -> torch.Tensor:
        residual = self._model.penalised(centre - self._x, penalty) + pull - self._slope
        for _ in range(self._steps):
            residual = self._descend(residual, penalty)
        self._calls += 1
        # The error is at most |residual| / penalty. Held below a multiple of calls ** -1.1, it has a finite sum.
        if self._calls > UNCHECKED:
            allowed = self.noise * (UNCHECKED / self._calls) ** 1.1
            for _ in range(MOST_STEPS):
                if not (behind := self.rms(residual) > allowed).any():
                    break
                residual = self._descend(residual, penalty, behind)
        return self._x

    def gradient(self, estimate: torch.Tensor) -> torch.Tensor:
        self.applications += 1
        return self._A.T(self._weighted(self._A(estimate) - self._values))

    def safe_step(self, floor: float) -> Callable[[torch.Tensor], torch.Tensor]:
        inverse = self._model.inverse(Penalty(floor))
        random = torch.Generator().manual_seed(0)
        vector = torch.zeros_like(self._x) + torch.randn(self._x.shape[-2:], generator=random).to(self._x.device)
        if len(self.axes) == 3:
            vector *= torch.randn(self._x.shape[-3], 1, 1, generator=random).to(self._x.device)
        for _ in range(POWER_STEPS):  # for the largest eigenvalue of inverse @ Hessian, which it approaches from below
            product = self._hessian(vector)
            following = inverse(product)
            largest = ratio(self.dot(product, following), self.dot(product, vector))
            vector = ratio(following, self.rms(following))
        length = 1 / (1.15 * largest).clamp(min=1)
        return lambda gradient: length * inverse(gradient)

    def size(self) -> torch.Tensor:
        return self._size.maximum(super().size())

    def volume(self, estimate: torch.Tensor) -> torch.Tensor:
        return estimate[self._asked]

    # These two are replaced where the arrays are on disk.

    def _filled(self, values: torch.Tensor) -> torch.Tensor:
        return weighting.filled(values, self._weights)

    def _fbp(self, values: torch.Tensor) -> torch.Tensor:
        return fbp(self._A, values)

    def _calibrate(self) -> torch.Tensor:
        """Cap the weights, model the Hessian, and scale both to a diagonal of 1. Gives each problem's scale factor."""
        A, planar = self._A, len(self.axes) == 2
        across, whole = ((-1,), (-3, -1)) if planar else ((-2, -1), (-3, -2, -1))
        most = weighting.MOST * weighting.typical_weights(A, self._values, self._weights, whole)
        capped = self._weights.minimum(most)
        # A little off the middle: on the axis, a voxel meets every view at the same place between two pixels.
        point = tuple(length // 2 + length // step for length, step in zip(A.grid.shape[1:], (40, 17), strict=True))
        impulses = capped.new_zeros(*capped.shape[:-3], *A.grid.shape)
        impulses[..., point[0], point[1]] = 1
        response = A.T(A(impulses).mul_(weighting.typical_weights(A, self._values, capped, across)))
        self.applications += 1
        diagonal = response[..., point[0], point[1], None, None]
        if not planar:
            diagonal = ratio(diagonal.square().sum(-3, keepdim=True), diagonal.sum(-3, keepdim=True))
        factor = ratio(torch.ones_like(diagonal), diagonal)
        self._model = Circulant(response.mul_(factor), (point[0], point[1]))
        if self._broad is not None:  # what the grazing rays lost. The voxels' error there sums to nothing.
            lost = self._broad.minimum(most).sub_(capped)
            self._broad = lost.minimum(weighting.of_smoothed(self._broad)).mul_(factor.transpose(-3, -2))
        self._weights = capped.mul_(factor.transpose(-3, -2))
        return factor

    def _hessian(self, direction: torch.Tensor) -> torch.Tensor:
        self.applications += 1
        return self._A.T(self._weighted(self._A(direction)))

    def _weighted(self, residual: torch.Tensor) -> torch.Tensor:
        """It may be overwritten."""
        if self._broad is None:
            return residual.mul_(self._weights)
        return weighting.smoothed(weighting.smoothed(residual).mul_(self._broad)).addcmul_(residual, self._weights)

    def _move_to(self, estimate: torch.Tensor) -> None:
        self._x, self._slope = estimate, self.gradient(estimate)

    def _descend(self, residual: torch.Tensor, penalty: Penalty, wanted: torch.Tensor | float = 1.0) -> torch.Tensor:
        """A step of preconditioned conjugate gradients, and the residual after it. Its direction is kept."""
        direction = self._model.inverse(penalty)(residual)
        moves = [*self._last, (direction, self._hessian(direction))]
        before = None
        for direction, product in moves:
            pushed = product + self._model.penalised(direction, penalty)
            if before is not None:
                overlap = ratio(self.dot(direction, before[2]), self.dot(before[0], before[2]))
                direction, product, pushed = (
                    new.addcmul(overlap, old, value=-1)
                    for new, old in zip((direction, product, pushed), before, strict=True)
                )
            length = wanted * ratio(self.dot(direction, residual), self.dot(direction, pushed))
            self._x, self._slope = self._x.addcmul(length, direction), self._slope.addcmul(length, product)
            residual, before = residual.addcmul(length, pushed, value=-1), (direction, product, pushed)
        self._last = [(direction, product)]
        return residual


def _rows_are_slices(A: Operator) -> bool:
    geometry = A.geometry
    return isinstance(geometry, CircularGeometry) and geometry.planar and slices_to_rows(geometry, A.grid) is None


def _fine_detail(images: torch.Tensor) -> torch.Tensor:
    smooth = avg_pool2d(images.flatten(0, -3), 3, stride=1, padding=1, count_include_pad=False)
    return images - smooth.reshape(images.shape)


def _window(outer: Grid, inner: Grid) -> tuple[Any, ...]:
    """The index of `inner`'s voxels in a volume on `outer`."""
    firsts = (round((inner.coordinates(a)[0] - outer.coordinates(a)[0]) / outer.voxel_size[a]) for a in range(3))
    return (..., *(slice(first, first + count) for first, count in zip(firsts, inner.shape, strict=True)))
