import pytest
import safetensors.torch
import torch

import pnp
from denoisers.network import FORMAT_VERSION, SHIPPED, read_tensors, write_tensors


@pytest.mark.parametrize("name", ["insidenet", "insidenet-gated", "unet"])
@pytest.mark.parametrize("weights", ["general", "phase", "absorption"])
def test_shipped_weights_are_small_and_were_made_by_their_config(name, weights, request):
    assert (SHIPPED / f"{name}-{weights}.safetensors").stat().st_size < 2e6
    config = pnp.Training.load(request.config.rootpath / "configs" / f"train-{name}-{weights}.toml")
    assert pnp.Training(**pnp.denoiser(name, weights=weights).recipe) == config


def test_weights_of_version_one_open():
    tensors, header = read_tensors(SHIPPED / "insidenet-phase.safetensors")
    network = pnp.denoiser("insidenet", weights="phase")
    assert header["format_version"] == 1
    own = {key: value for key, value in network.state_dict().items() if not key.startswith("prior.")}
    assert tensors.keys() - own.keys() == {"log_guide_scales", "log_prior_extras"}  # which go into the prior
    torch.testing.assert_close(own, {key: tensors[key] for key in own}, rtol=0, atol=0)
    torch.testing.assert_close(network.prior.within.generators, tensors["generators"], rtol=0, atol=0)


def test_the_unet_has_the_papers_size():
    assert sum(each.numel() for each in pnp.denoiser("unet").parameters()) == pytest.approx(269_176, rel=0.005)


def test_saved_weights_come_back_and_leave_the_random_state_alone(tmp_path):
    network, image = pnp.denoiser("unet", weights="phase"), torch.randn(12, 12)
    network.save(tmp_path / "mine.safetensors")
    state = torch.get_rng_state()
    assert torch.equal(pnp.denoiser("unet", weights=tmp_path / "mine.safetensors")(image, 1), network(image, 1))
    assert torch.equal(torch.get_rng_state(), state)


def test_bad_weights_are_refused_by_name(tmp_path):
    good = SHIPPED / "unet-general.safetensors"
    tensors, header = read_tensors(good)
    torch.save(tensors, tmp_path / "pickle")
    (tmp_path / "cut").write_bytes(good.read_bytes()[:5000])
    write_tensors(tmp_path / "nan", tensors | {"last.bias": torch.tensor([torch.nan])}, header)
    write_tensors(tmp_path / "short", {"last.bias": tensors["last.bias"]}, header)
    safetensors.torch.save_file(tensors, tmp_path / "newer", {"format_version": str(FORMAT_VERSION + 1)})
    causes = {"pickle": "not a safetensors", "cut": "not a safetensors", "nan": "damaged", "short": "damaged"}
    for name, cause in (causes | {"newer": f"format version {FORMAT_VERSION + 1}", "missing": "general"}).items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            pnp.denoiser("unet", weights=tmp_path / name)
    with pytest.raises(ValueError, match="for 'unet', not for 'insidenet'"):
        pnp.denoiser("insidenet", weights=good)
