"""Fit the curve that undoes beam hardening. Like a real spectrum's, it rises ever more steeply, and its bend fades."""

import numpy as np
from scipy import ndimage, optimize

from operators.geometry import CircularGeometry, ConeBeam
from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.disc import ROUND, fit_disc, fit_material
from pnp.preprocess.opposites import Sinogram
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.region import ARC, around_circle
from pnp.preprocess.sinograms import coarse, in_air, slices
from pnp_runtime.arrays import Doubles, Floats

# The curve is t plus a share of each of these, as coefficients of t, t^2 and t^3. The thickest ray has t = 1.
BENDS = np.array([[0, 1, 0], [0, 1.5, -0.5]])
LEAST, MOST = 0.03, 2.0  # what a curve may add to the thickest ray; less cups a slice by under 2%
SECTORS = 36
PROOF = 0.9  # the share of the views' disagreement about the mass that the curve must explain
SHAPED = 0.004  # how much a bend must change the mass from view to view; a round object proves nothing
LEVEL_BAND = 0.02  # radians from the source's plane, beyond which a cone's rows don't keep their mass
NOISY = 2.5  # times its median slope; noise is seldom steeper
WIDTH = 256  # of the slice that is flattened
EDGE = 0.012  # of the material's value, for each voxel; a steeper change parts two materials


def fit_hardening(this: Preprocessor, values: Floats) -> Calibration:
    calibration, config, geometry = this.calibration, this.config, this.region.geometry
    asked = config.beam_hardening == "auto"
    if calibration.scan_type != "absorption" or not (asked or (config.beam_hardening is None and not config.paganin)):
        return calibration
    shares, lines = None, values.mean(1)
    if min(lines.shape) >= 32 and in_air(lines) and np.ptp(around_circle(geometry.angles)[1]) >= ARC:
        top = float(np.quantile(lines, 0.999))
        powers = np.stack([lines / top, *(np.mean((values.clip(0) / top) ** each, 1) for each in (2, 3))], 1)
        terms = np.array([[1, 0, 0], *BENDS], np.float32) @ powers
        height = np.abs(geometry.row_positions()[calibration.band]).min()
        if not isinstance(geometry, ConeBeam) or height < LEVEL_BAND * geometry.source_to_detector:
            shares, wording = most_consistent(terms, geometry), "The views agree on the object's mass only if"
        if asked and shares is None:
            shares, wording = flattest(terms, geometry), "The materials are uniform only if"
    elif asked and (disc := fit_disc(lines, geometry)) and disc.miss < ROUND * disc.radius:
        top, even = float(np.quantile(lines, 0.999)), np.full(len(BENDS), 1 / len(BENDS))
        bend = top * np.polynomial.polynomial.polyval(lines.clip(0) / top, [0, *(even @ BENDS)])
        shares, wording = even * fit_material(lines, geometry, disc, bend)[1], "The disc's rim is uniform only if"
    elif asked:
        wording = "Beam hardening was not corrected: that needs air beside the object, and half a turn or a round one."
        return calibration.updated(Finding("no-hardening", wording))
    if shares is None or not LEAST < shares.sum() < MOST:
        return calibration.updated(
            *[Finding("no-hardening", "No curve of beam hardening makes the slice flatter.")] * asked
        )
    curve = (shares @ BENDS + [1, 0, 0]) / top ** np.arange(3)
    wording += " the beam hardens, so that the thickest rays read {low:.0%} low."
    finding = Finding("hardening", wording, {"low": float(1 - 1 / (1 + shares.sum()))})
    return calibration.updated(finding, hardening=tuple(float(f"{each:.5g}") for each in curve))


