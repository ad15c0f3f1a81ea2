"""What the slabs report, added up."""

from collections import Counter
from itertools import zip_longest
from typing import Self

import numpy as np
from pydantic import BaseModel

from pnp.findings import Finding
from pnp.grating.oneshot import DIVERGED
from pnp.solvers.solve import Iteration, Result

OUTCOMES = {  # from the best to the worst
    "converged": "The solver converged in {iterations} iterations.",
    "stopped": "The solver was stopped after {iterations} iterations.",
    "diverged": "The solver diverged after {iterations} iterations, so its steadiest iterate was kept.",
}


class Report(BaseModel, ser_json_inf_nan="constants"):
    """Of some slabs. A run's journal stores it."""

    counts: Counter[str] = Counter()  # of samples, and of what the steps did to them
    history: list[Iteration] = []  # of the slowest slab at each iteration, with the seconds of all
    sigmas: list[float] = []
    remark: str = ""
    outcome: str = "converged"  # of the worst slab

    @classmethod
    def of(cls, result: Result, kept: slice) -> Self:
        outcome = "diverged" if result.diverged else "converged" if result.converged else "stopped"
        return cls(history=result.history, sigmas=result.sigma[kept].tolist(), remark=result.remark, outcome=outcome)

    def __add__(self, other: "Report") -> "Report":
        ends = [(each or [Iteration(0, 0, 0)])[-1]._replace(residual=0) for each in (self.history, other.history)]
        pairs = ((ours or ends[0], theirs or ends[1]) for ours, theirs in zip_longest(self.history, other.history))
        return Report(
            counts=self.counts + other.counts,
            history=[Iteration(max(a[0], b[0]), max(a[1], b[1]), a.seconds + b.seconds) for a, b in pairs],
            sigmas=self.sigmas + other.sigmas,
            remark=self.remark or other.remark,
            outcome=max(self.outcome, other.outcome, key=list(OUTCOMES).index),
        )

    def findings(self, units: str) -> list[Finding]:
        """On the solves, if there were any."""
        if not self.history:  # under FBP, only a one-shot scan's fit can have diverged
            return [DIVERGED] if self.outcome == "diverged" else []
        values = {"sigma": float(np.median(self.sigmas)), "units": units, "iterations": len(self.history)}
        wording = "The prior's sigma is {sigma:.3g} {units}. {remark} " + OUTCOMES[self.outcome]
        return [Finding(self.outcome, wording, values | {"remark": self.remark}, self.outcome != "converged")]
