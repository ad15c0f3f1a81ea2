"""The array convention: NumPy in gives NumPy out, a tensor in gives a tensor, and the work is done in float32."""

from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import ArrayLike

Array = TypeVar("Array", np.ndarray[Any, Any], torch.Tensor)


def as_tensor(values: ArrayLike | torch.Tensor) -> torch.Tensor:
    """`values` as a contiguous float32 tensor. It may share the input's memory, so never write to it."""
    if isinstance(values, torch.Tensor):
        return values.to(torch.float32).contiguous()
    if np.iscomplexobj(values):
        raise ValueError("Expected real numbers, but the array is complex.")
    return torch.from_numpy(np.require(values, np.float32, ["C", "A", "W", "E"]))


def like(result: torch.Tensor, given: Array) -> Array:
    """`result` as the kind of array that the caller gave, on the same device."""
    if isinstance(given, torch.Tensor):
        return result.to(given.device)
    return cast(Array, result.detach().cpu().numpy())
