"""PNG, FITS and raw frames. test_reader.py also reads, truncates and damages a scan in each."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import pnp
from pnp.files.compression import packed_by_frame

FRAMES = np.random.default_rng(0).integers(0, 256, (5, 20, 7), np.uint8)


@pytest.fixture
def fits():
    return pytest.importorskip("astropy.io.fits")


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_grey_png_in_any_colour_type(tmp_path, mode):
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).convert(mode).save(tmp_path / f"p{index}.png")
    scan = pnp.read_scan(tmp_path)
    np.testing.assert_array_equal(scan.projections[:, 3:9:2], FRAMES[:, 3:9:2], strict=True)
    assert packed_by_frame(scan)
    Image.fromarray(np.moveaxis(FRAMES[:3], 0, -1)).save(tmp_path / "p0.png")
    with pytest.raises(ValueError, match=r"p0\.png: .*not colour"):
        pnp.read_scan(tmp_path)


def test_previews_are_not_the_scan_and_results_are_not_either(tmp_path):
    (tmp_path / "recon").mkdir()
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame // 2).save(tmp_path / f"p{index}.png")
        tifffile.imwrite(tmp_path / f"recon/s{index}.tif", frame // 4)
    np.testing.assert_array_equal(pnp.read_scan(tmp_path).projections, FRAMES // 2)
    for index, frame in enumerate(FRAMES):
        tifffile.imwrite(tmp_path / f"p{index}.tif", frame)
    np.testing.assert_array_equal(pnp.read_scan(tmp_path).projections, FRAMES)
    np.testing.assert_array_equal(pnp.read_scan(tmp_path, projections="*.png").projections, FRAMES // 2)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "f4", "f8"])
def test_fits_of_each_type(tmp_path, fits, dtype):
    values = (FRAMES.astype(np.int64) * 0x01010101).astype(dtype)
    fits.writeto(tmp_path / "scan.fits", values)
    np.testing.assert_array_equal(pnp.read_scan(tmp_path / "scan.fits").projections, values)


def test_scaled_fits_with_blank_pixels(tmp_path, fits):
    image = fits.PrimaryHDU(np.int16(FRAMES))
    image.header.update(BSCALE=0.5, BZERO=100, BLANK=7)
    image.writeto(tmp_path / "scan.fits")
    read = pnp.read_scan(tmp_path / "scan.fits").projections[:]
    np.testing.assert_array_equal(read, np.where(FRAMES == 7, np.nan, FRAMES / 2 + 100))
    fits.CompImageHDU(np.int16(FRAMES)).writeto(tmp_path / "packed.fits")
    with pytest.raises(ValueError, match="funpack"):
        pnp.read_scan(tmp_path / "packed.fits")


@pytest.mark.parametrize("stated", [{}, {"flats": "ob_*", "darks": "dc_*"}])
def test_fits_flats_with_a_shorter_exposure(tmp_path, fits, stated):
    for name, frames, time in ("p", FRAMES, 2.0), ("ob", [np.full((20, 7), 110)], 0.5), ("dc", FRAMES[:1] * 0 + 10, 2):
        for index, frame in enumerate(frames):
            fits.writeto(tmp_path / f"{name}_{index}.fits", np.uint16(frame), fits.Header({"EXPOSURE": time}))
    scan = pnp.read_scan(tmp_path, **stated)
    np.testing.assert_array_equal(scan.flats, np.full((1, 20, 7), 410))
    np.testing.assert_array_equal(scan.projections, FRAMES)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_fits_cubes_with_different_exposures(tmp_path, fits, order):
    for name, frames, time in ("scan", FRAMES, 2.0), ("ob", np.full((3, 20, 7), 100), 0.5):
        fits.writeto(tmp_path / f"{name}.fits", np.uint16(frames).transpose(order), fits.Header({"EXPTIME": time}))
    axes = ",".join(np.take(["view", "row", "column"], order))
    scan = pnp.read_scan(tmp_path / "scan.fits", flats="ob.fits", axes=axes)
    np.testing.assert_array_equal(scan.flats, np.full((3, 20, 7), 400))
    np.testing.assert_array_equal(scan.projections, FRAMES)


def test_a_folder_of_raw_frames(tmp_path):
    for index, frame in enumerate(FRAMES):
        frame.astype("<f4").tofile(tmp_path / f"p{index}.raw")
    np.testing.assert_array_equal(pnp.read_scan(tmp_path, raw_shape="20, 7", raw_type="float32").projections, FRAMES)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--raw-shape 1024x2048 --raw-type uint16"),
        ({"raw_shape": "20x8", "raw_type": "uint8"}, "700 bytes are not 0 and whole frames of 20x8 uint8, 160 each"),
        ({"raw_shape": "20x7", "raw_type": "uint8", "raw_offset": 700}, "not 700 and whole frames"),
        ({"raw_shape": "5x20x7", "raw_type": "uint8"}, "one frame's rows and columns"),
        ({"raw_shape": "20x7", "raw_type": "float"}, "a type with its size"),
    ],
)
def test_a_raw_file_that_is_not_as_stated(tmp_path, options, message):
    FRAMES.tofile(tmp_path / "scan.raw")
    with pytest.raises(ValueError, match=message):
        pnp.read_scan(tmp_path / "scan.raw", **options)
