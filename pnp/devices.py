"""Which device a run uses."""

import torch

from pnp.config.method import check_device


def choose_device(name: str = "auto") -> torch.device:
    """The device named cpu, cuda or cuda:N; auto is CUDA where there is a GPU."""
    if (name := check_device(name)) == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"The device {name!r} was asked for, and torch sees {torch.cuda.device_count()} GPUs; use cpu."
        )
    return device
