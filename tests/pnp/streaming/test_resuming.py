import multiprocessing
import os
import resource
import shutil
import signal
import time
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

import pnp
from denoisers.tiling import denoise_tiled
from pnp.config.denoising import DenoisingOptions
from pnp.files import write_scan
from pnp.images import denoising
from pnp.images.reading import read_stack
from pnp.pipeline import methods
from pnp.streaming.disk import DiskArray
from pnp.streaming.workspace import resumable
from tests.pnp.rods import TV, assert_same, cramp, rods

FBP = pnp.Config(method="fbp", device="cpu")


@pytest.fixture(autouse=True)
def cramped(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(methods, "CHECKPOINT", 0)
    cramp(monkeypatch)


def stop_at(slices):
    def progress(_, done, total):
        if done >= slices:
            raise KeyboardInterrupt

    return progress


@pytest.mark.slow
@pytest.mark.parametrize(("beam", "settings"), [("parallel", TV), ("cone", {"method": "fbp"}), ("cone", TV)])
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(beam, settings):
    scan, config = rods(beam, 16, 24), pnp.Config(**settings, center=24.2, device="cpu")
    pnp.reconstruct(scan, config)
    start, expected = time.perf_counter(), pnp.reconstruct_to("whole.h5", scan, config)
    seconds, random = time.perf_counter() - start, np.random.default_rng(0)
    for attempt in count():
        child = multiprocessing.get_context("fork").Process(target=pnp.reconstruct_to, args=("out.h5", scan, config))
        child.start()
        child.join(seconds * (random.uniform(0.2, 0.6) * 1.2**attempt if attempt else 0.02))
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        if os.path.exists("out.h5"):
            break
    assert attempt > 0
    np.testing.assert_array_equal(read_stack("out.h5").slices[:], expected.volume[:])


@pytest.mark.slow
@pytest.mark.parametrize(("beam", "settings"), [("cone", TV), ("parallel", {"iterations": 4, "method": "pgd"})])
def test_a_coupled_solve_goes_on_from_its_checkpoint(beam, settings):
    scan, config, seen = rods(beam, 10, 24), pnp.Config(**settings, tolerance=0), []
    expected = pnp.reconstruct(scan, config)
    with pytest.raises(KeyboardInterrupt):
        pnp.reconstruct_to("out.h5", scan, config, callback=lambda state: stop_at(3)("", len(state.history), 4))
    resumed = pnp.reconstruct_to("out.h5", scan, config, callback=lambda state: seen.append(len(state.history)))
    assert seen == [3, 4]
    np.testing.assert_array_equal(resumed.volume[:], expected.volume)
    assert resumed.notes == expected.notes


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(10**6, 950_000), (10**6, 10**9), (10**9, 10**6)])
def test_a_run_resumes_with_other_memory(before, after, monkeypatch):
    counts = rods().projections.copy()
    counts[5, 3, 20] = counts[9, 9, 30] = 0
    scan, config = replace(rods(), projections=counts), pnp.Config(iterations=1, depth=2, slices="2:14")
    cramp(monkeypatch, before)
    expected = pnp.reconstruct(scan, config)
    with pytest.raises(KeyboardInterrupt):
        pnp.reconstruct_to(
            "out.h5", scan, config, progress=lambda name, *done: name == "slices" and stop_at(2)("", *done)
        )
    cramp(monkeypatch, after)
    jitter = abs(after / before - 1) < 0.1  # of the free memory, which must not change a bit
    resumed = pnp.reconstruct_to("out.h5", scan, config if jitter else config.model_copy(update={"memory": 10**11}))
    assert_same(resumed.volume, expected.volume, 0 if jitter else 1e-4)
    assert resumed.notes == expected.notes


