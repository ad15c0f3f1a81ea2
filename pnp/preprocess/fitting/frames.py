"""Find the frames of an absorption scan that are spoilt: by a lack of beam, by a bright line, or by clipping."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.references import across_columns, plausible
from pnp.preprocess.repair import filled
from pnp.preprocess.steps.flat_field import FlatField
from pnp_runtime.arrays import Doubles, Floats

DIM = 0.25  # of the usual beam; a brighter view is worth more than its neighbours' mean
LINE_CONTRAST, LINE_SIGMAS = 0.05, 6
LINE_REACH = 6  # columns on each side, over which a line adds to the light and a crack only gathers it
CLIPPED = 0.005  # the share of the samples that must have the very same, highest value


def fit_frames(this: Preprocessor) -> Calibration:
    calibration = this.calibration
    transmission = this.through(FlatField).run(calibration.band)["transmission"]
    if (dim := dim_views(transmission)).size:
        wording = "{count} views had little or no beam, and were left out; the first is view {first}."
        finding = Finding("dim-views", wording, {"count": len(dim), "first": int(dim[0])})
        calibration = calibration.updated(finding, dim_views=tuple(dim.tolist()))
        transmission[dim] = np.nan
    if lines := bright_lines(transmission, this.region.order):
        wording = "{count} bright lines down a column of a view were left out; the first is in view {first}."
        finding = Finding("bright-lines", wording, {"count": len(lines), "first": lines[0][0]})
        calibration = calibration.updated(finding, bright_lines=lines)
    return calibration


def dim_views(transmission: Floats) -> NDArray[np.intp]:
    """Those whose brightest part is suddenly far darker than is usual. An object darkens the views gradually."""
    views, _, columns = transmission.shape
    profile = np.nan_to_num(transmission).mean(1)
    level = ndimage.uniform_filter1d(profile, columns // 16 + 1).max(1)
    usual = np.quantile(level, 0.75)
    runs, _ = ndimage.label(level < DIM * usual)
    dim = np.zeros(views, bool)
    for (run,) in ndimage.find_objects(runs) if usual > 0 else ():
        around = np.maximum(level[max(run.start - 2, 0) : run.stop + 2], 0.02 * usual)
        dim[run] = np.abs(np.diff(np.log(around))).max() > np.log(2.5)
    return np.flatnonzero(dim)


def bright_lines(transmission: Floats, order: NDArray[np.intp]) -> tuple[tuple[int, int], ...]:
    """The (view, column) of lines one pixel wide that run through all rows, and come and go from one view to the next.

    A crack in line with the beam does so too, but the adjacent views hold the same light, spread out.
    """
    if transmission.shape[1] < 2 or transmission.shape[2] < 4 * LINE_REACH or len(order) < 8:
        return ()
    logs = np.log(np.maximum(filled(transmission, order, blank=1), 1e-3))[order]
    bumps = logs[..., 1:-1] - np.maximum(logs[..., :-2], logs[..., 2:])
    bumps = np.pad(np.quantile(bumps, 0.25, axis=1, method="lower"), ((0, 0), (1, 1)))
    mean, found = logs.mean(1, dtype=np.float64), []
    marked, ridges = bumps > LINE_CONTRAST, mean - across_columns(mean, 9)
    for column in np.flatnonzero(marked.any(0)).tolist():
        for (run,) in ndimage.find_objects(ndimage.label(marked[:, column])[0]):
            ends = [(run.start, run.start - 1), (run.stop - 1, run.stop)]
            ends = [(view, beside) for view, beside in ends if 0 <= beside < len(order)]
            near = slice(max(column - 2, 0), column + 3)
            sudden = all(ridges[beside, near].max() < ridges[view, column] / 3 for view, beside in ends)
            if ends and sudden and all(_is_line(mean[view] - mean[beside], column) for view, beside in ends):
                found += [(int(view), int(column)) for view in order[run]]
    return tuple(sorted(found))


def _is_line(change: Doubles, column: int) -> bool:
    """Whether a view differs from the next in this column alone, and not by light that is missing beside it."""
    start = max(column - LINE_REACH, 0)
    near = np.delete(change[start : column + LINE_REACH + 1], column - start)
    beside = (change[column - 1] + change[column + 1]) / 2
    height = change[column] - beside
    level = np.median(change[max(column - 4 * LINE_REACH, 0) : column + 4 * LINE_REACH + 1])
    return bool(height > LINE_SIGMAS * near.std() and np.sum(near - level) > -0.4 * height)


def saturation(this: Preprocessor) -> list[Finding]:
    """A detector's noise spreads the brightest samples over many values, unless it clips them."""
    calibration = this.calibration
    raw = plausible(
        this.region.read(this.scan.projections, calibration.band, np.s_[:: len(this.region.order) // 64 + 1])
    )
    raw = np.nan_to_num(raw, nan=-np.inf)
    ceiling = raw.max()
    clipped = raw == ceiling
    noise = np.sqrt(calibration.gain * max(ceiling, 0))
    if calibration.kind != "counts" or clipped.mean() < CLIPPED or np.count_nonzero(clipped.any((0, 1))) < 5:
        return []
    below = raw[~clipped]
    if noise < 1e-3 * ceiling or not below.size or clipped.sum() < 5 * np.count_nonzero(below == below.max()):
        return []
    wording = (
        "The detector is saturated: {share:.1%} of the middle rows' samples are clipped at {ceiling:g}. Their line "
        "integrals are only upper bounds, and if the flats are clipped too, the volume's values are too low."
    )
    return [Finding("saturated", wording, {"share": float(clipped.mean()), "ceiling": float(ceiling)})]
