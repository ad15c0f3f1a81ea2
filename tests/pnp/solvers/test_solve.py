from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

import pnp
from pnp.solvers.admm import ADMM
from pnp.solvers.pgd import PGD
from pnp.solvers.prior import Prior
from pnp.solvers.setup import least_squares
from pnp.solvers.solve import Settings, solve
from tests.operators import ellipsoids as shapes
from tests.pnp.solvers.scans import distance, low_dose, operator, truth_of

SOLVERS = [pnp.admm, pnp.pgd]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("kind", "rows"), [("parallel", 1), ("fan", 2), pytest.param("cone", 6, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("phase", [False, True])
def test_a_disc_has_its_coefficient_in_every_slice(solver, kind, rows, phase):
    A = operator(kind, 120, rows, phase)
    volume = solver(A, 0.02 * shapes.projections(A, shapes.DISC)).volume
    inside = shapes.radii(A.grid, shapes.DISC[0])[0] < 0.8
    np.testing.assert_allclose(volume[:, inside].mean(1), 0.02, rtol=0.01)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("voxel", [1, 1.5])
def test_the_phase_keeps_its_level_on_voxels_wider_than_the_pixels(solver, voxel):
    side = round(64 / voxel)
    A = operator(views=120, phase=True, columns=128).on(pnp.Grid((1, side, side), (0.5, voxel, voxel)))
    volume = solver(A, 0.02 * shapes.projections(A, shapes.DISC)).volume
    assert volume[shapes.radii(A.grid, shapes.DISC[0]) < 0.8].mean() == pytest.approx(0.02, rel=0.01)


def test_admm_beats_fbp_and_is_there_after_twelve_applications():
    A = operator(views=180, columns=128)
    y, weights, truth = low_dose(A)
    scores = {}
    result = pnp.admm(
        A, y, "insidenet", weights, tolerance=1e-5, iterations=500,
        callback=lambda now: scores.update({now.history[-1].applications: pnp.metrics.psnr(now.volume, truth)}),
    )  # fmt: skip
    final = pnp.metrics.psnr(result.fixed_point, truth)
    assert result.converged and result.assured and result.history[-1].residual <= 1e-5
    assert final > pnp.metrics.psnr(pnp.fbp(A, y), truth) + 5
    assert abs(scores[12] - final) < 0.1


@pytest.mark.parametrize(("name", "kind"), [("admm", ADMM), ("pgd", PGD)])
def test_a_linear_prior_gives_the_solution_of_its_equations(name, kind):
    """With D(v) = v / 2, the fixed point has gradient(x) + v - D(v) = 0, for an x that lies between v and D(v)."""
    A = operator(columns=16, views=24)
    y, weights, _ = low_dose(A)
    problem = least_squares(A, torch.tensor(y).float(), weights)
    prior = Prior(lambda point: point / 2, problem.noise, 0.5)
    method = kind(problem, prior)
    state = method.start(problem.start, problem.gradient(problem.start))
    for _ in range(300):
        state = method.step(state)
    pull = state.estimate
    image = 2 * pull - (pull if name == "admm" else method.descent(pull))
    assert (problem.gradient(image) + pull).norm() < 1e-3 * pull.norm()


@pytest.mark.parametrize("method", ["admm", "pgd"])
def test_a_solve_goes_on_from_any_of_its_checkpoints(method):
    A = operator(views=20, rows=2, columns=32)
    y, weights, _ = low_dose(A, 1e5)
    problem, saved = least_squares(A, torch.tensor(y).float(), weights, coupled=True), []
    run = partial(solve, problem, pnp.denoiser("insidenet"), Settings(method, iterations=4))
    whole = run(checkpoint=lambda state: saved.append(state | {"history": list(state["history"])}) or state)
    assert saved[-1]["stage.number"] > 1
    for state in saved[1::3]:
        assert torch.equal((resumed := run(resume=state)).volume, whole.volume)
        assert [each[:2] for each in resumed.history] == [each[:2] for each in whole.history]


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match="no solver 'amdd'; choose from admm"):
        Settings("amdd")


def test_a_wrapped_phase_operator_is_solved_as_one():
    class Wrapped(pnp.Operator):
        def __init__(self, inner):
            self.geometry, self.grid, self.inner = inner.geometry, inner.grid, inner

        def forward(self, volume):
            return self.inner.forward(volume)

        def adjoint(self, projections):
            return self.inner.adjoint(projections)

    A = operator(views=120, phase=True)
    volume = pnp.admm(Wrapped(A), 0.02 * shapes.projections(A, shapes.DISC)).volume
    assert volume[shapes.radii(A.grid, shapes.DISC[0]) < 0.8].mean() == pytest.approx(0.02, rel=0.01)


@pytest.mark.parametrize("solver", SOLVERS)
def test_units_and_the_weights_scale_do_not_matter(solver):
    A = operator()
    y, weights, _ = low_dose(A)
    small = pnp.Absorption(pnp.parallel_beam(angles=A.geometry.angles, detector_shape=(1, 64), pixel_size=1e-3))
    expected = solver(A, y, weights=weights).volume
    assert distance(1e-3 * solver(small, y, weights=1e-6 * weights).volume, expected) < 2e-3
    assert distance(1e9 * solver(A, 1e-9 * y, weights=weights).volume, expected) < 2e-3


@pytest.mark.parametrize("solver", SOLVERS)
def test_slices_do_not_depend_on_the_slab(solver):
    A = operator()
    scans = [low_dose(A, photons, seed) for seed, photons in enumerate((2e3, 1e5, 3e3, 1e4))]
    y, weights = (np.concatenate([scan[part] for scan in scans], 1) for part in (0, 1))
    y[:, 3] = 0
    whole = solver(operator(rows=4), y, weights=weights).volume
    assert distance(whole[1:2], solver(A, y[:, 1:2], weights=weights[:, 1:2]).volume) < 1e-3
    assert not whole[3].any()


def test_neighbouring_slices_help():
    A = operator(rows=5, columns=128)
    y, weights, truth = low_dose(A, 100)
    alone, together = (pnp.metrics.psnr(pnp.admm(A, y, weights=weights, depth=n).volume, truth) for n in (1, 4))
    assert together > alone + 1


def test_samples_without_weight_or_value_leave_no_trace():
    A = operator()
    y, weights, _ = low_dose(A)
    expected, spoilt = pnp.admm(A, y, weights=weights).volume, y.copy()
    spoilt[::7, 0, 20], spoilt[3::7, 0, 41], weights[::7, 0, 20] = 1e6, np.nan, 0
    given = spoilt.copy()
    assert distance(pnp.admm(A, given, weights=weights).volume, expected) < 0.02
    np.testing.assert_array_equal(given, spoilt)


@pytest.mark.parametrize("solver", SOLVERS)
def test_negative_values_stay_unless_asked(solver):
    A = operator()
    y = shapes.projections(A, [(1, (-12, 0, 0), (9, 9, np.inf)), (-0.5, (12, 0, 0), (9, 9, np.inf))])
    assert solver(A, y).volume[0, 32, 44] == pytest.approx(-0.5, rel=0.05)
    assert solver(A, y, nonnegative=True).volume.min() == 0


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("prior", ["tv", "bm3d", "unet", "insidenet-gated", lambda x, sigma: gaussian_filter(x, 0.6)])
def test_any_denoiser_is_a_prior(solver, prior):
    A = operator()
    y, weights, truth = low_dose(A)
    result = solver(A, y, prior, weights, iterations=12)
    assert pnp.metrics.psnr(result.volume, truth) > pnp.metrics.psnr(pnp.fbp(A, y), truth) + 1
    assert result.assured == (prior == "tv")


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("prior", [lambda x, sigma: 3 * x, lambda x, sigma: x * np.nan])
def test_a_diverging_run_is_stopped_and_says_so(solver, prior):
    A = operator()
    y, _, truth = low_dose(A)
    result = solver(A, y, prior)
    assert result.diverged and not result.converged and "not assured" in result.remark
    assert np.abs(result.volume).max() < 20 * truth.max()


def limited(objects, photons=3e4, solver=pnp.admm, dropped=np.s_[:0]):
    A = pnp.Absorption(shapes.scan("parallel", np.arange(120.0), (1, 96), 64 / 96))
    expected = photons * np.exp(-0.03 * shapes.projections(A, objects))
    y = -np.log(np.random.default_rng(0).poisson(expected) / photons)
    expected[dropped] = 0
    return A, y, solver(A, y, weights=expected), 0.03 * truth_of(A, objects)


@pytest.mark.parametrize(("solver", "gain"), [(pnp.admm, 10), (pnp.pgd, 6)])
@pytest.mark.parametrize("dropped", [np.s_[:0], np.s_[::7], np.s_[:, :, 40]])
def test_a_missing_wedge_is_filled(solver, gain, dropped):
    A, y, result, truth = limited(shapes.ELLIPSE_AND_DISCS, solver=solver, dropped=dropped)
    assert result.assured and pnp.metrics.psnr(result.volume, truth) > pnp.metrics.psnr(pnp.fbp(A, y), truth) + gain


@pytest.mark.parametrize(("value", "middle"), [(-0.5, 17), (-1.2, -12), (0.02, 17), (0.008, 17)])
def test_beside_a_wedge_the_air_holds_nothing_negative_or_too_faint_for_one_view(value, middle):
    other = (value, (middle, 0, 0), (7, 7, np.inf))  # 0.008 gives no ray as much as its noise
    A, y, _, _ = limited([(1, (-12, 0, 0), (12, 12, np.inf)), other])
    air = least_squares(A, torch.tensor(y).float(), np.exp(-y)).air.numpy()
    assert not air[shapes.radii(A.grid, other) < 0.8].any()


@pytest.mark.parametrize("times", [10, 100])
def test_noisy_columns_of_phase_with_their_weights_do_little_harm(times):
    A = operator(views=140, phase=True, columns=96)
    clean, truth = shapes.projections(A, shapes.ELLIPSE_AND_DISCS), truth_of(A, shapes.ELLIPSE_AND_DISCS)
    noise, spread = 0.1 * np.random.default_rng(0).standard_normal(clean.shape), np.ones(96)
    spread[[20, 41, 58, 70]] = times
    even, uneven = (pnp.admm(A, clean + each * noise, weights=each**-2.0).volume for each in (1.0, spread))
    assert pnp.metrics.psnr(uneven, truth) > pnp.metrics.psnr(even, truth) - 2


@pytest.mark.parametrize("prior", ["insidenet", "bm3d"])
def test_a_start_from_zero_is_not_taken_for_divergence(prior):
    A = operator()
    y, weights, _ = low_dose(A)
    result = pnp.admm(A, y, prior, weights, start=np.zeros(A.grid.shape), iterations=15)
    assert not result.diverged and distance(result.volume, pnp.admm(A, y, prior, weights, iterations=15).volume) < 0.05


def test_a_helical_scan_is_solved_without_fbp():
    angles = np.linspace(0, 4 * np.pi, 96, endpoint=False)
    source, middle, across, up = shapes.scan("cone", np.rad2deg(angles), (10, 32), 2).vectors().swapaxes(0, 1)
    rise = np.outer(np.linspace(-10, 10, 96), (0, 0, 1))
    geometry = pnp.vector_geometry(
        detector_shape=(10, 32), source=source + rise, detector_center=middle + rise, column_step=across, row_step=up
    )
    A, ball = pnp.Absorption(geometry, pnp.Grid((16, 32, 32), 2)), (0.02, (4, -3, 0), (18, 18, 13))
    volume = pnp.admm(A, shapes.projections(A, [ball])).volume
    assert volume[shapes.radii(A.grid, ball) < 0.6].mean() == pytest.approx(0.02, rel=0.01)


@pytest.mark.parametrize("strength", [1, 0.01])
def test_an_object_wider_than_the_detector_has_no_bright_rim(strength):
    A = operator()
    volume = pnp.admm(A, shapes.projections(A, [(0.02, (0, 0, 0), (42, 42, np.inf))]), strength=strength).volume
    seen = shapes.radii(A.grid, (1, (0, 0, 0), (31, 31, np.inf))) < 1
    assert volume[seen].min() > 0.017 and volume[seen].max() < 0.023


def test_tensors_give_tensors_with_gradients_and_a_callback_can_stop():
    A = operator(columns=16, views=24)
    y = torch.tensor(low_dose(A)[0], requires_grad=True)
    result = pnp.admm(A, y, callback=lambda now: len(now.history) == 2)
    result.volume.sum().backward()
    assert len(result.history) == 2 and not result.converged
    assert y.grad.mean() == pytest.approx(A.geometry.pixel_size[1] ** -1 / 24, rel=0.25)  # each view holds the mass


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": np.ones((3, 3))}, "weights are shaped"),
        ({"weights": -1}, "inverse variances"),
        ({"weights": 0}, "inverse variances"),
        ({"strength": 0}, "must be positive"),
        ({"iterations": 0}, "1 or more"),
        ({"prior": "noise2self"}, "use --pre"),
        ({"start": np.zeros((2, 2))}, "Expected volume"),
    ],
)
def test_bad_arguments_are_named(options, message):
    A = operator(columns=16, views=24)
    with pytest.raises(ValueError, match=message):
        pnp.admm(A, low_dose(A)[0], **options)


