import errno
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tifffile

import pnp
from pnp.files import atomic, check_output, volume_writer, volumes

VOLUME = np.random.default_rng(0).random((3, 4, 5))
FACTS = {"voxel_size": (0.3, 0.2, 0.1), "units": "1/mm", "length_unit": "mm", "center": 2.25}


def written(path, config="{}"):
    with volume_writer(path, VOLUME.shape, **FACTS, config=config) as write:
        write(VOLUME[:2].astype(">f8"))
        write(np.asfortranarray(VOLUME[2:]))
    return path


def test_npy(tmp_path):
    np.testing.assert_array_equal(np.load(written(tmp_path / "out.npy")), VOLUME.astype(np.float32), strict=True)


def test_hdf5_has_its_attributes_and_a_nexus_default_plot(tmp_path):
    with h5py.File(written(tmp_path / "out.h5")) as file:
        np.testing.assert_array_equal(file["volume"], VOLUME.astype(np.float32), strict=True)
        facts = file["volume"].attrs
        assert (facts["center"], facts["units"], facts["format_version"]) == (2.25, "1/mm", 1)
        assert (*facts["voxel_size"], *facts["element_size_um"]) == (0.3, 0.2, 0.1, 300, 200, 100)
        entry = file[file.attrs["default"]]
        plot = entry[entry.attrs["default"]]
        assert plot[plot.attrs["signal"]] == file["volume"]
        assert [np.diff(plot[axis])[0] for axis in plot.attrs["axes"]] == pytest.approx([0.3, 0.2, 0.1])


def test_tiff_is_calibrated_for_imagej(tmp_path):
    with tifffile.TiffFile(written(tmp_path / "out.TIF")) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), VOLUME.astype(np.float32), strict=True)
        assert (tiff.series[0].axes, tiff.pages[0].resolution, tiff.is_bigtiff) == ("ZYX", (10, 5), False)
        assert (tiff.imagej_metadata["spacing"], tiff.imagej_metadata["unit"]) == (0.3, "mm")


def test_a_large_tiff_is_ome_bigtiff(tmp_path, monkeypatch):
    monkeypatch.setattr(volumes, "CLASSIC_TIFF_BYTES", 100)
    with tifffile.TiffFile(written(tmp_path / "out.tif", '{"angles": "<é>.txt"}')) as tiff:
        np.testing.assert_array_equal(tiff.asarray(), VOLUME.astype(np.float32))
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        assert tiff.is_bigtiff
        assert [pixels[f"PhysicalSize{key}"] for key in ("Z", "Y", "X", "XUnit")] == [0.3, 0.2, 0.1, "mm"]


def test_an_output_repeats_its_run(tmp_path):
    config = pnp.Config(angles="0:360", pixel_size=0.1, endpoint=False)
    path = written(tmp_path / "out.h5", config.model_dump_json())
    assert pnp.Config.load(path) == config
    assert pnp.Config.load(path, pixel_size=0.2).pixel_size == 0.2
    with pytest.raises(ValueError, match="give it as --config"):
        pnp.read_scan(path)
    with h5py.File(path, "r+") as file:
        file["volume"].attrs["format_version"] = 2
    with pytest.raises(ValueError, match=r"out\.h5: format_version is 2"):
        pnp.Config.load(path)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (KeyboardInterrupt(), None),
        (OSError(errno.ENOSPC, "?"), r"out\.h5 was not written: No space left"),
        (None, "2 of"),
    ],
)
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, failure, message):
    (path := tmp_path / "out.h5").write_text("old")
    expected = pytest.raises(type(failure) if failure else ValueError, match=message)
    with expected, volume_writer(path, VOLUME.shape, **FACTS, config="{}") as write:
        write(VOLUME[:2])
        if failure:
            raise failure
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_kill_leaves_nothing_under_the_name(tmp_path):
    script = "import os, pnp.files\nwith pnp.files.atomic('out.npy') as path:\n path.write_text('half')\n os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert [path.name[:8] for path in tmp_path.iterdir()] == [".partial"]


def test_a_volume_larger_than_the_disk_is_refused_at_once(tmp_path):
    writer = volume_writer(tmp_path / "out.h5", (65536,) * 3, **FACTS, config="{}")
    with pytest.raises(OSError, match="MB free"), writer:
        pass


def test_an_output_that_is_a_link_is_written_through(tmp_path):
    (tmp_path / "link.npy").symlink_to("real.npy")
    with atomic(tmp_path / "link.npy") as path:
        path.write_text("new")
    assert (tmp_path / "real.npy").read_text() == "new"


@pytest.mark.parametrize(
    ("name", "overwrite", "message"),
    [
        ("old.h5", False, "exists; choose another name, or pass --overwrite"),
        ("scan/flat_0.tif", True, "input"),
        ("alias.tif", True, "input"),
        ("scan/../scan/out.tif", True, "among the input images"),
        ("out.raw", False, r"must end in \.h5"),
        ("nowhere/out.h5", False, "does not exist"),
    ],
)
def test_outputs_that_are_refused(save, tmp_path, name, overwrite, message):
    inputs = pnp.read_scan(save("folder")[0]).sources
    (tmp_path / "old.h5").touch()
    (tmp_path / "alias.tif").hardlink_to(tmp_path / "scan/img_3.tif")
    with pytest.raises(ValueError, match=message):
        check_output(tmp_path / name, inputs, overwrite)
    check_output(tmp_path / "old.h5", inputs, True)
    check_output(tmp_path / "scan/out.h5", inputs, False)
