"""How much each ray counts: the angle that its view covers, shared with any other ray along the same line."""

import numpy as np

from operators.geometry import CircularGeometry, DivergentBeam
from pnp_runtime.arrays import Doubles

SAME_ANGLE = 2e-5  # radians; repeats that went through float32 still match
WIDEST_BRIDGE = np.deg2rad(30)  # the views beside a wider gap would streak more than they fill it
FEATHER = np.deg2rad(30)  # over which the ends of a short scan fade
CENTRED = 1.5  # pixels; an axis this near the middle leaves too narrow a band of unpaired columns to fade into


def ray_weights(geometry: CircularGeometry) -> Doubles:
    """(view, column) or (view, 1), in radians. Over the rays through any point that is always seen, they sum to pi."""
    near, far = np.sort(_half_widths(geometry))
    centred = far - near <= 2 * CENTRED * geometry.pixel_size[1]
    # Opposite rays stand in for a gap better than its neighbours do, but a displaced detector has few of them.
    covered, start, arc = _cover(geometry.angles, 2 * np.pi, bridge=0 if near > 0.8 * far else WIDEST_BRIDGE)
    if not geometry.divergent and (centred or arc < np.pi + 2 * covered.max()):
        covered, _, arc = _cover(geometry.angles, np.pi, bridge=WIDEST_BRIDGE)
        return covered[:, None] * np.pi / arc
    if centred and arc == 2 * np.pi:
        return covered[:, None] / 2

    # Each line is seen by a ray and perhaps by its opposite. They share it by how far each is from an end of the data,
    # which gives smooth short-scan weights, offset-detector weights, or both at once.
    across = geometry.column_positions()[None]
    own = opposite = np.ones(1)
    if not centred:
        own, opposite = _column_trust(geometry, across), _column_trust(geometry, -across)
    if arc < 2 * np.pi:
        fan = np.arctan(across / geometry.source_to_detector) if isinstance(geometry, DivergentBeam) else 0
        turned = geometry.angles[:, None] - start
        own = own * _fade(turned % (2 * np.pi), arc, FEATHER)
        opposite = opposite * _fade((turned + np.pi - 2 * fan) % (2 * np.pi), arc, FEATHER)
    return covered[:, None] * own / (own + opposite) * np.pi / min(arc, np.pi)


def _cover(angles: Doubles, period: float, bridge: float) -> tuple[Doubles, float, float]:
    """The angle that each view covers, and the start and length of the arc that they cover together.

    Neighbours share each gap, but for one that stands out and is wider than `bridge`: there the arc ends.
    """
    folded = (angles - angles[0] + SAME_ANGLE) % period + angles[0] - SAME_ANGLE
    order = np.argsort(folded)
    is_new = np.diff(folded[order], prepend=-np.inf) > SAME_ANGLE
    distinct, direction = folded[order][is_new], np.empty_like(order)
    direction[order] = np.cumsum(is_new) - 1
    gaps = np.diff(distinct, append=distinct[0] + period)  # after each direction
    widest, start, arc = gaps.argmax(), 0.0, period
    others = np.delete(gaps, widest)
    if others.size and gaps[widest] > max(bridge, 2.5 * others.max()):
        step = np.median(others)
        start, arc = distinct[widest] + gaps[widest] - step / 2, period - gaps[widest] + step
        gaps[widest] = step
    return ((gaps + np.roll(gaps, 1)) / 2 / np.bincount(direction))[direction], start, arc


def _half_widths(geometry: CircularGeometry) -> Doubles:
    """From the axis's image to the detector's left and right edges, in mm."""
    return geometry.column_positions()[[0, -1]] * [-1, 1] + geometry.pixel_size[1] / 2


def _column_trust(geometry: CircularGeometry, across: Doubles) -> Doubles:
    left, right = _half_widths(geometry)
    feather = np.clip(2 * min(left, right), geometry.pixel_size[1], max((left + right) / 4, geometry.pixel_size[1]))
    return _fade(across + left, left + right, feather)


def _fade(position: Doubles, length: float, feather: float) -> Doubles:
    """0 outside (0, length), rising smoothly to 1 at `feather` inside either end."""
    return np.sin(np.pi / 2 * np.clip(np.minimum(position, length - position) / feather, 0, 1)) ** 2
