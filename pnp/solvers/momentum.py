"""Nesterov's momentum, restarted when it stops helping and leashed so that it cannot break a convergence proof."""

from typing import NamedTuple

import torch

from pnp.solvers.arrays import Large, ratio
from pnp.solvers.problem import Problem
from pnp.solvers.tuning import LEASH


class Momentum(NamedTuple):
    previous: Large  # where the last plain iteration ended
    size: torch.Tensor  # of its residual, for each problem
    streak: torch.Tensor  # iterations since the last restart
    count: int = 0  # type: ignore[assignment]  # iterations in all

    @staticmethod
    def at_rest(start: Large, problem: Problem) -> "Momentum":
        zero = problem.pooled(torch.zeros(*start.shape[:-2], 1, 1, device=start.device))
        return Momentum(start, zero, zero)

    def pushed(
        self, following: Large, residual: Large, problem: Problem, sigma: torch.Tensor
    ) -> tuple[Large, "Momentum"]:
        """Where the next iteration starts, after the plain one went along `residual` to `following`."""
        move, size, count = following - self.previous, problem.rms(residual), self.count + 1
        streak = torch.where((problem.dot(residual, move) < 0) | (size > 1.02 * self.size), 0, self.streak + 1)
        longest = ratio(LEASH * problem.pooled(sigma) / count**1.1, problem.rms(move))
        return following + move * torch.minimum(streak / (streak + 3), longest), Momentum(
            following, size, streak, count
        )
