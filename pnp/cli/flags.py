"""Turn the fields of a settings class into a command's flags, so that each setting is written once."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from pnp.config.options import Options

Output = Annotated[Path, typer.Option("--output", "-o", help="Where to write the result.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists.")]
Select = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Among several: the HDF5 dataset, TIFF name pattern or DICOM series number."),
]


def with_settings(model: type[Options]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `settings` parameter by `--config FILE` and one flag for each field of `model`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(*, config: Path | None, **arguments: Any) -> None:
            flags = {name: arguments.pop(name) for name in model.model_fields}
            given = {name: value for name, value in flags.items() if value is not None}
            command(settings=model.load(config, **given), **arguments)

        parameters = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        parameters.append(_flag("config", Path, typer.Option(help="A file of settings, which the flags override.")))
        parameters += [_field_flag(model, name, field) for name, field in model.model_fields.items()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate


def _field_flag(model: type[Options], name: str, field: FieldInfo) -> inspect.Parameter:
    owner = next(each for each in reversed(model.__mro__) if name in getattr(each, "model_fields", ()))
    kinds = (field.annotation, *get_args(field.annotation))
    choices = [str(choice) for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
    option = typer.Option(
        help=" ".join((field.description or "").split()),
        metavar=field.title or "|".join(choices) or "VALUE",  # Field(title="MM") names the flag's value
        show_default=False if field.default is None or field.is_required() else str(field.default),
        rich_help_panel=owner.__name__.removesuffix("Options"),
    )
    return _flag(name, bool if bool in kinds else str, option)  # pydantic parses the text


def _flag(name: str, kind: type, option: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
