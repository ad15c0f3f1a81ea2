"""A small network that looks at a guide and at the scan's noise, and says what kind of place each patch is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import nn

from denoisers.insidenet.patches import STRIDE

WINDOW = 4  # pixels across a filter; 3 x 3 windows at stride 2 cover a patch
BANDS, FEATURES, FACTS = 12, 8, 4  # filters for each image; outputs for each patch; inputs for each slice
NOISE = 2  # which image is the sample of the noise
LOG_SCALE = 0.3


class Limits(NamedTuple):
    """In sigmas, the least and the most that a band counts, so that the features are bounded on any scan."""

    least: float
    most: float
    fall: float = 1.0  # the factor on the most, from one scale to the next coarser


class Context(nn.Module):
    """From the local energy in bands of some images to the logarithms of each patch's features.

    The images are a guide, the data term's gradient there, a sample of the gradient's noise, and any more.
    Hidden values go down the scales and back up, so that a patch knows the texture some 50 pixels around it.
    """

    def __init__(self, scales: int, limits: Sequence[Limits], width: int) -> None:
        super().__init__()
        cosines = torch.tensor(scipy.fft.dct(np.eye(WINDOW, dtype=np.float32), axis=0, norm="ortho"))
        order = sorted(range(WINDOW**2), key=lambda n: (n // WINDOW) ** 2 + (n % WINDOW) ** 2)[1 : BANDS + 1]
        self.limits, inputs = limits, len(limits) * BANDS
        self.filters = nn.Parameter(torch.kron(cosines, cosines)[order].T.repeat(scales, len(limits), 1, 1))
        self.down = nn.ModuleList(nn.Linear(inputs, width) for _ in range(scales))
        self.up = nn.ModuleList(nn.Linear(width, width) for _ in range(scales))
        self.from_finer = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(scales - 1))
        self.from_coarser = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(scales - 1))
        self.out = nn.ModuleList(nn.Linear(width, FEATURES) for _ in range(scales))
        self.direct = nn.Parameter(torch.zeros(scales, inputs, FEATURES))
        self.from_facts = nn.Parameter(torch.zeros(scales, FACTS, width))
        self.from_neighbours = nn.Parameter(torch.zeros(scales, FEATURES + 1, width))
        if len(limits) > NOISE:  # training starts with energies relative to the noise, and thresholds in step with it
            self.direct.data[:, NOISE * BANDS :][:, :BANDS] = -0.5 / (LOG_SCALE * BANDS)
            self.direct.data[..., 0] *= 2
            for layer in self.down:
                weights = layer.get_parameter("weight").data.unflatten(1, (-1, BANDS))
                weights[:, NOISE] -= weights[:, 0] + weights[:, 1]

    def forward(
        self, pyramids: list[list[torch.Tensor]], facts: torch.Tensor, neighbours: Sequence[torch.Tensor] = ()
    ) -> list[torch.Tensor]:
        """For each scale, (image, patch row, patch column, feature).

        `pyramids` holds each image's padded scales, in sigmas; `facts` is (image, 1, 1, fact); `neighbours` says for
        each scale and patch how it is coupled to the adjacent slices.
        """
        hidden: list[torch.Tensor] = []
        features = []
        for scale, images in enumerate(zip(*pyramids[: len(self.limits)], strict=True)):
            energies = torch.cat([self._energies(scale, *each) for each in enumerate(images)], 3)
            values = self.down[scale](energies).add_(facts @ self.from_facts[scale])
            if scale < len(neighbours):
                values += neighbours[scale] @ self.from_neighbours[scale]
            if hidden:
                values += self.from_finer[scale - 1](_pooled(hidden[-1], 2))[:, : values.shape[1], : values.shape[2]]
            hidden.append(values.relu_())
            features.append(energies @ self.direct[scale])
        coarser = None
        for scale in reversed(range(len(hidden))):
            values = self.up[scale](hidden.pop())
            if coarser is not None:
                values += _enlarged(coarser, 2, values.shape)
            features[scale] = (features[scale] + self.out[scale](values := values.relu_())).clamp(-12, 12)
            if scale:
                coarser = self.from_coarser[scale - 1](_blurred(values, 5) if scale > 1 else values)
        return features

    def _energies(self, scale: int, index: int, padded: torch.Tensor) -> torch.Tensor:
        # A matrix product, since a convolution on CUDA would round the image's level to TF32.
        filters = self.filters[scale, index] - self.filters[scale, index].mean(0)
        squares = (padded.unfold(1, WINDOW, STRIDE).unfold(2, WINDOW, STRIDE).flatten(3) @ filters).square()
        least, most, fall = self.limits[index]
        most *= fall**scale
        if index == NOISE:  # its power varies slowly, and one patch is too small a sample
            inner = squares[:, 1:-1, 1:-1]
            energies = _blurred(_pooled(inner, 4), 3).add(least**2).clamp(max=most**2).log()
            return _enlarged(LOG_SCALE * energies, 4, inner.shape)
        energies = F.avg_pool2d(squares.movedim(3, 1), 3, 1).movedim(1, 3)
        return LOG_SCALE * energies.add(least**2).clamp(max=most**2).log()


def _blurred(values: torch.Tensor, size: int) -> torch.Tensor:
    return F.avg_pool2d(values.movedim(3, 1), size, 1, size // 2, count_include_pad=False).movedim(1, 3)


def _pooled(values: torch.Tensor, size: int) -> torch.Tensor:
    return F.avg_pool2d(values.movedim(3, 1), size, ceil_mode=True).movedim(1, 3)


def _enlarged(values: torch.Tensor, factor: int, shape: torch.Size) -> torch.Tensor:
    wider = F.pad(values.movedim(3, 1), (0, 1, 0, 1), mode="replicate")
    return F.interpolate(wider, scale_factor=factor, mode="bilinear").movedim(1, 3)[:, : shape[1], : shape[2]]
