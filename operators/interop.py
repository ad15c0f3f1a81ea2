"""Geometries and operators of ASTRA and tomosipo. Both are imported only when a conversion needs them.

All three share ASTRA's 3D frame and (z, y, x) volumes. Their projections are (row, view, column), and ASTRA's 2D images
have the y axis reversed.
"""

from typing import Any

import numpy as np

from operators.absorption import Absorption
from operators.geometry import (
    CircularGeometry,
    FanBeam,
    Geometry,
    cone_beam,
    fan_beam,
    parallel_beam,
    vector_geometry,
)
from operators.grid import Grid
from operators.linear import Operator
from pnp_runtime import extras
from pnp_runtime.arrays import Array, Doubles

AstraGeometry = dict[str, Any]
POINT_SOURCE = {"parallel": False, "parallel3d": False, "fanflat": True, "cone": True}  # each also with "_vec"
ON_CIRCLE = 0.01  # pixels by which a view may miss a circular scan and still count as part of it


def as_operator(A: Any) -> Operator:
    """`A` itself if it is one of our operators, or the `Absorption` with a `tomosipo.operator`'s geometry."""
    if isinstance(A, Operator):
        return A
    if not _is_tomosipo(A):
        raise ValueError(f"Expected an operator such as pnp.Absorption or tomosipo.operator, not {type(A).__name__}.")
    # These two have any rotation of the volume moved into the scan.
    return Absorption(*from_tomosipo(A.astra_compat_pg, A.astra_compat_vg))


def in_view_order(A: Any, projections: Array) -> Array:
    """Projections (or their weights) that are laid out as `A` gives them, in the order that `as_operator(A)` takes."""
    return projections.swapaxes(-3, -2) if _is_tomosipo(A) and np.ndim(projections) >= 3 else projections


def _is_tomosipo(A: Any) -> bool:
    return hasattr(A, "astra_compat_pg")


def to_tomosipo(geometry: Geometry, grid: Grid) -> tuple[Any, Any]:
    """tomosipo's (projection geometry, volume geometry)."""
    tomosipo = extras.require("tomosipo", "to_tomosipo")
    if isinstance(geometry, FanBeam) and geometry.detector_shape[0] > 1:
        raise ValueError("tomosipo has no stack of fan-beam slices; convert geometry.select(rows=slice(1)).")
    return tomosipo.from_astra(astra_scan(geometry)), tomosipo.from_astra(astra_volume(grid))


def from_tomosipo(projection_geometry: Any, volume_geometry: Any) -> tuple[Geometry, Grid]:
    """Our (geometry, grid). The geometry is a circular one wherever the views lie on a circle about z."""
    if not hasattr(volume_geometry, "to_astra"):
        raise ValueError("A tomosipo.volume_vec has no grid of its own; pass the tomosipo.operator to pnp instead.")
    return from_astra(projection_geometry.to_astra(), volume_geometry.to_astra())


def to_astra(geometry: Geometry, grid: Grid) -> tuple[AstraGeometry, AstraGeometry]:
    """ASTRA's (projection geometry, volume geometry): in 2D for fan beam, which is one slice's, and otherwise in 3D."""
    if isinstance(geometry, FanBeam):
        return astra_scan_2d(geometry, geometry.vectors()), astra_volume(grid, axes="YX")
    return astra_scan(geometry), astra_volume(grid)


def from_astra(projection_geometry: AstraGeometry, volume_geometry: AstraGeometry) -> tuple[Geometry, Grid]:
    """Our (geometry, grid) for ASTRA's 2D or 3D pair. The geometry is a circular one wherever it can be."""
    kind = str(projection_geometry.get("type")).removesuffix("_vec")
    if kind not in POINT_SOURCE or "GridColCount" not in volume_geometry:
        raise ValueError(
            f"Expected an ASTRA projection geometry ({', '.join(POINT_SOURCE)} or their _vec forms) and then a volume "
            f"geometry, but the first has the type {projection_geometry.get('type')!r}."
        )
    grid = _grid(volume_geometry)
    if "Vectors" not in projection_geometry:
        projection_geometry = extras.require("astra", "from_astra").geom_2vec(projection_geometry)
    table = np.asarray(projection_geometry["Vectors"], dtype=np.float64)
    if kind in ("parallel", "fanflat"):
        shape = (1, projection_geometry["DetectorCount"])
        vectors = np.zeros((len(table), 4, 3))
        vectors[:, :3, :2], vectors[:, 3, 2] = table.reshape(-1, 3, 2), grid.voxel_size[0]
    else:
        shape = (projection_geometry["DetectorRowCount"], projection_geometry["DetectorColCount"])
        vectors = table.reshape(-1, 4, 3)
    beam, middle, across, up = vectors.swapaxes(0, 1)
    given = {"source" if POINT_SOURCE[kind] else "ray": beam}
    general = vector_geometry(detector_shape=shape, detector_center=middle, column_step=across, row_step=up, **given)
    circle = _nearest_circle(general, kind)
    return circle if circle and _same_rays(circle, general) else general, grid


