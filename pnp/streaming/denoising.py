"""The memory that the denoisers take, from measured peaks, and so the size of their tiles."""

from denoisers.base import Denoiser
from denoisers.tiling import TILE

FOR_PIXEL = {"insidenet": 35, "insidenet-gated": 55, "tv": 50, "bm3d": 60}  # bytes, in one pass
OTHERS = 620  # as for the U-net
WHOLE_SLICE = 32  # for its copies, and for estimating its noise
SMALLEST = 256  # a tile's side


def denoising(name: str | None, pixels: int) -> int:
    """The bytes that the denoiser of that name takes for so many pixels at once."""
    return 0 if name is None else FOR_PIXEL.get(name, OTHERS) * pixels


def tiled(name: str, denoiser: Denoiser, area: int, tile: int = SMALLEST) -> int:
    """The bytes for slices of this area, as `denoise_slices` groups or cuts them."""
    at_once = max(min(16, tile**2 // area), 1) * area
    in_pass = at_once if denoiser.halo is None else min(at_once, (tile + 2 * denoiser.halo) ** 2)
    return WHOLE_SLICE * at_once + denoising(name, in_pass)


def largest_tile(name: str, denoiser: Denoiser, area: int, room: int) -> int:
    """The side of the largest tile that fits, or else of the smallest."""
    return next((side for side in range(TILE, SMALLEST, -128) if tiled(name, denoiser, area, side) <= room), SMALLEST)
