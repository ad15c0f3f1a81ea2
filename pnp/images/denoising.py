"""Denoise slices as they stream by."""

import hashlib
import time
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
from pnp.files.frames import picked
from pnp.images.stack import Stack
from pnp.images.writing import check_target, write_stack
from pnp.scan import Frames
from pnp.streaming import memory
from pnp.streaming.denoising import largest_tile, tiled
from pnp.streaming.workers import write_behind
from pnp.streaming.workspace import resumable, stamps
from pnp_runtime.arrays import as_tensor

RECORD = 5  # seconds at least between two records of progress


def denoise_stack(
    stack: Stack, output: Path, options: DenoisingOptions, device: str = "auto", overwrite: bool = False
) -> None:
    """What `pnp denoise` does, with a progress bar on a terminal. A run that was cut short goes on where it stopped."""
    check_target(output, stack, overwrite)
    denoiser, chosen = registry.denoiser(options.denoiser, weights=options.weights), choose_device(device)
    if denoiser.domain != "image":
        raise ValueError(f"{options.denoiser} is for projections; use it through pnp reconstruct --pre.")
    (count, height, width), room = stack.slices.shape, memory.room(options.memory, chosen)
    memory.require(tiled(options.denoiser, denoiser, height * width), room, options.memory)
    tile = largest_tile(options.denoiser, denoiser, height * width, room)
    sample = hashlib.sha256(stack.slices[count // 2].tobytes()).hexdigest()  # a file may hold several
    identity = options.model_dump() | {"the input": [stamps([*stack.paths, options.weights]), count, sample]}

    with resumable(output, identity, overwrite) as space:
        clean, first = space.array("slices", stack.slices.shape), space.done.get("slices", 0)
        space.reserve(2 * clean.nbytes, clean.path)  # they are copied into the output's own format at the end
        recorded = time.monotonic()

        def store(numbered: tuple[int, np.ndarray]) -> None:
            nonlocal recorded
            index, image = numbered
            clean[index : index + 1] = image
            if time.monotonic() - recorded >= RECORD:
                space.record([clean], slices=index + 1)
                recorded = time.monotonic()

        slices = denoise_slices(picked(stack.slices, np.arange(first, count)), denoiser, options.sigma, chosen, tile)
        with tqdm(slices, options.denoiser, count, unit="slice", initial=first, disable=None) as progress:
            write_behind(store, enumerate(progress, first))
        write_stack(output, (clean[index] for index in range(count)), stack, options.model_dump_json())
        space.end()


def denoise_slices(
    slices: Frames, denoiser: Denoiser, sigma: float | None = None, device: str | torch.device = "cpu", tile: int = TILE
) -> Iterator[np.ndarray]:
    """Each (y, x) of a (z, y, x) array, denoised. A few are in memory at a time, and large ones are tiled."""
    count = max(1, min(16, tile**2 // (slices.shape[1] * slices.shape[2])))
    denoiser.to(device)
    for start in range(0, slices.shape[0], count):
        slab = as_tensor(slices[start : start + count]).cpu()
        valid = slab.isfinite()
        with torch.no_grad():
            clean = denoise_tiled(denoiser, _filled(slab, valid).to(device), sigma, tile).cpu()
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
