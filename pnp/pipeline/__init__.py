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
from pnp.config import Config
from pnp.files.frames import LazyFrames
from pnp.files.volumes import Header
from pnp.pipeline.job import Callback
from pnp.pipeline.run import Run, completed, portable
from pnp.scan import Scan
from pnp.solvers.run import Iteration
from pnp.streaming.disk import DiskArray
from pnp.streaming.reading import Progress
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
    scan, config = completed(scan, config or Config())
    with workers(config) as pool, tempfile.TemporaryDirectory(prefix="pnp-") as folder:
        run = Run.settle(scan, config, pool, Workspace(Path(folder)), lambda *_: None, callback)
        result = _described(run, scan)
        return _filled(result, run, np.empty(result.grid.shape, np.float32))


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
    path, (scan, config) = Path(path), completed(scan, config or Config())
    files.check_output(path, scan.sources, overwrite)
    with resumable(path, _identity(scan, config), overwrite) as space, workers(config) as pool:
        if space.done and config.save_pre_weights and config.save_pre_weights.exists():  # the run before saved them
            config = config.model_copy(update={"save_pre_weights": None})
        run = Run.settle(scan, config, pool, space, progress, callback)
        result = _described(run, scan)
        sink = _begun(space, path.suffix, Header.of(result.grid.shape, **result._facts()))
        result = _filled(result, run, sink)
        files.check_output(path, scan.sources, overwrite)  # hours may have passed
        space.end()
        volume = replace(sink, path=sink.path.replace(path.resolve()))
    return replace(result, volume=LazyFrames(volume.shape, volume.dtype, volume.__getitem__))


def _described(run: Run, scan: Scan) -> Reconstruction:
    """All but the values."""
    job, region = run.job, run.job.region
    return Reconstruction(
        volume=None,
        units=job.signal.units,
        grid=job.grid(job.slices),
        center=region.center,
        length_unit=region.length_unit,
        config=portable(job.config),
        fbp_slice=np.empty(0, np.float32),
        notes=run.notes,
        sources=scan.sources,
    )


def _begun(space: Workspace, suffix: str, header: Header) -> DiskArray:
    """The values of the output, which is still in the workspace. Slices that an earlier run finished are kept."""
    path = space.array("volume", header.shape).path
    if "slices" not in space.done:
        with path.open("w+b") as file:
            space.done["offset"] = header.write(file, suffix)
    return DiskArray(path, header.shape, offset=space.done["offset"])


def _filled(result: Reconstruction, run: Run, sink: NDArray[np.float32] | DiskArray) -> Reconstruction:
    fbp_slice, tally = run.fill(sink)
    notes = (*result.notes, *map(str, run.job.signal.findings(tally.counts)), *tally.sentences(result.units))
    return replace(result, volume=sink, fbp_slice=fbp_slice, history=tally.history, notes=notes)


def _identity(scan: Scan, config: Config) -> dict[str, Any]:
    """All that the result depends on. A file counts as changed if its size or its time has; arrays are read."""
    digest = hashlib.sha256(stamps([*scan.sources, config.weights, config.pre_weights]).encode())
    for name, value in vars(scan).items():
        if isinstance(value, np.ndarray):
            for part in value if value.ndim > 2 else [value]:
                digest.update(np.ascontiguousarray(part).data)
        elif name not in ("notes", "sources", "options"):
            digest.update(repr(getattr(value, "shape", value)).encode())
    return portable(config).model_dump(mode="json") | {"the input": digest.hexdigest()}
