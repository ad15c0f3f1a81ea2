"""From a raw scan to line integrals and their weights.

`survey` settles once what holds for the whole scan. After it, any slices can be corrected, in any order, with the same
result: `correct_counts`, then (after a projection denoiser, if any) `measure`.
"""

from dataclasses import replace

from pnp.config.correction import CorrectionOptions
from pnp.preprocess.counts import Counts, correct_counts
from pnp.preprocess.measure import measure
from pnp.preprocess.survey import Survey, survey
from pnp.scan import Measurements, Scan

__all__ = ["Counts", "Survey", "correct_counts", "measure", "prepare", "survey"]


def prepare(scan: Scan, options: CorrectionOptions | None = None) -> Measurements:
    """The line integrals, weights, geometry and grid of the slices that `options` asks for."""
    options = options or CorrectionOptions()
    if options.slices is None and options.crop_rows is None:  # all of it is needed, so read it only once
        scan = replace(scan, projections=scan.projections[:])
    found = survey(scan, options)
    counts = correct_counts(found.source, found.region.rows_for(found.slices))
    measured = measure(found, counts, found.slices)
    return replace(measured, notes=found.notes + measured.notes)
