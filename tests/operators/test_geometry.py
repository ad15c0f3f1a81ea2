import numpy as np
import pytest

import pnp

GOLDEN = np.pi * (np.sqrt(5) - 1) / 2


def cone(**changes):
    arguments = {"angles": [0, np.pi / 2], "detector_shape": (6, 9), "source_to_axis": 100, "source_to_detector": 150}
    return pnp.cone_beam(**arguments | changes)


def pixel_centres(geometry):
    _, middle, across, up = geometry.vectors().swapaxes(0, 1)[:, :, None, None]
    rows, columns = (np.arange(count) - (count - 1) / 2 for count in geometry.detector_shape)
    return middle + rows[:, None, None] * up + columns[:, None] * across


def test_the_frame_follows_the_convention():
    vectors = cone(pixel_size=(2, 3), center=3, center_row=2).vectors()
    np.testing.assert_allclose(vectors[0], [[0, -100, 0], [3, 50, 1], [3, 0, 0], [0, 0, 2]], atol=1e-12)
    np.testing.assert_allclose(vectors[1], [[100, 0, 0], [-50, 3, 1], [0, 3, 0], [0, 0, 2]], atol=1e-12)


def test_selecting_and_widening_leave_pixels_where_they_were():
    geometry = cone(center=3.3, center_row=1.2)
    part = geometry.select(views=[1], rows=slice(1, None, 2), columns=slice(2, 8, 3))
    np.testing.assert_allclose(pixel_centres(part), pixel_centres(geometry)[[1], 1::2, 2:8:3], atol=1e-12)
    np.testing.assert_allclose(pixel_centres(geometry.widened(2, 5))[:, :, 2:-5], pixel_centres(geometry), atol=1e-12)


def test_the_default_grid_has_the_pixels_at_the_axis():
    geometry = cone(pixel_size=(3, 1.5), center_row=1)
    grid = geometry.default_grid()
    assert (grid.shape, grid.voxel_size) == ((6, 9, 9), (2, 1, 1))
    np.testing.assert_allclose(grid.coordinates(0), geometry.row_positions() / 1.5)
    np.testing.assert_allclose(grid.slab(2, 5).coordinates(0), grid.coordinates(0)[2:5])


@pytest.mark.parametrize(
    "degrees",
    [
        *(np.linspace(0, 180, 181), np.linspace(0, 180, 4), -np.arange(0, 360, 0.5), np.linspace(-10, 10, 15)),
        *(np.arange(0, 180, 1.2), np.arange(0, 360, 2.4), np.arange(0, 200, 1.2), np.linspace(0, 200, 104)),
        np.arange(0, 180, 1.2) + np.random.default_rng(0).normal(0, 0.002, 150),
    ],
)
def test_degrees_are_refused_unless_insisted_on(degrees):
    with pytest.raises(ValueError, match=r"looks like degrees.*check_angles=False"):
        pnp.parallel_beam(angles=degrees, detector_shape=(1, 9))
    np.testing.assert_array_equal(cone(angles=degrees, check_angles=False).angles, degrees)


@pytest.mark.parametrize(
    "radians",
    [
        *(700 + np.linspace(0, np.pi, 90), np.linspace(0, 20 * np.pi, 900)),
        *(np.arange(500) * GOLDEN, np.arange(150) * np.pi * (3 - np.sqrt(5)) / 2),
    ],
)
def test_continuous_stages_and_golden_orders_are_radians(radians):
    np.testing.assert_array_equal(cone(angles=radians).angles, radians)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"angles": [0, np.nan, 1]}, "2 of the 3 angles"),
        ({"angles": []}, "one number for each view"),
        ({"detector_shape": (9,)}, r"detector_shape must be \(rows, columns\)"),
        ({"pixel_size": -1}, "pixel_size must be positive"),
        ({"center": np.inf}, "center must be a finite number"),
        ({"source_to_detector": 50}, "swapped"),
    ],
)
def test_bad_numbers_are_named(changes, message):
    with pytest.raises(ValueError, match=message):
        cone(**changes)


def test_a_geometry_keeps_its_own_angles():
    angles = np.array([0.0, 1.0])
    geometry = cone(angles=angles)
    angles[0] = 2
    assert geometry.angles[0] == 0 and not geometry.angles.flags.writeable
