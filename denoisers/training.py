"""The loop that fits a network to the scan at hand."""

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
