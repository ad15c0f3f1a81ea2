"""A seeded head-like phantom, and the scanner of Choi's "Self-supervised Projection Denoising" to put it in.

Lengths are in mm and values in Hounsfield units until the last line, so a seed gives the same head on every grid.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from operators.absorption import Absorption
from operators.geometry import ConeBeam, cone_beam
from operators.grid import Grid
from pnp.simulation.fields import smooth_field

WATER = 0.02  # 1/mm, at about 65 keV
AIR, FAT, FLUID, MUSCLE, BRAIN, MARROW, BONE, ENAMEL = -1000, -90, 5, 50, 33, 400, 1200, 2000
UNIFORM = (0.0, 12.0, 0.0), 12.0  # the (z, y, x) centre and the radius of a ball that holds BRAIN alone
CHUNK = 2**26  # rays that are projected at once

Triple = tuple[float, float, float]


def head(grid: Grid, seed: int = 0, device: torch.device | str = "cpu") -> torch.Tensor:
    """The attenuation in 1/mm of a head 152 mm wide and 192 mm long, which faces -y and has its crown at z = 100.

    The plane z = 0 cuts the eyes, the sinuses, the air cells behind the ears and rows of beads.
    """
    random = np.random.default_rng([seed, 2])
    axes = [torch.tensor(grid.coordinates(axis), dtype=torch.float32, device=device) for axis in range(3)]
    z, y, x = axes[0][:, None, None], axes[1][:, None], axes[2].abs()  # the shapes are mirrored, the textures are not
    units = torch.full(grid.shape, float(AIR), device=device)

    def texture(grain: float) -> torch.Tensor:
        return smooth_field(random, 64, *(along / (32 * grain) for along in axes))

    def ellipsoid(centre: Triple, radii: Triple) -> torch.Tensor:
        """About the distance from its surface, negative inside."""
        offsets = [(along - middle) / radius for along, middle, radius in zip((z, y, x), centre, radii, strict=True)]
        size = (offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2).sqrt_() + 1e-6
        slope = ((offsets[0] / radii[0]) ** 2 + (offsets[1] / radii[1]) ** 2 + (offsets[2] / radii[2]) ** 2).sqrt_()
        return (size - 1) * size / (slope + 1e-6 / min(radii))

    def paint(value: float | torch.Tensor, *distances: torch.Tensor) -> None:
        """Fill where all the distances are negative. A voxel on the boundary gets its share."""
        distance = torch.stack(torch.broadcast_tensors(*distances)).amax(0)
        units.add_((0.5 - distance / grid.voxel_size[2]).clamp_(0, 1) * (value - units))

    bumps, folds, cells, pores = texture(22), texture(7), texture(3), texture(1.5)
    skin = ellipsoid((-5, 0, 0), (105, 96, 76)) + 0.7 * bumps
    paint(MUSCLE, torch.minimum(skin, ellipsoid((-110, 15, 0), (130, 55, 52))))
    paint(MUSCLE, ellipsoid((-18, -92, 0), (26, 16, 11)))  # the nose
    paint(FAT, (skin + 3).abs() - 1.2, -60 - z)
    vault = 2 * bumps - 35 - 0.3 * y.clamp(max=0) - z
    paint(BONE, skin + 6, vault)
    paint(MARROW + 150 * pores, skin + 8, vault)
    paint(BONE, skin + 10.5 + 0.5 * folds, vault)
    brain = torch.maximum(skin + 12.5 + 0.5 * folds, vault + 4)
    paint(FLUID, brain)
    paint(BRAIN + 6 * torch.tanh(3 * folds), brain + 1.5)
    paint(FLUID, ellipsoid((32, 0, 10), (11, 32, 6)) + folds)  # the ventricles

    face = torch.maximum(ellipsoid((-22, -60, 0), (42, 36, 48)) + folds, skin + 6)
    paint(MUSCLE, face)
    paint(BONE, face, 3 * (folds + 0.3 * cells).abs() - 1)  # thin walls
    paint(AIR, face + 2, 3 * (folds + 0.3 * cells) + 1)
    orbit = ellipsoid((6, -64, 30), (17, 23, 17))
    paint(BONE, orbit - 1, skin + 6)
    paint(FAT, orbit, skin + 2)
    paint(FLUID, ellipsoid((6, -70, 30), (11, 11, 11)))
    mastoid = ellipsoid((-6, 14, 50), (18, 14, 19)) + folds
    paint(BONE, mastoid, skin + 6)
    paint(AIR, mastoid + 2.5, skin + 9, 1.3 * cells + 0.3)

    jaw = (ellipsoid((-62, -28, 0), (1000, 40, 34)).abs() - 4).maximum(y + 20)
    paint(BONE, jaw, (z + 64).abs() - 17, skin + 3)
    paint(ENAMEL, jaw + 1, (z + 62).abs() - 8, 3 * torch.cos(22 * torch.atan2(x, -20 - y)) - 2, skin + 3)
    spine = ellipsoid((-100, 22, 0), (1000, 17, 20)).abs() - 4
    paint(2 * MARROW + 200 * pores, spine, z + 36, 3 * torch.cos(z / 3) - 2)
    paint(AIR, ellipsoid((-95, -12, 0), (60, 7, 11)))  # the airway

    for index, radius in enumerate((1.5, 1.0, 0.75, 0.5)):  # beads, one diameter apart
        row = ellipsoid((0, 42 + 7 * index, 0), (radius, radius, 1e3)) + radius
        paint(BONE, torch.hypot(row, x % (4 * radius) - 2 * radius) - radius, x - 12 * radius)
    paint(BRAIN, ellipsoid(UNIFORM[0], (UNIFORM[1] + 1,) * 3))
    return WATER * (1 + units / 1000)


@dataclass(frozen=True, eq=False)
class HeadScan:
    """A scan without noise. Its counts are Poisson with the mean `photons * beam * transmission`."""

    geometry: ConeBeam
    grid: Grid  # the paper's voxels, in as many slices as every view sees whole
    beam: torch.Tensor  # (row, column): the open beam behind the bowtie filter, 1 at its brightest
    transmission: torch.Tensor  # (view, row, column)


def head_scan(scale: int = 1, rows: int | None = None, seed: int = 0, device: torch.device | str = "cpu") -> HeadScan:
    """The paper's 680 views of 768 x 1024 pixels and voxels of 1 x 0.5 x 0.5 mm, all `scale` times coarser.

    `rows` keeps only so many of the detector's middle rows.
    """
    rows = rows or 768 // max(scale, 1)
    if not 1 <= scale <= 32 or not 8 <= rows <= 768 // scale:
        raise ValueError(f"scale is {scale} and rows is {rows}; choose 1 to 32, and 8 to 768 / scale.")
    geometry = cone_beam(
        angles=np.linspace(0, 2 * np.pi, 680 // scale, endpoint=False),
        detector_shape=(rows, 1024 // scale),
        pixel_size=0.388 * scale,
        source_to_axis=1000,
        source_to_detector=1500,
    )
    size, voxel = 512 // scale, 0.5 * scale
    height, spread = float(np.ptp(geometry.row_positions())) / geometry.magnification, 128 / geometry.source_to_axis
    fine = Grid((math.ceil(height * (1 + spread) / voxel) + 2, size, size), voxel)
    phantom, transmission = head(fine, seed, device), torch.empty(geometry.shape, device=device)
    step = max(CHUNK // transmission[0].numel(), 1)
    for start in range(0, geometry.views, step):
        views = slice(start, start + step)
        transmission[views] = torch.exp(-Absorption(geometry.select(views=views), fine)(phantom))

    # The bowtie evens out part of a head's attenuation: it passes a fifth of the beam at the detector's sides.
    across = torch.tensor(geometry.column_positions() / geometry.magnification, dtype=torch.float32, device=device)
    beam = 0.2 ** (1 - torch.exp(-((across / 75) ** 2))).expand(rows, -1)
    slices = max(int(height * (1 - spread) / (2 * voxel)), 1)
    return HeadScan(geometry, Grid((slices, size, size), (2 * voxel, voxel, voxel)), beam, transmission)
