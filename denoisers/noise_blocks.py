"""The blocks of an image in which its noise can be measured: those that are not padded, masked or clipped.

Whole numbers tie wherever the noise is faint or smooth, so ties alone mark nothing. A flat block inside the object
stays in, since it shows that there is no noise.
"""

import math
from typing import NamedTuple

import torch

_MOST = 44  # blocks along each axis
_RESOLUTION = 5e-5  # of the image's range: a smaller difference counts as none
_ROUNDOFF = 1e-6  # of a value itself, likewise
_LEVELLING = 0.25  # an image levels off towards a value if the step next to it is under this share of the one after
_CLIPPED = 1 / 8  # of a block's pixels at most, which lowers sigma by a tenth


class Blocks(NamedTuple):
    values: torch.Tensor  # (block, y, x)
    places: torch.Tensor  # marks them on the grid of all blocks
    step: torch.Tensor  # between the levels that the values were rounded to; next to nothing for floats
    resolution: torch.Tensor  # values that are closer count as equal


def usable_blocks(image: torch.Tensor) -> Blocks | None:
    """Those of a (y, x) image, in which NaN counts as masked. None if there are too few, or if all are flat."""
    side = min(image.shape)
    if side < 3:
        return None
    blocks = _blocks(image, min(16, max(4, side // 3)))
    if len(blocks.values) < 4 and side > 24:  # a small object in a mask
        blocks = _blocks(image, 8)
    enough = len(blocks.values) >= min(4, 1 + side // 16)  # a few may be where a clean image's edges meet
    return blocks if enough and (blocks.values != blocks.values[:, :1, :1]).any() else None


def _blocks(image: torch.Tensor, size: int) -> Blocks:
    grid = image
    for axis, length in enumerate(image.shape):
        side = min(size, length)
        grid = grid.unfold(axis, side, max(side // 2, math.ceil((length - side) / _MOST)))
    blocks = grid.flatten(0, 1)
    resolution = _resolution(blocks, image[0, 0])
    usable = (blocks.amax((1, 2)) - blocks.amin((1, 2))).isfinite()
    step = _step(blocks[usable], resolution)
    for fill in torch.cat([_fills(image, resolution), _holes(blocks, resolution, step)]).unique():
        usable &= ~_masked(blocks, fill, resolution, step)
    if usable.any():
        usable[usable.clone()] = _clipped(blocks[usable], resolution) <= max(2, _CLIPPED * blocks[0].numel())
    return Blocks(blocks[usable], usable.reshape(grid.shape[:2]), step, resolution)


def _step(blocks: torch.Tensor, resolution: torch.Tensor) -> torch.Tensor:
    """The smallest difference between neighbours, unless the levels are so few that they are labels."""
    if not len(blocks):
        return resolution
    steps = blocks.diff().abs_()
    step = steps.masked_fill_(steps <= resolution, torch.inf).min()
    return step.where(4.5 * step < blocks.max() - blocks.min(), resolution)


def _equal(values: torch.Tensor, level: torch.Tensor, resolution: torch.Tensor) -> torch.Tensor:
    return (values - level).abs() <= resolution + _ROUNDOFF * level.abs()


def _resolution(blocks: torch.Tensor, corner: torch.Tensor) -> torch.Tensor:
    """From the range of the values, without outliers or a padding that may be far outside it."""
    sample = blocks[:, ::3, ::3].flatten()
    sample = sample[sample.isfinite() & ~sample.isclose(corner, _ROUNDOFF, 0)]
    if not len(sample):
        return blocks.new_zeros(())
    low, high = (sample.topk(1 + len(sample) // 1000, largest=end).values[-1] for end in (False, True))
    return _RESOLUTION * (high - low)


def _fills(image: torch.Tensor, resolution: torch.Tensor) -> torch.Tensor:
    """The values of padding or of a mask round the object: those that run unchanged along the border from a corner."""
    sides = [line for side in (image[0], image[-1], image[:, 0], image[:, -1]) for line in (side, side.flip(0))]
    runs = [line[: max(6, len(line) // 4)] for line in sides]
    return torch.stack([run[0] for run in runs])[[bool(_equal(run, run[0], resolution).all()) for run in runs]]


def _masked(blocks: torch.Tensor, fill: torch.Tensor, resolution: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    """The blocks that a mask of this value reaches.

    Noise in whole numbers takes it too, but as often those beside it."""
    at = _equal(blocks, fill, resolution)
    rows = at[:, :-2] & at[:, 1:-1] & at[:, 2:]
    patch = (rows[..., :-2] & rows[..., 1:-1] & rows[..., 2:]).flatten(1).any(1)  # of 3 x 3
    return patch | (2 * at.sum((1, 2)) > _equal(blocks, fill, 1.5 * step).sum((1, 2)))


def _holes(blocks: torch.Tensor, resolution: torch.Tensor, step: torch.Tensor) -> torch.Tensor:
    """Zero, if it is a mask inside the object: it fills whole blocks, and ends in a jump that is more than rounding."""
    zero = blocks.new_zeros(1)
    at = _equal(blocks, zero, resolution)
    if not at.flatten(1).all(1).any():
        return zero[:0]
    rim = at.flatten(1).sum(1) > _CLIPPED * at[0].numel()
    first, second = _steps_from(blocks[rim], at[rim])
    return zero if first > 1.5 * step and first >= _LEVELLING * second else zero[:0]


def _clipped(blocks: torch.Tensor, resolution: torch.Tensor) -> torch.Tensor:
    """How many of each block's pixels are at the lowest or the highest value.

    They do not count if the image levels off towards that value, as one without noise does.
    """
    counts = blocks.new_zeros(len(blocks))
    for limit, ends in ((blocks.min(), blocks.amin((1, 2))), (blocks.max(), blocks.amax((1, 2)))):
        touching = _equal(ends, limit, resolution)
        at = _equal(some := blocks[touching], limit, resolution)
        first, second = _steps_from(some, at)
        if not first < _LEVELLING * second:
            counts[touching] += at.sum((1, 2))
    return counts


def _steps_from(blocks: torch.Tensor, at: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The median sizes of the first and the second step along a row, away from the marked pixels."""
    leaving, steps = at[..., :-2] & ~at[..., 1:-1] & ~at[..., 2:], blocks.diff().abs()
    return steps[..., :-1][leaving].median(), steps[..., 1:][leaving].median()
