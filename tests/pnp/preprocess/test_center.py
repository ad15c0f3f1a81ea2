from dataclasses import replace

import numpy as np
import pytest

import pnp
from pnp.preprocess.center import find_center
from pnp.preprocess.focus import sharpest_center
from tests.operators.ellipsoids import line_integrals
from tests.pnp.preprocess.scans import FULL, HALF, OBJECTS, parallel, project, rod

COLUMNS = 192
PATHS = {
    "half": ("parallel", HALF),
    "half, closed": ("parallel", np.arange(181.0)),
    "half, descending": ("parallel", 400 - HALF),
    "half, sparse": ("parallel", np.arange(45) * 4.0),
    "golden": ("parallel", np.arange(150) * 111.246),
    "golden half": ("parallel", np.arange(150) * 111.246 % 180),
    "full": ("parallel", FULL),
    "full, sparse and odd": ("parallel", np.arange(45) * 8.0),
    "fan": ("fan", FULL),
    "fan, short": ("fan", np.arange(205.0)),
    "fan, short and sparse": ("fan", np.arange(52) * 4.0),
    "cone": ("cone", np.linspace(0, 360, 121)),
    "cone, short": ("cone", np.arange(200.0)),
}


def geometry_of(beam, degrees, center):
    shared = {"angles": np.deg2rad(degrees), "center": center, "check_angles": False}
    if beam == "parallel":
        return pnp.parallel_beam(detector_shape=(1, COLUMNS), **shared)
    build, rows = (pnp.fan_beam, 1) if beam == "fan" else (pnp.cone_beam, 3)
    return build(detector_shape=(rows, COLUMNS), source_to_axis=600, source_to_detector=600, **shared)


def phantom(radius, rng):
    body = rod(0.7 / radius, *rng.uniform(-0.1, 0.1, 2) * radius, 0.85 * radius, 0.7 * radius)
    parts = [(rng.uniform(0.5, 2), *rng.uniform(-0.5, 0.5, 2), rng.uniform(0.05, 0.2)) for _ in range(5)]
    return [body, *(rod(value / radius, x * radius, y * radius, size * radius) for value, x, y, size in parts)]


def miss(geometry, values, **options):
    return find_center(values, replace(geometry, center=(values.shape[2] - 1) / 2), **options).center - geometry.center


def noisy(integrals, photons, rng):
    return -np.log((rng.poisson(photons * np.exp(-integrals)) + 0.5) / photons)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(("offset", "radius"), [(0.012, 0.45), (-0.3, 0.18), (0.3, 0.4), (-0.08, 0.7)])
def test_the_axis_is_found_in_absorption_and_in_differential_phase(path, offset, radius):
    rng = np.random.default_rng(7)
    geometry = geometry_of(*PATHS[path], (COLUMNS - 1) / 2 + offset * COLUMNS)
    rods = phantom(radius * COLUMNS, rng)
    assert abs(miss(geometry, noisy(line_integrals(geometry, rods), 5000, rng))) < 0.5
    phase = line_integrals(geometry, rods, 0.5) - line_integrals(geometry, rods, -0.5)
    assert abs(miss(geometry, phase + rng.normal(0, 0.1 * phase.std(), phase.shape), differential=True)) < 0.5


@pytest.mark.parametrize("beam", ["parallel", "fan", "cone"])
@pytest.mark.parametrize("offset", [-0.4, 0.4])
def test_an_offset_full_circle_overlaps_enough(beam, offset):
    rng = np.random.default_rng(1)
    geometry = geometry_of(beam, FULL, (COLUMNS - 1) / 2 + offset * COLUMNS)
    assert abs(miss(geometry, noisy(line_integrals(geometry, phantom(0.85 * COLUMNS, rng)), 2000, rng))) < 0.5


@pytest.mark.parametrize("degrees", [HALF, FULL])
@pytest.mark.parametrize("name", ["ellipses", "wires", "cylinder", "tubes", "in water"])
def test_low_dose_stripes_and_shuffled_views_do_not_move_it(name, degrees):
    rng = np.random.default_rng(2)
    geometry = parallel(rng.permutation(degrees), center=84.8)
    values = noisy(project(geometry, OBJECTS[name]), 300, rng) + rng.normal(0.05, 0.005, 160)
    assert abs(miss(geometry, values)) < 0.5


@pytest.mark.parametrize("degrees", [HALF, FULL])
@pytest.mark.parametrize("center", [79.5, 79.6, 79.8])
def test_an_axis_near_the_middle_is_found_as_exactly_as_any(center, degrees):
    geometry = parallel(degrees, center=center)
    assert abs(miss(geometry, project(geometry, OBJECTS["ellipses"]))) < 0.03


