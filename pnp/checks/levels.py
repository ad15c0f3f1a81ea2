"""Whether the values are absolute. Whatever says otherwise qualifies the verdict, and never fails it."""

import numpy as np
from scipy import ndimage

from pnp.checks.causes import Misfit
from pnp.findings import Finding
from pnp_runtime.arrays import Floats

CUT_OFF = 0.15  # of a view's largest value: more than this at the detector's edge is not air
CUPPING = 0.07  # from the outermost band of an object to its innermost
BANDS = (0.1, 0.25, 0.45, 0.7, 1.0)  # their limits, as shares of the greatest depth

REASONS = {
    "truncation": "the object is wider than the detector",
    "cupping": "they fall by {cupping:.0%} towards the middle, as beam hardening would make them",
    "saturation": "the detector was saturated",
    "pixel size": "the pixel size is unknown",
    "sensitivity": "the interferometer's sensitivity is unknown",
}


def check(misfit: Misfit, image: Floats, known: list[str]) -> Finding:
    """`image` is a slice, and `known` names the reasons that the run has already met."""
    cupping = 0.0 if (cut := _is_cut_off(misfit)) or misfit.scan.differential else _cupping(image)
    reasons = ["truncation"] * cut + ["cupping"] * (cupping > CUPPING) + known
    if not reasons:
        return Finding("levels", "Nothing shows that the values are not absolute.", {"reasons": []})
    wording = f"The values are not absolute: {'; '.join(REASONS[each] for each in reasons)}."
    return Finding("levels", wording, {"reasons": reasons, "cupping": cupping}, warning=True)


def _is_cut_off(misfit: Misfit) -> bool:
    """The near edge of a detector that is offset for a full turn cuts nothing off."""
    scan, values = misfit.scan, misfit.explained.abs()
    ends = (values[..., [0, -1]].quantile(0.9, 0) / values.amax((0, 2)).max().clamp(min=1e-30)).amax(0)
    if np.ptp(scan.angles) > 1.8 * np.pi and abs(scan.center / (scan.columns - 1) - 0.5) > 0.1:
        ends = ends[int(scan.center < scan.columns / 2)]
    return bool(ends.max() > CUT_OFF)


def _cupping(image: Floats) -> float:
    """By how much the material's median falls with depth, if it does so from each band to the next."""
    step = max(min(image.shape) // 128, 1)
    small = ndimage.uniform_filter(image, 3 * step)[::step, ::step]
    material = small > 0.5 * np.quantile(small, 0.95)
    depth = ndimage.distance_transform_edt(np.pad(ndimage.binary_fill_holes(material), 1))[1:-1, 1:-1]
    band = np.digitize(depth, np.multiply(BANDS, depth.max()), right=True) * ndimage.binary_erosion(
        material, iterations=3
    )
    parts = [small[band == index] for index in range(1, len(BANDS))]
    if min(map(len, parts)) < 20:
        return 0.0
    medians = np.array([np.median(each) for each in parts])
    fall = 1 - medians[-1] / medians[0]
    return float(fall) if -np.diff(medians).max() > 0.04 * fall * medians[0] > 0 else 0.0
