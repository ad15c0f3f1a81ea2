"""From a scan to a volume, slab by slab: into memory with `reconstruct`, or into a file with `reconstruct_to`."""

import hashlib
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from operators.grid import Grid
from pnp import files
from pnp.acquisition.settings import complete
from pnp.config import Config
from pnp.config.method import ResourceOptions
from pnp.config.storing import INTEGERS, TypeOptions
from pnp.files.frames import Box, LazyFrames
from pnp.findings import Finding
from pnp.images.encoding import check_scalable
from pnp.images.reading import read_stack
from pnp.images.stack import FLOATS, Stack
from pnp.images.writing import write_stack, writing_needs
from pnp.pipeline import costs, run
from pnp.pipeline.job import Job
from pnp.pipeline.report import Report
from pnp.scan import Scan
from pnp.solvers.solve import Callback, Iteration
from pnp.storage.errors import blame
from pnp.storage.formats import VOLUME_SUFFIXES, format_of
from pnp.storage.metadata import stored_facts
from pnp.streaming import memory
from pnp.streaming.disk import DiskArray
from pnp.streaming.executor import Executor, Progress
from pnp.streaming.workers import workers
from pnp.streaming.workspace import Workspace, resumable, stamps


@dataclass(frozen=True, eq=False, kw_only=True)
class Reconstruction:
    """A volume, and all that is known about it."""

    volume: Any  # float32 (z, y, x) in `units`: an array, or from `reconstruct_to` the file's, read as it is indexed
    units: str  # "1/mm", "1/pixel" or "HU"; for phase, "relative" where no sensitivity is known
    grid: Grid
    center: float  # in the file's own columns
    length_unit: str  # "mm", or "pixel" where no pixel size is known
    config: Config  # repeats the run, on any machine
    fbp_slice: NDArray[np.float32]  # the middle slice by FBP, to compare with
    history: list[Iteration] = field(default_factory=list)
    notes: tuple[str, ...] = ()  # what was found, assumed and repaired
    findings: tuple[Finding, ...] = ()  # those of the notes that came after reading the scan, as data
    fitted: dict[str, Any] = field(default_factory=dict, repr=False)  # center, tilt, beam_hardening and shifts
    sources: tuple[Path, ...] = field(default=(), repr=False)  # the scan's and `volume`'s, which `save` never replaces
    scan_digest: str | None = field(default=None, repr=False)  # by which a batch knows an output's scan

    def save(
        self, path: str | Path, overwrite: bool = False, *, dtype: str | None = None, value_range: str | None = None
    ) -> tuple[Finding, ...]:
        """Write the volume in the format that its name asks for, by default with the config's type and range.

        Gives the integers' scale, and what was clipped.
        """
        value_range = value_range or (None if dtype == "float32" else self.config.value_range)
        options = TypeOptions.load(dtype=dtype or self.config.dtype, value_range=value_range)
        config = self.config.model_copy(update=options.model_dump())
        _check_output(Path(path), self.sources, config, overwrite)
        with resumable(Path(path), {"the input": None}, overwrite) as space:
            space.reserve(writing_needs(Path(path), self.grid.shape, config.dtype)[1])
            return replace(self, config=config)._write(Path(path), space.folder)

    def _write(self, path: Path, scratch: Path) -> tuple[Finding, ...]:
        settings = self.config.model_dump(mode="json")
        return tuple(write_stack(path, self.volume, self._stack(), self.config, settings, scratch))

    def _stack(self) -> Stack:
        return Stack(
            slices=LazyFrames(self.grid.shape, FLOATS.dtype, lambda box: self.volume[box]),
            paths=[],
            fitted=json.dumps(self.fitted),
            encoding=FLOATS,
            voxel_size=self.grid.voxel_size,
            origin=tuple(float(self.grid.coordinates(axis)[0]) for axis in range(3)),
            **{name: getattr(self, name) for name in ("units", "length_unit", "center", "scan_digest")},
        )


def reconstruct(scan: Scan, config: Config | None = None, callback: Callback | None = None) -> Reconstruction:
    """Reconstruct `scan` as `config` says. Unless it runs on a cluster, each slab's solver calls `callback`."""
    scan, config = _completed(scan, config or Config())
    with workers(config) as pool, tempfile.TemporaryDirectory(prefix="pnp-") as folder:
        executor = Executor(pool, Workspace(Path(folder)), lambda *_: None, Report())
        job = run.calibrated(scan, config, executor, callback)
        return _filled(job, executor, np.empty(job.kept(job.slices).shape, np.float32))


