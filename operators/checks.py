"""Checks on the numbers that describe a geometry or a grid."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

MAX_LENGTH = 65_536  # voxels or pixels along one axis; float32 positions stay within 0.01 pixel up to here


def counts(name: str, values: Sequence[int], axes: Sequence[str]) -> tuple[int, ...]:
    """One whole number from 1 to MAX_LENGTH for each of `axes`."""
    array = np.asarray(values)
    if array.shape != (len(axes),) or array.dtype.kind not in "iu" or array.min() < 1 or array.max() > MAX_LENGTH:
        raise ValueError(f"{name} must be ({', '.join(axes)}), whole numbers from 1 to {MAX_LENGTH}, not {values}.")
    return tuple(array.tolist())


def positions(name: str, values: ArrayLike, count: int) -> tuple[float, ...]:
    """`count` finite numbers; a single one stands for all."""
    array = np.asarray(values, dtype=np.float64)
    if array.shape not in ((), (count,)) or not np.isfinite(array).all():
        wanted = "a finite number" if count == 1 else f"one finite number or {count}"
        raise ValueError(f"{name} must be {wanted}, not {values!r}.")
    return tuple(np.broadcast_to(array, count).tolist())


def lengths(name: str, values: ArrayLike, count: int) -> tuple[float, ...]:
    """`count` positive lengths; a single one stands for all."""
    result = positions(name, values, count)
    if min(result) <= 0:
        raise ValueError(f"{name} must be positive, not {values!r}.")
    return result
