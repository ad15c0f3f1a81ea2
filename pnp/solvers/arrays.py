"""All that solvers do with a volume or a sinogram besides +, - and *, so that it may be a tensor or lie on disk."""

from collections.abc import Callable
from typing import Any

import torch

Large = Any  # (..., z, y, x) or (..., view, row, column): a tensor, or an array with `blockwise` and `gathered`


def blockwise(function: Callable[..., Any], *arrays: Any, halo: int = 0, memory: int = 64) -> Large:
    """`function(*arrays)`, whose result in a slice or view depends only on that one and `halo` more on each side.

    It takes about `memory` bytes for each element of the first array.
    """
    stored = next((each for each in arrays if hasattr(each, "blockwise")), None)
    return function(*arrays) if stored is None else stored.blockwise(function, *arrays, halo=halo, memory=memory)


def gathered(function: Callable[..., torch.Tensor], *arrays: Any) -> torch.Tensor:
    """The same, for a result that is small enough to be a tensor."""
    stored = next((each for each in arrays if hasattr(each, "gathered")), None)
    return function(*arrays) if stored is None else stored.gathered(function, *arrays)


def ratio(top: torch.Tensor, bottom: torch.Tensor) -> torch.Tensor:
    """top / bottom, and 0 where bottom is not positive, as for an empty slice."""
    return top / torch.where(bottom > 0, bottom, torch.inf)


def chosen(where: torch.Tensor, these: Large, others: Large) -> Large:
    """`these` in the slices that `where` marks."""
    return blockwise(torch.where, where, these, others)
