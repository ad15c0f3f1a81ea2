"""The data term of a linear operator: f(x) = sum of weight x (A x - y)^2 / 2."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from operators.linear import Operator
from pnp.solvers import noise, restoration, weighting
from pnp.solvers.arrays import Large, blockwise, ratio
from pnp.solvers.background import beyond_noise, smooth
from pnp.solvers.preconditioner import Circulant
from pnp.solvers.problem import Evidence, Penalty, Problem

POWER_STEPS = 8


class Fit(NamedTuple):
    """An image and f's gradient there; the last search direction, and the Hessian times it."""

    image: Large
    gradient: Large
    direction: Large
    product: Large


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquares(Problem):
    """Made by `pnp.solvers.setup.least_squares`."""

    A: Operator
    values: Large
    weights: weighting.Weights
    signs: torch.Tensor  # (..., view, row, 1): +1 and -1 in turn, in order of angle
    truncated: torch.Tensor  # (..., 1, row or 1, 1): whether the object goes on beyond the grid
    model: Circulant

    def residual(self, estimate: Large) -> Large:
        return self.values - self.A(estimate)

    def gradient(self, estimate: Large) -> Large:
        return -self.A.T(self.weights.times(self.residual(estimate)))

    def hessian(self, direction: Large) -> Large:
        return self.A.T(self.weights.times(self.A(direction)))

    def evidence(self, estimate: Large) -> Evidence:
        residual = self.residual(estimate)
        if self.ill_conditioned:  # where a smooth misfit may only be slow to go
            return self.evidence_in(residual, estimate)
        part = smooth(residual, self.weights)
        if not (share := beyond_noise(part, residual, self.weights)).any():
            return self.evidence_in(residual, estimate)
        if not self.truncated.all():  # what one step would fit is the estimate's own error, and stays in the data
            fitted = smooth(self.A(self.damped(self.A.T(self.weights.times(part)), Penalty(0.1))), self.weights)
            part = _plus(part, -self.weights.best_factor(fitted, part) * ~self.truncated, fitted)
        values, residual = (_plus(each, -share, part) for each in (self.values, residual))
        return replace(self, values=values).evidence_in(residual, estimate)

    def evidence_in(self, residual: Large, estimate: Large) -> Evidence:
        """Adjacent views see the same object and other noise, so with alternating signs only the noise is left."""
        power = self.weights.mean(lambda r, w: r.detach().square() * w, residual, self.weights.rays)
        weights = self.weights.robust(residual, power.sqrt().maximum(self.noise.transpose(-3, -2)))
        weighted = weights.times(residual)
        gradient, sample = -self.A.T(weighted), self.A.T(blockwise(torch.mul, weighted, self.signs))
        sigma, misfit = noise.sigma(sample, self.window[1:], self.noise), self.pooled(power.transpose(-3, -2)).sqrt()
        return Evidence(replace(self, weights=weights), estimate, gradient, sample, sigma, misfit)

    def unexplained(self, estimate: Large) -> Large:
        residual = self.residual(estimate)
        return self.weights.without_stripes(residual - smooth(residual, self.weights))

    def restored(self, estimate: Large) -> Large:
        found = self.evidence_in(self.unexplained(estimate), estimate)
        assert isinstance(found.problem, LeastSquares)
        proved = blockwise(
            restoration.proved, estimate, found.gradient, found.noise, found.sigma, memory=restoration.MEMORY
        )
        direction = self.damped(proved, Penalty(restoration.DAMPING))
        length = ratio(self.dot(proved, direction), self.dot(direction, found.problem.hessian(direction)))
        return estimate - length.clamp(max=1) * direction

    def fit_at(self, estimate: Large, gradient: Large) -> Fit:
        return Fit(estimate, gradient, nothing := 0 * estimate, nothing)

    def prox(self, fit: Fit, centre: Large, pull: Large, penalty: Penalty, steps: int) -> Fit:
        """By preconditioned conjugate gradients. The last direction of one call serves again in the next."""
        image, gradient, old, old_product = fit
        residual = self.model.penalised(centre - image, penalty) + pull - gradient
        old_pushed = old_product + self.model.penalised(old, penalty)
        for _ in range(steps):
            new = self.model.solved(residual, penalty)
            product = self.hessian(new)
            pushed = product + self.model.penalised(new, penalty)
            curvature = self.dot(old, old_pushed)
            overlap = ratio(self.dot(new, old_pushed), curvature)
            new, product, pushed = (
                _plus(each, -overlap, before)
                for each, before in ((new, old), (product, old_product), (pushed, old_pushed))
            )
            lengths = ratio(self.dot(old, residual), curvature), ratio(self.dot(new, residual), self.dot(new, pushed))
            image = _plus(image, lengths[0], old, lengths[1], new)
            gradient = _plus(gradient, lengths[0], old_product, lengths[1], product)
            residual = _plus(residual, -lengths[0], old_pushed, -lengths[1], pushed)
            old, old_product, old_pushed = new, product, pushed
        return Fit(image, gradient, old, old_product)

    def damped(self, gradient: Large, penalty: Penalty) -> Large:
        return self.model.solved(gradient, penalty)

    def safe_step(self, floor: float) -> tuple[Callable[[Large], Large], int]:
        random, shape = torch.Generator().manual_seed(0), self.start.shape
        pattern = torch.randn(shape[-2:], generator=random).to(self.start.device)
        signs = torch.randn(shape[-3] if self.joined else 1, 1, 1, generator=random).to(self.start.device)
        vector = blockwise(lambda each, sign: torch.zeros_like(each) + sign * pattern, self.start, signs)
        for _ in range(POWER_STEPS):  # for the largest eigenvalue of damped Hessian, which it approaches from below
            product = self.hessian(vector)
            following = self.damped(product, Penalty(floor))
            largest = ratio(self.dot(product, following), self.dot(product, vector))
            vector = following * ratio(torch.ones_like(largest), self.rms(following))
        length = 1 / (1.15 * largest).clamp(min=1)
        return lambda gradient: length * self.damped(gradient, Penalty(floor)), POWER_STEPS


def _plus(first: Large, *terms: Large) -> Large:
    """`first` plus each factor times the array that follows it, in one pass."""

    def total(first: torch.Tensor, *terms: torch.Tensor) -> torch.Tensor:
        result = first.addcmul(*terms[:2])
        return result.addcmul_(*terms[2:]) if terms[2:] else result

    return blockwise(total, first, *terms)
