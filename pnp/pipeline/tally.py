"""What the slabs report, added up."""

from collections import Counter
from itertools import zip_longest
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel

from pnp.scan import Measurements
from pnp.solvers.run import Iteration, Result


class Tally(BaseModel, ser_json_inf_nan="constants"):
    """The reports of some slabs. A run's journal stores it."""

    counts: dict[str, int] = {}  # of samples
    history: list[Iteration] = []  # of the slowest slab at each iteration, with the seconds of all
    sigmas: list[float] = []
    remark: str = ""
    converged: bool = True
    diverged: bool = False

    @classmethod
    def of_samples(cls, measured: Measurements) -> Self:
        return cls(counts=sum(measured.counts, Counter()))

    @classmethod
    def of(cls, result: Result) -> Self:
        outcome = {name: getattr(result, name) for name in ("history", "remark", "converged", "diverged")}
        return cls(sigmas=torch.as_tensor(result.sigma).flatten().tolist(), **outcome)

    def __add__(self, other: "Tally") -> "Tally":
        ends = [(each or [Iteration(0, 0, 0)])[-1]._replace(residual=0) for each in (self.history, other.history)]
        pairs = ((ours or ends[0], theirs or ends[1]) for ours, theirs in zip_longest(self.history, other.history))
        return Tally(
            counts=Counter(self.counts) + Counter(other.counts),
            history=[Iteration(max(a[0], b[0]), max(a[1], b[1]), a.seconds + b.seconds) for a, b in pairs],
            sigmas=self.sigmas + other.sigmas,
            remark=self.remark or other.remark,
            converged=self.converged and other.converged,
            diverged=self.diverged or other.diverged,
        )

    def sentences(self, units: str) -> list[str]:
        if not (count := len(self.history)):
            return []
        if self.diverged:
            outcome = f"The solver diverged after {count} iterations, so its steadiest iterate was kept."
        else:
            outcome = f"The solver {'converged in' if self.converged else 'was stopped after'} {count} iterations."
        return [f"The prior's sigma is {np.median(self.sigmas):.3g} {units}. {self.remark} {outcome}"]
