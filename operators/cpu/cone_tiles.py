"""What the cone-beam kernels share: where a tile of voxel columns falls on the detector, and ramps along z.

A voxel column (all z at one y, x) has one depth in a view. So it meets the same few detector columns in every row, and
rows and slices are related by a linear ramp. Both kinds of column are laid out as contiguous lines with zeros between.
"""

from typing import Any, NamedTuple

import numpy as np

from pnp_runtime import vectors as simd
from pnp_runtime.kernels import inline, kernel
from pnp_runtime.vectors import LANES, element, floor, fma, iota, load, maximum, minimum, splat, store, to_float, to_int

SIDE = 8  # a tile is SIDE x SIDE voxel columns
AREA = SIDE * SIDE
GROUP = 2  # views that are planned together
PLANNED = GROUP * AREA
GAP = 2 * LANES  # zeros before and after each line: a vector that overlaps a line never reads beyond them
ONE = 2.0**32  # positions along z are 32.32 fixed point: exact to add, and as precise far out as near zero
_FARTHEST = 2**18  # position: beyond the most rows or slices that a scan may have
_SHIFT = 6.0 * _FARTHEST  # a float64 near this has exactly 32 bits of fraction

Tile = tuple[int, int, int, int]  # first y, first x, height, width


class Beam(NamedTuple):
    """The scan and the grid. Lengths are in mm, and x, y, z is the centre of the first voxel."""

    radius: float
    focal_columns: float  # source to detector, in column pitches
    focal_rows: float
    center: float
    center_row: float
    x: float
    y: float
    z: float
    size_x: float
    size_y: float
    size_z: float
    nx: int
    ny: int
    nz: int
    columns: int  # at least two
    rows: int
    stride: int  # from one detector column's line to the next


class Plan(NamedTuple):
    """What each voxel column of a tile does in each view of a group. Entry `member * AREA + column` is for one pair."""

    first: Any  # detector column
    weights: Any  # (tap, entry), for the detector columns from `first` on
    sweeps: Any  # (4, entry): the first vector, its position, the position to stop at, and the step
    depth: Any  # (column,), in the view that was planned last
    inverse: Any


def empty_plan(beam: Beam) -> Plan:
    weights, sweeps = np.empty((max(beam.columns, 4), PLANNED), np.float32), np.empty((4, PLANNED), np.int64)
    return Plan(np.empty(PLANNED, np.int32), weights, sweeps, np.empty(AREA), np.empty(AREA))


@inline
def tile_at(beam: Beam, index: int) -> Tile:
    across = (beam.nx + SIDE - 1) // SIDE
    y, x = index // across * SIDE, index % across * SIDE
    return y, x, min(SIDE, beam.ny - y), min(SIDE, beam.nx - x)


@inline
def depth_at(beam: Beam, cos: float, sin: float, y: int, x: int) -> float:
    """A voxel column's distance from the source, along the central ray."""
    return beam.radius - (beam.x + x * beam.size_x) * sin + (beam.y + y * beam.size_y) * cos


@inline
def image_at(beam: Beam, cos: float, sin: float, y: int, x: int) -> float:
    """Where a voxel column is seen, in detector columns from the axis."""
    across = (beam.x + x * beam.size_x) * cos + (beam.y + y * beam.size_y) * sin
    return beam.focal_columns * across / depth_at(beam, cos, sin, y, x)


@inline
def _images(beam: Beam, cos: float, sin: float, tile: Tile, start: int) -> tuple[int, Any, Any]:
    """A detector column near the tile's image; then, for LANES voxel columns, their images from there and their depths.

    Measuring from the tile keeps float32 precise on any detector. Voxel columns beyond the grid repeat its edge.
    """
    y, x, height, width = tile
    depth, image = depth_at(beam, cos, sin, y, x), image_at(beam, cos, sin, y, x)
    origin = min(max(int(image + beam.center), 0), beam.columns)
    index = iota() + start
    down = floor(index * (1 / SIDE))
    dx, dy = minimum(index - down * SIDE, width - 1) * beam.size_x, minimum(down, height - 1) * beam.size_y
    deeper = dy * cos - dx * sin
    depths = deeper + depth
    shift = ((dx * cos + dy * sin) * beam.focal_columns - deeper * image) / depths
    return origin, shift + (image + beam.center - origin), depths


@inline
def _reach(beam: Beam, cos: float, sin: float, columns: Any) -> Any:
    """Half the width of Joseph's hat on the detector, times the voxel's depth. `columns` count from the axis."""
    along_y = fma(columns, sin * beam.size_x, beam.focal_columns * cos * beam.size_x)
    along_x = fma(columns, cos * beam.size_y, -beam.focal_columns * sin * beam.size_y)
    return maximum(abs(along_y), abs(along_x))


