import numpy as np
import pytest
import torch
from scipy import ndimage

from operators.grid import Grid
from pnp.config.simulation import PhantomOptions
from pnp.simulation.breast import Tissue, breast
from pnp.simulation.materials import coefficients, wavelength


def phantom(seed=0, **changes):
    return breast(PhantomOptions(**{"size": 96, "voxel_size": 1.6, "slices": 1} | changes), seed)


def test_water_has_its_tabulated_coefficients():
    water = coefficients("water", 50)
    assert wavelength(12.398) == pytest.approx(1e-7, rel=1e-4)
    assert water.absorption == pytest.approx(0.02269, rel=2e-3)  # NIST
    assert water.phase * wavelength(50) / (2 * np.pi) == pytest.approx(9.21e-8, rel=3e-3)  # 3.343e20 electrons / mm^3


def test_a_seed_gives_one_anatomy_on_every_grid_and_another_seed_another():
    coarse = Grid((1, 96, 96), 1.6)
    one, finer, other = (each.binned(coarse) for each in (phantom(), phantom(oversampling=4, slices=3), phantom(1)))
    assert torch.equal(phantom().volumes["phase"], phantom().volumes["phase"])
    assert (one.volumes["phase"] - finer.volumes["phase"]).abs().mean() < 0.05
    assert (one.volumes["phase"] - other.volumes["phase"]).abs().mean() > 0.5


@pytest.mark.parametrize("seed", range(4))
def test_tissues_have_their_coefficients_and_room_for_regions(seed):
    result = phantom(seed, slices=3)
    labels = result.labels.numpy()
    for name in ("fat", "gland", "skin"):
        values = result.volumes["absorption"][result.labels == Tissue[name.upper()]]
        assert values.mean() == pytest.approx(coefficients(name, 46).absorption, rel=2e-3)
        assert values.std() / values.mean() == pytest.approx(0.003, rel=0.3)
    assert ndimage.minimum_filter(labels == Tissue.GLAND, (1, 5, 5)).mean() > 0.02
    assert (labels[0] != labels[2]).mean() > 0.02
    assert not result.volumes["phase"][:, np.hypot(*np.ogrid[-95.5:96, -95.5:96]) > 92].any()


def test_lesions_have_their_size_and_contrast():
    result = phantom(lesions="1.02,1.1", lesion_diameter=10, anatomical_noise=0)
    inside = result.volumes["phase"][result.labels == Tissue.LESION] / coefficients("gland", 46).phase
    contrasts, voxels = inside.unique(return_counts=True)
    assert contrasts.tolist() == pytest.approx([1.02, 1.1])
    assert (voxels * 0.8**2).tolist() == pytest.approx([np.pi * 25] * 2, rel=0.05)
