"""Nesterov's momentum, restarted when it stops helping and leashed so that it cannot break a convergence proof."""

import torch

from pnp.solvers.prior import Prior
from pnp.solvers.term import DataTerm, ratio

LEASH = 100  # in sigmas: what momentum adds in iteration k is at most LEASH / k ** 1.1, so its sum is finite


class Momentum:
    def __init__(self, term: DataTerm, prior: Prior) -> None:
        self._term, self._prior, self._previous, self._iteration = term, prior, term.start, 0
        self._streak = torch.zeros_like(prior.sigma)  # iterations since the last restart
        self._last_size = torch.zeros_like(prior.sigma)

    def __call__(self, following: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        """Where the next iteration starts, after the plain one went along `residual` to `following`."""
        term, prior, move = self._term, self._prior, following - self._previous
        along, size, length = (
            prior.pooled(each, torch.mean) for each in (term.dot(residual, move), term.rms(residual), term.rms(move))
        )
        self._streak = torch.where((along < 0) | (size > 1.02 * self._last_size), 0, self._streak + 1)
        self._previous, self._last_size, self._iteration = following, size, self._iteration + 1
        longest = ratio(LEASH * prior.sigma / self._iteration**1.1, length)
        return following.addcmul(torch.minimum(self._streak / (self._streak + 3), longest), move)
