"""Each of the scanner's faults is found and undone, and none is found where there is none."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import pnp
from pnp.preprocess.fitting.shifts import HARMLESS
from tests.operators.ellipsoids import line_integrals
from tests.pnp.preprocess.scans import (
    DARK,
    FULL,
    HALF,
    OBJECTS,
    calibrated,
    corrected,
    error,
    expose,
    parallel,
    project,
    rod,
    scan_of,
)

FAULTS = {"tilt", "shifts", "fading", "hardening", "rings", "dim-views", "bright-lines", "lit-darks", "saturated"}
SOURCE = {"source_to_axis": 400, "source_to_detector": 400}
BALLS = [(0.02, (14 * np.cos(2.4 * i), 10 * np.sin(2.4 * i), 4.2 * i - 21), (4, 4, 4)) for i in range(11)]


def findings(scan, **options):
    return {each.name: each.values for each in calibrated(scan, **options).findings()}


def moved(geometry, parts, tilt=0.0, shifts=(0, 0)):
    """Line integrals on a detector that is turned about the axis, and whose images lie (rows, columns) further on."""
    beam, middle, across, up = geometry.vectors().swapaxes(0, 1)
    cos, sin, shifts = np.cos(np.deg2rad(tilt)), np.sin(np.deg2rad(tilt)), np.broadcast_to(shifts, (geometry.views, 2))
    off = (geometry.detector_shape[1] - 1) / 2 - geometry.center
    turned_across, turned_up = cos * across + sin * up, cos * up - sin * across
    middle = middle - off * across + (off - shifts[:, 1:]) * turned_across - shifts[:, :1] * turned_up
    turned = pnp.vector_geometry(
        detector_shape=geometry.detector_shape,
        detector_center=middle,
        column_step=turned_across,
        row_step=turned_up,
        **{"source" if geometry.divergent else "ray": beam},
    )
    return project(turned, parts, samples=2)


def hardened(lines):
    """By three energies, whose mean coefficient is 1."""
    return -np.log(0.25 * np.exp(-1.9 * lines) + 0.45 * np.exp(-0.8 * lines) + 0.3 * np.exp(-0.55 * lines))


def stripes(shape, seed):
    noise = np.random.default_rng(seed).normal(size=(3, *shape))
    parts = [ndimage.gaussian_filter1d(each, width) for each, width in zip(noise, (0.5, 2, 5), strict=True)]
    return sum(size * each / each.std() for each, size in zip(parts, (0.003, 0.008, 0.012), strict=True))


def fan(degrees, center=81.2):
    return pnp.fan_beam(angles=np.deg2rad(degrees), detector_shape=(1, 160), center=center, **SOURCE)


def distances(geometry):
    return SOURCE | {"pixel_size": 1.0} if geometry.divergent else {}


@pytest.mark.parametrize("geometry", [parallel(rows=2, center=81.2), parallel(FULL[::2]), fan(np.arange(210.0))])
@pytest.mark.parametrize("name", ["ellipses", "wires", "tubes", "cracked", "wide"])
def test_a_sound_scan_shows_no_fault(name, geometry):
    scan = scan_of(geometry, expose(project(geometry, OBJECTS[name]), seed=3), **distances(geometry))
    assert not FAULTS & findings(scan).keys()


@pytest.mark.parametrize(("stated", "expected"), [(83.0, 81.2), (81.25, 81.25)])
def test_the_files_axis_is_only_a_start_and_the_users_never_moves(stated, expected):
    geometry = parallel(center=81.2)
    scan = scan_of(geometry, expose(project(geometry, OBJECTS["ellipses"]), seed=0), center=stated)
    assert corrected(scan).center == pytest.approx(expected, abs=0.04)
    assert corrected(scan, refine_center=False).center == stated
    assert corrected(scan, center=70).center == 70


@pytest.mark.parametrize(("degrees", "tilt"), [(HALF[::2], 1.0), (FULL[::3], -2.0), (FULL[::3], 0.0)])
def test_a_tilt_is_found_and_undone(degrees, tilt):
    geometry, parts = parallel(degrees, 48, 64, center=32.6), [rod(0.02, 1, -1, 24, 20), *BALLS]
    truth, tilted = moved(geometry, parts), moved(geometry, parts, tilt)
    scan = scan_of(geometry, expose(tilted, 1e6, seed=0), 1e6)
    preprocessor = calibrated(scan)
    assert preprocessor.calibration.tilt == pytest.approx(tilt, abs=0.1 * abs(tilt))
    assert preprocessor.region.center == pytest.approx(32.6, abs=0.05)
    whole = preprocessor.measure(range(48))
    assert np.std(whole.values - truth) < 0.4 * np.std(tilted - truth) + 0.002
    np.testing.assert_allclose(preprocessor.measure(range(40, 42)).values, whole.values[:, 40:42], atol=1e-6)
    given = corrected(scan, tilt=preprocessor.calibration.tilt, center=whole.center, crop_rows="30:")
    np.testing.assert_allclose(given.values[:, 4:], whole.values[:, 34:], atol=2e-3)


@pytest.mark.slow
def test_tilt_rings_and_hardening_together_in_a_cone_beam_scan():
    geometry = pnp.cone_beam(angles=np.deg2rad(FULL[::2]), detector_shape=(64, 128), center=65.1, **SOURCE)
    parts = [rod(0.025, 2, -1, 52, 28), *BALLS]
    truth, faulty = moved(geometry, parts), hardened(moved(geometry, parts, 1.5)) + stripes((64, 128), 0)
    scan = scan_of(geometry, expose(faulty, 1e5, seed=0), 1e5, **distances(geometry))
    found = findings(scan)
    assert found["tilt"]["degrees"] == pytest.approx(1.5, abs=0.15)
    assert found.keys() >= {"hardening", "rings"}
    plain = corrected(scan, **pnp.Config.when_absent).values
    assert error(geometry, corrected(scan).values, truth) < 0.3 * error(geometry, plain, truth)


@pytest.mark.parametrize(("name", "left"), [("ellipses", 0.1), ("wide", 0.5)])
@pytest.mark.parametrize("degrees", [HALF, FULL])
def test_shaking_is_fitted_and_moves_neither_the_axis_nor_the_object(degrees, name, left):
    geometry, shifts = parallel(degrees, center=81.2), np.random.default_rng(0).normal(size=len(degrees))
    rigid = np.stack([degrees**0, np.cos(geometry.angles), np.sin(geometry.angles)], 1)
    shifts -= rigid @ np.linalg.lstsq(rigid, shifts)[0]
    scan = scan_of(geometry, expose(moved(geometry, OBJECTS[name], shifts=np.c_[0 * shifts, shifts]), seed=0))
    fitted = calibrated(scan).calibration.shifts[:, 1]
    assert np.std(fitted - shifts) < left
    np.testing.assert_allclose(rigid.T @ fitted, 0, atol=1e-6)
    assert calibrated(scan, align=False, center=81.2).calibration.shifts is None


def test_a_slow_drift_is_fitted_on_request():
    geometry = parallel(FULL)
    shifts = 2 * np.sin(2 * geometry.angles)
    scan = scan_of(geometry, expose(moved(geometry, OBJECTS["ellipses"], shifts=np.c_[0 * shifts, shifts]), seed=0))
    assert np.std(calibrated(scan, align=True).calibration.shifts[:, 1] - shifts) < HARMLESS


@pytest.mark.parametrize("directions", [[[0, 1], [1, 0]], [[-1, 0], [0, -1]], [[0, -1], [0, 0]]])
def test_recorded_translations_are_undone_in_the_directions_that_the_views_show(directions):
    geometry, parts = parallel(HALF[::2], 32, 64), [rod(0.02, 1, -1, 24, 20), *BALLS]
    motors = np.random.default_rng(0).uniform(-2, 2, (90, 2))
    shifts = (motors - motors.mean(0)) @ directions
    scan = scan_of(geometry, expose(moved(geometry, parts, shifts=shifts), seed=0), translations=motors + 50)
    result = pnp.reconstruct(scan, pnp.Config(method="fbp", slices="12:20"))
    truth = pnp.fbp(pnp.Absorption(geometry), moved(geometry, parts))[12:20]
    assert np.linalg.norm(result.volume - truth) < 0.06 * np.linalg.norm(truth)
    assert not any("sideways" in note for note in result.notes)


def test_a_translation_whose_direction_the_views_do_not_show_is_refused():
    geometry = parallel(rows=2)
    drift = 2 * np.sin(geometry.angles)[:, None]
    scan = scan_of(geometry, expose(moved(geometry, OBJECTS["ellipses"], shifts=drift * [0, 1]), seed=0))
    with pytest.raises(ValueError, match=r"which way.*--nominal-geometry"):
        pnp.reconstruct(replace(scan, translations=drift), pnp.Config(method="fbp"))


@pytest.mark.parametrize("name", ["ellipses", "wide"])
@pytest.mark.parametrize("share", [0.1, 0.002])
def test_views_without_beam_are_left_out(name, share):
    geometry, dim = parallel(rows=2), [0, 70, 71, 72, 150]
    truth = project(geometry, OBJECTS[name])
    lines = truth - np.log(share) * np.isin(np.arange(180), dim)[:, None, None]
    result = corrected(scan_of(geometry, expose(lines, seed=0)))
    assert np.flatnonzero(~result.weights.any((1, 2))).tolist() == dim
    assert np.abs(result.values - truth).mean() < 0.015


def test_a_wide_plate_seen_edge_on_is_no_lack_of_beam():
    geometry = parallel()
    scan = scan_of(geometry, expose(project(geometry, [rod(0.005, 0, 0, 700, 150), rod(0.02, 9, 9, 9)]), seed=0))
    assert "dim-views" not in findings(scan, center=79.5)


@pytest.mark.parametrize(("lit", "dark"), [(5, DARK), (8, DARK), (10, 0)])
def test_darks_that_saw_the_beam_are_left_out(lit, dark):
    geometry = parallel()
    truth = project(geometry, OBJECTS["ellipses"])
    darks = np.where(np.arange(10)[:, None, None] < lit, expose(np.zeros((10, 1, 160)), seed=1), DARK)
    scan = scan_of(geometry, expose(truth), darks=darks)
    assert findings(scan)["lit-darks"] == {"lit": lit, "darks": 10}
    expected = -np.log((expose(truth) - dark) / (20000 + DARK - dark))
    assert np.abs(corrected(scan).values - expected).max() < 0.003


@pytest.mark.parametrize("views", [[30], [30, 31, 32, 33], [0, 90, 179]])
@pytest.mark.parametrize("gain", [1.2, 3])
def test_a_bright_line_down_a_column_is_left_out(views, gain):
    geometry = parallel(rows=12)
    truth = project(geometry, OBJECTS["ellipses"], samples=1)
    counts = expose(truth, seed=0)
    counts[views, :, 118] *= gain
    result = corrected(scan_of(geometry, counts))
    assert np.count_nonzero(result.weights == 0) == 12 * len(views)
    assert np.abs(result.values - truth)[views, :, 118].max() < 0.05


@pytest.mark.parametrize("degrees", [HALF, FULL])
def test_a_beam_that_fades_behind_a_wide_object_is_undone(degrees):
    geometry = parallel(degrees, rows=2, center=82.4)
    truth = project(geometry, OBJECTS["wide"])
    result = corrected(scan_of(geometry, expose(truth + np.linspace(0, 0.3, len(degrees))[:, None, None], seed=0)))
    assert result.center == pytest.approx(82.4, abs=0.2)
    assert np.abs((result.values - truth).mean((1, 2))).max() < 0.01


def test_air_that_reads_above_zero_is_brought_to_zero():
    geometry = parallel()
    truth = project(geometry, OBJECTS["ellipses"])
    scan = pnp.Scan(projections=np.random.default_rng(0).normal(truth + 0.04, 0.004), angles=geometry.angles)
    assert abs(np.mean(corrected(scan).values - truth)) < 0.001
    assert np.mean(corrected(scan, repair_frames=False).values - truth) > 0.039


@pytest.mark.parametrize(("ceiling", "clipped"), [(16000, True), (65535, False)])
def test_a_saturated_detector_is_reported(ceiling, clipped):
    geometry = parallel()
    counts = np.minimum(expose(project(geometry, OBJECTS["ellipses"]), seed=0), ceiling)
    assert ("saturated" in findings(scan_of(geometry, counts, min(20000, ceiling - DARK)))) == clipped


@pytest.mark.parametrize("geometry", [parallel(), fan(FULL)])
def test_hardening_that_the_views_prove_is_undone_to_a_thin_pieces_values(geometry):
    truth = project(geometry, [rod(0.02, 2, -1, 66, 35), rod(-0.02, 20, 5, 8)])
    scan = scan_of(geometry, expose(hardened(truth), 1e5, seed=0), 1e5, **distances(geometry))
    assert np.abs(corrected(scan).values - truth).mean() < 0.02 * truth.mean()
    assert np.abs(corrected(scan, beam_hardening="off").values - truth).mean() > 0.15 * truth.mean()


@pytest.mark.parametrize("fault", ["truncation", "drift", "wave", "offset", "cone"])
def test_other_reasons_for_views_to_disagree_are_not_hardening(fault):
    geometry, parts = parallel(FULL[::2]), [rod(0.02, 2, -1, 86 if fault == "truncation" else 66, 35)]
    if fault == "cone":
        geometry = pnp.cone_beam(angles=geometry.angles, detector_shape=(12, 160), center_row=-30, **SOURCE)
        parts = [(0.02, (2, -1, 10), (66, 35, 40))]
    added = {"drift": geometry.angles / 30, "wave": 0.02 * np.cos(2 * geometry.angles), "offset": 0.05}.get(fault, 0)
    counts = expose(line_integrals(geometry, parts) + np.reshape(added, (-1, 1, 1)), seed=0)
    assert "hardening" not in findings(scan_of(geometry, counts, **distances(geometry)), correct_drift=False)


def test_a_round_object_is_flattened_only_on_request_and_keeps_a_dense_rim():
    geometry = parallel()
    truth = project(geometry, [rod(0.018, 2, -1, 66), rod(-0.002, 2, -1, 54), rod(-0.016, 20, 5, 8)])
    scan = scan_of(geometry, expose(hardened(truth), 1e5, seed=0), 1e5)
    assert "hardening" not in findings(scan)
    assert np.abs(corrected(scan, beam_hardening="auto").values - truth).mean() < 0.03 * truth.mean()
    assert "no-hardening" in findings(scan_of(geometry, expose(truth, seed=0)), beam_hardening="auto")


@pytest.mark.parametrize("mode", [None, "auto"])
def test_the_streak_between_dense_pins_is_halved(mode):
    geometry = parallel(FULL)
    body, pins = project(geometry, [rod(0.004, 2, -1, 60)]), project(geometry, [rod(0.2, x, 0, 5) for x in (-25, 25)])
    energies = ((0.25, 1.2, 1.9), (0.45, 1, 0.8), (0.3, 0.85, 0.55))  # the pins harden the beam more than the body
    lines = -np.log(sum(share * np.exp(-light * body - dense * pins) for share, light, dense in energies))
    scan, streaks = scan_of(geometry, expose(lines, 1e6, seed=0), 1e6), []
    for each in ("off", mode):
        (image,) = pnp.reconstruct(scan, pnp.Config(method="fbp", beam_hardening=each)).volume
        streaks.append(1 - image[77:83, 70:90].mean() / image[100:120, 70:90].mean())
    assert abs(streaks[1]) < 0.5 * streaks[0]


def test_a_given_curve_goes_on_straight_beyond_its_steepest_point():
    geometry = parallel()
    lines = project(geometry, [rod(0.03, 0, 0, 60)])
    scan, options = scan_of(geometry, expose(lines, 1e7), 1e7), {"center": 79.5}
    plain, result = corrected(scan, **options), corrected(scan, beam_hardening="1, 0.3, -0.05", **options)
    expected = np.where(lines < 2, lines + 0.3 * lines**2 - 0.05 * lines**3, 2.8 + 1.6 * (lines - 2))
    np.testing.assert_allclose(result.values, expected, atol=1e-3)
    np.testing.assert_allclose((plain.weights / result.weights)[lines > 2], 1.6**2, rtol=1e-4)
    assert "y + 0.3 y^2 - 0.05 y^3" in result.notes[-1]


@pytest.mark.parametrize("geometry", [parallel(center=81.2), parallel(FULL, center=78.1), fan(FULL)])
def test_wide_rings_go(geometry):
    truth = project(geometry, OBJECTS["ellipses"])
    scan = scan_of(geometry, expose(truth + stripes((160,), 1), 1e5, seed=0), 1e5, **distances(geometry))
    raw, after = (corrected(scan, center=geometry.center, remove_rings=on).values for on in (False, True))
    narrow = corrected(scan, center=geometry.center, remove_wide_rings=False).values
    clean = -np.log((scan.projections - DARK) / 1e5) - stripes((160,), 1)
    left, left_by_narrow = (error(geometry, each, clean) / error(geometry, raw, clean) for each in (after, narrow))
    assert left < min(0.8, 0.9 * left_by_narrow)


@pytest.mark.parametrize("degrees", [HALF, FULL])
def test_a_centred_tube_and_rod_outlast_wide_rings(degrees):
    geometry, shell = parallel(degrees), [rod(0.005, 0, 0, 44), rod(-0.005, 0, 0, 40), rod(0.006, 0, 0, 12)]
    body = project(geometry, [rod(0.01, 0, 0, 66)]) + stripes((160,), 2)
    scans = [scan_of(geometry, expose(body + k * project(geometry, shell), seed=0)) for k in (0, 1)]
    assert "rings" in findings(scans[1], center=79.5)
    without, whole, truth = (
        pnp.fbp(pnp.Absorption(geometry), each)
        for each in (*(corrected(scan, center=79.5).values for scan in scans), project(geometry, shell))
    )
    assert np.sum((whole - without) * truth) / np.sum(truth**2) > 0.9


def test_wide_rings_do_not_depend_on_the_slab():
    geometry = parallel(FULL[::3], rows=10)
    lines = project(geometry, OBJECTS["ellipses"], samples=1) + stripes((10, 160), 0)
    preprocessor = calibrated(scan_of(geometry, expose(lines, seed=0)))
    assert preprocessor.calibration.wide_rings
    whole = preprocessor.measure(range(10)).values
    np.testing.assert_allclose(preprocessor.measure(range(7, 9)).values, whole[:, 7:9], atol=2e-5)


def propagated(geometry, parts, length):
    """Counts by the transport of intensity, for a filter of `length` pixels; and the line integrals."""
    lines = ndimage.gaussian_filter(project(geometry, parts, samples=1), (0, 1.5, 1.5))
    rows, columns = geometry.detector_shape
    mirrored = np.pad(np.exp(-lines), ((0, 0), (0, rows), (0, columns)), "symmetric")
    squares = (2 * np.pi) ** 2 * (np.fft.fftfreq(2 * rows)[:, None] ** 2 + np.fft.rfftfreq(2 * columns) ** 2)
    fringed = np.fft.irfft2(np.fft.rfft2(mirrored) * (1 + length**2 * squares))[:, :rows, :columns]
    return DARK + 20000 * fringed, lines


@pytest.mark.parametrize("magnification", [1, 2])
def test_paganins_filter_undoes_propagation_on_any_slab(magnification):
    geometry = parallel(HALF[::9], 48, 64)
    length = np.sqrt(1.23984e-6 / 25 * 20 / magnification * 100 / (4 * np.pi)) / 0.001
    counts, truth = propagated(
        geometry, [rod(0.002, 1, -1, 36), *((0.1 * each[0], *each[1:]) for each in BALLS)], length
    )
    beam = {"source_to_axis": 20, "source_to_detector": 40} if magnification > 1 else {"propagation_distance": 20}
    scan = scan_of(geometry, counts, energy=25, pixel_size=0.001 * magnification, **beam)
    preprocessor = calibrated(scan, paganin=100, center=31.5, tilt=0, remove_rings=False, correct_drift=False)
    whole = preprocessor.measure(range(48)).values
    assert np.abs(whole - truth).max() < 0.03 * np.abs(np.log((counts - DARK) / 20000) + truth).max()
    np.testing.assert_allclose(preprocessor.measure(range(44, 47)).values, whole[:, 44:47], atol=1e-6)
    assert preprocessor.rows_read(range(44, 47)).start > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"paganin": 100}, "--propagation-distance and --energy"),
        ({"paganin": 100, "energy": 20, "propagation_distance": 1e12}, "are in mm"),
        ({"beam_hardening": "strong"}, "auto or off"),
        ({"beam_hardening": "-1,2"}, "must be positive"),
        ({"tilt": 90}, "tilt"),
    ],
)
def test_bad_settings_are_named(options, message):
    geometry = parallel()
    scan = scan_of(geometry, expose(project(geometry, OBJECTS["ellipses"])), pixel_size=0.01)
    with pytest.raises(ValueError, match=message):
        pnp.reconstruct(scan, pnp.Config.load(method="fbp", **options))
