"""Whether the default keeps what FBP shows, and invents nothing: python benchmarks/fidelity.py [PART ...]

The parts are the functions in PARTS; with none named, all run. Each scan goes through `pnp.reconstruct` as raw counts.
A feature's contrast is its mean less that of a ring round it, with and without the feature under the same noise.
"""

import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage, stats
from skimage import io, transform
from suite import PROTOCOLS, REPORTING, fine_object, row

import pnp
from pnp.cli.demo import SCANS
from pnp.simulation.breast import Tissue
from pnp.training.scans import scanned
from pnp.training.textures import random_slices

DATA = Path(os.environ.get("PNP_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
SIZE, SEEDS = 128, range(1000, 1200)
WALNUT = {"center": 127.5, "source_to_axis": 210.66, "source_to_detector": 553.74, "pixel_size": 0.4}
HANN = {"method": "fbp", "window": "hann"}


@dataclass(frozen=True)
class Trial:
    """A random scan, with some faint discs or without them."""

    label: str
    scans: list[pnp.Scan]  # without and with
    truth: np.ndarray  # of the middle slice, without
    seen: np.ndarray
    observers: list[np.ndarray]  # for each disc
    sigmas: list[float]  # of each observer, on FBP's noise

    def slices(self, **settings: object) -> list[np.ndarray]:
        config = pnp.Config(center=(self.scans[0].projections.shape[-1] - 1) / 2, size=SIZE, checks=False, **settings)
        return [(volume := pnp.reconstruct(scan, config).volume)[len(volume) // 2] for scan in self.scans]


def distance(size: int, x: float = 0, y: float = 0) -> np.ndarray:
    """From a point, in voxels of the reconstruction."""
    along = (np.arange(size) + 0.5) * SIZE / size - SIZE / 2
    return np.hypot(along - x, along[:, None] - y)


def observer(apart: np.ndarray, radius: float, gap: float = 1, reach: float = 4.5) -> np.ndarray:
    inside, ring = apart < radius, (apart > radius + gap) & (apart < radius + reach)
    return inside / inside.sum() - ring / ring.sum()


def body(rng: np.random.Generator, pictures: list[Path]) -> tuple[str, np.ndarray]:
    """At twice the resolution."""
    kind, fine = rng.choice(["rods", "material", "picture"][: 2 + bool(pictures)]), 2 * SIZE
    inside = np.ones((fine, fine))
    if kind == "rods":
        for x, y, radius in rng.uniform((-45, -45, 2), (45, 45, 9), (8, 3)):
            inside[distance(fine, x, y) < radius] = rng.choice([0, 0.7, 1.5, 2.5])
    else:
        torch.manual_seed(int(rng.integers(2**31)))
        texture = random_slices(1, fine)[0].numpy() if kind == "material" else io.imread(rng.choice(pictures), True)
        texture = transform.resize(texture.astype(float), (fine, fine))
        inside = 0.4 + (texture - texture.min()) / np.ptp(texture)
    return kind, inside * (distance(fine) < 60)


def trial(seed: int, pictures: list[Path]) -> Trial:
    rng = np.random.default_rng(seed)
    kind, fine = body(rng, pictures)
    beam, photons = rng.choice(["parallel", "fan", "cone"], p=[0.55, 0.35, 0.1]), 10 ** rng.uniform(2.7, 5.5)
    span = rng.choice([180 if beam == "parallel" else 220, 360, 130], p=[0.45, 0.4, 0.15])
    views, rows = round(10 ** rng.uniform(1.4, 2.55)), 6 if beam == "cone" else 1
    columns = round(rng.uniform(64, 110)) if rng.random() < 0.2 else SIZE + 4
    blur = rng.uniform(0.4, 1.0) if rng.random() < 0.3 else 0
    known = {"angles": np.radians(np.arange(views) * span / views), "pixel_size": 1.0}
    if beam != "parallel":
        known |= {"pixel_size": 1.5, "source_to_axis": 3.0 * SIZE, "source_to_detector": 4.5 * SIZE}
    geometry = getattr(pnp, f"{beam}_beam")(detector_shape=(rows, columns), **known)
    height, width = geometry.pixel_size
    rays = replace(geometry, detector_shape=(rows, 2 * columns), pixel_size=(height, width / 2), center=columns - 0.5)
    depth = rows + 4 * (beam == "cone")
    project = pnp.Absorption(rays, pnp.Grid((depth, 2 * SIZE, 2 * SIZE), (1, 0.5, 0.5)))

    def lines(image: np.ndarray) -> np.ndarray:
        return project(np.repeat(image[None], depth, 0)).reshape(views, rows, columns, 2).mean(-1)

    def detected(values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(values, (0, blur, blur))

    fine *= rng.uniform(1, 4) / lines(fine).max()
    expected = photons * np.exp(-lines(fine))
    A = pnp.Absorption(geometry, pnp.Grid((rows, SIZE, SIZE)))
    noise = pnp.fbp(A, detected_noise(rng, expected, detected), "hann")[:, rows // 2]
    reach, places, discs = min(52, columns / 2 - 10), [], np.zeros_like(fine)
    observers, sigmas = [], []
    for x, y, radius in rng.uniform((-reach, -reach, 1.3), (reach, reach, 5), (200, 3)):
        if len(places) < 6 and np.hypot(x, y) < reach and all(np.hypot(x - a, y - b) > 22 for a, b in places):
            places.append((x, y))
            observers.append(observer(distance(SIZE, x, y), radius))
            shifts = [(dy, dx) for dy in (-4, 0, 4) for dx in (-4, 0, 4)]
            sigmas.append(np.std([(noise * np.roll(observers[-1], each, (0, 1))).sum((1, 2)) for each in shifts]))
            disc = distance(2 * SIZE, x, y) < radius
            contrast = rng.uniform(6, 16) * sigmas[-1]
            discs[disc] = -contrast if contrast < fine[disc].min() and rng.random() < 0.5 else contrast
    draws, scans = rng.random(expected.shape).clip(1e-9), []
    for mean in (expected, expected * np.exp(-lines(discs))):
        counts, flats = detected(stats.poisson.ppf(draws, mean)), np.full((rows, columns), photons)
        scans.append(pnp.Scan(projections=counts.astype("f4"), flats=flats, reversed_rotation=False, **known))
    label = (
        f"{seed}: {kind}, {beam}, {views} views over {span}, {photons:.0f} photons, {columns} columns, blur {blur:.1f}"
    )
    truth = fine.reshape(SIZE, 2, SIZE, 2).mean((1, 3))
    return Trial(label, scans, truth, distance(SIZE) < min(SIZE, columns) / 2 - 3, observers, sigmas)


def detected_noise(rng: np.random.Generator, expected: np.ndarray, detected: Callable) -> np.ndarray:
    """Eight draws of the line integrals' noise."""
    return np.stack([detected(rng.normal(size=expected.shape) * expected**0.5) / expected for _ in range(8)])


def trials(seeds: range = SEEDS, folder: str = "test") -> Iterator[Trial]:
    pictures = sorted((DATA / "images" / folder).glob("*.png"))
    return (trial(seed, pictures) for seed in seeds)


def sweep(*choice: object) -> None:
    gains, kept, worse = [], [], []
    for each in trials(*choice):
        ours, hann, ramp = (each.slices(**settings) for settings in ({}, HANN, {"method": "fbp"}))
        errors = [np.linalg.norm((slices[0] - each.truth)[each.seen]) for slices in (ours, hann, ramp)]
        gains.append(20 * np.log10(min(errors[1:]) / errors[0]))
        worse += [f"{each.label}: {gains[-1]:.2f} dB"] * int(gains[-1] < 0)
        for weights, sigma in zip(each.observers, each.sigmas, strict=True):
            found, shown = (((present - absent) * weights).sum() for absent, present in (ours, hann))
            kept += [found / shown] * int(abs(shown) > 5 * sigma)
    row("scans", "worse than FBP", "dB above it: least", "median", "features", "keep half (%)", "median kept (%)")
    half = 100 * float(np.mean(np.array(kept) >= 0.5))
    row(
        len(gains),
        len(worse),
        float(min(gains)),
        float(np.median(gains)),
        len(kept),
        half,
        100 * float(np.median(kept)),
    )
    print(*worse, sep="\n")


def lesions(seeds: range = range(100, 112)) -> None:
    """On the demo's scans, eight faint lesions of 3 mm in each breast. The observer knows their places."""
    row("scan", "contrast (%)", "AUC: FBP", "FBP, Hann", "default")
    for (signal, settings), contrast in zip(SCANS.items(), (1.06, 1.02), strict=True):
        scores = []
        for seed in seeds:
            changes = ({"lesions": (each,) * 8, "lesion_diameter": 3} for each in (1.0, contrast))
            both = [pnp.simulate(settings.model_copy(update=each), seed=seed) for each in changes]
            cores, count = ndimage.label(both[0].truth.labels[0].numpy() == Tissue.LESION)
            y, x = np.indices(cores.shape)
            places = ndimage.center_of_mass(cores > 0, cores, range(1, count + 1))
            weights = [observer(np.hypot(y - a, x - b), 1.5 / settings.voxel_size, 0.5, 2.5) for a, b in places]
            configs = [pnp.Config(checks=False, **each) for each in ({"method": "fbp"}, HANN, {})]
            slices = np.array([[pnp.reconstruct(each.scan, config).volume[0] for each in both] for config in configs])
            scores.append(np.tensordot(slices, np.array(weights), ((2, 3), (1, 2))))
        areas = [stats.mannwhitneyu(there, absent)[0] / there.size**2 for absent, there in np.concatenate(scores, 2)]
        row(signal, round(100 * (contrast - 1)), *map(float, areas))


def clinical(folder: str = "test") -> None:
    """The mean PSNR on real pictures that training never saw, each scanned at 128 x 128."""
    row("scan", "pictures", "FBP", "default")
    paths = sorted((DATA / "images" / folder).glob("*.png"))
    for label in ("low dose", "sparse", "limited angle", "phase"):
        scores = []
        for path in paths[:: -(-len(paths) // 28)]:
            fine = transform.resize(io.imread(path, True).astype("f4"), (2 * SIZE, 2 * SIZE))
            scan = scanned(torch.tensor(fine * (distance(2 * SIZE) < 62))[None], PROTOCOLS[label])
            found = pnp.fbp(scan.A, scan.y), pnp.admm(scan.A, scan.y, weights=scan.weights).volume
            scores.append(list(map(scan.psnr, found)))
        row(label, len(scores), *np.mean(scores, 0).tolist())


def volumes(names: tuple[str, ...] = REPORTING[:2]) -> None:
    """PSNR on 16 slices of 128 x 128."""
    row("scan", "object", "slice by slice", "default")
    for label, protocol in PROTOCOLS.items():
        for name in names:
            scan = scanned(fine_object(name, SIZE, 16), protocol)
            solved = (pnp.admm(scan.A, scan.y, weights=scan.weights, depth=depth) for depth in (1, 4))
            row(label, name, *(scan.psnr(each.volume) for each in solved))


def walnut() -> None:
    """Binned by 2, from 30 views, against FDK of the other 210."""
    whole, few = pnp.read_scan(next((DATA / "walnut").glob("*.h5"))), np.arange(240) % 8 == 0

    def of(views: np.ndarray, **settings: object) -> np.ndarray:
        scan = replace(whole, projections=whole.projections[:240][views], angles=whole.angles[:240][views])
        return pnp.reconstruct(scan, pnp.Config(binning=2, checks=False, **WALNUT, **settings)).volume

    reference = of(~few, method="fbp")
    row("FDK", "slice by slice", "default")
    row(*(pnp.metrics.psnr(of(few, **each), reference) for each in ({"method": "fbp"}, {"depth": 1}, {})))


PARTS = {part.__name__: part for part in (sweep, lesions, clinical, volumes, walnut)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(f"\n{part}")
        PARTS[part]()
