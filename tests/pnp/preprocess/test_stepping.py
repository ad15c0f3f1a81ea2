from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage

import pnp
from pnp.preprocess import prepare
from pnp.simulation.breast import Tissue, breast
from pnp.simulation.materials import coefficients
from pnp.simulation.scanner import Scanner

# A short pitch makes the skin wrap on this coarse detector as it does on the paper's: the phase reaches 8 radians.
SMALL = {"size": 160, "voxel_size": 0.96, "slices": 1, "views": 200, "pitch": 0.0014, "anatomical_noise": 0}


@cache
def simulated(**changes):
    return pnp.simulate(pnp.Simulation(**SMALL | changes), seed=3)


@cache
def true_phase():
    settings = pnp.Simulation(**SMALL)
    return Scanner(settings, 3).signals(breast(settings, 3), ["phase"])["phase"].numpy()


def tissue_means(scan, truth, **options):
    """Fat's and gland's mean in the FBP, over what they should be."""
    measured = prepare(scan, pnp.Config(**options))
    if measured.sensitivity:
        A = pnp.DifferentialPhase(measured.geometry, truth.grid, measured.sensitivity)
    else:
        A = pnp.Absorption(measured.geometry, truth.grid)
    image, signal = pnp.fbp(A, measured.values), options.get("signal", "phase")
    return [
        image[ndimage.minimum_filter(truth.labels.numpy() == Tissue[name.upper()], (1, 3, 3))].mean()
        / getattr(coefficients(name, 46), signal)
        for name in ("fat", "gland")
    ]


@pytest.mark.parametrize("signal", ["phase", "absorption"])
@pytest.mark.parametrize("changes", [{"noise": False}, {"photons": 5000}, {"beam": "cone", "center_offset": 4.3}])
def test_tissues_come_back_within_one_percent(signal, changes):
    result = simulated(**changes)
    assert tissue_means(result.scan, result.truth, signal=signal) == pytest.approx([1, 1], abs=0.01)


def test_the_wraps_are_there_and_matter():
    result = simulated(noise=False)
    assert np.abs(true_phase()).max() > 2 * np.pi
    assert max(tissue_means(result.scan, result.truth, unwrap=False)) < 0.9
    np.testing.assert_allclose(prepare(result.scan).values, true_phase(), atol=1e-3)


def test_weights_are_the_inverse_variances():
    measured = prepare(simulated(defects=0.3, visibility=0.4, photons=200_000).scan)
    squares = (measured.values - true_phase()) ** 2 * measured.weights
    poor = measured.weights < np.quantile(measured.weights, 0.2)
    assert [squares[poor].mean(), squares[~poor].mean()] == pytest.approx([1, 1], abs=0.1)


def test_dark_field_is_in_physical_units():
    result = simulated(lesions=(1.0,), lesion_diameter=10, lesion_scattering=0.03)
    measured = prepare(result.scan, pnp.Config(signal="dark-field"))
    image = pnp.fbp(pnp.Absorption(measured.geometry, measured.grid), measured.values)
    labels = result.truth.labels.numpy()
    assert image[ndimage.minimum_filter(labels == Tissue.LESION, (1, 3, 3))].mean() == pytest.approx(0.03, rel=0.03)
    assert image[labels == Tissue.FAT].mean() == pytest.approx(0, abs=3e-4)


def test_the_axis_is_found_in_the_files_own_columns():
    result = simulated(beam="cone", center_offset=4.3)
    measured = prepare(result.scan, pnp.Config(crop_columns="6:", binning=2))
    assert measured.center == pytest.approx(result.geometry.center, abs=0.25)


def test_a_grating_that_steps_the_other_way_gives_the_same():
    scan = simulated(noise=False).scan
    backwards = replace(scan, projections=scan.projections[:, ::-1], flats=scan.flats[:, ::-1], step_phases=None)
    measured = prepare(backwards)
    np.testing.assert_allclose(measured.values, true_phase(), atol=1e-3)
    assert "negated" in " ".join(measured.notes)
    np.testing.assert_allclose(prepare(backwards, pnp.Config(negate_phase=False)).values, -true_phase(), atol=1e-3)


@pytest.mark.parametrize(("drift", "flats"), [(0.3, 2), (1.7, 1)])
def test_drift_is_followed_by_the_flats_or_else_in_the_air(drift, flats):
    scan = simulated(noise=False, drift=drift).scan
    scan = replace(scan, flats=scan.flats[:flats], flat_positions=scan.flat_positions[:flats])
    measured = prepare(scan, pnp.Config(correct_drift=flats == 1))
    np.testing.assert_allclose(measured.values, true_phase(), atol=1e-3)


