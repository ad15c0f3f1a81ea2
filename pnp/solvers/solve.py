"""A whole solve: a few short stages make the guide, and then the solver runs with the prior that it fixes."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

import torch
from torch.nn.functional import avg_pool2d, pad

from denoisers.base import Denoiser
from pnp.solvers import tuning
from pnp.solvers.admm import ADMM
from pnp.solvers.arrays import Large, blockwise
from pnp.solvers.constraints import Box
from pnp.solvers.method import Method
from pnp.solvers.prior import GUIDED_MEMORY, fixed_prior
from pnp.solvers.problem import Problem
from pnp.solvers.registry import METHODS
from pnp.solvers.run import advanced, begun, doubt, flattened, refilled

Saved = dict[str, Any]  # by name, all that changes during a solve: arrays, tensors and JSON values
EVIDENCE = 2  # what looking at the residual costs, in applications of A^T A: 1.5, or 2.5 with a background


class Iteration(NamedTuple):
    """One entry of a solver's history."""

    residual: float  # the fixed-point residual over the estimate's size; the largest among the running problems
    applications: int  # of A^T A so far, set-up and guides included
    seconds: float  # since the first guide was begun


@dataclass
class Result:
    """What a solver returns, and what its callback sees after each iteration."""

    volume: Any  # an array or a tensor, like the projections
    fixed_point: Any  # the solver's own result, before anything was restored
    sigma: Any  # of the prior, for each slice
    assured: bool  # whether the convergence theorem covers this denoiser and this operator
    remark: str  # says so, or why not
    converged: bool = False
    diverged: bool = False  # then `volume` is the iterate with the smallest residual
    history: list[Iteration] = field(default_factory=list)
    unexplained: Callable[[], Any] | None = field(default=None, repr=False)  # for the pipeline's checks


Callback = Callable[[Result], object]


@dataclass(frozen=True)
class Settings:
    """See `pnp.admm`."""

    method: str = "admm"
    strength: float = 1.0
    nonnegative: bool = False
    iterations: int = 100
    tolerance: float | None = None
    restore: bool | None = None
    options: dict[str, Any] = field(default_factory=dict)  # the method's own
    upper_bound: float | None = None
    support: torch.Tensor | None = None  # (y, x), on the problem's grid

    @property
    def box(self) -> Box:
        return Box(0 if self.nonnegative else -math.inf, self.upper_bound or math.inf, self.support)

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise ValueError(f"There is no solver {self.method!r}; choose from {', '.join(METHODS)}.")
        if not 0 < self.strength < math.inf:
            raise ValueError(f"strength must be positive, not {self.strength}.")
        if self.iterations < 1 or not (self.tolerance is None or self.tolerance >= 0):
            found = f"{self.iterations} and {self.tolerance}"
            raise ValueError(f"iterations must be 1 or more and tolerance 0 or more, not {found}.")


class Stage(NamedTuple):
    """The small tensors have an entry for each problem."""

    guide: Large
    misfit_before: torch.Tensor  # in the last stage that the problem took part in
    applications: int  # so far
    number: int = 0


def solve(
    problem: Problem,
    denoiser: Denoiser,
    settings: Settings,
    callback: Callback | None = None,
    checkpoint: Callable[[Saved], Saved] | None = None,
    resume: Saved | None = None,
    start: Large | None = None,
) -> Result:
    """`checkpoint` may store what it is given before each iteration, and `resume` goes on from there.

    The guides come from the data alone, so `start`, on the problem's grid, has no say in the prior.
    """
    if denoiser.domain != "image":
        raise ValueError(f"{type(denoiser).__name__} denoises projections, so it can't be a prior; use --pre.")
    kind: type[Method] = resolve_name(METHODS[settings.method])
    stage, history, began = first_stage(problem), [], time.perf_counter()
    guided = denoiser.as_prior() is not None
    if resume is not None:
        stage, history = refilled(stage, resume, "stage"), [Iteration(*each) for each in resume["history"]]
    while True:
        evidence = problem.evidence(stage.guide)
        improving = needs_guide(stage, misfit := evidence.misfit)
        last = not improving.any()
        strength = kind.strength * settings.strength * (tuning.LAST_GUIDED if guided else 1) if last else 1.0
        prior = fixed_prior(denoiser, evidence, stage.number == 0, strength, settings.box)
        if last:  # the proof needs a uniform penalty
            prior = replace(prior, broad_stiffness=1.0)
        method = kind(evidence.problem, prior, **settings.options) if last else ADMM(evidence.problem, prior)
        first = (start, method.problem.gradient(start)) if last and start is not None else evidence[1:3]
        run = begun(method, *first, improving | last)
        del evidence, first
        if resume is not None:
            run, resume = refilled(run, resume), None

        why = doubt(method)
        remark = f"Convergence is not assured: {why}." if why else "Convergence is assured."
        result = Result(None, None, prior.sigma[..., problem.window[0], 0, 0], why is None, remark, history=history)
        most = (
            settings.iterations
            if last
            else min(settings.iterations, tuning.GUIDE_ITERATIONS if guided else tuning.SIGMA_ITERATIONS)
        )
        while run.more and run.iterations < most:
            if checkpoint is not None:
                saved = checkpoint({**dict(flattened(stage, "stage")), **dict(flattened(run)), "history": history})
                stage, run = refilled(stage, saved, "stage"), refilled(run, saved)
            run = advanced(run, method, *((tuning.CLOSE, settings.tolerance) if last else (tuning.GUIDE_CLOSE, None)))
            applications = stage.applications + EVIDENCE + run.state.applications
            if last:
                history.append(Iteration(run.worst, applications, time.perf_counter() - began))
                result.converged, result.diverged = not (run.more or run.diverged), run.diverged
                if callback is not None:
                    result.volume = result.fixed_point = problem.cropped(run.kept)
                    if callback(result) is True:
                        break
        if last:
            break
        stage = Stage(run.kept, torch.where(improving, misfit, stage.misfit_before), applications, stage.number + 1)
        del run, prior

    estimate = run.kept
    del run, method, prior, stage
    result.volume = result.fixed_point = problem.cropped(estimate)
    if not result.diverged and (guided if settings.restore is None else settings.restore):
        result.volume = problem.cropped(estimate := settings.box(problem.restored(estimate)))
    result.unexplained = partial(problem.unexplained, estimate)
    return result


def first_stage(problem: Problem) -> Stage:
    """Its guide is the first estimate, blurred, so that no single voxel of noise counts as an edge."""
    guide = blockwise(_blurred, problem.start)
    return Stage(guide, torch.full_like(problem.rms(guide), torch.inf), problem.applications)


def needs_guide(stage: Stage, misfit: torch.Tensor) -> torch.Tensor:
    """The problems for which another guide is made, given the present one's misfit."""
    return (misfit < tuning.IMPROVED * stage.misfit_before) & (stage.number < tuning.MOST_GUIDES)


def solver_memory(voxels: int, samples: int, denoiser: Denoiser, area: int = 2**22) -> int:
    """The bytes that a solve takes at its peak, where a slice has `area` voxels."""
    if denoiser.as_prior() is None:
        return 112 * voxels + 64 * samples + denoiser.memory * min(voxels, max(area, 2**22))
    return 148 * voxels + 64 * samples + GUIDED_MEMORY * min(voxels, max(area, 2**19))


def _blurred(volume: torch.Tensor) -> torch.Tensor:
    images = pad(volume.flatten(0, -3), (2, 2, 2, 2), mode="replicate")
    for _ in range(4):
        images = avg_pool2d(images, 2, 1)
    return images.reshape(volume.shape)