@pytest.mark.parametrize("phase", [False, True])
@pytest.mark.parametrize(("where", "weight"), [(np.s_[::2], 0), (np.s_[3, 0, 20], 1e12)])
def test_dropped_views_or_a_wild_weight_leave_the_coefficient(phase, where, weight):
    A = operator(views=240, phase=phase)
    y, weights = 0.02 * shapes.projections(A, shapes.DISC), np.ones(A.geometry.shape)
    weights[where] = weight
    inside = shapes.radii(A.grid, shapes.DISC[0]) < 0.8
    volume = pnp.admm(A, np.where(weights > 0, y, 1e3), weights=weights).volume
    assert volume[inside].mean() == pytest.approx(pnp.admm(A, y).volume[inside].mean(), rel=0.01)


@pytest.mark.parametrize("phase", [False, True])
def test_a_stiff_prior_does_not_set_admm_swinging(phase):
    A = operator(views=120, phase=phase, columns=128)
    clean = 0.03 * shapes.projections(A, shapes.ELLIPSE_AND_DISCS)
    weights = np.exp(-0.06 * shapes.projections(operator(views=120, columns=128), shapes.ELLIPSE_AND_DISCS))
    y = clean + 0.05 * clean.std() * np.random.default_rng(0).standard_normal(clean.shape) / weights**0.5
    result = pnp.admm(A, y, pnp.denoiser("tv", steps=40), weights, 2, iterations=45, tolerance=0)
    assert not result.diverged and result.history[-1].residual < 0.1 * result.history[0].residual
