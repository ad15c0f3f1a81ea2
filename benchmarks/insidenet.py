"""The figures of docs/insidenet-results.md: `python benchmarks/insidenet.py [PART ...]`."""

import resource
from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache, partial
from itertools import product
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

import numpy as np
import psutil
import torch
import typer
from floors import matmul_rate, products
from insidenet_lesions import lesions
from insidenet_tables import CONFIGS, ONE_IMAGE_STEPS, cases, tables
from skimage import color, data
from timing import best_time

import pnp
from denoisers.insidenet.context import FACTS
from pnp.metrics import psnr

Part = StrEnum("Part", "speed tables lesions general stretch blind bm3d")
SIDE, GFLOP = 1536, 70  # the work of 11 products with a 64 x 64 matrix, for every patch of four scales


def speed() -> None:
    """Runs first, since the process's peak memory can only be read, not reset."""
    image = torch.randn(1, SIDE, SIDE)
    plain, gated = pnp.denoiser("insidenet"), pnp.denoiser("insidenet-gated")
    calls = {
        "insidenet": lambda x: plain(x, 1),
        "insidenet, estimating sigma": plain,
        "insidenet-gated": lambda x: gated(x, 1),
    }
    for call in calls.values():
        call(image[:, :64, :64])  # loads the kernels
    before = psutil.Process().memory_info().rss
    seconds = {name: best_time(partial(call, image), 3) for name, call in calls.items()}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    rate = matmul_rate() / 1e9
    print(f"NumPy's float32 matmul: {rate:.0f} GFLOP/s. Working memory: at most {(peak - before) / 1e6:.0f} MB.")
    rows = [(name, taken, GFLOP) for name, taken in seconds.items()]
    part = image[:, : SIDE // 4, : SIDE // 4].clone().requires_grad_()  # so that torch does the work, and counts it
    counted = 16 * rate * products(partial(_as_prior(plain, part.detach(), 1), part))
    rows += [("insidenet as a prior", best_time(partial(_as_prior(plain, image, 1), image), 3), counted)]
    for name, taken, work in rows:
        print(f"| {name} | {taken:.2f} s | {work:.0f} | {work / taken / rate:.0%} |")


def general() -> None:
    """PSNR of the general weights on photographs, which training never uses, in white noise of a known sigma."""
    images = [data.camera() / 255, color.rgb2gray(data.astronaut()), data.brick() / 255]
    denoisers, random = {name: pnp.denoiser(name) for name in (*ONE_IMAGE_STEPS, "bm3d")}, np.random.default_rng(0)
    print("\n| sigma |", *(f"{name} |" for name in denoisers))
    for sigma in np.array([10, 25, 50]) / 255:
        pairs = [(truth + sigma * random.standard_normal(truth.shape), truth) for truth in images]
        scores = [[psnr(each(noisy, sigma), truth, 1) for each in denoisers.values()] for noisy, truth in pairs]
        print(f"| {255 * sigma:.0f} |", *(f"{score:.2f} |" for score in np.mean(scores, 0)), flush=True)


def stretch() -> None:
    """The least and the largest result of the gradient search, over image sizes and strengths."""
    print("\n| weights | insidenet | as a prior | insidenet-gated |")
    for weights in ("general", "phase", "absorption", "random"):
        plain, gated = (_network(name, weights) for name in ("insidenet", "insidenet-gated"))
        found = []
        for shape, level in product([(5, 7), (16, 16), (33, 50)], [0.1, 1.0, 10.0]):
            prior = _as_prior(plain, torch.randn(1, *shape), level)
            calls = [partial(plain, sigma=level), prior, partial(gated, sigma=level)]
            found.append([pnp.largest_stretch(call, shape, steps=40) for call in calls])
        print(f"| {weights} |", *(f"{min(each):.5f} to {max(each):.5f} |" for each in np.transpose(found)), flush=True)


def _as_prior(network: pnp.Denoiser, guide: torch.Tensor, level: float) -> Callable[[torch.Tensor], torch.Tensor]:
    """What a solver applies to each image in one iteration, once this guide of one slice has fixed it."""
    prior, sigma = network.as_prior(), torch.full((1, 1, 1), float(level))
    fixed = prior.features(guide, *sigma * torch.randn(2, *guide.shape), sigma, torch.zeros(1, 1, FACTS), False)
    denoise = prior.denoiser(1.0, False)
    return lambda images: torch.cat([denoise(image[None], sigma, guide, *fixed) for image in images])


def _network(name: str, weights: str) -> pnp.Denoiser:
    if weights != "random":
        return pnp.denoiser(name, weights=weights)
    network = pnp.denoiser(name)
    for parameter in network.parameters():
        parameter.normal_(-1, 1.5)
    return network


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="All by default. blind and bm3d need PyPI's bm3d.")] = None,
    cache: Annotated[Path, typer.Option(help="For phantoms, one-image weights and figures.")] = Path("build/insidenet"),
    scanner: Annotated[Path, typer.Option(help="A simulation's settings.")] = CONFIGS / "simulate-insidenet.toml",
    phantoms: Annotated[int, typer.Option(min=1, max=500)] = 3,
) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    denoised = lru_cache(partial(cases, cache, scanner, phantoms))
    runs = {
        "speed": speed,
        "tables": lambda: tables(denoised()),
        "lesions": lambda: lesions(denoised(), cache),
        "general": general,
        "stretch": stretch,
        "blind": lambda: resolve_name("block_matching:slices")(),
        "bm3d": lambda: resolve_name("block_matching:speed")(),
    }
    for part, run in runs.items():
        if not parts or part in parts:
            torch.manual_seed(0)
            run()


if __name__ == "__main__":
    typer.run(main)
