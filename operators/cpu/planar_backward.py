"""Backprojection in a plane: a patch of LANES voxels, 4 wide, steps through the views.

A patch is compact, so that voxels up to 2.2 pixels wide share a window at any angle. Each pass takes one tap on either
side of a voxel's image, the next pass the two beyond them. Positions are counted from the image of a tile's middle,
which is found in float64, so they are as precise on a wide detector as on a narrow one.
"""

from typing import Any

import numpy as np

from operators.cpu.planar_taps import (
    MAX_SHIFT,
    PAD,
    STACK,
    STEPS,
    Taps,
    add_tap,
    finish,
    inline,
    kernel,
    place_windows,
    sample,
)
from pnp_runtime.vectors import LANES, element, floor, fma, iota, load, maximum, scratch, splat, store, to_int

TILE = 32
_WIDE, _HIGH = 4, LANES // 4  # a patch

# Rows of the frame, which has STEPS views. The numerator and the depth each have a change per x, a change per y, a
# value at the tile's middle, a value at the patch's first voxel, and (STEPS, LANES) changes from there to each lane.
_PER_X, _PER_Y, _AT_TILE, _AT_PATCH, _TO_LANES = (row * STEPS for row in range(5))
_NUMERATOR, _DEPTH = 0, (4 + LANES) * STEPS
_BEHIND, _WINDOW, _FRAME = (2 * _DEPTH + row * STEPS for row in range(3))
_SUMS, _TAPS = TILE * TILE * STACK, 2 * STEPS * LANES


