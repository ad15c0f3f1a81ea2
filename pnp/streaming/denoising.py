"""Denoise slices as they stream by, in tiles that fit."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import ndimage

from denoisers.base import Denoiser
from denoisers.tiling import TILE, denoise_tiled
from pnp.scan import Frames
from pnp_runtime.arrays import as_tensor

WHOLE_SLICE = 32  # bytes a pixel, for its copies, and for estimating its noise
SMALLEST = 256  # a tile's side


def denoise_slices(
    slices: Frames, denoiser: Denoiser, sigma: float | None = None, device: str | torch.device = "cpu", tile: int = TILE
) -> Iterator[np.ndarray]:
    """Each (y, x) of a (z, y, x) array, denoised. A few are in memory at a time, and large ones are tiled."""
    count = _together(slices.shape[1] * slices.shape[2], tile)
    denoiser.to(device)
    for start in range(0, slices.shape[0], count):
        slab = as_tensor(slices[start : start + count]).cpu()
        valid = slab.isfinite()
        with torch.no_grad():
            clean = denoise_tiled(denoiser, _filled(slab, valid).to(device), sigma, tile).cpu()
        yield from torch.where(valid, clean, slab).numpy()


def tiled_memory(denoiser: Denoiser, area: int, tile: int = SMALLEST) -> int:
    """The bytes for slices of this area, as `denoise_slices` groups or cuts them."""
    at_once = _together(area, tile) * area
    in_pass = at_once if denoiser.halo is None else min(at_once, (tile + 2 * denoiser.halo) ** 2)
    return WHOLE_SLICE * at_once + denoiser.memory * in_pass


def largest_tile(denoiser: Denoiser, area: int, budget: int) -> int:
    """The side of the largest tile that fits, or else of the smallest."""
    sides = range(TILE, SMALLEST, -128)
    return next((side for side in sides if tiled_memory(denoiser, area, side) <= budget), SMALLEST)


def _together(area: int, tile: int) -> int:
    """How many slices go through the denoiser at once."""
    return max(1, min(16, tile**2 // area))


def _filled(slab: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """NaN marks what lies outside the field of view. It becomes a constant, at the level of the pixels round it."""
    if valid.all():
        return slab
    slab = slab.clone()
    for image, known in zip(slab.numpy(), valid.numpy(), strict=True):
        rim = image[known & ndimage.binary_dilation(~known)]
        image[~known] = rim.mean() if rim.size else 0
    return slab
