"""What the Triton kernels are built from.

Triton spreads a block over the threads by its own rules, which change between releases wherever it can't see that
addresses are contiguous. The loads here are flat, so their layout is known: the last axes go across the threads, and
what is left of the first stays in each thread's registers.
"""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


def kernel(function: Callable[..., None]) -> Any:
    """Compile `function` once for all values of its integers; Triton would do so again for each pattern of them."""
    parameters = inspect.signature(function).parameters.values()
    return triton.jit(function, do_not_specialize=[p.name for p in parameters if p.annotation in (tl.int32, tl.int64)])


@triton.jit
def saturate(value: tl.tensor) -> tl.tensor:
    """Clamp to [0, 1], which the GPU does at no cost in the instruction before."""
    return tl.minimum(tl.maximum(value, 0.0), 1.0)


@triton.jit
def hat(distance: tl.tensor) -> tl.tensor:
    return saturate(1 - tl.abs(distance))


@triton.jit
def nearest(fraction: tl.tensor, count: tl.tensor) -> tl.tensor:
    """`round(fraction * count)` in one instruction: read as a float, a small integer is a multiple of 2 ** -149."""
    return (fraction * count.to(tl.float32, bitcast=True)).to(tl.int32, bitcast=True)


@triton.jit
def advance(pointer: tl.tensor, steps: tl.tensor, stride: tl.tensor) -> tl.tensor:
    """`pointer` moved on by `steps` x `stride` bytes, neither of them negative."""
    if INTERPRETED:
        address = pointer.to(tl.int64) + steps.to(tl.int64) * stride
    else:  # only in this form does ptxas make one instruction of it, and not three
        address = tl.inline_asm_elementwise(
            "{.reg .b32 a, b; mov.b64 {a, b}, $3; mad.lo.cc.u32 a, $1, $2, a; madc.hi.u32 b, $1, $2, b;"
            "mov.b64 $0, {a, b};}",
            "=l,r,r,l",
            [steps, stride, pointer.to(tl.int64)],
            tl.int64,
            is_pure=True,
            pack=1,
        )
    return address.to(pointer.dtype)


@triton.jit
def gather(pointers: tl.tensor) -> tl.tensor:
    return tl.load(pointers.ravel()).reshape(pointers.shape)


@triton.jit
def gather_pairs(pointers: tl.tensor) -> tl.tuple:
    """Two floats from each 64-bit word."""
    words = gather(pointers)
    return words.to(tl.int32).to(tl.float32, bitcast=True), (words >> 32).to(tl.int32).to(tl.float32, bitcast=True)


@triton.jit
def store_pairs(pointers: tl.tensor, first: tl.tensor, second: tl.tensor, mask: tl.tensor) -> None:
    low, high = first.to(tl.uint32, bitcast=True).to(tl.int64), second.to(tl.uint32, bitcast=True).to(tl.int64)
    tl.store(pointers, low | (high << 32), mask)


@triton.jit
def block_indices(DEEP: tl.constexpr, LANES: tl.constexpr) -> tl.tensor:
    """(DEEP, 1, LANES): this program's slices or rows, with neighbours in neighbouring threads."""
    return (tl.program_id(1) * DEEP + tl.arange(0, DEEP)[:, None, None]) * LANES + tl.arange(0, LANES)[None, None, :]


@triton.jit
def load_triple(table: tl.tensor, index: tl.tensor) -> tl.tuple:
    entry = table + 3 * index
    return tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)


@triton.jit
def affine(triple: tl.tuple, x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """Both directions take their weights from this one order of operations, so those agree to the last bit."""
    return tl.fma(triple[0], x, tl.fma(triple[1], y, triple[2]))