@kernel
def backproject_tiles(
    first: int, stop: int, source: np.ndarray, maps: np.ndarray, sharpness: Any, power: Any, out: np.ndarray
) -> None:
    """Fill tiles `first` to `stop` of `out`, which is (slice, y, x), from lines that are views.

    `sharpness` is the inverse half-width of Joseph's hat in columns at unit depth: by view for parallel beam, and laid
    out like one slice for fan beam. None interpolates linearly, and divides by `depth ** power`. Parallel beam has the
    power None.
    """
    taps = Taps(scratch(STEPS, np.int32), scratch(_TAPS, np.int32), scratch(_TAPS, np.float32))
    sums, frame, origins = scratch(_SUMS, np.float32), scratch(_FRAME, np.float32), scratch(STEPS, np.int32)
    depth, across = 1 if source.ndim == 2 else STACK, -(-out.shape[2] // TILE)
    for tile in range(first, stop):
        top, left = tile // across * TILE, tile % across * TILE
        rows, columns = min(TILE, out.shape[1] - top), min(TILE, out.shape[2] - left)
        half_y, half_x = (rows - 1) / 2, (columns - 1) / 2
        for at in range(TILE * TILE * depth):
            sums[at] = 0
        for view in range(0, len(source), STEPS):
            count, passes, narrow = min(STEPS, len(source) - view), 0, True
            for step in range(count):
                reach, extent, fits = _frame(maps, view, step, left, top, half_x, half_y, power, frame, origins)
                if sharpness is None:
                    reach = 1.0
                if -extent - reach < origins[step] < source.shape[1] - 2 * PAD + extent + reach:
                    passes, narrow = max(passes, int(np.ceil(reach * (1 - 1e-7)))), narrow and fits
            narrow = narrow and passes <= MAX_SHIFT
            for shift in range(passes):
                for y in range(0, rows, _HIGH):
                    for x in range(0, columns, _WIDE):
                        patch = y // _HIGH * (TILE // _WIDE) + x // _WIDE
                        _locate(frame, origins, x - half_x, y - half_y, power, taps, source.shape[1], narrow)
                        if narrow:
                            total = _sweep(source, view, count, shift, frame, sharpness, power, taps, True)
                        else:
                            total = _sweep(source, view, count, shift, frame, sharpness, power, taps, False)
                        finish(total, source, (view, view), taps, count, sums, patch)
        for y in range(rows):
            for plane in range(len(out)):
                for x in range(columns):
                    patch = y // _HIGH * (TILE // _WIDE) + x // _WIDE
                    out[plane, top + y, left + x] = sums[
                        (patch * LANES + y % _HIGH * _WIDE + x % _WIDE) * depth + plane
                    ]


@inline
def _frame(
    maps: np.ndarray,
    view: int,
    step: int,
    left: int,
    top: int,
    half_x: float,
    half_y: float,
    power: Any,
    frame: np.ndarray,
    origins: np.ndarray,
) -> tuple[float, float, bool]:
    """Enter a view in the frame. In columns, bound a voxel's and the tile's half-width; say if a patch is narrow."""
    view, x, y = view + step, left + half_x, top + half_y
    depth_x, depth_y, depth = 0.0, 0.0, 1.0
    if power is not None:
        depth_x, depth_y = maps[view, 3], maps[view, 4]
        depth = depth_x * x + depth_y * y + maps[view, 5]
        _enter(frame, _DEPTH, step, depth_x, depth_y, depth)
    numerator = maps[view, 0] * x + maps[view, 1] * y + maps[view, 2]
    origin = np.floor(numerator / depth)
    per_x, per_y, numerator = (
        maps[view, 0] - origin * depth_x,
        maps[view, 1] - origin * depth_y,
        numerator - origin * depth,
    )
    _enter(frame, _NUMERATOR, step, per_x, per_y, numerator)
    origins[step] = min(max(origin, -1e9), 1e9)

    depth_x, depth_y = abs(depth_x), abs(depth_y)
    nearest = depth - depth_x * half_x - depth_y * half_y
    closeness = 1 / nearest
    extent = (abs(per_x) * half_x + abs(per_y) * half_y + numerator) * closeness
    bend_x, bend_y = (extent * depth_x, extent * depth_y) if power is not None else (0.0, 0.0)
    behind = ((_WIDE - 1) * max(bend_x - per_x, 0.0) + (_HIGH - 1) * max(bend_y - per_y, 0.0)) * closeness + 0.001
    ahead = ((_WIDE - 1) * max(bend_x + per_x, 0.0) + (_HIGH - 1) * max(bend_y + per_y, 0.0)) * closeness + 0.001
    frame[_BEHIND + step] = min(behind, LANES)
    reach = max(abs(per_x) + bend_x, abs(per_y) + bend_y)
    if power is not None:  # the second bound holds for all the detector's rays, and is the tighter beside the source
        reach = min(reach / (nearest - max(depth_x, depth_y)), maps[view, 6] * closeness)
    return reach, extent, behind + ahead < LANES - 1


@inline
def _enter(frame: np.ndarray, part: int, step: int, per_x: float, per_y: float, middle: float) -> None:
    frame[part + _PER_X + step], frame[part + _PER_Y + step], frame[part + _AT_TILE + step] = per_x, per_y, middle
    y = floor(iota() / _WIDE)
    store(frame, part + _TO_LANES + step * LANES, fma(iota() - y * _WIDE, per_x, y * per_y))


@inline
def _locate(
    frame: np.ndarray, origins: np.ndarray, x: float, y: float, power: Any, taps: Taps, width: int, narrow: bool
) -> None:
    """Place the windows of the patch that begins (x, y) voxels from the tile's middle."""
    for step in range(0, STEPS, LANES):
        numerator = position = _at_patch(frame, _NUMERATOR + step, x, y)
        if power is not None:
            depth = _at_patch(frame, _DEPTH + step, x, y)
            store(frame, _DEPTH + _AT_PATCH + step, depth)
            position = numerator / depth
        window = floor(position - load(frame, _BEHIND + step))
        if power is None:
            numerator -= window
        else:
            store(frame, _WINDOW + step, window)
        store(frame, _NUMERATOR + _AT_PATCH + step, numerator)
        place_windows(taps, step, to_int(window) + load(origins, step), width, narrow)


@inline
def _at_patch(frame: np.ndarray, at: int, x: float, y: float) -> Any:
    return fma(load(frame, at + _PER_X), x, fma(load(frame, at + _PER_Y), y, load(frame, at + _AT_TILE)))


@inline
def _at_lanes(frame: np.ndarray, part: int, step: int) -> Any:
    return load(frame, part + _TO_LANES + step * LANES) + element(frame, part + _AT_PATCH + step)


@inline
def _sweep(
    source: np.ndarray,
    view: int,
    count: int,
    shift: int,
    frame: np.ndarray,
    sharpness: Any,
    power: Any,
    taps: Taps,
    narrow: bool,
) -> Any:
    """One pass over `count` views, with the taps that lie `shift` columns beyond the nearest two."""
    lefts = rights = splat(0.0)
    for step in range(count):
        position = _at_lanes(frame, _NUMERATOR, step)
        if power is not None:
            depth = _at_lanes(frame, _DEPTH, step)
            closeness = 1.0 / depth
            position = fma(position, closeness, -element(frame, _WINDOW + step))
        whole = floor(position)
        index, fraction = to_int(whole), position - whole
        if sharpness is None:
            left, right = 1.0 - fraction, fraction
            if power is not None:
                gain = closeness * closeness if power == 2 else closeness
                left, right = left * gain, right * gain
        else:
            left, right = -shift - fraction, fraction - (shift + 1)
            if power is None:
                left_slope = right_slope = splat(element(sharpness, view + step))
            else:
                left_slope = depth * sample(sharpness, view, taps, step, index, -shift, narrow)
                right_slope = depth * sample(sharpness, view, taps, step, index, shift + 1, narrow)
            left, right = maximum(fma(left, left_slope, 1.0), 0.0), maximum(fma(right, right_slope, 1.0), 0.0)
        lefts = add_tap(lefts, source, view, taps, 2 * step, index, -shift, left, narrow)
        rights = add_tap(rights, source, view, taps, 2 * step + 1, index, shift + 1, right, narrow)
    return lefts + rights
