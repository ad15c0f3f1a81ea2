"""Noise2Inverse (Hendriksen, Pelt and Batenburg, 2020): learn to map one set of views' slices to another's."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Self

import torch

from denoisers.base import Denoiser
from denoisers.insidenet.model import NonexpansiveINSIDEnet
from denoisers.training import descend, draw_corners, windows

STEPS, BATCH, CROP = 150, 2, 128
RATES = {"log_thresholds": 0.05, "generators": 5e-4}
EPOCHS = 10  # the most by default; on a few small slices, more would learn the targets' noise by heart


class Noise2Inverse(NonexpansiveINSIDEnet):
    """INSIDEnet, trained further on one scan. Until `fitted`, it is the network whose weights it starts from."""

    sigma: float | None = None  # the noise of that scan's slices

    def fitted(self, inputs: torch.Tensor, targets: torch.Tensor, sigma: float, steps: int | None = None) -> Self:
        """A copy trained on (image, y, x) pairs with independent noise. `sigma` is that of the inputs."""
        model, generator = deepcopy(self).to(inputs.device), torch.Generator().manual_seed(0)
        model.sigma, level = sigma, inputs.new_full((1, 1, 1), sigma)
        size = (1, min(CROP, inputs.shape[1]), min(CROP, inputs.shape[2]))
        steps = steps or min(STEPS, math.ceil(EPOCHS * inputs.numel() / (BATCH * math.prod(size))))
        corners = draw_corners(inputs.shape, size, steps * BATCH, generator).to(inputs.device)

        def losses() -> Iterator[torch.Tensor]:
            for step, part in enumerate(corners.split(BATCH)):
                pair = torch.stack([each[windows(part, size)][:, 0] for each in (inputs, targets)])
                pair = pair.rot90(step, (2, 3)) if step % 8 < 4 else pair.mT.rot90(step, (2, 3))
                yield ((model.denoise(pair[0], level) - pair[1]) / level).square().mean()

        descend(model, losses(), steps if sigma else 0, RATES)
        return model

    def adapt(self, images: torch.Tensor) -> tuple[Denoiser, torch.Tensor]:
        return super().adapt(images) if self.sigma is None else (self, images.new_full((len(images),), self.sigma))