def reconstruct_to(
    path: str | Path,
    scan: Scan,
    config: Config | None = None,
    *,
    overwrite: bool = False,
    callback: Callback | None = None,
    progress: Progress = lambda *_: None,
) -> Reconstruction:
    """As `reconstruct`, into an output of any format and size. A run that was cut short goes on where it stopped.

    `progress(what, done, total)` is called as the work advances.
    """
    path, (scan, config) = Path(path), _completed(scan, config or Config())
    _check_output(path, scan.sources, config, overwrite)
    with resumable(path, _identity(scan, config), overwrite) as space, workers(config) as pool:
        if space.done and config.save_pre_weights and config.save_pre_weights.exists():  # the run before saved them
            config = config.model_copy(update={"save_pre_weights": None})
        executor = Executor(pool, space, progress, Report())
        job = run.calibrated(scan, config, executor, callback)
        direct = format_of(path) in VOLUME_SUFFIXES and config.dtype == "float32"
        sink = _begun(space, path.suffix, _described(job)) if direct else _gathered(job, executor, path)
        result = _filled(job, executor, sink)
        _check_output(path, scan.sources, config, overwrite)  # hours may have passed
        if direct:
            space.end()
            read = replace(sink, path=sink.path.replace(path.resolve())).__getitem__
        else:
            memory.release()
            added = result._write(path, space.folder)
            space.end()
            result = replace(result, findings=result.findings + added, notes=(*result.notes, *map(str, added)))
            read = partial(_read_output, cache(partial(read_stack, path.absolute())))
    return replace(result, volume=LazyFrames(sink.shape, sink.dtype, read), sources=(*scan.sources, path.absolute()))


def differences(path: Path, scan: Scan, config: Config) -> list[str]:
    """In what the run that made this output was not the one asked for, as far as its format says."""
    scan, config = _completed(scan, config)
    with blame(path):
        if format_of(path) == ".npy":
            return []
        stored, digest = Config.load(path).model_dump(), stored_facts(path).get("scan_digest")
    changed = [key for key, value in _portable(config).model_dump().items() if stored[key] != value]
    return ["the scan"] if digest and digest != _digest(scan) else changed


def _check_output(path: Path, sources: tuple[Path, ...], config: Config, overwrite: bool) -> None:
    files.check_volume(path, sources, overwrite)
    if config.dtype in INTEGERS:
        check_scalable(path)


def _read_output(stack: Callable[[], Stack], box: Box) -> NDArray[Any]:
    return stack().slices[box]


def _digest(scan: Scan) -> str:
    """Of five rows of one view, since one may be dead. It tells scans apart, and outlasts moving their files."""
    frames = scan.projections
    rows = np.array([frames[frames.shape[0] // 2, ..., frames.shape[-2] * n // 6, :] for n in range(1, 6)], "<f4")
    return hashlib.sha256(rows.tobytes() + repr(tuple(frames.shape)).encode()).hexdigest()[:16]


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
        units="HU" if job.config.water else job.preprocessor.units,
        grid=job.kept(job.slices),
        center=job.region.center,
        length_unit=job.region.length_unit,
        config=_portable(job.config),
        fbp_slice=np.empty(0, np.float32),
        fitted=job.preprocessor.calibration.stored(),
        sources=job.preprocessor.scan.sources,
        scan_digest=_digest(job.preprocessor.scan),
    )


def _begun(space: Workspace, suffix: str, described: Reconstruction) -> DiskArray:
    """The values of the output, which is still in the workspace. Slices that an earlier run finished are kept."""
    header = described._stack().header(described.config.model_dump(mode="json"))
    path = space.array("volume", header.shape).path
    if "offset" not in space.done:
        with path.open("w+b") as file:
            space.done["offset"] = header.write(file, suffix)
    return DiskArray(path, header.shape, offset=space.done["offset"])


def _gathered(job: Job, executor: Executor[Report], path: Path) -> DiskArray:
    """Where the slabs wait for an output that can be written only once all are known."""
    volume = executor.space.array("volume", job.kept(job.slices).shape)
    working, stored = writing_needs(path, volume.shape, job.config.dtype)
    costs.check(job, working, executor.budget())
    executor.space.reserve(volume.nbytes + stored, volume.path)
    return volume


def _filled(job: Job, executor: Executor[Report], volume: NDArray[np.float32] | DiskArray) -> Reconstruction:
    preview, pre = executor.space.array("preview", (1, *volume.shape[1:])), job.preprocessor
    executor.arrays |= {"volume": volume, "preview": preview}
    run.fill(job, executor)
    report = executor.report
    findings = (*pre.findings(report.counts), *report.findings(pre.units))
    result = replace(_described(job), volume=volume, fbp_slice=preview[0], history=report.history)
    return replace(result, findings=findings, notes=(*pre.scan.notes, *map(str, findings)))


def _portable(config: Config) -> Config:
    """`config` without what ties it to one machine."""
    return config.model_copy(update=ResourceOptions().model_dump() | {"save_pre_weights": None})


def _identity(scan: Scan, config: Config) -> dict[str, Any]:
    """All that the result depends on. A file counts as changed if its size or its time has; arrays are read."""
    digest = hashlib.sha256(stamps([*scan.sources, config.weights, config.pre_weights, config.support]).encode())
    for name, value in vars(scan).items():
        if isinstance(value, np.ndarray):
            for part in value if value.ndim > 2 else [value]:
                digest.update(np.ascontiguousarray(part).data)
        elif name not in ("notes", "sources", "options"):
            digest.update(repr(getattr(value, "shape", value)).encode())
    return _portable(config).model_dump(mode="json") | {"the input": digest.hexdigest()}
