import logging
import os
import signal
import socket

import numpy as np
import pytest

import pnp
from pnp.files import write_scan
from pnp.streaming import workers
from tests.pnp.rods import TV, assert_same, cramp, rods

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "memory_limit": "3GB"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as local:
        yield local


def test_a_cluster_shares_out_a_cone_beam_scan(cluster):
    result = pnp.reconstruct(rods("cone"), pnp.Config(method="fbp", scheduler=cluster.scheduler_address))
    assert_same(result.volume, pnp.reconstruct(rods("cone"), pnp.Config(method="fbp")).volume)


@pytest.mark.parametrize("budget", [10**6, 10**9])
def test_a_cluster_shares_out_overlapping_blocks_in_memory_or_on_disk(budget, cluster, monkeypatch):
    expected = pnp.reconstruct(rods(), pnp.Config(iterations=2))
    cramp(monkeypatch)
    monkeypatch.setattr(workers.Cluster, "budget", lambda *_: budget)
    result = pnp.reconstruct(rods(), pnp.Config(iterations=2, scheduler=cluster.scheduler_address))
    assert_same(result.volume, expected.volume)
    assert result.notes == expected.notes


def test_a_cluster_gives_the_volume_of_one_process_though_a_worker_is_killed(cluster, tmp_path):
    write_scan(tmp_path / "scan.h5", rods(rows=32))
    scan, victims, steps = pnp.read_scan(tmp_path / "scan.h5"), [cluster.workers[0].pid], []

    def progress(_, done, total):
        steps.append(done)
        if done and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    config = pnp.Config(**TV, scheduler=cluster.scheduler_address)
    result, alone = pnp.reconstruct_to(tmp_path / "out.npy", scan, config, progress=progress), pnp.Config(**TV)
    assert steps == list(range(0, 33, 4)) and result.config == alone
    assert_same(np.load(tmp_path / "out.npy"), pnp.reconstruct(scan, alone).volume)


def test_a_scheduler_without_workers_is_named_and_waited_for(monkeypatch):
    said, options = [], {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": None}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=1, silence_logs=50, **options) as empty:
        monkeypatch.setattr(logging.getLogger("pnp"), "handle", lambda line: (said.append(line), empty.scale(1)))
        result = pnp.reconstruct(rods(rows=2), pnp.Config(method="fbp", scheduler=empty.scheduler_address))
        assert [f"{empty.scheduler_address} has no workers" in each.getMessage() for each in said] == [True]
    assert_same(result.volume, pnp.reconstruct(rods(rows=2), pnp.Config(method="fbp")).volume)


def test_an_address_without_a_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(workers, "PATIENCE", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match=r"No Dask scheduler answers at 127\.0\.0\.1"):
            pnp.reconstruct(rods(), pnp.Config(scheduler=f"127.0.0.1:{deaf.getsockname()[1]}"))


def test_the_workers_of_one_machine_take_different_gpus():
    addresses = ["tcp://a:3", "tcp://b:1", "tcp://a:1", "tcp://b:2", "tcp://a:2"]
    assert [workers.own_gpu(each, addresses, 2) for each in addresses] == [0, 0, 0, 1, 1]
