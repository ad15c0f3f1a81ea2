"""What could have caused a misfit. Each fault has a pattern, and is judged by how much of the misfit it explains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch

from operators.geometry import CircularGeometry
from pnp.checks.consistency import Coarse

WORTH_TRYING = 0.02  # of the misfit's power: what a pattern must explain before its geometry is really tried
GROSS = 0.005  # of the signal: a misfit from which on half or twice the angles, and the other direction, are tried


class Cause(NamedTuple):
    name: str
    explained: float  # the power by which the misfit falls if it is corrected
    amount: float  # in the fault's own unit
    moves: float = 0.0  # the most coarse pixels by which that moves a ray


@dataclass(frozen=True, eq=False)
class Misfit:
    """Of some rows at one resolution. Powers are sums over all of them."""

    scan: Coarse
    values: torch.Tensor
    image: torch.Tensor
    residual: torch.Tensor
    of_noise: torch.Tensor  # what the same fit leaves of noise like the scan's

    @classmethod
    def of(cls, geometry: CircularGeometry, differential: bool, both: torch.Tensor, width: int) -> Self:
        """`both` holds the rows, and then as many of noise."""
        scan, seen = Coarse.of(geometry, differential, both, width)
        image, residual = scan.fitted(seen)
        return cls(scan, seen.chunk(2, 1)[0], image.chunk(2)[0], *residual.chunk(2, 1))

    @cached_property
    def power(self) -> float:
        return self.scan.dot(self.residual, self.residual)

    @cached_property
    def noise(self) -> float:
        return self.scan.dot(self.of_noise, self.of_noise)

    @cached_property
    def signal(self) -> float:
        return self.scan.dot(self.values, self.values) + 1e-30

    @property
    def excess(self) -> float:
        """The misfit beyond the noise, as a share of the signal."""
        return float(np.sqrt(max(self.power - self.noise, 0) / self.signal))

    @property
    def explained(self) -> torch.Tensor:
        return self.values - self.residual

    @property
    def slope(self) -> torch.Tensor:
        return torch.gradient(self.explained, dim=2)[0]

    def regressed(self, patterns: dict[str, torch.Tensor]) -> dict[str, Cause]:
        """Only the part of a pattern that no image explains can show."""
        shown = self.scan.fitted(torch.cat([*patterns.values()], 1))[1].chunk(len(patterns), 1)
        causes = {}
        for name, each in zip(patterns, shown, strict=True):
            overlap, power = self.scan.dot(each, self.residual), self.scan.dot(each, each) + 1e-30
            causes[name] = Cause(name, overlap**2 / power, overlap / power)
        return causes

    def tried(self, name: str, amount: float, scan: Coarse) -> Cause:
        """Views over a narrower span contradict each other far less, whether it is the true one or not."""
        residual, span = scan.fitted(self.values)[1], min(np.ptp(scan.angles) / np.ptp(self.scan.angles), 1)
        left = scan.dot(residual, residual)
        return Cause(name, self.power - left - max(left - span * self.noise, 0) * (max(span, 0.1) ** -4 - 1), amount)

    def recentred(self, name: str, amount: float, scan: Coarse) -> Cause:
        """As `tried`, about the axis that suits `scan`. Calibration may have moved it to suit the wrong geometry."""
        other = Misfit(scan, self.values, *scan.fitted(self.values), self.of_noise)
        axis = other.axis(other.regressed({"axis": -other.slope})["axis"])
        return self.tried(name, amount, replace(scan, center=scan.center + axis.amount))

    def axis(self, first: Cause) -> Cause:
        return self.searched(first, lambda by: replace(self.scan, center=self.scan.center + by))

    def searched(self, first: Cause, corrected: Callable[[float], Coarse]) -> Cause:
        """A pattern underrates a large fault, so the amount is doubled while that helps."""
        if first.explained < WORTH_TRYING * self.power or abs(first.amount) < 1e-9:
            return first
        trials = [Cause(first.name, 0, 0)]
        while len(trials) < 7 and (len(trials) < 3 or trials[-1].explained > trials[-2].explained):
            amount = first.amount * 2 ** (len(trials) - 1)
            trials.append(self.tried(first.name, amount, corrected(amount)))
        _, gains, amounts, _ = zip(*trials[-3:], strict=True)
        bend, slope, _ = np.polyfit(np.divide(amounts, first.amount), gains, 2)
        if bend < 0 and 0 < (best := -slope / (2 * bend)) < 2 ** (len(trials) - 2):
            trials.append(self.tried(first.name, best * first.amount, corrected(best * first.amount)))
        return max(trials, key=lambda each: each.explained)


def shifts(misfit: Misfit, heights: torch.Tensor, search: bool) -> Iterator[Cause]:
    """Along the rows: of all, in proportion to their `heights` (at most 1), or of each view by itself. Also rings."""
    scan, slope = misfit.scan, misfit.slope
    sharp = scan.filtered(slope)
    each_view, by_chance = (
        (each * sharp).sum((1, 2), keepdim=True) / ((slope * sharp).sum((1, 2), keepdim=True) + 1e-30)
        for each in (misfit.residual, misfit.of_noise)
    )
    patterns = {"axis": -slope, "tilt": -slope * heights[:, None], "motion": slope * each_view}
    found = misfit.regressed(patterns | {"rings": misfit.residual.mean(0, keepdim=True).expand_as(slope)})
    axis = misfit.axis(found["axis"]) if search else found["axis"]
    yield from (each._replace(moves=abs(each.amount)) for each in (axis, found["tilt"]))
    spread = abs(found["motion"].amount) * float((each_view.quantile(0.98) - each_view.quantile(0.02)) / 2)
    chance = scan.dot(slope * by_chance, slope * by_chance)
    yield Cause("motion", found["motion"].explained - 2 * chance, spread, spread)
    yield found["rings"]


def turns(misfit: Misfit) -> Iterator[Cause]:
    """Of the rays: by a wrong span of angles, or by a wrong beam shape or direction. Also beam hardening."""
    scan, image = misfit.scan, misfit.image
    along, (down, right) = torch.arange(scan.size) - (scan.size - 1) / 2, torch.gradient(image, dim=(1, 2))
    turned = scan.operator(len(image))(along * down - along[:, None] * right)  # the derivative by the angle
    about = scan.angles - scan.angles.mean()
    patterns = {"angles": turned * torch.tensor(about).float()[:, None, None]}
    patterns["beam shape"] = turned * (scan.center - torch.arange(scan.columns))
    found = misfit.regressed(patterns | {"hardening": -misfit.explained.square()})

    def stretched(by: float) -> Coarse:
        return replace(scan, angles=scan.angles + by * about)

    def bent(by: float) -> Coarse:
        return replace(scan, curvature=scan.curvature + by)

    spans, shapes = [misfit.searched(found["angles"], stretched)], [misfit.searched(found["beam shape"], bent)]
    if misfit.excess > GROSS and misfit.power > 1.5 * misfit.noise:
        spans += [misfit.recentred("angles", by, stretched(by)) for by in (-0.5, 1)]
        shapes += [misfit.tried("beam shape", by, bent(by)) for by in [-2 * scan.curvature] * (scan.curvature != 0)]
    radius = scan.columns / 2
    for trials, reach in ((spans, radius * about.max()), (shapes, radius**2)):
        best = max(trials, key=lambda each: each.explained)
        yield best._replace(moves=abs(best.amount) * reach)
    if not scan.differential:
        yield found["hardening"]
