"""The `pnp` command. Each subcommand is the function of its name in the module of its name, and imports torch late."""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from pnp import __version__
from pnp.cli.flags import Sectioned
from pnp.storage.errors import one_line

COMMANDS = ("reconstruct", "batch", "compare", "denoise", "info", "demo", "simulate", "train", "evaluate", "explain")


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Bad input, which is a ValueError or an OSError, gives one line and exit status 1."""
    # Searching all that the libraries define for cycles, while they load and again at the exit, takes a second.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})(_pnp)
    for name in COMMANDS:
        app.command(name, cls=Sectioned)(getattr(import_module(f"pnp.cli.{name}"), name))
    try:
        app(arguments, prog_name="pnp")
    except (ValueError, OSError, MemoryError) as error:
        print("Error:", one_line(error), file=sys.stderr)
        raise SystemExit(1) from None


def _show_version(asked: bool) -> None:
    if asked:
        print(f"pnp-ct {__version__}")
        raise typer.Exit


def _pnp(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Plug-and-play CT reconstruction."""