def test_darks_gain_dead_pixels_spots_and_shuffled_views_leave_the_result():
    result = simulated(photons=5000)
    scan, random = result.scan, np.random.default_rng(0)
    order = random.permutation(200)
    counts, flats = 3 * scan.projections[order] + 100, 3 * scan.flats + 100
    counts[..., [22, 70]] = flats[..., [22, 70]] = 100
    counts[..., 90], flats[..., 90] = counts[..., 90].mean(1, keepdims=True), flats[..., 90].mean(1, keepdims=True)
    counts[50, 2, 0, 80], counts[60, 1, 0, 81] = 60000, np.nan
    scan = replace(scan, projections=counts, flats=flats, darks=np.full((2, 1, 160), 100), angles=scan.angles[order])
    measured = prepare(scan)
    unusable = np.zeros((200, 1, 160), bool)
    unusable[..., [22, 70, 90]] = unusable[50, 0, 80] = unusable[60, 0, 81] = True
    np.testing.assert_array_equal(measured.weights == 0, unusable)
    assert "602 of 32000" in measured.notes[-1]
    assert tissue_means(scan, result.truth) == pytest.approx([1, 1], abs=0.01)


def test_a_choice_of_slices_does_not_change_them():
    scan = simulated(slices=6, size=64, voxel_size=2.4, views=60).scan
    whole, part = prepare(scan), prepare(scan, pnp.Config(slices="4:6"))
    np.testing.assert_allclose(part.values, whole.values[:, 4:], atol=1e-5)
    np.testing.assert_allclose(part.weights, whole.weights[:, 4:], rtol=1e-4)


def test_what_a_scan_lacks_is_named():
    scan = simulated(noise=False).scan
    assert "--sensitivity" in " ".join(prepare(replace(scan, sensitivity=None)).notes)
    for changes, message in [
        ({"flats": None, "flat_positions": None}, "flats are missing"),
        ({"flats": scan.flats[:, :4]}, "5 steps"),
        ({"projections": scan.projections[:, 0]}, "--steps"),
        ({"flats": np.ones_like(scan.flats)}, "curves are flat"),
    ]:
        with pytest.raises(ValueError, match=message):
            prepare(replace(scan, **changes))


@pytest.mark.parametrize("offset", [0, 9])
@pytest.mark.parametrize("photons", [None, 20_000])
def test_a_closed_form_cylinder_of_water_keeps_its_value(offset, photons):
    angles, steps = np.arange(180) * np.pi / 180, 2 * np.pi * np.arange(4)[:, None, None] / 4
    across = np.arange(-80, 80.1, 0.5) - offset * np.cos(angles)[:, None, None, None]  # pixel edges and middles, in mm
    chords = 2 * np.sqrt(np.maximum(60**2 - across**2, 0))
    shift, fringes = 0.015 * 25 * np.diff(chords[..., ::2]), np.linspace(0, 20, 160)
    counts = (photons or 1) * np.exp(-0.024 * chords[..., 1::2]) * (1 + 0.2 * np.cos(steps + fringes - shift))
    scan = pnp.Scan(
        projections=np.random.default_rng(0).poisson(counts) if photons else counts,
        flats=(photons or 1) * (1 + 0.2 * np.cos(steps + fringes)),
        angles=angles,
        pixel_size=1,
        sensitivity=0.015,
    )
    assert shift.max() > 2 * np.pi
    inside = pnp.reconstruct(scan, pnp.Config(method="fbp")).volume[0, 55:105, 55:105]
    assert inside.mean() == pytest.approx(25, rel=0.01)


@pytest.mark.parametrize("radius", [130, 200])
def test_the_level_edges_of_a_faint_wider_object_are_no_air(radius):
    steps, across = 2 * np.pi * np.arange(4)[:, None, None] / 4, np.arange(160) - 79.5
    truth = np.broadcast_to(0.045 * np.sqrt(1 - (across / radius) ** 2), (90, 1, 1, 160))
    flats = 1e5 * (1 + 0.2 * np.cos(steps + across / 8))
    counts = np.random.default_rng(0).poisson(flats * np.exp(-truth))
    scan = pnp.Scan(projections=counts, flats=flats, angles=np.arange(90) * np.pi / 90, center=79.5)
    assert prepare(scan, pnp.Config(signal="absorption")).values.mean() == pytest.approx(truth.mean(), rel=0.01)
