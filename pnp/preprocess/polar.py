"""Find stripes of any width from the rings that they leave in each row's slice.

A stripe pattern has a part that is even about the axis, and one that is odd. The even part draws full rings, and the
odd part draws half rings on half a turn and cancels on a full one. Stripes have as much of one part as of the other,
while a centred object is all even. The slice's other circular harmonics hold no rings, so they show how much of both
is the object's texture and the noise. These powers set a Wiener filter, for each octave of widths and each radius.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import fft, ndimage
from torch.nn.functional import grid_sample

from operators.fbp.coverage import ray_weights
from operators.geometry import CircularGeometry, DivergentBeam
from pnp.preprocess.references import across_columns
from pnp.preprocess.region import ARC, around_circle, full_circle
from pnp.preprocess.sinograms import slices
from pnp_runtime.arrays import Doubles, Floats

SMALLEST = 24  # the field of view's radius, and the number of views
FINEST = 1.9  # radians for each column, of the highest octave; a slice hardly holds narrower rings
BLUR = 1.5  # voxels along the radius, for finding edges and for the wide rings
EDGE = 5  # times the median slope nearby
SEEN = 0.4  # the share of a circle that must be free of edges to stand for all of it
HIDDEN = 0.35  # of the median slope
ROUND, FAINT = 0.3, 2  # where such edges take up so much of a circle, slopes this many times the median join them
WIDEST = 4  # radians over the radius, the least of the lowest octave; broader changes are taken for the object
MARGIN = 1.2  # over the power that is no ring's
LOPSIDED = 3  # by chance, one part of the stripes may have this much more power than the other
FEW = 20  # radians over the radius
AXIS_ERROR = 0.1  # columns


class Rings(NamedTuple):
    stripes: Floats  # (row, column)
    evidence: float  # in the clearest octave, the usual power of the weaker part over that of texture and noise


def has_rings(geometry: CircularGeometry) -> bool:
    """Whether this geometry lets rings be told from the object."""
    angles = around_circle(geometry.angles)[1]
    overlap = min(geometry.center, geometry.detector_shape[1] - 1 - geometry.center)
    enough = min(_radii(geometry)[1], len(angles), 3 * overlap) >= SMALLEST and np.ptp(angles) >= ARC
    return enough and (full_circle(angles) or _half_rings(geometry)[1] > 0.5)


def find_rings(values: Floats, geometry: CircularGeometry) -> Rings:
    """In (view, row, column) line integrals. Each row's stripes depend on that row alone."""
    places, count = _radii(geometry)
    full, (middle, strength) = full_circle(geometry.angles), _half_rings(geometry)
    slopes, hidden = _harmonics(_polar(slices(values, geometry, 2 * count + 1), middle))
    radius, edge = np.arange(count, dtype=np.float32), np.arange(count, dtype=np.float32)[:, None] + 0.5
    abel = -2 * np.sqrt(np.maximum(edge**2 - radius**2, 0))
    parts, hidden = slopes @ abel, hidden @ abel
    frequency = np.pi * radius / (count - 1)
    blur = np.sinc(frequency / (2 * np.pi)) ** 4 * np.exp(-((np.c_[[0, BLUR]] * frequency) ** 2) / 2)
    sharpened = 1 / np.maximum(blur, 0.3)
    if full:
        odd, doubt, known = _odd_part(values, geometry, places, count)
    else:
        odd = slopes[:, 1] @ (-2 * radius * np.arccosh(np.maximum(edge / radius.clip(1), 1))) / np.float32(strength)
        doubt, known = 0 * odd[0], np.ones(count)

    total, evidence, finer = np.zeros((2, values.shape[1], count)), 0.0, np.zeros(1)
    for octave in range(int(np.log2(FINEST * count / WIDEST)) + 1):
        peak = FINEST / 2**octave
        window = np.cos(np.pi / 2 * np.clip(np.log2(frequency.clip(1e-9) / peak), -1, 1)) ** 2
        blurred = int(peak < 0.5)  # masking an edge cuts into less noise there
        even, _, *others = _band(parts[blurred], window * sharpened[blurred], 1)
        own = _band(odd, window, -1) if full else _band(odd[blurred], window * sharpened[blurred], -1)
        reach = 6 + 10 / peak
        texture = MARGIN * _local(np.mean(np.square(others), 0) / 2, reach) + 1e-30
        unsure = texture * (1 if full else 2 / strength**2) + _local(_band(doubt, window, -1) ** 2, reach)
        texture += _local(_band(hidden, window, 1) ** 2, reach)
        even_power = _local(even**2, reach) + 1e-30
        weight = _local(known, reach) + 1e-3 * known.mean()  # beyond an offset detector's overlap, its mean counts
        odd_power = (_local(own**2 * known, reach) + 1e-3 * np.mean(own**2 * known, 1, keepdims=True)) / weight + 1e-30
        even_excess, odd_excess = even_power - texture, odd_power - unsure
        shown = np.minimum(even_excess, odd_excess).clip(0)
        if peak * count > FEW:
            evidence = max(evidence, float(np.median(np.minimum(even_power / texture, odd_power / unsure))))
        else:  # so few waves can look like rings, or lack one part, by chance; the octave above vouches for them
            shown = np.minimum(shown, LOPSIDED * finer)
        usual = np.median(shown, axis=1, keepdims=True)  # stripes cover the detector, and an object need not
        most, finer = LOPSIDED * np.maximum(np.minimum(shown, LOPSIDED * usual), finer), usual
        total[0] += even * np.clip(np.minimum(even_excess, most) / even_power, 0, 1)
        total[1] += own * known * np.clip(np.minimum(odd_excess, most) / odd_power, 0, 1)
    total *= np.clip((count - 1 - radius) / 4, 0, 1)
    both_sides = np.c_[(total[0] - total[1])[:, :0:-1], total[0] + total[1]]
    return Rings(_sampled(both_sides, places + count - 1).astype(np.float32), evidence)


