"""Read a scan for what it is: counts with or without flats, transmission, or line integrals."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pnp.config.correction import Kind
from pnp.findings import Finding
from pnp.noise import noise_scale
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.references import plausible
from pnp.scan import Scan

LARGEST_LOGARITHM = 20.0  # no detector measures a transmission of exp(-20)


def identify(scan: Scan, calibration: Calibration, given: Kind | Literal["auto"], repair: bool) -> Calibration:
    """With how to normalise the scan, and a finding on each thing that was assumed."""
    region, rows = calibration.region, calibration.band
    raw = plausible(region.read(scan.projections, rows))
    sample = raw[:: len(raw) // 50 + 1]
    if np.isnan(sample).all():
        raise ValueError("The scan's middle rows hold no numbers, only NaN; choose others with --crop-rows.")
    findings = []
    darks, levels = (
        np.zeros(0) if each is None else _levels(region.read(each, rows)) for each in (scan.darks, scan.flats)
    )
    spoilt = _lit_darks(darks, levels, sample) & repair
    dark = 0.0 if spoilt.all() else float(np.median(darks[~spoilt]))
    lit = levels - dark > max(0.2 * np.quantile(levels - dark, 0.75), 0) if levels.size else levels > 0
    if given in ("auto", "counts") and levels.size and 1 < levels.max() < dark / 2:
        raise ValueError(
            f"The darks, at {dark:.5g}, are brighter than the flats, at {levels.max():.5g}; swap --flats and --darks."
        )
    kind: Kind = "counts"
    if given != "auto":
        kind = given
    elif not lit.any() or (levels == 1).all() or _processed(sample, levels.max()):
        kind = kind_of(sample)
    flats = scan.flats if kind == "counts" and lit.any() and not (levels == 1).all() else None
    positions = np.zeros(len(levels)) if scan.flat_positions is None else scan.flat_positions
    brightness, log_unit = 1.0, None
    if kind != "counts":
        what = "transmission" if kind == "transmission" else "line integrals, so no logarithm was taken"
        ending = "; the flats were not used." if levels.size else "."
        findings.append(Finding(kind, f"The projections were read as {what}{ending}"))
        log_unit = _log_unit(raw) if kind == "line-integrals" else None
    elif flats is None:
        profile = _levels(sample.transpose(2, 0, 1))
        brightness = max(float(np.quantile(profile, 0.98)) - dark, 1e-12)
        wording = "There are no usable flats; the brightest columns, {counts:.5g} counts, stand for the beam."
        findings.append(Finding("no-flats", wording, {"counts": brightness}))
    else:
        if not lit.all():
            wording = "{blank} of the {flats} flats are blank, and were left out."
            findings.append(Finding("blank-flats", wording, {"blank": int(np.sum(~lit)), "flats": len(lit)}))
        if (points := len(np.unique(positions[lit]))) > 1:
            wording = "Flats were taken at {points} points of the scan, and interpolated between them."
            findings.append(Finding("interpolated-flats", wording, {"points": points}))
    if kind == "counts" and scan.darks is None:
        findings.append(Finding("no-darks", "There are no darks; the dark level was taken to be 0."))
    if kind == "counts" and spoilt.any():
        wording = "{lit} of the {darks} darks saw the beam, and were left out"
        wording += "; the dark level was taken to be 0." if spoilt.all() else "."
        findings.append(Finding("lit-darks", wording, {"lit": int(spoilt.sum()), "darks": len(darks)}))
    return calibration.updated(
        *findings,
        kind=kind,
        flat_positions=None if flats is None else np.where(lit, positions, np.nan),
        brightness=np.full(len(raw), brightness),
        log_unit=log_unit,
        lit_darks=tuple(np.flatnonzero(spoilt).tolist()),
    )


def kind_of(frames: NDArray[Any]) -> Kind:
    """What (view, row, column) frames hold: air is 0 in line integrals, 1 in transmission, and bright in counts."""
    known = frames[np.isfinite(frames)]
    profile = np.nan_to_num(frames, nan=float(np.median(known))).mean(1, dtype=np.float64)
    low, high = np.quantile(profile, [0.002, 0.998])
    rim = max(profile.shape[1] // 50, 1)
    rims = np.stack([profile[:, :rim].mean(1), profile[:, -rim:].mean(1)])
    edges = np.median(rims, axis=1)
    middle = profile[:, rim:-rim].mean() if profile.shape[1] > 2 else edges.mean()
    whole = bool((known == np.round(known)).all()) and high > 2
    from_zero, from_one = np.abs(edges).min() / max(high - low, 1e-30), np.abs(edges - 1).min()
    if whole or high > LARGEST_LOGARITHM:
        if edges.max() > middle and (whole or from_zero > 0.002):
            return "counts"
        if not whole:
            return "line-integrals"
    elif from_one < min(0.05, from_zero) and (high < 1.5 or min(np.median(np.abs(each - 1)) for each in rims) < 0.02):
        return "transmission"
    elif from_zero < 0.02 or edges.max() < middle or low < -0.1 * high:
        return "line-integrals"
    elif edges.min() >= middle:
        return "transmission" if high < 1.5 else "counts"
    raise ValueError(
        f"The scan has no usable flats, and its values, {low:.4g} to {high:.4g} with {edges[0]:.4g} and {edges[1]:.4g} "
        "at the edges, could be of more than one kind; pass --values counts, transmission or line-integrals."
    )


def _levels(frames: NDArray[Any]) -> NDArray[np.float64]:
    """The typical value of each frame."""
    flat = frames.reshape(len(frames), -1)
    ranked = np.sort(np.nan_to_num(plausible(flat[:, :: flat.shape[1] // 1000 + 1])).astype(np.float64), axis=1)
    return ranked[:, ranked.shape[1] // 2 : ranked.shape[1] * 9 // 10 + 1].mean(1)


def _lit_darks(darks: NDArray[Any], flats: NDArray[Any], views: NDArray[Any]) -> NDArray[np.bool_]:
    """By their levels: those well above the darkest, or all if they are like the flats and outshine the views."""
    if not (darks.size and flats.size and (views > 0).any()):
        return np.zeros(len(darks), bool)
    beam, written = np.quantile(flats, 0.75), darks[darks != 0]
    least = written.min() if written.size and written.min() < 0.8 * beam else darks.min()
    if 0.8 * beam < least < 1.25 * beam:
        return np.full(len(darks), np.quantile(views[views > 0], 0.1) < 0.9 * least)
    return (darks - least > 0.05 * (beam - least)) & (least < beam)


def _processed(frames: NDArray[Any], flat: float) -> bool:
    """Whether the frames are fractions, far too small to be counts in a beam as bright as `flat`."""
    known = frames[np.isfinite(frames)]
    return bool(np.quantile(known, 0.99) < min(LARGEST_LOGARITHM, flat / 20) and (known != np.round(known)).any())


def _log_unit(values: NDArray[Any]) -> float | None:
    """None if the line integrals are as noisy as logarithms of counts; otherwise their size."""
    values = values[:, values.shape[1] // 2][:, None]
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0.001, 0.999]) if known.size else (0, 0)
    size = float(max(-low, high))
    if size > LARGEST_LOGARITHM or 0 < size < 1e-2:
        return size
    smooth = ndimage.uniform_filter(np.nan_to_num(values), (3, 1, 5))
    thick, thin = smooth > (low + high) / 2, smooth < (3 * low + high) / 4
    if not (thick.any() and thin.any()):
        return None
    growth = np.exp((smooth[thick].mean() - smooth[thin].mean()) / 2)  # of the noise of counts, from thin to thick
    return size if noise_scale(values, thick) < np.sqrt(growth) * noise_scale(values, thin) and growth > 1.2 else None
