"""ASTRA's projectors: in 2D on the CPU, and in 3D on CUDA, where tensors are shared through DLPack."""

import weakref
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from operators.backends import Projector
from operators.geometry import CircularGeometry, FanBeam, Geometry
from operators.grid import Grid
from operators.interop import astra_scan, astra_scan_2d, astra_volume
from pnp_runtime import extras

astra = extras.require("astra", "backend='astra'")


def projector(geometry: Geometry, grid: Grid, device: torch.device) -> Projector:
    """ASTRA's projector for tensors on `device`. It moves those of a 3D scan to the GPU by itself."""
    planar = isinstance(geometry, CircularGeometry) and geometry.planar
    if planar and device.type != "cuda":
        return _Slices(geometry, grid)
    if not astra.use_cuda():  # without this, ASTRA kills the process
        raise ValueError("ASTRA projects this geometry only on a CUDA GPU, and finds none; use backend='auto'.")
    return _Cuda(geometry, grid)


class _Slices:
    """The CPU's 2D projectors, one slice after another."""

    exact_adjoint = True

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self._geometry, self._grid = geometry, grid
        # ASTRA wants square pixels and reverses y, so it works in voxels with y mirrored, and each ray is scaled back.
        vectors, voxel = geometry.vectors(), np.array(grid.voxel_size[::-1]) * [1, -1, 1]
        vectors[:, 0 if geometry.divergent else 1 : 2] -= grid.offset[::-1]
        vectors /= voxel
        rays = vectors[:, 0, None, :2]
        if geometry.divergent:
            columns = np.arange(geometry.detector_shape[1]) - (geometry.detector_shape[1] - 1) / 2
            rays = vectors[:, 1, None, :2] + columns[:, None] * vectors[:, 2, None, :2] - rays
        lengths = np.linalg.norm(rays * voxel[:2], axis=-1) / np.linalg.norm(rays, axis=-1)
        self._lengths = torch.from_numpy(lengths[:, None]).float()
        model = "line_fanflat" if geometry.divergent else "linear"
        self._id = astra.create_projector(
            model, astra_scan_2d(geometry, vectors), astra_volume(Grid(grid.shape), axes="YX")
        )
        weakref.finalize(self, astra.projector.delete, self._id)

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        views, rows, columns = self._geometry.shape
        sinograms = torch.empty(len(volume), rows, views, columns)
        for image, sinogram in zip(volume.detach().cpu().flatten(0, 1), sinograms.flatten(0, 1), strict=True):
            astra.projector.direct_FP(self._id, image, out=sinogram)
        return sinograms.transpose(1, 2).contiguous().mul_(self._lengths)

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        sinograms = (projections.detach().cpu() * self._lengths).transpose(1, 2).contiguous()
        volume = torch.empty(len(projections), *self._grid.shape)
        for image, sinogram in zip(volume.flatten(0, 1), sinograms.flatten(0, 1), strict=True):
            astra.projector.direct_BP(self._id, sinogram, out=image)
        return volume


class _Cuda:
    """The GPU's 3D projectors. Only the projections are copied, on the device, as ASTRA's are (row, view, column)."""

    exact_adjoint = False

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self._shapes, options = (grid.shape, (geometry.shape[1], geometry.views, geometry.shape[2])), {}
        if isinstance(geometry, CircularGeometry) and geometry.planar:
            # Rows and slices are one to one. A fan beam is a cone beam of one row, run for each slice.
            planes, pitch = 1 if isinstance(geometry, FanBeam) else grid.shape[0], grid.voxel_size[2]
            if isinstance(geometry, FanBeam):
                options = {"ProjectionKernel": "2d_weighting"}
            geometry = replace(
                geometry,
                detector_shape=(planes, geometry.detector_shape[1]),
                pixel_size=(pitch, geometry.pixel_size[1]),
                center_row=(planes - 1) / 2,
            )
            grid = Grid((planes, *grid.shape[1:]), (pitch, *grid.voxel_size[1:]), (0, *grid.offset[1:]))
        self._slices, self._rows = grid.shape[0], geometry.detector_shape[0]
        geometries = {"ProjectionGeometry": astra_scan(geometry), "VolumeGeometry": astra_volume(grid)}
        self._id = astra.projector3d.create({"type": "cuda3d", **geometries, **options})
        weakref.finalize(self, astra.projector3d.delete, self._id)

    def forward(self, volume: torch.Tensor) -> torch.Tensor:
        sinograms = volume.new_empty(len(volume), *self._shapes[1])
        self._run(astra.projector3d.direct_FP, volume, self._slices, sinograms, self._rows)
        return sinograms.transpose(1, 2).contiguous()

    def adjoint(self, projections: torch.Tensor) -> torch.Tensor:
        volume = projections.new_empty(len(projections), *self._shapes[0])
        self._run(
            astra.projector3d.direct_BP, projections.transpose(1, 2).contiguous(), self._rows, volume, self._slices
        )
        return volume

    def _run(
        self, project: Callable[..., object], source: torch.Tensor, planes_in: int, out: torch.Tensor, planes_out: int
    ) -> None:
        pairs = zip(source.detach().flatten(0, 1).split(planes_in), out.flatten(0, 1).split(planes_out), strict=True)
        with torch.cuda.device_of(source):
            if source.is_cuda:  # ASTRA takes no stream, and returns when its own has finished
                torch.cuda.synchronize()
            _take_error()
            for part, result in pairs:
                project(self._id, part, out=result)
            if cause := _take_error():
                raise OSError(f"ASTRA failed on the GPU{cause}; free some memory or use backend='auto'.")


def _take_error() -> str:
    """Read and clear ASTRA's last error. Its direct 3D calls log a failure and raise nothing."""
    return str(astra.log.AstraError("", append_log=True))
