"""Where tasks run: in this process, or on a Dask cluster. Either way their results come in order."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

from pnp.config.method import ResourceOptions
from pnp.devices import choose_device
from pnp.streaming import memory
from pnp_runtime import extras
from pnp_runtime.threads import limited

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Task = Callable[[Item, torch.device], Outcome]

PATIENCE = 15  # seconds to wait for a scheduler's answer
WATCH = 2  # seconds between two looks at whether a cluster has workers
BELOW_PAUSE = 0.75  # of its memory limit; at 0.8 a Dask worker pauses


class Here:
    """One task at a time, on all of this process's threads."""

    count = 1  # of tasks at once
    remote = False

    def __init__(self, options: ResourceOptions) -> None:
        self.options, self.device = options, choose_device(options.device)

    def budget(self, taken: int) -> int:
        """The bytes that one task may use, if this process is yet to take so many for itself."""
        return memory.budget(self.options.memory, self.device, taken)

    def map(self, task: Task[Item, Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        for item in items:
            yield task(item, self.device)
            memory.release()


class Cluster(Here):
    """One task for each thread of each worker. Dask runs a task again if its worker dies."""

    remote = True

    def __init__(self, options: ResourceOptions, client: Any) -> None:
        on_cpu = options.device != "cpu" and not torch.cuda.is_available()  # only the workers need a GPU
        super().__init__(options.model_copy(update={"device": "cpu"}) if on_cpu else options)
        self._client = client
        self._remote = ResourceOptions(device=options.device, threads=options.threads, memory=options.memory)
        self._await_workers()

    @property
    def count(self) -> int:  # type: ignore[override]
        return max(sum(self._client.nthreads().values()), 1)

    def budget(self, taken: int) -> int:
        self._await_workers()
        return int(min(self._client.run(_budget_on_worker, self._remote).values()))

    def map(self, task: Task[Item, Outcome], items: Iterable[Item]) -> Iterator[Outcome]:
        from distributed import KilledWorker

        # As a task's result and not scattered data, it is sent once and outlives the worker that holds it.
        sent = self._client.submit(lambda: task, pure=False)
        running: deque[Any] = deque()
        try:
            for number, item in enumerate(items):
                running.append(self._client.submit(_on_worker, sent, item, self._remote, pure=False, priority=-number))
                while len(running) > 2 * self.count:  # finished slabs wait in the workers' memory
                    yield self._result(running.popleft())
            while running:
                yield self._result(running.popleft())
        except KilledWorker as error:
            raise OSError("Every worker that took one of the slabs died; give --memory below their limit.") from error

    def _result(self, future: Any) -> Any:
        while not future.done():
            try:
                future.exception(WATCH)
            except TimeoutError:
                self._await_workers()
        return future.result()

    def _await_workers(self) -> None:
        """A batch system may take hours to start them, so this waits, and says so."""
        if not self._client.nthreads():
            message = "The Dask scheduler at %s has no workers. Waiting for one; Ctrl-C stops the run."
            logging.getLogger("pnp").warning(message, self.options.scheduler)
            self._client.wait_for_workers(1)


@contextmanager
def workers(options: ResourceOptions) -> Iterator[Here]:
    """What `options` allow, for the length of a run."""
    with limited(options.threads):
        if options.scheduler is None:
            yield Here(options)
        else:
            with _connect(options.scheduler) as client:
                yield Cluster(options, client)


def write_behind(store: Callable[[Outcome], None], outcomes: Iterable[Outcome]) -> None:
    """Store each outcome while the next is computed."""
    with ThreadPoolExecutor(1) as thread:
        writing: Future[None] = thread.submit(memory.release)
        for outcome in outcomes:
            writing.result()
            writing = thread.submit(store, outcome)
            del outcome
        writing.result()


def own_gpu(address: str, addresses: Iterable[str], gpus: int) -> int:
    """Which of its machine's GPUs the worker at `address` takes, so that no two share one while another is idle."""
    host = address.rpartition(":")[0]
    return sorted(each for each in {address, *addresses} if each.rpartition(":")[0] == host).index(address) % gpus


def _connect(address: str) -> Any:
    distributed = extras.require("distributed", "--scheduler")
    try:
        return distributed.Client(address, timeout=PATIENCE, set_as_default=False)
    except OSError:
        raise OSError(f"No Dask scheduler answers at {address}; check --scheduler.") from None


def _budget_on_worker(options: ResourceOptions, dask_worker: Any) -> int:
    limit = dask_worker.memory_manager.memory_limit
    allowed = options.memory or (int(BELOW_PAUSE * limit) if limit else None)
    return int(memory.budget(allowed, choose_device(options.device)) // dask_worker.state.nthreads)


def _on_worker(task: Task[Item, Outcome], item: Item, options: ResourceOptions) -> Outcome:
    from distributed import get_client, get_worker

    device = choose_device(options.device)
    if device.type == "cuda" and device.index is None and (gpus := torch.cuda.device_count()) > 1:
        device = torch.device("cuda", own_gpu(get_worker().address, get_client().nthreads(), gpus))
        torch.cuda.set_device(device)
    torch.set_num_threads(options.threads or torch.get_num_threads())
    memory.release()
    return task(item, device)
