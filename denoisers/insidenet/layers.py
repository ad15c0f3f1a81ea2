"""One scale of INSIDEnet: ten layers of transform, shrinkage and inverse transform on every patch."""

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import torch
import torch.nn.functional as F

from denoisers.insidenet import patches


class Layers(NamedTuple):
    """A scale's layers with each inverse transform folded into the next transform, and the thresholds into both.

    A patch is a row vector. `matrices[0]` gives the first layer's coefficients in units of their thresholds, the
    following ones lead from layer to layer, and the last gives a patch of zero mean. The shrinkage is the soft
    threshold, unless one of the other two fields is set.
    """

    matrices: torch.Tensor  # (layer + 1, 64, 64)
    steepness: torch.Tensor | None = None  # (layer, 64), of the sigmoid gate
    guiding: torch.Tensor | None = None  # (layer, 64, 64): a threshold is divided by 1 + |guide's patch @ guiding|

    def to(self, device: torch.device) -> "Layers":
        return Layers(*(each if each is None else each.to(device) for each in self))  # type: ignore[arg-type]


class Level(NamedTuple):
    """The images at one scale, in units of sigma."""

    shape: torch.Size  # (image, y, x)
    padded: torch.Tensor
    guide: torch.Tensor  # padded; only read by layers with `guiding`
    offsets: torch.Tensor  # (image, patch row, patch column): what the coarser scales take out of each patch's mean


def removed(layers: Layers, level: Level) -> torch.Tensor:
    """What the layers take out of each patch, plus its offset, averaged back into images. Differentiable."""
    rows, columns = (patches.shares(length, level.padded.device) for length in level.shape[1:])
    centred = _centred(level.padded)
    for values in shrunk_coefficients(layers, centred, level.guide):  # noqa: B007
        pass
    taken = centred - values @ layers.matrices[-1] + level.offsets[..., None]
    return patches.fold(patches.add_up(taken * (rows[:, None] * columns)[..., None]), level.shape)


def removed_fused(layers: Layers, level: Level) -> torch.Tensor:
    """The same without gradients, by one kernel where the device has one."""
    device = level.padded.device
    if device.type != "cpu" and not (device.type == "cuda" and find_spec("triton")):
        return removed(layers, level)
    kernel = import_module("denoisers.insidenet.cpu" if device.type == "cpu" else "denoisers.insidenet.gpu")
    shares = (patches.shares(length, device) for length in level.shape[1:])
    return patches.fold(kernel.removed(layers, *(each.contiguous() for each in level[1:]), *shares), level.shape)


def shrunk_coefficients(layers: Layers, centred: torch.Tensor, guide: torch.Tensor) -> Iterator[torch.Tensor]:
    """Each layer's coefficients after its shrinkage, for patches of zero mean."""
    values, guide = centred, guide if layers.guiding is None else _centred(guide)
    for index, matrix in enumerate(layers.matrices[:-1]):
        values = values @ matrix
        if layers.steepness is not None:
            values = values * torch.sigmoid(layers.steepness[index] * (values.abs() - 1))
        elif layers.guiding is not None:
            boost = 1 + (guide @ layers.guiding[index]).abs()
            values = F.softshrink(values * boost, 1.0) / boost
        else:
            values = F.softshrink(values, 1.0)
        yield values


def _centred(padded: torch.Tensor) -> torch.Tensor:
    values = patches.split(padded)
    return values - values.mean(3, keepdim=True)
