"""The data term of a one-shot scan: absorption and phase, fitted together to the counts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch.nn.functional import avg_pool1d

from operators.absorption import Absorption
from operators.geometry import CircularGeometry
from operators.grid import Grid
from operators.padding import covering_grid
from operators.phase import DifferentialPhase
from pnp.grating.exposures import Exposures, first_guess
from pnp.solvers.least_squares import Fit, LeastSquares
from pnp.solvers.problem import Evidence, Penalty, Problem
from pnp.solvers.setup import least_squares

TIE = 0.7  # with a still grating: the share of the phase at steep edges that is taken from the absorption


class JointState(NamedTuple):
    """Each has absorption and then phase along its first axis."""

    image: torch.Tensor
    sinograms: torch.Tensor  # of the image
    direction: torch.Tensor
    product: torch.Tensor


@dataclass(frozen=True, eq=False)
class Likelihood:
    exposures: Exposures
    factor: float  # the phase for a unit slope of the absorption
    tie: torch.Tensor | None

    def residuals(self, sinograms: torch.Tensor) -> torch.Tensor:
        """By how much the counts would change each of the two sinograms."""
        absorption, phase = sinograms
        of_absorption, of_phase = self.exposures.corrections(absorption, phase)
        if self.tie is not None:
            blurred = avg_pool1d(avg_pool1d(phase, 2, 1, 1), 2, 1)
            of_phase = of_phase.lerp(self.factor * torch.gradient(absorption, dim=-1)[0] - blurred, self.tie)
        return torch.stack([of_absorption, of_phase])


@dataclass(frozen=True, eq=False, kw_only=True)
class JointFit(Problem):
    """The estimate is (signal, z, y, x): absorption, then phase. Each has its own scale and its own prior strength."""

    likelihood: Likelihood
    channels: list[LeastSquares]  # each volume's least-squares model of the likelihood, whose data are not used
    weights: tuple[torch.Tensor, torch.Tensor]

    @property
    def factor(self) -> float:
        return self.likelihood.factor

    def sinograms(self, volume: torch.Tensor) -> torch.Tensor:
        """The two sinograms that the counts amount to, given a whole estimate or the part that was asked for."""
        if volume.shape != self.start.shape:
            part, volume = volume, self.start.clone()
            volume[..., *self.window] = part
        projected = self._projected(volume)
        return projected + self.likelihood.residuals(projected)

    def gradient(self, estimate: torch.Tensor) -> torch.Tensor:
        residuals = self.likelihood.residuals(self._projected(estimate))
        return torch.stack(list(map(_gradient, self.channels, residuals)))

    def evidence(self, estimate: torch.Tensor) -> Evidence:
        residuals = self.likelihood.residuals(self._projected(estimate))
        channels, *arrays = zip(*map(LeastSquares.evidence_in, self.channels, residuals, estimate), strict=True)
        return Evidence(replace(self, channels=list(channels)), *map(torch.stack, arrays))

    def fit_at(self, estimate: torch.Tensor, gradient: torch.Tensor) -> JointState:
        return JointState(estimate, self._projected(estimate), *torch.zeros(2, *estimate.shape, device=estimate.device))

    def prox(
        self, fit: JointState, centre: torch.Tensor, pull: torch.Tensor, penalty: Penalty, steps: int
    ) -> JointState:
        """A Fisher-scoring step for each volume in turn."""
        fit = JointState(*(each.clone() for each in fit))
        for at, channel in enumerate(self.channels):
            gradient = _gradient(channel, self.likelihood.residuals(fit.sinograms)[at])
            own = Fit(fit.image[at], gradient, fit.direction[at], fit.product[at])
            fit.image[at], _, fit.direction[at], fit.product[at] = channel.prox(
                own, centre[at], pull[at], penalty, steps
            )
            fit.sinograms[at] = channel.A(fit.image[at])
        return fit

    def damped(self, gradient: torch.Tensor, penalty: Penalty) -> torch.Tensor:
        return torch.stack([each.damped(part, penalty) for each, part in zip(self.channels, gradient, strict=True)])

    def safe_step(self, floor: float) -> tuple[Callable[[torch.Tensor], torch.Tensor], int]:
        # The two volumes compete for one count, and the phase's curvature reaches twice its mean.
        steps, counts = zip(*(channel.safe_step(floor) for channel in self.channels), strict=True)
        return lambda both: torch.stack([step(part) for step, part in zip(steps, both, strict=True)]) / 3, sum(counts)

    def _projected(self, estimate: torch.Tensor) -> torch.Tensor:
        return torch.stack([channel.A(part) for channel, part in zip(self.channels, estimate, strict=True)])


def joint_fit(
    exposures: Exposures, geometry: CircularGeometry, grid: Grid, sensitivity: float, coupled: bool = False
) -> JointFit:
    A = Absorption(geometry, grid)
    whole = A.on(covering_grid(A, exposures.absorption_given(0)))
    absorption, phase, factor = first_guess(exposures, whole)
    # A still grating shows an edge the same fringe in many views, which can't tell its phase from its absorption.
    still = (exposures.angle.diff(dim=0) / 2).sin().abs().median() < 0.05
    likelihood = Likelihood(exposures, factor, TIE * (phase.abs() - 0.7).clamp(0, 1) if still else None)
    guess, weights = torch.stack([absorption, phase]), exposures.weights(absorption)
    operators, sinograms = (A, DifferentialPhase(geometry, grid, sensitivity)), guess + likelihood.residuals(guess)
    channels = [least_squares(*each, whole.grid, coupled) for each in zip(operators, sinograms, weights, strict=True)]
    shared = {
        name: getattr(channels[1], name)
        for name in ("window", "coupled", "joined", "density", "inner_steps", "applications")
    }
    return JointFit(
        likelihood=likelihood,
        channels=channels,
        weights=weights,
        start=torch.stack([channel.start for channel in channels]),
        noise=torch.stack([channel.noise for channel in channels]),
        ill_conditioned=True,
        doubt="the fit to single exposures is not convex",
        **shared,
    )


def _gradient(channel: LeastSquares, residual: torch.Tensor) -> torch.Tensor:
    return -channel.A.T(channel.weights.times(residual))
