"""Turn the fields of a settings class into a command's flags, so that each setting is written once."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from pnp.config.options import Options

Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists.")]
Select = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Among several: the HDF5 dataset, TIFF name pattern or DICOM series number."),
]


class Sectioned(TyperCommand):
    """Plain help, which fits 80 columns as Rich's tables do not, with the flags under their sections' titles."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {}
        for each in self.get_params(ctx):
            title = getattr(each, "rich_help_panel", None) or f"{each.param_type_name.title()}s"
            sections.setdefault(title, []).append(each.get_help_record(ctx))
        for title in sorted(sections, key=lambda title: title != "Arguments"):
            with formatter.section(title):
                formatter.write_dl(sections[title], col_max=22)

    def get_short_help_str(self, limit: int = 0) -> str:
        return str(self.help).partition(". ")[0].rstrip(".") + "."


def with_settings(model: type[Options]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `settings` parameter by `--config FILE` and one flag for each field of `model`.

    The whole command keeps within `--threads`.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(*, config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in model.model_fields}
            given = {name: value for name, value in flags.items() if value is not None}
            settings = model.load(config, **given)
            with _limited(getattr(settings, "threads", arguments.pop("threads", None))):
                command(settings=settings, **arguments)

        parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        source = typer.Option(metavar="FILE", help="Settings in TOML, or an earlier output's. The flags override them.")
        parameters.append(_flag("config", Path, source))
        if "threads" not in model.model_fields:
            most = typer.Option(min=1, max=4096, metavar="COUNT", help="The most CPU threads. By default, all cores.")
            parameters.append(_flag("threads", int, most))
        parameters += [_field_flag(model, name, title) for title, names in model.sections().items() for name in names]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _limited(threads: int | None) -> AbstractContextManager[None]:
    if threads is None:  # so the command can still refuse its input before torch is loaded
        return nullcontext()
    from pnp_runtime.threads import limited

    return limited(threads)


def _field_flag(model: type[Options], name: str, section: str) -> inspect.Parameter:
    field = model.model_fields[name]
    default = model.default_text(name)
    option = typer.Option(
        help=f"{field.description}  [default: {default}]" if default else field.description,
        metavar=field.title or "|".join(model.choices(name)) or "VALUE",  # Field(title="MM") names the flag's value
        show_default=False,
        rich_help_panel=section,
    )
    return _flag(name, bool if model.is_switch(name) else str, option)  # pydantic parses the text


def _flag(name: str, kind: type, option: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
