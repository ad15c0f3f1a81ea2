from functools import partial

import pytest
import torch

import pnp
from denoisers.insidenet import context, patches
from denoisers.insidenet.guided import Guided
from denoisers.insidenet.inspection import progression
from denoisers.insidenet.layers import Level, removed
from denoisers.insidenet.model import GatedINSIDEnet, NonexpansiveINSIDEnet

SHAPES = [(1, 1, 1), (1, 7, 5), (2, 2, 3), (2, 37, 70), (1, 32, 51)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def wild(kind):
    """Weights far from anything that training gives."""
    network = NonexpansiveINSIDEnet() if kind is Guided else kind()
    if kind is Guided:
        network.prior = Guided()
    network.requires_grad_(False)
    for name, parameter in network.named_parameters():
        parameter.normal_(-1 if "log_" in name else 0, 0.2 if "context" in name else 1.5)
    return network


@pytest.mark.parametrize("shape", SHAPES)
def test_the_patches_cover_every_pixel_equally(shape):
    image = torch.randn(shape)
    shares = patches.shares(shape[1], "cpu")[:, None, None] * patches.shares(shape[2], "cpu")[:, None]
    split = patches.split(patches.pad(image))
    torch.testing.assert_close((shares * split.square()).sum(), image.square().sum())
    torch.testing.assert_close(patches.fold(patches.add_up(shares * split), image.shape), image)
    torch.testing.assert_close(patches.means(patches.pad(image)), split.mean(3))


def test_the_gated_model_is_the_published_one():
    network = GatedINSIDEnet()
    assert sum(each.numel() for each in network.parameters()) == 166_400
    transforms, thresholds = network.transforms()[0].float(), network.thresholds()[0]
    torch.testing.assert_close(transforms @ transforms.mT, torch.eye(64).expand(10, 64, 64))
    image = 2 * torch.randn(1, 12, 10)
    split = patches.split(padded := patches.pad(image))
    values = 0.03 * (split - split.mean(3, keepdim=True))  # on the paper's scale
    for matrix, threshold in zip(transforms, 0.03 * thresholds, strict=True):
        coefficients = values @ matrix.T
        values = (coefficients * torch.sigmoid(100 * (coefficients.abs() - threshold))) @ matrix
    kept = (values - values.mean(3, keepdim=True)) / 0.03 + split.mean(3, keepdim=True)
    level = Level(image.shape, padded, torch.zeros(split.shape[:3]))
    expected = patches.fold(patches.add_up(kept), image.shape) / 16
    torch.testing.assert_close(image - removed(network.layers()[0], level), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", [NonexpansiveINSIDEnet, GatedINSIDEnet, Guided])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_fused_kernels_give_what_torch_does(kind, shape, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    network = wild(kind)
    image, guide, sigma = 10 + 3 * torch.randn(shape), torch.randn(shape), torch.full((shape[0], 1, 1), 0.7)
    for use in ("denoise", "denoise_as_prior"):
        given = [image, sigma, guide, image][: 2 if use == "denoise" else 4]
        expected = getattr(network.cpu(), use)(image.clone().requires_grad_(), *given[1:])
        result = getattr(network, use)(*(each.to(device) for each in given))
        torch.testing.assert_close(result.cpu(), expected.detach(), atol=5e-4, rtol=0)


@pytest.mark.parametrize("shape", [(1, 67, 45), (3, 50, 18)])
def test_the_prior_does_not_depend_on_its_bands_or_its_batch(shape, monkeypatch):
    network, (image, guide), sigma = wild(Guided), torch.randn(2, *shape), torch.ones(shape[0], 1, 1)
    alone = network.denoise_as_prior(image[:1], sigma[:1], guide[:1], image[:1])
    monkeypatch.setattr(context, "BLOCK", 1)
    torch.testing.assert_close(network.denoise_as_prior(image, sigma, guide, image)[:1], alone, atol=1e-4, rtol=0)


@pytest.mark.parametrize("weights", ["general", "phase", NonexpansiveINSIDEnet, Guided])
@pytest.mark.parametrize(("shape", "sigma"), [((9, 13), 0.3), ((16, 16), 3.0)])
def test_no_two_images_are_moved_apart(weights, shape, sigma):
    network = pnp.denoiser("insidenet", weights=weights) if isinstance(weights, str) else wild(weights)
    assert 0.8 < pnp.largest_stretch(lambda x: network(x, sigma), shape, network.averagedness, steps=25) < 1.0001
    level, (guide, source) = torch.full((2, 1, 1), sigma), torch.randn(2, 1, *shape).expand(2, 2, *shape)
    as_prior = partial(network.denoise_as_prior, sigma=level, guide=guide, source=source)
    assert 0.8 < pnp.largest_stretch(as_prior, shape, network.guidance.averagedness, steps=25) < 1.0001


def test_the_same_search_finds_two_that_the_gated_model_moves_apart():
    network = pnp.denoiser("insidenet-gated")
    assert pnp.largest_stretch(lambda x: network(x, 0.3), (9, 13), steps=25) > 1.05


def test_the_search_finds_a_linear_map_s_norm():
    gains = torch.linspace(-1.5, 0.5, 12).reshape(3, 4)
    assert pnp.largest_stretch(lambda x: gains * x, (3, 4)) == pytest.approx(1.5, rel=0.01)
    assert pnp.largest_stretch(lambda x: gains * x, (3, 4), averagedness=0.5) == pytest.approx(4, rel=0.01)


def test_changed_weights_take_effect():
    network, image = pnp.denoiser("insidenet"), torch.randn(20, 20)
    assert network(image, 1).std() < 0.5
    network.log_thresholds.data.fill_(-14)
    torch.testing.assert_close(network(image, 1), image, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["insidenet", "insidenet-gated"])
def test_the_progression_ends_at_the_result(name):
    network, image = pnp.denoiser(name), torch.randn(24, 30)
    images = progression(network, image, 1.0)
    torch.testing.assert_close(images[-1, -1], network(image, 1.0), atol=1e-4, rtol=0)
    assert image.std() > images[0, 0].std() > images[0, -1].std()
