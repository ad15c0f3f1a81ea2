"""Denoise a stack from one file into another, resumably."""

import hashlib
import json
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

from denoisers import registry
from pnp.config.denoising import DenoiserOptions, DenoisingOptions
from pnp.devices import choose_device
from pnp.files.frames import picked
from pnp.images.stack import Stack
from pnp.images.writing import check_target, write_stack
from pnp.streaming import memory
from pnp.streaming.denoising import denoise_slices, largest_tile, tiled_memory
from pnp.streaming.workers import write_behind
from pnp.streaming.workspace import resumable, stamps

RECORD = 5  # seconds at least between two records of progress


def denoise_stack(stack: Stack, output: Path, options: DenoisingOptions, overwrite: bool = False) -> None:
    """What `pnp denoise` does, with a progress bar on a terminal. A run that was cut short goes on where it stopped."""
    check_target(output, stack, overwrite)
    denoiser, chosen = registry.denoiser(options.denoiser, weights=options.weights), choose_device(options.device)
    if denoiser.domain != "image":
        raise ValueError(f"{options.denoiser} is for projections; use it through pnp reconstruct --pre.")
    (count, height, width), budget = stack.slices.shape, memory.budget(options.memory, chosen)
    memory.require(tiled_memory(denoiser, height * width), budget, options.memory)
    tile = largest_tile(denoiser, height * width, budget)
    sample = hashlib.sha256(stack.slices[count // 2].tobytes()).hexdigest()  # a file may hold several
    stored = options.model_dump(include=set(DenoiserOptions.model_fields))  # so that it repeats on any machine
    identity = stored | {"the input": [stamps([*stack.paths, options.weights]), count, sample]}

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
        write_stack(output, (clean[index] for index in range(count)), stack, json.dumps(stored))
        space.end()
