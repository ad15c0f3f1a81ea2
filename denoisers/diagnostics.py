"""Checks of any differentiable denoiser."""

from collections.abc import Callable

import torch


def largest_stretch(
    apply: Callable[[torch.Tensor], torch.Tensor], shape: tuple[int, int], averagedness: float = 1, steps: int = 60
) -> float:
    """The largest |N(a) - N(b)| / |a - b| that a gradient search finds, where apply = I + averagedness (N - I).

    `apply` gets a and b as one (2, y, x) tensor. Above 1 disproves that averagedness; 1 means nonexpansive.
    """
    random = torch.Generator().manual_seed(0)
    image, step = (torch.randn(shape, generator=random).mul(size).requires_grad_() for size in (2, 1))
    optimiser, largest = torch.optim.Adam([image, step], 0.2), 0.0
    for _ in range(steps):
        pair = torch.stack([image, image + step / step.norm()])
        stretch = torch.lerp(pair, apply(pair), 1 / averagedness).diff(dim=0).norm() / pair.diff(dim=0).norm()
        largest = max(largest, stretch.item())
        optimiser.zero_grad()
        (-stretch).backward()
        optimiser.step()
    return largest
