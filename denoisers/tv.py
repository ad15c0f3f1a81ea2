"""Total-variation denoising: the u that minimises |u - image|^2 / 2 + weight x sigma x sum |gradient u|.

Solved in the dual by Beck and Teboulle's fast gradient projection, with the momentum of Chambolle and Dossal. The
number of steps is fixed and there is no warm start, so the denoiser is one continuous map and a solver can converge.
"""

from itertools import pairwise

import numba
import numpy as np
import torch
from torch.nn.functional import pad

from denoisers.base import Denoiser
from pnp_runtime.kernels import cached
from pnp_runtime.threads import run_tasks
from pnp_runtime.vectors import LANES, fma, iota, load, maximum, sqrt, store, where

_STEP = 1 / 8  # the gradient's squared norm is below 8
_DAMPING = 10  # less converges a little sooner, but overshoots where the image is flat
_ROUND = 25  # steps that bands take, with as many rows of margin, before they exchange them
_IMAGE, _DUAL, _AHEAD = 0, 1, 3  # fields; the dual and its extrapolation each have a y and an x part


class TotalVariation(Denoiser):
    """The prox of isotropic total variation, to the accuracy that `steps` gives."""

    averagedness = 0.5  # the exact prox's; with the default steps the result is about 0.001 sigma from that
    memory = 50

    def __init__(self, weight: float = 0.8, steps: int = 150) -> None:
        super().__init__()
        if not (0 < weight < np.inf and steps >= 1):
            raise ValueError(f"tv needs a positive weight and at least one step, not {weight} and {steps}.")
        self.weight = weight
        self.halo = steps + 1  # a step reaches one pixel further
        self._momenta = (np.arange(steps) / (np.arange(steps) + _DAMPING)).astype(np.float32)

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        scale = self.weight * sigma
        scaled = images / scale
        if scaled.requires_grad or scaled.device.type != "cpu":
            return images + scale * _change_in_torch(scaled, self._momenta.tolist())
        change = scaled.numpy()
        bands = max(1, min(torch.get_num_threads() // len(images), images.shape[1] // (4 * _ROUND)))
        run_tasks(lambda index: np.copyto(change[index], _change(change[index], self._momenta, bands)), len(images))
        return images + scale * torch.from_numpy(change)


def _change_in_torch(images: torch.Tensor, momenta: list[float]) -> torch.Tensor:
    """The prox at weight 1 minus the image, on any device and with gradients."""

    def gradient(values: torch.Tensor) -> torch.Tensor:
        return torch.stack([pad(values.diff(dim=1), (0, 0, 0, 1)), pad(values.diff(dim=2), (0, 1))])

    def divergence(field: torch.Tensor) -> torch.Tensor:  # the last row and column, which roll brings round, are zero
        return field[0] - field[0].roll(1, 1) + field[1] - field[1].roll(1, 2)

    dual = ahead = images.new_zeros(2, *images.shape)
    for momentum in momenta:
        moved = ahead + _STEP * gradient(images + divergence(ahead))
        moved = moved * moved.square().sum(0).clamp(min=1).rsqrt()
        dual, ahead = moved, dual.lerp(moved, 1 + momentum)
    return divergence(dual)


def _change(image: np.ndarray, momenta: np.ndarray, bands: int) -> np.ndarray:
    """What `_change_in_torch` gives for one (y, x) image. Its bands of rows run on threads of their own."""
    rows, columns = image.shape
    # (row, field, column), with a row and a vector of zeros in front, which are the boundary condition.
    state = np.zeros((rows + 1, 5, columns + -columns % LANES + 2 * LANES), np.float32)
    inside = slice(LANES, LANES + columns)
    state[1:, _IMAGE, inside] = image
    if bands == 1:
        _iterate(state, columns, momenta)
    else:
        edges = np.linspace(1, rows + 1, bands + 1).astype(int)
        spans = [slice(max(0, start - 1 - _ROUND), stop + _ROUND) for start, stop in pairwise(edges)]
        for first in range(0, len(momenta), _ROUND):
            parts, steps = [state[span].copy() for span in spans], momenta[first : first + _ROUND]
            run_tasks(lambda band: _iterate(parts[band], columns, steps), bands)  # noqa: B023
            for part, span, (start, stop) in zip(parts, spans, pairwise(edges), strict=True):
                state[start:stop] = part[start - span.start : stop - span.start]
    return np.diff(state[:, _DUAL, inside], axis=0) + np.diff(state[1:, _DUAL + 1, LANES - 1 : inside.stop], axis=1)


@cached
@numba.njit(nogil=True)
def _iterate(state: np.ndarray, columns: int, momenta: np.ndarray) -> None:
    """One pass down the rows for each step, with the primal image kept for two rows only."""
    rows, fields, width = state.shape
    line = fields * width
    primal = np.zeros((2, width), np.float32)
    for momentum in momenta:
        for row in range(rows):
            here = below = row % 2 * width
            if row + 1 < rows:
                below = width - here
                for x in range(LANES, width - LANES, LANES):
                    at = (row + 1) * line + _AHEAD * width + x
                    flow = (
                        load(state, at) - load(state, at - line) + load(state, at + width) - load(state, at + width - 1)
                    )
                    store(primal, below + x, load(state, at + (_IMAGE - _AHEAD) * width) + flow)
            for x in range(LANES, width - LANES if row else 0, LANES):
                ahead, dual = row * line + _AHEAD * width + x, row * line + _DUAL * width + x
                centre = load(primal, here + x)
                right = where(iota() < LANES + columns - 1 - x, load(primal, here + x + 1), centre)
                down = fma(load(primal, below + x) - centre, _STEP, load(state, ahead))
                across = fma(right - centre, _STEP, load(state, ahead + width))
                shrink = 1.0 / sqrt(maximum(fma(down, down, across * across), 1.0))
                down, across = down * shrink, across * shrink
                store(state, ahead, fma(down - load(state, dual), momentum, down))
                store(state, ahead + width, fma(across - load(state, dual + width), momentum, across))
                store(state, dual, down)
                store(state, dual + width, across)
