import multiprocessing
import threading

import pytest
import torch

from pnp_runtime import threads
from pnp_runtime.threads import run_tasks


@pytest.fixture(autouse=True, params=[threads._on_threads, threads._on_new_threads], ids=["default", "without-openmp"])
def three_threads(request, monkeypatch):
    monkeypatch.setattr(threads, "_on_threads", request.param)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def meet():
    """The threads that take 6 tasks, each of which waits for two others."""
    barrier, names = threading.Barrier(3, timeout=20), set()
    run_tasks(lambda _: (names.add(threading.get_ident()), barrier.wait()), 6)
    return len(names)


def test_as_many_threads_run_as_torch_uses():
    assert meet() == 3


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_each_task_runs_once_even_when_nested(count):
    done = []
    run_tasks(lambda outer: run_tasks(lambda inner: done.append(3 * outer + inner), 3), count)
    assert sorted(done) == list(range(3 * count))


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_reaches_the_caller_and_stops_the_rest(error):
    started = []

    def task(index):
        started.append(index)
        raise error("from a task")

    with pytest.raises(error, match="from a task"):
        run_tasks(task, 100)
    assert len(started) <= 3


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_and_its_parent_keep_their_threads():
    assert meet() == 3
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(meet).get(30) == 3
    assert meet() == 3
