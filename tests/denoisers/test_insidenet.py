import numpy as np
import pytest
import torch

import pnp
from denoisers.insidenet import layers, patches
from denoisers.insidenet.context import FACTS
from denoisers.insidenet.inspection import progression
from denoisers.insidenet.layers import Level, removed
from denoisers.insidenet.model import GatedINSIDEnet, NonexpansiveINSIDEnet
from denoisers.insidenet.prior import GuidedPrior

SHAPES = [(1, 1, 1), (1, 7, 5), (2, 2, 3), (2, 37, 70), (1, 32, 51)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def wild(kind):
    """Weights far from anything that training gives."""
    network = NonexpansiveINSIDEnet() if kind is GuidedPrior else kind()
    if kind is GuidedPrior:
        network.prior = GuidedPrior()
    network.requires_grad_(False)
    for name, parameter in network.named_parameters():
        parameter.normal_(-1 if "log_" in name else 0, 0.2 if "context" in name else 1.5)
    return network


def as_prior(network, guide, sigma, coupled=True):
    """The map of a volume, for this guide and some noise."""
    prior, random = network.as_prior(), torch.Generator().manual_seed(1)
    gradient, noise = sigma * torch.randn(2, *guide.shape, generator=random).to(guide.device)
    features = prior.features(guide, gradient, noise, sigma, sigma.expand(*sigma.shape[:-1], FACTS), coupled)
    denoise = prior.denoiser(1.0, coupled)
    return lambda volume: denoise(volume, sigma, guide, *features)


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


@pytest.mark.parametrize("kind", [NonexpansiveINSIDEnet, GatedINSIDEnet, GuidedPrior])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_fused_kernels_give_what_torch_does(kind, shape, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    network = wild(kind)
    image, guide, sigma = 10 + 3 * torch.randn(shape), torch.randn(shape), torch.full((shape[0], 1, 1), 0.7)
    uses = [lambda x: network.denoise(x, sigma.to(x.device))]
    uses += [lambda x: as_prior(network, guide.to(x.device), sigma.to(x.device))(x)] * (kind is not GatedINSIDEnet)
    for use in uses:
        network.cpu()
        expected = use(image.clone().requires_grad_())
        torch.testing.assert_close(use(image.to(device)).cpu(), expected.detach(), atol=5e-4, rtol=0)


@pytest.mark.parametrize("coupled", [False, True])
def test_the_prior_reaches_only_adjacent_slices_whatever_its_chunks(coupled, monkeypatch):
    prior, sigma = wild(GuidedPrior).prior, 0.5 + torch.rand(2, 6, 1, 1)
    image, *evidence = torch.randn(4, 2, 6, 37, 18)

    def denoised(part):
        features = prior.features(*(each[part] for each in (*evidence, sigma, sigma.expand(2, 6, 1, FACTS))), coupled)
        return prior.denoiser(1.0, coupled)(image[part], sigma[part], evidence[0][part], *features)

    whole = denoised(np.s_[:])
    monkeypatch.setattr(layers, "CPU_CHUNK", 1)
    part = denoised(np.s_[1, 2 - coupled : 4 + coupled])
    torch.testing.assert_close(part[int(coupled) :][:2], whole[1, 2:4], atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["general", "phase", NonexpansiveINSIDEnet, GuidedPrior])
@pytest.mark.parametrize(("shape", "sigma"), [((9, 13), 0.3), ((16, 16), 3.0)])
def test_no_two_images_are_moved_apart(weights, shape, sigma):
    network = pnp.denoiser("insidenet", weights=weights) if isinstance(weights, str) else wild(weights)
    assert 0.8 < pnp.largest_stretch(lambda x: network(x, sigma), shape, network.averagedness, steps=25) < 1.0001
    for slices in (1, 3):  # laid one below the other, as the search takes images
        one = as_prior(network, torch.randn(slices, *shape), sigma * (0.5 + torch.rand(slices, 1, 1)), slices > 1)

        def prior(pair, one=one):
            return torch.stack([one(each.reshape(-1, *shape)).flatten(0, 1) for each in pair])

        averagedness = network.as_prior().averagedness(slices > 1)
        assert 0.8 < pnp.largest_stretch(prior, (slices * shape[0], shape[1]), averagedness, steps=25) < 1.0001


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
