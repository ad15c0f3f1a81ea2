"""Plug-and-play proximal gradient descent, preconditioned and accelerated. docs/solvers.md says why it converges."""

from collections.abc import Iterator
from itertools import count

import torch

from pnp.solvers.prior import Prior
from pnp.solvers.term import DataTerm, ratio

LEASH = 100  # in sigmas: the momentum's term in iteration k is at most LEASH / k ** 1.1, so that its sum is finite


def pgd_steps(term: DataTerm, prior: Prior, accelerate: bool = True) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each iteration, the estimate and the root mean square of its fixed-point residual."""
    step = term.safe_step(floor=2 * (prior.averagedness or 0.5))
    prior.first(term.start)
    image = ahead = term.start
    streak = torch.zeros_like(prior.sigma)  # iterations since the momentum last pointed uphill
    for iteration in count(1):
        gradient = term.gradient(ahead)
        point = ahead - step(gradient)
        estimate = prior(point)
        pull = point - estimate
        image, previous = point - step(pull), image
        residual, ahead = term.rms(image - ahead), image
        if accelerate:
            move = image - previous
            streak = torch.where(prior.pooled(term.dot(gradient + pull, move), torch.sum) > 0, 0, streak + 1)
            longest = ratio(LEASH * prior.sigma / iteration**1.1, prior.pooled(term.rms(move), torch.mean))
            ahead = image.addcmul(torch.minimum(streak / (streak + 3), longest), move)
        yield estimate, residual
