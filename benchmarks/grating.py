"""The figures of docs/grating.md: `python benchmarks/grating.py speed|table|accuracy|weights|one-shot`."""

from pathlib import Path

import numpy as np
import torch
import typer
from scipy import ndimage
from timing import best_time

import pnp
from pnp import metrics
from pnp.figures import curves_figure, save_figure
from pnp.grating import one_shot
from pnp.preprocess import prepare
from pnp.simulation.breast import Tissue
from pnp.simulation.pairs import breast_pairs

PARALLEL = Path(__file__).parents[1] / "configs" / "simulate-insidenet-parallel.toml"
TABLE_1 = {"phase": (29.8, 2.9), "absorption": (15.1, 3.0)}  # SNR and CNR of the input
FIRST_SEED = 1000  # settings were chosen on lower seeds
SMALL = {"size": 192, "voxel_size": 0.8, "slices": 1, "views": 360}

app = typer.Typer()


def interior(labels: torch.Tensor, tissue: Tissue) -> np.ndarray:
    """The voxels that lie 4 or more from any other tissue within their slice."""
    return ndimage.minimum_filter(labels.cpu().numpy() == tissue, (1, 9, 9))


@app.command()
def speed() -> None:
    """Retrieval beside a memory copy, and one full-size pair beside one projection."""
    random = torch.Generator().manual_seed(0)
    steps = (1e4 + 1e3 * torch.randn(300, 5, 16, 1536, generator=random)).numpy()
    moved = 2.2 * steps.nbytes  # five frames in, and six out
    retrieval = moved / best_time(lambda: pnp.retrieve(steps, steps[0], step_phases=np.arange(5) * 0.4 * np.pi))
    print(f"retrieval: {retrieval / 1e9:.1f} GB/s read and written")
    source, used = torch.from_numpy(steps), torch.from_numpy(steps.copy())
    for name, copy in (
        ("new", lambda: torch.from_numpy(np.empty_like(steps)).copy_(source)),
        ("used", lambda: used.copy_(source)),
    ):
        rate = 2 * steps.nbytes / best_time(copy)
        print(f"threaded copy into {name} memory: {rate / 1e9:.1f} GB/s; retrieval is {retrieval / rate:.2f} of it")

    settings = pnp.Simulation.load(PARALLEL, slices=1)
    A = pnp.Absorption(pnp.parallel_beam(angles=np.arange(600) * np.pi / 300, detector_shape=(1, 1536)))
    volume = torch.rand(A.grid.shape, generator=random)
    projection, pair = best_time(lambda: A(volume), 3), best_time(lambda: breast_pairs(settings, 0), 1)
    print(f"both pairs: {pair:.2f} s, {pair / projection:.0f} times one projection ({projection:.3f} s)")


