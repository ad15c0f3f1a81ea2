from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import pnp
from pnp.images.reading import read_stack
from pnp.images.stack import Encoding

STORED = np.arange(90, 180).reshape(3, 5, 6)


def imagej(name, stored, lines):
    """A file with the description that ImageJ writes."""
    text = "\n".join(["ImageJ=1.54f", "unit=mm", *lines.split(), ""])
    tifffile.imwrite(name, stored, photometric="minisblack", metadata=None, resolution=(2, 2), description=text)
    return name


@pytest.mark.parametrize(
    ("dtype", "lines", "values"),
    [
        ("u2", "cf=0 c0=-32768.0 c1=1.0 vunit=HU", STORED - 32768),
        ("i2", "cf=0 c0=-32768.0 c1=1.0 vunit=HU", STORED),
        ("u1", "cf=0 c0=-50 c1=5.0E-1 vunit=HU zeroclip=true", np.maximum(STORED / 2 - 50, 0)),
        ("u1", "cf=1 c0=1 c1=2 c2=0.25 vunit=HU", 1 + 2 * STORED + STORED**2 / 4),
        ("f4", "cf=0 c0=-32768.0 c1=1.0 vunit=HU", STORED),
    ],
)
def test_imagej_values_and_its_spacing_of_one(tmp_path, dtype, lines, values):
    stack = read_stack(imagej(tmp_path / "a.tif", STORED.astype(dtype), lines))
    np.testing.assert_array_equal(stack.slices[:], values)
    assert (stack.units, stack.voxel_size) == ("HU", (1, 0.5, 0.5))


def test_each_file_of_a_folder_has_its_own(tmp_path):
    for z, image in enumerate(STORED):
        imagej(tmp_path / f"s{z}.tif", image.astype("u2"), f"cf=0 c0={z} c1=2 vunit=HU")
    np.testing.assert_array_equal(read_stack(tmp_path).slices[1:], 2 * STORED[1:] + [[[1]], [[2]]])


def test_a_curve_that_is_not_read_is_refused(tmp_path):
    with pytest.raises(ValueError, match="convert it to 32-bit"):
        read_stack(imagej(tmp_path / "a.tif", STORED.astype("u1"), "cf=7 c0=1 c1=2 c2=3 c3=4 vunit=OD"))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"])
def test_integers_are_clipped_and_never_wrapped(dtype):
    limits = np.iinfo(dtype)
    low, middle, high = Encoding(np.dtype(dtype), (0.5, 10)).encode(np.array([-1e30, 13.3, 1e30], np.float32))
    assert (low, middle) == (limits.min, 7) and high == pytest.approx(limits.max, rel=1e-15)


@pytest.mark.parametrize("output", ["b.npy", "b.tif", "b.h5", "b.nii", "b"])
@pytest.mark.parametrize("dtype", ["u1", ">i2", "i4"])
def test_the_integer_type_is_kept(run, noisy, output, dtype):
    np.save("a.npy", stored := (noisy / 4).clip(0, 255).astype(dtype))
    assert "Wrote" in run(f"denoise a.npy -o {output} --denoiser bm3d --sigma 5 --dtype input")
    found, limits = read_stack(output), np.iinfo(dtype)
    assert found.encoding.dtype.name == stored.dtype.name
    np.testing.assert_array_equal(
        found.slices[:], np.rint(pnp.denoiser("bm3d")(stored, 5)).clip(limits.min, limits.max)
    )


@pytest.mark.parametrize("dtype", ["i2", "i4"])
def test_the_scaling_is_kept(run, noisy, dtype):
    with h5py.File("a.h5", "w") as file:
        file["slices"] = (2 * (noisy + 100)).astype(dtype)
        file["slices"].attrs.update(scale_factor=0.5, add_offset=-100)
    for output in ("b.h5", "b.tif", "b"):
        run(f"denoise a.h5 -o {output} --denoiser tv --sigma 0 --dtype input")
        np.testing.assert_array_equal(read_stack(output).slices[:], noisy)
    with h5py.File("b.h5") as file, tifffile.TiffFile("b.tif") as tiff:
        assert file["volume"].dtype == dtype and file["volume"].attrs["scale_factor"] == 0.5
        if dtype == "i2":
            np.testing.assert_array_equal(
                tiff.imagej_metadata["c0"] + tiff.imagej_metadata["c1"] * tiff.asarray(), noisy
            )
    assert "no place for the input's scaling" in run("denoise a.h5 -o b.npy --dtype input")
    assert not Path("b.npy").exists()
