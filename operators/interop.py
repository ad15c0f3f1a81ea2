"""Operators of other packages."""

from typing import Any

from operators.linear import Operator


def as_operator(A: Any) -> Operator:
    """`A` as one of our operators."""
    if isinstance(A, Operator):
        return A
    raise ValueError(f"Expected an operator such as pnp.Absorption, not {type(A).__name__}.")
