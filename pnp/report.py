"""What `pnp info` says about a scan."""

import math
import time
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from denoisers.noise import estimate_noise
from pnp.config import Config
from pnp.devices import choose_device
from pnp.pipeline import Reconstruction, costs, reconstruct
from pnp.pipeline.job import Job
from pnp.preprocess.focus import sharpness
from pnp.preprocess.region import detector_region
from pnp.scan import Scan
from pnp.streaming import memory
from pnp.streaming.memory import size_text
from pnp.streaming.slabs import within

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SWEEP = 3  # panels on each side of the picture
ZOOM = 320  # voxels on each side of a panel
TRIAL_SLICES = 8
TRIAL_WIDTH = 192  # the solver is timed on a slab binned to this; its work grows with the number of voxels


def contents(scan: Scan) -> dict[str, str]:
    """What the file and the settings give."""
    shape = scan.projections.shape
    axes = ("views", "rows", "columns") if len(shape) == 3 else ("views", "steps", "rows", "columns")
    sizes = " x ".join(f"{count} {axis}" for count, axis in zip(shape, axes, strict=True))
    stored = size_text(math.prod(shape) * scan.projections.dtype.itemsize)
    facts = {"Projections": f"{sizes}, {scan.projections.dtype}, {stored}"}
    for name, frames in (("Flats", scan.flats), ("Darks", scan.darks)):
        facts[name] = "none" if frames is None else " x ".join(map(str, frames.shape[:-2]))
    facts["Angles"] = "unknown; give --angles"
    if scan.angles is not None:
        first, last = np.rad2deg(scan.angles[[0, -1]]).round(3) + 0
        step = np.rad2deg(np.median(np.abs(np.diff(scan.angles)))) if len(scan.angles) > 1 else 0
        facts["Angles"] = f"{first:g} to {last:g} degrees, {step:.4g} apart"
    pixel = " x ".join(f"{size:g}" for size in dict.fromkeys(scan.pixel_size or ()))
    facts["Pixel size"] = f"{pixel} mm" if pixel else "unknown, so the result is in 1/pixel; give --pixel-size"
    distances = {"axis": scan.source_to_axis, "detector": scan.source_to_detector}
    known = [f"{length:.7g} mm from the {name}" for name, length in distances.items() if length]
    facts["Source"] = ", ".join(known) or "at no known distance, so the beam is parallel"
    return facts | ({"Energy": f"{scan.energy:g} keV"} if scan.energy else {})


def preview(scan: Scan, config: Config, slices: int = 1, checks: bool = False) -> Reconstruction:
    """The middle slices of the run, by FBP alone."""
    plain = {"method": "fbp", "weights": None, "checks": checks}
    return reconstruct(scan, _middle(scan, config, slices).model_copy(update=plain))


def outlook(scan: Scan, config: Config, middle: Reconstruction) -> dict[str, str]:
    """The volume that a run will make, its noise by FBP, and the memory and time that it will take on this machine."""
    config = config.model_copy(update={"center": middle.center, "save_pre_weights": None})
    job = Job.of(scan, config)
    slices = job.slices
    shape = (len(slices), *middle.grid.shape[1:])
    voxels = math.prod(shape)
    noise = float(estimate_noise(middle.fbp_slice)[0])
    bright = np.quantile(np.abs(ndimage.uniform_filter(middle.fbp_slice, 5)), 0.99)
    budget = memory.budget(config.memory, choose_device(config.device))
    slabs = [slab.padded for slab in costs.slabs(job, budget)]
    largest = max(slabs, key=len)
    task = max(min(costs.slab_memory(job, largest), budget), costs.least_memory(job, largest))
    peak = memory.overhead() + max(costs.calibration_memory(job), task)

    start = time.perf_counter()
    trial = preview(scan, config, TRIAL_SLICES)
    seconds = {"fbp": (time.perf_counter() - start) * voxels / trial.volume.size}
    if config.method != "fbp":
        width = job.grid(slices).shape[2]  # a solver needs the whole slice, whatever part is kept
        solved = sum(map(len, slabs)) * width**2
        seconds[config.method] = seconds["fbp"] + solved * _solver_seconds(scan, config, width)
    return {
        "Volume": f"{' x '.join(map(str, shape))} voxels of {middle.grid.voxel_size[2]:.4g} {middle.length_unit}, "
        + size_text(np.dtype(config.dtype).itemsize * voxels),
        "Noise": f"{noise:.2g} {middle.units} in the middle slice by FBP"
        + (f", {noise / bright:.1%} of its bright parts" if bright else ""),
        "Memory": f"about {size_text(peak)}",
        "Time": "roughly " + ", ".join(f"{_duration(each)} by {name}" for name, each in seconds.items()),
    }


