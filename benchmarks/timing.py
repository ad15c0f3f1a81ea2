"""The stopwatch that the benchmarks share."""

import time
from collections.abc import Callable

import torch


def best_time(work: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """The shortest of `repeats` runs in seconds, waiting for the GPU where there is one."""
    times = []
    for _ in range(repeats + warm_up):
        start = time.perf_counter()
        work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[warm_up:])
