"""What is known of every voxel beforehand."""

import math
from dataclasses import dataclass

import torch

from pnp.solvers.arrays import Large, blockwise


@dataclass(frozen=True, eq=False)
class Box:
    """Calling it projects a volume onto a convex set, so it is firmly nonexpansive."""

    lower: float = -math.inf
    upper: float = math.inf
    support: torch.Tensor | None = None  # (y, x); elsewhere the volume is 0

    def __bool__(self) -> bool:
        return self.lower > -math.inf or self.upper < math.inf or self.support is not None

    def __call__(self, estimate: Large) -> Large:
        return blockwise(self._projected, estimate) if self else estimate

    def _projected(self, block: torch.Tensor) -> torch.Tensor:
        block = block.clamp(self.lower, self.upper)
        return block if self.support is None else block * self.support.to(block.device)
