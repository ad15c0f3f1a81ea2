"""Checks and measures of any operator."""

from typing import Any

import numpy as np
import torch

from operators.interop import as_operator


def dot_test(A: Any, seed: int = 0, device: torch.device | str = "cpu") -> float:
    """The relative difference between <A x, y> and <x, A.T y> for random x and y: below 1e-5 for an exact transpose."""
    A, random = as_operator(A), torch.Generator().manual_seed(seed)
    volume = torch.randn(A.grid.shape, generator=random).to(device)
    projected = A(volume)
    # With a y unrelated to A x the products can cancel to nearly zero, and their ratio is then only rounding.
    noise = torch.randn(A.geometry.shape, generator=random).to(device)
    projections = projected / (projected.abs().mean() or 1.0) + noise
    left, right = _dot(projected, projections), _dot(volume, A.T(projections))
    return abs(left - right) / (max(abs(left), abs(right)) or 1.0)


def operator_norm(A: Any, iterations: int = 30, device: torch.device | str = "cpu") -> float:
    """The largest singular value of `A`, approached from below by at most `iterations` Lanczos steps on A.T A."""
    if iterations < 1:
        raise ValueError(f"iterations must be at least 1, not {iterations}.")
    A = as_operator(A)
    vector = torch.rand(A.grid.shape, generator=torch.Generator().manual_seed(0)).to(device)
    vector, previous = vector / _dot(vector, vector) ** 0.5, torch.zeros_like(vector)
    tridiagonal, coupling = np.zeros((iterations + 1, iterations + 1)), 0.0
    for step in range(iterations):
        following = A.T(A(vector)) - coupling * previous
        tridiagonal[step, step] = diagonal = _dot(following, vector)
        following -= diagonal * vector
        tridiagonal[step + 1, step] = coupling = _dot(following, following) ** 0.5
        values, vectors = np.linalg.eigh(tridiagonal[: step + 1, : step + 1])
        if coupling * abs(vectors[-1, -1]) <= 1e-4 * values[-1]:  # the residual of the largest Ritz pair
            break
        vector, previous = following / coupling, vector
    return float(np.sqrt(values[-1]))


def _dot(left: torch.Tensor, right: torch.Tensor) -> float:
    return float((left * right).sum(dtype=torch.float64))
