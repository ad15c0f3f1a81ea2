"""Plug-and-play ADMM, in its Douglas-Rachford form. docs/solvers.md says why it converges."""

from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple

import torch

from pnp.solvers.arrays import Large
from pnp.solvers.method import Method
from pnp.solvers.momentum import Momentum
from pnp.solvers.problem import Penalty
from pnp.solvers.tuning import SWING


class State(NamedTuple):
    point: Large  # the image plus the scaled dual variable
    estimate: Large  # the point, denoised
    fit: Any  # the last prox's result
    momentum: Momentum
    residual: torch.Tensor
    least: torch.Tensor  # residual so far, or 0 once the iterates have begun to swing
    applications: int = 0


@dataclass(frozen=True, eq=False)
class ADMM(Method):
    @property
    def penalty(self) -> Penalty:
        """A move of 1 / weight towards the denoised image is firmly nonexpansive, as the proof needs."""
        weight = max(1.0, 2 * (self.prior.averagedness or 0))
        return Penalty(weight, self.prior.broad_stiffness if self.problem.ill_conditioned else 1)

    def start(self, image: Large, gradient: Large) -> State:
        point = image - self.problem.damped(gradient, Penalty(1.0))
        momentum = Momentum.at_rest(point, self.problem)
        fit, size = self.problem.fit_at(image, gradient), momentum.size
        return State(point, self.prior(point), fit, momentum, size, size + torch.inf)

    def step(self, state: State) -> State:
        problem, penalty, pull = self.problem, self.penalty, state.estimate - state.point
        steps = problem.inner_steps + isqrt(state.momentum.count // 32)  # so that the prox's errors have a finite sum
        image = state.point + pull * (1 / penalty.weight)
        # The last search direction speeds the prox up, but beside a stiff prior it can set the iterates swinging.
        fit = state.fit._replace(direction=state.fit.direction * state.least.sign())
        fit = problem.prox(fit, image, pull, penalty, steps)
        residual = fit.image - image
        relaxation = 1.5 if problem.ill_conditioned else 1.3  # more only makes a quick solve oscillate
        point, momentum = state.momentum.pushed(
            state.point + relaxation * residual, residual, problem, self.prior.sigma
        )
        least = state.least
        if momentum.count > 3:  # the first residuals may rise as the solve gets under way
            least = torch.where(momentum.size > SWING * least, 0, least.minimum(momentum.size))
        return State(point, self.prior(point), fit, momentum, momentum.size, least, state.applications + steps)
