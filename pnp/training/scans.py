"""Simulated scans with a known truth. The object is projected on a grid twice as fine as the one reconstructed."""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from operators.absorption import Absorption
from operators.geometry import CircularGeometry, cone_beam, parallel_beam
from operators.grid import Grid
from operators.linear import Operator
from operators.phase import DifferentialPhase
from pnp.metrics import psnr


@dataclass(frozen=True)
class Protocol:
    """How an object is scanned. Views are given for 256 columns, and scale with the size."""

    views: int = 180
    photons: float = 1e4  # in the open beam; infinite for no noise
    degrees: float = 180
    phase: bool = False  # differential phase behind gratings of uneven visibility
    cone: bool = False
    thickness: float = 3.0  # the largest line integral of absorption
    ripples: tuple[tuple[float, float, float], ...] = ((0.6, 25, 0), (0.35, 61, 1))  # of visibility: depth, rate, phase


@dataclass(frozen=True)
class Problem:
    """A scan, its inverse variances, and the volume behind it."""

    A: Operator
    y: torch.Tensor
    weights: torch.Tensor
    truth: torch.Tensor

    def psnr(self, volume: object) -> float:
        """Inside the circle that every view sees, so that no method is judged by the corners."""
        size = self.truth.shape[-1]
        inside = radius(size) < 1
        return psnr(torch.as_tensor(volume)[..., inside], self.truth[..., inside])


def scanned(fine: torch.Tensor, protocol: Protocol, seed: int = 0) -> Problem:
    """The object, scaled to the protocol's thickness, under that protocol. Voxels are 1 mm."""
    slices, size = len(fine), fine.shape[-1] // 2
    angles = np.deg2rad(np.linspace(0, protocol.degrees, max(round(protocol.views * size / 256), 2), endpoint=False))
    geometry: CircularGeometry = parallel_beam(angles=angles, detector_shape=(slices, size))
    if protocol.cone:
        shape, near, far = (slices, size + size // 16), 3 * size, 4.5 * size
        geometry = cone_beam(
            angles=angles, detector_shape=shape, pixel_size=1.5, source_to_axis=near, source_to_detector=far
        )
    height, width = geometry.pixel_size
    rays = replace(  # through each pixel's edges and middle
        geometry,
        detector_shape=(slices, 2 * geometry.detector_shape[1] + 1),
        pixel_size=(height, width / 2),
        center=2 * geometry.center + 1,
    )
    integrals = Absorption(rays, Grid(fine.shape, (1, 0.5, 0.5)))(fine)
    scale = protocol.thickness / integrals.max()
    integrals, truth = scale * integrals, scale * F.avg_pool2d(fine, 2)
    mean = (integrals[..., :-1:2] + 2 * integrals[..., 1::2] + integrals[..., 2::2]) / 4
    random, grid = torch.Generator().manual_seed(seed), Grid(truth.shape)
    if not protocol.phase:
        if np.isinf(protocol.photons):
            return Problem(Absorption(geometry, grid), mean, torch.exp(-mean), truth)
        counts = torch.poisson(protocol.photons * torch.exp(-mean), random) + 0.5
        weights = F.avg_pool1d(counts, 5, 1, 2, count_include_pad=False)
        return Problem(Absorption(geometry, grid), -torch.log(counts / protocol.photons), weights, truth)
    across = torch.linspace(0, 1, mean.shape[-1])
    ripples = sum(depth * torch.sin(rate * across + first) for depth, rate, first in protocol.ripples)
    visibility = 0.2 * (torch.ones_like(across) + ripples).clamp(min=0.1)
    weights = protocol.photons * torch.exp(-mean) * visibility**2 / 2  # of a phase retrieved by stepping
    sensitivity = size / 40
    clean = sensitivity * integrals[..., ::2].diff()
    noisy = clean + torch.randn(clean.shape, generator=random) / weights.sqrt()
    return Problem(DifferentialPhase(geometry, grid, sensitivity), noisy, weights, truth)


def radius(size: int) -> torch.Tensor:
    """Of each pixel in a square image; 1 in the middle of its sides."""
    along = (2 * torch.arange(size) + 1) / size - 1
    return torch.hypot(along[:, None], along)
