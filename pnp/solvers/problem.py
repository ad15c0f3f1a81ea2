"""What a solver needs to know about the data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from pnp.solvers.arrays import Large, blockwise, gathered


class Penalty(NamedTuple):
    """A matrix M: `weight` times the identity on fine patterns, falling to `least` of that on the broadest."""

    weight: float
    least: float = 1.0


class Evidence(NamedTuple):
    """What the data say about an estimate."""

    problem: "Problem"  # without the background that it leaves, and with less weight on rays that are outliers to it
    estimate: Large
    gradient: Large  # of that problem
    noise: Large  # a sample of the gradient's noise
    sigma: torch.Tensor  # (..., z, 1, 1): the size of that noise
    misfit: torch.Tensor  # for each problem, the weighted residual's root mean square


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem(ABC):
    """The data's misfit f, for an estimate shaped (..., z, y, x), scaled so that its Hessian's diagonal is about 1.

    The estimate may hold many independent problems: each entry of a batch, and each slice unless they are `joined`.
    They share nothing, so that none depends on what else is in the array.
    """

    start: Large  # the first estimate
    window: tuple[slice, slice, slice]  # the part of an estimate that was asked for
    noise: torch.Tensor  # (..., z or 1, 1, 1): the standard deviation that white noise gives an entry of the gradient
    coupled: bool  # whether the prior is to see adjacent slices together
    joined: bool  # whether the slices make one problem, as they are coupled or as rays cross them
    ill_conditioned: bool  # whether the data hardly see some broad patterns, so that those move slowly
    density: float  # 1 for a fully sampled scan, and less in proportion to its views
    inner_steps: int  # of conjugate gradients, that a prox needs
    applications: int  # of A^T A, in setting it up
    air: Large | None = None  # where the data show air, if they leave so much open that a prior needs to know
    doubt: str | None = None  # why convergence theory does not apply: f is not convex, or its gradient not exact

    @abstractmethod
    def gradient(self, estimate: Large) -> Large: ...

    @abstractmethod
    def evidence(self, estimate: Large) -> Evidence: ...

    @abstractmethod
    def fit_at(self, estimate: Large, gradient: Large) -> Any:
        """Where `prox` starts: a named tuple of arrays, with `image` and the last search `direction`."""

    @abstractmethod
    def prox(self, fit: Any, centre: Large, pull: Large, penalty: Penalty, steps: int) -> Any:
        """`fit`, so many steps nearer to the image x with gradient(x) + M (x - centre) = pull."""

    @abstractmethod
    def damped(self, gradient: Large, penalty: Penalty) -> Large:
        """About (Hessian + M)^-1 times `gradient`."""

    @abstractmethod
    def safe_step(self, floor: float) -> tuple[Callable[[Large], Large], int]:
        """A positive definite map whose inverse is at least the Hessian and `floor`, and the applications it took."""

    def restored(self, estimate: Large) -> Large:
        """`estimate`, with any structure that it lacks and the data prove."""
        return estimate

    def cropped(self, estimate: Large) -> Large:
        slices, *area = self.window
        part = estimate[..., slices, :, :] if isinstance(estimate, torch.Tensor) else estimate[slices]
        return blockwise(lambda each: each[..., *area], part)

    def pooled(self, values: torch.Tensor) -> torch.Tensor:
        """From a value for each slice to their mean in each problem."""
        return values.mean(-3, keepdim=True) if self.joined else values

    def dot(self, left: Large, right: Large) -> torch.Tensor:
        """The mean product within each problem."""
        return self.pooled(gathered(lambda a, b: (a * b).mean((-2, -1), keepdim=True), left, right))

    def rms(self, values: Large) -> torch.Tensor:
        """The root mean square within each problem, without a gradient."""
        sizes = gathered(slice_rms, values).double()  # whose squares may be too small for float32
        return self.pooled(sizes.square()).sqrt().float()


def slice_rms(values: torch.Tensor) -> torch.Tensor:
    norm: torch.Tensor = torch.linalg.vector_norm(values.detach(), dim=(-2, -1), keepdim=True)
    return norm / (values.shape[-2] * values.shape[-1]) ** 0.5
