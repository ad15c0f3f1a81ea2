"""A user's own noisy and clean slices."""

import math

import torch

from pnp.config.training import Training
from pnp.images.reading import read_stack
from pnp_runtime.arrays import as_tensor

SMALLEST = 16  # pixels a side


def read_pairs(settings: Training, most_pixels: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The noisy and the clean (slice, y, x) that the settings name."""
    assert settings.noisy is not None and settings.clean is not None
    noisy, clean = (read_stack(path, settings.select).slices for path in (settings.noisy, settings.clean))
    if noisy.shape != clean.shape:
        raise ValueError(
            f"{settings.noisy} is shaped {noisy.shape} and {settings.clean} {clean.shape}; they must match."
        )
    if min(noisy.shape[1:]) < SMALLEST or math.prod(noisy.shape) > most_pixels:
        raise ValueError(
            f"{settings.noisy} is shaped {noisy.shape}; training takes slices of {SMALLEST} pixels a side or more, "
            f"and {most_pixels} pixels in all."
        )
    pair = as_tensor(noisy[:]), as_tensor(clean[:])
    for path, values in zip((settings.noisy, settings.clean), pair, strict=True):
        if not values.isfinite().all():
            raise ValueError(f"{path} has {int((~values.isfinite()).sum())} values that are NaN or infinite.")
    return pair
