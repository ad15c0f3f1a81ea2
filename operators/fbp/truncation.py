"""How a row goes on beyond the detector when the object does. Cut off, it would leave a bright rim.

Each end is continued as the shadow of a uniform disc about the axis would be. The disc's size comes from how the rows
fall towards that end. The shadow is blended from a few fixed ones, so that those can be filtered once for all rows.
"""

import numpy as np
import torch

from operators.geometry import CircularGeometry
from pnp_runtime.arrays import Doubles

STEP, SHADOWS = 1.8, 9  # the ratio of one shadow's length to the next, and their number
LONGEST = 2.7  # of the field of view's radius
SECTORS, SECTOR_VIEWS = 16, 24  # at most so many sectors of the circle, of at least so many views, get their own fit


def shadows(geometry: CircularGeometry) -> Doubles:
    """(left and right, shadow, columns beyond the end), from the longest down, each starting at 1."""
    edge, longest = _edges(geometry)
    edge, lengths = edge[:, None, None], longest / STEP ** np.arange(SHADOWS)[:, None]
    beyond = np.arange(1, np.ceil(longest) + 1)
    return np.sqrt(np.maximum(1 - beyond * (2 * edge + beyond) / (lengths * (2 * edge + lengths)), 0))


def probed_columns(geometry: CircularGeometry) -> list[int]:
    """The two ends, and then a column a fifth of the way in from each."""
    last = geometry.detector_shape[1] - 1
    left, right = np.minimum(np.ceil(_edges(geometry)[0] / 5), last).astype(int).tolist()
    return [0, last, left, last - right]


def fit_shadows(geometry: CircularGeometry, probes: torch.Tensor) -> torch.Tensor:
    """From line integrals at `probed_columns`, (batch, view, row, 4), the blend (batch, view, row, 2, shadow)."""
    edge, longest = _edges(geometry)
    inner = edge - np.abs(np.subtract(*np.reshape(probed_columns(geometry), (2, 2))))
    edge_at, inner_at = probes.new_tensor(edge), probes.new_tensor(inner)
    ends, inside = probes.abs().double().chunk(2, -1)
    # Nearby views are pooled against noise, each by how much of it is cut off.
    sectors = np.clip(geometry.views // SECTOR_VIEWS, 1, SECTORS)
    apart = geometry.angles[:, None] - 2 * np.pi * np.arange(sectors) / sectors
    near = ends.new_tensor(np.exp(sectors**2 / 12 * (np.cos(apart) - 1)))
    outer, crossed = ((near @ (near.T @ (ends * other).flatten(2))).view_as(ends) for other in (ends, inside))
    fall = outer / crossed.clamp(min=1e-100)
    fall = fall.clamp(1e-3, 0.9999).square()
    length = ((edge_at**2 - fall * inner_at**2) / (1 - fall)).sqrt() - edge_at
    place = (torch.log(longest / length.clamp(min=1e-6)) / np.log(STEP)).clamp(0, SHADOWS - 1).float()
    return (1 - (place[..., None] - torch.arange(SHADOWS, device=place.device)).abs()).clamp(min=0)


def _edges(geometry: CircularGeometry) -> tuple[Doubles, float]:
    """How many columns each end is from the axis, and the length of the longest shadow."""
    count = geometry.detector_shape[1]
    edge = np.clip([geometry.center, count - 1 - geometry.center], 1, count)
    return edge, LONGEST * edge.max()
