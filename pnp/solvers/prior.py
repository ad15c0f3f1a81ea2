"""A denoiser as a solver applies it. After a warm-up its sigma and its guide are frozen, so it is one fixed map."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
import torch

from denoisers.base import Guidance
from denoisers.registry import as_denoiser
from pnp.solvers.term import DataTerm, ratio

PILOT = 1.5  # FBP's noise over the prior's sigma
SETTLED = 0.05  # in sigmas: once the estimate moves less than this, the guide is frozen
COOLING = 0.85  # from one iteration to the next, while sigma falls from the start's roughness to its own value
PULL = 0.5  # the share of a value that is taken off where the data term shows air
MOST_CHANGES = 50  # iterations after which the prior is fixed in any case


class Prior:
    """`strength` multiplies the sigma that the data suggest. `depth` neighbouring slices are denoised together.

    The slices of such a group go through a cosine transform along z first. It is orthogonal, so the guarantee stands.
    """

    def __init__(
        self,
        denoiser: str | Callable[..., Any],
        term: DataTerm,
        strength: float = 1.0,
        nonnegative: bool = False,
        depth: int = 1,
    ) -> None:
        self.denoiser, self._term, self._nonnegative = as_denoiser(denoiser), term, nonnegative
        if self.denoiser.domain != "image":
            raise ValueError(f"{type(self.denoiser).__name__} denoises projections, so it can't be a prior; use --pre.")
        if not (0 < strength < math.inf and depth >= 1):
            raise ValueError(f"strength and depth must be positive numbers, not {strength} and {depth}.")
        self._depth = min(depth, term.start.shape[-3])
        sizes = {self._depth, term.start.shape[-3] % self._depth or 1}
        self._cosines = {n: term.start.new_tensor(scipy.fft.dct(np.eye(n), axis=0, norm="ortho")) for n in sizes}
        sigma = self.pooled(strength * term.noise, torch.mean)
        self.sigma = torch.where(sigma > 0, sigma, 1)  # an empty slice stays empty at any sigma

        self._guided = self.denoiser.guidance is not None
        self.averagedness, self.broad_stiffness = self.denoiser.guidance or Guidance(self.denoiser.averagedness)
        if term.air is not None:
            self._followed_by(PULL / 2)
            self.broad_stiffness = max(self.broad_stiffness, 0.4 * PULL)
        if nonnegative:
            self._followed_by(1 / 2)
            self.broad_stiffness = 1
        # Streaks far above the noise would take hundreds of iterations to go, so sigma starts at their size.
        rough = self.pooled(term.roughness + torch.zeros_like(self.sigma), torch.mean)
        self._level, self._changes_left, self._settled = self.sigma.maximum(rough), MOST_CHANGES, SETTLED
        self._guide = self._source = term.start
        self.moving = torch.ones_like(self.sigma, dtype=torch.bool)  # the problems whose warm-up is not over
        self._shares = self._shares_of_error(term.detail) if self._depth > 1 and term.detail is not None else 1.0
        term.detail = None  # it is as large as the volume

    def adjust(self, strength: float, pace: float) -> None:
        """Before the first iteration: multiply sigma, and the size of a move that counts as settled."""
        self.sigma, self._level, self._settled = strength * self.sigma, strength * self._level, pace * self._settled

    def first(self, start: torch.Tensor) -> torch.Tensor:
        """A first estimate: the start, denoised."""
        self._guide = self._bounded(self._through(self.denoiser.denoise, start, PILOT * self._shares * self._level))
        return self._guide

    def __call__(self, point: torch.Tensor) -> torch.Tensor:
        if self._changes_left and self._guided:
            self._source = torch.where(self.moving, point, self._source)
        guide = (self._guide, self._source) if self._guided else ()
        denoise = self.denoiser.denoise_as_prior if guide else self.denoiser.denoise
        estimate = self._bounded(self._through(denoise, point, self._shares * self._level, *guide))
        if self._changes_left:
            self._changes_left -= 1
            unsettled = self._level > self.sigma
            self._level = self.sigma.maximum(COOLING * self._level) if self._changes_left else self.sigma
            if guide:
                unsettled |= (
                    self.pooled(self._term.rms(estimate - self._guide), torch.mean) > self._settled * self.sigma
                )
                self._guide = torch.where(self.moving, estimate, self._guide)
            self.moving = self.moving & unsettled & (self._changes_left > 0)
        return estimate

    def pooled(self, values: torch.Tensor, reduce: Callable[..., torch.Tensor]) -> torch.Tensor:
        """One value for each problem, made the same within each group of slices."""
        if self._depth == 1 or values.shape[-3] == 1:
            return values
        groups = values.split(self._depth, -3)
        return torch.cat([reduce(group, -3, keepdim=True).expand_as(group) for group in groups], -3)

    def _through(
        self, denoise: Callable[..., torch.Tensor], point: torch.Tensor, sigma: torch.Tensor, *guide: torch.Tensor
    ) -> torch.Tensor:
        images, *guides = (self._along_z(each, back=False).flatten(0, -3) for each in (point, *guide))
        levels = sigma.expand(*point.shape[:-2], 1, 1).flatten(0, -3)
        return self._along_z(denoise(images, levels, *guides).reshape(point.shape), back=True)

    def _shares_of_error(self, detail: torch.Tensor) -> torch.Tensor:
        """A factor on sigma for each cosine. Errors that neighbouring slices share gather in the constant one."""
        place = torch.arange(detail.shape[-3], device=detail.device)[:, None, None]
        constant = place % self._depth == 0
        members = (len(place) - place + place % self._depth).clamp(max=self._depth)
        powers = (self._term.rms(each) ** 2 for each in (self._through(torch.mul, detail, 1.0 * constant), detail))
        shared = members * ratio(*(self.pooled(each, torch.mean) for each in powers))
        return torch.where(constant, shared, ratio(members - shared, members - 1.0)).clamp(min=0.5).sqrt()

    def _followed_by(self, averagedness: float) -> None:
        """In a composition, the odds a / (1 - a) add."""
        if self.averagedness is not None and self.averagedness < 1:
            odds = sum(each / (1 - each) for each in (self.averagedness, averagedness))
            self.averagedness = odds / (1 + odds)

    def _bounded(self, estimate: torch.Tensor) -> torch.Tensor:
        if self._term.air is not None:
            estimate = estimate - PULL * estimate * self._term.air
        return estimate.clamp(min=0) if self._nonnegative else estimate

    def _along_z(self, volume: torch.Tensor, back: bool) -> torch.Tensor:
        if self._depth == 1:
            return volume
        whole = volume.shape[-3] // self._depth * self._depth
        parts = []
        for part in volume.flatten(-2).tensor_split([whole], -2):
            if size := min(self._depth, part.shape[-2]):
                matrix = self._cosines[size].T if back else self._cosines[size]
                parts.append((matrix @ part.unflatten(-2, (-1, size))).flatten(-3, -2))
        return (torch.cat(parts, -2) if len(parts) > 1 else parts[0]).reshape(volume.shape)
