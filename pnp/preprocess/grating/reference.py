"""The stepping curves without a sample: how the grating was stepped, and how the curves drift during a scan."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pnp.preprocess.grating.curves import basis, describe, even_steps, moment_matrix

SAMPLE = 4096  # pixels that the stepping and the noise level are judged by
MAX_PERIODS = 8
MIN_VISIBILITY = 1e-4
MAX_PHASE_VARIANCE = 1 / 9  # a modulation under three times its noise counts as none


@dataclass(frozen=True)
class Reference:
    """Open-beam curves at some moments of a scan, between which they are interpolated."""

    # (moment, 6, pixel): mean, phase (continuous in time), visibility (0 for none), and `describe`'s three variances
    curves: torch.Tensor
    positions: NDArray[np.float64]  # (moment,): the views taken before each

    def neighbours(self, views: int) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float32]]:
        """For each view: the moment before it, the moment after it, and how far it lies towards the latter."""
        place = np.interp(np.arange(views) + 0.5, self.positions, np.arange(len(self.positions)))
        before = np.floor(place).astype(np.int64)
        return before, np.ceil(place).astype(np.int64), (place - before).astype(np.float32)

    def at(self, before: NDArray[np.int64], after: NDArray[np.int64], share: NDArray[np.float32]) -> torch.Tensor:
        """(6, view, pixel): the curves for the views that `neighbours` describes."""
        shares = torch.from_numpy(share).to(self.curves.device)[:, None, None]
        return torch.lerp(self.curves[before], self.curves[after], shares).movedim(1, 0)


def fit_reference(
    series: torch.Tensor, phases: NDArray[np.float64], positions: ArrayLike | None, exposures: float
) -> Reference:
    """Fit counts of shape (series, step, pixel). Series at one position are averaged; None puts all at one."""
    places = np.zeros(len(series)) if positions is None else np.asarray(positions, dtype=np.float64)
    if places.shape != (len(series),) or not np.isfinite(places).all():
        raise ValueError(f"There are {len(series)} reference series, but their positions are {places}.")
    moments = torch.from_numpy(moment_matrix(phases)).to(series.device) @ series
    moments[:, 3:] /= exposures
    # Three steps leave no residual, so their noise is known only if they are raw counts.
    noisiest = MAX_PHASE_VARIANCE if len(phases) > 3 or not (_sample(series) % 1).any() else np.inf
    distinct = np.unique(places)
    curves = torch.stack([_average(moments[torch.from_numpy(places == place)], noisiest) for place in distinct])
    turns = torch.round(curves[:, 1].diff(dim=0) / (2 * np.pi)).cumsum(0)
    curves[1:, 1] -= 2 * np.pi * turns
    curves[:, 0] *= (curves[:, 0] > 0).all(0)  # a pixel that fails at one moment can't be interpolated
    curves[:, 2] *= (curves[:, 2] > 0).all(0)
    return Reference(curves, distinct)


def find_exposures(series: torch.Tensor, phases: NDArray[np.float64]) -> float:
    """How many exposures each frame is the mean of, judged by how far below Poisson noise the fit's residual is."""
    return 1 / float(np.clip(_misfit(_sample(series), phases), 1e-12, 1)) if len(phases) > 3 else 1


def find_steps(series: torch.Tensor) -> NDArray[np.float64]:
    """The even step phases that fit (series, step, pixel) best: whole periods, with or without a repeated last step."""
    count, sample = series.shape[1], _sample(series)
    candidates = [even_steps(count)] + [
        even_steps(count, periods * count / distinct)
        for distinct in (count, count - 1)
        for periods in range(1, min(MAX_PERIODS, (distinct - 1) // 2) + 1)
    ]
    if count <= 3:
        return candidates[0]
    misfits = np.array([_misfit(sample, phases) for phases in candidates])
    return candidates[np.argmax(misfits <= 1.05 * misfits.min() + 1e-6)]  # the plainest of those that fit equally well


def _sample(series: torch.Tensor) -> NDArray[np.float64]:
    """(curve, step): some of the curves that hold counts."""
    stride = (series.shape[0] * series.shape[2] // SAMPLE) | 1
    curves = series.detach()[..., ::stride].movedim(1, 2).flatten(0, 1).cpu().double().numpy()
    return curves[np.isfinite(curves).all(1) & (curves.sum(1) > 0)]


def _misfit(curves: NDArray[np.float64], phases: NDArray[np.float64]) -> float:
    """The fit's squared residual over what Poisson noise would leave."""
    design = basis(phases)
    residual = curves - curves @ (design @ np.linalg.pinv(design))
    return float(np.sum(residual**2 / curves.mean(1, keepdims=True)) / max(1, len(curves) * (len(phases) - 3)))


def _average(moments: torch.Tensor, noisiest: float) -> torch.Tensor:
    """One row of `Reference.curves`. The series are turned to their mean phase first, or drift would cost contrast."""
    phasors = torch.complex(moments[:, 1], moments[:, 2])
    drift = (phasors * phasors[0].conj()).nan_to_num(0, 0, 0).sum(1, keepdim=True).angle()
    phasor = (phasors * torch.exp(1j * (drift.mean() - drift))).mean(0)
    mean = moments[:, 0].mean(0)
    visibility, *variances = describe((mean, phasor.real, phasor.imag, *moments[:, 3:].mean(0) / len(moments)))
    visibility = torch.where((visibility > MIN_VISIBILITY) & (variances[1] < noisiest), visibility, 0)
    return torch.stack([mean.clamp(min=0), phasor.angle(), visibility, *variances]).nan_to_num(0, 0, 0)
