"""What is simulated: a breast phantom, and the scanner that it is put in."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pnp.config.grating import Numbers
from pnp.config.options import Options

MAX_SAMPLES = 2**31  # of the counts, and of the phantom: a simulation is held in memory


class PhantomOptions(Options):
    """The phantom: a slab through a breast, which scales with the grid's width."""

    size: int = Field(default=256, ge=16, le=4096, title="VOXELS")
    """Voxels across the grid."""
    slices: int = Field(default=4, ge=1, le=4096, title="COUNT")
    """Slices of the grid."""
    voxel_size: float = Field(default=0.6, gt=0, title="MM")
    """The voxels' edge."""
    oversampling: int = Field(default=2, ge=1, le=8, title="FACTOR")
    """How much finer than the truth, within a slice, the projected phantom is."""
    energy: float = Field(default=46, ge=5, le=500, title="KEV")
    """The photons' energy."""
    anatomical_noise: float = Field(default=0.003, ge=0, le=0.2, title="FRACTION")
    """The standard deviation of the density within a tissue."""
    lesions: Numbers = Field(default=(), max_length=8, title="1.02,1.1")
    """One spherical lesion for each of these densities, relative to the gland around it."""
    lesion_diameter: float = Field(default=4, gt=0, title="MM")
    """The lesions' diameter."""
    lesion_scattering: float = Field(default=0, ge=0, title="PER_MM")
    """The lesions' dark-field coefficient. Nothing else scatters."""

    @model_validator(mode="after")
    def _lesions_fit(self) -> Self:
        if min(self.lesions, default=1) <= 0:
            raise ValueError(f"lesions = {self.lesions}: a density must be positive")
        largest = self.size * self.voxel_size / 14
        if self.lesions and self.lesion_diameter > largest:
            raise ValueError(f"lesion_diameter is {self.lesion_diameter:g} mm, but this breast holds {largest:.3g}")
        return self


class ScannerOptions(Options):
    """The beam, the detector and the dose."""

    scan: Literal["stepping", "one-shot", "absorption"] = "stepping"
    """Phase stepping, one grating exposure a view, or a plain scan without gratings."""
    beam: Literal["parallel", "cone"] = "parallel"
    """The shape of the beam."""
    views: int = Field(default=360, ge=1, le=20_000, title="COUNT")
    """Views, spread evenly over a full circle."""
    pixel_size: float | None = Field(default=None, gt=0, title="MM")
    """The detector's pitch. By default a pixel is as large as a voxel's shadow."""
    source_to_axis: float = Field(default=1030, gt=0, title="MM")
    """For cone beam."""
    source_to_detector: float = Field(default=1770, gt=0, title="MM")
    """For cone beam."""
    center_offset: float = Field(default=0, title="PIXELS")
    """How far the axis falls from the detector's middle."""
    photons: float = Field(default=40_000, gt=0, le=1e9, title="COUNT")
    """Photons that leave the source towards one pixel in one exposure."""
    efficiency: float = Field(default=1, gt=0, le=1, title="FRACTION")
    """The share of them that is counted without a sample."""
    noise: bool = True
    """Draw Poisson counts, or else store their expectation."""
    flat_exposures: int = Field(default=1000, ge=1, le=10**6, title="COUNT")
    """Exposures that each stored flat is the mean of."""
    unevenness: float = Field(default=0.15, ge=0, le=0.5, title="FRACTION")
    """How much the intensity and the visibility vary across the detector."""
    scanner_seed: int | None = Field(default=None, ge=0, title="NUMBER")
    """Keeps one pattern of unevenness for every phantom. By default each seed has its own."""


class InterferometerOptions(Options):
    """The gratings."""

    pitch: float = Field(default=0.0042, gt=0, title="MM")
    """The analyser grating's period."""
    axis_to_grating: float = Field(default=730, gt=0, title="MM")
    """From the rotation axis to the analyser grating."""
    steps: int = Field(default=5, ge=3, le=64, title="COUNT")
    """Even steps over one period. A one-shot scan steps its flats only."""
    visibility: float = Field(default=0.2, gt=0, le=1, title="FRACTION")
    """The typical visibility without a sample."""
    defects: float = Field(default=0, ge=0, le=0.9, title="FRACTION")
    """The share of the detector behind bad grating regions, which keep a tenth of the visibility."""
    fringes: float = Field(default=3, title="COUNT")
    """Periods of the reference phase across the detector."""
    advance: float = Field(default=0.4, title="PERIODS")
    """How far the grating moves from one view of a one-shot scan to the next."""
    drift: float = Field(default=0, title="PERIODS")
    """How far the reference phase drifts during the scan. Flats are taken before and after."""


class Simulation(InterferometerOptions, ScannerOptions, PhantomOptions):
    """Everything that `pnp.simulate` needs besides a seed."""

    @model_validator(mode="after")
    def _scanner_fits(self) -> Self:
        cone = self.beam == "cone"
        if cone and self.size * self.voxel_size > self.source_to_axis:
            raise ValueError(f"The grid is {self.size * self.voxel_size:g} mm wide; source_to_axis must be larger")
        shadow = self.voxel_size * (self.source_to_detector / self.source_to_axis if cone else 1)
        pixels = (shadow / (self.pixel_size or shadow)) ** 2 * self.slices * self.size
        counts = pixels * self.views * (self.steps if self.scan == "stepping" else 1)
        largest = max(counts, self.slices * (self.size * self.oversampling) ** 2)
        if largest > MAX_SAMPLES:
            raise ValueError(f"That needs {largest:.2g} samples, and the limit is {MAX_SAMPLES:.2g}; use fewer slices")
        return self
