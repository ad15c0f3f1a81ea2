"""Synthetic slices of no material in particular: grains, pores, fibres, cracks, shading and texture.

Everything is drawn from torch's random generator on its default device, so the caller seeds and places it.
"""

import math

import torch
import torch.nn.functional as F


def random_slices(count: int, size: int) -> torch.Tensor:
    """(count, size, size) images with a range of about 1, drawn at twice the resolution and blurred a little."""
    return F.avg_pool2d(fine_slices(count, 2 * size)[:, None], 2)[:, 0]


def fine_slices(count: int, fine: int) -> torch.Tensor:
    """Those images at twice the resolution, which is `fine` x `fine`."""
    shapes = _overlapping_shapes(count, fine)
    image = torch.where(chance(count, 0.35), _phases(count, fine), shapes)
    region = shapes > shapes.flatten(1).median(1).values[:, None, None]
    image = torch.where(chance(count, 0.25) & region, _phases(count, fine), image)

    texture = field(count, fine, log_uniform(count, 0.7, 6), slope=uniform(count, 0.5, 1.8))
    textured = chance(count, 0.6) & (region | chance(count, 0.6))
    image = image + textured * log_uniform(count, 0.005, 0.2) * texture
    image = image + chance(count, 0.4) * uniform(count, 0, 0.15) * field(count, fine, log_uniform(count, 15, 60))

    # Cracks and fibres follow the zero lines of a smooth field, where a second field lets them.
    scale = log_uniform(count, 6, 50)
    lines = field(count, fine, scale).abs() < uniform(count, 0.4, 1.6) / scale
    lines &= chance(count, 0.35) & (field(count, fine, 2 * scale) > uniform(count, -1, 1))
    image = torch.where(lines, uniform(count, -0.2, 1.2), image)

    frequency = _frequencies(fine, fine).square().sum(0)
    blur = chance(count, 0.6) * uniform(count, 0, 2)
    return torch.fft.irfft2(torch.fft.rfft2(image) * torch.exp(-2 * (math.pi * blur) ** 2 * frequency), s=(fine, fine))


def uniform(count: int, low: float, high: float) -> torch.Tensor:
    """One draw for each image, shaped (count, 1, 1)."""
    return low + (high - low) * torch.rand(count, 1, 1)


def log_uniform(count: int, low: float, high: float) -> torch.Tensor:
    """As `uniform`, evenly spread in the logarithm."""
    return uniform(count, math.log(low), math.log(high)).exp()


def chance(count: int, probability: float) -> torch.Tensor:
    return uniform(count, 0, 1) < probability


def _frequencies(height: int, width: int) -> torch.Tensor:
    return torch.stack(torch.meshgrid(torch.fft.fftfreq(height), torch.fft.rfftfreq(width), indexing="ij"))


def field(count: int, size: int, scale: torch.Tensor, slope: torch.Tensor | float = 0.0) -> torch.Tensor:
    """A Gaussian field of unit variance, smooth below `scale` pixels, with a power-law spectrum; often stretched."""
    along_y, along_x = _frequencies(size, size)
    angle, stretch = uniform(count, 0, math.pi), log_uniform(count, 1, 5) ** chance(count, 0.4)
    along, across = along_x * angle.cos() + along_y * angle.sin(), along_y * angle.cos() - along_x * angle.sin()
    frequency = torch.hypot(along * stretch, across)
    amplitude = torch.exp(-2 * (math.pi * scale * frequency) ** 2) / (frequency + 2 / size) ** slope
    amplitude[:, 0, 0] = 0
    values = torch.fft.irfft2(torch.fft.rfft2(torch.randn(count, size, size)) * amplitude, s=(size, size))
    return values / values.std((1, 2), keepdim=True).clamp_min(1e-30)


def _phases(count: int, size: int) -> torch.Tensor:
    """Up to three materials in irregular domains, as in foam, rock, bone or gland."""
    image = uniform(count, 0, 0.5).expand(count, size, size)
    for present in (1.0, 0.5):
        values = field(count, size, log_uniform(count, 2, 25), slope=uniform(count, 0, 1.2))
        inside = chance(count, present) & (values > uniform(count, -0.5, 1.5))
        image = torch.where(inside, image + uniform(count, 0.1, 0.7), image)
    return image


def _overlapping_shapes(count: int, size: int, most: int = 200) -> torch.Tensor:
    """Ellipses and rectangles laid over each other from large to small; some are hollow."""
    y, x = torch.meshgrid(torch.arange(size), torch.arange(size), indexing="ij")
    image = uniform(count, 0, 1).expand(count, size, size)
    shapes, smallest, boxes = log_uniform(count, 6, most), log_uniform(count, 2, 12), uniform(count, -0.5, 0.7)
    contrast = log_uniform(count, 0.1, 1)
    for index in range(most):
        radius = smallest * (0.6 * size / smallest) ** ((1 - index / shapes).clamp_min(0) ** 2)
        angle, thin = uniform(count, 0, math.pi), torch.exp(-2.5 * uniform(count, 0, 1) ** 3)
        right, down = (x - uniform(count, 0, size)) / radius, (y - uniform(count, 0, size)) / radius
        along, across = right * angle.cos() + down * angle.sin(), (down * angle.cos() - right * angle.sin()) / thin
        box = uniform(count, 0, 1) < boxes
        distance = torch.where(box, torch.maximum(along.abs(), across.abs()), torch.hypot(along, across))
        inside = (index < shapes) & (distance < 1) & (distance >= chance(count, 0.1) * uniform(count, 0.6, 0.95))
        faint = image + contrast * uniform(count, -0.3, 0.3)
        image = torch.where(inside, torch.where(chance(count, 0.5), faint, uniform(count, 0, 1)), image)
    return image
