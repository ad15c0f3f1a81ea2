"""Corrected counts to the measurements of a range of slices."""

import numpy as np

from pnp.preprocess.counts import Counts
from pnp.preprocess.logarithm import line_integrals
from pnp.preprocess.rings import remove_stripes, repair_columns
from pnp.preprocess.survey import Survey
from pnp.scan import Measurements


def measure(found: Survey, counts: Counts, slices: range) -> Measurements:
    """The logarithm, ring removal and binning of `counts`, which hold the rows `found.region.rows_for(slices)`."""
    region = found.region
    order = region.order
    values, weights = line_integrals(counts, order)
    if found.remove_rings:
        repair_columns(values, weights, order, region.geometry.center)
        remove_stripes(values, order, region.geometry.center)
    if found.source.log_unit is not None:
        values *= np.float32(found.source.log_unit)
        weights[:] = weights > 0
    unusable = weights.size - np.count_nonzero(weights)
    notes = []
    if unusable:
        notes.append(
            f"{unusable} of {weights.size} samples were filled in and given no weight: {counts.spots} bright spots, "
            f"and {unusable - counts.spots} that were dead, erratic, not a number, or not above the dark level."
        )
    values, weights = region.bin(values, weights)
    return Measurements(
        values=values,
        weights=weights,
        geometry=region.binned_geometry(region.rows_for(slices)),
        grid=region.grid().slab(slices.start, slices.stop),
        center=region.center,
        length_unit=region.length_unit,
        notes=tuple(notes),
    )
