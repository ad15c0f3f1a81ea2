"""The rows of everything.py that go through Python. A slow peer is timed on some views or one row, and scaled."""

# ruff: noqa: B023 (each lambda is timed before its loop goes on)

import math
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import floors
import h5py
import numpy as np
import planar
import tifffile
import torch
from cases import FOLDER, SIZES, Row, Size, measurements, pair, scan_file, seconds, simulation, slices
from cone import circle, helix, run_rtk
from fbp import algotom_fbp
from files import hdf5, tiffs
from preprocess import DARK, PHOTONS, algotom_corrected
from skimage import metrics, restoration
from timing import best_time

import pnp
from pnp.grating import one_shot
from pnp.preprocess import prepare

ASTRA_WORK, RTK_WORK = 1e8, 5e7  # voxels x views that they are timed on
RANDOM = np.random.default_rng(0)


def projectors(size: Size) -> Iterator[Row]:
    for beam in ("parallel", "fan"):
        A = pnp.Absorption(planar.scan(beam, *size.shape))
        x, y, floor = _noise(A.grid.shape), _noise(size.shape), floors.projecting(A)
        forward, adjoint = _astra(beam, size)
        yield Row(f"{beam}, forward", size.shape, seconds(lambda: A(x)), floor, "ASTRA", forward)
        yield Row(f"{beam}, adjoint", size.shape, seconds(lambda: A.T(y)), floor, "ASTRA", adjoint)
        peer = ("ASTRA's adjoint", adjoint) if beam == "fan" else ("algotom", _algotom_fbp(size))
        yield Row(f"{beam}, FBP", size.shape, seconds(lambda: pnp.fbp(A, y)), floor, *peer)
    A = pnp.DifferentialPhase(planar.scan("parallel", *size.shape))
    both = sum(_astra("parallel", size))
    yield Row("phase, forward and adjoint", size.shape, seconds(lambda: A.T(A(x))), 2 * floor, "ASTRA", both)
    yield Row("phase, FBP", size.shape, seconds(lambda: pnp.fbp(A, y)), floor, "algotom", _algotom_fbp(size))