def _radii(geometry: CircularGeometry) -> tuple[Doubles, int]:
    """How far each column's ray passes from the axis, in voxels and with a sign, and the field of view's radius."""
    across = geometry.column_positions()
    if isinstance(geometry, DivergentBeam):
        across = across / np.hypot(1, across / geometry.source_to_detector)
    places = across / geometry.pixel_size[1]
    return places, int((max if full_circle(geometry.angles) else min)(-places[0], places[-1]))


def _half_rings(geometry: CircularGeometry) -> tuple[float, float]:
    """The middle angle of the half rings that odd stripes draw, and their first harmonic: 4 / pi on half a turn."""
    weights = ray_weights(geometry)
    harmonic = (
        2 / np.pi * weights[:, int(np.clip(geometry.center, 0, weights.shape[1] - 1))] @ np.exp(1j * geometry.angles)
    )
    return float(np.angle(harmonic)), float(abs(harmonic))


def _polar(images: Floats, start: float) -> Floats:
    """(row, arc, radius): the mean over each arc, from the angle `start`."""
    count = images.shape[-1] // 2
    arcs = int(np.clip(count, 64, 192))
    each = -(-3 * count // arcs)
    angles = start + 2 * torch.pi * (torch.arange(arcs * each) - (each - 1) / 2) / (arcs * each)
    points = torch.stack([angles.cos(), angles.sin()], 1)[:, None] * torch.linspace(0, 1, count + 1)[:, None]
    samples = grid_sample(torch.from_numpy(images)[None], points[None], align_corners=True)[0]
    return samples.unflatten(1, (arcs, each)).mean(2).numpy()


def _harmonics(polar: Floats) -> tuple[Floats, Floats]:
    """Of the slope along the radius, away from edges: the mean, and the terms in cos, sin, cos 2 and sin 2.

    They are (sharp or blurred, harmonic, row, radius). With them comes the slope that an edge all round may hide.
    """
    slopes = np.diff(polar)
    blurred = ndimage.gaussian_filter1d(slopes, BLUR, mode="nearest", truncate=3)
    usual = across_columns(np.median(np.abs(blurred), 1), 2 * SMALLEST - 7)
    steep = np.abs(blurred) > EDGE * usual[:, None]
    # An edge that runs round much of a circle would show through wherever noise lowers it.
    steep |= (steep.mean(1, keepdims=True) > ROUND) & (np.abs(blurred) > FAINT * usual[:, None])
    kept = ~ndimage.maximum_filter1d(steep, 5)
    angles = 2 * np.pi * np.arange(polar.shape[1]) / polar.shape[1]
    waves = np.array([angles**0, np.cos(angles), np.sin(angles), np.cos(2 * angles), np.sin(2 * angles)], np.float32)
    covered = np.maximum(waves**2 @ kept.astype(np.float32), SEEN * np.sum(waves**2, 1, keepdims=True))
    harmonics = np.stack([waves @ (each * kept) / covered for each in (slopes, blurred)]).swapaxes(1, 2)
    return harmonics, HIDDEN * usual * np.maximum(1 - kept.mean(1, np.float32) / SEEN, 0)


def _odd_part(values: Floats, geometry: CircularGeometry, places: Doubles, count: int) -> tuple[Doubles, ...]:
    """Over a full turn, any object's mean is even. Also what an error of the axis would add, and where it is known."""
    order, angles = around_circle(geometry.angles)
    gaps, shares = np.diff(angles, append=angles[0] + 2 * np.pi), np.empty(len(order), np.float32)
    shares[order] = (gaps + np.roll(gaps, 1)) / (4 * np.pi)
    mean, radius = np.tensordot(shares, values, 1), np.arange(count)
    right, left = (_sampled(mean, np.interp(side * radius, places, range(len(places)))) for side in (1, -1))
    known = np.clip((min(-places[0], places[-1]) - radius) / 4, 0, 1)
    odd, slope = (right - left) / 2 * known, np.gradient(right + left, axis=1) / 2 * known
    return odd, AXIS_ERROR * slope, known


def _band(profiles: Doubles, window: Doubles, parity: int) -> Doubles:
    """Filtered, after mirroring them about the axis with this sign."""
    mirrored = np.concatenate([profiles, parity * profiles[..., -2:0:-1]], -1)
    return fft.irfft(fft.rfft(mirrored) * window)[..., : profiles.shape[-1]]


def _local(power: Doubles, reach: float) -> Doubles:
    frequency = np.linspace(0, np.pi, power.shape[-1])
    return np.maximum(_band(power, np.exp(-((reach * frequency) ** 2) / 2), 1), 0)


def _sampled(profiles: Doubles | Floats, places: Doubles) -> Doubles:
    return np.stack([ndimage.map_coordinates(each, [places], mode="nearest") for each in profiles])
