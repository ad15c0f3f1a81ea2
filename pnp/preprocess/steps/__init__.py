"""The steps, in the order in which they run. A new step is one file here, and one line in the list."""

from pnp.preprocess.step import Step
from pnp.preprocess.steps import (
    alignment,
    bad_frames,
    binning,
    darks,
    dead_rows,
    denoising,
    dropouts,
    filling,
    flat_field,
    hardening,
    logarithm,
    paganin,
    retrieval,
    rings,
    signals,
    unusable,
    wide_rings,
    zingers,
)

STEPS: list[type[Step]] = [
    # The file's frames to "transmission", (view, row, column), which is NaN where it is unknown. Its variance is
    # "photon" * transmission + "floor". Those, and the open "beam"'s counts, are (row, column).
    flat_field.FlatField,
    bad_frames.BadFrames,
    dropouts.Dropouts,
    darks.SubtractDarks,
    denoising.DenoiseExposures,
    retrieval.Retrieval,
    retrieval.OneShotReference,
    zingers.Zingers,
    filling.Filling,
    denoising.DenoiseTransmission,
    paganin.Paganin,
    # To one signal's finite "values" and their "weights", which are 0 where a value was filled in.
    logarithm.Logarithm,
    signals.ChooseSignal,
    signals.Unwrapping,
    rings.ErraticColumns,
    rings.Stripes,
    logarithm.RestoreUnit,
    unusable.CountUnusable,
    alignment.Alignment,
    hardening.Hardening,
    binning.Binning,
    wide_rings.WideRings,
    dead_rows.DeadRows,
]