def cone(size: Size) -> Iterator[Row]:
    views, height, width = size.cone
    geometry = circle(views, detector_shape=(height * 5 // 4, width * 5 // 4), pixel_size=1.3)
    A = pnp.Absorption(geometry, pnp.Grid((height, width, width)))
    x, y, floor = _noise(A.grid.shape), _noise(geometry.shape), floors.projecting(A)
    some = slice(None, None, math.ceil(x.size * views / RTK_WORK / 4))
    few, theirs = geometry.select(views=some), {}
    for name, work in {"forward": lambda: A(x), "adjoint": lambda: A.T(y), "FDK": lambda: pnp.fbp(A, y)}.items():
        theirs[name] = run_rtk(name, few, x, y[some])[0] * views / few.views
        yield Row(f"cone, {name}", y.shape, seconds(work), floor, "RTK", theirs[name])
    B, both = A.on(geometry=helix(few)), (theirs["forward"] + theirs["adjoint"]) * few.views / views
    yield Row(
        "helix, forward and adjoint", few.shape, seconds(lambda: B.T(B(x))), 2 * floors.projecting(B), "RTK", both
    )


def denoisers(size: Size) -> Iterator[Row]:
    import bm3d as pypi

    images = slices(size)
    sigma, crop = float(pnp.estimate_noise(images)[0].mean()), images[0, :200, :200]
    peers = {
        "tv": ("scikit-image", lambda: restoration.denoise_tv_chambolle(crop, sigma, eps=0, max_num_iter=150)),
        "bm3d": ("PyPI's", lambda: pypi.bm3d(crop, sigma)),
    }
    for name in ("insidenet", "insidenet-gated", "unet", "tv", "bm3d"):
        denoiser, peer = pnp.denoiser(name), ()
        floor = math.nan if name == "bm3d" else images.size * floors.denoising(name)
        if name in peers:
            peer = peers[name][0], seconds(peers[name][1]) * images.size / crop.size
        yield Row(name, images.shape, seconds(lambda: denoiser(images, sigma)), floor, *peer)
    ours = seconds(lambda: pnp.estimate_noise(images))
    theirs = seconds(lambda: restoration.estimate_sigma(images, channel_axis=0))
    yield Row("noise estimate", images.shape, ours, floors.moving(images.nbytes), "scikit-image", theirs)


def solvers(size: Size) -> Iterator[Row]:
    A, y, weights = measurements(size)
    cases = [("ADMM", pnp.admm, A, y, "insidenet")]
    if size != SIZES["large"]:
        phase = pnp.DifferentialPhase(A.geometry, A.grid)
        cases += [("ADMM", pnp.admm, A, y, "tv"), ("PGD", pnp.pgd, A, y, "insidenet")]
        cases += [("ADMM of phase", pnp.admm, phase, np.gradient(y, axis=2), "insidenet")]
    for name, solve, operator, values, prior in cases:
        results = []
        taken = seconds(lambda: results.append(solve(operator, values, prior, weights)))
        yield Row(f"{name}, {prior}", y.shape, taken, floors.solving(operator, prior, results[0].history))


def scans(size: Size) -> Iterator[Row]:
    scan = pnp.read_scan(scan_file(size))
    scan = replace(scan, projections=scan.projections[:])
    counts, corrections = scan.projections, _algotom_corrections(size)
    moved = floors.moving(10 * counts.size)  # counts in; values and weights out
    yield Row("preprocessing", size.shape, seconds(lambda: prepare(scan)), moved, "algotom", corrections)
    ours = seconds(lambda: pnp.reconstruct(scan, pnp.Config(method="fbp")))
    yield Row("pnp.reconstruct, FBP", size.shape, ours, *whole_fbp(size))

    steps = RANDOM.poisson(1e4, (size.views, 5, 1, size.columns)).astype(np.float32).repeat(size.rows, 2)
    ours = seconds(lambda: pnp.retrieve(steps, steps[0], step_phases=np.arange(5) * 0.4 * np.pi))
    theirs = seconds(lambda: np.angle(np.fft.rfft(steps[:, :, :1], axis=1)[:, 1])) * size.rows
    yield Row("grating retrieval", steps.shape, ours, floors.moving(2.2 * steps.nbytes), "NumPy's FFT", theirs)


def gratings(size: Size) -> Iterator[Row]:
    settings, found = simulation(size), []
    taken = seconds(lambda: found.append(pnp.simulate(settings)))
    scan, shape = found[0].scan, found[0].scan.projections.shape
    yield Row("pnp.simulate", shape, taken, *simulating(size))
    floor = floors.projecting(pnp.Absorption(found[0].geometry)) + floors.moving(scan.projections.nbytes)
    ours, peer = seconds(lambda: pnp.reconstruct(scan, pnp.Config(method="fbp"))), whole_fbp(size)[2]
    yield Row("pnp.reconstruct, phase by FBP", shape, ours, floor, "algotom", peer * size.planes / size.rows)
    counts = scan.projections.astype(int)
    ours, theirs = seconds(lambda: pnp.thin(scan.projections, 0.1)), seconds(lambda: RANDOM.binomial(counts, 0.1))
    yield Row("pnp.thin", shape, ours, floors.moving(2 * scan.projections.nbytes), "NumPy", theirs)
    if size != SIZES["large"]:
        single, results = pnp.simulate(simulation(size._replace(planes=1), scan="one-shot", photons=2e5)), []
        taken = seconds(lambda: results.append(one_shot(single.scan).result))
        floor = 2 * floors.solving(pnp.Absorption(single.geometry), "insidenet", results[0].history)
        yield Row("one-shot fit", single.scan.projections.shape, taken, floor)


def learning(size: Size) -> Iterator[Row]:
    """Crops have one size whatever the images', so one input shows all."""
    if size != SIZES["odd"]:
        return
    counts, noisy = pnp.read_scan(scan_file(size)).projections[:], torch.from_numpy(slices(size))
    fit = partial(pnp.denoiser("noise2inverse").fitted, noisy, noisy.flip(0), float(noisy.std()), 20)
    works = {"noise2self": partial(pnp.denoiser("noise2self"), counts), "noise2inverse, 20 steps": fit}
    for name in ("insidenet", "unet"):
        works[f"pnp.train, {name}, 10 steps"] = partial(pnp.train, pnp.Training(denoiser=name, steps=10, **pair(size)))
    for name, work in works.items():
        floor = floors.products(work)
        yield Row(name, counts.shape if name == "noise2self" else noisy.shape, seconds(work), floor)


def files(size: Size) -> Iterator[Row]:
    counts = pnp.read_scan(scan_file(size)).projections[:]
    gzip = {"compression": "gzip", "compression_opts": 1, "shuffle": True}
    formats = [("HDF5", "h5py", hdf5, {}), ("gzip HDF5", "h5py", hdf5, gzip), ("TIFF folder", "tifffile", tiffs, {})]
    for name, library, write, storage in formats:
        (folder := FOLDER / f"{name} {size.columns}").mkdir()
        path, read = write(folder, counts, **storage)
        ours, theirs = seconds(lambda: pnp.read_scan(path).projections[:]), seconds(lambda: read(...))
        yield Row(f"read {name}", size.shape, ours, floors.moving(2 * counts.nbytes), library, theirs)

    def write_hdf5(path: Path, volume: np.ndarray) -> None:
        with h5py.File(path, "w") as file:
            file["volume"] = volume

    result = pnp.reconstruct(pnp.read_scan(scan_file(size)), pnp.Config(method="fbp"))
    write_tiff = partial(tifffile.imwrite, photometric="minisblack")
    formats = {".h5": ("h5py", write_hdf5), ".tif": ("tifffile", write_tiff), ".npy": ("NumPy", np.save)}
    for suffix, (library, write) in formats.items():
        path, volume = FOLDER / f"volume{suffix}", result.volume
        ours = seconds(lambda: result.save(path, overwrite=True))
        theirs = seconds(lambda: (write(path, volume), _flush(path)))
        yield Row(f"write {suffix}", volume.shape, ours, floors.moving(2 * volume.nbytes), library, theirs)


def scores(size: Size) -> Iterator[Row]:
    images, truth = map(np.load, pair(size).values())
    floor = floors.moving(2 * images.nbytes)
    ours = seconds(lambda: (pnp.metrics.psnr(images, truth), pnp.metrics.ssim(images, truth)))
    yield Row("PSNR and SSIM", images.shape, ours, floor, "scikit-image", scoring(size))


def whole_fbp(size: Size) -> tuple[float, str, float]:
    """The floor of a scan's reconstruction by FBP, and algotom's corrections and FBP."""
    floor = floors.projecting(pnp.Absorption(planar.scan("parallel", *size.shape)))
    return floor + floors.moving(10 * math.prod(size.shape)), "algotom", _algotom_corrections(size) + _algotom_fbp(size)


@cache
def simulating(size: Size) -> tuple[float, str, float]:
    """The floor of two signals' projection from a grid twice as fine, and that by ASTRA with NumPy's noise."""
    fine = size._replace(rows=2 * size.planes, columns=2 * size.columns)
    noise = seconds(lambda: RANDOM.poisson(1e4, (size.views, 5, size.planes, size.columns)))
    floor = floors.projecting(pnp.Absorption(planar.scan("parallel", *fine.shape)))
    return floor, "ASTRA and NumPy", _astra("parallel", fine)[0] + noise


@cache
def scoring(size: Size) -> float:
    """scikit-image's seconds for PSNR and SSIM."""
    images = [np.load(path) for path in pair(size).values()]
    ssim = {"gaussian_weights": True, "channel_axis": 0, "data_range": 1}
    return seconds(
        lambda: (metrics.peak_signal_noise_ratio(*images, data_range=1), metrics.structural_similarity(*images, **ssim))
    )


@cache
def _astra(beam: str, size: Size) -> np.ndarray:
    views = min(size.views, math.ceil(ASTRA_WORK / size.columns**2))
    return np.array(planar.astra_pair(beam, views, size.columns)) * size.rows * size.views / views


@cache
def _algotom_fbp(size: Size) -> float:
    A, y, _ = measurements(size)
    algotom_fbp(y[:9, :1], A.geometry.angles[:9])  # compiles
    return size.rows * best_time(lambda: algotom_fbp(y[:, :1], A.geometry.angles), 1, warm_up=False)


@cache
def _algotom_corrections(size: Size) -> float:
    """Of zingers and stripes. Its search for the axis, which takes far longer, is left out."""
    row = (pnp.read_scan(scan_file(size)).projections[:, :1] - np.float32(DARK)) / PHOTONS
    return size.rows * seconds(lambda: algotom_corrected(row))


def _flush(path: Path) -> None:
    """To the disk, as ours is before it takes its name."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _noise(shape: tuple[int, ...]) -> np.ndarray:
    return RANDOM.random(shape, np.float32)
