"""Whether the values are absolute. Whatever says otherwise qualifies the verdict, and never fails it."""

import numpy as np
from scipy import ndimage

from pnp.checks.fit import Rows
from pnp.findings import Finding
from pnp.preprocess.region import OFFSET_SCAN, full_circle
from pnp_runtime.arrays import Floats

CUT_OFF = 0.15  # of the scan's largest value: more than this at the detector's edge is not air
CUPPING = 0.07  # from the outermost band of an object to its innermost
BANDS = (0.1, 0.25, 0.45, 0.7, 1.0)  # their limits, as shares of the greatest depth

REASONS = {
    "truncation": "the object is wider than the detector",
    "cupping": "they fall by {cupping:.0%} towards the middle, as beam hardening would make them",
    "saturation": "the detector was saturated",
    "pixel size": "the pixel size is unknown",
    "sensitivity": "the interferometer's sensitivity is unknown",
}


def check(rows: Rows, image: Floats, known: list[str]) -> Finding:
    """`image` is a slice, and `known` names the reasons that the run has already met."""
    cupping = 0.0 if (cut := _is_cut_off(rows)) or rows.differential else _cupping(image)
    reasons = ["truncation"] * cut + ["cupping"] * (cupping > CUPPING) + known
    if not reasons:
        return Finding("levels", "Nothing shows that the values are not absolute.", {"reasons": []})
    wording = f"The values are not absolute: {'; '.join(REASONS[each] for each in reasons)}."
    return Finding("levels", wording, {"reasons": reasons, "cupping": cupping}, warning=True)


def _is_cut_off(rows: Rows) -> bool:
    """The near edge of a detector that is offset for a full turn cuts nothing off."""
    geometry, (views, _, columns) = rows.geometry, rows.values.shape
    offset = geometry.center / (columns - 1) - 0.5
    sides = [-int(offset < 0)] if abs(offset) > OFFSET_SCAN and full_circle(geometry.angles) else [0, -1]
    size, values = (max(views // 12, 1), 1, max(columns // 64, 1)), rows.values.numpy()
    means = np.abs(ndimage.uniform_filter(values, size))
    noise = 1.05 * np.median(np.abs(np.diff(values[..., sides], axis=0))) / np.sqrt(np.prod(size))
    return bool(means[..., sides].max() > max(CUT_OFF * means.max(), 6 * noise))


def _cupping(image: Floats) -> float:
    """By how much the material's median falls with depth, if it does so steadily, and not from layer to layer."""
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
    lower, medians, upper = np.transpose([np.quantile(each, (0.25, 0.5, 0.75)) for each in parts])
    fall, steps = medians[0] - medians[-1], -np.diff(medians)
    uniform = steps.min() > 0.04 * fall and steps.max() < 0.65 * fall and (upper - lower).max() < 0.5 * fall
    return float(fall / medians[0]) if uniform else 0.0
