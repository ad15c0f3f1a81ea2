"""Reading and preprocessing beside FBP of the same scan, and the corrections beside algotom's.

python benchmarks/preprocess.py speed    # Data Exchange files of 1024 columns and more
python benchmarks/preprocess.py algotom  # centre, zingers and rings; needs the bench extra
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from timing import best_time

import pnp
from pnp.preprocess import prepare
from pnp.preprocess.center import find_center

PHOTONS, DARK = 5000, 100
RODS = [(0.7, 0, 0, 0.8), (3, 0, 0, 0.5), (-3, 0, 0, 0.48), (2, 0.2, 0.1, 0.1), (1, -0.3, 0.55, 0.05)]  # value, x, y, r


def sinogram(angles: np.ndarray, columns: int, center: float) -> np.ndarray:
    """(view, 1, column): a centred cylinder that holds a centred tube and two rods."""
    position, angle = (np.arange(columns) - center) / (columns / 2), angles[:, None, None]
    return sum(
        2 * value * np.sqrt(np.maximum(radius**2 - (position - x * np.cos(angle) - y * np.sin(angle)) ** 2, 0))
        for value, x, y, radius in RODS
    )


def noisy_rods(folder: Path, views: int, rows: int, columns: int, degrees: int = 180) -> Path:
    """Write a Data Exchange file of their counts, with flats, darks and the axis off the middle."""
    rng, angles = np.random.default_rng(0), np.linspace(0, degrees, views, endpoint=False)
    mean = PHOTONS * np.exp(-sinogram(np.deg2rad(angles), columns, columns / 2 + 7.3)).astype(np.float32)
    counts = DARK + mean + np.sqrt(mean) * rng.standard_normal((views, rows, columns), np.float32)
    with h5py.File(path := folder / f"{views}-{rows}-{columns}-{degrees}.h5", "w") as file:
        file["exchange/data"] = counts.astype(np.uint16)
        file["exchange/data_white"] = (DARK + rng.poisson(PHOTONS, (20, rows, columns))).astype(np.uint16)
        file["exchange/data_dark"] = rng.poisson(DARK, (20, rows, columns)).astype(np.uint16)
        file["exchange/theta"] = angles
    return path


def speed(folder: Path, views: int, rows: int, columns: int, degrees: int) -> None:
    path = noisy_rods(folder, views, rows, columns, degrees)
    measured = prepare(pnp.read_scan(path))
    ours = best_time(lambda: prepare(pnp.read_scan(path)), 2, warm_up=False)
    fbp = best_time(lambda: pnp.fbp(pnp.Absorption(measured.geometry, measured.grid), measured.values), 2, False)
    print(f"{views, rows, columns}, {degrees} degrees: preprocessing {ours:.3f} s, FBP {fbp:.3f} s, {ours / fbp:.2f}")


def algotom_corrected(transmission: np.ndarray) -> np.ndarray:
    """The line integrals of (view, 1, column), without zingers and stripes."""
    from algotom.prep import removal

    return -np.log(removal.remove_all_stripe(removal.remove_zinger(transmission[:, 0], 0.2)))[:, None]


def beside_algotom(views: int = 720, columns: int = 1024) -> None:
    from algotom.prep import calculation

    rng, center = np.random.default_rng(0), columns / 2 + 20.3
    geometry = pnp.parallel_beam(angles=np.arange(views) * np.pi / views, detector_shape=(1, columns), center=center)
    clean = rng.poisson(PHOTONS * np.exp(-sinogram(geometry.angles, columns, center))) / PHOTONS
    stripes = np.exp(rng.normal(0, 0.01, columns) + 0.1 * (rng.random(columns) < 0.01))
    faulty = clean * stripes + (rng.random(clean.shape) < 0.001)
    A, truth = pnp.Absorption(geometry), -np.log(clean)

    middle = replace(geometry, center=(columns - 1) / 2)
    finders = {
        "pnp": lambda: find_center(truth, middle).center,
        "algotom": lambda: calculation.find_center_vo(clean[:, 0]),
    }
    for name, find in finders.items():
        print(f"centre, {name}: off by {find() - center:+.2f} in {best_time(find, 1, False):.3f} s")

    def ours(transmission: np.ndarray) -> np.ndarray:
        return prepare(pnp.Scan(projections=transmission, angles=geometry.angles), pnp.Config(center=center)).values

    for name, correct in {"nothing": lambda each: -np.log(each), "pnp": ours, "algotom": algotom_corrected}.items():
        errors = [np.linalg.norm(pnp.fbp(A, correct(each) - truth)) for each in (clean, faulty)]
        changed, left = np.array(errors) / np.linalg.norm(pnp.fbp(A, truth))
        seconds = best_time(lambda correct=correct: correct(faulty), 1, False)
        print(f"zingers and rings, {name}: clean changed by {changed:.2%}, faulty off by {left:.1%} in {seconds:.3f} s")


if __name__ == "__main__":
    if sys.argv[1:] == ["algotom"]:
        beside_algotom()
    else:
        with tempfile.TemporaryDirectory() as name:
            for size in ((900, 1, 1024, 180), (900, 32, 1024, 180), (900, 32, 1024, 360), (1500, 8, 2048, 180)):
                speed(Path(name), *size)
