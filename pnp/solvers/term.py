"""What a solver needs to know about the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch


class Penalty(NamedTuple):
    """A matrix M: `weight` times the identity on fine patterns, falling to `least` of that on the broadest."""

    weight: float
    least: float = 1.0


class DataTerm(ABC):
    """The data's misfit f, for an estimate shaped (..., z, y, x), scaled so that its Hessian's diagonal is about 1.

    The estimate may hold many independent problems: each entry of a batch, and each slice of a planar scan. They
    share nothing, so that none depends on what else is in the array.
    """

    start: torch.Tensor  # the first estimate
    axes: tuple[int, ...]  # the estimate's axes that one problem spans
    noise: torch.Tensor  # for each problem, the standard deviation that the data's errors give an entry of the gradient
    roughness: torch.Tensor | float = 0.0  # for each problem, about the size of the errors in `start`
    detail: torch.Tensor | None = None  # the fine part of those errors, until a prior has read it
    sluggish: bool = False  # whether the data hardly see some broad patterns, so that those move slowly
    air: torch.Tensor | None = None  # where the data show air, if they leave so much open that a prior needs to know
    applications: int = 0  # of the operator and its transpose together, so far
    doubt: str | None = None  # why convergence theory does not apply: f is not convex, or its gradient not exact

    @abstractmethod
    def prox(self, centre: torch.Tensor, pull: torch.Tensor, penalty: Penalty) -> torch.Tensor:
        """The x with gradient(x) + M (x - centre) = pull. The errors of all calls must have a finite sum."""

    @abstractmethod
    def gradient(self, estimate: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def safe_step(self, floor: float) -> Callable[[torch.Tensor], torch.Tensor]:
        """A positive definite map from a gradient to a step. Its inverse is at least the Hessian and `floor`."""

    def volume(self, estimate: torch.Tensor) -> torch.Tensor:
        """The part of an estimate that the user asked for."""
        return estimate

    def size(self) -> torch.Tensor:
        """For each problem, about the largest root mean square that a sound estimate has."""
        return self.rms(self.start)

    def dot(self, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        """The inner product within each problem."""
        return (left * right).sum(self.axes, keepdim=True)

    def rms(self, values: torch.Tensor) -> torch.Tensor:
        """The root mean square within each problem, without a gradient."""
        norm: torch.Tensor = torch.linalg.vector_norm(values.detach(), dim=self.axes, keepdim=True)
        return norm * (norm.numel() / values.numel()) ** 0.5


def ratio(top: torch.Tensor, bottom: torch.Tensor) -> torch.Tensor:
    """top / bottom, and 0 where bottom is not positive, as for an empty slice."""
    return top / torch.where(bottom > 0, bottom, torch.inf)
