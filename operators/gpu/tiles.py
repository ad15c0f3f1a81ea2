"""Backprojection in the plane: a program keeps a tile of voxels in registers, and finds its image in each view.

Blocks are (slice, voxel in the tile, slice), as `block_indices` orders the slices.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from operators.gpu.plane import Plane
from operators.gpu.primitives import affine, hat, load_triple


class Tiles(NamedTuple):
    """One program's share of the volume: HIGH x WIDE voxels in the plane, by DEEP x LANES slices."""

    HIGH: int
    WIDE: int
    DEEP: int
    LANES: int
    num_warps: int
    maxnreg: int = 128

    def programs(self, plane: Plane, slices: int) -> tuple[int, int]:
        _, _, ny, nx = plane.sizes
        return triton.cdiv(ny, self.HIGH) * triton.cdiv(nx, self.WIDE), triton.cdiv(slices, self.DEEP * self.LANES)


@triton.jit
def locate(ny: tl.tensor, nx: tl.tensor, HIGH: tl.constexpr, WIDE: tl.constexpr) -> tl.tuple:
    """Each voxel's index in the slice, whether it is in the grid, and its x and y.

    They come in squares of 4 x 4, so that the threads of one load see few columns from any side.
    """
    index, across = tl.arange(0, HIGH * WIDE)[None, :, None], tl.cdiv(nx, WIDE)
    iy = tl.program_id(0) // across * HIGH + index // (4 * WIDE) * 4 + index // 4 % 4
    ix = tl.program_id(0) % across * WIDE + index // 16 % (WIDE // 4) * 4 + index % 4
    x, y = tl.minimum(ix, nx - 1) - (nx - 1) * 0.5, tl.minimum(iy, ny - 1) - (ny - 1) * 0.5
    return iy * nx + ix, (iy < ny) & (ix < nx), x, y


@triton.jit
def _image(cameras: tl.tensor, view: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """The column of each voxel's centre, a bound on how far from it those of its neighbours are, and its depth."""
    across, ahead = load_triple(cameras, 2 * view), load_triple(cameras, 2 * view + 1)
    depth = affine(ahead, x, y)
    column = affine(across, x, y) * (1 / depth)
    step = tl.maximum(tl.abs(across[0] - column * ahead[0]), tl.abs(across[1] - column * ahead[1]))
    return column, step / (depth - tl.maximum(tl.abs(ahead[0]), tl.abs(ahead[1]))), depth


@triton.jit
def shadow(cameras: tl.tensor, view: tl.tensor, x: tl.tensor, y: tl.tensor, columns: tl.tensor) -> tl.tuple:
    """The first column whose ray touches each voxel (at most `columns`), how many do, and the voxel's depth."""
    column, reach, depth = _image(cameras, view, x, y)
    first = tl.minimum(tl.maximum(column - reach + 1, 0), columns).to(tl.int32)
    return first, tl.ceil(tl.minimum(column + reach, columns)).to(tl.int32) - first, depth


@triton.jit
def weight(rays: tl.tensor, tap: tl.tensor, count: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Joseph's weight, without the length, of ray `tap` in a shadow of `count` rays that starts at `rays`."""
    return tl.where(tap < count, hat(affine(load_triple(rays, tap), x, y)), 0.0)


@triton.jit
def neighbours(
    cameras: tl.tensor, view: tl.tensor, x: tl.tensor, y: tl.tensor, columns: tl.tensor, power: tl.tensor
) -> tl.tuple:
    """For FBP: the left one of two columns (0 to `columns - 1`), their weights, and 1 / depth."""
    column, _, depth = _image(cameras, view, x, y)
    zoom = 1 / depth
    left = tl.minimum(tl.maximum(column, 0), columns - 1).to(tl.int32)
    scale = tl.where(power == 2, zoom * zoom, zoom)
    return left, scale * hat(column - left), tl.where(left + 1 < columns, scale * hat(column - left - 1), 0.0), zoom
