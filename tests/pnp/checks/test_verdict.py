"""The checks on scans of ellipsoids, whose faults are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import pnp
from pnp.checks import halves, removal
from tests.operators import ellipsoids as shapes

RODS = [(0.03, (1, -2, 0), (25, 21, np.inf))]
RODS += [(v, (x, y, 0), (r, r, np.inf)) for v, x, y, r in [(0.05, 14, 5, 4), (-0.03, -12, -9, 5), (0.04, -5, 11, 3)]]
HALF, FULL = np.arange(90) * 2.0, np.arange(90) * 4.0
UNFITTED = pnp.Config.when_absent


def scan_of(degrees, kind="parallel", objects=RODS, shift=0.0, photons=3e4, rows=1, columns=96, bend=0.0, seed=0):
    pitch = (12, 64 / columns)
    geometry = shapes.scan(kind, degrees, (rows, columns), pitch)
    lines = np.mean([shapes.line_integrals(geometry, objects, shift + part) for part in (-0.25, 0.25)], 0)
    counts = np.random.default_rng(seed).poisson(photons * np.exp(bend * lines**2 - lines)).astype("f4")
    known = {name: getattr(geometry, name, None) for name in ("pixel_size", "source_to_axis", "source_to_detector")}
    flats = np.full((rows, columns), photons)
    return pnp.Scan(projections=counts, flats=flats, angles=geometry.angles, reversed_rotation=False, **known)


def findings(scan, **settings):
    settings = {"method": "fbp", "center": (scan.projections.shape[-1] - 1) / 2} | UNFITTED | settings
    result = pnp.reconstruct(scan, pnp.Config(**settings))
    assert result.passed == (not result.verdict[0].failed)
    return {each.name: each for each in result.verdict}


@pytest.mark.parametrize(
    ("degrees", "kind", "photons"),
    [
        (HALF, "parallel", 200),
        (FULL, "parallel", 1e7),
        (FULL, "fan", 3e4),
        (HALF[:60], "parallel", 3e4),
        (HALF[::6], "parallel", 1e5),
    ],
)
def test_a_sound_scan_passes_with_absolute_values(degrees, kind, photons):
    found = findings(scan_of(degrees, kind, photons=photons))
    assert not found["fit"].failed and not found["levels"].warning


@pytest.mark.parametrize(("degrees", "off"), [(HALF, 2), (FULL, -2), (FULL, 9)])
def test_a_wrong_axis_is_named_with_the_right_one(degrees, off):
    fit = findings(scan_of(degrees), center=47.5 + off)["fit"]
    assert fit.failed and fit.values["center"] == pytest.approx(47.5, abs=0.4) and "--center 47" in str(fit)


def test_on_a_wide_detector_the_axis_is_named_in_the_files_columns():
    fit = findings(scan_of(np.arange(180) * 2.0, columns=1200), center=603.5, binning=2, size=32)["fit"]
    assert fit.failed and fit.values["center"] == pytest.approx(599.5, abs=0.8)


@pytest.mark.parametrize(("degrees", "factor"), [(FULL, 1.05), (FULL, 0.5), (HALF, 0.95), (HALF, 2)])
def test_a_wrong_span_is_named_with_the_right_one(degrees, factor):
    fit = findings(replace(scan_of(degrees), angles=np.radians(degrees * factor)))["fit"]
    assert fit.failed and fit.values["span"] == pytest.approx(90 * degrees[1], rel=0.02)


def test_a_reversed_rotation_and_a_fan_taken_for_parallel_are_told_apart():
    scan = scan_of(FULL, "fan")
    assert findings(replace(scan, angles=-scan.angles))["fit"].values["cause"] == "direction"
    fit = findings(replace(scan, source_to_axis=None, source_to_detector=None))["fit"]
    assert fit.failed and fit.values["distance"] == pytest.approx(300, rel=0.15)


def test_tilt_is_named_with_its_angle():
    shift = -np.tan(np.radians(1.5)) * 18 * np.arange(-3, 4)[:, None, None]
    assert findings(scan_of(FULL, shift=shift, rows=7))["fit"].values["degrees"] == pytest.approx(1.5, rel=0.25)


def test_a_sample_that_moved_is_named():
    shift = 3 * (FULL > 150) * np.cos(np.radians(FULL))
    assert findings(scan_of(FULL, shift=shift[:, None, None, None]))["fit"].values["cause"] == "motion"


@pytest.mark.parametrize("degrees", [HALF, FULL])
def test_a_phase_sinogram_read_as_absorption_fails(degrees):
    slopes = shapes.derivatives(geometry := shapes.scan("parallel", degrees, (1, 96), 2 / 3), RODS)
    fit = findings(pnp.Scan(projections=slopes.astype("f4"), angles=geometry.angles), values="line-integrals")["fit"]
    assert fit.failed and fit.values["cause"] == "signal"


def test_a_grating_scan_passes_and_fails_about_a_wrong_axis():
    scan = pnp.simulate(pnp.Simulation(size=64, slices=1, views=90, voxel_size=2.4)).scan
    assert not findings(scan)["fit"].failed
    assert findings(scan, center=scan.projections.shape[-1] / 2 + 2)["fit"].values["cause"] == "axis"


def test_what_keeps_the_values_from_being_absolute_qualifies_the_verdict():
    scans = {
        "truncation": scan_of(HALF, objects=[(0.01, (0, 0, 0), (45, 40, np.inf)), *RODS[1:]]),
        "cupping": scan_of(HALF, objects=[(0.04, (1, 0, 0), (26, 26, np.inf))], bend=0.08),
        "pixel size": replace(scan_of(HALF), pixel_size=None),
    }
    for reason, scan in scans.items():
        found = findings(scan)
        assert found["levels"].values["reasons"] == [reason] and not any(each.failed for each in found.values())


def test_a_dense_shell_is_not_cupping():
    objects = [(0.05, (0, 0, 0), (26, 26, np.inf)), (-0.015, (1, 0, 0), (16, 15, np.inf))]
    assert not findings(scan_of(HALF, objects=objects))["levels"].warning


def test_the_noise_figures_are_those_of_two_draws():
    scans = [scan_of(np.arange(180.0), photons=3e3, seed=seed) for seed in (0, 1)]
    results = [pnp.reconstruct(each, pnp.Config(center=47.5, **UNFITTED)) for each in scans]
    figures = next(each.values for each in results[0].verdict if each.name == "resolution")
    fbp, ours = (np.std(getattr(results[0], n) - getattr(results[1], n)) / 2**0.5 for n in ("fbp_slice", "volume"))
    assert figures["fbp_noise"] == pytest.approx(fbp, rel=0.2) and 0.6 * ours < figures["noise"] < 2 * ours
    assert results[0].passed and figures["period"] <= figures["fbp_period"]


@pytest.mark.parametrize("period", [4, 10])
def test_the_ring_correlation_finds_where_the_signal_ends(period):
    random = np.random.default_rng(0)
    kept = np.hypot(np.fft.fftfreq(96)[:, None], np.fft.fftfreq(96)) < 1 / period
    signal = 5 * np.fft.ifft2(np.fft.fft2(random.standard_normal((96, 96))) * kept).real
    noise, found = halves.measured(signal + random.standard_normal((2, 96, 96)))
    assert noise == pytest.approx(0.5**0.5, rel=0.05) and found == pytest.approx(period, rel=0.25)


def test_layers_in_a_cone_beam_are_not_taken_for_a_wrong_geometry():
    scan = scan_of(FULL, "cone", [(0.03, (2, 1, z), (24, 22, 5)) for z in range(-60, 61, 13)], rows=9, columns=64)
    assert not findings(scan)["fit"].warning and not findings(scan)["fit"].failed
    off_plane = findings(scan, slices="6:8")["fit"]
    assert off_plane.warning and not off_plane.failed


def test_half_the_span_is_named_although_the_axis_was_fitted_to_it():
    scan = replace(scan_of(FULL), angles=np.radians(HALF))
    assert findings(scan, center=None)["fit"].values["span"] == pytest.approx(360)


def test_repeated_angles_hide_no_fault():
    assert findings(scan_of(np.repeat(HALF, 2)), center=52)["fit"].values["cause"] == "axis"


def test_wide_voxels_are_not_taken_for_removed_structure_and_an_early_stop_is_noted():
    assert not findings(scan_of(HALF), method="admm", voxel_size=1.7)["removal"].failed
    assert findings(scan_of(HALF, columns=32), method="admm", iterations=1)["stopped"].warning


def test_noise_alone_is_neither_truncation_nor_structure():
    found = findings(scan_of(HALF, objects=[(0, *RODS[0][1:])]), post="tv")
    assert not any(each.warning or each.failed for each in found.values())


def test_a_blur_removes_structure_and_a_perfect_denoiser_none():
    random = np.random.default_rng(0)
    image, noises = 40 * gaussian_filter(random.standard_normal((96, 96)), 1.5), random.standard_normal((2, 96, 96))
    assert removal.structure(image, *noises) < removal.NOTED
    assert removal.structure(image, image + noises[0] - gaussian_filter(image + noises[0], 2), noises[1]) > removal.MOST


def test_too_strong_a_prior_fails_and_names_a_weaker_one():
    found = findings(scan_of(np.arange(180.0), photons=1e5), method="admm", denoiser="tv", strength=30, iterations=8)
    assert found["removal"].failed and "--strength 15" in str(found["removal"])


def test_the_checks_leave_the_volume_as_it_is():
    scan = scan_of(HALF, rows=3, columns=48)
    on, off = (pnp.reconstruct(scan, pnp.Config(checks=each, post="tv", iterations=2)) for each in (True, False))
    np.testing.assert_array_equal(on.volume, off.volume)
    assert off.verdict == () and off.passed
    for name, middle in (("xy", np.s_[1]), ("xz", np.s_[:, 24]), ("yz", np.s_[:, :, 24])):
        fbp = pnp.reconstruct(scan, pnp.Config(method="fbp", checks=False)).volume
        np.testing.assert_allclose(on.checked.planes[name], [fbp[middle], on.volume[middle]], atol=1e-5)
