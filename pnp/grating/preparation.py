"""From a phase-stepping scan to the measurements of one signal.

`survey` settles once what holds for the whole scan. After it, `measure` gives any slices, with the same result.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from pnp.config import Config
from pnp.config.grating import Signal
from pnp.grating.drift import air_columns, view_offsets
from pnp.grating.frames import Stepping, phase_sign, stepping
from pnp.grating.oneshot import OneShot, survey_one_shot
from pnp.grating.retrieval import retrieve
from pnp.grating.unwrapping import phase_per_slope, unwrap
from pnp.noise import noise_scale
from pnp.preprocess import repair
from pnp.preprocess.center import find_center
from pnp.preprocess.region import Region, detector_region
from pnp.preprocess.rings import remove_stripes
from pnp.scan import Measurements, Scan
from pnp_runtime.arrays import Floats

Sinograms = dict[str, tuple[Floats, Floats]]  # by signal: values, NaN where unknown, and their variance

CONVINCING = 0.15  # the share of the phase that the absorption's slope must explain to be its guide


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey:
    """How to retrieve any rows of a scan. Only `slices` depends on the slices that were asked for."""

    frames: Stepping
    region: Region
    slices: range
    signal: Signal
    sensitivity: float
    gain: float  # a count's variance over its mean
    offsets: dict[str, Floats]  # by signal, (view, 1, 1)
    sign: int  # of the retrieved phase
    guide: float  # the phase for a unit slope of the absorption, or 0 to leave it wrapped
    remove_spots: bool
    remove_rings: bool
    notes: tuple[str, ...]


def prepare(scan: Scan, options: Config | None = None) -> Measurements:
    """Line integrals of absorption or dark field, or unwrapped differential phase, with inverse variances."""
    found = survey(scan, options or Config())
    measured = measure(found, found.slices)
    return replace(measured, notes=found.notes + measured.notes)


def survey(scan: Scan, options: Config) -> Survey | OneShot:
    """Find the steps, the noise level, the drift, the phase's sign and guide, and the axis."""
    notes: list[str] = []
    region, signal = detector_region(scan, options), options.signal or "phase"
    slices, frames = region.slices(options.slices), stepping(scan, region, options, notes)
    sensitivity = options.sensitivity or scan.sensitivity
    if signal == "phase" and sensitivity is None:
        notes.append("No sensitivity is known, so the phase coefficients are relative; give it with --sensitivity.")
    elif signal == "phase" and scan.pixel_size is None:
        notes.append("The phase coefficients are in 1/mm, from the sensitivity, though no pixel size is known.")
    if frames.phases.shape[1] == 1:
        return survey_one_shot(frames, options, notes)

    sinograms, order = _sinograms(frames, frames.band), region.order
    gain = max(noise_scale(sinograms["absorption"][0][order], 1 / sinograms["absorption"][1][order]) ** 2, 1e-9)
    absorption, variance = _filled(sinograms["absorption"], order)
    if signal != "absorption" and np.isnan(sinograms[signal][0]).all():
        raise ValueError(f"The stepping curves are flat, so there is no {signal} signal; check --steps and --flats.")

    air = air_columns(absorption) & options.correct_drift
    offsets = {name: view_offsets(*sinogram, air) for name, sinogram in sinograms.items()}
    absorption -= offsets["absorption"]
    phase = sinograms["phase"][0] - offsets["phase"]
    factor, explained = phase_per_slope(*map(torch.from_numpy, (phase, absorption, gain * variance)))
    factor *= explained > CONVINCING
    sign = phase_sign(scan, options, absorption, factor)
    if signal == "phase" and sign < 0:
        notes.append("The phase was negated, for a grating that steps the other way; --no-negate-phase keeps it.")
    if signal == "phase" and options.unwrap and not factor:
        notes.append("The absorption does not resemble the phase, so any wraps were left as they are.")

    if options.center is None and scan.center is None:
        region = region.with_center(region.columns.start + find_center(absorption, region.geometry))
        notes.append(f"The rotation axis was found at column {region.center:.2f}.")
    return Survey(
        frames=frames,
        region=region,
        slices=slices,
        signal=signal,
        sensitivity=abs(sensitivity or 1),
        gain=gain,
        offsets=offsets,
        sign=sign,
        guide=factor if options.unwrap else 0,
        remove_spots=options.remove_spots,
        remove_rings=options.remove_rings,
        notes=tuple(notes),
    )


