"""From the evidence that the tasks gathered to the run's verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from pnp.checks import fit, halves, levels, removal
from pnp.findings import Finding
from pnp.pipeline.evidence import checked_rows, is_tiny
from pnp.pipeline.job import Job
from pnp.pipeline.report import Report
from pnp_runtime.arrays import Floats


@dataclass(frozen=True)
class Checked:
    """The findings, with any problem first, and the pictures behind them."""

    verdict: tuple[Finding, ...] = ()
    planes: dict[str, Floats] = field(default_factory=dict)  # "xy", "xz", "yz": FBP and the result
    units: str = ""  # of those
    misfit: Floats | None = None  # (view, column) of the middle row, coarsely


def checked(job: Job, arrays: dict[str, Any], report: Report, findings: Sequence[Finding]) -> Checked:
    """`findings` are those of calibration and of the solver."""
    if not job.config.checks:
        return Checked()
    pre, names, picture = job.preprocessor, {each.name for each in findings}, None
    planes = {name: arrays[name][:] if name == "xy" else arrays[name][:].swapaxes(0, 1) for name in ("xy", "xz", "yz")}
    ends = (each for each in findings if each.name in ("diverged", "stopped"))
    verdict = [replace(each, warning=True, failed=each.name == "diverged") for each in ends]
    rows = _rows(job, arrays)
    if rows.values.numel() and not is_tiny(*rows.values.shape[::2]):
        agreement, misfit = fit.check(rows)
        reasons = {
            "saturation": "saturated" in names,
            "pixel size": job.region.length_unit != "mm",
            "sensitivity": "no-sensitivity" in names,
        }
        verdict += [agreement, levels.check(rows, planes["xy"][1], [name for name, met in reasons.items() if met])]
        picture = misfit.residual[:, misfit.residual.shape[1] // 2].numpy()
    else:
        verdict += [Finding("fit", "The scan is too small or too empty to be checked against its data.", warning=True)]

    figures = dict(report.figures)
    if shares := [figures.pop(name) for name in report.figures if name.startswith("structure")]:
        flag = "another --post, or none" if job.config.method == "fbp" else f"--strength {job.config.strength / 2:g}"
        verdict += [removal.check(max(shares), flag)]
    if figures:
        verdict += [halves.check(figures, job.grid(job.slices).voxel_size[2], pre.units, job.region.length_unit)]
    verdict.sort(key=lambda each: (not each.failed, not each.warning))
    return Checked(tuple(verdict), planes, pre.units, picture)


def _rows(job: Job, arrays: dict[str, Any]) -> fit.Rows:
    """Those that have any weight."""
    pre, region, numbers = job.preprocessor, job.region, torch.tensor(checked_rows(job))
    values, weights = torch.tensor(np.stack([arrays[f"row-{row}"][:] for row in numbers.tolist()], 2))
    geometry = region.binned_geometry(range(len(region.rows)))
    heights, in_plane = numbers - (len(job.all_slices) - 1) / 2, (numbers - geometry.center_row).abs() <= 1
    known = pre.sensitivity is not None, region.center, region.binning[1], pre.calibration.tilt
    return fit.Rows(geometry, values, weights, heights, in_plane | geometry.planar, *known).only(weights.any(2).any(0))
