"""Tensors that live on disk, so that a solver can run unchanged on a problem larger than memory.

An operation on a `Paged` tensor goes through it a block of slices at a time, and leaves a new file. The operations are
numbered, and a checkpoint keeps their small results and the files still in use. A later run of the same program gets
those results back without any work, up to the checkpoint, and computes on from there.
"""

import weakref
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.utils._pytree import tree_leaves, tree_map

from pnp.streaming.disk import DiskArray, blocks, within
from pnp.streaming.workspace import replace_file

COPIES = 16  # of a block, that an operation's arguments and result may take
BLOCK = 2**23  # bytes; a larger one is no faster

_UNCHANGED = {"detach", "contiguous", "to"}
_DESCRIBING = {"shape", "ndim", "dtype", "device", "requires_grad", "is_cpu", "numel", "dim", "len", "new_tensor"}
_WITHIN_SLICES = {"and", "or", "pad", "fft_rfft2", "fft_irfft2", "avg_pool2d", "real", "square", "zeros_like"}
_GIVEN_AXES = {"roll": 2, "diff": 2, "unfold": 1, "cumsum": 1}  # the place of that argument
_JOINING: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.sum,
    "amin": torch.amin,
    "amax": torch.amax,
    "any": torch.any,
    "linalg_vector_norm": torch.linalg.vector_norm,
}


