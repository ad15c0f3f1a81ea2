"""The `pnp` command. Each subcommand is the function of its name in the module of its name, and imports torch late."""

import sys
from importlib import import_module

import typer

COMMANDS = ("reconstruct", "compare", "denoise", "info", "demo", "simulate", "train", "evaluate", "explain")


def main(arguments: list[str] | None = None) -> None:
    """Run the command line. Bad input, which is a ValueError or an OSError, gives one line and exit status 1."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Plug-and-play CT reconstruction.")(lambda: None)
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"pnp.cli.{name}"), name))
    try:
        app(arguments, prog_name="pnp")
    except (ValueError, OSError, MemoryError) as error:
        print("Error:", " ".join(str(error).split()) or "out of memory.", file=sys.stderr)
        raise SystemExit(1) from None
