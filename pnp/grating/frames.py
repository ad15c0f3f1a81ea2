"""A grating scan's frames, ready for retrieval: cropped, above the dark level, with the grating's phase in each."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from pnp.config.grating import GratingOptions
from pnp.grating.curves import checked_phases
from pnp.grating.reference import find_exposures, find_steps
from pnp.preprocess.references import mean_frame
from pnp.preprocess.region import Region
from pnp.preprocess.survey import telling_rows
from pnp.scan import Scan


@dataclass(frozen=True, eq=False)
class Stepping:
    """Reads any rows of a grating scan."""

    scan: Scan
    region: Region
    band: range  # the rows from which what holds for the whole scan is settled
    phases: NDArray[np.float64]  # (view, step), radians
    flat_phases: NDArray[np.float64]  # (step,)
    exposures: float  # that each flat is the mean of

    def counts(self, rows: range) -> NDArray[np.float32]:
        """(view, step, row, column)."""
        return _above_dark(self.scan, self.region, "projections", rows)

    def flats(self, rows: range) -> NDArray[np.float32]:
        """(series, step, row, column)."""
        return _above_dark(self.scan, self.region, "flats", rows)


def stepping(scan: Scan, region: Region, options: GratingOptions, notes: list[str]) -> Stepping:
    """Settle the step phases: from `options`, or else the file, or else the flats."""
    if len(scan.projections.shape) != 4:
        raise ValueError(
            f"The {options.signal or 'phase'} signal needs a grating scan, but the projections, shaped "
            f"{scan.projections.shape}, have no step axis. If consecutive frames are phase steps, give --steps."
        )
    views, steps = scan.projections.shape[:2]
    shape = None if scan.flats is None else tuple(scan.flats.shape)
    if shape is None or shape[-3] < 3 or steps not in (1, shape[-3]):
        raise ValueError(
            f"The views have {steps} steps and the flats are {f'shaped {shape}' if shape else 'missing'}. Give --flats "
            "with a series of 3 or more steps; the views need as many, or one exposure each."
        )
    given = scan.step_phases if options.step_phases is None else np.deg2rad(options.step_phases)
    band = telling_rows(scan.projections, region)
    flats = torch.from_numpy(_above_dark(scan, region, "flats", band)).flatten(2)
    if given is not None and (steps > 1 or given.shape == shape[-3:-2]):
        flat_phases = checked_phases(given, views, shape[-3])[0]
    else:
        flat_phases = find_steps(flats)
        notes.append(f"The flats were taken to be even steps of {np.rad2deg(flat_phases[1]):.4g} degrees.")

    if steps > 1:
        phases = checked_phases(flat_phases if given is None else given, views, steps)
    elif options.advance is None and scan.step_phases is not None and scan.step_phases.shape != shape[-3:-2]:
        phases = checked_phases(scan.step_phases.reshape(-1, 1), views, 1)
    else:
        numbers = np.arange(views) if scan.view_numbers is None else scan.view_numbers
        phases = flat_phases[0] + 2 * np.pi * (options.advance or 0) * numbers[:, None]
        if options.advance is None:
            notes.append("The grating was taken to stand still at the flats' first step; --advance says otherwise.")
    return Stepping(scan, region, band, phases, flat_phases, find_exposures(flats, flat_phases))


def _above_dark(scan: Scan, region: Region, name: str, rows: range) -> NDArray[np.float32]:
    frames = region.read(getattr(scan, name), rows)
    frames = frames.reshape(-1, *frames.shape[-3:]).astype(np.float32)
    if scan.darks is not None:
        frames -= mean_frame(region.read(scan.darks, rows).reshape(-1, *frames.shape[2:]))[0]
    return frames


def phase_sign(scan: Scan, options: GratingOptions, absorption: NDArray[np.float32], factor: float) -> int:
    """What the retrieved phase is multiplied by, given its `factor` over the absorption's slope."""
    if options.negate_phase is not None:
        return -1 if options.negate_phase else 1
    # Against water, absorption and phase can have opposite signs. Only an object in air fixes the sign.
    low, high = np.quantile(absorption, (0.02, 0.98))
    return -1 if (factor if factor and low > -0.25 * high else scan.sensitivity or 1) < 0 else 1
