"""Run a GIL-free kernel on all cores.

Kernels are compiled with `nogil=True` and not `parallel=True`: they compile faster, survive a fork, may be called from
several Python threads at once, and `torch.set_num_threads` is the one limit for the whole process.

After each operation torch's OpenMP threads spin for milliseconds, and other threads would have to compete with them
for the cores. So the tasks run on those very threads wherever torch's OpenMP library can be called.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Thread

import torch
from threadpoolctl import threadpool_limits

_BODY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SOFT_PAUSE = 1  # omp_pause_soft: end the idle threads, and keep the settings
_openmp = ctypes.CDLL(torch._C.__file__)  # names are looked up in the libraries that it links to as well


def _on_openmp_threads(work: Callable[[], None], threads: int) -> None:
    _openmp.GOMP_parallel(_BODY(lambda _: work()), None, threads, 0)


def _on_new_threads(work: Callable[[], None], threads: int) -> None:
    helpers = [Thread(target=work) for _ in range(threads - 1)]
    for helper in helpers:
        helper.start()
    work()
    for helper in helpers:
        helper.join()


_on_threads = _on_new_threads
if hasattr(_openmp, "GOMP_parallel") and hasattr(_openmp, "omp_pause_resource_all"):
    _on_threads = _on_openmp_threads
    # A forked child would wait for ever for its parent's threads.
    os.register_at_fork(before=lambda: _openmp.omp_pause_resource_all(_SOFT_PAUSE))


@contextmanager
def limited(count: int | None) -> Iterator[None]:
    """Let torch, the kernels and NumPy's BLAS use `count` threads for a while. None changes nothing."""
    if count is None:
        yield
        return
    before = torch.get_num_threads()
    with threadpool_limits(count, "blas"):
        torch.set_num_threads(count)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def run_tasks(task: Callable[[int], object], count: int) -> None:
    """Call `task(0)` to `task(count - 1)`, each once, on as many threads as torch uses."""
    pending = iter(range(count))  # next() is atomic, so a free thread takes the next task
    errors: list[BaseException] = []

    def drain() -> None:
        try:
            for index in pending:
                task(index)
        except BaseException as error:  # Ctrl-C too; it can't pass through OpenMP
            errors.append(error)
            for _ in pending:  # leave the other threads nothing to start
                pass

    if min(count, torch.get_num_threads()) > 1:
        _on_threads(drain, torch.get_num_threads())
    drain()
    if errors:
        raise errors[0]
