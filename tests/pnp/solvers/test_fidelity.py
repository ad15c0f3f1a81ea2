"""The default keeps what the data show, and adds nothing."""

from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import median_filter

import pnp
from pnp.solvers.setup import least_squares
from tests.operators import ellipsoids as shapes
from tests.pnp.solvers.scans import distance, low_dose, operator, truth_of

BODY = (0.04, (0, 0, 0), (29, 27, np.inf))


def rod(value, x, y, radius):
    return value, (x, y, 0), (radius, radius, np.inf)


def scanned(A, objects, photons, seed=0):
    """Line integrals and their weights. One seed gives one noise, whatever the objects."""
    clean = shapes.projections(A, objects)
    weights = photons * np.exp(-clean)
    return clean + np.random.default_rng(seed).standard_normal(clean.shape) / weights**0.5, weights


def solved(A, y, weights, **options):
    return pnp.admm(A, y, weights=weights, **options).volume


def speck(volume, where):
    return abs(volume - median_filter(volume, (1, 7, 7)))[where].max()


@pytest.mark.parametrize("seed", [0, 1])
def test_lesions_five_sigma_above_fbps_noise_keep_half_their_contrast(seed):
    A, places = operator(views=180, columns=128), [(x, y) for x in (-15, -5, 5, 15) for y in (-14, -5, 5, 14)]
    apart = [shapes.radii(A.grid, rod(1, *each, 1)) for each in places]
    observers = np.array([(r < 1.5) / (r < 1.5).sum() - (ring := (r > 2) & (r < 4)) / ring.sum() for r in apart])
    noises = (scanned(A, [BODY], 1e4, n)[0] - shapes.projections(A, [BODY]) for n in range(10, 14))
    contrast = 5 * np.std([np.tensordot(observers, pnp.fbp(A, each, "hann"), 3) for each in noises])
    scans = [scanned(A, [BODY, *(rod(c, *each, 1.5) for each in places)], 1e4, seed) for c in (0, contrast)]
    kept = np.tensordot(observers, solved(A, *scans[1]) - solved(A, *scans[0]), 3).mean()
    assert kept > 0.5 * contrast


@pytest.mark.parametrize(("strength", "share"), [(1, 0.4), (0.5, 0.6)])
@pytest.mark.parametrize("bowtie", [0, 2.5])
def test_even_or_uneven_noise_leaves_no_specks(strength, share, bowtie):
    A = operator(views=180, columns=128)
    y, weights = scanned(A, [BODY], 1e4 * np.exp(-bowtie * np.linspace(-1, 1, 128) ** 2))
    flat = shapes.radii(A.grid, BODY) < 0.85
    assert speck(solved(A, y, weights, strength=strength), flat) < share * speck(pnp.fbp(A, y, "hann"), flat)


def test_a_faint_lattice_is_restored_and_the_fixed_point_stays_available():
    A = operator(views=240, columns=128)
    lattice = [rod(0.01, x, y, 0.6) for x in range(-12, 13, 2) for y in range(-12, 13, 2)]
    y, weights = scanned(A, [BODY, *lattice], 1e4)
    inside = shapes.radii(A.grid, rod(1, 0, 0, 11)) < 1
    pattern = truth_of(A, [(1, *each[1:]) for each in lattice])[inside]
    result = pnp.admm(A, y, weights=weights)
    ours, fixed, fbp = (
        np.cov(each[inside], pattern)[0, 1] for each in (result.volume, result.fixed_point, pnp.fbp(A, y))
    )
    assert ours > 0.6 * fbp and ours > fixed
    np.testing.assert_array_equal(solved(A, y, weights, restore=False), result.fixed_point)
    assert solved(A, y, weights, nonnegative=True).min() == 0


def test_stripes_are_not_restored():
    A = operator(views=240, columns=128)
    y, weights = scanned(A, [BODY], 1e4)
    stripes = 0.004 * np.sin(np.arange(128) * 1.5)
    result, flat = pnp.admm(A, y + stripes, weights=weights), shapes.radii(A.grid, BODY) < 0.85
    rings = pnp.fbp(A, 0 * y + stripes)[flat]
    assert abs((result.volume - result.fixed_point)[flat] @ rings) < 0.05 * rings @ rings