@pytest.mark.parametrize(
    ("beam", "degrees", "offset"),
    [
        ("parallel", np.arange(45) * 8.0, 0.4),
        ("parallel", np.arange(20) * 9.0, 0.3),
        ("parallel", np.arange(160.0), -0.08),
        ("fan", np.arange(170.0), 0.3),
    ],
)
def test_an_axis_that_the_data_hardly_fix_is_within_its_stated_error_or_refused(beam, degrees, offset):
    rng = np.random.default_rng(0)
    for photons in (100, 300) * 3:
        geometry = geometry_of(beam, degrees, (COLUMNS - 1) / 2 + offset * COLUMNS + rng.uniform(-1, 1))
        values = noisy(line_integrals(geometry, phantom(0.8 * COLUMNS, rng)), photons, rng)
        try:
            center, deviation = find_center(values, replace(geometry, center=(COLUMNS - 1) / 2))
            assert abs(center - geometry.center) < max(0.5, 3 * deviation) < 12
        except ValueError as error:
            assert "--center" in str(error)


@pytest.mark.parametrize("beam", ["parallel", "fan"])
@pytest.mark.parametrize("span", [150, 120, 90])
def test_a_limited_angle_scan_in_air_shows_its_axis(beam, span):
    rng, geometry = np.random.default_rng(3), geometry_of(beam, 20 + np.arange(float(span)), 101.3)
    assert abs(miss(geometry, noisy(line_integrals(geometry, phantom(0.4 * COLUMNS, rng)), 20000, rng))) < 0.5


def test_a_short_arc_that_leaves_the_axis_open_keeps_the_middle_and_says_how_loosely():
    geometry = parallel(np.arange(60.0))
    center, deviation = find_center(project(geometry, OBJECTS["wide"]), geometry)
    assert center == geometry.center and deviation > 1


def test_a_noisy_truncated_half_turn_is_judged_by_its_slice():
    rng, geometry = np.random.default_rng(4), parallel(columns=400, center=190.6)
    grains = [rod(0.004 * rng.choice([-1, 1]), *rng.uniform(-200, 200, 2), rng.uniform(2, 5)) for _ in range(200)]
    values = noisy(line_integrals(geometry, [rod(0.004, 3, 1, 300), *grains]), 2000, rng)
    assert abs(sharpest_center(values[:, 0], replace(geometry, center=199.5)).center - 190.6) < 0.5
    assert abs(miss(geometry, values)) < 0.5


@pytest.mark.parametrize("center", [9.4, 181.2])
def test_an_overlap_of_a_few_columns_is_enough(center):
    rng, geometry = np.random.default_rng(5), geometry_of("parallel", np.arange(360.0), center)
    grains = [rod(0.003, *rng.normal(0, 50, 2), rng.uniform(2, 6)) for _ in range(40)]
    assert abs(miss(geometry, noisy(line_integrals(geometry, [rod(0.004, 2, -2, 170), *grains]), 10000, rng))) < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_an_outline_that_swings_at_the_far_edge_is_no_axis(seed):
    rng, geometry = np.random.default_rng(seed), geometry_of("parallel", np.arange(360.0), 183.4)
    values = noisy(line_integrals(geometry, [rod(0.004, *rng.uniform(1, 3, 2), 168)]), 10000, rng)
    try:
        assert abs(miss(geometry, values)) < 3
    except ValueError as error:
        assert "--center" in str(error)


@pytest.mark.parametrize("degrees", [HALF, FULL])
@pytest.mark.parametrize("seed", range(4))
def test_noise_alone_is_refused(degrees, seed):
    geometry = parallel(degrees)
    with pytest.raises(ValueError, match="--center"):
        find_center(np.random.default_rng(seed).normal(size=geometry.shape), geometry)


@pytest.mark.parametrize(
    ("geometry", "name"),
    [
        (parallel(), None),
        (parallel(columns=8), "ellipses"),
        (parallel(np.arange(120.0)), "wide"),
        (parallel(FULL, center=-25), "wide"),
        (parallel([0.0]), "ellipses"),
    ],
)
def test_a_scan_that_does_not_show_its_axis_is_refused(geometry, name):
    values = project(geometry, OBJECTS[name]) if name else np.zeros(geometry.shape)
    with pytest.raises(ValueError, match="--center"):
        miss(geometry, values)