@app.command()
def table(
    config: Path = PARALLEL, phantoms: int = 3, slices: int = 1, device: str = "cpu", plot: Path | None = None
) -> None:
    """FBP beside the input rows of the paper's Table 1, and the noise spectra."""
    settings, rows, spectra = pnp.Simulation.load(config, slices=slices), {signal: [] for signal in TABLE_1}, {}
    for seed in range(FIRST_SEED, FIRST_SEED + phantoms):
        pairs = breast_pairs(settings, seed, device)
        fat, gland = (interior(pairs["labels"], tissue) for tissue in (Tissue.FAT, Tissue.GLAND))
        for signal, found in rows.items():
            noisy, truth = (each.cpu().numpy() for each in pairs[signal])
            contrast = (noisy[gland].mean() - noisy[fat].mean()) / noisy[gland].std()
            found.append(
                [metrics.snr(noisy, gland), contrast, metrics.cnr(noisy, gland, fat), metrics.snr(truth, gland)]
            )
            middle = slice(settings.size // 3, -settings.size // 3)
            frequency, power = metrics.noise_spectrum((noisy - truth)[:, middle, middle] / truth[gland].mean())
            spectra[signal] = (frequency / settings.voxel_size, power)
    for signal, found in rows.items():
        snr, cnr, pooled, own = np.mean(found, 0)
        print(f"{signal}: SNR {snr:.1f}, CNR {cnr:.2f} (paper {TABLE_1[signal]}); pooled {pooled:.2f}; truth {own:.0f}")
    if plot:
        save_figure(curves_figure(spectra, "cycles per mm", "noise power / gland's value squared", "log"), plot)


@app.command()
def accuracy() -> None:
    """Each tissue's FBP value without noise, at full size, with the wraps undone and left in."""
    simulated = pnp.simulate(pnp.Simulation.load(PARALLEL, slices=1, noise=False), FIRST_SEED)
    masks = {
        tissue.name: interior(simulated.truth.labels, tissue) for tissue in (Tissue.FAT, Tissue.GLAND, Tissue.SKIN)
    }
    for signal, unwrap in (("absorption", True), ("phase", True), ("phase", False)):
        volume = pnp.reconstruct(simulated.scan, pnp.Config(method="fbp", signal=signal, unwrap=unwrap)).volume
        truth = simulated.truth.volumes[signal].numpy()
        errors = [f"{name} {volume[mask].mean() / truth[mask].mean() - 1:+.2%}" for name, mask in masks.items()]
        print(signal, "" if unwrap else "(wrapped)", *errors)


@app.command()
def weights(phantoms: int = 3, denoiser: str = "insidenet") -> None:
    """Phase PSNR with a fifth of the grating bad. The best of a sweep shows that no gain comes from the strength."""
    rows = []
    for seed in range(FIRST_SEED, FIRST_SEED + phantoms):
        simulated = pnp.simulate(pnp.Simulation(**SMALL, photons=10_000, defects=0.2), seed)
        measured, truth = prepare(simulated.scan), simulated.truth.volumes["phase"]
        A = pnp.DifferentialPhase(measured.geometry, measured.grid, measured.sensitivity)
        rows.append([metrics.psnr(pnp.fbp(A, measured.values), truth)])
        for given in (None, measured.weights):
            sweep = [pnp.admm(A, measured.values, denoiser, given, strength).volume for strength in (1, 0.5, 2, 4)]
            scores = [metrics.psnr(volume, truth) for volume in sweep]
            rows[-1] += [scores[0], max(scores)]
    print("FBP {:.1f} dB; unweighted {:.1f} (best {:.1f}); weighted {:.1f} (best {:.1f})".format(*np.mean(rows, 0)))


@app.command("one-shot")
def single(phantoms: int = 3, denoiser: str = "insidenet", visibility: float = 0.2, photons: float = 4000) -> None:
    """PSNR of absorption and phase, from five steps and from one exposure with five times the photons."""
    scanners = {"five steps": {}, "advancing": {}, "3-pixel fringes": {"advance": 0, "fringes": 64}}
    scanners["6-pixel fringes"] = {"advance": 0, "fringes": 32}
    for name, changes in scanners.items():
        scores = []
        for seed in range(FIRST_SEED, FIRST_SEED + phantoms):
            dose = {"photons": photons} if name == "five steps" else {"photons": 5 * photons, "scan": "one-shot"}
            simulated = pnp.simulate(pnp.Simulation(**SMALL, **dose, **changes, visibility=visibility), seed)
            configs = [pnp.Config(signal=signal, denoiser=denoiser) for signal in simulated.truth.volumes]
            if name == "five steps":
                volumes = [pnp.reconstruct(simulated.scan, config).volume for config in configs]
            else:
                volumes = one_shot(simulated.scan, configs[0]).result.volume
            scores.append(list(map(metrics.psnr, volumes, simulated.truth.volumes.values())))
        print("{}: absorption {:.1f} dB, phase {:.1f} dB".format(name, *np.mean(scores, 0)), flush=True)


if __name__ == "__main__":
    app()
