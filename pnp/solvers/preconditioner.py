"""A circulant model of A^T W A in each slice, measured from its response to a point."""

from collections.abc import Callable

import scipy.fft
import torch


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

    def inverse(self, shift: float) -> Callable[[torch.Tensor], torch.Tensor]:
        """The map (model + shift)^-1."""

        def apply(values: torch.Tensor) -> torch.Tensor:
            solved: torch.Tensor = torch.fft.irfft2(
                torch.fft.rfft2(values, s=self.size) / (self.spectrum + shift), s=self.size
            )
            return solved[..., : self.shape[0], : self.shape[1]].contiguous()

        return apply
