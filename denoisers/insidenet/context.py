"""A small network that looks at a guide and says, for each patch at each scale, what kind of place it is."""

import numpy as np
import scipy.fft
import torch
import torch.nn.functional as F
from torch import nn

from denoisers.insidenet.patches import SIZE, STRIDE

WINDOW = 4  # pixels across a filter; 3 x 3 windows at stride 2 cover a patch
BANDS, WIDTH, TRAITS = 12, 24, 8  # filters for each of the two images, hidden channels, and outputs
# In sigmas: the most that a band of each image counts. Without it, on clean scans, smoothing calls for more smoothing.
MOST = (20.0, 1.0)
BLOCK = 2**13  # patches in a band on the CPU, so that it stays in the cache


class Context(nn.Module):
    """From the local energy in bands of the guide and of what the denoiser took out of it, to positive traits.

    Hidden values go down the scales and back up, so that a patch knows the texture some 50 pixels around it.
    """

    def __init__(self, scales: int) -> None:
        super().__init__()
        cosines = torch.tensor(scipy.fft.dct(np.eye(WINDOW, dtype=np.float32), axis=0, norm="ortho"))
        order = sorted(range(WINDOW**2), key=lambda n: (n // WINDOW) ** 2 + (n % WINDOW) ** 2)[1 : BANDS + 1]
        self.filters = nn.Parameter(torch.kron(cosines, cosines)[order].T.repeat(scales, 2, 1, 1))
        self.most = nn.Buffer(torch.tensor(MOST).square().repeat_interleave(BANDS), persistent=False)
        self.down = nn.ModuleList(nn.Linear(2 * BANDS, WIDTH) for _ in range(scales))
        self.up = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(scales))
        self.from_finer = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(scales - 1))
        self.from_coarser = nn.ModuleList(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(scales - 1))
        self.out = nn.ModuleList(nn.Linear(WIDTH, TRAITS) for _ in range(scales))

    def forward(self, guides: list[torch.Tensor], removed: list[torch.Tensor]) -> list[torch.Tensor]:
        """For padded images at each scale, in sigmas: (image, patch row, patch column, trait)."""
        return self._up(self._down(guides, removed))

    def _down(self, guides: list[torch.Tensor], removed: list[torch.Tensor]) -> list[list[torch.Tensor]]:
        hidden: list[list[torch.Tensor]] = []  # at each scale, in bands of rows
        for scale, images in enumerate(zip(guides, removed, strict=True)):
            filters = torch.block_diag(*(self.filters[scale] - self.filters[scale].mean(1, keepdim=True)))
            rows, columns = ((length - SIZE) // STRIDE + 1 for length in images[0].shape[1:])
            step = 2 * max(4, BLOCK // (2 * len(images[0]) * columns) if images[0].is_cpu else rows)
            if scale:
                finer = self.from_finer[scale - 1](torch.cat([_halved(band) for band in hidden[-1]], 1))
            hidden.append([])
            for top in range(0, rows, step):
                parts = [each[:, STRIDE * top : STRIDE * (top + step - 1) + SIZE] for each in images]
                values = self.down[scale](_energies(parts, filters, self.most))
                if scale:
                    values += finer[:, top : top + values.shape[1], :columns]
                hidden[-1].append(values.relu_())
        return hidden

    def _up(self, hidden: list[list[torch.Tensor]]) -> list[torch.Tensor]:
        traits, coarser = [], None
        for scale in reversed(range(len(hidden))):
            bands, top = hidden.pop(), 0
            for index, band in enumerate(bands):
                values = self.up[scale](band)
                if coarser is not None:
                    values += _doubled(coarser, top, *values.shape[1:3])
                bands[index], top = values.relu_(), top + values.shape[1]
            traits.append(torch.cat([self.out[scale](band).clamp(-12, 12).exp_() for band in bands], 1))
            if scale:
                coarser = torch.cat(bands, 1)
                coarser = self.from_coarser[scale - 1](_blurred(coarser) if scale > 1 else coarser)
        return traits[::-1]


def _energies(images: list[torch.Tensor], filters: torch.Tensor, most: torch.Tensor) -> torch.Tensor:
    # A matrix product, since a convolution on CUDA would round the image's level to TF32.
    windows = torch.stack([each.unfold(1, WINDOW, STRIDE).unfold(2, WINDOW, STRIDE) for each in images], 3).flatten(3)
    squares = (windows @ filters).square()
    energies = F.avg_pool2d(squares.movedim(3, 1), 3, 1).movedim(1, 3).add_(0.003)
    return 0.3 * energies.minimum(most).log()


def _blurred(values: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(values.movedim(3, 1), 5, 1, 2, count_include_pad=False).movedim(1, 3)


def _halved(values: torch.Tensor) -> torch.Tensor:
    return F.avg_pool2d(values.movedim(3, 1), 2, ceil_mode=True).movedim(1, 3)


def _doubled(values: torch.Tensor, top: int, rows: int, columns: int) -> torch.Tensor:
    """From the even row `top` on, so many rows and columns of `values` at twice the resolution."""
    first = max(top // 2 - 1, 0)
    part = F.pad(values[:, first : (top + rows) // 2 + 2].movedim(3, 1), (0, 1, 0, 1), mode="replicate")
    return F.interpolate(part, scale_factor=2, mode="bilinear").movedim(1, 3)[:, top - 2 * first :][:, :rows, :columns]
