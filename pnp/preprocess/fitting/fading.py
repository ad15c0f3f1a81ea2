"""A beam that fades steadily where no air shows it: the last view should run on into the first."""

import numpy as np

from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.region import full_circle
from pnp_runtime.arrays import Floats

ENDS = 6  # views on each side of the seam
LEAST = 0.02  # of the beam
SIGMAS = 6  # over the jumps that the same measure finds elsewhere in the scan


def fit_fading(this: Preprocessor, values: Floats) -> Calibration:
    """The flats are taken to be right at the first view."""
    calibration, geometry = this.calibration, this.region.geometry
    angles = np.unwrap(geometry.angles)
    steps, turned = np.diff(angles), np.abs(angles - angles[0])
    no_air = any(each.name == "no-air" for each in calibration.findings)
    if not (this.config.repair_frames and no_air and len(angles) >= 8 * ENDS and abs(np.sign(steps).mean()) == 1):
        return calibration
    period, step = 2 * np.pi if full_circle(angles) or geometry.divergent else np.pi, np.abs(steps).mean()
    if abs(period - turned[-1]) > 2 * step:
        return calibration

    # The columns that both ends of a half turn see, faded out so that nothing enters suddenly.
    offsets = geometry.column_positions()
    window = np.cos(np.pi / 2 * np.minimum(np.abs(offsets) / max(min(-offsets[0], offsets[-1]), 1e-9), 1)) ** 2
    level = values.mean(1) @ window / max(window.sum(), 1e-9)
    looped, places = np.r_[level, level[:ENDS]], np.r_[turned, turned[:ENDS] + period]
    starts = np.arange(len(level) - ENDS, -1, -max(len(level) // 100, 1))[:, None] + np.arange(2 * ENDS)
    near = (places[starts] - places[starts].mean(1, keepdims=True)) / step
    basis = np.stack(np.broadcast_arrays(np.arange(2 * ENDS) < ENDS, 1, near, near**2), -1)
    jumps = (np.linalg.pinv(basis)[:, 0] * looped[starts]).sum(1)
    fade, others = jumps[0], jumps[starts[:, -1] < len(level)]
    if abs(fade) < max(LEAST, SIGMAS * others.std()):
        return calibration
    wording = "The beam changed by {change:+.1%} from the first view to the last; that was undone as a steady change."
    brightness = calibration.brightness * np.exp(-fade * turned / period)
    return calibration.updated(Finding("fading", wording, {"change": float(np.expm1(-fade))}), brightness=brightness)
