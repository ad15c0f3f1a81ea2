"""Train a prior inside the real ADMM, stage by stage.

Many solves are under way at once. A training step takes the end of one's next stage, and the gradient runs back
through two iterations and into the network that fixed the stage's prior.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count

import torch

from denoisers.base import Denoiser
from pnp.solvers import tuning
from pnp.solvers.admm import ADMM
from pnp.solvers.constraints import Box
from pnp.solvers.prior import fixed_prior
from pnp.solvers.run import advanced, begun, flattened, refilled
from pnp.solvers.setup import least_squares
from pnp.solvers.solve import Settings, Stage, first_stage, needs_guide, solve
from pnp.training.losses import trust_loss
from pnp.training.problems import Exercise, random_exercise
from pnp.training.textures import chance, log_uniform

SOLVES = 24  # under way at once
VALIDATION_PROBLEMS = 48
LAST_STEPS = 2  # of training, in a solve's last stage

Slices = Callable[[int], torch.Tensor]  # that many clean crops, at twice the resolution


def training_losses(network: Denoiser, slices: Slices) -> Iterator[torch.Tensor]:
    """Without end. The network may change between one loss and the next."""
    solves = [(loss for _ in count() for loss in _losses(network, _drawn(slices))) for _ in range(SOLVES)]
    while True:
        yield next(solves[int(torch.randint(SOLVES, ()))])


@torch.no_grad()
def validation_loss(network: Denoiser, slices: Slices) -> float:
    losses = []
    for exercise in [_drawn(slices) for _ in range(VALIDATION_PROBLEMS)]:
        problem = least_squares(exercise.scan.A, exercise.scan.y, exercise.scan.weights, coupled=exercise.coupled)
        losses.append(trust_loss(exercise, solve(problem, network, Settings(restore=False)).volume))
    return float(torch.stack(losses).mean())


@torch.no_grad()
def _drawn(slices: Slices) -> Exercise:
    device, fine = torch.get_default_device(), slices(2).cpu()
    with torch.device("cpu"):
        exercise = random_exercise(fine)
    return replace(exercise, scan=replace(exercise.scan, y=exercise.scan.y.to(device)))


def _losses(network: Denoiser, exercise: Exercise) -> Iterator[torch.Tensor]:
    with torch.no_grad():
        scan = exercise.scan
        problem = least_squares(scan.A, scan.y, None if chance(1, 0.1) else scan.weights, coupled=exercise.coupled)
        wrong = float(log_uniform(1, 0.5, 2)) if chance(1, 0.4) else 1  # a factor on the noise that is expected
        stage, last = first_stage(problem := replace(problem, noise=wrong * problem.noise)), False
    while not last:
        with torch.no_grad():
            evidence = problem.evidence(stage.guide)
            last = not needs_guide(stage, misfit := evidence.misfit).any()
            prior = partial(fixed_prior, network, evidence, stage.number == 0, 1.0, Box())
            run = begun(method := ADMM(evidence.problem, prior()), *evidence[1:3], misfit >= 0)
            while run.more and run.iterations < 0.6 * tuning.GUIDE_ITERATIONS:
                run = advanced(run, method, 1.5 * tuning.GUIDE_CLOSE, None)
            state = run.state
        for _ in range(LAST_STEPS if last else 1):
            method = replace(method, prior=prior())
            following = method.step(method.step(state._replace(estimate=method.prior(state.point))))
            loss = trust_loss(exercise, problem.cropped(following.estimate))
            state = refilled(following, {name: _detached(each) for name, each in flattened(following)})
            yield loss if last else 0.5 * loss
        stage = Stage(state.estimate, misfit, 0, stage.number + 1)


def _detached(value: object) -> object:
    return value.detach() if isinstance(value, torch.Tensor) else value
