"""Plug-and-play proximal gradient descent, preconditioned and accelerated. docs/solvers.md says why it converges."""

from collections.abc import Iterator

import torch

from pnp.solvers.momentum import Momentum
from pnp.solvers.prior import Prior
from pnp.solvers.term import DataTerm

STEP = 0.25  # a typical step length. The residual is divided by it, so that a tolerance means what it does in ADMM.


def pgd_steps(term: DataTerm, prior: Prior, accelerate: bool = True) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """For each iteration, the estimate and the root mean square of its fixed-point residual."""
    step = term.safe_step(floor=2 * (prior.averagedness or 0.5))
    # More of what the denoiser removes is lost to the result here than in ADMM, and the moves are shorter.
    prior.adjust(strength=0.7, pace=0.1)
    image, momentum = term.start, Momentum(term, prior)
    prior.first(image)
    while True:
        point = image - step(term.gradient(image))
        estimate = prior(point)
        following = point - step(point - estimate)
        residual = following - image
        image = momentum(following, residual) if accelerate else following
        yield estimate, term.rms(residual) / STEP
