import numpy as np
import pytest
import torch
from skimage.io import imsave

import pnp
from pnp.cli import main
from pnp.training import fixed_point
from pnp.training.pairs import fine_source

TINY = {"images": 6, "crop": 16, "batch": 2, "steps": 6, "check_every": 2}


class Killed(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"denoiser": "unet"}, {"denoiser": "insidenet-gated", "start": "paper"}])
def test_a_resumed_run_equals_an_unbroken_one(more, tmp_path):
    settings, checkpoint = pnp.Training(**TINY | more), tmp_path / "run.checkpoint"

    def kill(check):
        if check.step == 4:
            raise Killed

    with pytest.raises(Killed):
        pnp.train(settings, checkpoint=checkpoint, callback=kill)
    with pytest.raises(ValueError, match="not a checkpoint of a run with these settings"):
        pnp.train(settings.model_copy(update={"seed": 1}), checkpoint=checkpoint)
    seen = []
    resumed, whole = pnp.train(settings, checkpoint=checkpoint, callback=seen.append), pnp.train(settings)
    assert [check.step for check in seen] == [6] and resumed.history == whole.history
    torch.testing.assert_close(resumed.network.state_dict(), whole.network.state_dict(), rtol=0, atol=0)


def test_it_stops_early_and_keeps_the_best():
    settings = pnp.Training(**TINY | {"start": "general", "steps": 40, "patience": 2, "learning_rate": 1})
    trained = pnp.train(settings)
    losses = [check.validation for check in trained.history]
    assert len(losses) < 20 and min(losses) == losses[-3]


@pytest.mark.slow
def test_a_prior_learns_inside_the_solver_and_leaves_the_denoiser_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(fixed_point, "SOLVES", 3)
    monkeypatch.setattr(fixed_point, "VALIDATION_PROBLEMS", 4)
    settings = {"through_solver": True, "crop": 32, "batch": 1, "steps": 30, "check_every": 15, "learning_rate": 0.004}
    trained = pnp.train(pnp.Training(**TINY | settings))
    untrained = pnp.train(pnp.Training(**TINY | settings | {"steps": 1}))
    assert min(check.validation for check in trained.history) < untrained.history[0].validation - 0.1
    trained.network.save(tmp_path / "mine.safetensors")
    mine = pnp.denoiser("insidenet", weights=tmp_path / "mine.safetensors")
    assert torch.equal(mine.prior.within.log_mixing, trained.network.prior.within.log_mixing)
    assert torch.equal(mine.generators, pnp.denoiser("insidenet").generators)


def test_fine_tuning_the_denoiser_keeps_the_prior(tmp_path):
    pnp.train(pnp.Training(**TINY | {"start": "general", "steps": 1})).network.save(tmp_path / "mine.safetensors")
    mine, general = pnp.denoiser("insidenet", weights=tmp_path / "mine.safetensors"), pnp.denoiser("insidenet")
    torch.testing.assert_close(mine.prior.state_dict(), general.prior.state_dict(), rtol=0, atol=0)
    assert not torch.equal(mine.generators, general.generators)


def test_a_denoiser_trained_from_scratch_is_its_own_prior():
    network = pnp.train(pnp.Training(**TINY | {"steps": 1})).network
    assert torch.equal(network.as_prior().within.generators, network.generators)


def test_real_pictures_are_mixed_in_and_some_are_held_out(tmp_path):
    for number in range(12):
        imsave(tmp_path / f"{number:02}.png", np.full((40, 30), 10 * number, np.uint8), check_contrast=False)
    training, validation = fine_source(pnp.Training(**TINY, pictures=tmp_path))
    torch.manual_seed(0)
    seen = [
        {round(float(each.mean())) for _ in range(60) if (each := draw(1)).std() < 1e-3}
        for draw in (training, validation)
    ]
    assert seen[1] == {0, 100} and len(seen[0]) > 5 and not seen[0] & seen[1]


def test_breast_pairs_train():
    simulation = {"size": 32, "slices": 1, "views": 48, "voxel_size": 2, "visibility": 0.02}
    history = pnp.train(pnp.Training(**TINY | {"data": "phase", "images": 1, "simulation": simulation})).history
    assert history[-1].validation < 0


def test_the_command_learns_from_a_users_pairs(tmp_path, capsys):
    random = np.random.default_rng(0)
    clean = np.kron(random.random((2, 4, 4)), np.ones((12, 12)))
    noisy = clean + 0.1 * random.standard_normal(clean.shape)
    np.save(tmp_path / "clean.npy", clean)
    np.save(tmp_path / "noisy.npy", noisy)
    output = tmp_path / "mine.safetensors"
    command = (
        f"train -o {output} --noisy {tmp_path}/noisy.npy --steps 30 --crop 24 --batch 2 --denoiser insidenet-gated"
    )
    for clean_flag, status in (("", 1), (f"--clean {tmp_path}/clean.npy", 0)):
        with pytest.raises(SystemExit) as ended:
            main(f"{command} {clean_flag}".split())
        assert ended.value.code == status
    assert "both noisy and clean" in capsys.readouterr().err
    assert {path.name for path in tmp_path.glob("mine*")} == {"mine.safetensors", "mine-loss.png"}
    assert np.std(pnp.denoiser("insidenet-gated", weights=output)(noisy, 0.1) - clean) < 0.06