def astra_scan(geometry: Geometry) -> AstraGeometry:
    """ASTRA's 3D projection geometry."""
    rows, columns = geometry.detector_shape
    kind = "cone_vec" if geometry.divergent else "parallel3d_vec"
    vectors = geometry.vectors().reshape(-1, 12)
    return {"type": kind, "DetectorRowCount": rows, "DetectorColCount": columns, "Vectors": vectors}


def astra_scan_2d(geometry: Geometry, vectors: Doubles) -> AstraGeometry:
    """ASTRA's 2D projection geometry for one row, from `vectors` that are laid out as the geometry's own."""
    kind = "fanflat_vec" if geometry.divergent else "parallel_vec"
    return {"type": kind, "DetectorCount": geometry.detector_shape[1], "Vectors": vectors[:, :3, :2].reshape(-1, 6)}


_COUNTS = {"Z": "GridSliceCount", "Y": "GridRowCount", "X": "GridColCount"}


def astra_volume(grid: Grid, axes: str = "ZYX") -> AstraGeometry:
    """ASTRA's volume geometry along `axes`."""
    result: AstraGeometry = {"option": {}}
    for axis, count, size, offset in zip("ZYX", grid.shape, grid.voxel_size, grid.offset, strict=True):
        if axis in axes:
            result[_COUNTS[axis]] = count
            result["option"][f"WindowMin{axis}"] = offset - count * size / 2
            result["option"][f"WindowMax{axis}"] = offset + count * size / 2
    return result


def _grid(volume: AstraGeometry) -> Grid:
    window = volume.get("option") or volume.get("options") or {}
    shape = np.array([volume.get(key, 1) for key in _COUNTS.values()])
    low = np.array([window.get(f"WindowMin{axis}", -count / 2) for axis, count in zip("ZYX", shape, strict=True)])
    high = np.array([window.get(f"WindowMax{axis}", count / 2) for axis, count in zip("ZYX", shape, strict=True)])
    size = (high - low) / shape
    if _COUNTS["Z"] not in volume:
        size[0] = size[2]
    return Grid(shape.tolist(), size.tolist(), ((low + high) / 2).tolist())


def _nearest_circle(geometry: Geometry, kind: str) -> CircularGeometry | None:
    """The circular scan that has the first view's distances and every view's column direction."""
    vectors, (rows, columns) = geometry.vectors(), geometry.detector_shape
    beam, middle, across, up = vectors[0]
    width = np.hypot(*across[:2])
    if up[2] <= 0 or not width:
        return None
    shared: dict[str, Any] = {
        "angles": np.unwrap(np.arctan2(vectors[:, 2, 1], vectors[:, 2, 0])),
        "detector_shape": (rows, columns),
        "pixel_size": (up[2], width),
        "center": (columns - 1) / 2 - middle @ across / width**2,
        "check_angles": False,
    }
    center_row = (rows - 1) / 2 - middle[2] / up[2]
    if not geometry.divergent:
        return parallel_beam(**shared, center_row=center_row)
    back = np.array([across[1], -across[0], 0]) / width
    if beam @ back <= 0:
        return None
    shared |= {"source_to_axis": beam @ back, "source_to_detector": max((beam - middle) @ back, beam @ back)}
    return fan_beam(**shared) if kind == "fanflat" else cone_beam(**shared, center_row=center_row)


def _same_rays(circle: CircularGeometry, geometry: Geometry) -> bool:
    ours, theirs = circle.vectors(), geometry.vectors()
    rows, columns = geometry.detector_shape
    if not geometry.divergent:  # neither the ray's length and sign nor the detector's place along it matter
        ray = theirs[:, 0] / np.linalg.norm(theirs[:, 0], axis=1, keepdims=True)
        theirs[:, 0] = ray * np.sign(np.sum(ray * ours[:, 0], 1, keepdims=True))
        theirs[:, 1] -= ray * np.sum(ray * theirs[:, 1], 1, keepdims=True)
    lever = np.array([1 if geometry.divergent else columns * circle.pixel_size[1], 1, columns, rows])
    return bool((np.abs(ours - theirs) * lever[:, None]).max() <= ON_CIRCLE * min(circle.pixel_size))
