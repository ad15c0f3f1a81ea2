import dataclasses
import os
import subprocess
import sys

import h5py
import numpy as np
import pytest

import pnp
from pnp.files import write_scan


def test_nxtomo_places_its_flats_and_leaves_out_marked_frames(save, truth):
    path, _ = save("nxtomo")
    assert pnp.read_scan(path).flat_positions.tolist() == [0, 36]
    with h5py.File(path, "r+") as file:
        detector = file["scan 7/instrument/detector"]
        detector["image_key"][3] = 3
        detector["image_key_control"] = np.where(np.arange(40) == 38, -1, detector["image_key"])
    scan = pnp.read_scan(path)
    np.testing.assert_array_equal(scan.projections, truth.counts[1:-1])
    np.testing.assert_allclose(np.rad2deg(scan.angles), truth.degrees[1:-1])
    assert path.with_name("frames.h5") in scan.sources


def test_a_distant_source_is_a_parallel_beam(save):
    path, _ = save("nxtomo")
    with h5py.File(path, "r+") as file:
        file["scan 7/instrument/source/distance"][()] = -145
    scan = pnp.read_scan(path)
    assert (scan.source_to_axis, scan.pixel_size[1]) == (None, pytest.approx(0.5 / (1 + 24 / 145000)))


def test_a_needed_link_that_is_missing_is_named(save):
    path, _ = save("nxtomo")
    with h5py.File(path, "r+") as file:
        del file["scan 7/sample/rotation_angle"]
        file["scan 7/sample/rotation_angle"] = h5py.ExternalLink("stage.h5", "/theta")
    with pytest.raises(ValueError, match=r"rotation_angle links to /theta in stage\.h5, which is missing"):
        pnp.read_scan(path)
    assert len(pnp.read_scan(path, angles="0:360").angles) == 36
    path.with_name("frames.h5").unlink()
    with pytest.raises(ValueError, match=r"detector/data links to /frames in frames\.h5, which is missing"):
        pnp.read_scan(path)


def test_a_virtual_dataset_does_not_read_its_missing_source_as_zeros(save, truth):
    source, _ = save("plain hdf5")
    layout = h5py.VirtualLayout((48, 3, 36), "u2")
    layout[:] = h5py.VirtualSource(source.name, "a", (48, 3, 36))
    with h5py.File(path := source.with_name("virtual.h5"), "w") as file:
        file.create_virtual_dataset("exchange/data", layout)
    np.testing.assert_array_equal(pnp.read_scan(path).projections, truth.counts.T)
    source.unlink()
    with pytest.raises(ValueError, match=r"from a in scan\.hdf, which is missing"):
        pnp.read_scan(path)


def test_a_broken_heap_of_strings_does_not_hang(save):
    path, _ = save("exchange")
    content = bytearray(path.read_bytes())
    content[content.index(b"GCOL") + 24] = 0  # the first string's length
    path.write_bytes(content)
    with pytest.raises(ValueError, match="heap of strings is broken"):
        pnp.read_scan(path)


def test_flats_and_darks_from_another_file(save, truth):
    other, _ = save("exchange")
    scan = pnp.read_scan(save("npy")[0], flats=other.name, darks=other)
    np.testing.assert_array_equal([scan.flats, scan.darks], [truth.flats, truth.darks])
    assert other in scan.sources


def test_two_entries_need_a_choice(save, truth):
    path, _ = save("nxtomo")
    with h5py.File(path, "r+") as file:
        file.copy("scan 7", "scan 8", expand_external=False)
        del file["scan 8/instrument/detector/data"]
        file["scan 8/instrument/detector/data"] = np.ones((40, 3, 48))
        file["scan 8/sample/rotation_angle"][:] *= 0.5
    with pytest.raises(ValueError, match=r"--projections; its images are scan 7/.*, scan 8/"):
        pnp.read_scan(path)
    scan = pnp.read_scan(path, projections="/scan 8/instrument/detector/data")
    np.testing.assert_allclose(np.rad2deg(scan.angles), truth.degrees / 2)


def test_nxtomophase(tmp_path):
    steps = np.random.default_rng(0).integers(0, 999, (6, 4, 2, 5))
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        entry = file.create_group("entry")
        entry["definition"] = "NXtomophase"
        entry["instrument/sample/data"] = steps
        entry["instrument/sample/sequence_number"] = 5 + np.arange(24).reshape(6, 4)
        entry.create_dataset("instrument/sample/x_pixel_size", data=75.0).attrs["units"] = "microns"
        entry["instrument/bright_field/data"] = steps[:2].reshape(8, 2, 5)
        entry["instrument/bright_field/sequence_number"] = [1, 2, 3, 4, 29, 30, 31, 32]
        entry["instrument/dark_field/data"] = steps[0, :1]
        entry.create_dataset("sample/rotation_angle", data=np.arange(6) * 30).attrs["units"] = "degree"
        entry["data/data"] = entry["instrument/sample/data"]
    scan = pnp.read_scan(tmp_path / "scan.nxs")
    for read, stored in (scan.projections, steps), (scan.flats, steps[:2]), (scan.darks, steps[0, :1]):
        np.testing.assert_array_equal(read, stored)
    assert (scan.flat_positions.tolist(), scan.pixel_size) == ([0, 6], (0.075, 0.075))
    assert scan.angles[3] == pytest.approx(np.pi / 2)


