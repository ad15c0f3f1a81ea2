"""The data term of a one-shot scan: absorption and phase, fitted together to the counts."""

from collections.abc import Callable

import torch

from operators.absorption import Absorption
from operators.geometry import CircularGeometry
from operators.grid import Grid
from operators.padding import covering_grid
from operators.phase import DifferentialPhase
from pnp.grating.exposures import Exposures, first_guess
from pnp.solvers.least_squares import LeastSquares
from pnp.solvers.term import DataTerm, Penalty

TIE = 0.7  # with a still grating: the share of the phase at steep edges that is taken from the absorption


class _Channel(LeastSquares):
    """One volume's least-squares model of the likelihood. Its data move as the estimate does."""

    def project(self, volume: torch.Tensor) -> torch.Tensor:
        return self._A(volume)

    def slope(self, correction: torch.Tensor) -> torch.Tensor:
        """The gradient at an estimate whose sinogram is short of the data by `correction`."""
        self.applications += 1
        return self._A.T(self._weighted(-correction))

    def step(
        self, correction: torch.Tensor, centre: torch.Tensor, pull: torch.Tensor, penalty: Penalty
    ) -> torch.Tensor:
        """`prox`, with data that are `correction` above the last estimate's sinogram."""
        self._slope = self.slope(correction)
        return self.prox(centre, pull, penalty)


class JointFit(DataTerm):
    """The estimate is (channel, z, y, x): absorption, then phase. Each has its own scale and its own prior strength."""

    doubt = "the fit to single exposures is not convex"
    sluggish = True

    def __init__(self, exposures: Exposures, geometry: CircularGeometry, grid: Grid, sensitivity: float) -> None:
        self._exposures = exposures
        A = Absorption(geometry, grid)
        whole = A.on(covering_grid(A, exposures.absorption_given(0)))
        absorption, phase, self.factor = first_guess(exposures, whole)
        self._sinograms, self.weights = [absorption, phase], exposures.weights(absorption)
        # A still grating shows an edge the same fringe in many views, which can't tell its phase from its absorption.
        still = (exposures.angle.diff(dim=0) / 2).sin().abs().median() < 0.05
        self._tie = TIE * (phase.abs() - 0.7).clamp(0, 1) if still else None
        operators = (A, DifferentialPhase(geometry, grid, sensitivity))
        self._channels = [
            _Channel(*each, grid=whole.grid) for each in zip(operators, self.data(), self.weights, strict=True)
        ]
        self._sinograms = [channel.project(channel.start) for channel in self._channels]
        self.axes = self._channels[0].axes
        self.start = torch.stack([channel.start for channel in self._channels])
        self.noise = torch.stack([channel.noise for channel in self._channels])

    def data(self) -> list[torch.Tensor]:
        """The two sinograms that the counts amount to, given the current estimate."""
        corrections = self._corrections(*self._sinograms)
        return [each + change for each, change in zip(self._sinograms, corrections, strict=True)]

    def prox(self, centre: torch.Tensor, pull: torch.Tensor, penalty: Penalty) -> torch.Tensor:
        """A Fisher-scoring step for each volume in turn."""
        volumes = []
        for index, channel in enumerate(self._channels):
            volumes.append(
                channel.step(self._corrections(*self._sinograms)[index], centre[index], pull[index], penalty)
            )
            self._sinograms[index] = channel.project(volumes[index])
        self.applications = sum(channel.applications for channel in self._channels)
        return torch.stack(volumes)

    def gradient(self, estimate: torch.Tensor) -> torch.Tensor:
        corrections = self._corrections(*map(_Channel.project, self._channels, estimate))
        return torch.stack(list(map(_Channel.slope, self._channels, corrections)))

    def safe_step(self, floor: float) -> Callable[[torch.Tensor], torch.Tensor]:
        # The two volumes compete for one count, and the phase's curvature reaches twice its mean.
        steps = [channel.safe_step(floor) for channel in self._channels]
        return lambda gradient: torch.stack([step(part) for step, part in zip(steps, gradient, strict=True)]) / 3

    def volume(self, estimate: torch.Tensor) -> torch.Tensor:
        return self._channels[0].volume(estimate)

    def _corrections(self, absorption: torch.Tensor, phase: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        of_absorption, of_phase = self._exposures.corrections(absorption, phase)
        if self._tie is not None:
            blurred = torch.nn.functional.avg_pool1d(torch.nn.functional.avg_pool1d(phase, 2, 1, 1), 2, 1)
            of_phase = of_phase.lerp(self.factor * torch.gradient(absorption, dim=-1)[0] - blurred, self._tie)
        return of_absorption, of_phase
