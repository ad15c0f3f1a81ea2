"""Data Exchange as tomoscan and areaDetector write it: each setting is an array of one number or one string."""

import h5py
import numpy as np
import pytest

import pnp

DETECTOR, PROCESS = "measurement/instrument/detector/", "process/acquisition/"


@pytest.fixture
def read(save):
    path, _ = save("exchange")

    def with_fields(fields, **options):
        with h5py.File(path, "r+") as file:
            for name, value in fields.items():
                file.pop(name, None)
                if isinstance(value, dict):
                    file.create_dataset(name, **value)
                elif value is not None:
                    value, unit = value if isinstance(value, tuple) else (value, "")
                    file[name] = np.atleast_1d(np.bytes_(value) if isinstance(value, str) else value)
                    file[name].attrs["units"] = unit
        return pnp.read_scan(path, **options)

    return with_fields


@pytest.mark.parametrize(
    ("switch", "time"),
    [
        (PROCESS + "flat_fields/different_flat_exposure", PROCESS + "flat_fields/flat_exposure_time"),
        (DETECTOR + "different_flat_exposure", DETECTOR + "exposure_time_flat"),
    ],
)
def test_the_flats_own_exposure_time(read, truth, tmp_path, switch, time):
    fields = {"exchange/data_white": truth.flats // 4 + 100, "exchange/data_dark": truth.darks + 100}
    fields |= {DETECTOR + "exposure_time": (0.2, "s"), time: (50, "ms")}
    scan = read(fields | {switch: "Different"})
    np.testing.assert_allclose(scan.flats, truth.flats + 100)
    np.testing.assert_array_equal(scan.projections, truth.counts, strict=True)
    np.save(tmp_path / "other.npy", truth.flats)
    np.testing.assert_array_equal(read({}, flats=tmp_path / "other.npy").flats, truth.flats)
    np.testing.assert_array_equal(read({switch: "Same"}).flats, truth.flats // 4 + 100)
    with pytest.raises(ValueError, match="exposure of their own"):
        read({switch: "Different", time: 0.0})


@pytest.mark.parametrize(("key", "dataset", "name"), [("darks", "data_dark", "dark"), ("flats", "data_white", "flat")])
def test_references_that_were_not_taken(read, key, dataset, name):
    unwritten = {"shape": (1, 3, 48), "dtype": "u2", "chunks": (1, 3, 48), "maxshape": (None, 3, 48)}
    value = f"{PROCESS}{name}_fields/{name}_field_value"
    assert getattr(read({value: 77.0}), key).shape == (2, 3, 48)
    np.testing.assert_array_equal(getattr(read({f"exchange/{dataset}": unwritten}), key), np.full((1, 3, 48), 77))
    assert getattr(read({value: 0.0}), key) is None


@pytest.mark.parametrize(("text", "size"), [("2", 0.003), ("7.5x", 0.0008), ("10 X", 0.0006), ("unknown", None)])
def test_a_magnification_as_text(read, text, size):
    fields = {DETECTOR + "actual_pixel_size_x": None, DETECTOR + "pixel_size": ("6.0", "microns")}
    scan = read(fields | {"measurement/instrument/detection_system/objective/magnification": text})
    assert scan.pixel_size == (size and pytest.approx((size, size)))


def test_a_helix_is_refused_unless_the_user_insists(read):
    with pytest.raises(ValueError, match=r"helical.*--nominal-geometry"):
        read({PROCESS + "scan_type": "Helical"})
    assert "ignored" in read({}, nominal_geometry=True).notes[-1]
    assert "helical" not in " ".join(read({PROCESS + "pixels_y_per_360_deg": 0.0}).notes)


def test_recorded_shifts_are_not_ignored(read):
    scan = read({PROCESS + "sample_image_shift_x": np.arange(36) % 5})
    np.testing.assert_array_equal(scan.translations[:, 0], np.arange(36) % 5)


def test_the_propagation_distance_needs_its_unit(read):
    name = "measurement/instrument/detector_motor_stack/setup/z"
    assert read({name: 30.0}).propagation_distance is None
    assert read({name: (3.0, "cm")}).propagation_distance == 30
