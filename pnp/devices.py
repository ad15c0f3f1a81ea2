"""Which device a run uses."""

import re

import torch


def choose_device(name: str = "auto") -> torch.device:
    """The device named cpu, cuda or cuda:N; auto is CUDA where there is a GPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if not re.fullmatch(r"cpu|cuda(:\d{1,2})?", name):
        raise ValueError(f"There is no device {name!r}; choose auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"The device {name!r} was asked for, and torch sees {torch.cuda.device_count()} GPUs; use cpu."
        )
    return device
