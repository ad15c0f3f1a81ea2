"""Tables 1 and 2 of the INSIDEnet paper, and the phantoms and networks that they need."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from grating import interior

import pnp
from pnp import metrics
from pnp.devices import choose_device
from pnp.files import atomic
from pnp.simulation.breast import Tissue
from pnp.simulation.pairs import breast_pairs

CONFIGS = Path(__file__).parents[1] / "configs"
FIRST_SEED = 500  # training phantoms start at 1000
SIGNALS = ("phase", "absorption")
ONE_IMAGE_STEPS = {"insidenet": 250, "insidenet-gated": 250, "unet": 750}
PAPER = {  # nMAE, SNR, CNR and SSIM, for each signal
    "input": ("0.030, 29.8, 2.9, 0.861", "0.059, 15.1, 3.0, 0.694"),
    "insidenet-gated": ("0.017, 64.3, 6.2, 0.962", "0.017, 62.5, 11.7, 0.926"),
    "unet": ("0.015, 72.9, 6.9, 0.973", "0.016, 64.5, 11.9, 0.939"),
    "bm3d, white": ("0.017, 53.4, 5.2, 0.965", "0.018, 63.1, 11.7, 0.924"),
    "insidenet-gated, one image": ("0.018, 60.3, 5.8, 0.956", "0.017, 61.5, 11.5, 0.924"),
    "unet, one image": ("0.021, 52.4, 4.9, 0.961", "0.020, 53.1, 9.3, 0.924"),
}


class Case:
    """One signal of a phantom's first slice, and what each method makes of it."""

    def __init__(self, arrays: dict[str, np.ndarray], signal: str, folder: Path) -> None:
        self.noisy, self.truth = arrays[signal][:, 0]
        labels = torch.from_numpy(arrays["labels"][:1])
        self.fat, self.gland = (interior(labels, tissue)[0] for tissue in (Tissue.FAT, Tissue.GLAND))
        self.methods: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "input": np.copy,
            **{name: pnp.denoiser(name, weights=signal) for name in ONE_IMAGE_STEPS},
            "bm3d, white": partial(pnp.denoiser("bm3d"), sigma=float(self.noisy[self.gland].std())),
            "bm3d": pnp.denoiser("bm3d"),
            "insidenet, general": pnp.denoiser("insidenet"),
            **{f"{name}, one image": _trained_on_one(folder, name, signal) for name in ONE_IMAGE_STEPS},
        }
        self.results = {name: method(self.noisy) for name, method in self.methods.items()}

    def scores(self, image: np.ndarray) -> list[float]:
        gland, truth = image[self.gland], self.truth
        return [
            metrics.nmae(image, truth),
            metrics.snr(image, self.gland),
            (gland.mean() - image[self.fat].mean()) / gland.std(),
            metrics.ssim(image, truth),
            metrics.psnr(image, truth),
            100 * (image - truth)[self.gland].std() / truth[self.gland].mean(),
            metrics.edge_width(image, truth),
        ]


def cases(folder: Path, scanner: Path, phantoms: int) -> dict[str, list[Case]]:
    simulated = [_phantom(folder, scanner, FIRST_SEED + index) for index in range(phantoms)]
    return {signal: [Case(arrays, signal, folder) for arrays in simulated] for signal in SIGNALS}


def tables(by_signal: dict[str, list[Case]]) -> None:
    for column, (signal, slices) in enumerate(by_signal.items()):
        print(f"\n| {signal} | nMAE | SNR | CNR | SSIM | PSNR | Spread | Edge | The paper's first four |")
        for name in [*slices[0].results, "truth"]:
            scores = np.mean([case.scores(case.results.get(name, case.truth)) for case in slices], 0)
            ours = "{:.4f} | {:.1f} | {:.1f} | {:.3f} | {:.2f} | {:.2f}% | {:.2f}".format(*scores)
            print(f"| {name} | {ours} | {PAPER.get(name, ('', ''))[column]} |", flush=True)


def _phantom(folder: Path, scanner: Path, seed: int) -> dict[str, np.ndarray]:
    """Each signal as (noisy or truth, slice, y, x), and the labels."""
    path = folder / f"{scanner.stem}-{seed}.npz"
    if not path.exists():
        print(f"Simulating {path}", flush=True)
        pairs = breast_pairs(pnp.Simulation.load(scanner, slices=2), seed, choose_device("auto"))
        with atomic(path) as temporary, temporary.open("wb") as file:
            np.savez(file, labels=pairs["labels"].cpu(), **{each: torch.stack(pairs[each]).cpu() for each in SIGNALS})
    return dict(np.load(path))


def _trained_on_one(folder: Path, name: str, signal: str) -> pnp.Denoiser:
    path = folder / f"{name}-{signal}-one.safetensors"
    if not path.exists():
        print(f"Training {path}", flush=True)
        recipe = CONFIGS / f"train-{name}-{signal}.toml"
        settings = pnp.Training.load(recipe, images=1, steps=ONE_IMAGE_STEPS[name], check_every=100)
        with atomic(path) as temporary:
            pnp.train(settings, choose_device("auto")).network.save(temporary)
    return pnp.denoiser(name, weights=path)
