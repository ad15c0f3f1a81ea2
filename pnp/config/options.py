"""Checked settings: a TOML file holds them, and flags override it. Nothing under pnp.config imports torch."""

import difflib
import json
import textwrap
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

FORMAT_VERSION = 1  # of configs, and of the files that store one


def check_version(found: object) -> None:
    """Refuse a stored format that this release does not know."""
    if str(found) != str(FORMAT_VERSION):
        raise ValueError(f"format_version is {found}, but this release reads {FORMAT_VERSION}; upgrade pnp-ct.")


class Options(BaseModel):
    """A flat set of settings. Each field's docstring is its help text; each field is a TOML key and a flag."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def load(cls, path: str | Path | None = None, **overrides: Any) -> Self:
        """The settings in a TOML file or an HDF5 output, if given, with `overrides` on top. An error names the key."""
        values = ({} if path is None else cls._read(Path(path))) | overrides
        try:
            return cls(**values)
        except ValidationError as error:
            raise ValueError(" ".join(cls._explain(problem, path, overrides) for problem in error.errors())) from None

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
        from pnp.files.errors import blame

        with blame(path):
            if path.suffix.lower() in (".h5", ".hdf5"):
                from pnp.files.volumes import stored_config

                values = json.loads(stored_config(path))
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
        return f"{place}{key} = {problem['input']!r}: {message}."
