import pytest
import torch

import pnp
from denoisers import unet


@pytest.mark.parametrize("shape", [(1, 203, 21), (3, 70, 9)])
def test_bands_of_rows_give_what_the_whole_image_does(shape, monkeypatch):
    network, images = pnp.denoiser("unet"), torch.randn(shape, generator=torch.Generator().manual_seed(0))
    whole = network(images, 1)
    monkeypatch.setattr(unet, "CPU_CHUNK", 1)
    torch.testing.assert_close(network(images, 1), whole, rtol=0, atol=1e-5)
