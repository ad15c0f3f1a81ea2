"""What the slabs report, added up."""

import re
from itertools import zip_longest
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel

from pnp.scan import Measurements
from pnp.solvers.run import Iteration, Result

_COUNT = re.compile(r"\d+")
_TOTAL = re.compile(r"of \d+ samples")  # which leaves out the slabs that had nothing to note


class Tally(BaseModel, ser_json_inf_nan="constants"):
    """The reports of some slabs. A run's journal stores it."""

    notes: list[str] = []  # on samples; those that differ only in their counts are added up
    samples: int = 0
    history: list[Iteration] = []  # of the slowest slab at each iteration, with the seconds of all
    sigmas: list[float] = []
    remark: str = ""
    converged: bool = True
    diverged: bool = False

    @classmethod
    def of_samples(cls, measured: Measurements, binning: tuple[int, int]) -> Self:
        return cls(notes=list(measured.notes), samples=measured.values.size * binning[0] * binning[1])

    @classmethod
    def of(cls, result: Result) -> Self:
        outcome = {name: getattr(result, name) for name in ("history", "remark", "converged", "diverged")}
        return cls(sigmas=torch.as_tensor(result.sigma).flatten().tolist(), **outcome)

    def __add__(self, other: "Tally") -> "Tally":
        counts: dict[str, np.ndarray] = {}
        for note in self.notes + other.notes:
            wording = _COUNT.sub("{}", note)
            counts[wording] = counts.get(wording, 0) + np.array(_COUNT.findall(note), np.int64)
        ends = [(each or [Iteration(0, 0, 0)])[-1]._replace(residual=0) for each in (self.history, other.history)]
        pairs = ((ours or ends[0], theirs or ends[1]) for ours, theirs in zip_longest(self.history, other.history))
        return Tally(
            notes=[wording.format(*numbers) for wording, numbers in counts.items()],
            history=[Iteration(max(a[0], b[0]), max(a[1], b[1]), a.seconds + b.seconds) for a, b in pairs],
            samples=self.samples + other.samples,
            sigmas=self.sigmas + other.sigmas,
            remark=self.remark or other.remark,
            converged=self.converged and other.converged,
            diverged=self.diverged or other.diverged,
        )

    def sentences(self, units: str) -> list[str]:
        notes = [_TOTAL.sub(f"of {self.samples} samples", note) for note in self.notes]
        if not (count := len(self.history)):
            return notes
        if self.diverged:
            outcome = f"The solver diverged after {count} iterations, so its steadiest iterate was kept."
        else:
            outcome = f"The solver {'converged in' if self.converged else 'was stopped after'} {count} iterations."
        return [*notes, f"The prior's sigma is {np.median(self.sigmas):.3g} {units}. {self.remark} {outcome}"]
