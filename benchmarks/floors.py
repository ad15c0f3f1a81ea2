"""What no implementation could beat on this machine: bytes over the bandwidth, and operations over the matmul rate.

Only the arithmetic of the method itself is counted, and each array is moved once.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from timing import best_time
from torch.utils.flop_counter import FlopCounterMode

import pnp

TV_OPERATIONS = 21  # for a pixel in a step: divergence 4, gradient step 6, projection 7, momentum 4


@cache
def matmul_rate() -> float:
    """NumPy's float32 operations a second, on all cores."""
    matrix = np.ones((2048, 2048), np.float32)
    return 2 * len(matrix) ** 3 / best_time(lambda: matrix @ matrix)


@cache
def bandwidth() -> float:
    """Bytes read and written a second, by a threaded copy between arrays that no cache holds."""
    source, target = torch.ones(2, 2**26)
    return 2 * source.nbytes / best_time(lambda: target.copy_(source))


def moving(size: float) -> float:
    """Seconds for so many bytes."""
    return size / bandwidth()


def projecting(A: Any) -> float:
    """Seconds for one direction. A voxel meets two pixels in a view, or four where rays leave its plane."""
    taps = 2 if getattr(A.geometry, "planar", False) else 4
    return 2 * taps * math.prod(A.grid.shape) * A.geometry.views / matmul_rate()


def products(work: Callable[[], object]) -> float:
    """Seconds for the matrix products and convolutions that torch runs in `work`."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() / matmul_rate()


@cache
def denoising(name: str) -> float:
    """Seconds for a pixel."""
    denoiser, side = pnp.denoiser(name), 512
    if name == "tv":
        return TV_OPERATIONS * (denoiser.halo - 1) / matmul_rate()
    image = torch.zeros(side, side, requires_grad=True)  # so that torch does the work, and not a kernel
    return products(lambda: denoiser(image, 1)) / side**2


def solving(A: Any, denoiser: str, history: list[Any]) -> float:
    """Seconds for the projections and the plain denoising that a solver's history records."""
    return 2 * history[-1].applications * projecting(A) + len(history) * math.prod(A.grid.shape) * denoising(denoiser)
