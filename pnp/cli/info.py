"""`pnp info`."""

from pathlib import Path
from typing import Annotated

import typer

from pnp.cli.flags import Overwrite, with_settings
from pnp.cli.verdict import show_verdict
from pnp.config import Config
from pnp.files import atomic, check_output


@with_settings(Config)
def info(
    scan: Annotated[Path, typer.Argument(help="A scan's file or folder.")],
    settings: Config,
    write_config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Save a starting config.")] = None,
    sweep: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Save a slice for each of 9 centres.")] = None,
    sweep_step: Annotated[float, typer.Option(min=0.01, metavar="COLUMNS", help="Between those centres.")] = 1.0,
    overwrite: Overwrite = False,
) -> None:
    """Say what a scan holds, what is assumed about it, how noisy it is and what a run will cost. Then check a slice."""
    from pnp import report
    from pnp.acquisition.settings import complete, read_scan

    found = read_scan(scan, settings)
    for path, suffix in ((write_config, ".toml"), (sweep, ".png")):
        if path:
            check_output(path, found.sources, overwrite, [suffix])
    _show(report.contents(found), found.notes)
    if write_config:
        with atomic(write_config) as temporary:
            temporary.write_text(settings.to_toml(), encoding="utf-8")
        print(f"Wrote {write_config}.")
    if sweep:
        from pnp.figures import save_figure

        save_figure(report.center_sweep(complete(found, settings), settings, sweep_step), sweep)
        print(f"Wrote {sweep}; give the sharpest slice's column as --center.")
    try:
        ready = complete(found, settings)
        middle = report.preview(ready, settings, checks=settings.checks)
    except ValueError as error:  # saying what a scan lacks is this command's job, not its failure
        print("A run would stop here:", error)
        return
    _show({"Center": f"column {middle.center:.2f}"}, middle.notes[len(found.notes) :])
    _show(report.outlook(ready, settings, middle), ())
    show_verdict(middle, "Verdict on the middle slice, by FBP")


def _show(facts: dict[str, str], notes: tuple[str, ...]) -> None:
    print(
        *(f"{name:12} {value}" for name, value in facts.items()), *(f"- {note}" for note in notes), sep="\n", flush=True
    )
