"""Where the noisy and clean crops of a training step come from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F

from pnp.config.training import Training
from pnp.training.objects import with_dense_texture
from pnp.training.pictures import picture_crop, read_pictures
from pnp.training.textures import fine_slices, log_uniform, random_slices, uniform

VALIDATION_IMAGES = 64
FIRST_PHANTOM = 1000  # training phantoms' seeds start here, clear of those that people type and that benchmarks use
SMALLEST_SCAN = 16  # pixels; smaller crops are stretched before they are scanned
PICTURES = 0.4  # the share of the crops that are from real pictures, where there are any
MAX_PIXELS = 2**31  # of the slices that are held in memory


class Batch(NamedTuple):
    noisy: torch.Tensor  # (crop, y, x)
    clean: torch.Tensor
    sigma: torch.Tensor  # (crop, 1, 1)


@dataclass(frozen=True)
class Source:
    """Each function gives that many random crops, drawn from torch's generator."""

    training: Callable[[int], Batch]
    validation: Callable[[int], Batch]


def source(settings: Training) -> Source:
    """The pairs that the settings describe, on torch's default device."""
    if settings.noisy is not None:
        return _own(settings)
    _check_size(settings.images, settings.crop if settings.data == "general" else settings.simulation.size)
    if settings.data == "general":
        return Source(*(_textures(count, settings.crop) for count in (settings.images, VALIDATION_IMAGES)))
    first = FIRST_PHANTOM * (1 + settings.seed)
    return Source(_breasts(settings, first + 1, settings.images), _breasts(settings, first, settings.simulation.slices))


def fine_source(settings: Training) -> list[Callable[[int], torch.Tensor]]:
    """For training and for validation, a function that gives that many clean crops at twice the resolution."""
    if settings.noisy is None and settings.data == "general":
        _check_size(settings.images, side := 2 * settings.crop)
        pictures = read_pictures(settings.pictures, MAX_PIXELS) if settings.pictures else ([], [])
        pools = (_pool(fine_slices, count, side) for count in (settings.images, VALIDATION_IMAGES))
        return [partial(_mixed, *each) for each in zip(pools, pictures, strict=True)]
    pairs = source(settings)
    return [partial(_doubled, pairs.training), partial(_doubled, pairs.validation)]


def _mixed(pool: torch.Tensor, pictures: list[torch.Tensor], crops: int) -> torch.Tensor:
    if pictures and torch.rand(()) < PICTURES:
        return _turned(torch.stack([picture_crop(pictures, pool.shape[-1]) for _ in range(crops)]))[0]
    return with_dense_texture(_drawn(pool, crops))


def _doubled(draw: Callable[[int], Batch], crops: int) -> torch.Tensor:
    clean = draw(crops).clean[:, None]
    return F.interpolate(clean, 2 * max(clean.shape[-1], SMALLEST_SCAN), mode="bicubic")[:, 0]


def _check_size(images: int, side: int) -> None:
    if images * side**2 > MAX_PIXELS:
        raise ValueError(f"{images} images of {side} x {side} exceed {MAX_PIXELS} pixels; lower images.")


def _pool(make: Callable[[int, int], torch.Tensor], count: int, size: int) -> torch.Tensor:
    most = max(1, 2**22 // size**2)
    return torch.cat([make(min(most, count - done), size) for done in range(0, count, most)])


def _drawn(pool: torch.Tensor, crops: int) -> torch.Tensor:
    return _turned(pool[torch.randint(len(pool), (crops,))] * uniform(crops, -1, 1).sign())[0]


def _textures(count: int, size: int) -> Callable[[int], Batch]:
    pool = _pool(random_slices, count, size)
    along_y, along_x = torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size)
    frequency, taper = torch.hypot(along_y, along_x), (along_y.sinc() * along_x.sinc()) ** 2

    def draw(crops: int) -> Batch:
        clean = _drawn(pool, crops)
        # White noise, the rising spectrum of absorption FBP with various windows, or the falling one of phase FBP.
        kind = uniform(crops, 0, 1)
        rising, falling = frequency.sqrt() * taper ** uniform(crops, 0.7, 2), taper * (frequency + 0.02).rsqrt()
        amplitude = torch.where(kind < 0.45, 1, torch.where(kind < 0.9, rising, falling))
        noise = torch.fft.irfft2(torch.fft.rfft2(torch.randn_like(clean)) * amplitude, s=(size, size))
        sigma = log_uniform(crops, 0.01, 0.3)
        return Batch(clean + sigma / noise.std((1, 2), keepdim=True) * noise, clean, sigma)

    return draw


def _breasts(settings: Training, first_seed: int, count: int) -> Callable[[int], Batch]:
    from pnp.simulation.pairs import breast_pairs

    device, phantoms = torch.get_default_device(), -(-count // settings.simulation.slices)
    with torch.device("cpu"):  # the simulation places its own tensors
        pairs = [breast_pairs(settings.simulation, first_seed + n, device)[settings.data] for n in range(phantoms)]
    noisy, clean = (torch.cat(each)[:count] for each in zip(*pairs, strict=True))
    return partial(_crops, _with_sigma(noisy, clean), settings.crop)


def _own(settings: Training) -> Source:
    from pnp.training.own import read_pairs

    pairs = _with_sigma(*(each.to(torch.get_default_device()) for each in read_pairs(settings, MAX_PIXELS)))
    count, height, _ = pairs.noisy.shape
    if count >= 5:  # the last fifth of the slices is for validation, or of the rows where slices are few
        parts = [Batch(*each) for each in zip(*(x.tensor_split([count - count // 5]) for x in pairs), strict=True)]
    else:
        noisy, clean = (x.tensor_split([height - height // 5], 1) for x in pairs[:2])
        parts = [Batch(*each, pairs.sigma) for each in zip(noisy, clean, strict=True)]
    return Source(*(partial(_crops, part, settings.crop) for part in parts))


def _with_sigma(noisy: torch.Tensor, clean: torch.Tensor) -> Batch:
    """Sigma is measured inside the object, where the clean slice is above its mean."""
    inside = clean >= clean.mean((1, 2), keepdim=True).minimum(clean.amax((1, 2), keepdim=True))
    sigma = torch.where(inside, noisy - clean, torch.nan).square().nanmean((1, 2), keepdim=True).sqrt()
    usable = sigma.flatten() > 0
    if not usable.any():
        raise ValueError("The noisy and the clean slices are the same, so there is nothing to learn.")
    return Batch(noisy[usable], clean[usable], sigma[usable])


def _crops(pairs: Batch, size: int, crops: int) -> Batch:
    count, height, width = pairs.noisy.shape
    size = min(size, height, width)
    image, top, left = (torch.randint(n, (crops, 1, 1)) for n in (count, height - size + 1, width - size + 1))
    index = (image, top + torch.arange(size)[:, None], left + torch.arange(size))
    noisy, clean = _turned(pairs.noisy[index], pairs.clean[index])
    return Batch(noisy, clean, pairs.sigma[image.flatten()])


def _turned(*stacks: torch.Tensor) -> list[torch.Tensor]:
    """The stacks under one of the square's eight symmetries."""
    choice = int(torch.randint(8, (), device="cpu"))
    return [torch.rot90(each.mT if choice > 3 else each, choice % 4, (1, 2)).contiguous() for each in stacks]
