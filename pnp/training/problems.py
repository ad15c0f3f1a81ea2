"""Random reconstruction problems, under any protocol that users bring and with the faults of real detectors."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from scipy.ndimage import label

from operators.fbp import fbp
from pnp.training import objects
from pnp.training.scans import Problem, Protocol, scanned
from pnp.training.textures import chance, log_uniform, uniform

THICK = 5  # slices of a volume
FAINTEST, PLAINEST = 4.2, 3.0  # the inserts' least detectability d' for an ideal observer, and the most over that
MOST_CONTRAST = 0.6  # of the object's mean


@dataclass(frozen=True)
class Exercise:
    scan: Problem
    coupled: bool  # whether its slices are those of one volume
    inserts: torch.Tensor  # faint, and part of the truth
    visible: float  # from 0 to 1: whether the data show them
    noise: torch.Tensor  # what FBP with a Hann window leaves of it


def random_exercise(fine: torch.Tensor) -> Exercise:
    """From two slices at twice the resolution, a problem with about as many voxels as one has."""
    count = (1, 1, 1, THICK, THICK)[int(torch.randint(5, ()))]
    size = 2 * max(4, round(fine.shape[-1] / 2 / count**0.42))
    top, left = torch.randint(fine.shape[-1] - size + 1, (2,))
    fine = fine[:, top : top + size, left : left + size]
    protocol = _random_protocol(size // 2)
    whole = objects.volume(fine, count) if count > 1 else objects.separate_slices(fine[:1])
    clean = scanned(whole, replace(protocol, photons=1e12 if protocol.phase else math.inf))
    weights = clean.weights * protocol.photons / (1e12 if protocol.phase else 1)
    if chance(1, 0.3):  # a bowtie, or a beam that is far brighter on one side
        across = torch.linspace(-1, 1, weights.shape[-1]) - chance(1, 0.4) * uniform(1, -1, 1)
        weights = weights * torch.exp(uniform(1, -2.5, 1) * (across.square().clamp(max=1.5) - 0.3))
    weights = weights.clamp(min=2)
    noise = _detector_noise(weights)

    radius = float(log_uniform(1, 1.2, 6))
    shapes = objects.inserts(clean.truth > 0.3 * clean.truth.mean(), radius)
    faintest = FAINTEST * max(2.3 / radius, 1)  # noise has many more peaks that look like small ones
    trace = clean.A(shapes)

    unit = float(((trace.square() * weights).sum() / _count(shapes)).sqrt()) + 1e-30  # d' at a contrast of 1
    contrast = min(
        float(log_uniform(1, faintest, PLAINEST * faintest)) / unit, MOST_CONTRAST * float(clean.truth.mean())
    )
    scan = Problem(clean.A, clean.y + contrast * trace + noise, weights, clean.truth + contrast * shapes)
    visible = min(max(4 * contrast * unit / faintest - 3, 0), 1)
    return Exercise(scan, count > 1, contrast * shapes, visible, fbp(clean.A, noise, "hann"))


def _count(shapes: torch.Tensor) -> int:
    return max(label(shapes.abs() > 0.3)[1], 1)


def _detector_noise(weights: torch.Tensor) -> torch.Tensor:
    """White, or blurred by a scintillator; some with mild stripes."""
    noise = torch.randn(weights.shape)
    if chance(1, 0.3):
        share, rows = float(log_uniform(1, 0.05, 0.25)), bool(chance(1, 0.7))
        for _ in range(int(torch.randint(1, 4, ()))):
            noise = noise + share * F.pad(noise, (1, 1), mode="replicate").diff(2)
            if rows:
                noise = noise + share * F.pad(noise.mT, (1, 1), mode="replicate").diff(2).mT
    stripes = chance(1, 0.2) * log_uniform(1, 0.3, 2) * torch.randn(weights.shape[1:]) / len(weights) ** 0.5
    return noise / weights.sqrt() + stripes / weights.mean(0).sqrt()


def _random_protocol(size: int) -> Protocol:
    def between(low: float, high: float) -> float:
        return float(log_uniform(1, low, high))

    kind = float(torch.rand(()))
    limited, phase = kind < 0.13, kind > 0.72
    views = between(80, 250) if limited else between(28, 700)
    # In all, as for 256 columns. A twelfth of the scans are nearly free of noise.
    photons = between(1e5, 1e8) * (4 if phase else 1) * (100 if torch.rand(()) < 0.08 else 1)
    ripples = tuple((depth * float(torch.rand(())), between(3, 80), between(1, 9)) for depth in (0.8, 0.5))
    return Protocol(
        views=math.ceil(views),
        photons=max(photons / views * size / 256, 100),
        degrees=between(95, 155) if limited else 180,
        phase=phase,
        thickness=between(1, 5),
        ripples=ripples,
    )