def test_a_run_whose_disk_fills_up_says_so_and_resumes():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    expected = pnp.reconstruct(rods(), FBP).volume
    resource.setrlimit(resource.RLIMIT_FSIZE, (expected.nbytes // 2, limits[1]))
    try:
        with pytest.raises(OSError, match=r"out.npy was not written: File too large. The same command resumes it"):
            pnp.reconstruct_to("out.npy", rods(), FBP)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not os.path.exists("out.npy")
    steps = []
    pnp.reconstruct_to("out.npy", rods(), FBP, progress=lambda _, done, total: steps.append(done))
    assert 0 < steps[0] <= 11
    np.testing.assert_array_equal(np.load("out.npy"), expected)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 20)])
@pytest.mark.parametrize(("beam", "name"), [("parallel", "volume"), ("parallel", "journal.json"), ("cone", "values")])
def test_a_run_whose_scratch_was_damaged_starts_again(damage, beam, name):
    with pytest.raises(KeyboardInterrupt):
        pnp.reconstruct_to("out.npy", rods(beam), FBP, progress=stop_at(5))
    damage(f".out.npy.partial/{name}")
    pnp.reconstruct_to("out.npy", rods(beam), FBP)
    np.testing.assert_array_equal(np.load("out.npy"), pnp.reconstruct(rods(beam), FBP).volume)


def test_free_disk_space_is_checked_first(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(DiskArray, "__setitem__", None)
    with pytest.raises(OSError, match=r"needs 0.203 MB in .* has 0.1 MB free"):
        pnp.reconstruct_to("out.h5", rods(), FBP)
    assert not os.listdir()


def test_other_settings_or_another_input_are_not_resumed():
    write_scan("scan.h5", rods())
    with pytest.raises(KeyboardInterrupt):
        pnp.reconstruct_to("out.h5", pnp.read_scan("scan.h5"), FBP, progress=stop_at(5))
    with pytest.raises(ValueError, match="these changed: window"):
        pnp.reconstruct_to("out.h5", pnp.read_scan("scan.h5"), FBP.model_copy(update={"window": "hann"}))
    write_scan("scan.h5", rods(seed=1))
    with pytest.raises(ValueError, match="these changed: the input"):
        pnp.reconstruct_to("out.h5", pnp.read_scan("scan.h5"), FBP)
    with pytest.raises(KeyboardInterrupt):
        pnp.reconstruct_to("out.h5", rods(), FBP, overwrite=True, progress=stop_at(5))
    with pytest.raises(ValueError, match="these changed: the input"):
        pnp.reconstruct_to("out.h5", replace(rods(), projections=rods(seed=1).projections), FBP)
    result = pnp.reconstruct_to("out.h5", rods(), FBP.model_copy(update={"threads": 1, "memory": 10**11}))
    np.testing.assert_array_equal(result.volume[:], pnp.reconstruct(rods(), FBP).volume)


def test_two_runs_cannot_write_one_output(tmp_path):
    with resumable(tmp_path / "out.h5", {}, False), pytest.raises(ValueError, match="Another run is writing"):
        pnp.reconstruct_to("out.h5", rods(), FBP, overwrite=True)


def test_denoising_resumes_and_its_tiles_follow_the_memory(monkeypatch, tmp_path):
    noisy, sizes = np.random.default_rng(0).standard_normal((3, 40, 700), np.float32), []
    np.save("noisy.npy", noisy)
    options = DenoisingOptions(denoiser="tv", sigma=1, memory="2MB")

    def interrupted(*given):
        sizes.append(given[-1])
        stop_at(1)("", len(sizes) == 2, 3)
        return denoise_tiled(*given)

    monkeypatch.setattr("pnp.streaming.memory.overhead", lambda: -3_000_000)
    monkeypatch.setattr(denoising, "RECORD", 0)
    monkeypatch.setattr("pnp.streaming.denoising.denoise_tiled", interrupted)
    with pytest.raises(KeyboardInterrupt):
        denoising.denoise_stack(read_stack("noisy.npy"), tmp_path / "out.npy", options)
    denoising.denoise_stack(read_stack("noisy.npy"), tmp_path / "out.npy", options)
    assert sizes == [256] * 3
    np.testing.assert_allclose(np.load("out.npy"), pnp.denoiser("tv")(noisy, 1), atol=1e-4)
