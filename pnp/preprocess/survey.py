"""What is settled once for a scan, from a few of its views and a band of its rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from operators.geometry import ConeBeam, FanBeam
from pnp.config.correction import CorrectionOptions
from pnp.noise import noise_scale
from pnp.preprocess.center import find_center
from pnp.preprocess.counts import Source, correct_counts, normalise
from pnp.preprocess.drift import beam_drift
from pnp.preprocess.kinds import identify
from pnp.preprocess.logarithm import line_integrals
from pnp.preprocess.references import plausible
from pnp.preprocess.region import Region, detector_region
from pnp.preprocess.rings import repair_columns
from pnp.scan import Frames, Scan

BAND = 8  # rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey:
    """How to correct any rows of a scan. Only `slices` depends on the slices that were asked for."""

    source: Source
    slices: range
    remove_rings: bool
    notes: tuple[str, ...]

    @property
    def region(self) -> Region:
        return self.source.region


def survey(scan: Scan, options: CorrectionOptions) -> Survey:
    """Find what the values are, how noisy they are, how the beam drifts and where the axis is."""
    if len(scan.projections.shape) != 3:
        raise ValueError(f"The projections are shaped {scan.projections.shape}, but must be (view, row, column).")
    region = detector_region(scan, options)
    slices, order = region.slices(options.slices), region.order
    band = telling_rows(scan.projections, region)
    source, notes = identify(scan, region, band, options.values)
    source = replace(source, gain=_gain(source, band, order), remove_spots=options.remove_spots)
    values, weights = line_integrals(correct_counts(source, band), order)
    if not weights.any():
        raise ValueError("No sample of the scan's middle rows is above the dark level; check the flats and --values.")
    repair_columns(values, weights, order, center=np.nan)

    drift = beam_drift(values.mean(1)) if options.correct_drift else None
    if drift is not None:
        if source.kind != "counts":  # whoever normalised it chose the level of the air
            drift -= np.clip(0, *np.quantile(drift, [0.02, 0.98]))
        source = replace(source, brightness=source.brightness * np.exp(-drift))
        values -= drift.astype(np.float32)[:, None, None]
        if np.abs(drift).max() > 1e-3:
            low, high = np.exp(-drift.max()), np.exp(-drift.min())
            notes.append(f"The beam beside the object was {low:.1%} to {high:.1%} of the open beam; that was undone.")
    elif options.correct_drift:
        notes.append("There is no air at the detector's edges, so the beam's drift was not corrected.")

    if options.center is None and scan.center is None:
        region = region.with_center(region.columns.start + find_center(values, region.geometry))
        notes.append(f"The rotation axis was found at column {region.center:.2f}.")
    if options.beam == "auto" and isinstance(region.geometry, FanBeam | ConeBeam):
        shape = "a fan, since there is one row" if region.geometry.planar else "a cone; for single slices, --beam fan"
        notes.append(f"The beam was taken to be {shape}.")
    source = replace(source, region=region)
    return Survey(source=source, slices=slices, remove_rings=options.remove_rings, notes=tuple(notes))


def telling_rows(projections: Frames, region: Region) -> range:
    """The band of rows nearest to the plane z = 0 in which something turns."""
    rows, columns = len(region.rows), len(region.columns)
    if rows <= BAND:
        return range(rows)
    frames = region.read(projections, range(rows), slice(None, None, projections.shape[0] // 5 + 1))
    frames = np.nan_to_num(plausible(frames.reshape(len(frames), -1, rows, columns)[:, 0]))
    blocks = np.add.reduceat(frames, np.arange(0, columns, columns // 32 + 1), 2, np.float64)
    blocks -= blocks.mean(2, keepdims=True)
    motion = np.lib.stride_tricks.sliding_window_view(blocks.std(0).mean(1), BAND)
    motion = np.median(motion, axis=1)
    starts = np.flatnonzero(motion >= 0.25 * motion.max())
    start = int(starts[np.argmin(np.abs(starts + (BAND - 1) / 2 - region.geometry.center_row))])
    return range(start, start + BAND)


def _gain(source: Source, band: range, order: NDArray[Any]) -> float:
    """A count's variance over its mean."""
    transmission, beam, _ = normalise(source, band[len(band) // 2 :][:2])
    counts = transmission[order[:120]] * beam
    mean = ndimage.uniform_filter(np.nan_to_num(counts), (3, 1, 5))
    return noise_scale(counts, 1 / np.maximum(mean, 1e-3 * beam)) ** 2
