"""The fused Triton kernel in Triton's interpreter. On a GPU, test_insidenet.py runs the compiled one."""

import os

import pytest
import torch

from denoisers.insidenet import patches
from denoisers.insidenet.context import FEATURES
from denoisers.insidenet.layers import Level, removed
from denoisers.insidenet.model import GatedINSIDEnet, NonexpansiveINSIDEnet
from denoisers.insidenet.prior import WITHIN, Shrinkage

if torch.cuda.is_available():
    pytest.skip("the compiled kernel is tested", allow_module_level=True)
os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
gpu = pytest.importorskip("denoisers.insidenet.gpu")


@pytest.mark.parametrize("kind", [NonexpansiveINSIDEnet, GatedINSIDEnet, Shrinkage])
def test_it_gives_what_torch_does(kind):
    torch.manual_seed(0)
    image, guide = 3 * torch.randn(2, 2, 19, 14)
    level = Level(image.shape, patches.pad(image), torch.randn(2, 10, 7))
    if kind is Shrinkage:
        level = level._replace(guide=patches.pad(guide), features=torch.randn(2, 10, 7, FEATURES).exp())
    layers = (kind(WITHIN) if kind is Shrinkage else kind()).requires_grad_(False).layers()[0]
    result = gpu.removed(layers, *level[1:], patches.shares(19, "cpu"), patches.shares(14, "cpu"))
    torch.testing.assert_close(patches.fold(result, image.shape), removed(layers, level), atol=1e-4, rtol=0)
