"""Seeded 3D breast phantoms, after section 2.2.1 of van Gogh et al. (2022), "INSIDEnet", Medical Physics 49.

Lengths here are in units of the breast's radius, so that a seed gives the same anatomy on every grid.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from operators.grid import Grid
from pnp.config.simulation import PhantomOptions
from pnp.simulation.fields import smooth_field
from pnp.simulation.materials import coefficients

RADIUS = 0.39  # of the grid's width
SKIN, DUCT = 0.025, 0.005  # thicknesses
ELLIPSOIDS = 10_000
GLAND_LEVEL, DUCT_LEVEL = 1.0, 0.2  # the two thresholds on the sum of the ellipsoids


class Tissue(IntEnum):
    """The labels of a phantom. Ducts count as gland; a MIXED voxel holds more than one tissue."""

    AIR = 0
    FAT = 1
    GLAND = 2
    SKIN = 3
    LESION = 4
    MIXED = 5


@dataclass(frozen=True, eq=False)
class Phantom:
    """An object to scan."""

    grid: Grid
    volumes: dict[str, torch.Tensor]  # 1/mm, by signal: "absorption", "phase" and, if it scatters, "dark-field"
    labels: torch.Tensor  # uint8 `Tissue`

    def binned(self, grid: Grid) -> "Phantom":
        """The middle slices, averaged onto a grid that is a whole factor coarser within them."""
        (slices, size, _), margin = grid.shape, (self.grid.shape[0] - grid.shape[0]) // 2

        def blocks(values: torch.Tensor) -> torch.Tensor:
            return values[margin : margin + slices].unflatten(2, (size, -1)).unflatten(1, (size, -1))

        lowest, highest = blocks(self.labels).amin((2, 4)), blocks(self.labels).amax((2, 4))
        volumes = {signal: blocks(volume).mean((2, 4)) for signal, volume in self.volumes.items()}
        return Phantom(grid, volumes, torch.where(lowest == highest, lowest, int(Tissue.MIXED)))


def breast(settings: PhantomOptions, seed: int, device: torch.device | str = "cpu", margin: int = 0) -> Phantom:
    """The phantom on the oversampled grid, with `margin` more slices at each end."""
    size, fine = settings.size * settings.oversampling, settings.voxel_size / settings.oversampling
    grid = Grid((settings.slices + 2 * margin, size, size), (settings.voxel_size, fine, fine))
    radius = RADIUS * settings.size * settings.voxel_size
    axes = [grid.coordinates(axis) / radius for axis in range(3)]
    z, y, x = (torch.tensor(axis, dtype=torch.float32, device=device) for axis in axes)
    random = np.random.default_rng([seed, 0])

    depth = _depth(random, z, y, x)
    total, edges = _ellipsoids(random, axes, device)
    total *= _core(random, z, y, x) * (8 * (depth - 2 * SKIN)).clamp(0, 1)  # a layer of fat lies under the skin
    labels = ((total > GLAND_LEVEL) | (edges & (total > DUCT_LEVEL))).to(torch.uint8) + int(Tissue.FAT)
    labels.masked_fill_(depth < SKIN, Tissue.SKIN)
    density = 1 + settings.anatomical_noise * smooth_field(random, 96, z, y, x)

    lesion, turn = settings.lesion_diameter / radius / 2, random.uniform(0, 2 * np.pi)
    for index, contrast in enumerate(settings.lesions):
        angle = turn + 2 * np.pi * index / len(settings.lesions)
        distance = _distance(z, y - 0.48 * np.sin(angle), x - 0.48 * np.cos(angle))
        labels.masked_fill_(distance < 2 * lesion, Tissue.GLAND).masked_fill_(distance < lesion, Tissue.LESION)
        density = torch.where(distance < lesion, density * contrast, density)

    # The outline covers voxels in part: a staircase would refract far more than skin does.
    density *= (depth * radius / fine + 0.5).clamp(0, 1)
    labels.masked_fill_(density == 0, Tissue.AIR)
    tissues = [(0.0, 0.0), *(coefficients(name, settings.energy) for name in ("fat", "gland", "skin", "gland"))]
    absorption, phase = (column[labels.int()] * density for column in torch.tensor(tissues, device=device).T)
    volumes = {"absorption": absorption, "phase": phase}
    if settings.lesion_scattering:
        volumes["dark-field"] = settings.lesion_scattering * (labels == Tissue.LESION)
    return Phantom(grid, volumes, labels.masked_fill_((density > 0) & (depth * radius < fine / 2), Tissue.MIXED))


def _distance(z: torch.Tensor, y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return (z[:, None, None] ** 2 + (y[:, None] ** 2 + x**2)).sqrt()


def _depth(random: np.random.Generator, z: torch.Tensor, y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """How far each voxel lies below the surface: an uneven oval that narrows towards the nipple."""
    angle = torch.atan2(y[:, None], x)
    outline = torch.ones_like(angle)
    for order, largest in enumerate((0.04, 0.07, 0.025, 0.01), 1):
        outline += largest * random.uniform(0.3, 1) * torch.cos(order * angle + random.uniform(0, 2 * np.pi))
    taper = (1 - ((z + 0.3) / 1.6) ** 2).clamp(min=0).sqrt()
    return taper[:, None, None] * outline - torch.hypot(y[:, None], x)


def _core(random: np.random.Generator, z: torch.Tensor, y: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """What the ellipsoids are weighted by: the gland is dense near the middle, and breaks up towards the skin."""
    middle, reach = random.uniform(-0.15, 0.15, 2), random.uniform(0.55, 0.7)
    distance = _distance(z / 2, y - middle[0], x - middle[1]) / reach
    return 0.8 * torch.exp(0.35 * smooth_field(random, 10, z, y, x) - distance**2)


def _ellipsoids(
    random: np.random.Generator, axes: list[np.ndarray], device: torch.device | str
) -> tuple[torch.Tensor, torch.Tensor]:
    """The sum of soft-edged random ellipsoids, and a mask of the surfaces of the large ones that point outwards."""
    centers = random.uniform(-1.2, 1.2, (ELLIPSOIDS, 3))
    radii = np.exp(random.uniform(np.log(0.03), np.log(0.16), (ELLIPSOIDS, 1))) * random.uniform(
        (1.2, 0.6, 0.4), (2.4, 1.2, 1), (ELLIPSOIDS, 3)
    )
    frames = Rotation.from_quat(random.standard_normal((ELLIPSOIDS, 4))).as_matrix()  # rows: the ellipsoid's axes
    outwards = np.abs((frames[:, 0] * centers).sum(1)) > 0.8 * np.linalg.norm(centers, axis=1)
    extents = np.linalg.norm(frames * radii[..., None], axis=1)
    starts, stops = (
        np.stack(
            [np.searchsorted(axis, ends) for axis, ends in zip(axes, (centers + side * extents).T, strict=True)], 1
        )
        for side in (-1, 1)
    )
    forms = np.einsum("nai,na,naj->nij", frames, radii**-2, frames)

    coordinates = [torch.tensor(axis, dtype=torch.float32, device=device) for axis in axes]
    total = torch.zeros([len(axis) for axis in axes], device=device)
    edges = torch.zeros_like(total, dtype=torch.bool)
    for index in np.flatnonzero((stops > starts).all(1)):
        box, form = tuple(map(slice, starts[index], stops[index])), forms[index]
        z, y, x = (along[part] - center for along, part, center in zip(coordinates, box, centers[index], strict=True))
        z, y = z[:, None, None], y[:, None]
        square = (form[0, 0] * z + 2 * form[0, 1] * y) * z + form[1, 1] * y * y
        inside = (1 - form[2, 2] * x * x - square).addcmul_(form[0, 2] * z + form[1, 2] * y, x, value=-2)
        if outwards[index] and radii[index, 0] > 0.1:
            edges[box] |= (inside > 0) & (inside < 2 * DUCT / radii[index, 1])
        total[box].add_(inside.clamp_(0, 0.25), alpha=4)
    return total, edges
