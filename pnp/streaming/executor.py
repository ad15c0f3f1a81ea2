"""Runs a task on each slab, here or on a cluster, and stores what the tasks give in named arrays, resumably."""

import math
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from pydantic import BaseModel

from pnp.streaming.disk import DiskArray
from pnp.streaming.slabs import Slab, blocks, overlap, within
from pnp.streaming.workers import Here, write_behind
from pnp.streaming.workspace import Workspace

COPIED = 2**24  # elements of a part that are stored at a time
STEADY = 0.9  # a resumed run keeps its budget if this share of it is still to be had

Progress = Callable[[str, int, int], object]  # what is being done, how many of them are done, and how many there are
Report = TypeVar("Report", bound=BaseModel)  # with `+`


class Part(NamedTuple):
    """Values, in memory or on disk, and where along the first two axes of a named array they begin."""

    values: Any
    corner: tuple[int, int] = (0, 0)


Output = tuple[dict[str, Part], Report]
Task = Callable[[Slab, Workspace, torch.device], Output[Report]]  # the workspace is the slab's own, and not yet made


@dataclass
class Executor(Generic[Report]):
    """`arrays` are in memory or in `space`. `report` is the sum of all that the tasks have reported."""

    workers: Here
    space: Workspace
    progress: Progress
    report: Report
    arrays: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.report = self.report.model_validate(self.space.done.get("report", self.report))

    def budget(self) -> int:
        """The bytes that a task may take. A resumed run keeps its figure, since other slabs would round differently."""
        now = self.workers.budget(sum(each.nbytes for each in self.arrays.values() if not isinstance(each, DiskArray)))
        asked, before = self.space.done.get("budget", (None, math.inf))
        if asked != self.workers.options.memory or STEADY * before > now:
            self.space.done["budget"] = (self.workers.options.memory, now)
        return int(self.space.done["budget"][1])

    def run(
        self, name: str, task: Task[Report], slabs: list[Slab], ahead: Callable[[list[Slab]], Iterable[Slab]] = iter
    ) -> None:
        """Do those of `slabs` that the journal lacks under `name`. In this process they are drawn through `ahead`."""
        whole = range(slabs[0].core.start, slabs[-1].core.stop)
        left = whole[self.space.done.get(name, 0) :]
        slabs = [Slab(core, each.padded) for each in slabs if (core := overlap(each.core, left))]

        def store(finished: tuple[Slab, Output[Report]]) -> None:
            slab, (parts, report) = finished
            for key, part in parts.items():
                _copy(part, self.arrays[key])
            self.report, count = self.report + report, slab.core.stop - whole.start  # type: ignore[operator]
            files = [each for each in self.arrays.values() if isinstance(each, DiskArray)]
            self.space.record(files, **{name: count}, report=self.report.model_dump())
            shutil.rmtree(_scratch(self.space, slab).folder, ignore_errors=True)
            self.progress(name, count, len(whole))

        self.progress(name, len(whole) - len(left), len(whole))
        place = Workspace(self.space.folder, self.space.identity)
        outputs = self.workers.map(partial(_do, task, place), slabs if self.workers.remote else ahead(slabs))
        write_behind(store, outputs)


def _do(task: Task[Report], space: Workspace, slab: Slab, device: torch.device) -> tuple[Slab, Output[Report]]:
    return slab, task(slab, _scratch(space, slab), device)


def _scratch(space: Workspace, slab: Slab) -> Workspace:
    return Workspace(space.folder / f"slab-{slab.padded.start}-{slab.padded.stop}", space.identity)


def _copy(part: Part, array: Any) -> None:
    (count, height, *rest), (first, top) = part.values.shape, part.corner
    place = range(first, first + count)
    for some in blocks(place, COPIED // (height * math.prod(rest))):
        array[within(some), top : top + height] = part.values[within(some, place)]
