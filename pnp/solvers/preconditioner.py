"""A circulant model of A^T W A in each slice, measured from its response to a point."""

from dataclasses import dataclass
from functools import partial

import scipy.fft
import torch
from torch.nn.functional import pad

from pnp.solvers.arrays import Large, blockwise
from pnp.solvers.problem import Penalty
from pnp.solvers.tuning import EASED_WAVELENGTH


@dataclass(frozen=True, eq=False)
class Circulant:
    spectrum: Large  # (..., z, y, x // 2 + 1)
    broad: torch.Tensor  # (y, x // 2 + 1): from 0 on fine patterns to 1 on the broadest

    @classmethod
    def of(cls, response: Large, point: tuple[int, int]) -> "Circulant":
        """`response` is (..., z, y, x), for a unit point at `point` = (y, x) in every slice."""
        height, width = _size(response)
        squares = torch.fft.fftfreq(height)[:, None] ** 2 + torch.fft.rfftfreq(width) ** 2
        broad = 1 / (1 + squares.to(response.device) * EASED_WAVELENGTH**2)
        return cls(blockwise(partial(_spectrum, point), response), broad)

    def solved(self, values: Large, penalty: Penalty) -> Large:
        """(model + penalty)^-1 times `values`."""
        added = self._spectrum_of(penalty)
        return blockwise(lambda each, own: _filtered(each, (own + added).reciprocal_()), values, self.spectrum)

    def penalised(self, values: Large, penalty: Penalty) -> Large:
        """The penalty's matrix times `values`."""
        if penalty.least == 1:
            return penalty.weight * values
        return blockwise(_filtered, values, self._spectrum_of(penalty))

    def _spectrum_of(self, penalty: Penalty) -> torch.Tensor:
        return penalty.weight * (1 - (1 - penalty.least) * self.broad)


def _size(values: Large) -> list[int]:
    return [scipy.fft.next_fast_len(length, real=True) for length in values.shape[-2:]]


def _spectrum(point: tuple[int, int], response: torch.Tensor) -> torch.Tensor:
    # A triangular window keeps the spectrum positive and smooths over the spokes of sparse views.
    for axis, middle in zip((-2, -1), point, strict=True):
        reach = min(middle, response.shape[axis] - 1 - middle) + 1
        lag = torch.arange(response.shape[axis], device=response.device) - middle
        response = response * (1 - lag.abs() / reach).clamp(min=0).reshape(-1, *[1] * (-1 - axis))
    height, width = _size(response)
    padded = pad(response, (0, width - response.shape[-1], 0, height - response.shape[-2]))
    spectrum: torch.Tensor = torch.fft.rfft2(padded.roll((-point[0], -point[1]), (-2, -1))).real.clamp(min=0)
    return spectrum


def _filtered(values: torch.Tensor, spectrum: torch.Tensor) -> torch.Tensor:
    size = _size(values)
    filtered: torch.Tensor = torch.fft.irfft2(torch.fft.rfft2(values, s=size) * spectrum, s=size)
    return filtered[..., : values.shape[-2], : values.shape[-1]].contiguous()
