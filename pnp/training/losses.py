"""What a prior is trained for: a small error, faint features kept, and none invented."""

import torch
from torch.nn.functional import avg_pool2d, max_pool2d

from pnp.training.problems import Exercise
from pnp.training.scans import radius

# The error alone would erase whatever is rare and faint, and would not mind a rare speck. So in dB:
ERASED = 16.0  # for all of the inserts' contrast, up to the share that is wanted
INVENTED = 8.0  # for specks as large as the noise of FBP with a Hann window, from the share that is allowed
WANTED, ALLOWED = 0.75, 0.15
NEGLIGIBLE = 0.03  # of the power of that noise: an error below this is not worth a faint feature


def trust_loss(exercise: Exercise, volume: torch.Tensor) -> torch.Tensor:
    truth, inserts, noise = (each.to(volume.device) for each in (exercise.scan.truth, exercise.inserts, exercise.noise))
    seen, level = radius(truth.shape[-1]) < 1, noise.square().mean()
    error = (volume - truth) * seen
    loss = 10 * (error.square().mean() / level + NEGLIGIBLE).log10()

    pattern = _detail(inserts, 15)
    kept = 1 + (error * pattern).sum() / (inserts * pattern).sum().clamp(min=1e-30)
    loss = loss + ERASED * exercise.visible * (WANTED - kept).clamp(0, 1)

    detail, real, of_noise = (_detail(each, 7) / level.sqrt() for each in (volume, truth, noise))
    real = max_pool2d(real.abs(), 5, 1, 2)
    quiet = (real < 1) & seen & (truth > 0.1 * truth.mean())
    if quiet.sum() > 0.03 * quiet.numel():
        specks = [torch.linalg.vector_norm(each[quiet], 8) for each in ((detail.abs() - real).relu() + 1e-3, of_noise)]
        share = specks[0] / specks[1] * (2**0.5 if exercise.coupled else 1)  # adjacent slices halve the noise's power
        loss = loss + INVENTED * (share - ALLOWED).clamp(0, 1)
    return loss


def _detail(images: torch.Tensor, size: int) -> torch.Tensor:
    return images - avg_pool2d(images, size, 1, size // 2, count_include_pad=False)
