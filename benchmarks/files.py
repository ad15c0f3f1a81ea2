"""Reading a scan from the page cache, headers included, beside each format's own library."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile
from timing import best_time

import pnp

SHAPE = (720, 64, 1024)
SLAB = np.s_[:, 24:32]


def hdf5(folder: Path, counts: np.ndarray, **storage: Any) -> tuple[Path, Callable[[Any], np.ndarray]]:
    with h5py.File(path := folder / "scan.h5", "w") as file:
        file.create_dataset("exchange/data", data=counts, chunks=(1, *counts.shape[1:]), **storage)

    def peer(index: Any) -> np.ndarray:
        with h5py.File(path) as file:
            return file["exchange/data"][index]

    return path, peer


def tiffs(folder: Path, counts: np.ndarray) -> tuple[Path, Callable[[Any], np.ndarray]]:
    paths = [folder / f"view_{index}.tif" for index in range(len(counts))]
    for path, frame in zip(paths, counts, strict=True):
        tifffile.imwrite(path, frame, metadata=None)
    return folder, lambda index: tifffile.imread(paths)[index]


def compare(name: str, counts: np.ndarray, write: Callable[..., Any], **storage: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, peer = write(Path(folder), counts, **storage)
        frames = pnp.read_scan(path).projections
        assert np.array_equal(frames[:], counts)
        works = (
            lambda: pnp.read_scan(path).projections[:],
            lambda: peer(...),
            lambda: frames[SLAB],
            lambda: peer(SLAB),
        )
        print(f"{name:14}", *(f"{best_time(work, 2):12.3f}" for work in works))


if __name__ == "__main__":
    counts = np.random.default_rng(0).integers(3000, 3500, SHAPE, np.uint16)
    print(f"Seconds for {SHAPE} uint16\n{'':14}", *(f"{title:>12}" for title in ("all", "peer", "8 rows", "peer")))
    compare("HDF5", counts, hdf5)
    compare("HDF5, gzip", counts, hdf5, compression="gzip", compression_opts=1, shuffle=True)
    compare("TIFF folder", counts, tiffs)
