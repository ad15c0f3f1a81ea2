"""Cutting a range of slices, rows or views into pieces."""

from typing import NamedTuple


class Slab(NamedTuple):
    """The `core` that a piece of work gives, and the range with its halo from which that is computed."""

    core: range
    padded: range


def cut(wanted: range, size: int, halo: int = 0, whole: range | None = None) -> list[Slab]:
    """`wanted` in slabs. Given `whole`, they are cut from that, so their padded ranges do not depend on `wanted`."""
    whole = whole or wanted
    return [
        Slab(core, overlap(range(block.start - halo, block.stop + halo), whole))
        for block in blocks(whole, size)
        if (core := overlap(block, wanted))
    ]


def blocks(whole: range, size: int) -> list[range]:
    """`whole` in pieces of `size`, or else of 1. The last may be shorter."""
    return [whole[start : start + max(size, 1)] for start in range(0, len(whole), max(size, 1))]


def overlap(one: range, other: range) -> range:
    start = max(one.start, other.start)
    return range(start, max(min(one.stop, other.stop), start))


def within(part: range, whole: range = range(0)) -> slice:
    """The index of `part` in an array that holds `whole`, or else that starts at 0."""
    return slice(part.start - whole.start, part.stop - whole.start)
