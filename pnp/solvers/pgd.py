"""Plug-and-play proximal gradient descent, preconditioned and accelerated. docs/solvers.md says why it converges."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch

from pnp.solvers.arrays import Large
from pnp.solvers.method import Method
from pnp.solvers.momentum import Momentum
from pnp.solvers.prior import Prior
from pnp.solvers.problem import Problem

STEP = 0.25  # a typical step length. The residual is divided by it, so that a tolerance means what it does in ADMM.


class State(NamedTuple):
    image: Large
    estimate: Large
    momentum: Momentum
    residual: torch.Tensor
    applications: int


@dataclass(frozen=True, eq=False)
class PGD(Method):
    accelerate: bool = True
    descent: Callable[[Large], Large] | None = None  # from a gradient to a step; `on` finds it once
    applications: int = 0  # that finding it took

    strength = 0.7  # more of what the denoiser removes is lost to the result here than in ADMM

    def on(self, problem: Problem, prior: Prior) -> Self:
        if self.descent is not None:
            return replace(self, problem=problem, prior=prior, applications=0)
        descent, applications = self.problem.safe_step(floor=2 * (prior.averagedness or 0.5))
        return replace(self, problem=problem, prior=prior, descent=descent, applications=applications)

    def start(self, image: Large, gradient: Large) -> State:
        momentum = Momentum.at_rest(image, self.problem)
        return State(image, image, momentum, momentum.size, self.applications)

    def step(self, state: State) -> State:
        assert self.descent is not None
        point = state.image - self.descent(self.problem.gradient(state.image))
        estimate = self.prior(point)
        image = point - self.descent(point - estimate)
        pushed, momentum = state.momentum.pushed(image, image - state.image, self.problem, self.prior.sigma)
        return State(
            pushed if self.accelerate else image, estimate, momentum, momentum.size / STEP, state.applications + 1
        )
