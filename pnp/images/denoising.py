"""Denoise a stack from one file into another, resumably."""

import hashlib
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.noise import Noise
from denoisers.removal import share_to_remove
from pnp.config.denoising import DenoiserOptions, DenoisingOptions
from pnp.devices import choose_device
from pnp.files.frames import picked
from pnp.findings import Finding
from pnp.images.stack import Stack
from pnp.images.writing import check_target, write_stack, writing_needs
from pnp.scan import Frames
from pnp.streaming import memory
from pnp.streaming.denoising import denoise_slices, largest_tile, tiled_memory
from pnp.streaming.slabs import blocks, within
from pnp.streaming.workers import write_behind
from pnp.streaming.workspace import Workspace, resumable, stamps
from pnp_runtime.arrays import as_tensor

RECORD = 5  # seconds at least between two records of progress


def denoise_stack(
    stack: Stack,
    output: Path,
    options: DenoisingOptions,
    overwrite: bool = False,
    tell: Callable[[Finding], object] = lambda _: None,
) -> np.ndarray:
    """What `pnp denoise` does, with a progress bar on a terminal. Gives the sigma that was used for each slice.

    A run that was cut short goes on where it stopped. `tell` is given what storing integers did to the values.
    """
    check_target(output, stack, options.dtype, overwrite)
    denoiser, chosen = registry.denoiser(options.denoiser, weights=options.weights), choose_device(options.device)
    if denoiser.domain != "image":
        raise ValueError(f"{options.denoiser} is for projections; use it through pnp reconstruct --pre.")
    (count, height, width), budget = stack.slices.shape, memory.budget(options.memory, chosen)
    writing, stored_bytes = writing_needs(output, stack.slices.shape, options.dtype)
    memory.require(max(tiled_memory(denoiser, height * width), writing), budget, options.memory)
    tile = largest_tile(denoiser, height * width, budget)
    sample = hashlib.sha256(stack.slices[count // 2].tobytes()).hexdigest()  # a file may hold several
    stored = options.model_dump(include=set(DenoiserOptions.model_fields))  # so that it repeats on any machine
    identity = stored | {"the input": [stamps([*stack.paths, options.weights]), count, sample]}

    with resumable(output, identity, overwrite) as space:
        clean, first = space.array("slices", stack.slices.shape), space.done.get("slices", 0)
        space.reserve(clean.nbytes + stored_bytes, clean.path)  # they are copied into the output's format at the end
        noisy = stack.slices if stack.chunk_depth == 1 else _unpacked(stack, space, budget)
        rest = picked(noisy, np.arange(first, count))
        if options.sigma is None:
            with tqdm(_each(noisy, tile), "noise", count, leave=False, unit="slice", disable=None) as images:
                noise = Noise.of(images).pooled()
            sigmas, slices = noise.sigma.numpy(), _checked(rest, denoiser, noise[first:], chosen, tile)
        else:
            sigmas, slices = np.full(count, options.sigma), denoise_slices(rest, denoiser, options.sigma, chosen, tile)
        recorded = time.monotonic()

        def store(numbered: tuple[int, np.ndarray]) -> None:
            nonlocal recorded
            index, image = numbered
            clean[index : index + 1] = image
            if time.monotonic() - recorded >= RECORD:
                space.record([clean], slices=index + 1)
                recorded = time.monotonic()

        with tqdm(slices, options.denoiser, count, unit="slice", initial=first, disable=None) as progress:
            write_behind(store, enumerate(progress, first))
        check_target(output, stack, options.dtype, overwrite)  # hours may have passed
        for finding in write_stack(output, clean, stack, options, stored, space.folder):
            tell(finding)
        space.end()
    return sigmas


def _unpacked(stack: Stack, space: Workspace, budget: int) -> Frames:
    """A copy on disk from which single slices are cheap. It is made a band of whole chunks at a time."""
    (count, height, width), depth = stack.slices.shape, stack.chunk_depth
    copy, rows = space.array("input", stack.slices.shape), budget // (32 * depth * width)
    for slab, band in itertools.product(blocks(range(count), depth), blocks(range(height), min(rows, 256))):
        copy[within(slab), within(band)] = stack.slices[within(slab), within(band)]
    return copy


def _checked(slices: Frames, denoiser: Denoiser, noise: Noise, device: torch.device, tile: int) -> Iterator[np.ndarray]:
    """Each slice denoised for its estimated noise, and only part of the way where too much else would go with it."""
    for index, image in enumerate(_each(slices, tile)):
        own = noise[index : index + 1]
        adapted, noisy = denoiser.for_noise(own).to(device), image.numpy()
        (clean,) = denoise_slices(noisy[None], adapted, float(own.sigma), device, tile)
        share = share_to_remove(adapted, image.to(device), own)
        yield clean if share == 1 else np.where(np.isfinite(noisy), share * clean + (1 - share) * noisy, noisy)


def _each(slices: Frames, tile: int) -> Iterator[torch.Tensor]:
    """Read about a tile's worth at a time, since a file may pack several slices together."""
    count = max(1, tile**2 // (slices.shape[1] * slices.shape[2]))
    for start in range(0, slices.shape[0], count):
        yield from as_tensor(slices[start : start + count])
