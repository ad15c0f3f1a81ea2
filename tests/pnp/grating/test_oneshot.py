from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

import pnp
from pnp.grating import one_shot
from pnp.grating.exposures import Exposures
from pnp.metrics import psnr

SMALL = {"size": 64, "voxel_size": 2.4, "slices": 1, "views": 120, "pitch": 0.002, "photons": 1000}
TV = pnp.Config(denoiser="tv", iterations=20)


@cache
def simulated(**changes):
    return pnp.simulate(pnp.Simulation(**SMALL | {"scan": "one-shot", "photons": 5000} | changes), seed=3)


def level(volume, truth):
    return volume[truth > 0.5 * truth.max()].mean() / truth[truth > 0.5 * truth.max()].mean()


def test_corrections_times_weights_are_the_gradient_of_the_poisson_likelihood():
    torch.manual_seed(0)
    absorption, phase, angle, visibility = torch.rand(4, 3, 1, 9)
    sinograms = absorption.requires_grad_(), phase.requires_grad_()
    expected = 1000 * torch.exp(-absorption) * (1 + visibility / 2 * torch.cos(6 * angle - phase))
    exposures = Exposures(torch.poisson(expected).detach(), torch.full_like(angle, 1000), visibility / 2, 6 * angle)
    gradients = torch.autograd.grad(torch.distributions.Poisson(expected).log_prob(exposures.counts).sum(), sinograms)
    for gradient, *factors in zip(
        gradients, exposures.corrections(*sinograms), exposures.weights(absorption), strict=True
    ):
        torch.testing.assert_close(factors[0] * factors[1], gradient, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_one_shot_is_within_2_db_of_five_steps_at_the_same_dose():
    stepped = simulated(scan="stepping", photons=1000)
    result, measurements = one_shot(simulated().scan)
    assert not result.assured
    for volume, signal in zip(result.volume, measurements, strict=True):
        truth = stepped.truth.volumes[signal].numpy()
        five = pnp.reconstruct(stepped.scan, pnp.Config(signal=signal)).volume
        assert psnr(volume, truth) > psnr(five, truth) - 2
        assert level(volume, truth) == pytest.approx(1, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"advance": 0, "fringes": 21}, {"center_offset": 2.5, "drift": 0.2}])
def test_the_pipeline_takes_fringes_or_an_advancing_grating(changes):
    result = simulated(**changes)
    found = pnp.reconstruct(result.scan, TV.model_copy(update={"method": "fbp"}))
    assert found.center == pytest.approx(result.geometry.center, abs=0.25)
    assert level(found.volume, result.truth.volumes["phase"].numpy()) == pytest.approx(1, abs=0.04)


def test_dead_pixels_an_advance_from_the_config_and_reversed_steps_leave_the_phase():
    result = simulated()
    counts, flats = result.scan.projections.copy(), result.scan.flats[:, [0, 4, 3, 2, 1]]
    counts[..., 30], counts[7, ..., 40], flats[..., 20] = 0, np.nan, 0
    scan = replace(result.scan, projections=counts, flats=flats, step_phases=None)
    fit = one_shot(scan, TV.model_copy(update={"advance": -0.4, "method": "pgd"}))
    assert level(fit.result.volume[1], result.truth.volumes["phase"].numpy()) == pytest.approx(1, abs=0.03)
    assert np.count_nonzero(fit.measurements["phase"].weights == 0) == 241


def test_what_one_exposure_cannot_give_is_refused():
    with pytest.raises(ValueError, match="dark-field"):
        pnp.reconstruct(simulated().scan, pnp.Config(signal="dark-field"))
    with pytest.raises(ValueError, match="5 steps a view"):
        one_shot(simulated(scan="stepping", photons=1000).scan)


@pytest.mark.slow
@pytest.mark.parametrize("backwards", [False, True])
def test_the_pipeline_solves_once_on_the_chosen_grid_and_within_the_bound(backwards):
    result, seen = simulated(), []
    scan, settings = result.scan, {"nonnegative": True, "size": 36, "voxel_size": 4.8}
    if backwards:
        scan = replace(scan, flats=scan.flats[:, [0, 4, 3, 2, 1]], step_phases=None)
        settings["advance"] = -0.4
    config = TV.model_copy(update=settings)
    found = pnp.reconstruct(scan, config, lambda each: seen.append(each.volume.shape))
    assert seen == [(1, 36, 36)] * len(found.history)
    np.testing.assert_allclose(found.volume, one_shot(scan, config).result.volume[1], atol=1e-4)
    assert found.volume.min() == 0
    assert found.volume.sum() * 4 == pytest.approx(result.truth.volumes["phase"].numpy().sum(), rel=0.05)


def test_the_configs_weights_go_to_the_prior():
    scan, config = simulated(size=32, voxel_size=4.8, views=60).scan, pnp.Config(iterations=1)
    named = one_shot(scan, config.model_copy(update={"weights": "phase"})).result.volume
    np.testing.assert_array_equal(
        named, one_shot(scan, config, pnp.denoiser("insidenet", weights="phase")).result.volume
    )
    assert not np.allclose(named, one_shot(scan, config).result.volume)
