import numpy as np
import pytest
import torch
from scipy import ndimage

import pnp
from denoisers.noise2self import model as module

QUICK = {"steps": 60, "batch": 4}


def balls(views=60, rows=20, columns=64):
    """The transmission of three balls that turn, in a cylinder."""
    angle, z, u = np.linspace(0, 2 * np.pi, views)[:, None, None], np.arange(rows)[:, None], np.arange(columns) - 32
    chords = 0.03 * np.sqrt(np.maximum(28**2 - u**2, 0))
    for distance, phase, height, radius in ((15, 0, 8, 6), (8, 2, 14, 3), (20, 4, 4, 2)):
        squared = radius**2 - (u - distance * np.cos(angle + phase)) ** 2 - (z - height) ** 2
        chords = chords + 0.1 * np.sqrt(np.maximum(squared, 0))
    return torch.tensor(np.exp(-chords), dtype=torch.float32)


def exposed(mean, seed=0):
    return torch.poisson(mean, torch.Generator().manual_seed(seed))


def gain(result, noisy, truth):
    return pnp.metrics.psnr(result, truth) - pnp.metrics.psnr(noisy, truth)


@pytest.fixture(scope="module")
def fitted():
    return pnp.denoiser("noise2self", **QUICK).fitted(exposed(200 * balls()))


def test_it_gains_much_at_a_low_dose(fitted):
    noisy = exposed(200 * balls())
    assert gain(fitted.predict(noisy), noisy, 200 * balls()) > 7


@pytest.mark.parametrize(("photons", "views"), [(300_000, 60), (300_000, 9), (1e7, 60)])
def test_good_data_are_not_made_worse(fitted, photons, views):
    truth = photons * balls(views)
    noisy = exposed(truth)
    assert gain(pnp.denoiser("noise2self", **QUICK)(noisy), noisy, truth) > 0
    assert gain(fitted.fitted(noisy).predict(noisy), noisy, truth) > -0.1  # a model from a far noisier scan


@pytest.mark.parametrize("photons", [2, 10])
def test_few_counts_leave_the_attenuation_unbiased(photons):
    truth = photons * balls()
    result = pnp.denoiser("noise2self", **QUICK)(exposed(truth))
    inside = np.s_[..., 12:52]
    assert float((result / truth)[inside].mean()) == pytest.approx(1, abs=0.025)


def test_a_wider_blind_spot_removes_correlated_noise():
    truth = 1000 * balls()
    noise = ndimage.uniform_filter(np.random.default_rng(0).normal(0, 150, truth.shape), (1, 3, 3))
    noisy = truth + torch.tensor(noise, dtype=torch.float32)
    wide, narrow = (pnp.denoiser("noise2self", blind_radius=radius, **QUICK)(noisy) for radius in (None, 0))
    assert gain(wide, noisy, truth) > gain(narrow, noisy, truth) + 1


def test_the_papers_method_learns_to_denoise():
    truth = 30 * balls()
    small = {"channels": 8, "blocks": 1, "steps": 150, "batch": 4, "learning_rate": 0.01, "crop": 20}
    assert gain(pnp.denoiser("noise2self", method="paper", **small)(exposed(truth)), exposed(truth), truth) > 6


def test_chunks_leave_no_seam(fitted, monkeypatch):
    noisy = exposed(200 * balls(10, 230))
    whole = fitted.predict(noisy)
    monkeypatch.setattr(module, "CPU_CHUNK", 1)
    torch.testing.assert_close(fitted.predict(noisy), whole, rtol=0, atol=0.01)


def test_a_saved_model_serves_the_next_scan_in_any_unit(fitted, tmp_path):
    fitted.save(tmp_path / "model.safetensors")
    loaded, noisy = pnp.denoiser("noise2self", weights=tmp_path / "model.safetensors"), exposed(300 * balls(), 1)
    result = loaded(noisy.numpy())
    np.testing.assert_allclose(result, fitted.fitted(noisy).predict(noisy), atol=0.01)
    np.testing.assert_allclose(loaded(1e-4 * noisy.numpy()) / 1e-4, result, atol=0.02)
    assert gain(result, noisy, 300 * balls()) > 6


def test_training_repeats_and_leaves_the_callers_state_alone():
    denoiser, noisy, state = pnp.denoiser("noise2self", steps=2, batch=2), exposed(99 * balls(8)), torch.get_rng_state()
    with torch.no_grad():
        assert torch.equal(denoiser(noisy), denoiser(noisy))
    assert denoiser.network is None and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("method", ["gated", "paper"])
@pytest.mark.parametrize("shape", [(7, 5), (1, 1), (1, 40), (30, 1, 33), (2, 3, 9, 2)])
@pytest.mark.parametrize("sigma", [1, None])
def test_odd_shapes_keep_their_shape_and_level(method, shape, sigma):
    image = np.random.default_rng(0).normal(-1000, 1, shape)
    result = pnp.denoiser("noise2self", method=method, steps=2, batch=2, channels=4, blocks=1)(image, sigma)
    assert result.shape == shape and np.isfinite(result).all()
    assert method == "paper" or np.abs(result + 1000).max() < 5  # the paper's network has to learn even the level


def test_a_constant_stays_and_a_mask_does_not_hide_the_noise():
    denoiser = pnp.denoiser("noise2self", **QUICK)
    assert (denoiser(np.full((9, 20, 30), 0.02, np.float32)) == np.float32(0.02)).all()
    truth = torch.nn.functional.pad(200 * balls(), (60, 60))
    assert gain(denoiser(exposed(truth)), exposed(truth), truth) > 5


def test_bad_settings_and_files_are_named(fitted, tmp_path):
    for options, message in (
        ({"method": "papers"}, "no method 'papers'"),
        ({"step": 3}, "no option 'step'"),
        ({"steps": 0}, "steps is 0"),
        ({"weights": "general"}, "ships no weights"),
    ):
        with pytest.raises(ValueError, match=message):
            pnp.denoiser("noise2self", **options)
    path = tmp_path / "model.safetensors"
    fitted.save(path)
    path.write_bytes(path.read_bytes().replace(b"first.bias", b"first.bian"))
    with pytest.raises(ValueError, match="is damaged"):
        pnp.denoiser("noise2self", weights=path)
