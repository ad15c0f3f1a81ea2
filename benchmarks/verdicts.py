"""How often the checks are right, and what they cost: python benchmarks/verdicts.py [PART ...]

The parts are the functions in PARTS; with none named, all run.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from fidelity import trials
from suite import row
from timing import best_time

import pnp

sys.path.append(str(Path(__file__).parents[1]))
from tests.operators.ellipsoids import line_integrals, radii

COLUMNS, ROWS, PITCH = 128, 5, 24  # the rows are far apart, as if taken from a detector of 120
UNFITTED = pnp.Config.when_absent  # the settings that switch the fitting off
CAUSES = {  # for each fault, the causes that name it rightly
    "axis 2 columns off": ("axis",),
    "span wrong by 5%": ("angles",),
    "reversed rotation": ("direction",),
    "cone taken for parallel": ("beam shape",),
    "tilt of a degree": ("tilt",),
    "sample moved by 3 pixels": ("motion",),
}


def parts(rng: np.random.Generator) -> list[tuple]:
    """An elliptic cylinder that holds long ellipsoids."""
    axes, value = rng.uniform(34, 52, 2), rng.uniform(0.008, 0.03)
    middle, inner = rng.uniform(-4, 4, 2), []
    for angle, reach, radius in rng.uniform((0, 0.05, 2), (2 * np.pi, 0.6, 8), (rng.integers(4, 16), 3)):
        place = middle + axes * reach**0.5 * [np.cos(angle), np.sin(angle)]
        inner.append((value * rng.uniform(-0.5, 1.2), (*place, rng.uniform(-50, 50)), (radius, radius, 60)))
    return [(value, (*middle, 0), (*axes, np.inf)), *inner]


def outcome(seed: int, fault: str | None) -> tuple[float, pnp.Reconstruction]:
    """FBP's error, and the run. With no fault, the same scan is sound."""
    rng = np.random.default_rng(seed)
    objects, photons, sign = parts(rng), 10 ** rng.uniform(3.5, 5.5), rng.choice([-1, 1])
    cone, views = seed % 2, round(10 ** rng.uniform(1.8, 2.5))
    angles = np.linspace(0, 2 * np.pi if cone or rng.random() < 0.5 else np.pi, views, endpoint=False)
    known = {"pixel_size": (PITCH, 1.0)}
    if cone:
        near = rng.uniform(250, 600)
        known = {"pixel_size": (1.5 * PITCH, 1.5), "source_to_axis": near, "source_to_detector": 1.5 * near}
    center, when, where = 63.5 + rng.uniform(-3, 3), rng.uniform(0.25, 0.75), rng.uniform(0, 2 * np.pi)
    beam = pnp.cone_beam if cone else pnp.parallel_beam
    geometry = beam(angles=angles, detector_shape=(ROWS, COLUMNS), center=center, **known)
    shift = np.zeros((views, ROWS, 1, 1))
    if fault == "tilt of a degree":
        shift += sign * np.tan(np.radians(1)) * PITCH * (np.arange(ROWS) - ROWS // 2)[:, None, None]
    if fault == "sample moved by 3 pixels":
        shift += (3 * (np.arange(views) > when * views) * np.cos(angles - where))[:, None, None, None]
    lines = np.mean([line_integrals(geometry, objects, shift + part) for part in (-0.25, 0.25)], 0)
    stated = {"angles": angles, **known}
    stated |= {
        "span wrong by 5%": {"angles": angles * (1 + 0.05 * sign)},
        "reversed rotation": {"angles": -angles},
        "cone taken for parallel": {"pixel_size": (PITCH, 1.0), "source_to_axis": None, "source_to_detector": None},
    }.get(fault, {})
    counts, flats = rng.poisson(photons * np.exp(-lines)).astype("f4"), np.full((ROWS, COLUMNS), photons)
    scan = pnp.Scan(projections=counts, flats=flats, reversed_rotation=False, **stated)
    center += 2 * sign * (fault == "axis 2 columns off")
    result = pnp.reconstruct(scan, pnp.Config(method="fbp", window="hann", center=center, **UNFITTED))
    truth = sum(each[0] * (radii(result.grid, each) < 1) for each in objects)
    volume = result.volume[:, ::-1] if fault == "reversed rotation" else result.volume
    return float(np.linalg.norm((volume - truth)[1:-1] if cone else volume - truth)), result


def faults(seeds: range = range(1000, 1040)) -> None:
    """A fault counts where it raises FBP's error by a fifth."""
    found, alarms = defaultdict(list), 0
    for seed in seeds:
        sound, result = outcome(seed, None)
        alarms += not result.passed
        for fault, causes in CAUSES.items():
            if seed % 2 or fault not in ("reversed rotation", "cone taken for parallel"):
                error, result = outcome(seed, fault)
                named = result.verdict[0].values.get("cause") in causes
                found[fault].append((error > 1.2 * sound, not result.passed, named))
    row("fault", "scans", "caught (%)", "of those that count", "caught (%)", "cause named (%)")
    for fault, each in (found | {"all": np.concatenate([*found.values()])}).items():
        counts, caught, named = np.transpose(each)
        shares = (
            round(100 * float(np.mean(flags))) if len(flags) else ""
            for flags in (caught, caught[counts], named[counts])
        )
        row(fault, len(each), next(shares), counts.sum(), *shares)
    print(f"Without a fault, {alarms} of {len(seeds)} failed.")


def alarms(seeds: range = range(2000, 2100), folder: str = "test") -> None:
    """The default on the sound scans of fidelity.py's sweep."""
    failed = []
    for each in trials(seeds, folder):
        result = pnp.reconstruct(each.scans[1], pnp.Config(center=(each.scans[1].projections.shape[-1] - 1) / 2))
        failed += [f"{each.label}: {result.verdict[0]}"] * (not result.passed)
    print(f"{len(failed)} of {len(seeds)} failed.", *failed, sep="\n")


def cost() -> None:
    row("views x rows x columns", "method", "seconds without the checks", "with them and the page", "page (MB)")
    for views, rows, size, method in ((180, 2, 128, "admm"), (360, 112, 256, "admm"), (900, 128, 1024, "fbp")):
        scan = pnp.simulate(
            pnp.Simulation(scan="absorption", size=size, slices=2, views=views, voxel_size=150 / size)
        ).scan
        taller = {name: np.tile(getattr(scan, name), (1, rows // 2, 1)) for name in ("projections", "flats")}
        scan = replace(scan, darks=None, **taller)
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "page.html")

            def run(checks: bool, scan: pnp.Scan = scan, method: str = method, page: Path = page) -> None:
                result = pnp.reconstruct(scan, pnp.Config(method=method, checks=checks))
                if checks:
                    result.save_page(page, overwrite=True)

            times = [
                best_time(lambda each=each: run(each), 1, warm_up=rows == 2 or method == "fbp")
                for each in (False, True)
            ]
            row(" x ".join(map(str, scan.projections.shape)), method, *times, page.stat().st_size / 1e6)


PARTS = {part.__name__: part for part in (faults, alarms, cost)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(f"\n{part}")
        PARTS[part]()
