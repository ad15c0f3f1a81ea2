"""Choi's method: a DnCNN of residual blocks learns to recover pixels that a centre-free average has replaced."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.noise2self.detector import DetectorNoise
from denoisers.noise2self.recipe import Method, Recipe
from denoisers.training import descend, draw_corners, reduced_precision, windows


class MaskedDnCNN(Method):
    """Counts in and counts out. The paper gives no size, so the default is DnCNN's: 64 channels and 18 layers."""

    default = Recipe(epochs=100, batch=8, crop=10**6, learning_rate=2e-4, momentum=0.5, channels=64, blocks=8)
    alignment = 1

    def __init__(self, recipe: Recipe, radius: tuple[int, int]) -> None:
        super().__init__(recipe, radius)
        self.halo = 2 * recipe.blocks + 2
        width = recipe.channels

        def layer() -> list[nn.Module]:
            return [nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]

        self.first = nn.Conv2d(1, width, 3, padding=1, padding_mode="replicate")
        self.blocks = nn.ModuleList(nn.Sequential(*layer(), nn.ReLU(), *layer()) for _ in range(recipe.blocks))
        self.last = nn.Conv2d(width, 1, 3, padding=1, padding_mode="replicate")
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.02)

    def forward(self, counts: torch.Tensor) -> torch.Tensor:
        """(view, 1, row, column), in units of a typical count."""
        hidden = self.first(counts).relu().contiguous(memory_format=torch.channels_last)
        for block in self.blocks:
            with reduced_precision(counts.device):
                change = block(hidden)
            hidden = hidden + change
        # No skip from the input: training never sees a spot's own noise, so it could not learn to cancel it.
        return self.last(hidden)

    def blind(self, counts: torch.Tensor, phase: int) -> tuple[torch.Tensor, tuple[slice, ...]]:
        """The counts with a grid of blind spots filled in from the pixels round them, and the spots' middles."""
        (tall, wide), (rows, columns) = self.radius, counts.shape[2:]
        down, across = min(2 * tall + 4, rows), min(2 * wide + 4, columns)
        spots = (
            slice(None),
            slice(None),
            slice(phase // across % down, None, down),
            slice(phase % across, None, across),
        )
        hidden = torch.zeros_like(counts[:1])
        hidden[spots] = 1
        hidden = F.max_pool2d(hidden, (2 * tall + 1, 2 * wide + 1), 1, self.radius)
        window = (2 * tall + 3, 2 * wide + 3), 1, (tall + 1, wide + 1)
        box = counts.new_ones(1, 1, *window[0])
        total, share = (F.conv2d(each, box, padding=window[2]) for each in (counts * (1 - hidden), 1 - hidden))
        return torch.where(hidden > 0, total / share.clamp(min=1), counts), spots

    def learn(self, frames: torch.Tensor, beam: torch.Tensor, noise: DetectorNoise) -> None:
        steps, crop = self.recipe.plan(frames.shape)
        size, generator = (1, 1, *crop), torch.Generator().manual_seed(0)
        corners = draw_corners(frames.shape, size, steps * self.recipe.batch, generator).to(frames.device)

        def losses() -> Iterator[torch.Tensor]:
            for phase, part in enumerate(corners.split(self.recipe.batch)):
                index = windows(part, size)
                counts = (frames[index] * beam[index[0], 0, index[2], index[3]])[:, 0] / _typical(noise)
                masked, spots = self.blind(counts, phase)
                yield (self(masked) - counts)[spots].square().mean()

        descend(self, losses(), steps, {"": self.recipe.learning_rate}, self.recipe.momentum)

    def predict(self, frames: torch.Tensor, beam: torch.Tensor, noise: DetectorNoise, views: range) -> torch.Tensor:
        counts = frames[:, views.start : views.stop] * beam / _typical(noise)
        count = max(2**16 // counts[0, 0].numel(), 1)
        result = torch.cat([self(part) for part in counts.flatten(0, 1)[:, None].split(count)])
        return result.reshape(counts.shape) * _typical(noise) / beam


def _typical(noise: DetectorNoise) -> float:
    return (abs(noise.level) + noise.sigma) * noise.beam
