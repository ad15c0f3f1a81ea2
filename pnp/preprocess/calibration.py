"""Everything that is fitted once to a whole scan."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from pnp.config.correction import Kind
from pnp.findings import Finding
from pnp.preprocess.region import Region
from pnp_runtime.arrays import Doubles, Floats

ScanType = Literal["absorption", "stepping", "one-shot"]

BAND = 8  # the rows that most of it is fitted to


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration:
    """It holds no frames, and does not depend on which slices are wanted. A default means that nothing was fitted."""

    scan_type: ScanType
    region: Region  # with the axis
    band: range = range(0)  # the rows that it was fitted to
    gain: float = 0.0  # counts for each photon: a count's variance over its mean
    findings: tuple[Finding, ...] = ()
    tilt: float = 0.0  # degrees
    shifts: Doubles | None = None  # (view, 2), in rows and columns

    # Absorption scans
    kind: Kind = "counts"
    flat_positions: Doubles | None = None  # for each flat, the views before it; NaN leaves it out, and None all
    brightness: Doubles = field(default_factory=lambda: np.ones(1))  # of each view's beam, over the flats or over 1
    log_unit: float | None = None  # of line integrals that are no logarithms of counts, and whose noise is uniform
    lit_darks: tuple[int, ...] = ()
    dim_views: tuple[int, ...] = ()
    bright_lines: tuple[tuple[int, int], ...] = ()  # (view, column)
    hardening: tuple[float, ...] = ()  # the coefficients of y, y^2 and so on, for a line integral y
    wide_rings: bool = False  # whether the band's slices show any

    # What is known of the object
    upper_bound: float | None = None
    support: tuple[float, ...] | None = None  # a disc's x, y and radius

    # Grating scans
    step_phases: Doubles = field(default_factory=lambda: np.zeros(0))  # (view, step), radians
    flat_phases: Doubles = field(default_factory=lambda: np.zeros(0))  # (step,)
    flat_exposures: float = 1.0  # that each flat is the mean of
    offsets: dict[str, Floats] = field(default_factory=dict)  # by signal, the air's value in each view: (view, 1, 1)
    phase_sign: int = 1
    phase_per_slope: float = 0.0  # the phase for a unit slope of the absorption, or 0 where they are unalike

    fitted: dict[str, Any] = field(default_factory=dict)  # what single steps fitted, each under a name of its own

    def stored(self) -> dict[str, Any]:
        """What an output keeps of it, as JSON. The first three are settings, which can serve another scan."""
        return {
            "center": float(self.region.center),
            "tilt": float(self.tilt),
            "beam_hardening": [*self.hardening] or "off",
            "shifts": None if self.shifts is None else self.shifts.round(2).tolist(),
        }

    def corrects_as(self, other: Self) -> bool:
        """Whether both make the same line integrals of a scan."""
        names = ("tilt", "shifts", "brightness", "hardening")
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in names)

    def updated(self, *findings: Finding, **changes: Any) -> Self:
        """With more findings, and other values."""
        return replace(self, findings=self.findings + findings, **changes)
