"""The kernels beside torch's threads, the user's threads and worker processes."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
from threadpoolctl import threadpool_info
from torch.utils.data import DataLoader, Dataset

import pnp
from pnp.cli import main
from pnp_runtime import threads
from tests.operators.test_absorption import KINDS, random_operator


@pytest.fixture(autouse=True)
def three_threads():
    with threads.limited(3):
        yield


class Work(Dataset):
    """An item goes through one kind of operator and a denoiser."""

    def __init__(self):
        self.operators = [random_operator(kind, 1) for kind in KINDS]
        self.denoisers = [pnp.denoiser(name) for name in ("insidenet", "tv", "bm3d", "unet")]

    def __len__(self):
        return 3 * len(KINDS)

    def __getitem__(self, index):
        A, denoiser = self.operators[index // 3], self.denoisers[index // 3]
        y = A(torch.rand(A.grid.shape, generator=torch.Generator().manual_seed(index)))
        volume = A.T(y) if KINDS[index // 3] == "per-view" else A.T(y) + pnp.fbp(A, y)
        return denoiser(volume / volume.max(), 0.1)


def assert_same(results, expected):
    for found, wanted in zip(results, expected, strict=True):
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-4)


def test_python_threads_may_share_operators_and_denoisers_from_their_first_use():
    work = Work()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work.__getitem__, range(len(work))))
    assert_same(results, map(Work().__getitem__, range(len(work))))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", sorted({"fork", "spawn"} & {*multiprocessing.get_all_start_methods()}))
def test_what_the_parent_has_used_works_in_a_data_loaders_worker(method):
    work = Work()
    expected = [work[index] for index in range(len(work))]
    assert_same(DataLoader(work, None, num_workers=1, multiprocessing_context=method, timeout=120), expected)


@pytest.mark.skipif(threads._on_threads is threads._on_new_threads, reason="torch has no GNU-style OpenMP")
def test_kernels_run_on_the_threads_that_torch_already_has():
    torch.ones(2**20).exp_()
    known, used, together = {each.id for each in psutil.Process().threads()}, set(), threading.Barrier(3, timeout=20)
    threads.run_tasks(lambda _: (used.add(threading.get_native_id()), together.wait()), 3)
    assert len(used) == 3 and used <= known


@pytest.mark.slow
def test_the_threads_flag_bounds_kernels_torch_and_blas_throughout_a_command(tmp_path, monkeypatch):
    def spy(work, count):
        blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
        seen.update([count, torch.get_num_threads(), *blas])
        work()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(threads, "_on_threads", spy)
    np.save("noisy.npy", np.random.default_rng(0).random((4, 40, 40)))
    for line in (
        "simulate -o scan.h5 --size 48 --views 60 --scan absorption",
        "reconstruct scan.h5 -o volume.h5 --method fbp --center 23.5",
        "denoise noisy.npy -o clean.npy --denoiser tv",
    ):
        seen = set()
        with pytest.raises(SystemExit, match="0"):
            main(f"{line} --threads 2".split())
        assert max(seen) == 2 and torch.get_num_threads() == 3
