"""Frames are stored one after another, and slabs want a few rows of each. This keeps that cheap."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.files.compression import packed_by_frame
from pnp.files.frames import Box, LazyFrames
from pnp.scan import Frames, Scan
from pnp.streaming.executor import COPIED, Executor
from pnp.streaming.slabs import Slab, blocks, within

Copies = list[tuple[range, Any]]  # rows of a stack and their values, or a future of those


def held(scan: Scan, rows: range, budget: int, executor: Executor[Any]) -> Scan:
    """`scan`, with these rows read once if that pays: into `budget` bytes of memory, or unpacked onto the disk."""
    stacks = {
        key: each for key in ("projections", "flats", "darks") if isinstance(each := getattr(scan, key), LazyFrames)
    }
    small = sum(map(row_bytes, stacks.values())) * len(rows) <= budget
    for name, frames in stacks.items() if small or packed_by_frame(scan) else ():
        copy = frames[..., within(rows), :] if small else _unpacked(name, frames, rows, executor)
        scan = _served(scan, name, [(rows, copy)])
    return scan


def read_ahead(scan: Scan, rows: Callable[[Slab], range]) -> tuple[Scan, Callable[[list[Slab]], Iterator[Slab]]]:
    """The same scan, and a way to go through slabs while the `rows` of the next one load on a thread."""
    frames, copies = scan.projections, Copies()

    def along(slabs: list[Slab]) -> Iterator[Slab]:
        with ThreadPoolExecutor(1) as thread:
            for number, slab in enumerate(slabs):
                del copies[:-1]
                for ahead in map(rows, slabs[number + len(copies) : number + 2]) if len(slabs) > 1 else ():
                    copies.append((ahead, thread.submit(frames.__getitem__, np.s_[..., within(ahead), :])))
                yield slab
        copies.clear()

    return (_served(scan, "projections", copies), along) if isinstance(frames, LazyFrames) else (scan, iter)


def row_bytes(frames: Frames) -> int:
    """The size of one row of all the frames."""
    return math.prod(frames.shape) // frames.shape[-2] * frames.dtype.itemsize


def _served(scan: Scan, name: str, copies: Copies) -> Scan:
    frames = getattr(scan, name)
    return replace(scan, **{name: replace(frames, read=partial(_read, frames, copies))})


def _read(frames: Frames, copies: Copies, box: Box) -> NDArray[Any]:
    *outer, wanted, columns = box
    for rows, copy in copies:
        if wanted.start in rows and wanted.stop - 1 in rows:
            values = copy.result() if isinstance(copy, Future) else copy
            return values[*outer, slice(wanted.start - rows.start, wanted.stop - rows.start, wanted.step), columns]
    return frames[box]


def _unpacked(name: str, frames: Frames, rows: range, executor: Executor[Any]) -> Frames:
    count, space = frames.shape[0], executor.space
    copy = space.array(name, (*frames.shape[:-2], len(rows), frames.shape[-1]), frames.dtype)
    for part in blocks(range(space.done.get(name, 0), count), COPIED // math.prod(copy.shape[1:])):
        copy[within(part)] = frames[within(part), ..., within(rows), :]
        space.record([copy], **{name: part.stop})
        executor.progress(f"{name} unpacked", part.stop, count)
    return copy
