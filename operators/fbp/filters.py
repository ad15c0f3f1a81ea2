"""The filter along the detector's rows."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.fft import next_fast_len

from operators.fbp.interpolation import column_reach
from operators.fbp.truncation import shadows
from operators.geometry import CircularGeometry
from operators.grid import Grid
from pnp_runtime.arrays import Doubles

# Of the frequency in cycles per pixel, 0 to 1/2.
WINDOWS: dict[str, Callable[[Doubles], Doubles]] = {
    "ramp": np.ones_like,
    "shepp-logan": np.sinc,
    "cosine": lambda frequency: np.cos(np.pi * frequency),
    "hamming": lambda frequency: 0.54 + 0.46 * np.cos(2 * np.pi * frequency),
    "hann": lambda frequency: 0.5 + 0.5 * np.cos(2 * np.pi * frequency),
}


def ramp(lags: Doubles) -> Doubles:
    """The band-limited |frequency| filter. Sampled in space, not in frequency, it leaves no offset in the image."""
    return np.where(lags == 0, 0.25, -(lags % 2) / (np.pi * np.maximum(np.abs(lags), 1)) ** 2)


def hilbert(lags: Doubles) -> Doubles:
    """What is left of the ramp filter for rows that are already differentiated, at the pixels' right edges.

    Sampled at their centres, it would ring far from every boundary.
    """
    return 1 / (2 * np.pi**2 * (lags + 0.5))


class RowFilter:
    """Convolves rows with `kernel`, giving the `columns` that the grid is seen in, on the detector or beyond it.

    The filtered rows' tails beyond the detector are what cancels the background outside the field of view.
    """

    def __init__(
        self,
        kernel: Callable[[Doubles], Doubles],
        window: str,
        geometry: CircularGeometry,
        grid: Grid,
        device: torch.device,
    ) -> None:
        count, center = geometry.detector_shape[1], geometry.center
        radius = max(center + 0.5, count - 0.5 - center)
        reach = min(column_reach(geometry, grid), 4 * radius)  # the tails fall as 1 / distance ** 2
        self.columns = range(int(np.floor(center - reach - 0.5)), int(np.ceil(center + reach)) + 1)
        left, right = shadows(geometry)
        margin = left.shape[1]

        # taps[i] leads from column `count - 1 + margin` to `columns[i]`, and so on down to column `-margin`.
        lags = np.arange(self.columns.start - count + 1 - margin, self.columns.stop + margin)
        voxel = min(grid.voxel_size[1:]) * geometry.magnification / geometry.pixel_size[1]
        taps = _windowed(kernel, WINDOWS[window], max(voxel, 1), lags)
        self._length = 32 * next_fast_len((count + len(self.columns) + 30) // 32, real=True)  # twos are the fastest
        circular = np.zeros(self._length)
        circular[np.arange(1 - count, len(self.columns))] = taps[margin:-margin]
        self._spectrum = torch.from_numpy(np.fft.rfft(circular, norm="forward")).to(device, torch.complex64)

        # Adding what lies beyond the detector already filtered costs less than a longer transform.
        tails = np.concatenate([_valid(taps[count + margin :], left[:, ::-1]), _valid(taps[: -count - margin], right)])
        self._tails = torch.from_numpy(tails).to(device, torch.float32)

    def __call__(self, rows: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        """Filter (..., column), each row continued by its `shadows` in the amounts `ends`, (..., 2, shadow)."""
        flat, ends = rows.flatten(0, -2), ends.reshape(-1, len(self._tails))
        spectrum = torch.fft.rfft(flat, self._length).mul_(self._spectrum)
        filtered = torch.fft.irfft(spectrum, self._length, norm="forward")[:, : len(self.columns)]
        return filtered.addmm_(ends, self._tails).unflatten(0, rows.shape[:-1])


def _valid(taps: Doubles, rows: Doubles) -> Doubles:
    """Each of `rows` convolved with `taps`, where all of it meets them."""
    length = next_fast_len(len(taps), real=True)
    return np.fft.irfft(np.fft.rfft(taps, length) * np.fft.rfft(rows, length), length)[:, rows.shape[1] - 1 : len(taps)]


def _windowed(
    kernel: Callable[[Doubles], Doubles], window: Callable[[Doubles], Doubles], voxel: float, lags: np.ndarray
) -> Doubles:
    """`kernel` at `lags`, windowed, and with a pixel's aperture widened to that of a voxel `voxel` pixels wide."""
    length = next_fast_len(4 * int(np.abs(lags).max()), real=True)
    frequency = np.arange(length // 2 + 1, dtype=np.float64) / length
    response = np.fft.rfft(kernel(np.fft.ifftshift(np.arange(length, dtype=np.float64) - length // 2)))
    response *= window(frequency) * np.sinc(voxel * frequency) / np.sinc(frequency)
    return np.fft.irfft(response, length)[lags]
