"""Smooth random fields that are the same on every grid and device."""

import numpy as np
import torch


def smooth_field(random: np.random.Generator, knots: int, *coordinates: torch.Tensor) -> torch.Tensor:
    """Unit-variance noise at the outer product of `coordinates`. It has `knots` blobs from -1 to 1, and repeats."""
    device = coordinates[0].device
    field = torch.from_numpy(random.standard_normal((knots,) * len(coordinates), np.float32)).to(device)
    for along in coordinates:
        distance = ((along[:, None] + 1) * knots / 2 - torch.arange(knots, device=device) + knots / 2) % knots
        weights = torch.exp(-(distance - knots / 2).square().clamp(max=30))
        field = torch.tensordot(field, weights / weights.norm(dim=1, keepdim=True), ([0], [1]))
    return field
