"""Retrieval on the CPU in one pass over the counts."""

from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from pnp.preprocess.grating.curves import MOMENTS, compare, describe, wrap
from pnp.preprocess.grating.reference import Reference
from pnp_runtime.kernels import cached
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES, element, floor, fma, load, splat, sqrt, store, where

TASK_VIEWS = 16
BLOCK = 8192  # pixels whose reference stays in the cache from view to view
STAGGER = 80  # between arrays' starts: frames of 2^n pixels would put all of them in one set of the cache

# atan(t) / t as a polynomial in t * t, highest power first, for t in [0, 1]; the error is about float32's rounding.
ARCTANGENT = tuple(
    np.polynomial.Chebyshev.interpolate(lambda square: np.arctan(square**0.5) / square**0.5, 7, domain=(0, 1))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .astype(np.float32)
)

# The shared formulas call torch's functions; inside a kernel these stand for the vector ones.
overload(torch.floor, strict=False)(lambda a: lambda a: floor(a))
overload(torch.sqrt, strict=False)(lambda a: lambda a: sqrt(a))
overload(torch.where, strict=False)(lambda mask, a, b: lambda mask, a, b: where(mask, a, b))
for _formula in (wrap, describe, compare):
    register_jitable(forceinline=True)(_formula)


def fused_signals(counts: torch.Tensor, matrices: NDArray[np.float32], reference: Reference) -> torch.Tensor:
    """(6, view, pixel): the fields of `Signals`, from (view, step, pixel) counts of at least LANES pixels."""
    views, _, pixels = counts.shape
    signals = np.empty((6, views * pixels + STAGGER), np.float32)
    curves = torch.nn.functional.pad(reference.curves, (0, STAGGER)).numpy()
    arrays = (counts.numpy(), matrices, curves, *reference.neighbours(views), signals)
    size = max(1, min(TASK_VIEWS, views // torch.get_num_threads()))
    run_tasks(lambda task: _kernel(*arrays, task * size, min(views, (task + 1) * size)), -(-views // size))
    return torch.from_numpy(signals)[:, :-STAGGER].unflatten(1, (views, pixels))


@cached
@numba.njit(nogil=True)
def _kernel(
    counts: Any, matrices: Any, curves: Any, before: Any, after: Any, share: Any, signals: Any, first: int, stop: int
) -> None:
    (_, steps, pixels), pitch = counts.shape, curves.shape[2]
    for block in range(0, pixels, BLOCK):
        for view in range(first, stop):
            early, late, towards = before[view] * 6 * pitch, after[view] * 6 * pitch, share[view]
            for start in range(block, min(block + BLOCK, pixels), LANES):
                pixel = min(start, pixels - LANES)  # the last vector overlaps the one before it
                fit = of_mean = of_phasor = (splat(0.0), splat(0.0), splat(0.0))
                for step in range(steps):
                    frame, at = load(counts, (view * steps + step) * pixels + pixel), view * MOMENTS * steps + step
                    fit = _add(fit, frame, matrices, at, steps)
                    of_mean = _add(of_mean, frame, matrices, at + 3 * steps, steps)
                    of_phasor = _add(of_phasor, frame, matrices, at + 6 * steps, steps)
                curve = _mix(curves, early + pixel, late + pixel, towards, pitch)
                variances = _mix(curves, early + pixel + 3 * pitch, late + pixel + 3 * pitch, towards, pitch)
                found = compare(fit + of_mean + of_phasor, _angle(fit[1], fit[2]), curve + variances)
                for row in range(6):
                    store(signals, row * signals.shape[1] + view * pixels + pixel, found[row])


@numba.njit(forceinline=True)
def _add(sums: Any, frame: Any, matrices: Any, at: int, stride: int) -> Any:
    """Three of the moments, with one more step added."""
    return (
        fma(frame, element(matrices, at), sums[0]),
        fma(frame, element(matrices, at + stride), sums[1]),
        fma(frame, element(matrices, at + 2 * stride), sums[2]),
    )


@numba.njit(forceinline=True)
def _mix(curves: Any, early: int, late: int, towards: float, stride: int) -> Any:
    """Three rows of the reference, between two moments."""
    a, b, c = load(curves, early), load(curves, early + stride), load(curves, early + 2 * stride)
    if early == late:
        return a, b, c
    return (
        fma(load(curves, late) - a, towards, a),
        fma(load(curves, late + stride) - b, towards, b),
        fma(load(curves, late + 2 * stride) - c, towards, c),
    )


@numba.njit(forceinline=True)
def _angle(x: Any, y: Any) -> Any:
    """atan2(y, x)."""
    steep = abs(y) > abs(x)
    tangent = abs(where(steep, x, y) / where(steep, y, x))
    square = tangent * tangent
    odd, even = splat(ARCTANGENT[0]), splat(ARCTANGENT[1])  # two short chains run side by side
    for power in range(2, len(ARCTANGENT), 2):
        odd, even = fma(odd, square * square, ARCTANGENT[power]), fma(even, square * square, ARCTANGENT[power + 1])
    angle = fma(odd, square, even) * tangent
    angle = where(steep, np.pi / 2 - angle, angle)
    angle = where(x < 0, np.pi - angle, angle)
    return where(y < 0, -angle, angle)
