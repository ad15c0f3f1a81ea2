"""Cone beam on the CPU beside itk-rtk: `python benchmarks/cone.py [SIZE [PIXEL_MM]]`, or `clinical`, or `others`.

The cube has 1 mm voxels and a magnification of 1.5, so a voxel is 1.5 / PIXEL_MM pixels wide.
`clinical` is FDK from 680 views of 1024 x 768 into 512 x 512 x 256, with the process's peak memory.
`others` times thin volumes whose voxels are two pixels wide, and a helical scan.
"""

import resource
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from timing import best_time

import pnp


def circle(views: int, **detector: Any) -> Any:
    angles = np.linspace(0, 2 * np.pi, views, endpoint=False)
    return pnp.cone_beam(angles=angles, source_to_axis=1000, source_to_detector=1500, **detector)


def helix(flat: Any) -> Any:
    """A circular scan, made to rise by 20 rows."""
    source, middle, across, up = flat.vectors().swapaxes(0, 1)
    rise = np.linspace(-10, 10, flat.views)[:, None] * up
    places = {"source": source + rise, "detector_center": middle + rise}
    return pnp.vector_geometry(detector_shape=flat.detector_shape, column_step=across, row_step=up, **places)


def run_rtk(work: str, geometry: Any, volume: Any, projections: Any) -> tuple[float, Any]:
    """The seconds that one of RTK's filters takes to update, and its result in this project's axes."""
    import itk
    from itk import RTK

    def image(values: Any, *pitches: float) -> Any:
        """Centred on the axes that have a pitch."""
        result, spacing = itk.image_from_array(np.ascontiguousarray(values)), np.array([*pitches, 1][:3], float)
        result.SetSpacing(spacing)
        result.SetOrigin((1 - np.array(values.shape[::-1])) / 2 * spacing * (np.arange(3) < len(pitches)))
        return result

    itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
    scan = RTK.ThreeDCircularProjectionGeometry.New()
    for angle in np.rad2deg(geometry.angles):
        scan.AddProjection(geometry.source_to_axis, geometry.source_to_detector, angle)
    volume = volume.transpose(1, 0, 2)[::-1]  # RTK turns about its y axis, and its z is this project's -y
    kind = itk.Image[itk.F, 3]
    if work == "forward":
        step = RTK.JosephForwardProjectionImageFilter[kind, kind].New()
        inputs = image(0 * projections, *geometry.pixel_size), image(volume, 1, 1, 1)
    else:
        step = (
            RTK.FDKConeBeamReconstructionFilter[kind] if work == "FDK" else RTK.BackProjectionImageFilter[kind, kind]
        ).New()
        inputs = image(0 * volume, 1, 1, 1), image(projections, *geometry.pixel_size)
    for index, given in enumerate(inputs):
        step.SetInput(index, given)
    step.SetGeometry(scan)
    seconds = best_time(step.Update, repeats=1, warm_up=False)
    result = itk.array_from_image(step.GetOutput())
    return seconds, result if work == "forward" else result[::-1].transpose(1, 0, 2)


def cube(size: int, pixel_size: float) -> None:
    geometry = circle(size * 180 // 128, detector_shape=(size * 3 // 2,) * 2, pixel_size=pixel_size)
    operator = pnp.Absorption(geometry, pnp.Grid((size,) * 3))
    z, y, x = (np.indices((size,) * 3, np.float32) + 0.5) / size - 0.5
    volume = ((x - 0.1) ** 2 + (y + 0.05) ** 2 + (z - 0.1) ** 2 < 0.09).astype(np.float32)
    projections = operator(volume)
    works = {
        "forward": lambda: operator(volume),
        "adjoint": lambda: operator.T(projections),
        "FDK": lambda: pnp.fbp(operator, projections),
    }
    for name, work in works.items():
        ours, (theirs, result) = best_time(work, repeats=3), run_rtk(name, geometry, volume, projections)
        agreement = np.corrcoef(work().ravel(), result.ravel())[0, 1]
        print(
            f"{size} cubed, {name}: {ours:.3f} s, RTK {theirs:.2f} s, {theirs / ours:.1f}x, correlation {agreement:.4f}"
        )


def clinical() -> None:
    geometry = circle(680, detector_shape=(768, 1024), pixel_size=0.388)
    operator = pnp.Absorption(geometry, pnp.Grid((256, 512, 512), 0.5))
    projections = np.random.default_rng(0).random(geometry.shape, np.float32)
    start = time.perf_counter()
    pnp.fbp(operator, projections)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB
    print(f"clinical FDK: {time.perf_counter() - start:.1f} s, {peak:.1f} GB with the projections")


def others() -> None:
    scans = {
        f"{slices} x 1536 x 1536, 60 views": (
            circle(60, detector_shape=(2 * slices, 3072), pixel_size=0.075),
            pnp.Grid((slices, 1536, 1536), 0.1),
        )
        for slices in (44, 4)
    }
    scans["128 cubed, 180 helical views"] = helix(circle(180, detector_shape=(192, 192))), pnp.Grid((128, 128, 128))
    for name, (geometry, grid) in scans.items():
        operator, volume, projections = (
            pnp.Absorption(geometry, grid),
            torch.rand(grid.shape),
            torch.rand(geometry.shape),
        )
        forward, adjoint = (
            best_time(partial(*call), repeats=1) for call in ((operator, volume), (operator.T, projections))
        )
        print(f"{name}: forward {forward:.2f} s, adjoint {adjoint:.2f} s")


if __name__ == "__main__":
    case, pixel = sys.argv[1:] + ["128", "1"][len(sys.argv) - 1 :]
    cube(int(case), float(pixel)) if case.isdigit() else {"clinical": clinical, "others": others}[case]()
