"""Train a prior inside the real ADMM, from its first iteration to its fixed point.

Many solves are under way at once. A training step takes one of them a few iterations further, and the gradient runs
back through those only.
"""

from collections.abc import Callable, Iterator

import torch

from denoisers.base import Denoiser
from pnp.solvers.admm import admm_steps
from pnp.solvers.least_squares import LeastSquares
from pnp.solvers.prior import Prior
from pnp.training.problems import random_problem
from pnp.training.scans import radius

SOLVES = 24  # under way at once
SHARES = (0.0, 0.2, 0.8)  # in the loss, of the iterations that a gradient runs through
VALIDATION_PROBLEMS, VALIDATION_ITERATIONS = 24, 16

Slices = Callable[[int], torch.Tensor]  # that many clean crops, at twice the resolution


def training_losses(network: Denoiser, slices: Slices) -> Iterator[torch.Tensor]:
    """Without end. The network may change between one loss and the next."""
    solves = [_losses(network, slices) for _ in range(SOLVES)]
    while True:
        yield next(solves[int(torch.randint(SOLVES, ()))])


@torch.no_grad()
def validation_loss(network: Denoiser, slices: Slices) -> float:
    solves = (_solve(network, slices) for _ in range(VALIDATION_PROBLEMS))
    return float(torch.stack([[next(errors) for _ in range(VALIDATION_ITERATIONS)][-1] for _, errors in solves]).mean())


def _losses(network: Denoiser, slices: Slices) -> Iterator[torch.Tensor]:
    while True:
        slow, errors = _solve(network, slices)
        for stretch in range(int(torch.randint(2, 7, ()) if slow else torch.randint(1, 5, ()))):
            with torch.no_grad():  # this also cuts the solver's state loose from the last gradient
                for _ in range(int(torch.randint(1, 5 if slow else 3, ())) if stretch else 1):
                    next(errors)
            yield torch.stack([share * next(errors) for share in SHARES]).sum()


@torch.no_grad()
def _solve(network: Denoiser, slices: Slices) -> tuple[bool, Iterator[torch.Tensor]]:
    """Whether a random problem is a slow one, and its error after each iteration, in dB relative to sigma."""
    device, fine = torch.get_default_device(), slices(4).cpu()
    with torch.device("cpu"):
        problem, depth = random_problem(fine)
    term = LeastSquares(problem.A, problem.y.to(device), None if torch.rand(()) < 0.1 else problem.weights)
    prior, truth = Prior(network, term, depth=depth), problem.truth.to(device)
    seen = (radius(truth.shape[-1]) < 1) / prior.sigma
    errors = ((term.volume(estimate) - truth) * seen for estimate, _ in admm_steps(term, prior))
    return term.sluggish, (10 * (each.square().mean((1, 2)) + 0.002).log10().mean() for each in errors)
