import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle
from torch.nn.functional import avg_pool2d

import pnp

IMAGES = np.random.default_rng(0).standard_normal((2, 9, 11), np.float32)


def in_place(image, sigma):
    image *= sigma
    return image


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, sigma: x.clamp(-sigma, sigma), lambda x: x.clip(-0.5, 0.5)),
        (lambda x, sigma: avg_pool2d(x, 3, 1, 1), lambda x: ndimage.uniform_filter(x, 3, mode="constant")),
        (ndimage.gaussian_filter, lambda x: ndimage.gaussian_filter(x, 0.5)),
        (denoise_tv_chambolle, lambda x: denoise_tv_chambolle(x, 0.5)),
        (in_place, lambda x: x / 2),
    ],
)
def test_functions_for_torch_and_for_numpy(function, expected):
    given = IMAGES.copy()
    np.testing.assert_allclose(pnp.as_denoiser(function)(given, 0.5), [*map(expected, IMAGES)], atol=1e-6)
    np.testing.assert_array_equal(given, IMAGES)


def test_a_module_gets_a_batch_keeps_its_gradients_and_declares_itself():
    class Shrink(torch.nn.Module):
        averagedness, halo = 0.5, 0

        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.tensor(1.0))

        def forward(self, x, sigma):
            assert x.shape == (2, 1, 9, 11) and sigma.shape == (2, 1, 1, 1)
            return self.gain * x / (1 + sigma)

    denoiser = pnp.as_denoiser(Shrink())
    denoiser(torch.from_numpy(IMAGES), torch.tensor([1.0, 3.0])).sum().backward()
    assert float(next(denoiser.parameters()).grad) == pytest.approx(IMAGES[0].sum() / 2 + IMAGES[1].sum() / 4, rel=1e-4)
    assert (denoiser.averagedness, denoiser.halo) == (0.5, 0) and pnp.as_denoiser(denoiser) is denoiser


def test_a_function_promises_nothing_and_its_faults_show():
    assert pnp.as_denoiser(in_place).averagedness is None and pnp.as_denoiser(in_place).halo is None
    with pytest.raises(ValueError, match=r"\(9, 11\), not shape \(11, 9\)"):
        pnp.as_denoiser(lambda x, sigma: x.T)(IMAGES, 1)
    with pytest.raises(ZeroDivisionError):
        pnp.as_denoiser(lambda x, sigma: 1 / 0)(IMAGES, 1)


def test_an_installed_package_registers_through_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "halving.py").write_text("def make():\n    return lambda x, sigma: x / 2\n")
    (info := tmp_path / "halving-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: halving\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pnp.denoisers]\nhalf = halving:make\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "half" in pnp.denoiser_names()
    np.testing.assert_array_equal(pnp.as_denoiser("half")(IMAGES, 1), IMAGES / 2)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"no denoiser 'bm3'; choose from .*bm3d"):
        pnp.denoiser("bm3")
    with pytest.raises(ValueError, match=r"'tv'.*'weights'"):
        pnp.denoiser("tv", weights="phase")
    with pytest.raises(ValueError, match="got a float"):
        pnp.as_denoiser(0.1)
