"""Run the steps on any range of a scan's rows."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch

from operators.checks import MAX_LENGTH
from operators.grid import Grid
from pnp.config import Config
from pnp.config.grating import Signal
from pnp.findings import Finding
from pnp.preprocess.calibration import BAND, Calibration, ScanType
from pnp.preprocess.region import Region, detector_region
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step, Upstream
from pnp.preprocess.steps import STEPS
from pnp.preprocess.steps.denoising import Denoising
from pnp.preprocess.steps.paganin import Paganin
from pnp.preprocess.steps.wide_rings import WideRings
from pnp.scan import Measurements, Scan


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """The steps for one scan. Unless a method says otherwise, its `rows` are the crop's, after binning."""

    scan: Scan
    config: Config
    calibration: Calibration
    step_types: tuple[type[Step], ...] = field(default_factory=lambda: tuple(STEPS))
    device: torch.device | str = "cpu"

    @classmethod
    def plan(cls, scan: Scan, config: Config) -> Self:
        """Not yet calibrated. It has read nothing, but knows which rows it will read and its memory."""
        region = detector_region(scan, config)
        region.slices(config.slices)  # a bad range is refused before the work
        kind, tilt = _scan_type(scan, config), (scan.tilt if config.tilt is None else config.tilt) or 0.0
        curve = config.beam_hardening if isinstance(config.beam_hardening, tuple) else ()
        if kind != "absorption" and (config.paganin or config.beam_hardening not in (None, "off")):
            raise ValueError("--paganin and --beam-hardening are for absorption scans, and this one has a grating.")
        if kind == "one-shot" and (tilt or config.align or config.upper_bound or config.support):
            raise ValueError("One exposure a view allows none of --tilt, --align, --upper-bound and --support.")
        if kind == "one-shot" and scan.shifts is not None:
            raise ValueError("With one exposure a view, recorded shifts can't be undone; see --nominal-geometry.")
        bound = None if config.upper_bound == "auto" else config.upper_bound
        given = Calibration(scan_type=kind, region=region, tilt=tilt, shifts=scan.shifts, hardening=curve)
        return cls(scan, config, given.updated(upper_bound=bound))

    def using(self, calibration: Calibration) -> Self:
        return replace(self, calibration=calibration)

    @cached_property
    def steps(self) -> list[Step]:
        steps = (each(self.scan, self.config, self.calibration, self.device) for each in self.step_types)
        return [step for step in steps if self.calibration.scan_type in step.scan_types and step.enabled]

    def before(self, step_type: type[Step]) -> Self:
        """With only the steps that come before that one."""
        return replace(self, step_types=self.step_types[: self.step_types.index(step_type)])

    def through(self, step_type: type[Step]) -> Self:
        """With only that step, and those before it."""
        return replace(self, step_types=(*self.before(step_type).step_types, step_type))

    @property
    def unfiltered(self) -> Self:
        """Without the slow steps that change no outline: --pre, --paganin and the removal of wide rings."""
        slow = Denoising | Paganin | WideRings
        return replace(self, step_types=tuple(each for each in self.step_types if not issubclass(each, slow)))

    def run(self, rows: range) -> Slab:
        """These rows, counted before binning, after the last step. Each step asks the one before for its halo too."""
        upstream: Upstream = Slab
        for step in self.steps:
            upstream = partial(step.run, upstream)
        return upstream(rows)

    def measure(self, rows: range, device: torch.device | str = "cpu") -> Measurements:
        """These rows' values and weights. They do not depend on which other rows are measured with them."""
        if self.one_shot:
            raise ValueError("One exposure a view gives no sinogram; use pnp.reconstruct or pnp.grating.one_shot.")
        return self.measurements(replace(self, device=device).run(self.region.unbinned(rows)))

    def measurements(self, slab: Slab) -> Measurements:
        """A binned slab with its geometry, and the grid of the slices that are level with it."""
        region, tall, counts = self.region, slab.rows.step, slab.counts.items()
        return Measurements(
            values=np.ascontiguousarray(slab["values"]),
            weights=np.ascontiguousarray(slab["weights"]),
            geometry=region.binned_geometry(slab.rows),
            grid=self.grid(range(slab.rows.start // tall, slab.rows.stop // tall)),
            center=region.center,
            length_unit=region.length_unit,
            sensitivity=self.sensitivity,
            counts=[Counter({name: int(each[row]) for name, each in counts}) for row in range(len(slab.rows))],
        )

    def grid(self, slices: range) -> Grid:
        """These slices of the volume, with the voxels that the config asks for."""
        default = self.region.grid()
        (count, _, columns), (height, _, pixel) = default.shape, default.voxel_size
        width = self.config.voxel_size or pixel
        size = self.config.size or max(1, round(columns * pixel / width))
        if size > MAX_LENGTH:
            raise ValueError(
                f"voxel_size = {width:g} makes a slice {size} voxels wide, as a pixel is {pixel:g} "
                f"{self.region.length_unit} at the axis. Check it and --pixel-size, or give --size."
            )
        return Grid((count, size, size), (height, width, width), default.offset).slab(slices.start, slices.stop)

    def findings(self, counts: Mapping[str, int] | None = None) -> list[Finding]:
        """What calibration found, and what the steps make of the sum of `Measurements.counts`."""
        return [*self.calibration.findings, *(each for step in self.steps for each in step.report(Counter(counts)))]

    def rows_read(self, rows: range) -> range:
        """The rows of the file that `measure` may read."""
        rows = self.region.unbinned(rows)
        for step in reversed(self.steps):
            rows = step.rows_needed(rows)
        return self.region.rows[rows.start : rows.stop]

    def memory(self, rows: int) -> int:
        """The peak of `measure` on so many rows, in bytes."""
        height, heights = rows * self.region.binning[0], []
        for step in reversed(self.steps):
            height = min(height + 2 * (step.halo + step.alignment - 1), len(self.region.rows))
            heights.append(height)
        peak = held = 0
        for step, height in zip(self.steps, reversed(heights), strict=True):
            peak = max(peak, held + step.memory(height))
            held = held if step.result_bytes is None else round(step.result_bytes * height * self.region.samples)
        return peak

    @property
    def calibration_memory(self) -> int:
        """The peak of `calibrate`, in bytes: the band, the trial slices for the axis or the rings, or a step's."""
        band = self.unfiltered.memory(-(-BAND // self.region.binning[0]))
        columns = len(self.region.columns)
        trials = 4 * BAND * self.region.samples + max(420 * min(columns, 512) ** 2, 130 * min(columns, 1024) ** 2)
        return max(band, trials, *(step.calibration_memory for step in self.steps))

    @property
    def region(self) -> Region:
        return self.calibration.region

    @property
    def one_shot(self) -> bool:
        return self.calibration.scan_type == "one-shot"

    @property
    def signal(self) -> Signal:
        return self.config.signal or ("absorption" if self.calibration.scan_type == "absorption" else "phase")

    @property
    def sensitivity(self) -> float | None:
        """Set where the values are differential phase."""
        return abs(self.config.sensitivity or self.scan.sensitivity or 1) if self.signal == "phase" else None

    @property
    def units(self) -> str:
        """Of the volume. In the phase, the pixel size cancels."""
        if self.signal != "phase":
            return f"1/{self.region.length_unit}"
        return "1/mm" if self.config.sensitivity or self.scan.sensitivity else "relative"


def _scan_type(scan: Scan, config: Config) -> ScanType:
    shape, flats = scan.projections.shape, None if scan.flats is None else tuple(scan.flats.shape)
    if len(shape) == 3:
        if config.signal in (None, "absorption") and len(flats or ()) < 4:
            return "absorption"
        raise ValueError(
            f"The {config.signal or 'phase'} signal needs a grating scan, but the projections, shaped {shape}, have no "
            "step axis. If consecutive frames are phase steps, give --steps."
        )
    if flats is None or flats[-3] < 3 or shape[1] not in (1, flats[-3]):
        raise ValueError(
            f"The views have {shape[1]} steps and the flats are {f'shaped {flats}' if flats else 'missing'}. Give "
            "--flats with a series of 3 or more steps; the views need as many, or one exposure each."
        )
    if shape[1] == 1 and (config.signal == "dark-field" or config.pre):
        raise ValueError("One exposure a view allows neither --signal dark-field nor --pre; both need phase stepping.")
    return "one-shot" if shape[1] == 1 else "stepping"
