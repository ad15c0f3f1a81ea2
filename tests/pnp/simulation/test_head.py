import numpy as np
import pytest
import torch

import pnp
from pnp.simulation.head import BRAIN, UNIFORM, WATER


def test_the_head_has_air_tissue_and_bone_and_a_uniform_ball():
    grid = pnp.Grid((1, 256, 256), 1.0)
    units = 1000 * (pnp.head(grid)[0] / WATER - 1)
    inside = units[60:200, 90:166]
    assert (inside < -900).any() and (inside > 1100).any() and 0 < inside.median() < 60
    ball = np.hypot(grid.coordinates(1)[:, None] - UNIFORM[0][1], grid.coordinates(2)) < UNIFORM[1]
    np.testing.assert_allclose(units[ball], BRAIN, atol=0.01)


def test_a_seed_gives_one_head_on_every_grid():
    grid = pnp.Grid((6, 64, 64), 4.0)
    torch.testing.assert_close(pnp.head(grid.slab(2, 3), 5), pnp.head(grid, 5)[2:3], rtol=0, atol=1e-5)
    assert not torch.equal(pnp.head(grid, 5), pnp.head(grid, 6))


def test_fdk_of_the_scan_gives_the_head_back():
    scan = pnp.head_scan(scale=8, rows=12)
    volume, truth = pnp.fbp(pnp.Absorption(scan.geometry, scan.grid), -scan.transmission.log()), pnp.head(scan.grid)
    assert volume[:, 32:38, 29:35].mean() == pytest.approx(float(truth[:, 32:38, 29:35].mean()), rel=0.02)
    assert np.corrcoef(volume.flatten(), truth.flatten())[0, 1] > 0.97
    assert scan.beam[0, 0] < 0.25 and scan.beam.max() > 0.99
