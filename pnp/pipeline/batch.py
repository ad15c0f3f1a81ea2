"""Many scans with one config. Finished ones are skipped, and a bad one stops none of the others."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pnp.acquisition.settings import read_scan
from pnp.config import Config
from pnp.files.output import check_volume
from pnp.findings import Finding
from pnp.pipeline import Reconstruction, differences, reconstruct_to
from pnp.scan import Scan
from pnp.storage.errors import listed, one_line
from pnp.storage.formats import BATCH_FORMATS, FOLDER, ZARR, format_of

Run = Callable[[Path, Scan], Reconstruction]  # writes the output


@dataclass(frozen=True)
class Verdict:
    """How one scan of many went."""

    scan: Path
    output: Path
    status: Literal["done", "skipped", "failed"]
    reason: str = ""  # why it was skipped or failed
    findings: tuple[Finding, ...] = ()  # of a run that was done
    seconds: float = 0.0

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.warning]


def reconstruct_many(
    scans: Iterable[str | Path],
    folder: str | Path,
    config: Config | None = None,
    *,
    format: str = "h5",
    overwrite: bool = False,
) -> list[Verdict]:
    """`reconstruct_to` for each scan's file or folder, into `folder` under the scan's name."""
    if isinstance(scans, str | Path):
        raise TypeError(f"Expected several scans, but got only {scans}; give a list.")

    def run(output: Path, scan: Scan) -> Reconstruction:
        return reconstruct_to(output, scan, config, overwrite=overwrite)

    return list(verdicts(outputs(scans, Path(folder), format), config or Config(), overwrite, run))


def outputs(scans: Iterable[str | Path], folder: Path, format: str) -> dict[Path, Path]:
    """Each scan's output. Where two scans share a name, all names begin with the folders that tell them apart."""
    if (suffix := BATCH_FORMATS.get(format.lower().lstrip("."))) is None:
        raise ValueError(f"There is no format {format!r}; choose {', '.join(BATCH_FORMATS)}.")
    given = {Path(os.path.abspath(each)): Path(each) for each in scans}
    if not given:
        raise ValueError("No scans were given.")
    stems = [path if path.is_dir() else path.with_suffix("") for path in given]
    names = [stem.name for stem in stems]
    if len({*map(str.lower, names)}) < len(names):
        shared = os.path.commonpath([stem.parent for stem in stems])
        names = ["_".join(stem.relative_to(shared).parts) for stem in stems]
    names = [name.replace(".", "_") if suffix == FOLDER else name + suffix for name in names]
    lower = [name.lower() for name in names]
    if twins := [path for path, name in zip(given.values(), lower, strict=True) if lower.count(name) > 1]:
        raise ValueError(f"{listed(twins)} would share an output; rename them, or give each its own command.")
    folder.mkdir(exist_ok=True)
    return {path: folder / name for path, name in zip(given.values(), names, strict=True)}


def verdicts(planned: dict[Path, Path], config: Config, overwrite: bool, run: Run) -> Iterator[Verdict]:
    """One for each scan, as soon as it is known."""
    for path, output in planned.items():
        began = time.monotonic()
        try:
            scan = read_scan(path, config)
            check_volume(output, [*planned, *scan.sources], overwrite=True)
            if overwrite or not _is_there(output):
                findings = run(output, scan).findings
                verdict = Verdict(path, output, "done", "", findings, time.monotonic() - began)
            elif changed := differences(output, scan, config):
                way_out = "Remove it and any pictures of it, or --overwrite."
                raise ValueError(f"{output} exists, but these differ: {listed(changed)}. {way_out}")
            else:
                verdict = Verdict(path, output, "skipped", "It was finished before.")
        except Exception as error:  # whatever one scan does, the others are still wanted
            verdict = Verdict(path, output, "failed", one_line(error), (), time.monotonic() - began)
        yield verdict


def _is_there(output: Path) -> bool:
    """An output gets its name only when whole, but its folder may have been made for it."""
    return any(output.glob("[!.]*")) if format_of(output) in (FOLDER, ZARR) else output.exists()
