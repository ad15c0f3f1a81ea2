"""Cone beam: the projector pair, and FDK's backprojection."""

from functools import cached_property

import torch
import triton.language as tl

from operators.geometry import ConeBeam
from operators.gpu import tiles
from operators.gpu.cone_adjoint import Adjoint
from operators.gpu.cone_forward import Forward
from operators.gpu.plane import Plane
from operators.gpu.primitives import advance, block_indices, gather, kernel, nearest, saturate
from operators.rays import secants

LAUNCH = tiles.Tiles(16, 32, 16, 1, 16, 64)


class Kernels:
    def __init__(self, plane: Plane) -> None:
        self._plane = plane

    @cached_property
    def _pair(self) -> tuple[Forward, Adjoint]:
        plane = self._plane
        assert isinstance(plane.geometry, ConeBeam)
        stretch = plane.upload(secants(plane.geometry))
        return Forward(plane, stretch), Adjoint(plane, stretch)

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        return self._pair[0](volume)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        return self._pair[1](projections)

    def backproject(self, filtered: torch.Tensor, distance_power: int) -> torch.Tensor:
        plane, (rows, columns), slices = self._plane, filtered.shape[2:], self._plane.grid.shape[0]
        steps = rows + 2  # places along the rows are fractions of these, from row -1.5 on
        placing = (plane.first_slice, plane.slice_in_rows / steps, (plane.geometry.center_row + 1.5) / steps)
        result = filtered.new_empty(len(filtered), *plane.grid.shape)
        for views, out in zip(filtered, result, strict=True):
            # The pitch puts neighbouring rows in different banks of the cache.
            padded = torch.nn.functional.pad(views, (0, 1 + (7 - columns) % 32, 2, 2))
            _backproject[LAUNCH.programs(plane, slices)](
                *(padded, out, plane.cameras, distance_power, *plane.sizes, slices, steps, padded.shape[2], *placing),
                **LAUNCH._asdict(),
            )
        return result


@kernel
def _backproject(
    padded: tl.tensor,
    out: tl.tensor,
    cameras: tl.tensor,
    power: tl.int32,
    views: tl.int32,
    columns: tl.int32,
    ny: tl.int32,
    nx: tl.int32,
    slices: tl.int32,
    steps: tl.int32,
    pitch: tl.int32,
    first_slice: tl.float32,
    thickness: tl.float32,
    level: tl.float32,
    HIGH: tl.constexpr,
    WIDE: tl.constexpr,
    DEEP: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    voxel, inside, x, y = tiles.locate(ny, nx, HIGH, WIDE)
    slice_ = block_indices(DEEP, LANES)
    height = (slice_ + first_slice) * thickness
    sums = tl.zeros((DEEP, HIGH * WIDE, LANES), tl.float32)
    for view in range(views):
        column, left, right, zoom = tiles.neighbours(cameras, view, x, y, columns, power)
        place = saturate(tl.fma(height, zoom, level))
        row = nearest(place, steps)
        origin = padded + tl.cast(view, tl.int64) * (steps + 2) * pitch + column
        lower, upper = advance(origin, row, 4 * pitch), advance(origin + pitch, row, 4 * pitch)
        below = left * gather(lower) + right * gather(lower + 1)
        above = left * gather(upper) + right * gather(upper + 1)
        sums += below + (place * steps + 0.5 - row) * (above - below)
    tl.store(out + slice_.to(tl.int64) * (ny * nx) + voxel, sums, inside & (slice_ < slices))
