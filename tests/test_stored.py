"""What each release stored opens whole. The release itself wrote these files, by fixtures/write.py."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file
from torch.optim.optimizer import register_optimizer_step_pre_hook

import pnp
from pnp.cli import main

ARCHIVES = {path.name.removesuffix(".tar.xz"): path for path in Path(__file__).with_name("fixtures").glob("*.tar.xz")}


def each(*patterns):
    """Run a test on every release's files of these names."""
    found = []
    for version, archive in sorted(ARCHIVES.items()):
        with tarfile.open(archive) as packed:
            found += [(version, name) for name in packed.getnames() if any(map(Path(name).match, patterns))]
    assert found
    return pytest.mark.parametrize(("release", "name"), found, indirect=["release"])


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """Its files are in the working folder."""
    with tarfile.open(ARCHIVES[request.param]) as packed:
        for member in packed:
            (tmp_path / member.name).write_bytes(packed.extractfile(member).read())
    monkeypatch.chdir(tmp_path)
    return SimpleNamespace(arrays=dict(np.load("expected.npz")), settings=json.loads(Path("expected.json").read_text()))


@each("volume*")
def test_a_volume_keeps_its_values_and_voxels(release, name):
    with pytest.raises(SystemExit, match="0"):
        main(f"denoise {name} -o same.h5 --denoiser tv --sigma 0".split())
    with h5py.File("same.h5") as file:
        np.testing.assert_array_equal(file["volume"], release.arrays["volume"])
        facts = dict(file["volume"].attrs)
    if name != "volume.npy":
        np.testing.assert_allclose(facts["voxel_size"], release.arrays["voxel_size"], rtol=1e-6)
        assert (facts["units"], facts["length_unit"]) == ("1/mm", "mm")


@each("*.toml", "volume*.h5", "volume*.tif")
def test_a_config_keeps_every_setting(release, name):
    loaded = (pnp.Simulation if name == "simulation.toml" else pnp.Config).load(name).model_dump(mode="json")
    assert {key: loaded[key] for key in release.settings[name]} == release.settings[name]


@each("volume.h5")
def test_a_volume_repeats_its_run(release, name):
    config, stored = pnp.Config.load(name), release.arrays["volume"]
    volume = pnp.reconstruct(pnp.read_scan("scan-absorption.h5", config), config).volume
    assert np.linalg.norm(volume - stored) < 0.02 * np.linalg.norm(stored)


@each("scan-*")
def test_a_simulated_scan_keeps_every_field(release, name):
    scan = pnp.read_scan(name)
    fields = {key.partition("/")[2]: value for key, value in release.arrays.items() if key.startswith(name)}
    assert list(scan.notes) == list(fields.pop("notes"))
    assert {"projections", "flats", "angles", "pixel_size"} <= fields.keys()
    for field, value in fields.items():
        np.testing.assert_allclose(np.asarray(getattr(scan, field)), value, rtol=1e-12, strict=True, err_msg=field)


@each("insidenet*.safetensors", "unet.safetensors")
def test_weights_denoise_as_they_did(release, name):
    network = pnp.denoiser(Path(name).stem.removesuffix("-prior"), weights=name)
    image, expected = release.arrays["image"], release.arrays[name]
    assert np.abs(network(image, 0.1) - expected).max() < 0.003 * np.std(expected - image)
    assert network.recipe["crop"] == 16


@each("noise2self-*")
def test_a_model_of_projections_denoises_as_it_did(release, name):
    views, expected = release.arrays["views"], release.arrays[name]
    assert np.std(pnp.denoiser("noise2self", weights=name)(views) - expected) < 0.02 * np.std(views - expected)


@each("insidenet.safetensors", "insidenet-prior.safetensors")
def test_insidenet_weights_still_serve_as_a_prior(release, name):
    geometry = pnp.parallel_beam(angles=np.linspace(0, np.pi, 60, endpoint=False), detector_shape=(1, 48))
    A, (y, x) = pnp.Absorption(geometry), np.mgrid[-24:24, -24:24]
    truth = 0.02 * (np.hypot(x, y) < 18)[None] + 0.02 * (np.hypot(x - 5, y + 4) < 6)
    data = A(truth) + 0.05 * np.random.default_rng(0).standard_normal(geometry.shape)
    solved = pnp.admm(A, data, pnp.denoiser("insidenet", weights=name)).volume
    assert pnp.metrics.psnr(solved, truth) > pnp.metrics.psnr(pnp.fbp(A, data), truth) + 3


@pytest.mark.slow
@each("*.checkpoint")
def test_training_goes_on_from_a_checkpoint(release, name):
    stored, resumed = load_file(name), []

    def before_the_step(optimiser, *_):
        for value, state in optimiser.state.items():
            resumed.append([each.detach().numpy().copy() for each in (value, state["exp_avg"], state["exp_avg_sq"])])
            assert state["step"] == 1

    with register_optimizer_step_pre_hook(before_the_step):
        first, second = pnp.train(pnp.Training(**release.settings[name]), checkpoint=name).history
    assert (list(first), second.step) == (release.arrays[f"{name}/history"].tolist(), 2)
    weights = [value for key, value in stored.items() if key.startswith("now/")]
    moments = [(value, stored[f"{key}_sq"]) for key, value in stored.items() if key.endswith("/exp_avg")]
    assert len(resumed) == len(moments)
    for mean, square in moments:  # each of Adam's averages is back, on stored weights of its shape
        value, _, found = next(each for each in resumed if np.array_equal(each[1], mean))
        assert np.array_equal(found, square) and value.shape == mean.shape
        assert any(np.array_equal(value, each) for each in weights)