def center_sweep(scan: Scan, config: Config, step: float) -> "Figure":
    """The middle slice for centres `step` apart, about the one that is given or found, or else about the middle."""
    from pnp.figures import slices_figure

    try:
        first = preview(scan, config)
        center, config = first.center, config.model_copy(update={"tilt": first.fitted["tilt"]})
    except ValueError:  # not finding the axis is the reason to sweep; any other fault comes again below
        center = detector_region(scan, config).center
    centers = round(2 * center) / 2 + step * (np.arange(SWEEP**2) - SWEEP**2 // 2)
    centers = np.unique(centers.clip(0, scan.projections.shape[-1] - 1))
    results = [preview(scan, config.model_copy(update={"center": float(each)})) for each in centers]
    images = _zoomed(np.array([result.fbp_slice for result in results]))
    panels = [
        (f"--center {at:g}: sharpness {sharpness(each):.3f}", each) for at, each in zip(centers, images, strict=True)
    ]
    rows = [dict(panels[start : start + SWEEP]) for start in range(0, len(panels), SWEEP)]
    return slices_figure(rows, [results[0].units] * len(rows))


def _zoomed(images: NDArray[np.float32]) -> NDArray[np.float32]:
    """The square of the (panel, y, x) images in which they differ most, within the field of view."""
    if (size := min(images.shape[1:])) <= ZOOM:
        return images
    change = ndimage.uniform_filter(ndimage.gaussian_filter(images, 1.5, axes=(1, 2)).var(0), ZOOM, mode="constant")
    y, x = (np.arange(count) - count / 2 for count in change.shape)
    change[np.hypot(y[:, None], x) > (size - ZOOM) / 2] = -1
    top, left = (max(at - ZOOM // 2, 0) for at in np.unravel_index(change.argmax(), change.shape))
    return images[:, top : top + ZOOM, left : left + ZOOM]


def _middle(scan: Scan, config: Config, count: int) -> Config:
    """The same run on its `count` middle slices, without the denoisers that come before and after."""
    slices = detector_region(scan, config).slices(config.slices)
    kept = slices[max(len(slices) - count + 1, 0) // 2 :][:count]
    return config.model_copy(
        update={"slices": f"{kept.start}:{kept.stop}", "mask": False}
        | dict.fromkeys(["pre", "post", "scheduler", "water"])
    )


def _solver_seconds(scan: Scan, config: Config, width: int) -> float:
    """For each voxel, from a small solve."""
    factor = -(-width // TRIAL_WIDTH)
    coarse: dict[str, Any] = {
        "binning": config.binning * factor,
        "slices": None,
        "roi": None,
        "size": config.size and -(-config.size // factor),
    }
    coarse["voxel_size"] = config.voxel_size and config.voxel_size * factor
    small = _middle(scan, config.model_copy(update=coarse), config.depth)
    if (region := detector_region(scan, small)).geometry.planar:  # or a whole block would be solved about those slices
        rows = region.rows[within(region.rows_for(region.slices(small.slices)))]
        small = small.model_copy(update={"crop_rows": f"{rows.start}:{rows.stop}", "slices": None})
    small = small.model_copy(update={"checks": False})
    reconstruct(scan, small.model_copy(update={"iterations": 1}))  # so that the time leaves out compiling
    start = time.perf_counter()
    voxels = reconstruct(scan, small).volume.size
    return float((time.perf_counter() - start) / voxels)


def _duration(seconds: float) -> str:
    unit, length = next(each for each in (("h", 3600), ("min", 60), ("s", 1)) if seconds >= 2 * each[1] or each[1] == 1)
    return f"{math.ceil(seconds / length)} {unit}"
