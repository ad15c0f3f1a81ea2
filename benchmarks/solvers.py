"""The default reconstruction beside its peers, on the reporting set: python benchmarks/solvers.py [PART ...]

The parts are the functions in PARTS; with none named, all run. Peers are tuned against the truth, and we are not.
"""

import sys
import tempfile
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from suite import PROTOCOLS, REPORTING, fine_object, row
from timing import best_time

import pnp
from pnp.simulation.breast import Tissue, breast
from pnp.training.scans import Problem, Protocol, scanned

SIZE = 256
STEP = 2**0.5  # of every sweep
DENOISERS = ("insidenet", "insidenet-gated", "unet", "bm3d", "tv")


@cache
def case(name: str, protocol: Protocol) -> Problem:
    return scanned(fine_object(name, SIZE // 2, 12) if protocol.cone else fine_object(name, SIZE), protocol)


def solved(scan: Problem, *prior: object, solver: object = pnp.admm, **options: object) -> pnp.Result:
    depth = pnp.Config().depth
    return solver(scan.A, scan.y, *prior, **{"weights": scan.weights, "depth": depth} | options)


def tuned(score: object, first: float = 1.0) -> float:
    """The best score, found by walking uphill from `first`."""
    score, at = cache(score), 0
    for direction in (1, -1):
        while abs(at) < 8 and score(first * STEP ** (at + direction)) > score(first * STEP**at):
            at += direction
    return score(first * STEP**at)


def post_hoc(scan: Problem, name: str) -> float:
    image, denoiser = pnp.fbp(scan.A, scan.y), pnp.denoiser(name)
    return tuned(lambda sigma: scan.psnr(denoiser(image, sigma)), float((image - scan.truth).std()))


def peers(name: str, protocol: Protocol) -> tuple[float, ...]:
    scan, tv = case(name, protocol), pnp.denoiser("tv", steps=40)
    best = tuned(lambda s: scan.psnr(solved(scan, tv, strength=s, depth=1, iterations=150).volume), STEP)
    return scan.psnr(pnp.fbp(scan.A, scan.y)), post_hoc(scan, "insidenet"), post_hoc(scan, "bm3d"), best


def quality() -> None:
    row("scan", "object", "FBP", "post-hoc insidenet", "post-hoc bm3d", "tuned TV", "default")
    for label, protocol in PROTOCOLS.items():
        for name in REPORTING[: 2 if protocol.cone else None]:
            ours = solved(scan := case(name, protocol))
            row(label, name, *peers(name, protocol), scan.psnr(ours.volume))


def svmbir() -> None:
    import svmbir as peer

    row("scan", "object", "svmbir dB", "s", "default dB", "s", "s to reach svmbir's PSNR", "nonnegative dB")
    with tempfile.TemporaryDirectory() as folder:
        for label in ("low dose", "sparse", "limited angle"):
            for name in REPORTING:
                scan, volumes = case(name, PROTOCOLS[label]), []

                def theirs(scan: Problem = scan, volumes: list = volumes) -> None:
                    options = {"weight_type": "transmission", "verbose": 0, "svmbir_lib_path": folder}
                    volumes.append(peer.recon(scan.y.numpy(), -scan.A.geometry.angles - np.pi / 2, **options))

                seconds = best_time(theirs, 1)
                turns = (np.rot90(each, n, (1, 2)).copy() for each in (volumes[0], volumes[0].mT) for n in range(4))
                score = max(map(scan.psnr, turns))  # its axes differ from ours
                psnr = cache(lambda n, scan=scan: scan.psnr(solved(scan, iterations=n).volume))
                enough = next((n for n in (1, 2, 3, 5, 10, 100) if psnr(n) >= score), None)
                times = [n and best_time(lambda scan=scan, n=n: solved(scan, iterations=n), 1) for n in (100, enough)]
                row(label, name, score, seconds, psnr(100), *times, scan.psnr(solved(scan, nonnegative=True).volume))


def convergence() -> None:
    row("scan", "object", "applications", "iterations", "dB from the limit", "iterations to 1e-5", "residual")
    for label in ("low dose", "sparse", "limited angle", "phase", "sparse phase"):
        for name in REPORTING:
            scan = case(name, PROTOCOLS[label])
            ours, limit = solved(scan), solved(scan, tolerance=1e-5, iterations=500)
            cells = ours.history[-1].applications, len(ours.history), scan.psnr(ours.volume) - scan.psnr(limit.volume)
            row(label, name, *cells, len(limit.history), f"{limit.history[-1].residual:.0e}")


def stability() -> None:
    row("object", "default", "500 iterations", "from zero", "clean scan: FBP", "default", "clean phase: FBP", "default")
    for name in REPORTING:
        scan = case(name, Protocol(views=400, photons=3e3))
        runs = [{}, {"tolerance": 0, "iterations": 500}, {"start": torch.zeros_like(scan.truth)}]
        cells = [scan.psnr(solved(scan, **options).volume) for options in runs]
        for clean in (case(name, Protocol(400, np.inf)), case(name, Protocol(400, 1e12, phase=True))):
            cells += [clean.psnr(pnp.fbp(clean.A, clean.y)), clean.psnr(solved(clean).volume)]
        row(name, *cells)


def strength() -> None:
    row("views", "photons", *(f"{name}: dB below the best" for name in REPORTING), "without weights, the worst")
    for views in (45, 180, 720):
        for photons in (2e3, 2e4, 2e5):
            scans, losses = [case(name, Protocol(views, photons)) for name in REPORTING], []
            for scan, weights in [(scan, scan.weights) for scan in scans] + [(scan, None) for scan in scans]:
                score = cache(lambda s, scan=scan, w=weights: scan.psnr(solved(scan, strength=s, weights=w).volume))
                losses.append(tuned(score) - score(1.0))
            row(views, f"{photons:.0f}", *losses[: len(scans)], max(losses[len(scans) :]))


def lesions() -> None:
    """Five noise draws of a breast 77 mm wide, with a 2 mm lesion of 6% contrast and without it."""
    row("signal", "photons", "fat (%)", "gland (%)", "contrast kept (%)", "contrast where there is none (%)", "spread")
    settings = {"size": SIZE, "slices": 1, "voxel_size": 0.3, "lesion_diameter": 2}
    there, absent = (breast(pnp.Simulation(**settings, lesions=(each,)), 11, "cpu", 0) for each in (1.06, 1.0))
    for signal, protocol in (
        ("absorption", Protocol(400, 1e5, thickness=1.8)),
        ("phase", Protocol(400, 1e6, phase=True)),
    ):
        difference = F.avg_pool2d(there.volumes[signal] - absent.volumes[signal], 2)
        core, labels = difference > 0.9 * difference.max(), there.labels[:, ::2, ::2]
        tissues = [F.avg_pool2d((labels == each).float(), 7, 1, 3) == 1 for each in (Tissue.FAT, Tissue.GLAND)]
        scans = [[scanned(each.volumes[signal], protocol, seed) for seed in range(5)] for each in (there, absent)]
        with_it, without = (torch.stack([solved(scan).volume for scan in each]) for each in scans)
        truth = scans[1][0].truth
        errors = [100 * float(without[:, each].mean() / truth[each].mean() - 1) for each in tissues]
        kept = (with_it - without)[:, core].mean() / (scans[0][0].truth - truth)[core].mean()
        none = 100 * (without[:, core].mean(1) / truth[core].mean() - 1)
        row(signal, f"{protocol.photons:.0f}", *errors, 100 * float(kept), float(none.mean()), float(none.std()))


def priors() -> None:
    """Raw counts through the pipeline, so that a denoiser can also come before the logarithm."""
    row("denoiser", "--pre", "--post", "ADMM", "s", "PGD", "s")
    cases = [case(name, PROTOCOLS["low dose"]) for name in REPORTING]
    photons = PROTOCOLS["low dose"].photons
    for name in DENOISERS:
        cells = []
        for options in ({"pre": name}, {"post": name}, *({"method": m, "denoiser": name} for m in ("admm", "pgd"))):
            config, scores = pnp.Config(**{"method": "fbp", "center": (SIZE - 1) / 2, "checks": False} | options), []

            def run(config: pnp.Config = config, scores: list = scores) -> None:
                for each in cases:
                    counts, flats = (photons * torch.exp(-each.y) - 0.5).round().numpy(), np.full((1, SIZE), photons)
                    scan = pnp.Scan(projections=counts, flats=flats, angles=each.A.geometry.angles)
                    scores.append(each.psnr(pnp.reconstruct(scan, config).volume))

            seconds = best_time(run, 1, warm_up=False) / len(cases)
            cells += [float(np.mean(scores)), *[seconds] * ("method" in options)]
        row(name, *cells)


PARTS = {part.__name__: part for part in (quality, svmbir, convergence, stability, strength, lesions, priors)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(f"\n{part}")
        PARTS[part]()
