"""Writing a volume from memory, beside each format's own library. Both wait until it is on the disk."""

import os
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import nibabel
import numpy as np
import tifffile
import zarr
from skimage.measure import block_reduce

import pnp
from pnp.images.ome_zarr import CHUNK

SHAPE = (64, 512, 512)


def hdf5(path: Path, levels: list[np.ndarray]) -> None:
    with h5py.File(path, "w") as file:
        file["volume"] = levels[0]


def tiffs(path: Path, levels: list[np.ndarray]) -> None:
    path.mkdir()
    for index, image in enumerate(levels[0]):
        tifffile.imwrite(path / f"{index}.tif", image)


def nifti(path: Path, levels: list[np.ndarray]) -> None:
    nibabel.Nifti1Image(levels[0].T, np.eye(4)).to_filename(path)


def pyramid(path: Path, levels: list[np.ndarray]) -> None:
    root, compressor = zarr.create_group(path, zarr_format=2), {"id": "zstd", "level": 1}
    for index, level in enumerate(levels):
        root.create_array(
            str(index), data=level, chunks=np.minimum(level.shape, CHUNK).tolist(), compressors=compressor
        )


def peer(write: Callable[..., None], levels: list[np.ndarray], dtype: str, path: Path) -> None:
    """Its pyramid is made beforehand, and it scales by one line of NumPy."""
    if dtype != "float32":
        low, high, top = levels[0].min(), levels[0].max(), np.iinfo(dtype).max
        levels = [np.rint((each - low) * (top / (high - low))).clip(0, top).astype(dtype) for each in levels]
    write(path, levels)
    for each in filter(Path.is_file, [path, *path.rglob("*")]):
        with each.open("r+b") as file:
            os.fsync(file.fileno())


def cpu_seconds(write: Callable[[Path], object], name: str) -> float:
    times = []
    for _ in range(4):
        folder, start = tempfile.mkdtemp(), time.process_time()
        write(Path(folder, name))
        times.append(time.process_time() - start)
        shutil.rmtree(folder)
    return min(times)


if __name__ == "__main__":
    levels = [np.random.default_rng(0).normal(0.02, 0.002, SHAPE).astype(np.float32)]
    while max(levels[-1].shape) > CHUNK:
        levels.append(block_reduce(levels[-1], 2, np.mean))
    known = {"units": "1/mm", "center": 0.0, "length_unit": "mm", "config": pnp.Config(), "fbp_slice": levels[0][0]}
    result = pnp.Reconstruction(volume=levels[0], grid=pnp.Grid(SHAPE), **known)
    print(f"CPU seconds for {SHAPE}: ours, the peer's, and our speed over the peer's")
    for name, write in {"a.h5": hdf5, "a": tiffs, "a.nii": nifti, "a.nii.gz": nifti, "a.zarr": pyramid}.items():
        for dtype in ("float32", "uint16"):
            ours = cpu_seconds(partial(result.save, dtype=dtype), name)
            theirs = cpu_seconds(partial(peer, write, levels if write is pyramid else levels[:1], dtype), name)
            print(f"{name:10}{dtype:9}{ours:7.3f}{theirs:7.3f}{theirs / ours:6.2f}", flush=True)
