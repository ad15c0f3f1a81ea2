"""One scale of INSIDEnet: ten layers of transform, shrinkage and inverse transform on every patch."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from denoisers.insidenet import patches

CPU_CHUNK, GPU_CHUNK = 2**19, 2**22  # pixels in one pass over a stack of images


class Layers(NamedTuple):
    """A scale's layers with each inverse transform folded into the next transform, and the thresholds into both.

    A patch is a row vector. `matrices[0]` gives the first layer's coefficients in units of their thresholds, the
    following ones lead from layer to layer, and the last gives a patch of zero mean. The shrinkage is the soft
    threshold, unless one of the other two fields is set.
    """

    matrices: torch.Tensor  # (layer + 1, 64, 64)
    steepness: torch.Tensor | None = None  # (layer, 64), of the sigmoid gate
    guiding: torch.Tensor | None = None  # (layer, 64, 64), for the guide's patch: see `shrunk_coefficients`
    mixing: torch.Tensor | None = None  # (layer, 2, feature, 64), for the patch's features; set along with `guiding`

    def to(self, device: torch.device) -> "Layers":
        return Layers(*(each if each is None else each.to(device) for each in self))  # type: ignore[arg-type]


class Level(NamedTuple):
    """The images at one scale, in units of sigma."""

    shape: torch.Size  # (image, y, x)
    padded: torch.Tensor
    offsets: torch.Tensor  # (image, patch row, patch column): what the coarser scales take out of each patch's mean
    guide: torch.Tensor | None = None  # padded; for layers with `guiding`
    features: torch.Tensor | None = None  # (image, patch row, patch column, feature), positive; likewise

    @staticmethod
    def of(images: torch.Tensor) -> "Level":
        count, height, width = images.shape
        return Level(images.shape, patches.pad(images), images.new_zeros(count, (height + 1) // 2, (width + 1) // 2))

    @staticmethod
    def pyramid(images: torch.Tensor, scales: int) -> list["Level"]:
        """The patches' means are the next scale's images, but for a patch that counts half, which keeps its mean."""
        levels = [Level.of(images)]
        while len(levels) < scales and min(size := levels[-1].shape[1:]) > 1:
            levels.append(Level.of(patches.means(levels[-1].padded)[:, : size[0] // 2, : size[1] // 2]))
        return levels

    @staticmethod
    def nested(levels: list["Level"], stages: list["Stage"], gain: float = 1.0) -> torch.Tensor:
        """What the stages take out of a pyramid. What one takes out, times `gain`, comes off the finer one's means."""
        if levels[1:]:
            coarse = Level.nested(levels[1:], stages[1:], gain)
            levels[0].offsets[:, : coarse.shape[1], : coarse.shape[2]] = gain * coarse
        return stages[0](levels[0])


Stage = Callable[[Level], torch.Tensor]  # what one scale takes out of its images


def stages_for(layers: list[Layers], *inputs: torch.Tensor) -> list[Stage]:
    """Fused, unless a gradient is wanted for the layers or for one of the inputs."""
    tracked = torch.is_grad_enabled() and any(each.requires_grad for each in (*inputs, layers[0].matrices))
    return [partial(removed if tracked else removed_fused, each.to(inputs[0].device)) for each in layers]


def in_chunks(function: Callable[..., Any], *stacks: torch.Tensor) -> Any:
    """`function(*stacks)`, a few images at a time. It gives a stack, or a list of them."""
    count = max(1, (CPU_CHUNK if stacks[0].is_cpu else GPU_CHUNK) // stacks[0][0].numel())
    results = [function(*parts) for parts in zip(*(each.split(count) for each in stacks), strict=True)]
    if len(results) == 1:
        return results[0]
    return list(map(torch.cat, zip(*results, strict=True))) if isinstance(results[0], list) else torch.cat(results)


def removed(layers: Layers, level: Level) -> torch.Tensor:
    """What the layers take out of each patch, plus its offset, averaged back into images. Differentiable."""
    rows, columns = (patches.shares(length, level.padded.device) for length in level.shape[1:])
    centred = _centred(level.padded)
    for values in shrunk_coefficients(layers, centred, level):  # noqa: B007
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
    return patches.fold(
        kernel.removed(layers, *(each if each is None else each.contiguous() for each in level[1:]), *shares),
        level.shape,
    )


def shrunk_coefficients(layers: Layers, centred: torch.Tensor, level: Level) -> Iterator[torch.Tensor]:
    """Each layer's coefficients after its shrinkage, for patches of zero mean."""
    values = guide = centred
    if level.guide is not None and level.features is not None:
        guide = _centred(level.guide) * level.features[..., :1]
    for index, matrix in enumerate(layers.matrices[:-1]):
        values = values @ matrix
        if layers.steepness is not None:
            values = values * torch.sigmoid(layers.steepness[index] * (values.abs() - 1))
        elif layers.guiding is not None and layers.mixing is not None and level.features is not None:
            # A threshold of 1 / trust, and beyond it a slope of trust / (trust + doubt).
            trust, doubt = (level.features @ each for each in layers.mixing[index])
            trust = trust + (guide @ layers.guiding[index]).abs()
            values = F.softshrink(values * trust, 1.0) / (trust + doubt)
        else:
            values = F.softshrink(values, 1.0)
        yield values


def _centred(padded: torch.Tensor) -> torch.Tensor:
    values = patches.split(padded)
    return values - values.mean(3, keepdim=True)
