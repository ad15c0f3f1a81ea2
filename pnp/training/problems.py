"""Random reconstruction problems: a texture inside an outline, under any protocol that users bring."""

import math

import torch
import torch.nn.functional as F

from pnp.training.scans import Problem, Protocol, scanned
from pnp.training.textures import chance, field, log_uniform, uniform


def with_dense_texture(fine: torch.Tensor) -> torch.Tensor:
    """Some of the slices, overlaid with detail everywhere, as in rock, wood or bone."""
    count, size = len(fine), fine.shape[-1]
    detail = field(count, size, log_uniform(count, 0.5, 3), slope=uniform(count, 0.3, 1.5))
    detail = torch.where(chance(count, 0.4), 1.6 * detail.abs().sqrt(), detail)  # ridges and clefts
    patchy = (uniform(count, 0, 1) * field(count, size, log_uniform(count, 8, 40))).exp().clamp(max=2)
    return fine + chance(count, 0.5) * log_uniform(count, 0.015, 0.3) * patchy * detail


def random_problem(fine: torch.Tensor) -> tuple[Problem, int]:
    """From four slices at twice the resolution, a problem with about as many voxels as one has, and its depth.

    It is one slice, or two smaller ones, or a volume of four in which one texture drifts along z.
    """
    count = (1, 1, 2, 2, 2, 4, 4)[int(torch.randint(7, ()))]
    size, thick = 2 * max(4, round(fine.shape[-1] / 2 / count**0.5)), count == 4
    top, left = torch.randint(fine.shape[-1] - size + 1, (2,))
    fine = fine[:count, top : top + size, left : left + size]
    objects, along = 1 if thick else count, torch.linspace(-1, 1, size)
    places = torch.stack(torch.meshgrid(along, along, indexing="xy"), -1)
    low, high = (f(fine, (1, 2), keepdim=True) for f in (torch.amin, torch.amax))
    texture = (fine - low) / (high - low + 1e-30)
    if thick:  # each place has a slope of its own, and a second texture fades in
        drift = log_uniform(1, 0.5, 8)[..., None] / size * field(2, size, log_uniform(1, 4, 30)).movedim(0, -1)
        z = torch.arange(count)[:, None, None] - (count - 1) / 2
        mixed = texture[:1].lerp(texture[1:2], (chance(1, 0.5) * log_uniform(1, 0.02, 0.3) * (z - z[0])).clamp(max=1))
        texture = F.grid_sample(mixed[:, None], places + z[..., None] * drift, "bicubic", "reflection", True)[:, 0]
        places = places * (1 + z[..., None] * uniform(1, -1, 1)[..., None] / size)
    x, y = places.unbind(-1)
    reach = torch.hypot(x / uniform(objects, 0.8, 1), y / uniform(objects, 0.8, 1))
    reach = reach + uniform(objects, 0, 0.04) * field(objects, size, log_uniform(objects, 8, 40)).abs()
    inside = uniform(objects, 0, 1) + log_uniform(objects, 0.15, 2) * texture
    inside = torch.where(chance(objects, 0.15), (texture - uniform(objects, 0.1, 0.5)).clamp(min=0) + 1e-3, inside)
    shell = chance(objects, 0.35) & (reach > 0.97 - log_uniform(objects, 4, 24) / size)
    volume = torch.where(shell, uniform(objects, 1, 2) * inside.amax((1, 2), keepdim=True), inside) * (reach < 0.97)
    scale = volume.mean((0, 1, 2) if thick else (1, 2), keepdim=True)
    return scanned(volume / scale, _random_protocol(size // 2), int(torch.randint(2**31, ()))), count // objects


def _random_protocol(size: int) -> Protocol:
    def between(low: float, high: float) -> float:
        return float(log_uniform(1, low, high))

    kind = float(torch.rand(()))
    limited, phase = kind < 0.16, kind > 0.68
    views = between(80, 250) if limited else between(30, 500)
    # In all, as for 256 columns. A tenth of the scans are nearly free of noise.
    photons = between(1e5, 1e8) * (4 if phase else 1) * (300 if torch.rand(()) < 0.1 else 1)
    ripples = tuple((depth * float(torch.rand(())), between(3, 80), between(1, 9)) for depth in (0.8, 0.5))
    return Protocol(
        views=math.ceil(views),
        photons=max(photons / views * size / 256, 200),
        degrees=between(95, 155) if limited else 180,
        phase=phase,
        thickness=between(1, 4),
        ripples=ripples,
        blur=between(0.05, 0.25) if torch.rand(()) < 0.2 else 0,
    )
