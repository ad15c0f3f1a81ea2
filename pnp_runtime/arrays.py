"""The array convention: NumPy in gives NumPy out, a tensor in gives a tensor, and the work is done in float32.

Geometries and readers need the types alone, so torch is imported on first use.
"""

from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    import torch

Floats = NDArray[np.float32]  # frames, sinograms and volumes
Doubles = NDArray[np.float64]  # angles, positions and fitted curves
Array = TypeVar("Array", np.ndarray[Any, Any], "torch.Tensor")


def as_tensor(values: "ArrayLike | torch.Tensor") -> "torch.Tensor":
    """`values` as a contiguous float32 tensor. It may share the input's memory, so never write to it."""
    import torch

    if isinstance(values, torch.Tensor):
        return values.to(torch.float32).contiguous()
    if np.iscomplexobj(values):
        raise ValueError("Expected real numbers, but the array is complex.")
    return torch.from_numpy(np.require(values, np.float32, ["C", "A", "W", "E"]))


def like(result: "torch.Tensor", given: Array) -> Array:
    """`result` as the kind of array that the caller gave, on the same device."""
    import torch

    if isinstance(given, torch.Tensor):
        return result.to(given.device)
    return cast(Array, result.detach().cpu().numpy())
