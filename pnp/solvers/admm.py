"""Plug-and-play ADMM, in its Douglas-Rachford form. docs/solvers.md says why it converges."""

from collections.abc import Iterator
from itertools import count

import torch

from pnp.solvers.momentum import Momentum
from pnp.solvers.prior import Prior
from pnp.solvers.term import DataTerm, Penalty

EASED = 50  # iterations in which the penalty may be lower on broad patterns. It has no say in the fixed point.


def firm_share(averagedness: float | None) -> float:
    """How far to move towards the denoised image so that the move is firmly nonexpansive, as ADMM's proof needs."""
    return 1.0 if averagedness is None else min(1.0, 1 / (2 * averagedness))


def admm_steps(term: DataTerm, prior: Prior) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each iteration, the estimate and the root mean square of its fixed-point residual."""
    share = firm_share(prior.averagedness)
    point, estimate = term.start, prior.first(term.start)  # the point is the image plus the scaled dual variable
    overrelaxation = 1.5 if term.sluggish else 1.3  # more only makes a quick solve oscillate
    momentum = Momentum(term, prior)
    for iteration in count():
        penalty = Penalty(1 / share, prior.broad_stiffness if term.sluggish and iteration < EASED else 1)
        image = torch.lerp(point, estimate, share)
        residual = term.prox(image, estimate - point, penalty) - image
        point = momentum(torch.add(point, residual, alpha=overrelaxation), residual)
        estimate = prior(point)
        yield estimate, term.rms(residual)
