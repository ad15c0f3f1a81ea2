"""Denoise slices as they stream by."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from tqdm import tqdm

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.tiling import TILE, denoise_tiled
from pnp.config.denoising import DenoisingOptions
from pnp.devices import choose_device
from pnp.images.stack import Stack
from pnp.images.writing import check_target, write_stack
from pnp.scan import Frames
from pnp_runtime.arrays import as_tensor


def denoise_stack(
    stack: Stack, output: Path, options: DenoisingOptions, device: str = "auto", overwrite: bool = False
) -> None:
    """What `pnp denoise` does, with a progress bar on a terminal."""
    check_target(output, stack, overwrite)
    denoiser = registry.denoiser(options.denoiser, weights=options.weights)
    if denoiser.domain != "image":
        raise ValueError(f"{options.denoiser} is for projections; use it through pnp reconstruct --pre.")
    slices = denoise_slices(stack.slices, denoiser, options.sigma, choose_device(device))
    with tqdm(slices, options.denoiser, len(stack.slices), unit="slice", disable=None) as progress:
        write_stack(output, iter(progress), stack, options.model_dump_json())


def denoise_slices(
    slices: Frames, denoiser: Denoiser, sigma: float | None = None, device: str | torch.device = "cpu"
) -> Iterator[np.ndarray]:
    """Each (y, x) of a (z, y, x) array, denoised. A few are in memory at a time, and large ones are tiled."""
    count = max(1, min(16, TILE**2 // (slices.shape[1] * slices.shape[2])))
    denoiser.to(device)
    for start in range(0, slices.shape[0], count):
        slab = as_tensor(slices[start : start + count]).cpu()
        valid = slab.isfinite()
        with torch.no_grad():
            clean = denoise_tiled(denoiser, _filled(slab, valid).to(device), sigma).cpu()
        yield from torch.where(valid, clean, slab).numpy()


def _filled(slab: torch.Tensor, valid: torch.Tensor) -> torch.Tensor:
    """NaN marks what lies outside the field of view. It becomes a constant, at the level of the pixels round it."""
    if valid.all():
        return slab
    slab = slab.clone()
    for image, known in zip(slab.numpy(), valid.numpy(), strict=True):
        rim = image[known & ndimage.binary_dilation(~known)]
        image[~known] = rim.mean() if rim.size else 0
    return slab
