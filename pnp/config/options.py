"""Checked settings: a TOML file holds them, and flags override it. Nothing under pnp.config imports torch."""

import difflib
import json
import os
import textwrap
import tomllib
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from pnp.storage.errors import blame
from pnp.storage.formats import FORMAT_VERSION, NIFTI_SUFFIXES, VOLUME_SUFFIXES, check_version, format_of


class Options(BaseModel):
    """A flat set of settings. Each field's docstring is its help text; each field is a TOML key and a flag."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    # An output lists every setting of its release. For those that it lacks, these values repeat its run.
    when_absent: ClassVar[dict[str, Any]] = {}

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        """A choice may be in any case, and a path may be a Path or begin with ~, which no shell expands in a file."""
        if not isinstance(value, str | os.PathLike):
            return value
        text = os.path.expanduser(value)
        choice = text.strip().lower().replace("_", "-")
        return choice if choice in cls.choices(str(info.field_name)) else text

    @classmethod
    def choices(cls, name: str) -> list[str]:
        """The words that a setting takes, if it takes only those."""
        kind = cls.model_fields[name].annotation
        return [word for each in (kind, *get_args(kind)) if get_origin(each) is Literal for word in get_args(each)]

    @classmethod
    def is_switch(cls, name: str) -> bool:
        return cls.model_fields[name].annotation in (bool, bool | None)

    @classmethod
    def default_text(cls, name: str) -> str:
        """A setting's default as it is typed. Empty where there is none, or where its help says what happens."""
        default = cls.model_fields[name].default
        return str(default).lower() if isinstance(default, str | int | float) else ""

    @classmethod
    def sections(cls) -> dict[str, list[str]]:
        """The settings' names, under the docstring of the class that declares them."""
        sections: dict[str, list[str]] = {}
        for name in cls.model_fields:
            owner = next(each for each in reversed(cls.__mro__) if name in getattr(each, "model_fields", ()))
            sections.setdefault(str(owner.__doc__).rstrip("."), []).append(name)
        return sections

    @classmethod
    def load(cls, path: str | Path | None = None, **overrides: Any) -> Self:
        """The settings in a TOML file or in an output, if given, with `overrides` on top. An error names the key."""
        values = ({} if path is None else cls._read(Path(path))) | overrides
        try:
            return cls(**values)
        except ValidationError as error:
            first = (cls._explain(problem, path, overrides) for problem in error.errors()[:3])
            raise ValueError(" ".join(first)) from None

    def to_toml(self) -> str:
        """A file that `load` reads back. Each setting has its help, and those at their defaults are commented out."""
        blocks = [f"format_version = {FORMAT_VERSION}"]
        for name, stored in self.model_dump(mode="json").items():
            field = type(self).model_fields[name]
            value = "" if stored is None else json.dumps(stored, ensure_ascii=False)  # valid TOML too
            comment = textwrap.fill(field.description or "", 100, initial_indent="# ", subsequent_indent="# ")
            blocks.append(f"{comment}\n{'# ' * (getattr(self, name) == field.default)}{name} = {value}".strip())
        return "\n\n".join(blocks) + "\n"

    @classmethod
    def _read(cls, path: Path) -> dict[str, Any]:
        with blame(path):
            if path.is_dir() or format_of(path) in (*VOLUME_SUFFIXES, *NIFTI_SUFFIXES):
                from pnp.storage.metadata import stored_config

                values = cls.when_absent | json.loads(stored_config(path))
            else:
                try:
                    values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
                except ValueError as error:
                    raise ValueError(f"it is not UTF-8 TOML: {error}.") from None
            check_version(values.pop("format_version", FORMAT_VERSION))
        return values

    @classmethod
    def _explain(cls, problem: Any, path: str | Path | None, overrides: dict[str, Any]) -> str:
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if not problem["loc"]:
            return f"{message}."
        key = str(problem["loc"][0])
        place = "" if path is None or key in overrides else f"{path}: "
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            close = difflib.get_close_matches(key, cls.model_fields, n=1)
            return f"{place}there is no setting {key!r}" + (f"; did you mean {close[0]!r}?" if close else ".")
        if problem["type"] == "float_parsing":
            message = "write a number with a decimal point, and without a unit"
            message += ", in mm" if cls.model_fields[key].title == "MM" else ""
        return f"{place}{key} = {textwrap.shorten(repr(problem['input']), 200)}: {message}."
