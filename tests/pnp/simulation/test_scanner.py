from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

import pnp
from pnp.cli import main
from pnp.simulation.breast import Phantom
from pnp.simulation.pairs import breast_pairs
from pnp.simulation.scanner import Scanner

TINY = {"size": 48, "voxel_size": 3.2, "slices": 2, "views": 24}
CONFIGS = Path(__file__).parents[3] / "configs"


def test_counts_follow_the_stepping_model_for_a_gaussian_blob():
    scanner = Scanner(pnp.Simulation(size=64, voxel_size=0.5, slices=1, views=3, noise=False), 0)
    grid = pnp.Grid((1, 256, 256), (0.5, 0.125, 0.125))
    blob = torch.tensor(np.exp(-(grid.coordinates(1)[:, None] ** 2 + grid.coordinates(2) ** 2) / 32)[None]).float()
    volumes = {"absorption": 0.02 * blob, "phase": 100 * blob, "dark-field": 0.05 * blob}
    counts = scanner.counts(Phantom(grid, volumes, blob))

    across = scanner.geometry.column_positions()
    integral = np.sqrt(32 * np.pi) * np.exp(-(across**2) / 32)
    shift = 1.23984e-6 / 46 * 730 / 0.0042 * 100 * integral * -across / 16
    curve = np.cos(2 * np.pi * np.arange(5)[:, None, None] / 5 + scanner.phase.numpy() - shift)
    expected = np.exp(-0.02 * integral) * (1 + scanner.visibility.numpy() * np.exp(-0.05 * integral) * curve)
    np.testing.assert_allclose((counts / scanner.intensity)[1], expected, atol=1e-3)


def test_noise_is_poisson_and_seeded():
    clean, noisy, again = (
        pnp.simulate(pnp.Simulation(**TINY, noise=noise), 5).scan.projections for noise in (False, True, True)
    )
    np.testing.assert_array_equal(noisy, again)
    np.testing.assert_array_equal(noisy, noisy.round())
    assert np.mean((noisy - clean) ** 2 / clean) == pytest.approx(1, abs=0.05)


def test_the_papers_config_is_its_scanner():
    scanner = Scanner(pnp.Simulation.load(CONFIGS / "simulate-insidenet.toml"), 0)
    assert scanner.sensitivity == pytest.approx(4.685e-3, rel=1e-3)
    assert scanner.geometry.magnification == pytest.approx(177 / 103)
    assert (scanner.geometry.views, scanner.grid.shape) == (600, (44, 1536, 1536))


def test_pairs_hold_the_truth_and_its_noisy_fbp():
    settings = pnp.Simulation(size=96, voxel_size=1.6, slices=2, views=150, pitch=0.001)
    pairs = breast_pairs(settings, 1)
    fat = pairs["labels"] == 1
    for noisy, truth in (pairs["phase"], pairs["absorption"]):
        assert noisy.shape == truth.shape == (2, 96, 96)
        assert abs(noisy[fat].median() / truth[fat].median() - 1) < 0.01
        assert noisy[fat].std() > truth[fat].std()


@pytest.mark.parametrize(
    ("scan", "beam", "steps"),
    [("stepping", "parallel", (5,)), ("one-shot", "parallel", (1,)), ("absorption", "cone", ())],
)
def test_the_command_writes_a_scan_that_reads_back_and_its_truth(tmp_path, scan, beam, steps):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (TINY | {"scan": scan, "beam": beam}).items()]
    with pytest.raises(SystemExit) as stop:
        main(["simulate", "-o", str(tmp_path / "scan.h5"), "--seed", "2", *flags])
    assert stop.value.code == 0
    expected, found = pnp.simulate(pnp.Simulation(**TINY, scan=scan, beam=beam), 2), pnp.read_scan(tmp_path / "scan.h5")
    assert found.projections.shape[1:-2] == steps
    np.testing.assert_array_equal(found.projections[:], expected.scan.projections)
    assert (found.source_to_axis, found.sensitivity) == (expected.scan.source_to_axis, expected.scan.sensitivity)
    with h5py.File(tmp_path / "scan-truth-absorption.h5") as file:
        np.testing.assert_array_equal(file["volume"], expected.truth.volumes["absorption"])
    assert (tmp_path / "scan-truth-phase.h5").exists() == bool(steps)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "scan-truth-phase.h5 exists"),
        (["--size=4096", "--slices=4096"], "limit"),
        (["--lesions=1.1", "--lesion-diameter=50"], "lesion_diameter"),
        (["--beam=cone", "--source-to-axis=100"], "source_to_axis"),
    ],
)
def test_the_command_refuses_before_any_work(tmp_path, capsys, flags, message):
    (tmp_path / "scan-truth-phase.h5").write_text("mine")
    with pytest.raises(SystemExit):
        main(["simulate", "-o", str(tmp_path / "scan.h5"), *flags])
    assert message in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
