"""A small U-net: the INSIDEnet paper's convolutional baseline."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.network import Network

WIDTHS = (24, 32, 48, 78)  # channels at each scale: 269,000 parameters, as in the paper
REACH = 6  # the most that a pixel is changed, in sigmas, however strong the edge beside it
CHUNK = 2**20  # pixels in one pass over a stack of small images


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
        parts = (images / sigma).split(max(1, CHUNK // images[0].numel()))
        bias = self._noise(images.new_zeros(1, 1, 1))  # what it would take from an image without noise
        return images - sigma * (torch.cat([self._noise(part) for part in parts]) - bias)

    def _noise(self, images: torch.Tensor) -> torch.Tensor:
        height, width = images.shape[1:]
        padded = F.pad(images[:, None], (1, 1 + -width % 8, 1, 1 + -height % 8), mode="replicate")
        filters = self.first.weight - self.first.weight.mean((2, 3), keepdim=True)
        # As a product of differences: exact for any offset, and the result comes out channels-last, which is faster.
        differences = padded[:, 0].unfold(1, 3, 1).unfold(2, 3, 1).flatten(3) - padded[:, 0, 1:-1, 1:-1, None]
        features = self.second(F.linear(differences, filters.flatten(1), self.first.bias).permute(0, 3, 1, 2))
        skips = []
        for block in self.down:
            skips.append(features)
            features = block(F.avg_pool2d(features, 2))
        for block in self.up:
            features = block(torch.cat([F.interpolate(features, scale_factor=2), skips.pop()], 1))
        return REACH * torch.tanh(self.last(features)[:, 0, :height, :width] / REACH)


def _layer(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate"), nn.ReLU(inplace=True)]


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(*_layer(inputs, outputs), *_layer(outputs, outputs))
