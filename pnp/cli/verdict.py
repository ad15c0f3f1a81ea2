"""The checks' verdict on the command line."""

from typing import TYPE_CHECKING, Annotated

import typer

from pnp.config import Config
from pnp.findings import headline

if TYPE_CHECKING:
    from pnp.pipeline import Reconstruction

FAILED_CHECK = 3
Strict = Annotated[bool, typer.Option("--strict", help="Exit with 3 if a check fails. The volume is still written.")]


def check_strict(strict: bool, settings: Config) -> None:
    if strict and not settings.checks:
        raise ValueError("--strict needs the checks, which are switched off; add --checks.")


def show_verdict(result: "Reconstruction", title: str) -> None:
    if result.verdict:
        lines = (f"{'!' if each.failed else '-'} {each}" for each in result.verdict)
        print(f"{title}: {headline(result.verdict)}", *lines, sep="\n", flush=True)
