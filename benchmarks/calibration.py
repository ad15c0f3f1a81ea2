"""How well and how fast scans calibrate themselves: `python benchmarks/calibration.py [axis harm rings speed]`."""

import sys
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

import pnp
from operators.geometry import CircularGeometry, DivergentBeam
from pnp.preprocess import prepare
from pnp.preprocess.center import NoAxis, find_center

PATHS = [("parallel", 180), ("parallel", 180), ("parallel", 360), ("fan", 360), ("fan", 205)]
OFF = pnp.Config.when_absent


def geometry_of(beam: str, span: float, views: int, columns: int, center: float) -> CircularGeometry:
    shared = {"angles": np.deg2rad(np.arange(views) * span / views), "detector_shape": (1, columns), "center": center}
    if beam == "parallel":
        return pnp.parallel_beam(**shared)
    return pnp.fan_beam(**shared, source_to_axis=3 * columns, source_to_detector=3 * columns)


def integrals(rng: np.random.Generator, geometry: CircularGeometry, radius: float, through: float) -> np.ndarray:
    """Of an ellipse that holds 3 to 30 rods and holes."""
    value, other, (x, y) = through / (2 * radius), radius * rng.uniform(0.6, 1), rng.uniform(-0.06, 0.06, 2) * radius
    parts = [(x, y, radius, other, value)]
    for _ in range(rng.integers(3, 31)):
        size, place = max(rng.uniform(0.02, 0.12) * radius, 1.5), rng.random() ** 0.5 * np.exp(7j * rng.random())
        at = x + 0.95 * (radius - size) * place.real, y + 0.95 * (other - size) * place.imag
        parts.append((*at, size, size, value * rng.choice([-0.8, -0.3, 0.4, 1])))
    across, angles = geometry.column_positions() + np.c_[[-0.25, 0.25]], geometry.angles[:, None, None]
    if isinstance(geometry, DivergentBeam):
        fan = np.arctan(across / geometry.source_to_detector)
        across, angles = geometry.source_to_axis * np.sin(fan), angles - fan
    cos, sin, total = np.cos(angles), np.sin(angles), 0
    for x, y, a, b, value in parts:
        width = (a * cos) ** 2 + (b * sin) ** 2
        total += 2 * value * a * b / width * np.sqrt(np.maximum(width - (across - x * cos - y * sin) ** 2, 0))
    return np.mean(total, 1, np.float32, keepdims=True)


def scan_of(rng: np.random.Generator, geometry: CircularGeometry, lines: np.ndarray, photons: float) -> pnp.Scan:
    source = {name: getattr(geometry, name, None) for name in ("source_to_axis", "source_to_detector")}
    counts, flats = rng.poisson(photons * np.exp(-lines)).astype(np.float32), np.full((1, *lines.shape[1:]), photons)
    return pnp.Scan(projections=counts, flats=flats, angles=geometry.angles, pixel_size=1.0, **source)


def ordinary(count: int) -> Iterator[tuple[CircularGeometry, np.ndarray, pnp.Scan]]:
    """One row of 96 to 256 columns, 60 to 360 views and 500 to 50,000 photons. Half of the objects are truncated."""
    rng = np.random.default_rng(0)
    for number in range(count):
        columns, views = int(rng.choice([96, 128, 192, 256])), int(rng.choice([60, 90, 180, 360]))
        geometry = geometry_of(*PATHS[number % len(PATHS)], views, columns, columns * rng.uniform(0.4, 0.6))
        lines = integrals(rng, geometry, columns * rng.uniform(0.25, 0.7), rng.uniform(0.3, 2.5))
        yield geometry, lines, scan_of(rng, geometry, lines, 10 ** rng.uniform(2.7, 4.7))


def size(geometry: CircularGeometry, lines: np.ndarray) -> float:
    """The norm of their FBP, within 0.35 of the width from the axis."""
    (image,), along = pnp.fbp(pnp.Absorption(geometry), lines), np.linspace(-0.5, 0.5, lines.shape[2])
    return float(np.linalg.norm(image[np.hypot(along[:, None], along) < 0.35]))


