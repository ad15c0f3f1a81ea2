"""Run a GIL-free kernel on all cores.

Kernels are compiled with `nogil=True` and not `parallel=True`: they compile faster, survive a fork, may be called from
several Python threads at once, and `torch.set_num_threads` is the one limit for the whole process.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="pnp")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_tasks(task: Callable[[int], object], count: int) -> None:
    """Call `task(0)` to `task(count - 1)`, each once, on as many threads as torch uses."""
    pending = iter(range(count))  # next() is atomic, so a free thread takes the next task

    def drain() -> None:
        try:
            for index in pending:
                task(index)
        finally:  # after an error or Ctrl-C, leave the other threads nothing to start
            for _ in pending:
                pass

    helpers = [_pool().submit(drain) for _ in range(min(torch.get_num_threads(), count) - 1)]
    try:
        drain()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
