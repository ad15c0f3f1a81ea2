"""Peak memory and time of streamed runs: python benchmarks/streaming.py [CASE ...]. Linux only.

Each run is a child process whose heap and anonymous mappings the kernel caps at --memory (RLIMIT_DATA). Its peak is the
kernel's count of resident memory. The cases are large, rows, bounds, cone and cluster.
The first needs 10 GB in TMPDIR.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

DISCS = ((0, 0, 0.42, 1.5), (0.15, 0.1, 0.1, 2), (-0.2, -0.1, 0.05, -1))  # x, y, radius, attenuation; in widths
IN_MEMORY = """
import dataclasses, time, pnp
scan = pnp.read_scan("scan.h5")
scan = dataclasses.replace(scan, projections=scan.projections[:, :128], flats=scan.flats[:, :128])
pnp.reconstruct(scan, pnp.Config(method="fbp", slices=":16"))
start = time.perf_counter()
print(pnp.reconstruct(scan, pnp.Config(method="fbp")).volume.size / (time.perf_counter() - start))
"""


def write_scan(views: int, rows: int, columns: int) -> None:
    """Noisy counts of three rods, written a view at a time. A child's peak starts from this process's."""
    random, across = np.random.default_rng(0), (np.arange(columns) + 0.5) / columns - 0.5
    noise, angles = random.standard_normal((rows + views, columns), np.float32), np.arange(views) * 2 * np.pi / views
    with h5py.File("scan.h5", "w") as file:
        file["exchange/data_white"] = np.full((2, rows, columns), 5000, np.uint16)
        file.create_dataset("exchange/theta", data=np.rad2deg(angles)).attrs["units"] = "degrees"
        counts = file.create_dataset("exchange/data", (views, rows, columns), np.uint16)
        for view, angle in enumerate(angles):
            offsets = [across - x * np.cos(angle) - y * np.sin(angle) for x, y, *_ in DISCS]
            chords = [
                2 * mu * np.sqrt(np.maximum(r**2 - u**2, 0)) for (*_, r, mu), u in zip(DISCS, offsets, strict=True)
            ]
            mean = 5000 * np.exp(-sum(chords))
            counts[view] = mean + np.sqrt(mean) * noise[view : view + rows]


def run(line: str, gigabytes: float) -> float:
    """Print the seconds and the peak of a `pnp` command line, start-up included, and return the seconds."""
    command = [sys.executable, "-m", "pnp", *line.split(), "--overwrite", "--memory", f"{gigabytes}GB"]
    limit, start = int(gigabytes * 1e9), time.perf_counter()
    child = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    )
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"pnp {line} failed within {gigabytes} GB.")
    print(f"pnp {line}: {seconds:.1f} s, peak {usage.ru_maxrss * 1024 / 1e9:.2f} of {gigabytes} GB", flush=True)
    return seconds


def large() -> None:
    write_scan(views=360, rows=512, columns=2048)
    in_memory = float(subprocess.check_output([sys.executable, "-c", IN_MEMORY]))
    streamed = 512 * 2048**2 / run("reconstruct scan.h5 -o out.h5 --method fbp", 2)
    print(
        f"{streamed / 1e6:.1f} million voxels a second, {streamed / in_memory:.0%} of {in_memory / 1e6:.1f} in memory"
    )


def rows() -> None:
    for count in (160, 1600):
        write_scan(views=180, rows=count, columns=768)
        print(count, "rows:", end=" ")
        run("reconstruct scan.h5 -o out.h5 --method fbp", 1)


def bounds() -> None:
    write_scan(views=360, rows=48, columns=768)
    run("reconstruct scan.h5 -o out.h5 --iterations 3", 1)
    run("denoise out.h5 -o clean.h5", 1)


def cone() -> None:
    write_scan(views=180, rows=192, columns=256)
    line = "reconstruct scan.h5 -o out.h5 --pixel-size 1 --source-to-axis 600 --source-to-detector 900 --iterations 3"
    run(f"{line} --method fbp", 0.8)
    run(line, 0.8)
    Path("out.h5").rename("disk.h5")
    run(line, 4)
    with h5py.File("disk.h5") as one, h5py.File("out.h5") as other:
        on_disk, in_memory = one["volume"][:], other["volume"][:]
    print(f"They differ by at most {np.abs(on_disk - in_memory).max() / in_memory.max():.1e} of the largest value.")


def cluster() -> None:
    from distributed import LocalCluster

    import pnp

    write_scan(views=180, rows=128, columns=256)
    scan, seconds = pnp.read_scan("scan.h5"), []
    for count in (1, 2):
        options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
        with LocalCluster(n_workers=count, threads_per_worker=1, **options) as local:
            config = pnp.Config(scheduler=local.scheduler_address, threads=1)
            pnp.reconstruct(scan, config.model_copy(update={"iterations": 1}))  # loads the kernels
            start = time.perf_counter()
            pnp.reconstruct_to("out.h5", scan, config, overwrite=True)
            seconds.append(time.perf_counter() - start)
    print(f"One worker: {seconds[0]:.1f} s. Two: {seconds[1]:.1f} s, {seconds[0] / seconds[1]:.2f} times as fast.")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (large, rows, bounds, cone, cluster)}
    for name in sys.argv[1:] or cases:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            cases[name]()
            os.chdir(Path(folder).parent)