def test_a_dead_column_in_hardened_data_draws_no_arc():
    A = operator(views=180, columns=128)
    dense = rod(0.15, -13, 9, 8)
    y, weights = scanned(A, [(0.01, *BODY[1:]), dense, rod(0.12, 14, -6, 7)], 1e5)
    y -= 0.05 * y**2
    dead, inside = weights.copy(), shapes.radii(A.grid, dense) < 0.7
    dead[..., 36] = 0
    assert np.ptp((solved(A, y, dead) - solved(A, y, weights))[inside]) < 0.02 * dense[0]


@pytest.mark.parametrize("radius", [80, 140])
def test_a_local_scan_has_about_its_level_and_no_cracks(radius):
    A, value = operator(views=150, columns=96), 0.6 / radius
    y, weights = scanned(A, [rod(value, 3, -2, radius), rod(2 * value, 45, 20, 9), rod(-value, -30, 50, 12)], 3e3)
    volume, flat = solved(A, y, weights), shapes.radii(A.grid, rod(1, 0, 0, 25)) < 1
    assert volume[flat].mean() == pytest.approx(value, rel=0.25)
    assert speck(volume, flat) < 0.6 * speck(pnp.fbp(A, y, "hann"), flat)


def test_starved_rays_keep_a_dense_objects_level():
    A, dense = operator(views=180, columns=96), rod(7 / 50, 0, 0, 25)
    counts = np.random.default_rng(0).poisson(100 * np.exp(-shapes.projections(A, [dense]))).astype("f4")
    scan = pnp.Scan(projections=counts, flats=np.full((1, 96), 100.0), angles=A.geometry.angles, pixel_size=64 / 96)
    config = {"center": 47.5, "size": 96}
    ours, fbp = (pnp.reconstruct(scan, pnp.Config(method=each, **config)).volume for each in ("admm", "fbp"))
    inside = shapes.radii(A.grid, dense) < 0.85
    assert ours[inside].mean() == pytest.approx(fbp[inside].mean(), rel=0.02)


def test_the_answer_does_not_depend_on_the_start_even_from_few_views():
    A = operator(views=12)
    y, weights, truth = low_dose(A, 2e4)
    first, second = (solved(A, y, weights, start=each, iterations=400, tolerance=1e-5) for each in (None, 0 * truth))
    assert distance(second, first) < 0.05 * distance(truth, first)


def test_the_step_from_slice_to_slice_has_no_period():
    A = operator(views=60, rows=35, columns=48)
    counts = np.random.default_rng(0).poisson(300 * np.exp(-shapes.projections(A, [BODY]))).astype("f4")
    scan = pnp.Scan(projections=counts, flats=np.full((35, 48), 300.0), angles=A.geometry.angles)
    steps = np.diff(pnp.reconstruct(scan, pnp.Config(center=23.5)).volume, axis=0).std((1, 2))[1:-1]
    means = [steps[first::period].mean() for period in (4, 16) for first in range(period)]
    assert max(means[:4]) < 1.12 * steps.mean() and max(means) < 1.4 * steps.mean()


def test_a_prior_that_clamps_at_zero_gets_real_slices():
    A = operator(rows=4)
    y, weights, _ = low_dose(A, 1e4)
    clamp = partial(pnp.admm, A, y, lambda image, sigma: image.clamp(min=0), weights, iterations=5)
    volume, ellipse = clamp(depth=4).volume, shapes.radii(A.grid, shapes.ELLIPSE_AND_DISCS[0]) < 0.7
    assert volume.min() == 0 and volume[ellipse].mean() == pytest.approx(0.03, rel=0.02)
    np.testing.assert_array_equal(volume, clamp(depth=1).volume)


def test_texture_between_few_views_is_not_taken_for_noise():
    A, random = operator(views=16, columns=128), np.random.default_rng(0)
    grains = [rod(0.05, *random.uniform(-19, 19, 2), 1.2) for _ in range(80)]
    scans = [scanned(A, each, 1e5) for each in ([BODY], [BODY, *grains])]
    plain, textured = (float(least_squares(A, torch.tensor(y).float(), weights).noise) for y, weights in scans)
    assert textured < 1.6 * plain
