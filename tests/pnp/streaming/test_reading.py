from dataclasses import replace

import h5py
import numpy as np
import pytest
import tifffile

import pnp
from pnp.files.frames import LazyFrames
from pnp.streaming import memory
from pnp.streaming.disk import DiskArray
from tests.pnp.rods import assert_same, cramp, rods


def write_hdf5(folder, counts, packed):
    with h5py.File(folder / "scan.h5", "w") as file:
        options = {"chunks": (1, *counts.shape[1:]), "compression": "gzip"} if packed else {}
        file.create_dataset("exchange/data", data=counts, **options)
    return folder / "scan.h5"


def write_tiffs(folder, counts, packed):
    for number, frame in enumerate(counts):
        tifffile.imwrite(folder / f"view_{number}.tif", frame, compression="zlib" if packed else None)
    return folder


@pytest.mark.parametrize("write", [write_hdf5, write_tiffs])
@pytest.mark.parametrize("packed", [True, False])
def test_compressed_frames_are_read_once_and_others_a_few_rows_at_a_time(write, packed, tmp_path, monkeypatch):
    config, boxes = pnp.Config(method="fbp", center=24.2), []
    scan = pnp.read_scan(write(tmp_path, rods(rows=40).projections, packed), angles="0:360", endpoint=False)
    stored, expected = scan.projections, pnp.reconstruct(scan, config).volume
    watched = LazyFrames(stored.shape, stored.dtype, lambda box: boxes.append(box) or stored.read(box))
    cramp(monkeypatch, 1_200_000)
    monkeypatch.setattr(memory, "budget", lambda *_: 1_200_000)
    assert_same(pnp.reconstruct(replace(scan, projections=watched), config).volume, expected)
    heights = [box[1].stop - box[1].start for box in boxes if box[0] == slice(0, 48, 1)]
    assert heights == [40] if packed else max(heights) < 40


def test_an_array_on_disk_is_indexed_like_one_in_memory(tmp_path):
    values = np.random.default_rng(0).integers(0, 999, (5, 3, 8, 6), np.uint16)
    array = DiskArray(tmp_path / "array", values.shape, values.dtype, offset=7)
    array.path.touch()
    array[:2], array[2:, :, :3], array[2:, :, 3:] = values[:2], values[2:, :, :3], values[2:, :, 3:]
    for index in (np.s_[:], np.s_[3], np.s_[::2, 1, 2:7:3, 1:], np.s_[..., [0, 4]]):
        np.testing.assert_array_equal(array[index], values[index])
