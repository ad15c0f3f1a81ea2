"""Simulated scans with a known truth, for judging the solvers.

Objects are drawn and projected on a grid twice as fine as the one reconstructed. Constants are tuned on DEVELOPMENT
alone; figures are quoted from REPORTING alone. The photographs are scikit-image's public-domain samples.
"""

import torch
from skimage import color, data, transform

import pnp
from pnp.simulation.breast import breast
from pnp.simulation.head import head
from pnp.training.scans import Protocol, radius
from pnp.training.textures import random_slices

DEVELOPMENT = ("shepp-logan", "breast-3", "grains-77", "astronaut", "coins", "immunohistochemistry")
REPORTING = ("breast-12", "head-2", "gravel", "camera")
TEXTURED = ("gravel", "camera")


PROTOCOLS = {
    "low dose": Protocol(photons=3e3),
    "sparse": Protocol(views=45, photons=1e5),
    "limited angle": Protocol(views=120, photons=3e4, degrees=120),
    "phase": Protocol(phase=True),
    "sparse phase": Protocol(views=45, photons=1e5, phase=True),
    "cone": Protocol(photons=3e3, degrees=360, cone=True),
    "cone phase": Protocol(degrees=360, phase=True, cone=True),
}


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
    return ((0.2 + torch.tensor(picture).float()) * (radius(2 * size) < 0.9))[None]


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
