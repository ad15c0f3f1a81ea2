"""Corrected counts through a denoiser, before the logarithm or retrieval."""

from dataclasses import dataclass

import numpy as np

from pnp.grating.frames import Stepping
from pnp.preprocess import repair
from pnp.preprocess.counts import Counts, Source, correct_counts
from pnp.selfsupervised.projections import Pre
from pnp_runtime.arrays import Floats


def read_counts(source: Source, rows: range) -> tuple[Floats, Floats]:
    """What a denoiser of an absorption scan's projections is fitted to."""
    return _series(correct_counts(source, rows))


def denoised_counts(source: Source, rows: range, pre: Pre) -> Counts:
    """As `correct_counts`. The variances shrink with the noise, so that the logarithm corrects only the bias left."""
    read = pre.rows_for(rows)
    counts, inner = correct_counts(source, read), slice(rows.start - read.start, rows.stop - read.start)
    measured = np.ascontiguousarray(counts.measured[:, inner])
    share = int((~measured).sum()) / max(int((~counts.measured).sum()), 1)  # leaves the halo's spots out, roughly
    return Counts(
        transmission=np.ascontiguousarray(pre(*_series(counts))[0, :, inner]),
        measured=measured,
        photon=np.float32(pre.passed) * counts.photon[inner],
        floor=np.float32(pre.passed) * counts.floor[inner],
        beam=counts.beam[inner],
        spots=round(share * counts.spots),
    )


@dataclass(frozen=True, eq=False)
class DenoisedStepping(Stepping):
    """Reads a grating scan's counts through a denoiser, each step as a series of its own."""

    pre: Pre

    def counts(self, rows: range) -> Floats:
        read = self.pre.rows_for(rows)
        raw, inner = super().counts(read), np.s_[..., rows.start - read.start : rows.stop - read.start, :]
        frames, beam, usable = _flattened(self, raw, read)
        return np.where(usable, (self.pre(frames, beam) * beam).swapaxes(0, 1), raw)[inner]


def _series(counts: Counts) -> tuple[Floats, Floats]:
    return counts.transmission[None], _mended(counts.beam, counts.measured.any(0))[None, None]


def _mended(beam: Floats, live: np.ndarray | np.bool_) -> Floats:
    """Dead pixels get their row's beam and dead rows a live one's, since that is where their values came from."""
    usual = np.median(np.where(live, beam, 0), axis=-1, keepdims=True)
    return np.where(live, beam, np.where(usual > 0, usual, usual.max() or np.float32(1)))


def read_steps(frames: Stepping, rows: range) -> tuple[Floats, Floats]:
    return _flattened(frames, frames.counts(rows), rows)[:2]


def _flattened(frames: Stepping, counts: Floats, rows: range) -> tuple[Floats, Floats, np.ndarray]:
    """Each step over its own flat, which takes the fringes out; those flats; and which `counts` are usable."""
    flats = frames.flats(rows).mean(0)
    lit = np.isfinite(flats) & (flats > 0)
    beam = _mended(flats, lit)[:, None]
    usable = lit & np.isfinite(counts)
    ratios = np.ascontiguousarray(np.where(usable, counts, np.float32(np.nan)).swapaxes(0, 1)) / beam
    for series in ratios:
        repair.fill(series, frames.region.order, blank=1)
    return ratios, beam, usable
