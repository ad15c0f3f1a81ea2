"""Measure what the settings say is known of the object: the disc that holds it, and its one material."""

import numpy as np
from scipy import ndimage

from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.disc import ROUND, fit_disc, fit_material
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.region import ARC, around_circle
from pnp.preprocess.sinograms import coarse, slices
from pnp_runtime.arrays import Floats

WIDTH = 256  # of the slice in which the material is measured


def fit_support(this: Preprocessor, values: Floats) -> Calibration:
    if this.config.support != "disc" or this.config.method == "fbp":
        return this.calibration
    if (disc := fit_disc(values.mean(1), this.region.geometry)) is None:
        raise ValueError("--support disc needs air on both sides of the object in every view; give a mask, or field.")
    wording = "The object was taken to lie within {radius:.4g} {unit} of x = {x:.4g}, y = {y:.4g}, in every slice."
    facts = {"x": disc.x, "y": disc.y, "radius": disc.radius + disc.miss}
    finding = Finding("support", wording, facts | {"unit": this.region.length_unit})
    return this.calibration.updated(finding, support=(*facts.values(),))


def fit_upper_bound(this: Preprocessor, values: Floats) -> Calibration:
    """From the slice if half a turn gives one, and otherwise from the rim of a round object."""
    if this.config.upper_bound != "auto" or this.config.method == "fbp":
        return this.calibration
    if this.signal != "absorption":
        raise ValueError(f"--upper-bound auto measures absorption, not the {this.signal} signal; give a number.")
    lines, geometry = values.mean(1), this.region.geometry
    if np.ptp(around_circle(geometry.angles)[1]) >= ARC:
        binned, small = coarse(lines[:, None], geometry, WIDTH)
        image = ndimage.gaussian_filter(slices(binned, small, binned.shape[2])[0], 1.5)
        bound = np.quantile(image[image >= image.max() / 2], 0.9) * small.magnification / small.pixel_size[1]
    elif (disc := fit_disc(lines, geometry)) and disc.miss < ROUND * disc.radius:
        bound = fit_material(lines, geometry, disc, None)[0]
    else:
        raise ValueError("--upper-bound auto needs half a turn, or a round object with air beside it; give a number.")
    wording = "No value was allowed above {bound:.4g} {units}, which the middle rows show for the material."
    finding = Finding("upper-bound", wording, {"bound": float(bound), "units": this.units})
    return this.calibration.updated(finding, upper_bound=float(bound))
