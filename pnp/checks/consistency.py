"""The part of a sinogram that no image explains, at a chosen resolution.

Sizes are taken after the ramp filter, so a share of the sinogram is about that share of the image.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

import numpy as np
import torch

from operators.absorption import Absorption
from operators.geometry import CircularGeometry, DivergentBeam, FanBeam, ParallelBeam
from operators.grid import Grid
from operators.linear import Operator
from operators.padding import covering_grid
from operators.phase import DifferentialPhase
from pnp.solvers.arrays import ratio
from pnp_runtime.arrays import Doubles

BLUR = 0.9  # coarse pixels: the Gaussian that leaves nothing that voxels of that size can't model
STEPS = 14  # of conjugate gradients


@dataclass(frozen=True, eq=False)
class Coarse:
    """Rows of a scan, each taken as a plane, seen through wider pixels and fewer views.

    Lengths are in those pixels, at the axis. Sinograms are (view, row, column), of any number of rows.
    """

    angles: Doubles
    columns: int
    center: float
    curvature: float  # 1 over the source's distance; 0 for a parallel beam, and negative if it turns the other way
    differential: bool
    factor: float  # the scan's columns in one of these
    size: int  # voxels across a grid that holds the object

    @classmethod
    def of(cls, geometry: CircularGeometry, differential: bool, values: torch.Tensor, width: int) -> tuple[Self, Any]:
        """With at most `width` columns, and the values on those. Each has its whole Gaussian on the detector."""
        factor = max(values.shape[-1] / (width + 4), 1)
        places = 2.5 * factor - 0.5 + factor * np.arange(round(values.shape[-1] / factor) - 4)
        across = np.exp(-0.5 * ((np.arange(values.shape[-1])[:, None] - places) / (BLUR * factor)) ** 2)
        angles = geometry.angles[order := np.argsort(geometry.angles)]
        starts = np.diff((angles - angles[0]) * len(places) // 1.5, prepend=-1) > 0  # a new group each 1.5 pixels
        starts, sizes = np.flatnonzero(starts), np.bincount(starts.cumsum() - 1)
        blurred = values @ torch.tensor(across * (across > 1e-6) / across.sum(0)).float()
        seen = torch.tensor(np.add.reduceat(blurred.numpy()[order], starts) / sizes[:, None, None]).float()
        pixel = factor * geometry.pixel_size[1] / geometry.magnification
        coarse = cls(
            np.add.reduceat(angles, starts) / sizes,
            len(places),
            (geometry.center - places[0]) / factor,
            pixel / geometry.source_to_axis if isinstance(geometry, DivergentBeam) else 0,
            differential,
            factor,
            len(places) + 4,
        )
        grid = covering_grid(coarse.operator(seen.shape[1]), seen)
        return replace(coarse, size=round(max(grid.shape[a] + 2 * abs(grid.offset[a]) for a in (1, 2)))), seen

    def operator(self, rows: int) -> Operator:
        known: dict[str, Any] = {"detector_shape": (rows, self.columns), "pixel_size": (1.0, 1.0)}
        known |= {"center": self.center, "center_row": (rows - 1) / 2}
        geometry: CircularGeometry = ParallelBeam(angles=self.angles, **known)
        if abs(self.curvature) * self.columns**2 > 0.01:
            distance, angles = max(1 / abs(self.curvature), 0.75 * self.size), np.sign(self.curvature) * self.angles
            geometry = FanBeam(angles=angles, source_to_axis=distance, source_to_detector=distance, **known)
        return (DifferentialPhase if self.differential else Absorption)(geometry, Grid((rows, self.size, self.size)))

    def filtered(self, sinograms: torch.Tensor) -> torch.Tensor:
        """By a positive definite matrix that about makes A^T A the identity."""
        return sinograms @ _ramp(self.columns, self.differential)

    def dot(self, left: torch.Tensor, right: torch.Tensor) -> float:
        return float((left * self.filtered(right)).sum())

    def fitted(self, sinograms: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The images that explain most of each row, and the residual."""
        A, residual = self.operator(sinograms.shape[1]), sinograms.clone()
        image = direction = torch.zeros(A.grid.shape)
        before = torch.zeros(len(image), 1, 1)
        for _ in range(STEPS):
            gradient = A.T(self.filtered(residual))
            power = gradient.square().sum((1, 2), keepdim=True)
            direction, before = gradient + ratio(power, before) * direction, power
            change = A(direction)
            length = ratio(power[:, 0, 0], (change * self.filtered(change)).sum((0, 2)))
            image = image + length[:, None, None] * direction
            residual -= length[:, None] * change
        return image, residual


@cache
def _ramp(columns: int, differential: bool) -> torch.Tensor:
    response = torch.fft.rfftfreq(2 * columns).clamp(0.5 / columns, 0.35) ** (-1 if differential else 1)
    place = torch.arange(columns)
    kernel: torch.Tensor = torch.fft.irfft(response)[(place[:, None] - place).abs()]
    return kernel