class Pager:
    """Keeps paged tensors in `folder`, and works on them within `room` bytes."""

    def __init__(self, folder: Path, room: int, device: torch.device) -> None:
        self.folder, self.room, self.device = folder, room, device
        self._count, self._live, self._dead = 0, set[DiskArray](), list[DiskArray]()
        self._results: dict[str, torch.Tensor] = {}  # by number; for a paged result, an empty batch of its like
        for path in folder.glob("*.checkpoint"):
            self._results |= safetensors.torch.load(path.read_bytes())
        self._saved = len(self._results)

    def opened(self, array: DiskArray) -> "Paged":
        like = torch.from_numpy(array[:0]).new_empty((), device=self.device).expand(array.shape)
        paged = like.as_subclass(Paged)
        paged.pager, paged.page = self, _Page(array)
        return paged

    def made(self, shape: tuple[int, ...], fill: Callable[[DiskArray], object]) -> "Paged":
        """A float32 tensor of zeros, after `fill` has written to it."""

        def compute() -> torch.Tensor:
            fill(self._new(shape, torch.float32))
            return torch.empty(0, *shape)

        return self._numbered(compute)  # type: ignore[return-value]

    def slicewise(self, function: Callable[..., torch.Tensor], *args: Any, step: int | None = None) -> torch.Tensor:
        """`function(*args)`, where each slice of the result, or each `step` of them, depends only on the same ones."""

        def compute() -> torch.Tensor:
            small, array = [], None
            for part, given in self._pieces(args, step):
                result = function(*given)
                if result.ndim < 3 or 1 in result.shape[-2:]:
                    small.append(result.clone())
                    continue
                array = array or self._new((_length(args), *result.shape[1:]), result.dtype)
                array[within(part)] = result.cpu().numpy()
            return torch.cat(small) if array is None else result.new_empty(0, *array.shape)

        return self._numbered(compute)

    def joined(self, function: Callable[..., torch.Tensor], join: Callable[..., torch.Tensor], *args: Any) -> Any:
        """`join` of the list of what `function` gives for each block."""
        return self._numbered(lambda: join([function(*given) for _, given in self._pieces(args)]))

    def checkpoint(self) -> None:
        if self._count > self._saved:
            for array in list(self._live):
                array.sync()
            recent = {str(number): self._results[str(number)] for number in range(self._saved, self._count)}
            replace_file(self.folder / f"{self._saved}.checkpoint", safetensors.torch.save(recent))
            self._saved = self._count
            while self._dead:
                self._dead.pop().path.unlink(missing_ok=True)

    def _numbered(self, compute: Callable[[], torch.Tensor]) -> torch.Tensor:
        if (name := str(self._count)) not in self._results:
            self._results[name] = compute().to("cpu", copy=True).contiguous()
        result, number = self._results[name], self._count
        self._count += 1
        if result.numel():
            return result.to(self.device, copy=True)
        paged = self.opened(array := self._array(number, result.shape[1:], result.dtype))
        self._live.add(array)
        weakref.finalize(paged.page, self._drop, number, array)
        return paged

    def _drop(self, number: int, array: DiskArray) -> None:
        self._live.discard(array)
        if number < self._saved:  # the last checkpoint may need it
            self._dead.append(array)
        else:
            array.path.unlink(missing_ok=True)

    def _array(self, number: int, shape: tuple[int, ...], dtype: torch.dtype) -> DiskArray:
        return DiskArray(self.folder / f"{number}.page", tuple(shape), torch.empty(0, dtype=dtype).numpy().dtype)

    def _new(self, shape: tuple[int, ...], dtype: torch.dtype) -> DiskArray:
        array = self._array(self._count, shape, dtype)
        with array.path.open("wb") as file:
            file.truncate(array.nbytes)
        return array

    def _pieces(self, args: Any, step: int | None = None) -> Iterator[tuple[range, Any]]:
        """For each block, its slices, and `args` with every tensor that has that axis cut to them."""
        length = _length(args)
        size = max(each.page.array.nbytes for each in tree_leaves(args) if isinstance(each, Paged)) // length
        for part in blocks(range(length), step or max(min(self.room // COPIES, BLOCK) // size, 1)):

            def cut(value: Any, index: slice = within(part)) -> Any:  # noqa: B008 (this block's)
                if isinstance(value, Paged):
                    return value.load(index)
                return value[index] if isinstance(value, torch.Tensor) and value.shape[:-2] == (length,) else value

            yield part, tree_map(cut, args)


class _Page:
    """An array whose file lasts as long as this does."""

    def __init__(self, array: DiskArray) -> None:
        self.array = array


class Paged(torch.Tensor):
    """Stands for a tensor of three axes, which is cut along the first. An operation that it can't cut is refused."""

    pager: Pager
    page: _Page

    def load(self, index: Any) -> torch.Tensor:
        return torch.from_numpy(self.page.array[index]).to(self.pager.device)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = (function.__self__ if function.__name__ == "__get__" else function).__name__
        name, keywords = named.strip("_"), kwargs or {}
        if name in _DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **keywords)
        first = next(each for each in tree_leaves((args, keywords)) if isinstance(each, Paged))
        pager = first.pager

        def on_block(args: Any, keywords: Any) -> Any:
            result = function(*args, **keywords)
            return args[0] if result is None else result

        if name in ("flatten", "reshape"):
            name = "to" if function(torch.empty(first.shape, device="meta"), *args[1:]).shape == first.shape else name
        if name in _UNCHANGED:
            return first
        if name == "new_zeros":
            return pager.made(tuple(args[1:]), lambda _: None)
        if name == "cpu":
            return pager.joined(on_block, torch.cat, args, keywords).cpu()
        if name == "aminmax":
            return first.amin(), first.amax()
        if name == "mean":
            total = first.sum(*args[1:], **keywords)
            return total * (total.numel() / first.numel())
        if name == "getitem" and [*map(type, tree_leaves(args[1]))] == [type(...), slice, slice, slice]:
            return pager.opened(first.page.array.part(args[1][1]))[..., *args[1][2:]]
        if name in _JOINING and not _within_slices(name, args, keywords):
            return pager.joined(on_block, lambda parts: _JOINING[name](torch.stack(parts), dim=0), args, keywords)
        if not _within_slices(name, args, keywords):
            raise NotImplementedError(f"{named} can't be applied to a tensor on disk a block at a time.")
        result: Any = pager.slicewise(on_block, args, keywords)
        if name != "setitem" and (named.endswith("__") or not named.endswith("_")):
            return result
        args[0].page = result.page  # in place for the caller, though the old file stays as it was
        return args[0]


def _length(args: Any) -> int:
    return next(each.shape[0] for each in tree_leaves(args) if isinstance(each, Paged))


@cache
def _pointwise(name: str) -> bool:
    operator = getattr(torch.ops.aten, name, None)
    return operator is not None and any(torch.Tag.pointwise in getattr(operator, each).tags for each in operator)


def _within_slices(name: str, args: Any, keywords: dict[str, Any]) -> bool:
    """Whether each slice of the result depends only on the same slice of the arguments."""
    if name in ("getitem", "setitem"):
        first, *others = (part for part in tree_leaves(args[1]) if part is not None)
        return len(others) < 3 if first is ... else isinstance(first, slice) and first == slice(None)
    if name in _JOINING or name in _GIVEN_AXES:
        place = _GIVEN_AXES.get(name, 1)
        axes = keywords.get("dim", args[place] if args[place:] else -1 if name == "diff" else 0)
        return {None, 0, -args[0].ndim}.isdisjoint(tree_leaves(axes))
    return name in _WITHIN_SLICES or _pointwise(name)
