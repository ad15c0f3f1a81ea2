"""Whether any volume explains the data to within the noise and, if none does, the likeliest cause."""

from typing import Any, NamedTuple

import numpy as np
import torch

from operators.geometry import CircularGeometry
from pnp.checks.causes import Cause, Misfit, shifts, turns
from pnp.findings import Finding
from pnp.solvers.noise import statistics

COARSE, FINE = 40, 128  # columns. Large faults show best on the first, and small ones of a wide detector on the second
BEYOND_NOISE = 2.0  # times the noise's power, which is only an estimate: a misfit below this is put down to noise
# Measured scans leave up to 3% of their signal unexplained, by hardening, scatter and drift.
MOST_MISFIT = 0.08
# A fault must explain these shares of the misfit's power beyond the noise, and of all of it.
OF_EXCESS, OF_ALL = 0.3, 0.06
# It must also move a ray by so many of the scan's columns, and by RESOLVED of the coarse ones.
LEAST_MOVE, RESOLVED = {"axis": 0.7, "tilt": 0.4, "motion": 0.6, "angles": 2.0, "beam shape": 2.0}, 0.1
SIMPLER = 0.9  # a cause with one number wins if it explains this share of what a shift of each view does

CAUSES = {
    "axis": "the axis is nearer column {center:.1f}; try --center {center:.1f}",
    "tilt": "the axis is tilted against the detector's columns; try --tilt {degrees:.2f}",
    "motion": "the sample moved by about {columns:.1f} columns during the scan; try --align",
    "angles": "the views span about {span:.0f} degrees, not {stated:.0f}; give the right --angles",
    "beam shape": "the source is about {distance:.3g} voxels from the axis; check --source-to-axis and --pixel-size",
    "parallel": "the beam is nearly parallel; check --source-to-axis and --pixel-size",
    "direction": "the scan turns the other way; change --reverse-rotation",
    "rings": "stripes, which become rings; check --flats, and that --remove-rings is on",
    "hardening": "beam hardening; try --beam-hardening auto",
    "signal": "these values are as often negative as positive, so they are not absorption; check --values and --flats",
    "unknown": "unclear; check --axes, --angles and --values",
}


class Rows(NamedTuple):
    """A few rows of the corrected scan."""

    geometry: CircularGeometry  # only its rows may differ
    values: torch.Tensor
    weights: torch.Tensor
    heights: torch.Tensor  # in rows from the detector's middle
    in_plane: (
        torch.Tensor
    )  # whether a row's rays lie in one plane in all the views, as in a cone only the central ones do
    differential: bool
    center: float  # in the file's columns
    binning: int  # of those in one of these
    tilt: float  # degrees that were corrected

    def only(self, kept: torch.Tensor) -> "Rows":
        values, weights = self.values[:, kept], self.weights[:, kept]
        return self._replace(values=values, weights=weights, heights=self.heights[kept], in_plane=self.in_plane[kept])


def check(rows: Rows) -> tuple[Finding, Misfit]:
    """Also gives the misfit at the finest resolution that was used. A cone's outer rows only show where the axis is."""
    if not rows.in_plane.any():
        finding, misfit = _judged(rows, ("axis", "tilt"))
        wording = "These slices are off the cone's central plane, so only the axis could be checked."
        return finding if finding.failed else Finding("fit", wording, warning=True), misfit
    central = _judged(rows.only(rows.in_plane), None)
    if central[0].failed or rows.in_plane.all():
        return central
    return outer if (outer := _judged(rows, ("tilt",)))[0].failed else central


def _judged(rows: Rows, only: tuple[str, ...] | None) -> tuple[Finding, Misfit]:
    scale = statistics(rows.values, rows.weights, planar=True)[0].reshape(-1, 1)
    noise = torch.randn(rows.values.shape, generator=torch.Generator().manual_seed(0))
    both = torch.cat([rows.values, noise * scale * torch.where(rows.weights > 0, rows.weights, torch.inf).rsqrt()], 1)
    widths = (COARSE, FINE)[: 1 + (both.shape[-1] > 2 * FINE)]
    misfits = [Misfit.of(rows.geometry, rows.differential, both, width) for width in widths]
    heights, coarse = rows.heights / rows.heights.abs().max().clamp(min=1), misfits[0]
    causes = [(each, misfit) for misfit in misfits for each in shifts(misfit, heights, search=misfit is coarse)]
    causes += [] if only else [(each, coarse) for each in turns(coarse)]
    wanted = {*(only or CAUSES)} - ({"tilt"} if len(heights) == 1 else set())

    causes = [each for each in causes if each[0].name in wanted and _shows(*each)]
    causes.sort(key=lambda each: -each[0].explained / each[1].power * (SIMPLER if each[0].name == "motion" else 1))
    faults = [each for each in causes if _matters(*each)]
    beyond = coarse.power > BEYOND_NOISE * coarse.noise
    values: dict[str, Any] = {"misfit": coarse.excess}
    if not faults and (only or not beyond or coarse.excess <= MOST_MISFIT):
        extent = "{misfit:.1%} more than the noise, which is usual" if beyond else "the noise"
        return Finding("fit", f"The views agree with each other, but for {extent}.", values), misfits[-1]
    if not rows.differential and coarse.values.sum() < 0.3 * coarse.values.abs().sum():
        values |= {"cause": "signal"}
    else:
        values |= _described(*(faults or causes)[0], rows) if causes else {"cause": "unknown"}
    wording = "No volume explains the data: {misfit:.1%} is left beyond the noise. Likeliest cause: "
    return Finding("fit", f"{wording}{CAUSES[values['cause']]}.", values, failed=True), misfits[-1]


def _shows(cause: Cause, misfit: Misfit) -> bool:
    return cause.explained > max(OF_EXCESS * (misfit.power - misfit.noise), OF_ALL * misfit.power)


def _matters(cause: Cause, misfit: Misfit) -> bool:
    return cause.moves > max(RESOLVED, LEAST_MOVE.get(cause.name, np.inf) / misfit.scan.factor)


def _described(cause: Cause, misfit: Misfit, rows: Rows) -> dict[str, Any]:
    """The values that its sentence needs."""
    scan, name, geometry = misfit.scan, cause.name, rows.geometry
    columns, values = cause.amount * scan.factor, {}
    if name == "axis":
        values = {"center": rows.center + columns * rows.binning}
    elif name == "tilt":
        height = max(float(rows.heights.abs().max()), 1) * geometry.pixel_size[0] / geometry.pixel_size[1]
        values = {"degrees": rows.tilt + np.degrees(np.arctan(columns / height))}
    elif name == "motion":
        values = {"columns": 2 * columns * rows.binning}
    elif name == "angles":
        stated = np.degrees(np.ptp(geometry.angles)) * geometry.views / (geometry.views - 1)
        values = {"stated": stated, "span": stated * (1 + cause.amount)}
    elif name == "beam shape":
        curvature = scan.curvature + cause.amount
        if abs(curvature) < 0.3 * abs(scan.curvature):
            name = "parallel"
        elif curvature * scan.curvature < 0:
            name = "direction"
        else:
            values = {"distance": scan.factor / abs(curvature)}
    return {"cause": name} | {key: float(value) for key, value in values.items()}
