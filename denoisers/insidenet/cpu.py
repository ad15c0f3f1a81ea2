"""One scale of INSIDEnet on the CPU: a block of patches stays in the first-level cache through all layers.

A block is (64 coefficients, BLOCK neighbouring patches of one row), so a vector's lanes are patches and each matrix
entry is a broadcast. Four coefficients by three vectors fill the registers of AVX2.
"""

from typing import Any

import numpy as np
import torch
from numba import njit

from denoisers.insidenet.context import FEATURES
from denoisers.insidenet.layers import Layers
from denoisers.insidenet.patches import SIZE
from pnp_runtime.kernels import cached
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES, element, fma, load, maximum, minimum, reinterpret, scratch, splat, store

PIXELS = SIZE**2
BLOCK = 3 * LANES
STATE = PIXELS * BLOCK
KINDS = FEATURES * BLOCK
PITCH = BLOCK + LANES
BAND = 4  # patch rows in a task; bands two apart share no pixel


def removed(
    layers: Layers,
    padded: torch.Tensor,
    offsets: torch.Tensor,
    guide: torch.Tensor | None,
    features: torch.Tensor | None,
    rows: torch.Tensor,
    columns: torch.Tensor,
) -> torch.Tensor:
    """See `layers.removed`; the result still has its margins."""
    result = torch.zeros_like(padded)
    optional = zip((*layers[1:], guide, features), (2, 3, 4, 3, 4), strict=True)  # with its number of axes
    given = (layers.matrices, *(torch.empty([0] * axes) if each is None else each for each, axes in optional))
    arrays = [each.detach().numpy() for each in (*given, padded, offsets, rows, columns, result)]
    for first in (0, BAND):
        starts = range(first, len(rows), 2 * BAND)
        tasks = [(image, start) for image in range(len(padded)) for start in starts]
        run_tasks(lambda index, tasks=tasks: _band(*tasks[index], *arrays), len(tasks))  # type: ignore[misc]
    return result


@njit(inline="always")
def _gate(value: Any, steepness: Any) -> Any:
    """value * sigmoid(steepness * (|value| - 1)), with 2 ** power split into a whole power and a polynomial."""
    power = minimum(maximum((1 - abs(value)) * (steepness * np.float32(1.442695)), -30), 30)
    rounded = power + 12582912  # adding 1.5 * 2 ** 23 leaves the nearest whole number in the lowest bits
    rest = power - (rounded - 12582912)
    series = fma(fma(fma(rest, 0.00132765, 0.00967554), rest, 0.05550713), rest, 0.2402212)
    series = fma(fma(series, rest, 0.69314697), rest, 1)
    return value / (1 + reinterpret(reinterpret(series) + (reinterpret(rounded) << 23)))


@cached
@njit(nogil=True)
def _multiply(matrices: Any, layer: int, inputs: int, source: Any, target: Any) -> None:
    for out in range(0, PIXELS, 4):
        a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = splat(0.0)
        for k in range(inputs):
            at, entry = k * BLOCK, (layer * inputs + k) * PIXELS + out
            x0, x1, x2 = load(source, at), load(source, at + LANES), load(source, at + 2 * LANES)
            m = element(matrices, entry)
            a0, a1, a2 = fma(x0, m, a0), fma(x1, m, a1), fma(x2, m, a2)
            m = element(matrices, entry + 1)
            b0, b1, b2 = fma(x0, m, b0), fma(x1, m, b1), fma(x2, m, b2)
            m = element(matrices, entry + 2)
            c0, c1, c2 = fma(x0, m, c0), fma(x1, m, c1), fma(x2, m, c2)
            m = element(matrices, entry + 3)
            d0, d1, d2 = fma(x0, m, d0), fma(x1, m, d1), fma(x2, m, d2)
        for index, value in enumerate((a0, a1, a2, b0, b1, b2, c0, c1, c2, d0, d1, d2)):
            store(target, out * BLOCK + index * LANES, value)


