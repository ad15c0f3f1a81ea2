"""Bright spots, dead pixels, rings, drift and low counts; and that the cures leave clean data alone."""

import numpy as np
import pytest

from tests.pnp.preprocess.scans import (
    DARK,
    FULL,
    OBJECTS,
    corrected,
    error,
    expose,
    parallel,
    project,
    rod,
    scan_of,
    with_own_weights,
)

GEOMETRIES = {
    "half": parallel(),
    "stack": parallel(np.arange(181.0), rows=4, center=81.3),
    "sparse": parallel(np.arange(45) * 4.0),
    "offset": parallel(FULL, center=30.6),
}


def case(name="ellipses", geometry="half", seed=1):
    geometry = GEOMETRIES[geometry]
    counts = expose(project(geometry, OBJECTS[name]), seed=seed)
    return geometry, counts, -np.log((counts - DARK) / 20000)


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("name", OBJECTS)
@pytest.mark.parametrize("seed", [None, 1])
def test_clean_data_is_left_alone(name, geometry, seed):
    geometry, counts, truth = case(name, geometry, seed)
    values = corrected(scan_of(geometry, counts), center=geometry.center).values
    assert error(geometry, values, truth) < 0.005


@pytest.mark.parametrize(("views", "rows"), [(30, 1), (45, 2), (90, 1), (90, 4), (180, 1), (180, 4)])
@pytest.mark.parametrize(("value", "width", "length"), [(0.02, 0.5, 50), (0.035, 0.5, 50), (0.01, 1, 55)])
def test_a_crack_in_line_with_the_beam_is_no_spot_and_no_faulty_pixel(views, rows, value, width, length):
    geometry = parallel(np.arange(views) * 180 / views, rows)
    counts = expose(project(geometry, [rod(value, 2, 1, 60), rod(-value, 10.5, 0, width, length)]), seed=1)
    result = corrected(scan_of(geometry, counts), center=geometry.center)
    assert result.weights.all()
    assert error(geometry, result.values, -np.log((counts - DARK) / 20000)) < 0.005


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_spots_and_a_dead_column(geometry):
    geometry, counts, truth = case(geometry=geometry)
    rng = np.random.default_rng(0)
    spots = rng.random(counts.shape) < 0.001
    counts[spots] += rng.uniform(6000, 40000, spots.sum())
    counts[:, :, 101] = 0
    result = corrected(scan_of(geometry, counts))
    assert error(geometry, result.values, truth) < 0.03
    assert abs(result.center - geometry.center) < 0.1
    assert not result.weights[:, :, 101].any()
    assert (result.weights[spots] == 0).mean() > 0.9


@pytest.mark.parametrize("fault", [0, DARK - 30, np.nan, np.inf, -np.inf, 65535])
def test_faulty_samples_are_filled_unweighted_and_counted(fault):
    geometry, counts, truth = case(geometry="stack")
    where = np.zeros(counts.shape, bool)
    where[7, 1, 80] = where[0, 0, 0] = where[180, 3, 159] = where[90, 1:3, 70:72] = True
    counts[where] = fault
    result = corrected(scan_of(geometry, counts))
    np.testing.assert_array_equal(result.weights == 0, where)
    assert np.abs(result.values - truth).max() < 0.1
    assert f"7 of {counts.size} samples" in result.notes[-1]


@pytest.mark.parametrize("where", [np.s_[50], np.s_[:, 2], np.s_[:, :, 2:8], np.s_[:, 1, 60]])
def test_a_blank_view_row_band_or_pixel(where):
    geometry, counts, truth = case(geometry="stack")
    counts[where] = 0
    result = with_own_weights(scan_of(geometry, counts))
    assert not result.weights[where].any()
    assert np.count_nonzero(result.weights == 0) == counts[where].size
    assert error(geometry, result.values, truth) < 0.06


@pytest.mark.parametrize("level", [9000, 65535])
@pytest.mark.parametrize("columns", [np.s_[60:61], np.s_[60:62]])
def test_a_stuck_pixel_gets_no_weight(level, columns):
    geometry, counts, truth = case()
    counts[:, :, columns] = level
    result = corrected(scan_of(geometry, counts))
    assert not result.weights[:, :, columns].any()
    assert error(geometry, result.values, truth) < 0.04


@pytest.mark.parametrize("frames", [1, 2, 6])
def test_spots_and_holes_in_flats_and_darks(frames):
    geometry, counts, truth = case()
    flats, darks = np.full((frames, 1, 160), 20000.0 + DARK), np.full((frames, 1, 160), float(DARK))
    flats[0, 0, 50], flats[:, 0, 90], flats[0, 0, 105], darks[0, 0, 66], darks[-1, 0, 40] = (
        60000,
        0,
        np.nan,
        9000,
        60000,
    )
    result = corrected(scan_of(geometry, counts, flats=flats, darks=darks))
    assert not result.weights[:, 0, 90].any()
    assert error(geometry, result.values, truth) < (0.02 if frames > 1 else 0.04)


