"""What every solver is: a map from one state to the next."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from pnp.solvers.arrays import Large
from pnp.solvers.prior import Prior
from pnp.solvers.problem import Problem


@dataclass(frozen=True, eq=False)
class Method(ABC):
    """A state is a named tuple of arrays, numbers and such tuples, and holds all that changes.

    It has `estimate`; `residual`, for each problem the root mean square by which it misses a fixed point; and
    `applications`, of A^T A so far.
    """

    problem: Problem
    prior: Prior

    strength: ClassVar[float] = 1.0  # a factor on the prior's

    @abstractmethod
    def start(self, image: Large, gradient: Large) -> Any:
        """The state before the first iteration, from an image and the data term's gradient there."""

    @abstractmethod
    def step(self, state: Any) -> Any: ...
