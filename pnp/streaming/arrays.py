"""Arrays that a solver keeps on disk, with the few operations that pnp.solvers.arrays allows it."""

import math
import operator
import uuid
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partialmethod
from typing import Any

import torch
from numpy.typing import DTypeLike

from pnp.streaming.disk import DiskArray
from pnp.streaming.slabs import Slab, cut, within
from pnp.streaming.workspace import Workspace

BLOCK = 2**21  # elements; without a halo, a larger block is no faster
COPIES = 16  # bytes for each element of each argument: its block, and the terms that add up to it
MOST_FILES = 4  # a sum of more is written out, so that reading it stays cheap and its terms can go
ALL = slice(None)


@dataclass(frozen=True, eq=False)
class Streamed:
    """An immutable array of 3 or more axes. Slices of it and arithmetic on it are evaluated as its blocks are read."""

    store: "Store"
    shape: tuple[int, ...]
    read: Callable[[slice, slice], torch.Tensor]  # takes slices of the first two axes
    files: int = 1  # how many `read` opens
    file: DiskArray | None = None  # the store's file that holds exactly this array, if one does

    __array_ufunc__ = None  # a NumPy number leaves the arithmetic to this class

    @property
    def device(self) -> torch.device:
        return self.store.device

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "Streamed":
        given = index if isinstance(index, tuple) else (index, ALL)
        spans = [range(length)[part] for length, part in zip(self.shape, given, strict=False)]

        def read(*box: slice) -> torch.Tensor:
            chosen = (span[part] for span, part in zip(spans, box, strict=True))
            return self.read(*(slice(each.start, each.stop, each.step) for each in chosen))

        return Streamed(self.store, (*map(len, spans), *self.shape[2:]), read, self.files)

    def load(self) -> torch.Tensor:
        return self.read(ALL, ALL)

    def written(self) -> "Streamed":
        """The same values in a file of their own."""
        return self if self.file else self.blockwise(lambda block: block, self)

    def saved(self, name: str) -> DiskArray:
        """A copy that lasts as long as the workspace."""
        copy = self.blockwise(lambda block: block, self)
        return DiskArray(copy.file.path.replace(self.store.space.folder / name), self.shape)

    def blockwise(self, function: Callable[..., Any], *arrays: Any, halo: int = 0, memory: int = 0) -> Any:
        """`function(*arrays)` on disk, for a function that reaches at most `halo` entries along the first axis."""
        results: list[Streamed] = []
        for slab, blocks in self._blocks(arrays, halo, memory):
            given = function(*blocks)
            several = isinstance(given, tuple)
            parts = [each[within(*slab)].cpu().numpy() for each in (given if several else [given])]
            results = results or [self.store.zeros((self.shape[0], *each.shape[1:]), each.dtype) for each in parts]
            for result in results:
                result.write(within(slab.core), parts.pop(0))
            del given, blocks
        return tuple(results) if several else results[0]

    def gathered(self, function: Callable[..., torch.Tensor], *arrays: Any) -> torch.Tensor:
        """The small results of `function` on each block, joined."""
        return torch.cat([function(*blocks).clone() for _, blocks in self._blocks(arrays, 0, 0)])

    def write(self, index: slice | tuple[slice, slice], values: Any) -> None:
        """Only for filling what `Store.zeros` gave."""
        assert self.file is not None
        self.file[index] = values

    def _blocks(self, arrays: tuple[Any, ...], halo: int, memory: int) -> Iterator[tuple[Slab, list[Any]]]:
        length, sizes = self.shape[0], [math.prod(each.shape[1:]) for each in arrays if isinstance(each, Streamed)]
        fitting = self.store.budget // (memory * sizes[0] + COPIES * (max(sizes) + sum(sizes))) - 2 * halo

        def block(array: Any, index: slice) -> Any:
            if isinstance(array, Streamed):
                return array.read(index, ALL)
            return array[index] if isinstance(array, torch.Tensor) and array.shape[:-2][:1] == (length,) else array

        for slab in cut(range(length), fitting if halo else min(fitting, BLOCK // max(sizes)), halo):
            yield slab, [block(each, within(slab.padded)) for each in arrays]

    def _with(self, function: Callable[[Any, Any], torch.Tensor], other: Any) -> "Streamed":
        streamed = isinstance(other, Streamed)
        if streamed and other.shape != self.shape:
            raise ValueError(f"Arrays on disk must have the same shape, not {self.shape} and {other.shape}.")

        def read(*box: slice) -> torch.Tensor:
            if isinstance(other, torch.Tensor):
                return function(self.read(*box), other.expand(self.shape)[box])
            return function(self.read(*box), other.read(*box) if streamed else other)

        result = Streamed(self.store, self.shape, read, self.files + (other.files if streamed else 0))
        return result.written() if result.files > MOST_FILES else result

    __add__ = __radd__ = partialmethod(_with, operator.add)
    __mul__ = __rmul__ = partialmethod(_with, operator.mul)
    __sub__ = partialmethod(_with, operator.sub)
    __rsub__ = partialmethod(_with, lambda ours, theirs: theirs - ours)
    __neg__ = partialmethod(_with, operator.mul, -1)


class Store:
    """The files of one solve, in a workspace of its own. Each lasts while its array or the last checkpoint needs it."""

    def __init__(self, space: Workspace, budget: int, device: torch.device) -> None:
        self.space, self.budget, self.device = space, budget, device
        self._checkpointed: dict[str, Any] = {}
        space.take_up()
        for path in space.folder.glob("*.array"):
            self._drop(path.name)

    def opened(self, file: DiskArray) -> Streamed:
        return Streamed(self, file.shape, lambda *box: torch.from_numpy(file[box]).to(self.device))

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike = "<f4") -> Streamed:
        file = self.space.array(f"{uuid.uuid4().hex}.array", shape, dtype)
        with file.path.open("wb") as handle:
            handle.truncate(file.nbytes)
        return self._owned(file)

    def checkpoint(self, state: dict[str, Any]) -> None:
        """Record a solver's written arrays, small tensors and JSON values."""
        entries, files = {}, []
        for name, value in state.items():
            if isinstance(value, Streamed) and (file := value.file):
                files.append(file)
                entries[name] = ["file", [file.path.name, file.shape, file.dtype.str]]
            elif isinstance(value, torch.Tensor):
                entries[name] = [str(value.dtype).removeprefix("torch."), value.tolist()]
            else:
                entries[name] = ["json", value]
        self.space.record(files, state=entries)
        self._checkpointed = dict(state)  # which lets the files of the one before go

    def resumed(self) -> dict[str, Any] | None:
        """The state at an earlier run's last checkpoint."""
        arrays: dict[str, Streamed] = {}  # two names may share a file
        for name, (kind, value) in self.space.done.get("state", {}).items():
            if kind == "file":
                arrays[value[0]] = arrays.get(value[0]) or self._owned(self.space.array(*value))
                value = arrays[value[0]]
            elif kind != "json":
                value = torch.tensor(value, dtype=getattr(torch, kind), device=self.device)
            self._checkpointed[name] = value
        return dict(self._checkpointed) or None

    def _owned(self, file: DiskArray) -> Streamed:
        array = replace(self.opened(file), file=file)
        weakref.finalize(array, self._drop, file.path.name)
        return array

    def _drop(self, name: str) -> None:
        if name not in self.space.files.get("state", ()):
            (self.space.folder / name).unlink(missing_ok=True)
