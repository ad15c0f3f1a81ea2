"""A small U-net: the INSIDEnet paper's convolutional baseline."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.network import Network

WIDTHS = (24, 32, 48, 78)  # channels at each scale: 269,000 parameters, as in the paper
REACH = 6  # the most that a pixel is changed, in sigmas, however strong the edge beside it
CPU_CHUNK, GPU_CHUNK = 2**16, 2**20  # pixels at once; on a CPU, larger layers would leave the cache for fresh memory


class UNet(Network):
    """Predicts the noise of `image / sigma`. Its first filters sum to zero, so an offset passes straight through."""

    name = "unet"
    halo = 56
    alignment = 8

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, WIDTHS[0], 3)
        self.second = nn.Sequential(nn.ReLU(), *_layer(WIDTHS[0], WIDTHS[0]))
        self.down = nn.ModuleList(_block(fine, coarse) for fine, coarse in pairwise(WIDTHS))
        self.up = nn.ModuleList(_block(coarse + fine, fine) for coarse, fine in pairwise(reversed(WIDTHS)))
        self.last = nn.Conv2d(WIDTHS[0], 1, 1)

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        self.to(images.device)
        parts = (images / sigma).split(max(1, _chunk(images) // images[0].numel()))
        bias = self._noise(images.new_zeros(1, 1, 1))  # what it would take from an image without noise
        return images - sigma * (torch.cat([self._noise(part) for part in parts]) - bias)

    def _noise(self, images: torch.Tensor) -> torch.Tensor:
        height, width = images.shape[1:]
        padded = F.pad(images[:, None], (1, 1 + -width % 8, 1, 1 + -height % 8), mode="replicate")
        features, skips = _in_bands(self._enter, padded[:, 0].unfold(1, 3, 1).unfold(2, 3, 1).movedim(3, 1)), []
        for block in self.down:
            skips.append(features)
            features = _in_bands(block, F.avg_pool2d(features, 2))
        for block in (*self.up[:-1], nn.Sequential(self.up[-1], self.last)):
            features = _in_bands(partial(_join, block), skips.pop(), features)
        return REACH * torch.tanh(features[:, 0, :height, :width] / REACH)

    def _enter(self, patches: torch.Tensor) -> torch.Tensor:
        """The first two layers, for each pixel's 3 x 3 neighbours as (image, 3, y, x, 3)."""
        filters = self.first.weight - self.first.weight.mean((2, 3), keepdim=True)
        # As a product of differences: exact for any offset, and the result comes out channels-last, which is faster.
        differences = patches.movedim(1, 3).flatten(3) - patches[:, 1, :, :, 1:2]
        return self.second(F.linear(differences, filters.flatten(1), self.first.bias).permute(0, 3, 1, 2))


def _join(block: nn.Module, skip: torch.Tensor, coarse: torch.Tensor) -> torch.Tensor:
    return block(torch.cat([F.interpolate(coarse, scale_factor=2), skip], 1))


def _in_bands(layers: Callable[..., torch.Tensor], *maps: torch.Tensor) -> torch.Tensor:
    """`layers(*maps)` for (image, channel, y, x), where `layers` reach two rows. A second map is half as high."""
    count, _, rows, columns = maps[0].shape[:4]
    step = 2 * max(_chunk(maps[0]) // (2 * count * columns), 16)
    if rows < 1.5 * step:
        return layers(*maps)
    bands = []
    for top in range(0, rows, step):
        first, stop = max(top - 2, 0), top + step + 2
        band = layers(*(each[:, :, first >> level : stop >> level] for level, each in enumerate(maps)))
        bands.append(band[:, :, top - first : top - first + step].movedim(1, 3))
    return torch.cat(bands, 1).movedim(3, 1)


def _chunk(values: torch.Tensor) -> int:
    return CPU_CHUNK if values.is_cpu else GPU_CHUNK


def _layer(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate"), nn.ReLU(inplace=True)]


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(*_layer(inputs, outputs), *_layer(outputs, outputs))