def most_consistent(terms: Floats, geometry: CircularGeometry) -> Doubles | None:
    """The shares of the (view, term, column) terms after the first that give each view the same mass, if any do."""
    masses = []
    for lines in terms.swapaxes(0, 1):
        sinogram = Sinogram.of(lines, geometry)
        angles, views = sinogram.whole_views(geometry.center)
        masses.append((views * np.cos(sinogram.fan_angles(geometry.center))).sum(1, dtype=np.float64))
        if len(masses) == 1:
            ends = max(views.shape[1] // 100, 2)
            air = views[:, :ends].mean(1) + views[:, -ends:].mean(1)
    if len(angles) < SECTORS:
        return None
    table = np.stack([*masses, angles**0, angles, air], 1)
    sums, others = np.hsplit(np.array([each.mean(0) for each in np.array_split(table, SECTORS)]), [len(masses)])
    changes = sums - others @ np.linalg.lstsq(others, sums)[0]  # what a drifting beam can't explain
    if changes[:, 1].std() < SHAPED * sums[:, 1].mean():
        return None
    shares, left = _shares(changes)
    return shares if left < 1 - PROOF and LEAST < shares.sum() < MOST else None


def flattest(terms: Floats, geometry: CircularGeometry) -> Doubles | None:
    """The shares that make the slice most nearly constant between its edges."""
    binned, small = coarse(terms, geometry, WIDTH)
    size = binned.shape[-1]
    images = ndimage.gaussian_filter(slices(binned, small, size).astype(np.float64), 1, axes=(1, 2))
    along = np.arange(size) - (size - 1) / 2
    seen = np.hypot(along[:, None], along) < 0.96 * min(small.center, size - 1 - small.center)
    level = np.sum(images[0, seen] ** 2) / np.abs(images[0, seen]).sum()
    material = seen & (images[0] > 0.2 * level)
    if not material.any():
        return None
    level, gains = np.median(images[0, material]), images[:, material].mean(1) / images[0, material].mean()
    # A step's slope falls with the blur, and the noise's with its square. Blur until the faintest edge stands out.
    noise = NOISY * _noise_slope(binned[:, :1], small)
    blur = float(np.clip(noise / (EDGE * level), 1, max(size / 50, 1)))
    images = ndimage.gaussian_filter(images, np.sqrt(blur**2 - 1), axes=(1, 2))
    images[1:] -= gains[1:, None, None] * images[0]  # so a bend changes the shape, and not the level
    mix = np.zeros(len(BENDS))
    for _ in range(4):  # the cupping itself hides some of the rim at first
        steepness = np.hypot(*np.gradient(images[0] + np.tensordot(mix, images[1:], 1)))
        edges = steepness > max(EDGE * level / blur**0.5, noise / blur**2)
        labels, count = ndimage.label(seen & ~ndimage.binary_dilation(edges))
        if not count:
            return None
        inside, regions = images[:, labels > 0], labels[labels > 0] - 1
        mix, _ = _shares(
            np.stack([each - (np.bincount(regions, each) / np.bincount(regions))[regions] for each in inside], 1)
        )
    linear = 1 - mix @ gains[1:]
    return mix / linear if linear > 0 else None


def _noise_slope(lines: Floats, geometry: CircularGeometry) -> float:
    """The median slope that their noise alone gives a slice that is blurred by a voxel."""
    bumps = np.diff(lines, 2, axis=0)[lines[1:-1] >= 0.3 * lines[1:-1].max()]
    noise = np.random.default_rng(0).normal(0, 0.6 * np.median(np.abs(bumps)), lines.shape).astype(np.float32)
    image = ndimage.gaussian_filter(slices(noise, geometry, lines.shape[2] // 2)[0], 1)
    return float(np.median(np.hypot(*np.gradient(image))))


def _shares(changes: Doubles) -> tuple[Doubles, float]:
    """The nonnegative mix of the other columns that best cancels the first, and the share of its square that is left.

    The bends are much alike, so they are mixed evenly as far as the misfit allows.
    """
    first, bends = changes[:, 0], changes[:, 1:]
    shares, misfit = optimize.nnls(bends, -first)
    evenness = misfit / (3 * shares.sum() + 1e-12) * np.array([[1, -1]])
    shares = optimize.nnls(np.r_[bends, evenness], np.r_[-first, 0])[0]
    return shares, float(np.sum((first + bends @ shares) ** 2) / (first @ first + 1e-300))
