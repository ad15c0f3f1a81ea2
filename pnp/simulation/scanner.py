"""A scanner with or without gratings: uneven open-beam maps, the stepping model, and Poisson counts."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri

from operators.absorption import Absorption
from operators.geometry import CircularGeometry, cone_beam, parallel_beam
from operators.grid import Grid
from pnp.config.simulation import Simulation
from pnp.preprocess.grating.curves import even_steps
from pnp.scan import Scan
from pnp.simulation.breast import Phantom, breast
from pnp.simulation.fields import smooth_field
from pnp.simulation.materials import wavelength

CHUNK = 2**25  # rays that are projected at once
DEFECT_VISIBILITY = 0.1  # of what a good grating gives


@dataclass(frozen=True, eq=False)
class Simulated:
    """A scan, and the truth on the grid that it is meant to be reconstructed on."""

    scan: Scan
    geometry: CircularGeometry
    truth: Phantom


def simulate(settings: Simulation | None = None, seed: int = 0, device: torch.device | str = "cpu") -> Simulated:
    """Scan a breast phantom. The seed sets the anatomy, the scanner's unevenness and the noise."""
    settings = settings or Simulation()
    scanner = Scanner(settings, seed, device)
    phantom = breast(settings, seed, device, scanner.margin)
    return Simulated(scanner.scan(phantom), scanner.geometry, phantom.binned(scanner.grid))


