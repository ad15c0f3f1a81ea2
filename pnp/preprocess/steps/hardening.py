"""Undo beam hardening by one rising curve of the line integral."""

from collections import Counter

import numpy as np
from numpy.polynomial import Polynomial

from pnp.findings import Finding
from pnp.preprocess.repair import each_view
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step


class Hardening(Step):
    """The curve goes on straight below 0, and beyond its steepest point. The weights follow its slope."""

    scan_types = ("absorption",)
    working_bytes = 1

    @property
    def enabled(self) -> bool:
        return bool(self.calibration.hardening)

    def apply(self, slab: Slab) -> None:
        curve, values, weights = Polynomial([0, *self.calibration.hardening]), slab["values"], slab["weights"]
        bends = curve.deriv(2).trim()
        roots = bends.roots().astype(complex) if bends.coef[0] > 0 else ()
        end = min((float(each.real) for each in roots if not each.imag and each.real > 0), default=np.inf)
        terms, slopes = (each.coef[::-1].astype(np.float32) for each in (curve, curve.deriv()))

        def task(view: int) -> None:
            within = np.clip(values[view], 0, end)
            slope = np.polyval(slopes, within)
            values[view] = np.polyval(terms, within) + slope * (values[view] - within)
            weights[view] /= np.maximum(slope * slope, 1e-2 * slopes[-1] ** 2)

        each_view(task, values)

    def report(self, counts: Counter[str]) -> list[Finding]:
        curve = self.calibration.hardening
        terms = " ".join(f"{each:+.4g} y^{power}" for power, each in enumerate(curve, 1)).replace("^1", "")
        wording = "Beam hardening was undone by the curve {formula} of each line integral y."
        if curve[0] == 1:
            wording += " The values are those that a thin piece would show, before it hardens the beam."
        formula = terms.replace(" +", " + ").replace(" -", " - ").removeprefix("+").removeprefix("1 ")
        return [Finding("hardening-curve", wording, {"formula": formula, "coefficients": [*curve]})]
