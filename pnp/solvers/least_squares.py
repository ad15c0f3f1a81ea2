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
from pnp.solvers.preconditioner import Circulant
from pnp.solvers.term import DataTerm, ratio

UNCHECKED = 50  # calls of `prox` that take a fixed number of steps, whatever error that leaves
SPARSE_STEPS = 2  # that number where few views make the operator cheap and the preconditioner poor; otherwise it is 1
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
        if isinstance(asked, DifferentialPhase):
            self._weights = weighting.without_grazing_rays(asked, values, self._weights, scales.transpose(-3, -2))
        self.close /= strength.sluggishness(asked)
        noise = scales * self._calibrate().sqrt()
        self._calls, self._steps = 0, 1 if strength.density(asked) > 0.5 else SPARSE_STEPS
        self._last: tuple[torch.Tensor, torch.Tensor] | None = None  # a search direction, and the Hessian times it
        try:
            self._move_to(self._fbp(values))
        except NoFBP:
            self._move_to(values.new_zeros(*values.shape[:-3], *self._A.grid.shape))
            for _ in range(FIRST_STEPS):
                self._descend(torch.zeros_like(self._x), 0.05)
        misfit = self.volume(self._model.inverse(1.0)(self._slope.detach()))
        self.roughness = self.rms(misfit)
        self.noise = strength.sigma(asked, noise, self.rms(_fine_detail(misfit)), unevenness)
        if start is not None:
            first = self._x.clone()
            first[self._asked] = asked.as_volumes(start).to(first.device)
            if not first.isfinite().all():
                raise ValueError("The start holds values that are NaN or infinite.")
            self._move_to(first)
        self.start = self._x

    def prox(self, target: torch.Tensor, penalty: float) -> torch.Tensor:
        for _ in range(self._steps):
            self._descend(target, penalty)
        self._calls += 1
        # The error is at most |residual| / penalty. Held below a multiple of calls ** -1.1, it has a finite sum.
        if self._calls > UNCHECKED:
            allowed = self.noise * (UNCHECKED / self._calls) ** 1.1
            for _ in range(MOST_STEPS):
                if not (behind := self.rms(self._residual(target, penalty)) > allowed).any():
                    break
                self._descend(target, penalty, behind)
        return self._x

    def gradient(self, estimate: torch.Tensor) -> torch.Tensor:
        self.applications += 1
        return self._A.T((self._A(estimate) - self._values).mul_(self._weights))

    def safe_step(self, floor: float) -> Callable[[torch.Tensor], torch.Tensor]:
        inverse = self._model.inverse(floor)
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
        capped = self._weights.minimum(
            weighting.MOST * weighting.typical_weights(A, self._values, self._weights, whole)
        )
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
        self._weights = capped.mul_(factor.transpose(-3, -2))
        return factor

    def _hessian(self, direction: torch.Tensor) -> torch.Tensor:
        self.applications += 1
        return self._A.T(self._A(direction).mul_(self._weights))

    def _move_to(self, estimate: torch.Tensor) -> None:
        self._x, self._slope = estimate, self.gradient(estimate)

    def _residual(self, target: torch.Tensor, penalty: float) -> torch.Tensor:
        return penalty * (target - self._x) - self._slope

    def _descend(self, target: torch.Tensor, penalty: float, wanted: torch.Tensor | float = 1.0) -> None:
        """A step of preconditioned conjugate gradients. The last direction is kept though the target has moved."""
        residual = self._residual(target, penalty)
        direction = self._model.inverse(penalty)(residual)
        moves = [(direction, self._hessian(direction))]
        if self._last is not None:
            old, old_product = self._last
            pushed = torch.add(old_product, old, alpha=penalty)
            overlap = ratio(self.dot(direction, pushed), self.dot(old, pushed))
            moves = [self._last, (direction - overlap * old, moves[0][1] - overlap * old_product)]
        for direction, product in moves:
            energy = self.dot(direction, torch.add(product, direction, alpha=penalty))
            length = wanted * ratio(self.dot(direction, residual), energy)
            self._x, self._slope = self._x.addcmul(length, direction), self._slope.addcmul(length, product)
        self._last = moves[-1]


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
