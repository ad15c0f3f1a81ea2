"""`pnp batch`."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pnp.cli.flags import with_settings
from pnp.cli.reconstruct import run_shown
from pnp.config import Config
from pnp.storage.formats import BATCH_FORMATS

if TYPE_CHECKING:
    from pnp.pipeline.batch import Verdict


@with_settings(Config)
def batch(
    scans: Annotated[list[Path], typer.Argument(help="The scans' files or folders, as for pnp reconstruct.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for the volumes.")],
    settings: Config,
    format: Annotated[str, typer.Option(metavar="|".join(BATCH_FORMATS), help="The volumes' format.")] = "h5",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Do finished scans again.")] = False,
) -> None:
    """Reconstruct many scans with the same settings. Finished ones are skipped, and a bad one stops no other.

    It ends with a table of verdicts, and exits with 1 if any scan failed.
    """
    from pnp.pipeline.batch import outputs, verdicts

    planned, known = outputs(scans, output, format), []
    run = partial(run_shown, settings=settings, overwrite=overwrite)
    try:
        for verdict in verdicts(planned, settings, overwrite, run):
            known.append(verdict)
            print(f"Scan {len(known)} of {len(planned)}, {verdict.scan}: {verdict.status}. {verdict.reason}".rstrip())
            print(flush=True)
    finally:  # after a Ctrl-C too
        print(_table(known), flush=True)
    counts = Counter(verdict.status for verdict in known)
    print(", ".join(f"{counts[status]} {status}" for status in ("done", "skipped", "failed")) + ".", flush=True)
    if counts["failed"]:
        raise ValueError(f"{counts['failed']} of {len(known)} scans failed.")


def _table(verdicts: list["Verdict"]) -> str:
    rows = [("Scan", "Verdict", "Seconds", "Output", "Remarks")]
    for each in verdicts:
        remarks = " ".join(filter(None, [each.reason, *map(str, each.warnings)]))
        written = "-" if each.status == "failed" else str(each.output)
        rows.append((str(each.scan), each.status, f"{each.seconds:.0f}", written, remarks))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
