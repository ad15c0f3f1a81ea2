"""What a prior is trained for: a small error, faint features kept, and none invented."""

import torch
from torch.nn.functional import avg_pool2d, max_pool2d

from pnp.training.problems import Exercise
from pnp.training.scans import radius

# The error alone would erase whatever is rare and faint, and would not mind a rare speck. So in dB:
ERASED = 4.0  # for all of the inserts' contrast, up to the share that is wanted
INVENTED = 4.0  # for specks as large as the noise of FBP with a Hann window, from the share that is allowed
WANTED, ALLOWED = 0.7, 0.2


def trust_loss(exercise: Exercise, volume: torch.Tensor) -> torch.Tensor:
    truth, inserts, noise = (each.to(volume.device) for each in (exercise.scan.truth, exercise.inserts, exercise.noise))
    seen, level = radius(truth.shape[-1]) < 1, noise.square().mean()
    error = (volume - truth) * seen
    loss = 10 * (error.square().mean() / level + 0.002).log10()

    pattern = _detail(inserts, 15)
    kept = 1 + (error * pattern).sum() / (inserts * pattern).sum().clamp(min=1e-30)
    loss = loss + ERASED * min(max((exercise.detectability - 2) / 1.5, 0), 1) * (WANTED - kept).clamp(0, 1)

    spread = max_pool2d(truth, 7, 1, 3) + max_pool2d(-truth, 7, 1, 3)
    flat = (spread < 0.5 * level.sqrt()) & seen & (truth > 0.1 * truth.mean())
    if flat.sum() > 0.03 * flat.numel():
        specks = [torch.linalg.vector_norm(_detail(each, 7)[flat] / level.sqrt(), 6) for each in (volume, noise)]
        loss = loss + INVENTED * (specks[0] / specks[1] - ALLOWED).clamp(0, 1)
    return loss


def _detail(images: torch.Tensor, size: int) -> torch.Tensor:
    return images - avg_pool2d(images, size, 1, size // 2, count_include_pad=False)