def test_data_exchange_metadata(save, truth):
    path, _ = save("exchange")
    with h5py.File(path, "r+") as file:
        instrument = file["measurement/instrument"]
        del instrument["detector/actual_pixel_size_x"]
        instrument.update({"detector/pixel_size_x": 6.5e-6, "detector/binning_x": 2, "detector/binning_y": 2})
        instrument.update({"detection_system/objective/magnification": 10, "monochromator/energy": 3.204e-15})
        file["exchange/theta_white"] = [0, 350]
    scan = pnp.read_scan(path)
    assert (*scan.pixel_size, scan.energy) == pytest.approx((0.0013, 0.0013, 20), rel=1e-3)
    assert scan.flat_positions.tolist() == [0, 36]
    with h5py.File(path, "r+") as file:
        file["measurement/instrument/detector/pixel_size_x"][()] = 6.5
        file["measurement/instrument/interferometer/number_of_grid_steps"] = 2
    scan = pnp.read_scan(path)
    assert (scan.pixel_size, scan.projections.shape, scan.flats.shape) == (None, (18, 2, 3, 48), (1, 2, 3, 48))
    assert "6.5 has no known unit" in scan.notes[0]


@pytest.mark.parametrize("steps", [(), (4,), (1,)])
def test_a_written_scan_keeps_every_field(tmp_path, steps):
    rng = np.random.default_rng(0)
    scan = pnp.Scan(
        projections=rng.random((6, *steps, 2, 5), np.float32),
        flats=rng.integers(0, 99, (2, *[4] * len(steps), 2, 5)),
        darks=rng.random((2, 5)),
        flat_positions=[0, 6],
        angles=np.arange(6) / 2,
        pixel_size=(0.1, 0.2),
        source_to_axis=100,
        source_to_detector=150,
        center=2.25,
        center_row=0.0,
        tilt=-0.3,
        shifts=rng.random((6, 2)),
        translations=rng.random((6, 1)),
        energy=46,
        propagation_distance=30,
        step_phases=rng.random((6, *steps)),
        sensitivity=-0.004,
        notes=("One.", "Two."),
    )
    write_scan(tmp_path / "scan.h5", scan)
    read = pnp.read_scan(tmp_path / "scan.h5")
    assert read.notes == scan.notes
    for field in dataclasses.fields(scan)[:17]:
        np.testing.assert_allclose(np.asarray(getattr(read, field.name)), getattr(scan, field.name), strict=True)


def virtual(path, *parts, frames=6):
    """`parts` are (file, first frame, frames), taken from the start of that file's `data`."""
    layout = h5py.VirtualLayout((frames, 2, 5), "f4")
    for file, first, count in parts:
        layout[first : first + count] = h5py.VirtualSource(str(file), "data", (count, 2, 5))[:count]
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)
    return path


@pytest.fixture
def nested(tmp_path):
    """A virtual dataset of a virtual dataset of two files, the second with room for frames that were never taken."""
    (tmp_path / "raw").mkdir()
    for name, room in ("a.h5", 3), ("b.h5", 9):
        with h5py.File(tmp_path / "raw" / name, "w") as file:
            file.create_dataset("data", (room, 2, 5), "f4", chunks=(1, 2, 5))[:3] = 7
    virtual(tmp_path / "joined.h5", ("raw/a.h5", 0, 3), ("raw/b.h5", 3, 3))
    return virtual(tmp_path / "scan.h5", ("/where/it/was/written/joined.h5", 0, 6))


def test_a_nested_source_that_is_lost_or_has_moved_is_named(nested, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/scan.h5").symlink_to(nested)
    scan = pnp.read_scan(tmp_path / "links/scan.h5")
    assert (scan.projections[:] == 7).all() and "b.h5" in [path.name for path in scan.sources]
    (tmp_path / "raw/b.h5").rename(tmp_path / "b.h5")
    with pytest.raises(ValueError, match=r"raw/b\.h5, which is missing"):
        pnp.read_scan(nested)
    with pytest.raises(FileNotFoundError, match=r"b\.h5"):
        scan.projections[:]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ([("raw/b.h5", 0, 6)], "only 3 of the 6 chunks"),
        ([("raw/a.h5", 0, 6)], "less than scan.h5 takes"),
        ([("raw/a.h5", 0, 3)], "3 of its frames have no source"),
        ([("scan.h5", 0, 6)], "from itself"),
    ],
)
def test_a_virtual_dataset_with_nothing_behind_some_frames(nested, parts, message):
    with pytest.raises(ValueError, match=message):
        pnp.read_scan(virtual(nested, *parts))


@pytest.mark.parametrize("how", [{"locking": False}, {"locking": True}, {"mode": "r+"}, {"swmr": True}])
def test_a_file_that_the_caller_has_open(save, nested, truth, how):
    path, _ = save("nxtomo")
    for held in path, path.with_name("frames.h5"):
        with h5py.File(held, **how) as file:
            np.testing.assert_array_equal(pnp.read_scan(path).projections, truth.counts)
            assert list(file)
    with h5py.File(nested.with_name("raw") / "a.h5", **how):
        assert (pnp.read_scan(nested).projections[:] == 7).all()


@pytest.mark.skipif("HDF5_USE_FILE_LOCKING" in os.environ, reason="locks are set from outside")
def test_a_file_that_is_still_being_written_is_not_called_damaged(save):
    path, _ = save("exchange")
    script = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as writer:
        writer.stdout.readline()
        with pytest.raises(ValueError, match="another program is writing it"):
            pnp.read_scan(path)
