"""Plug-and-play ADMM, in its Douglas-Rachford form. docs/solvers.md says why it converges."""

from collections.abc import Iterator

import torch

from pnp.solvers.momentum import Momentum
from pnp.solvers.prior import Prior
from pnp.solvers.term import DataTerm

OVERRELAXATION = 1.5


def firm_share(averagedness: float | None) -> float:
    """How far to move towards the denoised image so that the move is firmly nonexpansive, as ADMM's proof needs."""
    return 1.0 if averagedness is None else min(1.0, 1 / (2 * averagedness))


def admm_steps(term: DataTerm, prior: Prior) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each iteration, the estimate and the root mean square of its fixed-point residual."""
    share = firm_share(prior.averagedness)
    penalty = 1 / share  # so that the prior pulls as hard whatever the share
    point, estimate = term.start, prior.first(term.start)  # the point is the image plus the scaled dual variable
    momentum = Momentum(term, prior)
    while True:
        image = torch.lerp(point, estimate, share)
        residual = term.prox(2 * image - point, penalty) - image
        point = momentum(torch.add(point, residual, alpha=OVERRELAXATION), residual)
        estimate = prior(point)
        yield estimate, term.rms(residual)
