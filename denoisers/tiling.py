"""Denoise a large image piece by piece, with the result that the whole would give."""

import itertools
import math

import torch

from denoisers.base import Denoiser

TILE = 1536


def denoise_tiled(
    denoiser: Denoiser, images: torch.Tensor, sigma: float | None = None, tile: int = TILE
) -> torch.Tensor:
    """`denoiser(images, sigma)` for (image, y, x), in tiles of about `tile` pixels a side plus the denoiser's halo."""
    if denoiser.halo is None or max(images.shape[1:]) <= tile:
        return denoiser(images, sigma)
    adapted, level = denoiser.adapt(images) if sigma is None else (denoiser, sigma)
    result = torch.empty_like(images)
    cuts = [_cuts(length, tile, denoiser.halo, denoiser.alignment) for length in images.shape[1:]]
    for pieces in itertools.product(*cuts):
        read, keep, place = zip(*pieces, strict=True)
        result[:, *place] = adapted(images[:, *read], level)[:, *keep]
    return result


def _cuts(length: int, tile: int, halo: int, alignment: int) -> list[tuple[slice, slice, slice]]:
    """Along one axis, for each tile: what is read, the part of that which is kept, and that part's place."""
    even = length / math.ceil(length / tile)
    size, margin = (math.ceil(each / alignment) * alignment for each in (even, halo))
    cuts = []
    for start in range(0, length, size):
        before = min(margin, start)
        cuts.append(
            (slice(start - before, start + size + margin), slice(before, before + size), slice(start, start + size))
        )
    return cuts