@pytest.mark.parametrize("fault", ["object in flats", "beam in darks", "hole in a flat", "shorter", "longer"])
def test_odd_flats_and_darks_and_another_exposure_time(fault):
    geometry, counts, truth = case()
    flats, darks = expose(np.zeros((10, 1, 160)), seed=2), np.full((4, 1, 160), float(DARK))
    usual = corrected(scan_of(geometry, counts, flats=flats, darks=darks)).values
    if fault == "object in flats":
        flats = np.concatenate([flats, counts[:2]])
    elif fault == "beam in darks":
        darks[0] = flats[0]
    elif fault == "hole in a flat":
        flats[3, 0, 70] = 0
    else:
        flats = DARK + (flats - DARK) * {"shorter": 0.5, "longer": 4}[fault]
    values = corrected(scan_of(geometry, counts, flats=flats, darks=darks)).values
    assert error(geometry, truth + values - usual, truth) < 0.005


def test_swapped_flats_and_darks_are_refused():
    geometry, counts, _ = case()
    scan = scan_of(geometry, counts)
    with pytest.raises(ValueError, match="brighter than the flats"):
        corrected(scan_of(geometry, counts, flats=scan.darks, darks=scan.flats))


def test_the_shadow_of_a_slit_gets_no_weight():
    geometry, counts, truth = case()
    scan, rng = scan_of(geometry, counts), np.random.default_rng(0)
    for frames in (counts, scan.flats):
        frames[..., :8] = DARK + rng.integers(1, 30, (len(frames), 1, 8))
    result = corrected(scan)
    assert not result.weights[..., :8].any()
    assert error(geometry, result.values, truth) < 0.02


@pytest.mark.parametrize("where", [np.s_[:, :, 90], np.s_[:, 2]])
def test_pixels_that_are_dead_in_the_flats_are_filled_without_ring_removal(where):
    geometry, counts, truth = case(geometry="stack")
    scan = scan_of(geometry, counts)
    scan.flats[where] = DARK
    result = with_own_weights(scan, remove_rings=False)
    assert not result.weights[where].any()
    assert np.abs(result.values - truth)[where].mean() < 0.02


@pytest.mark.parametrize("name", ["ellipses", "cylinder", "tubes"])
@pytest.mark.parametrize("geometry", ["half", "offset"])
def test_rings_go_and_a_centred_object_stays(name, geometry):
    geometry, counts, truth = case(name, geometry)
    stripes = np.random.default_rng(3).normal(0, 0.01, 160)
    stripes[[42, 71, 104]] += 0.15, -0.1, 0.08
    scan = scan_of(geometry, DARK + (counts - DARK) * np.exp(-stripes))
    before, after = (corrected(scan, center=geometry.center, remove_rings=on).values for on in (False, True))
    assert error(geometry, after, truth) < 0.5 * error(geometry, before, truth)


def test_a_wide_stripe_goes():
    geometry, counts, truth = case()
    counts[:, :, 95:98] = DARK + (counts[:, :, 95:98] - DARK) * 0.9
    assert np.abs(corrected(scan_of(geometry, counts)).values - truth).max() < 0.025  # of 0.105


@pytest.mark.parametrize("geometry", ["half", "offset"])
@pytest.mark.parametrize("name", ["ellipses", "in water"])
@pytest.mark.parametrize("beam", ["decay", "flicker", "refill", "dimmer"])
def test_drift_is_undone(beam, name, geometry):
    geometry, _, truth = case(name, geometry, seed=None)
    time = np.linspace(0, 1, geometry.views)
    flicker = np.random.default_rng(0).normal(1, 0.03, len(time))
    brightness = {"decay": 1 - 0.3 * time, "flicker": flicker, "refill": 1.1 - time % 0.3, "dimmer": 0.85 + 0 * time}
    result = corrected(scan_of(geometry, expose(truth - np.log(brightness[beam])[:, None, None], seed=0)))
    assert np.abs((result.values - truth).mean(2)).max() < 0.006
    assert any("was undone" in note for note in result.notes)


def test_an_object_that_swings_into_the_edge_is_no_drift():
    geometry = parallel(FULL)
    truth = project(geometry, [*OBJECTS["ellipses"], (0.02, (72, 0, 0), (12, 12, np.inf))])
    result = corrected(scan_of(geometry, expose(truth + np.linspace(0, 0.1, 240)[:, None, None], seed=0)))
    assert np.abs((result.values - truth).mean(2)).max() < 0.01


