"""What is settled once for a scan, from a few of its views and a band of its rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from pnp.config.correction import CorrectionOptions
from pnp.preprocess.center import find_center
from pnp.preprocess.counts import Source, correct_counts, normalise
from pnp.preprocess.kinds import LARGEST_LOGARITHM, kind_of
from pnp.preprocess.logarithm import line_integrals
from pnp.preprocess.noise import noise_scale
from pnp.preprocess.region import Region, around_circle, detector_region
from pnp.scan import Scan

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
    region = detector_region(scan, options)
    slices, views = region.slices(options.slices), len(region.geometry.angles)
    start = max((len(region.rows) - BAND) // 2, 0)
    band = range(start, min(start + BAND, len(region.rows)))
    raw = region.read(scan.projections, band).astype(np.float32)
    kind = options.values if options.values != "auto" else "counts" if scan.flats is not None else kind_of(raw)
    level = np.quantile(raw.mean((0, 1)), 0.98) if kind == "counts" and scan.flats is None else 1.0
    source = Source(
        projections=scan.projections,
        flats=scan.flats if kind == "counts" else None,
        darks=scan.darks if kind == "counts" else None,
        flat_positions=np.zeros(0 if scan.flats is None else scan.flats.shape[0])
        if scan.flat_positions is None
        else scan.flat_positions,
        region=region,
        kind=kind,
        brightness=np.full(views, level),
        log_unit=float(raw.max()) if kind == "line-integrals" and raw.max() > LARGEST_LOGARITHM else None,
        remove_spots=options.remove_spots,
    )
    order = around_circle(region.geometry.angles)[0]
    transmission, beam, _ = normalise(source, band)
    counts = (transmission * beam)[order]
    mean = ndimage.uniform_filter(np.nan_to_num(counts), (3, 1, 5))
    source = replace(source, gain=noise_scale(counts, 1 / np.maximum(mean, 1e-3 * beam)) ** 2)
    if options.center is None and scan.center is None:
        values, _ = line_integrals(correct_counts(source, band), order)
        region = region.with_center(region.columns.start + find_center(values, region.geometry))
    return Survey(source=replace(source, region=region), slices=slices, remove_rings=options.remove_rings, notes=())
