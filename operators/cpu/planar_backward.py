"""Backprojection in a plane: a patch of LANES voxels, 4 wide, steps through the views.

A patch is compact, so that voxels up to 2.2 pixels wide share a window at any angle. From each view a voxel takes the
columns nearest its image, as many as it can touch. Positions are counted from the image of a tile's middle, which is
found in float64, so they are as precise on a wide detector as on a narrow one.
"""

from typing import Any

import numpy as np

from operators.cpu.planar_taps import (
    LISTED,
    PAD,
    STACK,
    STEPS,
    Taps,
    add_tap,
    count_windows,
    finish,
    place_windows,
    sample,
)
from pnp_runtime.kernels import inline, kernel
from pnp_runtime.vectors import (
    LANES,
    element,
    floor,
    fma,
    iota,
    load,
    maximum,
    permute,
    prefetch,
    scratch,
    splat,
    store,
    to_int,
)

TILE = 32
_WIDE, _HIGH = 4, LANES // 4  # a patch

# Rows of the frame, which has STEPS views. The numerator and the depth each have a change per x, a change per y, a
# value at the tile's middle, a value at the patch's first voxel, and (STEPS, LANES) changes from there to each lane.
_PER_X, _PER_Y, _AT_TILE, _AT_PATCH, _TO_LANES = (row * STEPS for row in range(5))
_NUMERATOR, _DEPTH = 0, (4 + LANES) * STEPS
# Then how far a patch's image reaches behind its first voxel's, and what turns a fan's position into one in the window.
_BEHIND, _WINDOW, _FRAME = (2 * _DEPTH + row * STEPS for row in range(3))
_FETCHED = 48  # columns of a view that a stack prefetches: a tile's diagonal, where voxels are as wide as pixels
_SHARE = _FETCHED * STEPS * LANES // TILE**2  # of those, for each patch
_SUMS, _TAPS = TILE * TILE * STACK, LISTED * STEPS * LANES


