"""From the evidence that the tasks gathered to the run's verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from pnp.checks import fit, halves, levels, removal
from pnp.findings import Finding
from pnp.pipeline.evidence import is_tiny, probes
from pnp.pipeline.job import Job
from pnp.pipeline.report import Report
from pnp_runtime.arrays import Floats


@dataclass(frozen=True)
class Checked:
    """The findings, with any problem first, and the pictures behind them."""

    verdict: tuple[Finding, ...] = ()
    planes: dict[str, Floats] = field(
        default_factory=dict
    )  # "xy", "xz" and "yz": FBP and the result, through the middle
    units: str = ""  # of those
    misfit: Floats | None = None  # (view, column) of the middle row, coarsely


def checked(job: Job, arrays: dict[str, Any], report: Report, findings: Sequence[Finding]) -> Checked:
    """`findings` are those of calibration and of the solver."""
    if not (rows := probes(job)):
        return Checked()
    pre, names = job.preprocessor, {each.name for each in findings}
    planes = {name: arrays[name][:] if name == "xy" else arrays[name][:].swapaxes(0, 1) for name in ("xy", "xz", "yz")}
    verdict = [replace(each, failed=True) for each in findings if each.name == "diverged"]
    picture = None
    values, weights = torch.tensor(np.stack([arrays[f"row-{row}"][:] for row in rows], 2))
    if weights.any() and not is_tiny(*values.shape[::2]):
        heights, live = torch.tensor(rows) - (len(job.all_slices) - 1) / 2, weights.any(2).any(0)
        known = pre.sensitivity is not None, job.region.center, job.region.binning[1]
        geometry = job.region.binned_geometry(job.region.rows_for(job.slices))
        agreement, misfit = fit.check(
            some := fit.Rows(geometry, values[:, live], weights[:, live], heights[live], *known)
        )
        reasons = {
            "saturation": "saturated" in names,
            "pixel size": job.region.length_unit != "mm",
            "sensitivity": "no-sensitivity" in names,
        }
        verdict += [agreement, levels.check(some, planes["xy"][1], [name for name, met in reasons.items() if met])]
        picture = misfit.residual[:, misfit.residual.shape[1] // 2].numpy()
    else:
        verdict += [
            Finding("fit", "The scan is too small, or too empty, to be checked against its data.", warning=True)
        ]

    figures = dict(report.figures)
    if shares := [figures.pop(name) for name in report.figures if name.startswith("structure")]:
        flag = "another --post, or none" if job.config.method == "fbp" else f"--strength {job.config.strength / 2:g}"
        verdict += [removal.check(max(shares), flag)]
    if figures:
        verdict += [halves.check(figures, job.grid(job.slices).voxel_size[2], pre.units, job.region.length_unit)]
    verdict.sort(key=lambda each: (not each.failed, not each.warning))
    return Checked(tuple(verdict), planes, pre.units, picture)
