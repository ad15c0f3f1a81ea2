"""How the slices of a grid meet the detector rows when no ray leaves its plane."""

import numpy as np
import torch

from operators.geometry import CircularGeometry, FanBeam
from operators.grid import Grid


def slices_to_rows(geometry: CircularGeometry, grid: Grid) -> torch.Tensor | None:
    """The sparse (row, slice) matrix of linear interpolation along z, or None where rows and slices coincide."""
    rows, slices = geometry.detector_shape[0], grid.shape[0]
    if isinstance(geometry, FanBeam):
        if rows != slices:
            raise ValueError(
                f"In fan beam each detector row is one slice, but there are {rows} rows and {slices} slices."
            )
        return None
    height = (geometry.row_positions() - grid.coordinates(0)[0]) / grid.voxel_size[0]
    if rows == slices and np.allclose(height, np.arange(rows), rtol=0, atol=1e-4):
        return None
    row = np.repeat(np.arange(rows), 2)
    slice_ = (np.floor(height)[:, None] + [0, 1]).ravel()
    inside = (slice_ >= 0) & (slice_ < slices)
    weight = 1 - np.abs(height[row] - slice_)
    indices = torch.from_numpy(np.stack([row, slice_])[:, inside]).long()
    values = torch.from_numpy(weight[inside]).float()
    return torch.sparse_coo_tensor(indices, values, (rows, slices), check_invariants=False).coalesce()


def mix(matrix: torch.Tensor, values: torch.Tensor, axis: int) -> torch.Tensor:
    """Multiply `values` by a sparse matrix along `axis`."""
    moved = values.movedim(axis, 0)
    result = torch.sparse.mm(matrix.to(values.device), moved.reshape(len(moved), -1))
    return result.reshape(-1, *moved.shape[1:]).movedim(0, axis).contiguous()