class Scanner:
    """Its detector just covers `grid`. A phantom needs `margin` more slices at each end to meet every ray."""

    def __init__(self, settings: Simulation, seed: int, device: torch.device | str = "cpu") -> None:
        self.settings, self.device = settings, torch.device(device)
        self.grid = Grid((settings.slices, settings.size, settings.size), settings.voxel_size)
        self.geometry, self.margin = _covering(settings)
        self.sensitivity = wavelength(settings.energy) * settings.axis_to_grating / settings.pitch

        pattern = seed if settings.scanner_seed is None else settings.scanner_seed
        random = np.random.default_rng([pattern, 1])
        self._generator = torch.Generator(self.device).manual_seed(int(random.integers(2**63)) + seed - pattern)
        rows, columns = self.geometry.detector_shape
        up, across = ((2 * torch.arange(count, device=self.device) + 1 - count) / columns for count in (rows, columns))

        def uneven() -> torch.Tensor:
            field = 0.9 * smooth_field(random, 16, up, across) + 0.44 * smooth_field(random, 256, up, across)
            return torch.exp(settings.unevenness * field)

        self.intensity = settings.photons * settings.efficiency * uneven()
        bad = torch.sigmoid(12 * (float(ndtri(settings.defects)) - smooth_field(random, 96, up, across)))
        self.visibility = (settings.visibility * uneven()).clamp(max=1) * (1 - (1 - DEFECT_VISIBILITY) * bad)
        self.phase = np.pi * settings.fringes * (across + 0.3 * up[:, None]) + 4 * uneven().log()

        # (view, step) for the sample and (step,) for the flats, in radians.
        self.flat_phases = even_steps(1 if settings.scan == "absorption" else settings.steps)
        self.step_phases = np.tile(self.flat_phases, (settings.views, 1))
        if settings.scan == "one-shot":
            self.step_phases = 2 * np.pi * (settings.advance * np.arange(settings.views)[:, None] % 1)
        if settings.scan == "absorption":
            self.visibility.zero_()

    def scan(self, phantom: Phantom) -> Scan:
        """The counts and flats as NumPy arrays, with all that a file would say about them."""
        counts, flats = self.counts(phantom).cpu().numpy(), self.flats().cpu().numpy()
        plain = Scan(
            projections=counts[:, 0],
            flats=flats[:, 0],
            flat_positions=np.array([0.0, self.settings.views]),
            angles=self.geometry.angles,
            pixel_size=(self.geometry.pixel_size[0], self.geometry.pixel_size[1]),
            source_to_axis=getattr(self.geometry, "source_to_axis", None),
            source_to_detector=getattr(self.geometry, "source_to_detector", None),
            energy=self.settings.energy,
        )
        if self.settings.scan == "absorption":
            return plain
        phases = self.step_phases if self.settings.scan == "one-shot" else self.flat_phases
        return replace(plain, projections=counts, flats=flats, step_phases=phases, sensitivity=self.sensitivity)

    def flats(self) -> torch.Tensor:
        """(2, step, row, column): the open beam before the scan and after it."""
        phases = self.flat_phases + 2 * np.pi * self.settings.drift * np.arange(2)[:, None]
        exposures = self.settings.flat_exposures
        return self._detect(self._expected(phases, {}).double() * exposures).float() / exposures

    def counts(self, phantom: Phantom) -> torch.Tensor:
        """(view, step, row, column)."""
        views, (rows, columns) = self.geometry.views, self.geometry.detector_shape
        phases = self.step_phases + 2 * np.pi * self.settings.drift * (np.arange(views)[:, None] + 0.5) / views
        counts = torch.empty(*phases.shape, rows, columns, device=self.device)
        needed = ["absorption"] if self.settings.scan == "absorption" else list(phantom.volumes)
        size = CHUNK // (2 * rows * columns) + 1
        for start in range(0, views, size):
            part = slice(start, start + size)
            signals = self.signals(phantom, needed, part)
            counts[part] = self._detect(self._expected(phases[part], signals))
        return counts

    def signals(self, phantom: Phantom, names: list[str], views: slice = slice(None)) -> dict[str, torch.Tensor]:
        """Noise-free (view, row, column): line integrals averaged across each pixel, or differential phase."""
        geometry = self.geometry.select(views=views)
        (rows, columns), (height, width) = geometry.detector_shape, geometry.pixel_size
        parts = max(2, math.ceil(width / geometry.magnification / phantom.grid.voxel_size[2] - 1e-6))
        rays = replace(  # through each pixel's edges, and between them
            geometry,
            detector_shape=(rows, parts * columns + 1),
            pixel_size=(height, width / parts),
            center=parts * (geometry.center + 0.5),
        )
        A, signals = Absorption(rays, phantom.grid), {}
        for name in names:
            integrals = A(phantom.volumes[name])
            if name == "phase":
                signals[name] = integrals[..., ::parts].diff() * (self.sensitivity * geometry.magnification / width)
            else:
                signals[name] = (integrals[..., 1:] + integrals[..., :-1]).unflatten(2, (columns, parts)).mean(3) / 2
        return signals

    def _expected(self, phases: np.ndarray, signals: dict[str, torch.Tensor]) -> torch.Tensor:
        absorption, shift, scattering = (
            signals.get(name, self.intensity.new_zeros(1, 1, 1))[:, None]
            for name in ("absorption", "phase", "dark-field")
        )
        steps = torch.tensor(phases % (2 * np.pi), dtype=torch.float32, device=self.device)[..., None, None]
        modulation = (steps + (self.phase - shift)).cos_().mul_(self.visibility * torch.exp(-scattering))
        return modulation.add_(1).mul_(self.intensity * torch.exp(-absorption))

    def _detect(self, expected: torch.Tensor) -> torch.Tensor:
        return torch.poisson(expected, self._generator) if self.settings.noise else expected


def _covering(settings: Simulation) -> tuple[CircularGeometry, int]:
    """The geometry whose detector covers the grid's inscribed cylinder, and the slices that its rays pass beyond it."""
    radius, height = settings.size * settings.voxel_size / 2, settings.slices * settings.voxel_size
    cone = settings.beam == "cone"
    magnification = settings.source_to_detector / settings.source_to_axis if cone else 1
    pixel = settings.pixel_size or settings.voxel_size * magnification
    spread = radius / settings.source_to_axis if cone else 0
    rows, columns = (
        math.ceil(length * magnification / pixel - 1e-6)
        for length in (height / (1 - spread), 2 * radius / math.sqrt(1 - spread**2))
    )
    highest = (rows - 1) / 2 * pixel / magnification * (1 + spread) / settings.voxel_size
    margin = max(0, math.ceil(highest - (settings.slices - 1) / 2 - 1e-6))
    circle: dict[str, Any] = {
        "angles": np.linspace(0, 2 * np.pi, settings.views, endpoint=False),
        "detector_shape": (rows, columns),
        "pixel_size": pixel,
        "center": (columns - 1) / 2 + settings.center_offset,
    }
    distances = settings.model_dump(include={"source_to_axis", "source_to_detector"})
    return (cone_beam(**circle, **distances) if cone else parallel_beam(**circle)), margin
