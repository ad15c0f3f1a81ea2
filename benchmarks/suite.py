"""Simulated scans with a known truth, for judging the solvers.

Objects are drawn and projected on a grid twice as fine as the one reconstructed. Constants are tuned on DEVELOPMENT
alone; figures are quoted from REPORTING alone. The photographs are scikit-image's public-domain samples.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from skimage import color, data, transform

import pnp
from pnp.simulation.breast import breast
from pnp.simulation.head import head
from pnp.training.textures import random_slices

DEVELOPMENT = ("shepp-logan", "breast-3", "grains-77", "astronaut", "coins")
REPORTING = ("breast-11", "head-1", "gravel", "camera")
TEXTURED = ("gravel", "camera")


@dataclass(frozen=True)
class Protocol:
    """How an object is scanned. Views are given for 256 columns, and scale with the size."""

    views: int = 180
    photons: float = 1e4  # in the open beam; infinite for no noise
    degrees: float = 180
    phase: bool = False  # differential phase behind gratings of uneven visibility
    cone: bool = False
    thickness: float = 3.0  # the largest line integral of absorption


PROTOCOLS = {
    "low dose": Protocol(photons=3e3),
    "sparse": Protocol(views=45, photons=1e5),
    "limited angle": Protocol(views=120, photons=3e4, degrees=120),
    "phase": Protocol(phase=True),
    "sparse phase": Protocol(views=45, photons=1e5, phase=True),
    "cone": Protocol(photons=3e3, degrees=360, cone=True),
    "cone phase": Protocol(degrees=360, phase=True, cone=True),
}


@dataclass(frozen=True)
class Case:
    A: pnp.Operator
    y: torch.Tensor
    weights: torch.Tensor
    truth: torch.Tensor

    def psnr(self, volume: object) -> float:
        """Inside the circle that every view sees, so that no method is judged by the corners."""
        size = self.truth.shape[-1]
        inside = _radius(size) < 1
        return pnp.metrics.psnr(torch.as_tensor(volume)[..., inside], self.truth[..., inside])


def fine_object(name: str, size: int, slices: int = 1) -> torch.Tensor:
    """(slices, 2 size, 2 size). Only the breast and the head vary along z."""
    kind, _, seed = name.rpartition("-")
    if kind == "breast":
        settings = pnp.Simulation(size=size, slices=slices, voxel_size=150 / size)
        return breast(settings, int(seed), "cpu", 0).volumes["absorption"]
    if kind == "head":
        return head(pnp.Grid((slices, 2 * size, 2 * size), (220 / size, 110 / size, 110 / size)), int(seed))
    if name == "shepp-logan":
        return torch.tensor(transform.resize(data.shepp_logan_phantom(), (2 * size, 2 * size))).float()[None]
    if kind == "grains":
        torch.manual_seed(int(seed))
        picture = random_slices(6, size)[2].clamp(0, 1).numpy()
    else:
        picture = getattr(data, name)()
        picture = color.rgb2gray(picture) if picture.ndim == 3 else picture / 255
    picture = transform.resize(picture[: min(picture.shape), : min(picture.shape)], (2 * size, 2 * size), order=3)
    return ((0.2 + torch.tensor(picture).float()) * (_radius(2 * size) < 0.9))[None]


def scanned(fine: torch.Tensor, protocol: Protocol, seed: int = 0) -> Case:
    """The object, scaled to the protocol's thickness, under that protocol. Voxels are 1 mm."""
    slices, size = len(fine), fine.shape[-1] // 2
    angles = np.deg2rad(np.linspace(0, protocol.degrees, round(protocol.views * size / 256), endpoint=False))
    geometry = pnp.parallel_beam(angles=angles, detector_shape=(slices, size))
    if protocol.cone:
        distances = {"source_to_axis": 3 * size, "source_to_detector": 4.5 * size}
        geometry = pnp.cone_beam(angles=angles, detector_shape=(slices, size + size // 16), pixel_size=1.5, **distances)
    height, width = geometry.pixel_size
    rays = replace(  # through each pixel's edges and middle
        geometry,
        detector_shape=(slices, 2 * geometry.detector_shape[1] + 1),
        pixel_size=(height, width / 2),
        center=2 * geometry.center + 1,
    )
    integrals = pnp.Absorption(rays, pnp.Grid(fine.shape, (1, 0.5, 0.5)))(fine)
    scale = protocol.thickness / integrals.max()
    integrals, truth = scale * integrals, scale * F.avg_pool2d(fine, 2)
    mean = (integrals[..., :-1:2] + 2 * integrals[..., 1::2] + integrals[..., 2::2]) / 4
    random, grid = torch.Generator().manual_seed(seed), pnp.Grid(truth.shape)
    if not protocol.phase:
        if np.isinf(protocol.photons):
            return Case(pnp.Absorption(geometry, grid), mean, torch.exp(-mean), truth)
        counts = torch.poisson(protocol.photons * torch.exp(-mean), random) + 0.5
        weights = F.avg_pool1d(counts, 5, 1, 2, count_include_pad=False)
        return Case(pnp.Absorption(geometry, grid), -torch.log(counts / protocol.photons), weights, truth)
    across = torch.linspace(0, 1, mean.shape[-1])
    visibility = 0.2 * (1 + 0.6 * torch.sin(25 * across) + 0.35 * torch.sin(61 * across + 1)).clamp(min=0.1)
    weights = protocol.photons * torch.exp(-mean) * visibility**2 / 2  # of a phase retrieved by stepping
    sensitivity = size / 40
    clean = sensitivity * integrals[..., ::2].diff()
    noisy = clean + torch.randn(clean.shape, generator=random) / weights.sqrt()
    return Case(pnp.DifferentialPhase(geometry, grid, sensitivity), noisy, weights, truth)


def _radius(size: int) -> torch.Tensor:
    along = (2 * torch.arange(size) + 1) / size - 1
    return torch.hypot(along[:, None], along)
