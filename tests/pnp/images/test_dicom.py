from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest

import pnp
from denoisers.network import SHIPPED

pydicom = pytest.importorskip("pydicom")


def save(name, stored, series=1, **fields):
    file = pydicom.Dataset()
    file.SOPClassUID, file.Modality = pydicom.uid.CTImageStorage, "CT"
    file.SeriesInstanceUID, file.SeriesNumber, file.ImageType = (
        f"1.2.{series}",
        series,
        ["ORIGINAL", "PRIMARY", "AXIAL"],
    )
    file.set_pixel_data(stored, "MONOCHROME2", 16)
    for keyword, value in fields.items():
        setattr(file, keyword, value)
    file.save_as(name, enforce_file_format=True)


@pytest.fixture
def hounsfield(run, noisy):
    """A series in the folder `in`: named against its order, each slice with its own scaling and a padded corner."""
    Path("in").mkdir()
    values = noisy - 1000
    for z, image in enumerate(values):
        stored = (2 * (image + 1024 + z)).astype(np.int16)
        stored[:3, :3] = -4000
        image[:3, :3] = -2000 - 1024 - z
        geometry = {"ImagePositionPatient": [7, -3, 2.5 * z], "PixelSpacing": [0.5, 0.7], "SliceThickness": 3}
        save(f"in/IM{9 - z}", stored, RescaleSlope=0.5, RescaleIntercept=-1024 - z, PixelPaddingValue=-4000, **geometry)
    return values


def test_a_series_becomes_a_volume_in_hounsfield_units(run, hounsfield):
    run("denoise in -o out.h5 --denoiser tv --sigma 20")
    with h5py.File("out.h5") as file:
        np.testing.assert_array_equal(file["volume"], pnp.denoiser("tv")(hounsfield, 20))
        assert file["volume"].attrs["units"] == "HU" and list(file["volume"].attrs["voxel_size"]) == [2.5, 0.5, 0.7]


def test_a_series_becomes_a_derived_series(run, hounsfield):
    run("denoise in -o out --denoiser tv --sigma 20")
    series = set()
    for z, expected in enumerate(pnp.denoiser("tv")(hounsfield, 20)):
        old, new = (pydicom.dcmread(f"{folder}/IM{9 - z}") for folder in ("in", "out"))
        assert (new.pixel_array[:3, :3] == -4000).all()
        np.testing.assert_allclose(pydicom.pixels.apply_rescale(new.pixel_array, new)[3:], expected[3:], atol=0.26)
        assert (new.ImagePositionPatient, new.PixelSpacing) == (old.ImagePositionPatient, old.PixelSpacing)
        assert new.SourceImageSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID != new.SOPInstanceUID
        assert new.ImageType == ["DERIVED", "PRIMARY", "AXIAL"]
        assert new.SeriesNumber == 1001
        series.add(new.SeriesInstanceUID)
    assert len(series) == 1 and old.SeriesInstanceUID not in series


def test_many_frames_in_one_file(run, noisy):
    group, scaling = pydicom.Dataset(), pydicom.Dataset()
    scaling.RescaleSlope, scaling.RescaleIntercept = 1, -1100
    group.PixelValueTransformationSequence = [scaling]
    save("a.dcm", (noisy + 100).astype(np.uint16), SharedFunctionalGroupsSequence=[group])
    run("denoise a.dcm -o b.dcm --denoiser tv --sigma 20")
    run("denoise b.dcm -o c.npy --denoiser tv --sigma 0")
    np.testing.assert_allclose(np.load("c.npy"), pnp.denoiser("tv")(noisy - 1000, 20), atol=0.51)


def item(**fields):
    dataset = pydicom.Dataset()
    dataset.update(fields)
    return [dataset]


