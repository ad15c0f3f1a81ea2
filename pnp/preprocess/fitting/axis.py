"""Place the rotation axis: its column, and its tilt from the columns that it has near the top and the bottom."""

import math
from dataclasses import replace

import numpy as np

from pnp.findings import Finding
from pnp.preprocess.calibration import BAND, Calibration
from pnp.preprocess.center import MAX_ERROR, NoAxis, find_center, matched_center
from pnp.preprocess.fitting.band import line_integrals, telling_starts
from pnp.preprocess.preprocessor import Preprocessor
from pnp_runtime.arrays import Floats

HARMLESS = 0.2  # columns; an axis that is off by less blurs nothing
SIGMAS = 4
BIAS = 0.04  # columns, of a band's axis beyond its standard error
PLACES = (0.1, 0.25)  # of the outer bands within the object's height; the second is for when the first shows no axis


def fit_center(this: Preprocessor, values: Floats) -> Calibration:
    """One that the user gives never moves. The file's does if the data contradict it."""
    calibration, config, region = this.calibration, this.config, this.region
    stated = this.scan.center is not None
    if config.center is not None or (stated and not config.refine_center):
        return calibration
    try:
        center, error = find_center(values, region.geometry, refine=config.refine_center)
    except NoAxis:
        if stated:
            return calibration
        raise
    if stated and abs(center - region.geometry.center) < max(SIGMAS * error, HARMLESS):
        return calibration
    wording = "The rotation axis was found at column {column:.2f}"
    facts = {"column": float(center + region.columns.start)}
    if stated:
        wording, facts = wording + ", and not at the file's {stated:.2f}", facts | {"stated": float(region.center)}
    if center == region.geometry.center and error > 1:
        wording = "The views hardly fix the rotation axis, so it was left at column {column:.2f}"
    if error > MAX_ERROR:
        facts["error"] = float(error)
        wording += ", with a standard error of {error:.2g} columns; give --center if it is known"
    return calibration.updated(Finding("axis", wording + ".", facts), region=region.with_center(facts["column"]))


def fit_tilt(this: Preprocessor, values: Floats) -> Calibration:
    """As with the column, the file's tilt is only the start."""
    start = this.calibration
    if this.config.tilt is not None or start.scan_type != "absorption" or len(this.region.rows) < 4 * BAND:
        return start
    starts, geometry = telling_starts(this.scan.projections, this.region), this.region.geometry
    aspect = geometry.pixel_size[0] / geometry.pixel_size[1]
    for number in range(3):  # a tilt also moves opposite rays into different rows, so the first fit is rough
        points = [_point(this, start.band, line_integrals(this, start.band) if number else values)]
        for ends in (starts, starts[::-1]) if points[0] else ():
            bands = (range(first, first + BAND) for first in ends[[int(share * len(ends)) for share in PLACES]])
            bands = (band for band in bands if abs(band.start - start.band.start) >= BAND)
            points.append(next(filter(None, (_point(this, band, line_integrals(this, band)) for band in bands)), None))
        if len(found := [*filter(None, points)]) < 2:
            return start
        heights, centers, errors = np.array(found).T
        (slope, center), covariance = np.polyfit(heights, centers, 1, w=1 / errors, cov="unscaled")
        scatter = float(np.linalg.norm((center + slope * heights - centers) / errors))
        error, reach = math.sqrt(covariance[0, 0]) * max(scatter, 1), np.abs(heights).max()
        if not number and abs(slope) < max(SIGMAS * error, HARMLESS / reach):
            return start
        region = this.region
        if this.config.center is None:
            region = region.with_center(region.columns.start + center)
        tilt = this.calibration.tilt + math.degrees(math.atan(slope / aspect))
        this = this.using(this.calibration.updated(tilt=tilt, region=region))
        if abs(slope) * len(region.columns) < BAND / 2 and (not number or abs(slope) * reach < HARMLESS):
            break

    wording = "The detector is tilted by {degrees:.3f} degrees (standard error {error:.2g}); that was undone."
    moved = {"column": float(this.region.center)}
    findings = [replace(each, values=each.values | moved) if each.name == "axis" else each for each in start.findings]
    findings.append(Finding("tilt", wording, {"degrees": tilt, "error": math.degrees(error / aspect)}))
    return replace(this.calibration, findings=tuple(findings))


def _point(this: Preprocessor, band: range, values: Floats) -> tuple[float, float, float] | None:
    """A band's height above the middle row, its axis's column, and that one's error."""
    found = matched_center(values, this.region.geometry)
    if found is None or found.error > 1:
        return None
    return (band[0] + band[-1]) / 2 - this.region.middle_row, found.center, math.hypot(found.error, BIAS)
