"""Random objects to scan: a texture inside an outline, as separate slices or as a volume."""

import math

import torch
import torch.nn.functional as F

from pnp.training.textures import chance, field, log_uniform, uniform


def with_dense_texture(fine: torch.Tensor) -> torch.Tensor:
    """Some of the slices, overlaid with detail everywhere, as in rock, wood or bone."""
    count, size = len(fine), fine.shape[-1]
    detail = field(count, size, log_uniform(count, 0.5, 3), slope=uniform(count, 0.3, 1.5))
    detail = torch.where(chance(count, 0.4), 1.6 * detail.abs().sqrt(), detail)  # ridges and clefts
    patchy = (uniform(count, 0, 1) * field(count, size, log_uniform(count, 8, 40))).exp().clamp(max=2)
    detail = torch.where(chance(count, 0.15), _lattice(count, size) * (patchy > 0.9), patchy * detail)
    return fine + chance(count, 0.45) * log_uniform(count, 0.015, 0.3) * detail


def _lattice(count: int, size: int) -> torch.Tensor:
    """Slightly bent stripes, or two sets of them."""
    (x, y), angle = (size / 2 * _places(size)).unbind(-1), uniform(count, 0, math.pi)
    bent, rate = (
        uniform(count, 0, 2) * field(count, size, log_uniform(count, 20, 60)),
        2 * math.pi / log_uniform(count, 5.5, 20),
    )
    along, across = ((rate * (x * each.cos() + y * each.sin()) + bent).cos() for each in (angle, angle + math.pi / 2))
    return along + chance(count, 0.5) * across


def separate_slices(fine: torch.Tensor) -> torch.Tensor:
    """Each texture in an outline of its own, with a mean of 1."""
    slices = _outlined(_from_0_to_1(fine), _places(fine.shape[-1]), len(fine))
    return slices / slices.mean((1, 2), keepdim=True)


def volume(fine: torch.Tensor, count: int) -> torch.Tensor:
    """So many slices in which the first texture drifts, the second may fade in, and grains may come and go."""
    size, texture = fine.shape[-1], _from_0_to_1(fine)
    z = (torch.arange(2 * count)[:, None, None] + 0.5 - count) / 2  # at twice the resolution too
    if chance(1, 0.1):  # a prism
        z = 0 * z
    drift = log_uniform(1, 0.5, 10)[..., None] / size * field(2, size, log_uniform(1, 4, 30)).movedim(0, -1)
    mixed = texture[:1].lerp(texture[1:2], (chance(1, 0.4) * log_uniform(1, 0.02, 0.5) * (z - z[0])).clamp(max=1))
    places = _places(size) + z[..., None] * drift
    texture = F.grid_sample(mixed[:, None], places, "bilinear", "reflection", True)[:, 0]
    if chance(1, 0.5):
        grains = _field_in_depth(z, size, log_uniform(1, 1.5, 12)) > uniform(1, -0.3, 2)
        texture = torch.where(grains, uniform(1, 0, 1), log_uniform(1, 0.1, 2).clamp(max=1) * texture)
    if chance(1, 0.3):
        texture = texture + log_uniform(1, 0.02, 0.25) * _field_in_depth(z, size, log_uniform(1, 1, 5))
    places = _places(size) * (1 + z[..., None] * uniform(1, -2, 2)[..., None] / size)
    slices = _outlined(texture.abs(), places, 1).unflatten(0, (count, 2)).mean(1)
    return slices / slices.mean()


def inserts(inside: torch.Tensor, radius: float) -> torch.Tensor:
    """Small ellipsoids of +1 and -1, all about alike, where `inside` allows. One is in about each 600 voxels."""
    count, size, _ = inside.shape
    allowed = inside.flatten().float() + 1e-9
    places = torch.multinomial(allowed, int(allowed.sum() / 600 / count**0.5) + 1)
    z, y, x = (
        each[:, None, None, None] + torch.rand(len(places), 1, 1, 1) - 0.5
        for each in torch.unravel_index(places, inside.shape)
    )
    along = torch.arange(size)
    height = max(radius * float(log_uniform(1, 0.4, 2)), 0.8) if count > 1 else math.inf
    squares = (
        (along - x) ** 2 + (along[:, None] - y) ** 2 + (radius / height * (torch.arange(count)[:, None, None] - z)) ** 2
    )
    return ((radius + 0.5 - squares.sqrt()).clamp(0, 1) * torch.randn_like(z).sign()).sum(0)


def _field_in_depth(z: torch.Tensor, size: int, scale: torch.Tensor, terms: int = 6) -> torch.Tensor:
    """About as smooth along z as within a slice, where `scale` counts fine pixels."""
    rates = torch.randn(terms) * 1.4 / (scale.item() * log_uniform(1, 0.6, 2.5).item())
    angles = z[:, 0] * rates + 2 * math.pi * torch.rand(terms)
    return torch.tensordot(angles.cos(), field(terms, size, scale), 1) * (2 / terms) ** 0.5


def _from_0_to_1(fine: torch.Tensor) -> torch.Tensor:
    low, high = (f(fine, (1, 2), keepdim=True) for f in (torch.amin, torch.amax))
    return (fine - low) / (high - low + 1e-30)


def _places(size: int) -> torch.Tensor:
    along = torch.linspace(-1, 1, size)
    return torch.stack(torch.meshgrid(along, along, indexing="xy"), -1)


def _outlined(texture: torch.Tensor, places: torch.Tensor, objects: int) -> torch.Tensor:
    (x, y), size = places.unbind(-1), texture.shape[-1]
    reach = torch.hypot(x / uniform(objects, 0.8, 1), y / uniform(objects, 0.8, 1))
    reach = reach + uniform(objects, 0, 0.04) * field(objects, size, log_uniform(objects, 8, 40)).abs()
    inside = uniform(objects, 0, 1) ** 1.5 + log_uniform(objects, 0.15, 2) * texture
    inside = torch.where(chance(objects, 0.15), (texture - uniform(objects, 0, 0.4)).clamp(min=0) + 1e-3, inside)
    shell = chance(objects, 0.35) & (reach > 0.97 - log_uniform(objects, 4, 24) / size)
    return torch.where(shell, uniform(objects, 1, 2) * inside.amax((1, 2), keepdim=True), inside) * (reach < 0.97)
