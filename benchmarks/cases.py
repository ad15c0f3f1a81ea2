"""The inputs and the rows of everything.py. The sizes are ones that suit no tile, stack or transform."""

import atexit
import math
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numba.core.event import install_recorder
from preprocess import noisy_rods
from timing import best_time

import pnp
from pnp.preprocess import prepare

FOLDER = Path(tempfile.mkdtemp(prefix="pnp-bench-"))
atexit.register(shutil.rmtree, FOLDER)
PATIENCE = 1.5  # seconds; what is quicker runs again


class Size(NamedTuple):
    views: int
    rows: int
    columns: int
    planes: int  # how many of the slices go through denoisers and solvers
    cone: tuple[int, int, int]  # views, slices, and voxels across

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.views, self.rows, self.columns


SIZES = {
    "small": Size(90, 17, 100, 4, (60, 40, 50)),
    "odd": Size(367, 3, 389, 3, (201, 75, 141)),
    "large": Size(1000, 20, 1300, 1, (300, 150, 300)),
}


class Row(NamedTuple):
    feature: str
    shape: tuple[int, ...]  # of its input
    seconds: float
    floor: float
    peer: str = ""
    peer_seconds: float = math.nan


def seconds(work: Callable[[], object]) -> float:
    """The best of up to four runs. Slow work runs once, unless it had to compile."""
    with install_recorder("numba:compile") as compiled:
        first = best_time(work, 1, warm_up=False)
    if first > PATIENCE and not compiled.buffer:
        return first
    return min(first, best_time(work, 3 if first < PATIENCE / 3 else 1, warm_up=False))


@cache
def scan_file(size: Size) -> Path:
    return noisy_rods(FOLDER, *size.shape)


@cache
def measurements(size: Size) -> tuple[pnp.Absorption, np.ndarray, np.ndarray]:
    """The operator, line integrals and weights of the file's first `planes`."""
    found = prepare(pnp.read_scan(scan_file(size)), pnp.Config(slices=f":{size.planes}"))
    return pnp.Absorption(found.geometry, found.grid), found.values, found.weights


@cache
def slices(size: Size) -> np.ndarray:
    """Those planes by FBP."""
    return pnp.fbp(*measurements(size)[:2])


@cache
def pair(size: Size) -> dict[str, Path]:
    """The files of those slices and of smoother ones."""
    paths = {name: FOLDER / f"{name}-{size.columns}.npy" for name in ("noisy", "clean")}
    np.save(paths["noisy"], slices(size))
    np.save(paths["clean"], pnp.denoiser("tv")(slices(size)))
    return paths


def simulation(size: Size, **changes: Any) -> pnp.Simulation:
    """A grating scan of a breast 150 mm wide."""
    shape = {"views": size.views, "slices": size.planes, "size": size.columns}
    return pnp.Simulation(**shape, voxel_size=150 / size.columns, **changes)