def axis(count: int = 600) -> None:
    found = []
    for geometry, _, scan in ordinary(count):
        try:
            lines = -np.log((scan.projections + 0.5) / scan.flats[:])
            center, error = find_center(lines, replace(geometry, center=(lines.shape[2] - 1) / 2))
        except NoAxis:
            continue
        found.append((abs(center - geometry.center), error))
    misses, errors = np.transpose(found)
    wrong = np.count_nonzero(misses > np.maximum(1, 3 * errors))
    print(f"{count - len(found)} of {count} refused; {wrong} off by over a column and three standard errors")
    print(f"miss in columns: median {np.median(misses):.3f}, largest {misses.max():.2f}")


def harm(count: int = 150) -> None:
    ratios = []
    for geometry, lines, scan in ordinary(count):
        on, off = (prepare(scan, pnp.Config(center=geometry.center, **each)).values for each in ({}, OFF))
        ratios.append(1 if np.array_equal(on, off) else size(geometry, on - lines) / size(geometry, off - lines))
    print(f"{np.count_nonzero(np.not_equal(ratios, 1))} of {count} changed; largest error ratio {max(ratios):.3f}")


def gain_errors(rng: np.random.Generator, *shape: int) -> np.ndarray:
    parts = {width: ndimage.gaussian_filter1d(rng.normal(size=shape), width) for width in (0.3, 2, 6)}
    return sum(share * each / each.std() for share, each in zip((0.004, 0.01, 0.015), parts.values(), strict=True))


def rings(count: int = 8) -> None:
    rng = np.random.default_rng(0)
    for beam, span in PATHS[1:]:
        geometry, shares = geometry_of(beam, span, 240, 256, 129.2), []
        for _ in range(count):
            sound = scan_of(rng, geometry, integrals(rng, geometry, 105, 1.6), 5000)
            faulty = replace(sound, projections=sound.projections * np.exp(gain_errors(rng, 256)))
            settings = ({"remove_rings": False}, {"remove_wide_rings": False}, {})
            configs = [pnp.Config(center=129.2, **each) for each in settings]
            left = [size(geometry, prepare(faulty, each).values - prepare(sound, each).values) for each in configs]
            shares.append(np.divide(left[1:], left[0]))
        (narrow, both), worst = np.mean(shares, 0), np.max(shares, 0)[1]
        print(
            f"{beam}, {span} degrees: {narrow:.0%} left by the narrow filter, {both:.0%} by both, at most {worst:.0%}"
        )


def speed() -> None:
    """CPU seconds, for a scan that needs its tilt, hardening and rings undone."""
    rng, rows = np.random.default_rng(0), np.arange(200) - 99.5
    geometry = geometry_of("parallel", 180, 400, 512, 255.5)
    lines = integrals(rng, geometry, 200, 1.6).repeat(len(rows), 1)
    for row, height in enumerate(rows):
        lines[:, row] = ndimage.shift(lines[:, row], (0, 0.006 * height), order=1)
    sound = scan_of(rng, geometry, lines[:, 100:101].repeat(len(rows), 1), 5000)
    faulty = scan_of(rng, geometry, np.log1p(lines / 3) * 3 + gain_errors(rng, len(rows), 512), 5000)
    pnp.reconstruct(faulty, pnp.Config(method="fbp", slices="0:9"))
    for name, scan, settings in (("corrections off", faulty, OFF), ("sound", sound, {}), ("faulty", faulty, {})):
        start = time.process_time()
        result = pnp.reconstruct(scan, pnp.Config(method="fbp", **settings))
        print(f"{name}: {time.process_time() - start:.2f} s;", *(each.name for each in result.findings))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["axis", "harm", "rings", "speed"]:
        globals()[name]()
