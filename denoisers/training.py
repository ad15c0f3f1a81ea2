"""Fitting a network to the scan at hand: random crops, and the loop."""

from collections.abc import Iterator

import torch


def descend(
    network: torch.nn.Module, losses: Iterator[torch.Tensor], steps: int, rates: dict[str, float], momentum: float = 0.9
) -> None:
    """Adam, one step for each loss, without waiting for the device.

    `rates` gives the first learning rate of the parameters whose names start with each key. They fall linearly to zero.
    """
    named = dict(network.requires_grad_(True).train().named_parameters())
    groups = [{"params": [named[name] for name in named if name.startswith(key)]} for key in rates]
    parameters = [each for group in groups for each in group["params"]]
    optimiser = torch.optim.Adam(groups, betas=(momentum, 0.999), fused=parameters[0].is_cpu or None)
    with torch.enable_grad():
        for step in range(steps):
            for group, rate in zip(optimiser.param_groups, rates.values(), strict=True):
                group["lr"] = rate * (1 - step / steps)
            next(losses).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            optimiser.step()
            network.zero_grad()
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