@inline
def plan_joseph(beam: Beam, cos: float, sin: float, tile: Tile, plan: Plan, at: int) -> int:
    """Fill in `first` and `weights` from entry `at` on. Returns the number of taps: zero if unseen, else two or more.

    The weights are the hat of `operators.rays` times `_reach`, which saves a division: the caller scales each detector
    column by length / reach.
    """
    slope = max(beam.size_x * abs(sin), beam.size_y * abs(cos))  # how fast the reach can grow from column to column
    most = splat(0.0)
    for start in range(0, AREA, LANES):
        origin, image, depth = _images(beam, cos, sin, tile, start)
        half = _reach(beam, cos, sin, image + (origin - beam.center)) / maximum(depth - slope, 1e-6 * slope)
        low = minimum(maximum(floor(image - half) + 1, -origin), beam.columns - origin)
        most = maximum(most, minimum(floor(image + half), beam.columns - 1 - origin) - low + 1)
        store(plan.first, at + start, to_int(low) + origin)
    taps = 0
    for lane in range(LANES):
        taps = max(taps, int(most[lane]))
    taps += taps == 1
    for start in range(0, AREA, LANES):
        origin, image, depth = _images(beam, cos, sin, tile, start)
        low = to_float(minimum(load(plan.first, at + start), beam.columns - taps))
        store(plan.first, at + start, to_int(low))
        for tap in range(taps):
            hat = _reach(beam, cos, sin, low + (tap - beam.center)) - abs(low + (tap - origin) - image) * depth
            store(plan.weights, tap * PLANNED + at + start, maximum(hat, 0.0))
    return taps


@inline
def plan_linear(beam: Beam, cos: float, sin: float, tile: Tile, plan: Plan, at: int) -> None:
    """As `plan_joseph`, for FDK: the two columns around each voxel column's image, with the distance weight."""
    for start in range(0, AREA, LANES):
        origin, image, depth = _images(beam, cos, sin, tile, start)
        low = maximum(minimum(floor(image), beam.columns - 2 - origin), -origin)
        store(plan.first, at + start, to_int(low) + origin)
        nearness = beam.radius / depth
        for tap in range(2):
            hat = maximum(1.0 - abs(low + tap - image), 0.0) * nearness
            store(plan.weights, tap * PLANNED + at + start, hat * nearness)


@inline
def plan_depths(beam: Beam, cos: float, sin: float, tile: Tile, plan: Plan) -> None:
    y, x, height, width = tile
    corner, per_y, per_x = depth_at(beam, cos, sin, y, x), beam.size_y * cos, -beam.size_x * sin
    for column in range(AREA):
        down, along = min(float(column // SIDE), height - 1.0), min(float(column % SIDE), width - 1.0)
        plan.depth[column] = depth = corner + down * per_y + along * per_x
        plan.inverse[column] = 1 / depth


@inline
def plan_sweeps(zoom: Any, inverse: Any, line: Any, length: int, steps: int, vectors: int, plan: Plan, at: int) -> None:
    """Fill in `sweeps`, where target i reads a source line at `origin + zoom * (level + i * pitch)`.

    The targets come in `vectors` of `steps`. Those vectors that miss the source's `length` samples are left out.
    """
    origin, level, pitch = line
    sweeps, scale, top = plan.sweeps, 1 / (pitch * steps), level + (vectors - 0.5) * steps * pitch
    for column in range(AREA):
        entry, first = np.uintp(at + column), np.floor(((-1 - origin) * inverse[column] - level + pitch) * scale)
        first = min(max(first, 0.0), float(vectors))
        sweeps[0, entry] = _fixed(first / ONE)
        sweeps[1, entry] = _fixed(origin + zoom[column] * (level + first * (steps * pitch)))
        sweeps[2, entry] = _fixed(min(origin + zoom[column] * top, length))
        sweeps[3, entry] = _fixed(zoom[column] * pitch) + 1  # rounded up, so that no sweep runs a vector too far


@inline
def _fixed(value: float) -> Any:
    """`round(value * ONE)`, in a form that vectorises without AVX-512."""
    shifted = np.float64(min(max(value, -_FARTHEST), _FARTHEST) + _SHIFT)
    return shifted.view(np.int64) - np.float64(_SHIFT).view(np.int64)


@inline
def sweep_at(plan: Plan, at: int) -> tuple[int, int, int, int]:
    sweeps, entry = plan.sweeps, np.uintp(at)
    return sweeps[0, entry], sweeps[1, entry], sweeps[2, entry], sweeps[3, entry]


@inline
def weight_at(plan: Plan, at: int, tap: int) -> Any:
    return element(plan.weights, tap * PLANNED + at)


@inline
def ramp(position: int, step: int, lanes: Any) -> tuple[Any, Any, Any]:
    """The fixed-point positions `position + lanes * step`, as int32 vectors (whole, part, fraction).

    `whole` and `part` are the integer and the fraction of `lanes * step`. `fraction` is that of the sum: to advance,
    add to it and let it wrap. Fractions are stored less a half, so that signed comparisons order them.
    """
    part = to_int(lanes) * step + -(2**31)
    return to_int(fma(to_float(part), -1 / ONE, lanes * (1 / ONE) * step)), part, part + position


@inline
def indices(whole: Any, part: Any, fraction: Any) -> Any:
    """Each lane's integer position in a `ramp`, counted from the first lane's."""
    return whole + simd.where(fraction < part, splat(1), 0)


@inline
def accumulate(values: Any, at: int, vector: Any, weight: Any) -> None:
    store(values, at, fma(vector, weight, load(values, at)))


@kernel
def transpose(source: Any, start: int, stride: int, height: int, width: int, target: Any, to: int, pitch: int) -> None:
    """`target[to + j * pitch + i] = source[start + i * stride + j]` for i < height and j < width, on flat arrays."""
    rows, columns = height - height % LANES, width - width % LANES
    for band in range(0, columns, 2 * LANES):  # whole cache lines of the source
        for i in range(0, rows, LANES):
            for j in range(band, min(band + 2 * LANES, columns), LANES):
                simd.transpose(source, start + i * stride + j, stride, target, to + j * pitch + i, pitch)
    for i in range(height):
        for j in range(columns if i < rows else 0, width):
            target[to + j * pitch + i] = element(source, start + i * stride + j)
