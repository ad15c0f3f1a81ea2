import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

import pnp
from pnp.preprocess import prepare
from pnp.preprocess.steps.denoising import pre_denoiser

QUICK = {"method": "fbp", "noise2self_steps": 80, "noise2self_batch": 4}
DISCS = ((0, 0, 26, 0.02), (10, 5, 6, 0.02), (-9, -10, 3, -0.015))  # x, y, radius, attenuation
ANGLES = np.random.default_rng(0).permutation(np.linspace(0, np.pi, 120, endpoint=False))  # not in order


@cache
def rods(photons, rows=8):
    """A scan with uneven pixel gains, and the FBP of its noise-free line integrals."""
    random, u, angle = np.random.default_rng(1), np.arange(64) - 31.5, ANGLES[:, None, None]
    chords = sum(
        2 * value * np.sqrt(np.maximum(radius**2 - (u - x * np.cos(angle) - y * np.sin(angle)) ** 2, 0))
        for x, y, radius, value in DISCS
    ).repeat(rows, 1)
    flat = photons * random.uniform(0.8, 1.2, (rows, 64))
    scan = pnp.Scan(projections=random.poisson(flat * np.exp(-chords)), flats=flat, angles=ANGLES, center=31.5)
    return scan, pnp.fbp(pnp.Absorption(pnp.parallel_beam(angles=ANGLES, detector_shape=(rows, 64))), chords)


def run(scan, **settings):
    return pnp.reconstruct(scan, pnp.Config(**QUICK | settings))


def gain(photons, **settings):
    scan, truth = rods(photons)
    return pnp.metrics.psnr(run(scan, **settings).volume, truth) - pnp.metrics.psnr(run(scan).volume, truth)


@pytest.mark.parametrize(
    ("photons", "settings", "least"),
    [
        (200, {"pre": "noise2self"}, 7),
        (300_000, {"pre": "noise2self"}, 0),
        (200, {"pre": "tv"}, 4),
        (200, {"post": "noise2inverse", "noise2inverse_steps": 8}, 7),
        (200, {"pre": "noise2self", "post": "noise2inverse", "noise2inverse_steps": 4}, 7),
        (200, {"pre": "noise2self", "method": "admm", "denoiser": "tv", "iterations": 8}, 7),
        (
            200,
            {"method": "admm", "denoiser": "tv", "iterations": 5, "post": "noise2inverse", "noise2inverse_steps": 4},
            7,
        ),
    ],
)
def test_the_volume_improves(photons, settings, least):
    assert gain(photons, **settings) > least


@pytest.mark.parametrize("photons", [20_000, 300_000])
def test_a_coarse_bright_scan_is_not_made_worse(photons):
    head = pnp.head_scan(scale=16, rows=8, seed=2)  # every shaded pixel holds detail that looks like noise
    A, beam = pnp.Absorption(head.geometry, head.grid), photons * head.beam
    noisy = torch.poisson(beam * head.transmission, torch.Generator().manual_seed(0)) / beam
    denoised = pnp.denoiser("noise2self", batch=4).fitted(noisy, beam).predict(noisy, beam)
    truth, before, after = (pnp.fbp(A, -each.log()) for each in (head.transmission, noisy, denoised))
    assert pnp.metrics.psnr(after, truth) > pnp.metrics.psnr(before, truth) - 0.05
    assert pnp.metrics.psnr(denoised, head.transmission) > pnp.metrics.psnr(noisy, head.transmission)


def test_a_uniform_region_keeps_its_mean_at_a_low_dose():
    scan, truth = rods(60, 48)
    y, x = np.ogrid[-31.5:32, -31.5:32]
    region = (np.hypot(x, y) < 21) & (np.hypot(x - 10, y - 5) > 11) & (np.hypot(x + 9, y + 10) > 8)
    volume = run(scan, pre="noise2self", correct_drift=False).volume
    assert volume[:, region].mean() == pytest.approx(truth[:, region].mean(), rel=0.005)


def test_a_saved_model_and_a_range_of_slices_give_the_same_volume(tmp_path):
    scan, path = rods(200, 70)[0], tmp_path / "model.safetensors"
    whole = run(scan, pre="noise2self", noise2self_steps=10, save_pre_weights=path)
    part = run(scan, pre="noise2self", pre_weights=path, slices="31:34")
    np.testing.assert_allclose(part.volume, whole.volume[31:34], atol=2e-6)
    assert "save_pre_weights" not in whole.config.model_dump_json()
    with pytest.raises(ValueError, match="exists; remove it"):
        run(scan, pre="noise2self", save_pre_weights=path)


def test_every_slice_gains_despite_dead_pixels_and_rows():
    scan, truth = rods(200)
    flats, counts = scan.flats.copy(), scan.projections.astype(np.float32)
    flats[:, 2, 20] = flats[:, 5] = counts[:, 2, 20] = counts[:, 5] = 0
    counts[7, 3, 40] = np.nan
    plain, denoised = (run(replace(scan, projections=counts, flats=flats), pre=pre) for pre in (None, "noise2self"))
    for before, after, true in zip(plain.volume, denoised.volume, truth, strict=True):
        assert pnp.metrics.psnr(after, true) > pnp.metrics.psnr(before, true) + 1


@pytest.mark.parametrize("signal", ["phase", "absorption"])
def test_stepping_frames_are_denoised_before_retrieval(signal):
    settings = {"size": 64, "voxel_size": 0.6, "slices": 6, "views": 90, "steps": 4, "photons": 2000}
    noisy, clean = (pnp.simulate(pnp.Simulation(**settings, noise=noise)).scan for noise in (True, False))
    truth, plain, denoised = (
        run(scan, signal=signal, center=31.5, pre=pre).volume
        for scan, pre in ((clean, None), (noisy, None), (noisy, "noise2self"))
    )
    assert pnp.metrics.psnr(denoised, truth) > pnp.metrics.psnr(plain, truth) + 2


def test_the_neutron_detectors_blur_widens_the_blind_spot(measured):
    scan = pnp.read_scan(measured / "neutron-stack")
    even, odd = (
        pnp.Scan(projections=scan.projections[views], flats=scan.flats, darks=scan.darks, angles=angles[views])
        for angles in [np.linspace(0, 2 * np.pi, 376)]
        for views in (np.s_[::2], np.s_[1::2])
    )
    crop = {"center": 399.1, "crop_rows": "8:20", "crop_columns": "300:500", "slices": "5:7"}
    result, plain, other = run(even, pre="noise2self", **crop), run(even, **crop), run(odd, **crop)
    assert re.search("blind spot is [579] x [579]", " ".join(result.notes))
    assert np.std(result.volume - other.volume) < 0.8 * np.std(plain.volume - other.volume)


def test_weights_without_a_denoiser_are_refused():
    with pytest.raises(ValueError, match="add --pre"):
        pnp.Config.load(pre_weights="model.safetensors")


def test_the_weights_stay_those_of_the_raw_counts():
    config = pnp.Config(**QUICK | {"pre": "noise2self", "noise2self_steps": 5})
    raw, denoised = (prepare(rods(200)[0], each).weights for each in (pnp.Config(), config))
    np.testing.assert_allclose(denoised.mean(0), raw.mean(0), rtol=0.1)


def test_the_papers_config_is_its_recipe():
    config = pnp.Config.load(Path(__file__).parents[3] / "configs" / "noise2self-paper.toml")
    recipe = pre_denoiser(config).recipe
    assert (recipe.learning_rate, recipe.momentum) == (2e-4, 0.5)
    assert recipe.plan(torch.Size([680, 768, 1024])) == (100 * 680 // 8, (768, 1024))