def test_flats_are_interpolated_over_the_scan():
    geometry, _, truth = case("wide", seed=None)
    first, last = np.full(160, 20000.0), np.linspace(12000, 24000, 160)
    time = (np.arange(180)[:, None, None] + 0.5) / 180
    counts = DARK + (first + time * (last - first)) * np.exp(-truth)
    flats = DARK + np.stack([first, first, 0 * first, last])[:, None]
    result = corrected(scan_of(geometry, counts, flats=flats, flat_positions=np.array([0, 0, 0, 180])))
    assert error(geometry, result.values, truth) < 0.001
    assert "1 of the 4 flats are blank" in result.notes[0]


@pytest.mark.parametrize(("photons", "gain", "read_noise"), [(10, 1, 0), (30, 1, 0), (30, 8, 0), (60, 4, 8)])
def test_low_counts_bias_neither_the_mean_nor_a_weighted_fit(photons, gain, read_noise):
    rng = np.random.default_rng(0)
    geometry = parallel(rows=8)
    truth = project(geometry, OBJECTS["cylinder"], samples=1)
    counts = DARK + gain * rng.poisson(photons * np.exp(-truth)) + rng.normal(0, read_noise, truth.shape)
    darks = rng.normal(DARK, read_noise, (200, 8, 160))
    result = corrected(scan_of(geometry, counts, photons * gain, darks=darks), center=79.5)
    thick = truth > 1.5  # 2 photons at the lowest dose
    residual = (result.values - truth)[thick]
    assert abs(residual.mean()) < 0.01 * 1.5
    assert abs(np.average(residual, weights=result.weights[thick])) < 0.01 * 1.5


def test_weights_are_counts_above_the_dark():
    geometry, counts, truth = case("wires")
    weights = corrected(scan_of(geometry, counts)).weights
    np.testing.assert_allclose(weights, 20000 * np.exp(-truth), rtol=0.15)


def test_an_opaque_rod_gives_finite_values_and_no_weight():
    geometry = parallel()
    truth = project(geometry, [*OBJECTS["ellipses"], (3, (10, 20, 0), (9, 9, np.inf))])
    result = corrected(scan_of(geometry, expose(truth, seed=0)))
    assert np.isfinite(result.values).all()
    assert result.weights[truth > 20].max() < 1e-3 * result.weights.max()
    assert result.values[truth > 20].min() > 5


def wide_body(radius, through, seed):
    """A cylinder far wider than the detector, with small rods and holes all over it; and its coefficient."""
    rng, value = np.random.default_rng(seed), through / (2 * radius)
    places = rng.uniform(-0.7 * radius, 0.7 * radius, (40, 2))
    return [rod(value, 2, -2, radius), *(rod(value * (-1) ** i, *place, 4) for i, place in enumerate(places))], value


@pytest.mark.parametrize("photons", [3000, 100_000])
@pytest.mark.parametrize("through", [0.04, 0.25, 1.2])
@pytest.mark.parametrize("radius", [200, 380, 700])
def test_the_level_edges_of_a_far_wider_object_are_no_air(radius, through, photons):
    geometry = parallel(rows=2)
    truth = project(geometry, wide_body(radius, through, seed=radius)[0], samples=1)
    result = corrected(scan_of(geometry, expose(truth, photons, seed=0), photons), center=79.5)
    assert result.values.mean() == pytest.approx(truth.mean(), rel=0.01)
    assert any("no air" in note for note in result.notes)


@pytest.mark.parametrize("photons", [1000, 3000, 10_000, 30_000])
def test_a_dense_insert_does_not_make_air_of_the_wide_body_round_it(photons):
    geometry = parallel()
    truth = project(geometry, [*wide_body(380, 1.2, seed=0)[0], rod(0.02, 8, 3, 16)], samples=1)
    result = corrected(scan_of(geometry, expose(truth, photons, seed=0), photons), center=79.5)
    assert result.values.mean() == pytest.approx(truth.mean(), rel=0.01)


@pytest.mark.parametrize("brightness", [0.5, 0.9, 0.985])
def test_a_faint_object_in_a_dimmer_beam_has_an_outline(brightness):
    geometry = parallel(rows=4)
    truth = project(geometry, [rod(0.0004, 3, -2, 45)], samples=1)
    result = corrected(scan_of(geometry, expose(truth - np.log(brightness), seed=0)), center=79.5)
    assert abs((result.values - truth).mean()) < 0.02 * truth.max()
