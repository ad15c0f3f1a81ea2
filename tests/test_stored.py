"""What each release stored opens whole. The release itself wrote these files, by fixtures/write.py."""

import json
import tarfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from safetensors.numpy import load_file

import pnp
from denoisers.insidenet.migration import renamed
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


@each("*.checkpoint")
def test_training_goes_on_from_a_checkpoint(release, name):
    before = load_file(name)
    first, second = pnp.train(pnp.Training(**release.settings[name]), checkpoint=name).history
    assert (list(first), second.step) == (release.arrays[f"{name}/history"].tolist(), 2)
    after = load_file(name)
    now = renamed({key[4:]: value for key, value in before.items() if key.startswith("now/")})
    for key, value in now.items():  # a step that early is small
        np.testing.assert_allclose(after[f"now/{key}"], value, atol=5e-3, err_msg=key)

    def continued(old, new):
        """Whether Adam's two averages went on from the stored ones, with one gradient."""
        if after[f"{new}/exp_avg"].shape != before[f"{old}/exp_avg"].shape:
            return False
        gradient = (after[f"{new}/exp_avg"] - 0.9 * before[f"{old}/exp_avg"]) / 0.1
        expected = 0.98 * before[f"{old}/exp_avg_sq"] + 0.02 * gradient**2
        return np.allclose(after[f"{new}/exp_avg_sq"], expected, 1e-3, 1e-20)

    olds = [key.partition("/")[0] for key in before if key.endswith("/step")]  # numbers, where now there are names
    news = [key.partition("/")[0] for key in after if key.endswith("/step") and after[key] == 2]
    assert len(news) == len(olds) and all(any(continued(old, new) for new in news) for old in olds)
