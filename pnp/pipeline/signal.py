"""The measurements of any slices, whatever the kind of scan."""

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import torch

from denoisers.base import Denoiser
from pnp import preprocess
from pnp.config import Config
from pnp.grating import preparation as grating
from pnp.grating.oneshot import OneShot
from pnp.preprocess.counts import BRIDGE, HALO
from pnp.preprocess.region import Region
from pnp.scan import Measurements, Scan
from pnp.selfsupervised.preparation import DenoisedStepping, denoised_counts, read_counts, read_steps
from pnp.selfsupervised.projections import Pre, fit_pre
from pnp.streaming.disk import within


@dataclass(frozen=True, eq=False)
class Signal:
    """What was settled once about a scan's signal, so that no slice depends on which others are measured with it."""

    found: preprocess.Survey | grating.Survey | OneShot
    pre: Pre | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        return self.found.notes if self.pre is None else (*self.found.notes, self.pre.note)

    def measure(self, slices: range, device: torch.device) -> Measurements:
        """A dead row takes the values and weights of the nearest live ones, or its slice would come out empty."""
        measured, region = self._as_found(slices, device), self.found.region
        dead = set(np.flatnonzero(~measured.weights.any((0, 2))).tolist())
        if not dead or isinstance(self.found, OneShot):
            return measured
        first, count = region.rows_for(slices).start // region.binning[0], len(region.rows) // region.binning[0]

        @cache
        def live(row: int) -> list[tuple[Any, Any]]:
            """The row's values and weights, if it has any. It may lie outside the slab."""
            if row in dead or not 0 <= first + row < count:
                return []
            if 0 <= row < measured.values.shape[1]:
                return [(measured.values[:, row], measured.weights[:, row])]
            other = self.by_rows()._as_found(range(first + row, first + row + 1), device)
            return [(other.values[:, 0], other.weights[:, 0])] if other.weights.any() else []

        for row in dead:
            for distance in range(1, BRIDGE + 1):
                if nearest := live(row - distance) + live(row + distance):
                    measured.values[:, row], measured.weights[:, row] = np.mean(nearest, 0)
                    break
        return measured

    def _as_found(self, slices: range, device: torch.device) -> Measurements:
        """With `pre`, the weights stay the raw counts': smoothing adds no information."""
        found, pre = self.found, self.pre and replace(self.pre, device=device)
        if isinstance(found, preprocess.Survey):
            correct = preprocess.correct_counts if pre is None else partial(denoised_counts, pre=pre)
            return preprocess.measure(found, correct(found.source, found.region.rows_for(slices)), slices)
        if pre is not None:
            found = replace(found, frames=DenoisedStepping(**vars(found.frames), pre=pre))
        return grating.measure(found, slices)

    def rows_read(self, slices: range) -> range:
        """The rows of the file that `measure` reads."""
        region = self.found.region
        rows = region.around(region.rows_for(slices), HALO)
        return region.rows[within(rows if self.pre is None else region.around(self.pre.rows_for(rows), HALO))]

    def by_rows(self) -> Self:
        """The same signal, whose `measure` takes a range of binned detector rows."""
        found, region = self.found, _ByRows(**vars(self.found.region))
        if isinstance(found, preprocess.Survey):
            return replace(self, found=replace(found, source=replace(found.source, region=region)))
        return replace(self, found=replace(found, region=region))


class _ByRows(Region):
    def rows_for(self, slices: range) -> range:
        return range(slices.start * self.binning[0], slices.stop * self.binning[0])


def survey(scan: Scan, config: Config, denoiser: Denoiser | None, device: torch.device) -> Signal:
    """Find the centre, the noise and all else that holds for the whole scan, and fit `denoiser` to its projections."""
    found: preprocess.Survey | grating.Survey | OneShot
    if len(scan.projections.shape) == 4:
        found = grating.survey(scan, config)
        read = partial(read_steps, found.frames)
    else:
        found = preprocess.survey(scan, config)
        read = partial(read_counts, found.source)
    return Signal(found, None if denoiser is None else fit_pre(denoiser, read, found.region, config, device))
