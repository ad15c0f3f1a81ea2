"""Fitting a network to the scan at hand: random crops, and the loop."""

from collections.abc import Iterator

import torch


def descend(
    network: torch.nn.Module, losses: Iterator[torch.Tensor], steps: int, learning_rate: float, momentum: float = 0.9
) -> None:
    """Adam, one step for each loss, at a rate that falls linearly to zero. Nothing waits for the device."""
    parameters = list(network.requires_grad_(True).train().parameters())
    optimiser = torch.optim.Adam(parameters, learning_rate, (momentum, 0.999), fused=parameters[0].is_cpu or None)
    with torch.enable_grad():
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = learning_rate * (1 - step / steps)
            next(losses).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimiser.step()
            optimiser.zero_grad()
    network.requires_grad_(False).eval()


def reduced_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on a GPU. Most processors are slower at it than at float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")


def draw_corners(shape: tuple[int, ...], size: tuple[int, ...], count: int, generator: torch.Generator) -> torch.Tensor:
    """(count, axis): where random windows start. Those that stick out are pushed in, so edges get their share."""
    length, side = torch.tensor(shape), torch.tensor(size)
    middles = (torch.rand(count, len(shape), generator=generator, dtype=torch.float64) * length).long()
    return (middles - side // 2).clamp(torch.zeros_like(side), length - side)


def windows(corners: torch.Tensor, size: tuple[int, ...]) -> tuple[torch.Tensor, ...]:
    """An index for each axis, which together pick (window, *size)."""
    starts = corners.T.reshape(len(size), -1, *[1] * len(size))
    return tuple(
        starts[axis] + torch.arange(side, device=corners.device).reshape(-1, *[1] * (len(size) - 1 - axis))
        for axis, side in enumerate(size)
    )
