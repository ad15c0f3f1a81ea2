"""Plug-and-play proximal gradient descent, preconditioned and accelerated. docs/solvers.md says why it converges."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from pnp.solvers.arrays import Large
from pnp.solvers.method import Method
from pnp.solvers.momentum import Momentum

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

    strength = 0.7  # more of what the denoiser removes is lost to the result here than in ADMM

    @cached_property
    def _safe_step(self) -> tuple[Callable[[Large], Large], int]:
        return self.problem.safe_step(floor=2 * (self.prior.averagedness or 0.5))

    def descent(self, gradient: Large) -> Large:
        return self._safe_step[0](gradient)

    def start(self, image: Large, gradient: Large) -> State:
        momentum = Momentum.at_rest(image, self.problem)
        return State(image, image, momentum, momentum.size, self._safe_step[1])

    def step(self, state: State) -> State:
        point = state.image - self.descent(self.problem.gradient(state.image))
        estimate = self.prior(point)
        image = point - self.descent(point - estimate)
        pushed, momentum = state.momentum.pushed(image, image - state.image, self.problem, self.prior.sigma)
        return State(
            pushed if self.accelerate else image, estimate, momentum, momentum.size / STEP, state.applications + 1
        )
