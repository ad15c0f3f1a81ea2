"""A circulant model of A^T W A in each slice, measured from its response to a point."""

from collections.abc import Callable

import scipy.fft
import torch

from pnp.solvers.term import Penalty

WAVELENGTH = 24  # voxels: a penalty is eased for patterns longer than this


class Circulant:
    """`response` is (..., z, y, x), for a unit point at `point` = (y, x) in every slice."""

    def __init__(self, response: torch.Tensor, point: tuple[int, int]) -> None:
        self.shape = response.shape[-2:]
        self.size = [scipy.fft.next_fast_len(length, real=True) for length in self.shape]
        # A triangular window keeps the spectrum positive and smooths over the spokes of sparse views.
        for axis, middle in zip((-2, -1), point, strict=True):
            reach = min(middle, response.shape[axis] - 1 - middle) + 1
            lag = torch.arange(response.shape[axis], device=response.device) - middle
            response = response * (1 - lag.abs() / reach).clamp(min=0).reshape(-1, *[1] * (-1 - axis))
        padded = torch.nn.functional.pad(response, (0, self.size[1] - self.shape[1], 0, self.size[0] - self.shape[0]))
        self.spectrum = torch.fft.rfft2(padded.roll((-point[0], -point[1]), (-2, -1))).real.clamp(min=0)
        along_y, along_x = (scipy.fft.fftfreq(length) for length in self.size)
        squares = along_y[:, None] ** 2 + along_x[: self.size[1] // 2 + 1] ** 2
        self._low = self.spectrum.new_tensor(1 / (1 + squares * WAVELENGTH**2))

    def inverse(self, penalty: Penalty) -> Callable[[torch.Tensor], torch.Tensor]:
        """The map (model + penalty)^-1."""
        return lambda values: self._filtered(values, (self.spectrum + self._spectrum_of(penalty)).reciprocal_())

    def penalised(self, values: torch.Tensor, penalty: Penalty) -> torch.Tensor:
        """The penalty's matrix times `values`."""
        return penalty.weight * values if penalty.least == 1 else self._filtered(values, self._spectrum_of(penalty))

    def _spectrum_of(self, penalty: Penalty) -> torch.Tensor:
        return penalty.weight * (1 - (1 - penalty.least) * self._low)

    def _filtered(self, values: torch.Tensor, spectrum: torch.Tensor) -> torch.Tensor:
        filtered: torch.Tensor = torch.fft.irfft2(torch.fft.rfft2(values, s=self.size) * spectrum, s=self.size)
        return filtered[..., : self.shape[0], : self.shape[1]].contiguous()
