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
    following ones lead from layer to layer, and the last gives a patch of zero mean.
    """

    matrices: torch.Tensor  # (layer + 1, 64, 64)
    steepness: torch.Tensor | None  # (layer, 64), of the sigmoid gate; None for the soft threshold


def shrunk_coefficients(layers: Layers, centred: torch.Tensor) -> Iterator[torch.Tensor]:
    """Each layer's coefficients after its shrinkage, for patches of zero mean."""
    values = centred
    for index, matrix in enumerate(layers.matrices[:-1]):
        values = values @ matrix
        if layers.steepness is None:
            values = F.softshrink(values, 1.0)
        else:
            values = values * torch.sigmoid(layers.steepness[index] * (values.abs() - 1))
        yield values


def removed(layers: Layers, padded: torch.Tensor, offsets: torch.Tensor, shape: torch.Size, fuse: bool) -> torch.Tensor:
    """What the layers take out of each patch, plus that patch's entry in `offsets`, averaged into images of `shape`.

    With `fuse`, a kernel that has no gradient does the work where the device has one.
    """
    rows, columns = (patches.shares(length, padded.device) for length in shape[1:])
    device = padded.device.type
    if fuse and (device == "cpu" or (device == "cuda" and find_spec("triton"))):
        kernel = import_module("denoisers.insidenet.gpu" if padded.is_cuda else "denoisers.insidenet.cpu")
        return patches.fold(kernel.removed(layers, padded.contiguous(), offsets.contiguous(), rows, columns), shape)
    centred = patches.split(padded)
    centred = centred - centred.mean(3, keepdim=True)
    for values in shrunk_coefficients(layers, centred):  # noqa: B007
        pass
    taken = centred - values @ layers.matrices[-1] + offsets[..., None]
    return patches.fold(patches.add_up(taken * (rows[:, None] * columns)[..., None]), shape)
