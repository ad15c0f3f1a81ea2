"""Estimate the noise in an image."""

import torch


def estimate_sigma(images: torch.Tensor) -> torch.Tensor:
    """The noise's standard deviation in each (image, y, x), from its finest diagonal detail."""
    return images.diff(dim=1).diff(dim=2).abs().flatten(1).median(1).values / (2 * 0.6745)
