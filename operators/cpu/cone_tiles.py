"""What the cone-beam kernels share: where a tile of voxel columns falls on the detector, and ramps along z.

A voxel column (all z at one y, x) has one depth in a view. So it meets the same few detector columns in every row, and
rows and slices are related by a linear ramp. The kernels keep both contiguous, in `lines` with zeros between them.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pnp_runtime.vectors import (
    LANES,
    element,
    floor,
    fma,
    iota,
    load,
    maximum,
    minimum,
    splat,
    store,
    to_float,
    to_int,
    where,
)
from pnp_runtime.vectors import transpose as transpose_block

SIDE = 8  # a tile is SIDE x SIDE voxel columns
AREA = SIDE * SIDE
GAP = 2 * LANES  # zeros before and after each line: a vector that overlaps a line never reads beyond them
ONE = 2.0**32  # positions along z are 32.32 fixed point: exact to add, and as precise far out as near zero

kernel = njit(nogil=True, cache=True, error_model="numpy")
helper = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)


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
    columns: int
    rows: int
    stride: int  # from one detector column's line to the next


@helper
def tile_at(beam: Beam, index: int) -> tuple[int, int, int, int]:
    """The first y and x, the height and the width of a tile."""
    across = (beam.nx + SIDE - 1) // SIDE
    y, x = index // across * SIDE, index % across * SIDE
    return y, x, min(SIDE, beam.ny - y), min(SIDE, beam.nx - x)


@helper
def depth_at(beam: Beam, cos: float, sin: float, y: int, x: int) -> float:
    """A voxel column's distance from the source, along the central ray."""
    return beam.radius - (beam.x + x * beam.size_x) * sin + (beam.y + y * beam.size_y) * cos


@helper
def most_rows_per_slice(beam: Beam, cos: float, sin: float, tile: Any) -> float:
    """The height of a slice's image at the tile's nearest corner, a little too high for rounding to matter."""
    y, x, height, width = tile
    nearest = depth_at(beam, cos, sin, y + (height - 1) * (cos < 0), x + (width - 1) * (sin > 0))
    return beam.size_z * beam.focal_rows / nearest * (1 + 1e-6)


@helper
def _images(beam: Beam, cos: float, sin: float, tile: Any, start: int) -> tuple[int, Any, Any]:
    """A detector column near the tile's image; then, for LANES voxel columns, their images from there and their depths.

    Measuring from the tile keeps float32 precise on any detector.
    """
    y, x, height, width = tile
    depth = depth_at(beam, cos, sin, y, x)
    image = beam.focal_columns * ((beam.x + x * beam.size_x) * cos + (beam.y + y * beam.size_y) * sin) / depth
    origin = min(max(int(image + beam.center), 0), beam.columns)
    index = iota() + start
    down = floor(index * (1 / SIDE))
    dx, dy = minimum(index - down * SIDE, width - 1) * beam.size_x, minimum(down, height - 1) * beam.size_y
    deeper = dy * cos - dx * sin
    depths = deeper + depth
    shift = ((dx * cos + dy * sin) * beam.focal_columns - deeper * image) / depths
    return origin, shift + (image + beam.center - origin), depths


@helper
def _reach(beam: Beam, cos: float, sin: float, columns: Any) -> Any:
    """Half the width of Joseph's hat on the detector, times the voxel's depth. `columns` count from the axis."""
    along_y = fma(columns, sin * beam.size_x, beam.focal_columns * cos * beam.size_x)
    along_x = fma(columns, cos * beam.size_y, -beam.focal_columns * sin * beam.size_y)
    return maximum(abs(along_y), abs(along_x))


@njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
def joseph_taps(beam: Beam, cos: float, sin: float, tile: Any, first: Any, weights: Any, at: int) -> int:
    """How many detector columns (taps) each voxel column of a tile meets; zero if none does.

    From `at` on, `first` gets the first of them and `weights[tap]` the weights. These are `operators.rays`'s hat times
    `_reach`, which saves a division: the caller scales each detector column by length / reach.
    """
    slope = max(beam.size_x * abs(sin), beam.size_y * abs(cos))  # how fast the reach can grow from column to column
    most = splat(0.0)
    for start in range(0, AREA, LANES):
        origin, image, depth = _images(beam, cos, sin, tile, start)
        half = _reach(beam, cos, sin, image + (origin - beam.center)) / maximum(depth - slope, 1e-6 * slope)
        low = minimum(maximum(floor(image - half) + 1, -origin), beam.columns - origin)
        most = maximum(most, minimum(floor(image + half), beam.columns - 1 - origin) - low + 1)
        store(first, at + start, to_int(low) + origin)
    taps = 0
    for lane in range(LANES):
        taps = max(taps, int(most[lane]))
    for start in range(0, AREA, LANES):
        origin, image, depth = _images(beam, cos, sin, tile, start)
        low = to_float(minimum(load(first, at + start), beam.columns - taps))
        store(first, at + start, to_int(low))
        for tap in range(taps):
            hat = _reach(beam, cos, sin, low + (tap - beam.center)) - abs(low + (tap - origin) - image) * depth
            store(weights, tap * len(first) + at + start, maximum(hat, 0.0))
    return taps


@helper
def linear_taps(beam: Beam, cos: float, sin: float, tile: Any, power: int, first: Any, weights: Any, at: int) -> None:
    """As `joseph_taps`, for FDK: the two columns around each voxel column's image, with the distance weight."""
    for start in range(0, AREA, LANES):
        origin, image, depth = _images(beam, cos, sin, tile, start)
        low = maximum(minimum(floor(image), beam.columns - 2 - origin), -origin)
        store(first, at + start, to_int(low) + origin)
        nearness = beam.radius / depth
        for tap in range(2):
            hat = maximum(1.0 - abs(low + tap - image), 0.0) * nearness * (tap < beam.columns)
            store(weights, tap * len(first) + at + start, hat * nearness if power == 2 else hat)


@helper
def ramp(position: int, step: int, lanes: Any) -> tuple[Any, Any, Any]:
    """The fixed-point positions `position + lanes * step`, as int32 vectors (whole, part, fraction).

    `whole` and `part` are the integer and the fraction of `lanes * step`. `fraction` is that of the sum; to advance, add
    to it and let it wrap. Fractions are stored less a half, so that signed comparisons order them.
    """
    part = to_int(lanes) * step + -(2**31)
    return to_int(fma(to_float(part), -1 / ONE, lanes * (step / ONE))), part, part + position


@helper
def indices(whole: Any, part: Any, fraction: Any) -> Any:
    """Each lane's integer position in a `ramp`, counted from the first lane's."""
    return whole + where(fraction < part, splat(1), 0)


@helper
def overlap(low: float, high: float, count: int) -> tuple[int, int]:
    """The range of the intervals [i, i + 1), of `count`, that meet [low, high]."""
    return max(int(low), 0), min(int(high + 1), count)


@kernel
def transpose(source: Any, start: int, stride: int, height: int, width: int, target: Any, to: int, pitch: int) -> None:
    """`target[to + j * pitch + i] = source[start + i * stride + j]` for i < height and j < width, on flat arrays."""
    rows, columns = height - height % LANES, width - width % LANES
    for band in range(0, columns, 2 * LANES):  # whole cache lines of the source
        for i in range(0, rows, LANES):
            for j in range(band, min(band + 2 * LANES, columns), LANES):
                transpose_block(source, start + i * stride + j, stride, target, to + j * pitch + i, pitch)
    for i in range(height):
        for j in range(columns if i < rows else 0, width):
            target[to + j * pitch + i] = element(source, start + i * stride + j)


@helper
def aligned_zeros(count: int) -> Any:
    """Flat float32 zeros that start on a cache line."""
    spare = np.zeros(count + 16, np.float32)
    skip = -np.intp(spare.ctypes.data) // 4 % 16
    return spare[skip : skip + count]
