"""The stepping model with one exposure a view and no scattering, and a first guess at its two sinograms."""

from dataclasses import dataclass

import torch

from denoisers.tv import TotalVariation
from operators.fbp import fbp
from operators.linear import Operator
from pnp.preprocess.grating.unwrapping import SAMPLE, guide_slope
from pnp.solvers.weighting import filled

SMOOTHING = (0.4, 0.4, 0.4, 0.2, 0.2, 0.2, 0.08, 0.08, 0, 0)  # in the first guess's rounds, over the object's value


@dataclass(frozen=True, eq=False)
class Exposures:
    """`counts` are Poisson with mean `beam exp(-absorption) (1 + visibility cos(angle - phase))`.

    All are (view, row, column). The beam is 0 where a count or its reference is unusable.
    """

    counts: torch.Tensor
    beam: torch.Tensor
    visibility: torch.Tensor
    angle: torch.Tensor

    def weights(self, absorption: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The Fisher information on absorption and on phase, averaged over the stepping curve."""
        mean = self.beam * torch.exp(-absorption)
        return mean, mean * self._phase_share()

    def absorption_given(self, phase: torch.Tensor | float) -> torch.Tensor:
        """The line integrals that explain the counts exactly, filled in where there is no beam."""
        return filled(torch.log(self.beam * self._curve(phase) / self.counts), self.beam)

    def corrections(self, absorption: torch.Tensor, phase: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """How the counts would change each sinogram: the log-likelihood's derivative over `weights`."""
        curve = self._curve(phase)
        excess = (self.counts / (self.beam * torch.exp(-absorption) * curve) - 1).nan_to_num(0, 0, 0).clamp(-1, 1)
        slope = self.visibility * torch.sin(self.angle - phase)
        return -excess * curve, (excess * slope / self._phase_share()).nan_to_num(0, 0, 0)

    def _curve(self, phase: torch.Tensor | float) -> torch.Tensor:
        return 1 + self.visibility * torch.cos(self.angle - phase)

    def _phase_share(self) -> torch.Tensor:
        return self.visibility**2 / (1 + (1 - self.visibility**2).sqrt())


def first_guess(exposures: Exposures, A: Operator) -> tuple[torch.Tensor, torch.Tensor, float]:
    """The absorption and phase of an object of one material, and its phase for a unit slope of the absorption.

    That puts the phase on the right turn at the outline, which no local search would. A wrong phase leaves the
    gratings' modulation in the absorption, as streaks or rings. FBP and total variation take most of those out.
    """
    phase, denoise = torch.zeros_like(exposures.counts), TotalVariation()
    for smoothing in SMOOTHING:
        volume = fbp(A, exposures.absorption_given(phase))
        level = float(volume.square().sum() / volume.abs().sum().clamp(min=1e-30))
        absorption = A(denoise(volume, smoothing * level))
        slope = guide_slope(absorption, 0.25 / exposures.weights(absorption)[0])
        factor = _best_factor(exposures, absorption, slope)
        phase = factor * slope
    return absorption, phase, factor


def _best_factor(exposures: Exposures, absorption: torch.Tensor, slope: torch.Tensor) -> float:
    mean = exposures.weights(absorption)[0]
    some = torch.arange(0, slope.numel(), (slope.numel() // SAMPLE) | 1, device=slope.device)
    steep = some[(slope.square() * mean).take(some).topk(len(some) // 8 + 1).indices]
    found, slopes = (exposures.counts / mean - 1).take(steep).nan_to_num(0, 0, 0), slope.take(steep)
    sizes = torch.logspace(-2, 1.3, 250, device=slope.device) / slopes.square().mean().sqrt().clamp(min=1e-12)
    factors = torch.cat([sizes, -sizes])
    expected = exposures.visibility.take(steep) * torch.cos(exposures.angle.take(steep) - factors[:, None] * slopes)
    return float(factors[(found - expected).abs().sum(1).argmin()])