@kernel
def backproject_tiles(
    first: int, stop: int, source: np.ndarray, maps: np.ndarray, half_widths: Any, fan: Any, out: np.ndarray
) -> None:
    """Fill tiles `first` to `stop` of `out`, which is (slice, y, x), from lines that are views.

    A tap `d` columns from a voxel's image weighs `max(0, half_width - depth * d)`. `half_widths` has one for each view
    of a parallel beam, and is laid out like one slice for a fan. With None in its place the taps interpolate linearly,
    over the depth squared. `fan` is True, or None in parallel beam, which is then compiled without any depth.
    """
    taps = Taps(scratch(STEPS, np.int32), scratch(_TAPS, np.int32), scratch(_TAPS, np.float32))
    sums, frame, origins = scratch(_SUMS, np.float32), scratch(_FRAME, np.float32), scratch(STEPS, np.int32)
    ahead = scratch(STEPS, np.int64)
    depth, across = 1 if source.ndim == 2 else source.shape[-1], -(-out.shape[2] // TILE)
    high = 2 * _HIGH if fan is None and source.ndim == 2 and _fit_in_pairs(maps, half_widths) else _HIGH
    for tile in range(first, stop):
        top, left = tile // across * TILE, tile % across * TILE
        rows, columns = min(TILE, out.shape[1] - top), min(TILE, out.shape[2] - left)
        half_y, half_x = (rows - 1) / 2, (columns - 1) / 2
        for at in range(TILE * TILE * depth):
            sums[at] = 0
        for view in range(0, len(source), STEPS):
            count, touched, widest = min(STEPS, len(source) - view), 0, 0.0
            for step in range(count):
                reach, extent, spread = _frame(maps, view, step, left, top, half_x, half_y, high, fan, frame, origins)
                widest = max(widest, spread)  # of all the views: one that misses the detector is swept too
                if source.ndim == 3:
                    ahead[step] = _look_ahead(source, maps, view + STEPS + step, left + half_x, top + half_y)
                if half_widths is None:
                    reach = 1.0
                if -extent - reach < origins[step] < source.shape[1] - 2 * PAD + extent + reach:
                    touched = max(touched, 2, int(np.ceil(2 * reach - 1e-7)))
            windows, lead = count_windows(widest, touched), touched / 2 - 1
            for begin in range(0, touched, LISTED):
                end = min(begin + LISTED, touched)
                for x in range(0, columns, _WIDE):
                    for y in range(0, rows, high):  # the shorter stride, so most samples are still in the cache
                        _locate(frame, origins, x - half_x, y - half_y, lead, fan, taps, source.shape[1], windows)
                        patch = y // _HIGH * (TILE // _WIDE) + x // _WIDE
                        if fan is None and source.ndim == 2 and high > _HIGH:
                            _sweep_pair(source, view, count, frame, half_widths, taps, sums, patch)
                            continue
                        views = (source, view, count, frame, half_widths, fan, taps)
                        # The usual cases are compiled apart: a tuple's loop is unrolled, and the windows' tests vanish.
                        if windows == 1 and touched == 2:
                            total = _sweep(*views, (0, 1), 0.0, 1)
                        elif half_widths is not None and source.ndim == 2 and windows == 1 and touched == 3:
                            total = _sweep(*views, (0, 1, 2), 0.5, 1)
                        elif half_widths is not None and source.ndim == 2 and windows == 1 and touched == 4:
                            total = _sweep(*views, (0, 1, 2, 3), 1.0, 1)
                        else:
                            total = _sweep(*views, range(begin, end), lead - begin, windows)
                        if source.ndim == 3:
                            for line in range(_SHARE):
                                prefetch(source, ahead[patch % STEPS] + patch // STEPS * _SHARE * depth + line * STACK)
                        finish(total, source, (view, view), taps, count * (end - begin), sums, patch)
        for y in range(rows):
            for plane in range(len(out)):
                for x in range(columns):
                    patch = y // _HIGH * (TILE // _WIDE) + x // _WIDE
                    voxel = patch * LANES + y % _HIGH * _WIDE + x % _WIDE
                    out[plane, top + y, left + x] = sums[voxel * depth + plane]


@inline
def _frame(
    maps: np.ndarray,
    view: int,
    step: int,
    left: int,
    top: int,
    half_x: float,
    half_y: float,
    high: int,
    fan: Any,
    frame: np.ndarray,
    origins: np.ndarray,
) -> tuple[float, float, float]:
    """Enter a view in the frame. Bound, in columns, the half-widths of a voxel and the tile, and a patch's width."""
    view, x, y = view + step, left + half_x, top + half_y
    depth_x, depth_y, depth = 0.0, 0.0, 1.0
    if fan is not None:
        depth_x, depth_y = maps[view, 3], maps[view, 4]
        depth = depth_x * x + depth_y * y + maps[view, 5]
        _enter(frame, _DEPTH, step, depth_x, depth_y, depth)
    numerator = maps[view, 0] * x + maps[view, 1] * y + maps[view, 2]
    origin = np.floor(numerator / depth)
    per_x, per_y = maps[view, 0] - origin * depth_x, maps[view, 1] - origin * depth_y
    numerator -= origin * depth
    _enter(frame, _NUMERATOR, step, per_x, per_y, numerator)
    origins[step] = min(max(origin, -1e9), 1e9)

    depth_x, depth_y = abs(depth_x), abs(depth_y)
    nearest = depth - depth_x * half_x - depth_y * half_y
    closeness = 1 / nearest
    extent = (abs(per_x) * half_x + abs(per_y) * half_y + numerator) * closeness
    bend_x, bend_y = (extent * depth_x, extent * depth_y) if fan is not None else (0.0, 0.0)
    behind = ((_WIDE - 1) * max(bend_x - per_x, 0.0) + (high - 1) * max(bend_y - per_y, 0.0)) * closeness + 0.001
    ahead = ((_WIDE - 1) * max(bend_x + per_x, 0.0) + (high - 1) * max(bend_y + per_y, 0.0)) * closeness + 0.001
    frame[_BEHIND + step] = min(behind, PAD)
    reach = max(abs(per_x) + bend_x, abs(per_y) + bend_y)
    if fan is not None:  # the second bound holds for all the detector's rays, and is the tighter beside the source
        reach = min(reach / (nearest - max(depth_x, depth_y)), maps[view, 6] * closeness)
    return reach, extent, behind + ahead


@inline
def _look_ahead(source: np.ndarray, maps: np.ndarray, view: int, x: float, y: float) -> int:
    """Where in a stack the columns to prefetch begin, for the tile about (x, y) in `view`."""
    view = min(view, len(source) - 1)
    depth = maps[view, 3] * x + maps[view, 4] * y + maps[view, 5]
    first = PAD + int((maps[view, 0] * x + maps[view, 1] * y + maps[view, 2]) / depth) - _FETCHED // 2
    return (view * source.shape[1] + min(max(first, 0), source.shape[1] - _FETCHED - _SHARE)) * source.shape[2]


@inline
def _enter(frame: np.ndarray, part: int, step: int, per_x: float, per_y: float, middle: float) -> None:
    frame[part + _PER_X + step], frame[part + _PER_Y + step], frame[part + _AT_TILE + step] = per_x, per_y, middle
    y = floor(iota() / _WIDE)
    store(frame, part + _TO_LANES + step * LANES, fma(iota() - y * _WIDE, per_x, y * per_y))


@inline
def _locate(
    frame: np.ndarray,
    origins: np.ndarray,
    x: float,
    y: float,
    lead: float,
    fan: Any,
    taps: Taps,
    width: int,
    windows: int,
) -> None:
    """Place the windows of the patch that begins (x, y) voxels from the tile's middle, `lead` columns early."""
    for step in range(0, STEPS, LANES):
        numerator = position = _at_patch(frame, _NUMERATOR + step, x, y)
        if fan is not None:
            depth = _at_patch(frame, _DEPTH + step, x, y)
            store(frame, _DEPTH + _AT_PATCH + step, depth)
            position = numerator / depth
        window = floor(position - load(frame, _BEHIND + step) - lead)
        if fan is None:
            numerator -= window + lead
        else:
            store(frame, _WINDOW + step, -window - lead)
        store(frame, _NUMERATOR + _AT_PATCH + step, numerator)
        place_windows(taps, step, to_int(window) + load(origins, step), width, windows)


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
    frame: np.ndarray,
    half_widths: Any,
    fan: Any,
    taps: Taps,
    shifts: Any,
    lead: float,
    windows: int,
) -> Any:
    """Take consecutive taps from `count` views. The first lies `lead` to `lead + 1` columns before a voxel's image."""
    total = other = splat(0.0)  # two sums in turn, so that a tap need not wait for the one before
    slot = 0
    for step in range(count):
        position = _at_lanes(frame, _NUMERATOR, step)
        depth = gain = splat(1.0)
        if fan is not None:
            depth = _at_lanes(frame, _DEPTH, step)
            closeness = 1.0 / depth
            position = fma(position, closeness, element(frame, _WINDOW + step))
            gain = closeness * closeness
        whole = floor(position)
        index, fraction = to_int(whole), position - whole
        offset = fraction - (0.0 - lead)  # unlike an addition, this vanishes for a lead of zero
        for tap in shifts:
            if half_widths is None:
                weight = gain * (fraction if tap else 1.0 - fraction)
            else:
                if fan is None:
                    weight = element(half_widths, view + step) - abs(offset)
                else:
                    weight = fma(-depth, abs(offset), sample(half_widths, view, taps, step, index, tap, windows))
                weight = maximum(weight, 0.0)
                offset -= 1.0
            total, other = other, add_tap(total, source, view, taps, slot, step, index, tap, weight, windows)
            slot += 1
    return total + other


@inline
def _fit_in_pairs(maps: np.ndarray, half_widths: Any) -> bool:
    """Whether, in parallel beam, a patch and the one below it always share a window and take two taps."""
    for view in range(len(maps)):
        per_x, per_y = abs(maps[view, 0]), abs(maps[view, 1])
        if count_windows((_WIDE - 1) * per_x + (2 * _HIGH - 1) * per_y + 0.01, 2) != 1:
            return False
        if half_widths is not None and 2 * max(per_x, per_y) - 1e-7 > 2:
            return False
    return True


@inline
def _sweep_pair(
    source: np.ndarray, view: int, count: int, frame: np.ndarray, half_widths: Any, taps: Taps, sums: Any, patch: int
) -> None:
    """`_sweep` and `finish` for two such patches of one slice, which is faster since they share their loads."""
    upper = lower = (splat(0.0), splat(0.0))
    for step in range(count):
        start, position = view * source.shape[1] + element(taps.starts, step), _at_lanes(frame, _NUMERATOR, step)
        shared = (load(source, start), load(source, start + 1), half_widths, view + step)
        upper = _two_taps(upper, position, *shared)
        lower = _two_taps(lower, fma(splat(element(frame, _NUMERATOR + _PER_Y + step)), _HIGH, position), *shared)
    for at, (total, other) in ((patch * LANES, upper), ((patch + TILE // _WIDE) * LANES, lower)):
        store(sums, at, load(sums, at) + total + other)


@inline
def _two_taps(totals: Any, position: Any, window: Any, shifted: Any, half_widths: Any, view: int) -> Any:
    whole = floor(position)
    index, after = to_int(whole), position - whole
    before = 1.0 - after
    if half_widths is not None:
        narrowing = 1.0 - splat(element(half_widths, view))
        before, after = maximum(before - narrowing, 0.0), maximum(after - narrowing, 0.0)
    return fma(before, permute(window, index), totals[0]), fma(after, permute(shifted, index), totals[1])
