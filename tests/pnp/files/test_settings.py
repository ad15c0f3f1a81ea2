import itertools

import numpy as np
import pytest

import pnp
from pnp.acquisition.settings import complete
from pnp.config.reading import ReadingOptions


@pytest.mark.parametrize("noise", [None, 1])
@pytest.mark.parametrize(("stop", "offset"), [(180, 0), (180, -20.3), (360, 0), (-360, 50)])
@pytest.mark.parametrize(("views", "endpoint"), [(180, True), (181, False), (97, True), (97, False), (400, True)])
def test_the_data_say_whether_stop_is_included(discs, stop, offset, views, endpoint, noise):
    degrees = np.linspace(0, stop, views, endpoint=endpoint)  # the rounder step is the wrong one
    scan = pnp.Scan(projections=discs(degrees, 256, offset=offset, noise=noise))
    scan = complete(scan, ReadingOptions(angles=f"0:{stop}"))
    np.testing.assert_allclose(np.rad2deg(scan.angles), degrees)
    assert "repeat" in scan.notes[0]


@pytest.mark.parametrize(
    ("views", "given", "last"), [(201, None, 200), (200, None, 199), (201, False, 200 * 200 / 201)]
)
def test_where_the_data_do_not_say_the_rounder_step_or_the_user_does(views, given, last):
    scan = complete(pnp.Scan(projections=np.ones((views, 40))), ReadingOptions(angles="0:200", endpoint=given))
    assert np.rad2deg(scan.angles[-1]) == pytest.approx(last)


@pytest.mark.parametrize(("span", "offset"), [(360, 0), (360, 25.4), (220, -3)])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_direction_of_a_fan_scan_is_found(discs, span, offset, sign):
    degrees = np.arange(0.0, span, 1.5)
    counts = discs(degrees, 160, offset=offset, source=4, noise=2)
    options = ReadingOptions(pixel_size=0.1, source_to_axis=16, source_to_detector=32)
    scan = complete(pnp.Scan(projections=counts, angles=sign * np.deg2rad(degrees)), options)
    np.testing.assert_allclose(np.rad2deg(scan.angles), degrees)
    assert len(scan.notes) == (sign < 0)
    stated = complete(scan, ReadingOptions(reverse_rotation=False))
    np.testing.assert_allclose(np.rad2deg(stated.angles), sign * degrees)


@pytest.mark.parametrize("views", [45, 240])
@pytest.mark.parametrize("span", [180, 190, 200, 220])
def test_few_opposite_rays_never_reverse_a_scan_that_is_right(discs, span, views):
    degrees = np.arange(views) * span / views
    for offset, source in itertools.product((0, 30, -70), (3, 10, 40)):
        options = ReadingOptions(pixel_size=0.1, source_to_axis=5 * source, source_to_detector=10 * source)
        counts = discs(degrees, 200, offset=offset, source=source, noise=3)
        assert not complete(pnp.Scan(projections=counts, angles=np.deg2rad(degrees)), options).reversed_rotation


def test_completing_twice_changes_nothing(save, truth):
    path, lacking = save("folder")
    options = ReadingOptions(**lacking, reverse_rotation=True)
    early, late = pnp.read_scan(path, options), complete(pnp.read_scan(path), options)
    for scan in early, late, complete(early, options), complete(late, ReadingOptions()):
        np.testing.assert_allclose(np.rad2deg(scan.angles), -truth.degrees)
        assert (scan.notes, scan.pixel_size) == (early.notes, (0.5, 0.5))
    assert ReadingOptions.model_validate_json(options.model_dump_json()) == options


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "0 angles for 36 views"),
        ({"angles": "0-180"}, "is not START:STOP"),
        ({"angles": "5:5"}, "all 36 views are at one angle"),
        ({"angles": "0:3.1416"}, "looks like radians; say which with --angle-unit"),
        ({"angles": "0:360", "axes": "row,view,column"}, "pass the settings to read_scan"),
    ],
)
def test_what_is_lacking_or_too_late_is_named(save, options, message):
    with pytest.raises(ValueError, match=message):
        complete(pnp.read_scan(save("folder")[0]), ReadingOptions(**options))


@pytest.mark.parametrize(("order", "axes"), [((1, 0, 2), "row,view,column"), ((2, 1, 0), "columns rows views")])
def test_swapped_axes_are_noticed_without_flats_or_a_list_of_angles(discs, tmp_path, order, axes):
    counts = discs(np.arange(0, 180, 3.0), 64, 60)
    counts[:, :15] = 5000  # air above the object
    np.save(tmp_path / "scan.npy", counts.transpose(order))
    with pytest.raises(ValueError, match=r"must be \(view, row, column\)"):
        pnp.read_scan(tmp_path / "scan.npy", angles="0:180")
    np.testing.assert_array_equal(pnp.read_scan(tmp_path / "scan.npy", angles="0:180", axes=axes).projections, counts)


def test_the_end_of_a_measured_half_turn_is_judged_from_any_start(measured):
    turn = pnp.read_scan(measured / "neutron-sinogram").projections[:]  # 458 steps, so 229 are half a turn
    for start, endpoint in itertools.product(range(0, 229, 4), (True, False)):
        scan = complete(pnp.Scan(projections=turn[start : start + 229 + endpoint]), ReadingOptions(angles="0:180"))
        assert scan.angles[1] == pytest.approx(np.pi / 229), start
