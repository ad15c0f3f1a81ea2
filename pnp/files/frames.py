"""Stacks that are read on demand. They hold no open file, so they can go to another thread or process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.config.reading import AXES
from pnp.scan import Frames
from pnp.storage.errors import blame

Box = tuple[slice, ...]  # for each axis a slice that is not empty, with its start, stop and a positive step given


@dataclass(frozen=True, eq=False)
class LazyFrames:
    """An array of which only the part that is indexed is read. It takes integers, slices and one list of integers."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Box], NDArray[Any]] = field(repr=False)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        parts = list(index) if isinstance(index, tuple) else [index]
        gap = next((place for place, part in enumerate(parts) if part is Ellipsis), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (len(self.shape) - len(parts) + (gap < len(parts)))
        chosen = [np.arange(count)[part] for count, part in zip(self.shape, parts, strict=True)]
        return self._gather([each.ravel() for each in chosen]).reshape([n for each in chosen for n in each.shape])

    def _gather(self, chosen: list[NDArray[np.intp]]) -> NDArray[Any]:
        if not all(map(len, chosen)):
            return np.empty(list(map(len, chosen)), self.dtype)
        box = []
        for axis, numbers in enumerate(chosen):
            steps = np.diff(numbers)
            step = int(steps[0]) if steps.size else 1
            if step < 1 or (steps != step).any():
                wanted, order = np.unique(numbers, return_inverse=True)
                runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
                whole = np.concatenate([self._gather([*chosen[:axis], run, *chosen[axis + 1 :]]) for run in runs], axis)
                return whole if (steps > 0).all() else whole.take(order, axis)
            box.append(slice(int(numbers[0]), int(numbers[-1]) + 1, step))
        return np.asarray(self.read(tuple(box)), self.dtype)


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(len(range(part.start, part.stop, part.step)) for part in box)


def picked(frames: Frames, numbers: NDArray[np.intp]) -> LazyFrames:
    """`frames[numbers]`, for `numbers` shaped (view,) or (view, step)."""
    return LazyFrames(numbers.shape + frames.shape[1:], frames.dtype, partial(_read_picked, frames, numbers))


def _read_picked(frames: Frames, numbers: NDArray[np.intp], box: Box) -> NDArray[Any]:
    return frames[numbers[box[: numbers.ndim]], *box[numbers.ndim :]]


def arranged(frames: Frames, stored: Sequence[str]) -> LazyFrames:
    """`frames`, whose axes are named by `stored`, in the order (view, [step,] row, column)."""
    if len(stored) != len(frames.shape):
        raise ValueError(f"the axes are named {','.join(stored)}, but the array is shaped {frames.shape}.")
    names = [name for name in AXES if name != "step" or name in stored]
    shape = tuple(frames.shape[stored.index(name)] if name in stored else 1 for name in names)
    return LazyFrames(shape, frames.dtype, partial(_read_arranged, frames, [names.index(name) for name in stored]))


def _read_arranged(frames: Frames, places: list[int], box: Box) -> NDArray[Any]:
    return frames[tuple(box[place] for place in places)].transpose(np.argsort(places)).reshape(box_shape(box))


def mirrored(frames: Frames, axis: int) -> LazyFrames:
    """`np.flip(frames, axis)`."""
    return LazyFrames(frames.shape, frames.dtype, partial(_read_mirrored, frames, axis % len(frames.shape)))


def _read_mirrored(frames: Frames, axis: int, box: Box) -> NDArray[Any]:
    wanted = range(frames.shape[axis])[::-1][box[axis]][::-1]
    stored = frames[*box[:axis], slice(wanted.start, wanted.stop, wanted.step), *box[axis + 1 :]]
    return np.ascontiguousarray(np.flip(stored, axis))


def grey(pixels: NDArray[Any]) -> NDArray[Any]:
    """The one value of (..., channel) pixels that are grey or RGB, with or without alpha."""
    if pixels.shape[-1] > 2 and not all(np.array_equal(pixels[..., 0], pixels[..., n], equal_nan=True) for n in (1, 2)):
        raise ValueError("its red, green and blue differ; save the frames as grey values, not colour.")
    return pixels[..., 0]


def joined(stacks: Sequence[Frames]) -> Frames:
    """Stacks, or single 2D frames, one after another. They are few and small: flats or darks."""
    if len(stacks) == 1:
        return stacks[0]
    return np.concatenate([stack[:][None] if len(stack.shape) == 2 else stack[:] for stack in stacks])


def read_npy(path: Path) -> LazyFrames:
    with blame(path):
        array = _mapped(path)
    return LazyFrames(array.shape, array.dtype.newbyteorder("="), partial(_read_npy, path.absolute()))


def _read_npy(path: Path, box: Box) -> NDArray[Any]:
    with blame(path):
        return np.array(_mapped(path)[box])


def _mapped(path: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, "r")  # never unpickles
    except ValueError as error:
        raise ValueError(f"it is not a whole .npy array of numbers ({error}).") from None
