"""What every preprocessing step declares and does."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch

from pnp.config import Config
from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration, ScanType
from pnp.preprocess.region import Region
from pnp.preprocess.slab import Slab
from pnp.scan import Scan

Upstream = Callable[[range], Slab]  # gives any rows, as the earlier steps leave them


@dataclass(frozen=True, eq=False)
class Step:
    """One correction. A subclass writes `apply`, and overrides the declarations that do not fit it."""

    scan: Scan
    config: Config
    calibration: Calibration
    device: torch.device | str

    scan_types: ClassVar[tuple[ScanType, ...]] = ("absorption", "stepping")

    def apply(self, slab: Slab) -> None:
        """Change the slab in place. A row's result may depend only on the rows within `halo` of it."""
        raise NotImplementedError

    @property
    def enabled(self) -> bool:
        """Whether the settings and the calibration call for it."""
        return True

    @property
    def halo(self) -> int:
        """The rows on each side of a row that `apply` looks at, before binning."""
        return 0

    @property
    def alignment(self) -> int:
        """Its slabs start and end on multiples of this many rows."""
        return 1

    @property
    def working_bytes(self) -> float:
        """The most that `apply` allocates for each sample: one pixel of one view, before binning."""
        return 0

    @property
    def result_bytes(self) -> float | None:
        """What the slab holds for each sample afterwards. None is as much as before."""
        return None

    @property
    def calibration_memory(self) -> int:
        """The peak of `calibrate`, in bytes."""
        return 0

    def calibrate(self, upstream: Upstream) -> Calibration:
        """The calibration, with what this step alone needs added to its `fitted`. The axis is known by then."""
        return self.calibration

    def report(self, counts: Counter[str]) -> list[Finding]:
        """What to tell the user, given the sums of all the slabs' counts."""
        return []

    @property
    def region(self) -> Region:
        return self.calibration.region

    def memory(self, rows: int) -> int:
        """The most bytes that `apply` allocates on so many rows."""
        return round(self.working_bytes * rows * self.region.samples)

    def rows_needed(self, rows: range) -> range:
        """The rows from which these come out as they would from the whole detector."""
        wide, size = self.region.around(rows, self.halo), self.alignment
        return range(wide.start // size * size, min(-(-wide.stop // size) * size, len(self.region.rows)))

    def run(self, upstream: Upstream, rows: range) -> Slab:
        """These rows, after this step."""
        slab = upstream(self.rows_needed(rows))
        self.apply(slab)
        return slab.cropped(rows)
