"""Overlapping 8 x 8 patches at stride 2 that cover every pixel exactly 16 times.

The image is mirrored about its borders, and of each patch and its mirror image one is kept. Along an axis of odd
length the last patch is its own mirror image, and so counts half. Taking patches is then 4 times an isometry.
"""

import torch
import torch.nn.functional as F

SIZE, STRIDE = 8, 2
MARGIN = (SIZE - STRIDE) // 2
COVER = (SIZE // STRIDE) ** 2


def pad(images: torch.Tensor) -> torch.Tensor:
    """(image, y, x) with the mirrored margins that the patches reach into."""
    for axis in (1, 2):
        source, after = _mirror(images.shape[axis], images.device), MARGIN + images.shape[axis]
        margins = [images.index_select(axis, part) for part in (source[:MARGIN], source[after:])]
        images = torch.cat([margins[0], images, margins[1]], axis)
    return images


def fold(padded: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """The transpose of `pad` for images of `shape`: each margin is added to the pixels that it mirrors."""
    for axis in (1, 2):
        length = shape[axis]
        source, after = _mirror(length, padded.device), MARGIN + length
        margins = torch.cat([padded.narrow(axis, 0, MARGIN), padded.narrow(axis, after, len(source) - after)], axis)
        padded = padded.narrow(axis, MARGIN, length).index_add(
            axis, torch.cat([source[:MARGIN], source[after:]]), margins
        )
    return padded


def split(padded: torch.Tensor) -> torch.Tensor:
    """(image, patch row, patch column, 64)."""
    return padded.unfold(1, SIZE, STRIDE).unfold(2, SIZE, STRIDE).flatten(3)


def add_up(patches: torch.Tensor) -> torch.Tensor:
    """The transpose of `split`."""
    count, rows, columns, _ = patches.shape
    height, width = (STRIDE * n + 2 * MARGIN for n in (rows, columns))
    strips = torch.ops.aten.unfold_backward(
        patches.unflatten(3, (SIZE, SIZE)), (count, rows, width, SIZE), 2, SIZE, STRIDE
    )
    padded: torch.Tensor = torch.ops.aten.unfold_backward(strips, (count, height, width), 1, SIZE, STRIDE)
    return padded


def means(padded: torch.Tensor) -> torch.Tensor:
    """Each patch's mean, which is the image at half the resolution."""
    sums = padded[:, ::2] + padded[:, 1::2]
    sums = sums[:, :, ::2] + sums[:, :, 1::2]
    for step in (1, 2):
        sums = sums[:, step:] + sums[:, :-step]
        sums = sums[:, :, step:] + sums[:, :, :-step]
    return sums / SIZE**2


def shares(length: int, device: torch.device) -> torch.Tensor:
    """Along an axis of `length` pixels, each patch's part in the average."""
    return F.pad(torch.full((length // 2,), COVER**-0.5, device=device), (0, length % 2), value=COVER**-0.5 / 2)


def _mirror(length: int, device: torch.device) -> torch.Tensor:
    index = torch.arange(-MARGIN, length + length % 2 + MARGIN, device=device) % (2 * length)
    return torch.minimum(index, 2 * length - 1 - index)