@cached
@njit(nogil=True)
def _gather(image: Any, row: int, first: int, count: int, window: Any, centred: Any) -> None:
    """Fill a block with `count` patches of one padded image, less their means."""
    for y in range(SIZE):
        line = image[2 * row + y, 2 * first :]
        for x in range(count + 3):
            window[y, 0, x], window[y, 1, x] = line[2 * x], line[2 * x + 1]
    for lane in range(0, BLOCK, LANES):
        # Differences from one pixel come first, so that a large offset costs no precision.
        corner, total = load(window, lane), splat(0.0)
        for pixel in range(PIXELS):
            value = load(window, (pixel // SIZE * 2 + pixel % 2) * PITCH + pixel % SIZE // 2 + lane) - corner
            store(centred, pixel * BLOCK + lane, value)
            total += value
        for at in range(lane, STATE, BLOCK):
            store(centred, at, fma(total, -1 / PIXELS, load(centred, at)))


@cached
@njit(nogil=True)
def _through_layers(
    matrices: Any, steepness: Any, guiding: Any, mixing: Any, centred: Any, guide: Any, features: Any, result: Any
) -> None:
    state, trusts, doubts = scratch(STATE, np.float32), scratch(STATE, np.float32), scratch(STATE, np.float32)
    _multiply(matrices, 0, PIXELS, centred, result)
    for layer in range(len(matrices) - 1):
        if len(steepness):
            for at in range(0, STATE, LANES):
                store(state, at, _gate(load(result, at), element(steepness, layer * PIXELS + at // BLOCK)))
        elif len(guiding):
            _multiply(guiding, layer, PIXELS, guide, state)
            _multiply(mixing, 2 * layer, FEATURES, features, trusts)
            _multiply(mixing, 2 * layer + 1, FEATURES, features, doubts)
            for at in range(0, STATE, LANES):
                trust = fma(abs(load(state, at)), load(features, at % BLOCK), load(trusts, at))
                value = load(result, at) * trust
                store(state, at, (value - minimum(maximum(value, -1), 1)) / (trust + load(doubts, at)))
        else:
            for at in range(0, STATE, LANES):
                value = load(result, at)
                store(state, at, value - minimum(maximum(value, -1), 1))
        _multiply(matrices, layer + 1, PIXELS, state, result)


@cached
@njit(nogil=True)
def _band(
    image: int, start: int, matrices: Any, steepness: Any, guiding: Any, mixing: Any, guide: Any, features: Any,
    padded: Any, offsets: Any, rows: Any, columns: Any, out: Any,
) -> None:  # fmt: skip
    centred, leading, kept = scratch(STATE, np.float32), scratch(STATE, np.float32), scratch(STATE, np.float32)
    share, offset = scratch(BLOCK, np.float32), scratch(BLOCK, np.float32)
    kinds = scratch(KINDS, np.float32)
    # The pixels under a block as (y, even or odd x, x // 2), where each pixel of its patches is a run of lanes.
    window = np.zeros((SIZE, 2, PITCH), np.float32)
    for row in range(start, min(start + BAND, len(rows))):
        for first in range(0, len(columns), BLOCK):
            count = min(BLOCK, len(columns) - first)
            _gather(padded[image], row, first, count, window, centred)
            if len(guiding):
                _gather(guide[image], row, first, count, window, leading)
                for x in range(BLOCK):
                    for feature in range(FEATURES):
                        kinds[feature * BLOCK + x] = features[image, row, first + min(x, count - 1), feature]
            _through_layers(matrices, steepness, guiding, mixing, centred, leading, kinds, kept)

            for x in range(BLOCK):
                share[x] = rows[row] * columns[first + x] if x < count else 0
                offset[x] = offsets[image, row, first + x] if x < count else 0
            window[:] = 0
            for x in range(SIZE):
                for y in range(SIZE):
                    for lane in range(0, BLOCK, LANES):
                        at, to = (y * SIZE + x) * BLOCK + lane, (2 * y + x % 2) * PITCH + x // 2 + lane
                        taken = load(centred, at) - load(kept, at) + load(offset, lane)
                        store(window, to, fma(taken, load(share, lane), load(window, to)))
            for y in range(SIZE):
                line = out[image, 2 * row + y, 2 * first :]
                for x in range(count + 3):
                    line[2 * x] += window[y, 0, x]
                    line[2 * x + 1] += window[y, 1, x]
