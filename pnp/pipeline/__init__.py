"""From a scan to a volume, slab by slab: into memory with `reconstruct`, or into a file with `reconstruct_to`."""

import hashlib
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from operators.grid import Grid
from pnp import files
from pnp.acquisition.settings import complete
from pnp.config import Config
from pnp.config.method import ResourceOptions
from pnp.files.frames import LazyFrames
from pnp.files.volumes import Header
from pnp.pipeline import run
from pnp.pipeline.job import Job
from pnp.pipeline.report import Report
from pnp.scan import Scan
from pnp.solvers.solve import Callback, Iteration
from pnp.streaming.disk import DiskArray
from pnp.streaming.executor import Executor, Progress
from pnp.streaming.workers import workers
from pnp.streaming.workspace import Workspace, resumable, stamps


@dataclass(frozen=True, eq=False, kw_only=True)
class Reconstruction:
    """A volume, and all that is known about it."""

    volume: Any  # float32 (z, y, x) in `units`: an array, or from `reconstruct_to` the file's, read as it is indexed
    units: str  # "1/mm" or "1/pixel"; for phase, "relative" where no sensitivity is known
    grid: Grid
    center: float  # in the file's own columns
    length_unit: str  # "mm", or "pixel" where no pixel size is known
    config: Config  # repeats the run, on any machine
    fbp_slice: NDArray[np.float32]  # the middle slice by FBP, to compare with
    history: list[Iteration] = field(default_factory=list)
    notes: tuple[str, ...] = ()  # what was found, assumed and repaired
    sources: tuple[Path, ...] = field(default=(), repr=False)  # the scan's, which `save` never replaces

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the volume as .h5, .tif or .npy."""
        files.check_output(path, self.sources, overwrite)
        with files.volume_writer(path, self.grid.shape, **self._facts()) as write:
            for index in range(self.grid.shape[0]):
                write(self.volume[index : index + 1])

    def _facts(self) -> dict[str, Any]:
        known = {name: getattr(self, name) for name in ("units", "length_unit", "center")}
        return known | {"voxel_size": self.grid.voxel_size, "config": self.config.model_dump_json()}


def reconstruct(scan: Scan, config: Config | None = None, callback: Callback | None = None) -> Reconstruction:
    """Reconstruct `scan` as `config` says. Unless it runs on a cluster, each slab's solver calls `callback`."""
    scan, config = _completed(scan, config or Config())
    with workers(config) as pool, tempfile.TemporaryDirectory(prefix="pnp-") as folder:
        executor = Executor(pool, Workspace(Path(folder)), lambda *_: None, Report())
        job = run.calibrated(scan, config, executor, callback)
        return _filled(job, executor, np.empty(job.grid(job.slices).shape, np.float32))


def reconstruct_to(
    path: str | Path,
    scan: Scan,
    config: Config | None = None,
    *,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: Progress = lambda *_: None,
) -> Reconstruction:
    """As `reconstruct`, into a .h5, .tif or .npy file of any size. A run that was cut short goes on where it stopped.

    `progress(what, done, total)` is called as the work advances.
    """
    path, (scan, config) = Path(path), _completed(scan, config or Config())
    files.check_output(path, scan.sources, overwrite)
    with resumable(path, _identity(scan, config), overwrite) as space, workers(config) as pool:
        if space.done and config.save_pre_weights and config.save_pre_weights.exists():  # the run before saved them
            config = config.model_copy(update={"save_pre_weights": None})
        executor = Executor(pool, space, progress, Report())
        job = run.calibrated(scan, config, executor, callback)
        sink = _begun(space, path.suffix, Header.of(job.grid(job.slices).shape, **_described(job)._facts()))
        result = _filled(job, executor, sink)
        files.check_output(path, scan.sources, overwrite)  # hours may have passed
        space.end()
        volume = replace(sink, path=sink.path.replace(path.resolve()))
    return replace(result, volume=LazyFrames(volume.shape, volume.dtype, volume.__getitem__))


def _completed(scan: Scan, config: Config) -> tuple[Scan, Config]:
    """The scan and the config, each with what the other says."""
    if not isinstance(scan, Scan) or not isinstance(config, Config):
        raise TypeError(
            f"Expected a Scan and a Config, but got a {type(scan).__name__} and a {type(config).__name__}. Make them "
            "with pnp.read_scan(path) or pnp.Scan(projections=...), and pnp.Config(...)."
        )
    scan = complete(scan, config)
    if len(scan.projections.shape) == 3 and config.signal not in (None, "absorption"):
        raise ValueError(f"The scan has no phase steps, so no {config.signal} signal; if it should have, give --steps.")
    return scan, config.model_copy(update=scan.options.model_dump(exclude_none=True))


def _described(job: Job) -> Reconstruction:
    """All that is known before the slabs are done."""
    return Reconstruction(
        volume=None,
        units=job.preprocessor.units,
        grid=job.grid(job.slices),
        center=job.region.center,
        length_unit=job.region.length_unit,
        config=_portable(job.config),
        fbp_slice=np.empty(0, np.float32),
        sources=job.preprocessor.scan.sources,
    )


def _begun(space: Workspace, suffix: str, header: Header) -> DiskArray:
    """The values of the output, which is still in the workspace. Slices that an earlier run finished are kept."""
    path = space.array("volume", header.shape).path
    if "offset" not in space.done:
        with path.open("w+b") as file:
            space.done["offset"] = header.write(file, suffix)
    return DiskArray(path, header.shape, offset=space.done["offset"])


def _filled(job: Job, executor: Executor[Report], volume: NDArray[np.float32] | DiskArray) -> Reconstruction:
    preview, pre = executor.space.array("preview", (1, *volume.shape[1:])), job.preprocessor
    executor.arrays |= {"volume": volume, "preview": preview}
    run.fill(job, executor)
    report = executor.report
    notes = (*pre.scan.notes, *map(str, pre.findings(report.counts) + report.findings(pre.units)))
    return replace(_described(job), volume=volume, fbp_slice=preview[0], history=report.history, notes=notes)


def _portable(config: Config) -> Config:
    """`config` without what ties it to one machine."""
    return config.model_copy(update=ResourceOptions().model_dump() | {"save_pre_weights": None})


def _identity(scan: Scan, config: Config) -> dict[str, Any]:
    """All that the result depends on. A file counts as changed if its size or its time has; arrays are read."""
    digest = hashlib.sha256(stamps([*scan.sources, config.weights, config.pre_weights]).encode())
    for name, value in vars(scan).items():
        if isinstance(value, np.ndarray):
            for part in value if value.ndim > 2 else [value]:
                digest.update(np.ascontiguousarray(part).data)
        elif name not in ("notes", "sources", "options"):
            digest.update(repr(getattr(value, "shape", value)).encode())
    return _portable(config).model_dump(mode="json") | {"the input": digest.hexdigest()}