def test_frames_are_sorted_across_files_and_return_to_their_places(run, noisy):
    Path("in").mkdir()
    files = {"a": [3, 0, 2], "b": [4, 1]}
    for name, heights in files.items():
        groups = [
            item(
                PlanePositionSequence=item(ImagePositionPatient=[0, 0, 2 * z]),
                CTImageFrameTypeSequence=item(FrameType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"]),
            )[0]
            for z in heights
        ]
        shared = item(PixelMeasuresSequence=item(PixelSpacing=[1, 1]))
        stored = noisy[heights].astype(np.int16)
        save(f"in/{name}", stored, PerFrameFunctionalGroupsSequence=groups, SharedFunctionalGroupsSequence=shared)
    expected = pnp.denoiser("tv")(noisy, 20)
    assert "apart" not in run("denoise in -o out.npy --denoiser tv --sigma 20")
    np.testing.assert_array_equal(np.load("out.npy"), expected)
    run("denoise in -o out --denoiser tv --sigma 20")
    for name, heights in files.items():
        new = pydicom.dcmread(f"out/{name}")
        np.testing.assert_array_equal(new.pixel_array, np.rint(expected[heights]))
        kinds = [list(each.value) for each in new.iterall() if each.keyword == "FrameType"]
        assert kinds == [["DERIVED", "PRIMARY", "VOLUME", "NONE"]] * len(heights)


def test_the_folder_of_the_weights_is_not_written(run, hounsfield):
    Path("private").mkdir()
    Path("private/mine.safetensors").write_bytes((SHIPPED / "insidenet-general.safetensors").read_bytes())
    run(f"denoise in/IM9 -o out.dcm --sigma 20 --weights {Path('private/mine.safetensors').absolute()}")
    written = Path("out.dcm").read_bytes()
    assert b"mine.safetensors" in written and b"private" not in written


@pytest.mark.parametrize("tilt", [0, 0.3])
def test_nifti_puts_each_voxel_where_the_series_does(run, noisy, tilt):
    Path("in").mkdir()
    across, down, origin = np.array([[0.6, 0.8, 0], [0, 0, -1], [7, -3, 11]])
    step = 2.5 * np.cross(across, down) + tilt * down
    for z, image in enumerate(noisy):
        place = {"ImagePositionPatient": list((origin + z * step).round(6)), "PixelSpacing": [0.5, 0.7]}
        stored = (image + 1024).astype(np.uint16)
        save(f"in/{9 - z}", stored, ImageOrientationPatient=[*across, *down], RescaleIntercept=-1024, **place)
    run("denoise in -o out.nii.gz --denoiser tv --sigma 0 --dtype input")
    image = nibabel.load("out.nii.gz")
    assert image.get_data_dtype() == np.uint16 and image.header.get_zooms() == pytest.approx((0.7, 0.5, 2.5))
    np.testing.assert_array_equal(image.get_fdata(), noisy.T)
    patient = origin + 30 * 0.7 * across + 20 * 0.5 * down + 3 * step
    np.testing.assert_allclose(image.affine @ [30, 20, 3, 1], [-patient[0], -patient[1], patient[2], 1], atol=1e-4)


def test_what_a_volume_cannot_hold_is_refused(run, hounsfield):
    assert "no one slope and intercept" in run("denoise in -o out.h5 --dtype input")
    Path("in/IM7").unlink()
    assert "unevenly spaced" in run("denoise in -o out.nii")


def test_two_series_need_a_choice(run, hounsfield):
    save("in/scout", np.zeros((9, 9), np.int16), series=7)
    assert "1 (5 files, 1.2.1), 7 (1 files, 1.2.7); give --select" in run("denoise in -o out --denoiser tv")
    assert "Left out scout" in run("denoise in -o out --denoiser tv --select 1")


@pytest.mark.parametrize("length", [-500, 200])
def test_a_truncated_file_is_named_and_nothing_is_left(run, hounsfield, length):
    Path("in/IM5").write_bytes(Path("in/IM5").read_bytes()[:length])
    assert run("denoise in -o out --denoiser tv").startswith("Error: in/IM5")
    assert [path.name for path in Path().iterdir()] == ["in"]
