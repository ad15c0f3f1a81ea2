"""The disc that an object's outline shows, and the material that its rim shows. Neither needs more than a short arc."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from operators.geometry import CircularGeometry, DivergentBeam
from pnp.preprocess.sinograms import in_air
from pnp_runtime.arrays import Doubles, Floats

OUTLINE = 0.06  # of the thickest ray
ROUND = 0.01  # of the radius, by which a round outline may miss its circle
RIM = (0.15, 0.4)  # of the diameter; chords between these lengths are taken to be solid
SOLID = 2.5  # standard deviations; a ray that reads lower has met a hole


class Disc(NamedTuple):
    """In mm."""

    x: float
    y: float
    radius: float
    miss: float  # the farthest that the outline lies from this circle


def fit_disc(lines: Floats, geometry: CircularGeometry) -> Disc | None:
    """From (view, column) line integrals. None unless both sides of the outline are always in view."""
    if not in_air(lines):
        return None
    smooth, level, columns = ndimage.uniform_filter1d(lines, 3), OUTLINE * np.quantile(lines, 0.999), lines.shape[1]
    views, equations = np.arange(len(lines)), []
    for side, turned in ((-1, smooth), (1, smooth[:, ::-1])):
        first = np.argmax(ndimage.minimum_filter1d(turned, 3, origin=-1) > level, 1).clip(1)
        inside, outside = turned[views, first], turned[views, first - 1]
        place = first - np.clip((inside - level) / np.maximum(inside - outside, 1e-12), 0, 1)
        angle, distance = _rays(geometry, (columns - 1 - place if side > 0 else place)[:, None])
        equations.append(np.c_[np.cos(angle), np.sin(angle), np.full(len(lines), side), distance])
    *basis, distances = np.concatenate(equations).T
    fitted = np.linalg.lstsq(np.transpose(basis), distances)[0]
    x, y, radius = fitted.tolist()
    return Disc(x, y, radius, float(np.quantile(np.abs(distances - fitted @ basis), 0.99)))


def fit_material(lines: Floats, geometry: CircularGeometry, disc: Disc, bend: Doubles | None) -> tuple[float, float]:
    """A round object's coefficient, and the share of `bend` that makes its solid rays proportional to their chords.

    `bend` is what a curve may add to each of the `lines`. Holes only lower a ray, so the highest ones are solid.
    """
    angle, distance = _rays(geometry, np.arange(float(lines.shape[1])))
    apart = np.abs(distance - disc.x * np.cos(angle) - disc.y * np.sin(angle))
    lengths = np.sqrt(np.maximum(1 - (apart / disc.radius) ** 2, 0))
    some = np.flatnonzero(lengths > RIM[0])
    some = some[:: len(some) // 20_000 + 1]
    apart, lengths, seen = (each.ravel()[some] for each in (apart, lengths, lines))
    added = 0 * seen if bend is None else bend.ravel()[some]

    def misfit(guess: Doubles) -> Doubles:
        through, share, grown = guess
        return (seen + share * added) / through - np.sqrt(np.maximum(grown**2 - (apart / disc.radius) ** 2, 1e-6))

    solid = rim = lengths < RIM[1]
    guess = np.array([np.median(seen[rim] / lengths[rim]), 0.01, 1])
    for longest in np.r_[np.linspace(RIM[1] + 0.1, 1, 6), 1, 1]:
        bounds = ([0, 0, 1 - 3 * ROUND], [np.inf, np.inf, 1 + ROUND])
        guess = optimize.least_squares(lambda each, kept=solid: misfit(each)[kept], guess, bounds=bounds, max_nfev=20).x
        left = misfit(guess)
        solid = (lengths <= longest) & (left > -SOLID * left[rim].std())
    return float(guess[0] / (2 * disc.radius)), float(guess[1]) * (bend is not None)


def _rays(geometry: CircularGeometry, columns: Doubles) -> tuple[Doubles, Doubles]:
    """For each view and column, the direction of the ray's normal, and the ray's distance from the axis along it."""
    across = (columns - geometry.center) * geometry.pixel_size[1]
    if not isinstance(geometry, DivergentBeam):
        return geometry.angles[:, None] + 0 * across, across + 0 * geometry.angles[:, None]
    fan = np.arctan(across / geometry.source_to_detector) + 0 * geometry.angles[:, None]
    return geometry.angles[:, None] - fan, geometry.source_to_axis * np.sin(fan)
