"""The rows of everything.py that go through the command line. Floors and peers include one `import torch`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import cache

import features
import floors
import numpy as np
from cases import FOLDER, SIZES, Row, Size, measurements, pair, scan_file, simulation, slices
from timing import best_time

import pnp
from pnp.cli.demo import SCANS

WITHOUT_TORCH = "import matplotlib.figure; from skimage.metrics import structural_similarity"  # pnp evaluate needs none


def commands(size: Size) -> Iterator[Row]:
    def row(name: str, line: str, shape: tuple[int, ...], floor: float, peer: str = "", theirs: float = np.nan) -> Row:
        start = _python("-c", WITHOUT_TORCH if name == "evaluate" else "import torch")
        return Row(f"pnp {name}", shape, _pnp(f"{line} --overwrite"), start + floor, peer, start + theirs)

    scan, images, A = scan_file(size).name, slices(size), measurements(size)[0]
    noisy, clean = (path.name for path in pair(size).values())
    denoising = images.size * floors.denoising("insidenet")
    fbp = f"reconstruct {scan} -o out.h5 --method fbp"
    yield row("reconstruct --method fbp", fbp, size.shape, *features.whole_fbp(size))
    yield row("info", f"info {scan}", size.shape, floors.projecting(A) / size.planes)
    yield row("denoise", f"denoise {noisy} -o clean.h5", images.shape, denoising)
    evaluate = f"evaluate {noisy} --truth {clean} -o scores.png"
    yield row("evaluate", evaluate, images.shape, 0, "scikit-image", features.scoring(size))
    if size != SIZES["odd"]:  # the rest is start-up, and work that Python's rows time at the other sizes
        return
    solving = floors.solving(A, "insidenet", pnp.reconstruct(pnp.read_scan(scan_file(size))).history)
    yield row("reconstruct", f"reconstruct {scan} -o out.h5", size.shape, solving)
    yield row("compare", f"compare {scan} -o priors.png", size.shape, 3 * solving)  # the prior sees all three rows
    yield row("explain", f"explain {noisy} -o layers.png", images.shape, denoising / size.planes)
    (FOLDER / "breast.toml").write_text(simulation(size).to_toml())
    shape = (size.views, 5, size.planes, size.columns)
    yield row("simulate", "simulate -o breast.h5 --config breast.toml", shape, *features.simulating(size))
    floor = floors.products(lambda: pnp.train(pnp.Training(steps=10, **pair(size))))
    train = f"train -o net.safetensors --steps 10 --noisy {noisy} --clean {clean}"
    yield row("train, 10 steps", train, images.shape, floor)


def start(size: Size) -> Iterator[Row]:
    """The first run starts from an empty cache of kernels."""
    if size != SIZES["small"]:
        return
    yield Row("pnp --help", (), _python("-m", "pnp", "--help"), _python("-c", "import typer, pydantic.main"))
    floor = _python("-c", "import torch")
    for settings in SCANS.values():
        simulated = pnp.simulate(settings)
        floor += floors.solving(
            pnp.Absorption(simulated.geometry), "insidenet", pnp.reconstruct(simulated.scan).history
        )
    with tempfile.TemporaryDirectory() as empty:
        first, later = (_pnp("demo", NUMBA_CACHE_DIR=empty) for _ in range(2))
    yield Row("pnp demo", (), later, floor)
    print(f"(The first pnp demo compiled for {first - later:.1f} s more.)", file=sys.stderr)


def _run(*arguments: str, **environment: str) -> None:
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=FOLDER, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")


def _pnp(line: str, **environment: str) -> float:
    return best_time(lambda: _run("-m", "pnp", *line.split(), **environment), 1, warm_up=False)


@cache
def _python(*arguments: str) -> float:
    return best_time(lambda: _run(*arguments), 2, warm_up=False)