def measure(found: Survey | OneShot, slices: range) -> Measurements:
    """The surveyed signal in the rows that these slices need."""
    if isinstance(found, OneShot):
        return found.fit(slices).measurements[found.options.signal or "phase"]
    region, order = found.region, found.region.order
    rows, adjacent = region.rows_for(slices), repair.adjacent_views(order)
    read = region.around(rows, repair.SPOT_ROWS)
    sinograms = _sinograms(found.frames, read)
    for name, (values, _) in sinograms.items():
        values -= found.offsets[name]
    spots = np.zeros(sinograms["absorption"][0].shape, bool)
    if found.remove_spots:
        transmission, variance = np.exp(-sinograms["absorption"][0]), sinograms["absorption"][1]
        photon = np.nan_to_num(found.gain * np.fmin.reduce(variance * transmission))
        spots = np.isnan(repair.mark_spots(transmission, photon, np.zeros_like(photon), adjacent))
    inner = np.s_[:, rows.start - read.start : rows.stop - read.start]
    for name, (values, variance) in sinograms.items():
        sinograms[name] = np.where(spots, np.nan, values)[inner], np.where(spots, np.inf, variance)[inner]

    weights = _weights(sinograms[found.signal][1], adjacent)
    if found.signal == "phase":
        values = found.sign * _unwrapped(sinograms, found, order)
    else:
        values = _filled(sinograms[found.signal], order)[0]
    if found.remove_rings:
        remove_stripes(values, order, region.geometry.center)
    unusable = weights.size - np.count_nonzero(weights)
    note = (
        f"{unusable} of {weights.size} samples were filled in and given no weight: dead pixels, dead gratings, spots."
    )
    values, weights = region.bin(values, weights)
    return Measurements(
        values=values,
        weights=weights,
        geometry=region.binned_geometry(rows),
        grid=region.grid().slab(slices.start, slices.stop),
        center=region.center,
        length_unit=region.length_unit,
        sensitivity=found.sensitivity if found.signal == "phase" else None,
        notes=(note,) if unusable else (),
    )


def _sinograms(frames: Stepping, rows: range) -> Sinograms:
    signals = retrieve(
        frames.counts(rows),
        frames.flats(rows),
        step_phases=frames.phases,
        reference_positions=frames.scan.flat_positions,
        reference_exposures=frames.exposures,
    )
    sinograms = {"phase": (signals.differential_phase, signals.differential_phase_variance)}
    for name, ratio, variance in (
        ("absorption", signals.transmission, signals.transmission_variance),
        ("dark-field", signals.dark_field, signals.dark_field_variance),
    ):
        with np.errstate(divide="ignore"):
            sinograms[name] = -np.log(ratio), variance / ratio**2
    for values, variance in sinograms.values():
        values[np.isinf(variance)] = np.nan
    return sinograms


def _filled(sinogram: tuple[Floats, Floats], order: NDArray[np.intp]) -> tuple[Floats, Floats]:
    values, variance = sinogram[0].copy(), np.where(np.isnan(sinogram[0]), np.nan, sinogram[1])
    repair.fill(values, order, blank=0)
    repair.fill(variance, order, blank=1)
    return values, variance


def _unwrapped(sinograms: Sinograms, found: Survey, order: NDArray[np.intp]) -> Floats:
    phase = sinograms["phase"][0]
    if not found.guide:
        return _filled(((phase + np.pi) % (2 * np.pi) - np.pi, sinograms["phase"][1]), order)[0]
    absorption, variance = _filled(sinograms["absorption"], order)
    wrapped, guide, noise = (torch.from_numpy(each[order]) for each in (phase, absorption, found.gain * variance))
    return unwrap(wrapped, guide, noise, found.guide).numpy()[np.argsort(order)]


def _weights(variance: Floats, adjacent: NDArray[np.intp]) -> Floats:
    """A sample's own variance follows its noise, which would bias a weighted fit. The adjacent views' does not."""
    own = 1 / variance
    near = (own[adjacent[:, 0]] + own[adjacent[:, 1]]) / 2
    return np.clip(near, own / 4, own * 4)
