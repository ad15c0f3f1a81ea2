"""A Fourier route by FINUFFT beside the direct kernels, in parallel beam: `python benchmarks/fourier.py`.

It has the kernels' own interpolation as its response, up to 1/2 or 1 cycle a pixel. Its plans are made beforehand, with
a tolerance of 1e-3 and the least oversampling. Errors are against exact values for four discs.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import finufft
import numpy as np
import torch
from planar import scan
from scipy.fft import next_fast_len
from timing import best_time

import pnp
from operators.fbp.reconstruction import filtering
from pnp_runtime.threads import run_tasks

DISCS = [(1, 0, 0, 0.42), (0.5, 0.15, 0.1, 0.1), (-0.5, -0.2, -0.1, 0.05), (1, 0, 0.3, 0.004)]  # value, x, y, radius


def discs(A: pnp.Absorption) -> tuple[torch.Tensor, torch.Tensor]:
    """The volume, and its line integrals averaged across each pixel."""
    (slices, size, _), angles, along = A.grid.shape, A.geometry.angles[:, None], A.grid.coordinates(1)
    image = sinogram = 0
    for value, x, y, radius in DISCS * np.array([1, size, size, size]):
        image += value * np.clip(radius - np.hypot(along[:, None] - y, along - x) + 0.5, 0, 1)
        edges = (np.arange(size + 1) - size / 2 - x * np.cos(angles) - y * np.sin(angles)).clip(-radius, radius)
        sinogram += value * np.diff(edges * np.sqrt(radius**2 - edges**2) + radius**2 * np.arcsin(edges / radius))
    return torch.tensor(image).float().repeat(slices, 1, 1), torch.tensor(sinogram).float()[:, None].repeat(
        1, slices, 1
    )


class Fourier:
    """Projects a square of an even size by the slice theorem. `hats` is each view's half-width of interpolation."""

    def __init__(self, geometry: Any, size: int, hats: np.ndarray, band: float) -> None:
        (slices, self.columns), self.size = geometry.detector_shape, size
        self.period = 32 * next_fast_len(int(self.columns + 1.42 * size) // 64 + 1, real=True)
        frequency = np.arange(int(band * self.period)) / self.period
        cos, sin = np.cos(geometry.angles)[:, None], np.sin(geometry.angles)[:, None]
        response = np.sinc(frequency * hats) ** 2 * np.where(frequency, 2, 1) / self.period
        shift = np.exp(2j * np.pi * frequency * (geometry.center + (cos + sin) / 2))
        self.response = torch.from_numpy(response * shift).cfloat()
        points = [(2 * np.pi * frequency * each).astype(np.float32).ravel() for each in (sin, cos)]
        count = min(slices, torch.get_num_threads())  # a stack is fastest with a slice for each thread
        options = {"eps": 1e-3, "dtype": "complex64", "upsampfac": 1.25, "nthreads": torch.get_num_threads() // count}
        self.plans = [finufft.Plan(1, (size, size), isign=1, showwarn=0, **options) for _ in range(count)]
        for plan in self.plans:
            plan.setpts(*points)

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        def project(plan: finufft.Plan, image: torch.Tensor) -> torch.Tensor:
            spectra = torch.from_numpy(plan.execute_adjoint(image.cfloat().numpy())).view_as(self.response)
            return torch.fft.ifft(spectra * self.response.conj(), self.period, norm="forward").real[:, : self.columns]

        return self._each(project, volume, 1)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        def spread(plan: finufft.Plan, sinogram: torch.Tensor) -> torch.Tensor:
            spectra = torch.fft.fft(sinogram, self.period)[:, : self.response.shape[1]] * self.response
            return torch.from_numpy(plan.execute(spectra.numpy().ravel()).real)

        return self._each(spread, projections.unbind(1), 0)

    def _each(self, work: Callable[..., torch.Tensor], planes: Any, axis: int) -> torch.Tensor:
        results, count = [None] * len(planes), len(self.plans)

        def task(index: int) -> None:
            results[index::count] = [work(self.plans[index], plane) for plane in planes[index::count]]

        run_tasks(task, count)
        return torch.stack(results, axis)


def compare(views: int, slices: int, size: int) -> None:
    A = pnp.Absorption(scan("parallel", views, slices, size))
    (x, y), angles = discs(A), A.geometry.angles[:, None]
    stage = filtering(A, A.geometry, "ramp", y[None])

    def fourier_fbp(route: Fourier) -> torch.Tensor:
        filtered = torch.empty(1, *stage.geometry.shape)
        for first in range(0, views, 8):
            stage(y[None], slice(first, first + 8), filtered[:, first : first + 8])
        return route.adjoint(filtered[0])

    def measure(fbp: Callable[[], torch.Tensor], pair: Any) -> np.ndarray:
        """Seconds and RMS errors: of FBP, and of a projection with its transpose."""
        found = []
        taken = [best_time(lambda: found.append(fbp()), 1, warm_up=slices == 1)]
        taken.append(best_time(lambda: found.append(pair.forward(x)) or pair.adjoint(found[-1]), 1, slices == 1))
        return np.array([taken, [(found[0] - x).square().mean().sqrt(), (found[-1] - y).square().mean().sqrt()]])

    direct = measure(lambda: pnp.fbp(A, y), SimpleNamespace(forward=A, adjoint=A.T))
    cells = [f"{views} x {slices} x {size}", "{:.2f} s, {:.2f} s".format(*direct[0])]
    for band in (0.5, 1):
        route = Fourier(stage.geometry, size, np.ones(1), band)
        pair = Fourier(A.geometry, size, np.maximum(abs(np.cos(angles)), abs(np.sin(angles))), band)
        seconds, errors = measure(partial(fourier_fbp, route), pair) / direct
        cells += [f"{1 / time:.1f}x, error {error - 1:+.0%}" for time, error in zip(seconds, errors, strict=True)]
    print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    print("| Views, slices, columns | Direct FBP, AᵀA | FBP to 1/2 | AᵀA to 1/2 | FBP to 1 | AᵀA to 1 |")
    for shape in (600, 1, 1536), (600, 16, 1536), (1800, 1, 2048), (1800, 16, 2048):
        compare(*shape)
