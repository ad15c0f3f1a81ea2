"""NXtomo's fields, laid out as the nxtomo package writes them."""

import h5py
import numpy as np
import pytest

import pnp

DETECTOR = "instrument/detector/"
KEYS = np.array([2, 2, 1, *[0] * 36, 1])


@pytest.fixture
def read(save):
    path, _ = save("nxtomo")

    def with_fields(fields, entry=(), **options):
        with h5py.File(path, "r+") as file:
            file["scan 7"].attrs.update(entry)
            for name, value in fields.items():
                value, attributes = value if isinstance(value, tuple) else (value, {})
                file["scan 7"].pop(name, None)
                file["scan 7"].create_dataset(name, data=value).attrs.update(attributes)
        return pnp.read_scan(path, **options)

    return with_fields


def turn(axis, degrees=180):
    attributes = {
        "transformation_type": "rotation",
        "units": "degree",
        "vector": np.eye(3, dtype=int)["xyz".index(axis)],
    }
    return {f"{DETECTOR}transformations/r{axis}": (degrees, attributes)}


NEW, OLD = {"version": 2.1, "NeXus_Coordinate_System": "McStas"}, {"version": 1.4}


@pytest.mark.parametrize(
    ("fields", "entry", "axes"),
    [
        ({DETECTOR + "x_flipped": True, DETECTOR + "y_flipped": False}, {}, (2,)),
        ({DETECTOR + "y_flipped": True}, {}, (1,)),
        (turn("y") | turn("x", 0), NEW, (2,)),
        (turn("x"), NEW, (1,)),
        (turn("x") | turn("y"), NEW, (1, 2)),
        (turn("z", -180), {}, (1, 2)),
        (turn("z"), OLD, (2,)),
        (turn("y") | {DETECTOR + "y_flipped": True}, OLD, (1,)),
    ],
)
def test_flips_are_undone_in_every_stack(read, fields, entry, axes):
    frames = np.random.default_rng(0).integers(0, 999, (40, 3, 48))
    scan = read(fields | {DETECTOR + "data": np.flip(frames, axes)}, entry)
    for key, stack in enumerate((scan.projections, scan.flats, scan.darks)):
        np.testing.assert_array_equal(stack, frames[key == KEYS])
        np.testing.assert_array_equal(stack[1:, :2, 3:40:5], frames[key == KEYS][1:, :2, 3:40:5])


def test_any_other_turn_of_the_detector_is_refused(read):
    assert not any("turned" in note for note in read(turn("z", 0.1)).notes)
    with pytest.raises(ValueError, match="turned by 90 degrees"):
        read(turn("z", 90))


@pytest.mark.parametrize("name", ["flatfield", "flatfield_errors", "x_pixel_offset", "dark", "data_errors"])
def test_no_other_field_replaces_the_frames_that_are_marked(read, truth, name):
    scan = read({DETECTOR + name: np.ones((40, 3, 48) if name == "data_errors" else (3, 48))})
    np.testing.assert_array_equal([scan.flats, scan.darks], [truth.flats, truth.darks])


def test_a_gain_map_is_no_flat_even_where_none_are_marked(read):
    assert read({DETECTOR + "image_key": np.where(KEYS, 3, 0), DETECTOR + "flatfield": np.ones((3, 48))}).flats is None
    assert read({DETECTOR + "flatfield": np.full((3, 48), 5000)}).flats.shape == (1, 3, 48)


def test_a_unit_may_be_spelt_in_the_singular(read):
    assert read({DETECTOR + "x_pixel_size": (0.0025, {"unit": "m"})}).pixel_size == pytest.approx((2.5, 2.5))


@pytest.mark.parametrize("monitor", [None, "current", "counts", "nonsense"])
def test_each_frames_exposure(read, truth, monitor):
    times = np.array([0.1, 0.05, 0.05, *[0.1] * 30, *[0.2] * 6, 0.05])
    beam = np.linspace(210, 190, 40) if monitor in ("current", "counts") else np.full(40, 200.0)
    light = np.concatenate([truth.darks, truth.flats[:1], truth.counts, truth.flats[1:]])
    frames = light * (times * beam)[:, None, None] + 100 + 400 * np.minimum(times, 0.1)[:, None, None]
    fields = {DETECTOR + "data": frames, DETECTOR + "count_time": times}
    if monitor:
        fields["control/data"] = {"current": beam, "counts": beam * times, "nonsense": np.arange(1, 41)}[monitor]
    scan = read(fields)
    np.testing.assert_allclose(scan.darks, np.full((1, 3, 48), 140))
    through = (scan.projections[:] - 140) / (scan.flats[:] - 140)[:, None]
    np.testing.assert_allclose(through, [truth.counts / 5000] * 2, rtol=1e-5)


@pytest.mark.parametrize("name", ["sample/x_translation", "sample/z_translation", "sample/transformations/lift"])
def test_a_sample_that_jumps_is_recorded_and_one_that_creeps_is_refused(read, name):
    def moved(mm, **options):  # a pixel is 0.25 mm at the sample, which is moved out for the flats
        positions = np.array([0, 0, 30, *(7 + mm), 30]) / 1000
        return read({name: (positions, {"units": "m", "transformation_type": "translation"})}, **options)

    assert not any("translation" in note for note in moved(np.arange(36) % 2 * 0.1).notes)
    with pytest.raises(ValueError, match=f"{name}, a translation of 14 pixels .* helical"):
        moved(np.arange(36) * 0.1)
    np.testing.assert_allclose(moved(np.arange(36) % 2 * 0.5).translations[:, 0], 28 + np.arange(36) % 2 * 2)
    assert "ignored" in moved(np.arange(36) * 0.1, nominal_geometry=True).notes[-1]
