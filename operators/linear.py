"""What every operator shares: shape checks, batch axes, NumPy support, the transpose and autograd."""

from abc import ABC, abstractmethod
from typing import Any

import torch

from operators.geometry import Geometry
from operators.grid import Grid
from pnp_runtime.arrays import Array, as_tensor, like

VOLUME_AXES = "(z, y, x)"
PROJECTION_AXES = "(view, row, column)"


class Operator(ABC):
    """A linear map from volumes on `grid` to projections in `geometry`: `A(x)`, and `A.T(y)` for its transpose.

    A subclass supplies `forward` and `adjoint`. They take contiguous float32 tensors with one batch axis, on any
    device, leave them unchanged and return a new tensor on that device.
    """

    geometry: Geometry
    grid: Grid
    differential: bool = False  # whether it gives the derivative of line integrals along the rows

    @abstractmethod
    def forward(self, volume: torch.Tensor) -> torch.Tensor: ...

    @abstractmethod
    def adjoint(self, projections: torch.Tensor) -> torch.Tensor: ...

    def exact_adjoint(self, device: torch.device | str = "cpu") -> bool:
        """Whether, on this device, `adjoint` is the transpose of `forward` to rounding."""
        return True

    def on(self, grid: Grid | None = None, geometry: Geometry | None = None) -> "Operator":
        """The same kind of operator on another grid, for another geometry, or both."""
        raise NotImplementedError(f"{type(self).__name__} can't be moved to another grid or geometry.")

    def __call__(self, volume: Array) -> Array:
        return self._apply(volume, transposed=False)

    def T(self, projections: Array) -> Array:
        """The transpose: unfiltered backprojection."""
        return self._apply(projections, transposed=True)

    def as_volumes(self, volume: Any) -> torch.Tensor:
        """`volume` as a float32 tensor, checked to be (..., z, y, x)."""
        return _checked(as_tensor(volume), "volume", self.grid.shape, VOLUME_AXES)

    def as_projections(self, projections: Any) -> torch.Tensor:
        """`projections` as a float32 tensor, checked to be (..., view, row, column)."""
        return _checked(as_tensor(projections), "projections", self.geometry.shape, PROJECTION_AXES)

    def _apply(self, given: Array, transposed: bool) -> Array:
        values = self.as_projections(given) if transposed else self.as_volumes(given)
        result = _Linear.apply(values.reshape(-1, *values.shape[-3:]), self, transposed)
        return like(result.reshape(*values.shape[:-3], *result.shape[1:]), given)


def _checked(values: torch.Tensor, name: str, shape: tuple[int, ...], axes: str) -> torch.Tensor:
    if values.shape[-3:] != shape or not values.numel():
        swapped = " Its axes seem to be in another order." if sorted(values.shape[-3:]) == sorted(shape) else ""
        raise ValueError(f"Expected {name} of shape {axes} = {shape}, but got {tuple(values.shape)}.{swapped}")
    return values


class _Linear(torch.autograd.Function):
    """The gradient of a linear map is its transpose, applied through this same function so that any order works."""

    @staticmethod
    def forward(context: Any, values: torch.Tensor, operator: Operator, transposed: bool) -> torch.Tensor:
        context.operator, context.transposed = operator, transposed
        values = values.detach().contiguous()
        return operator.adjoint(values) if transposed else operator.forward(values)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _Linear.apply(gradient, context.operator, not context.transposed), None, None
