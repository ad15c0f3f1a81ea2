"""Checked settings: a TOML file holds them, and flags override it. Nothing under pnp.config imports torch."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError


class Options(BaseModel):
    """A flat set of settings. Each field's docstring is its help text; each field is a TOML key and a flag."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def load(cls, path: str | Path | None = None, **overrides: Any) -> Self:
        """The settings in a TOML file, if one is given, with `overrides` on top. An error names the key."""
        values = ({} if path is None else cls._read(Path(path))) | overrides
        try:
            return cls(**values)
        except ValidationError as error:
            raise ValueError(" ".join(cls._explain(problem, path, overrides) for problem in error.errors())) from None

    @classmethod
    def _read(cls, path: Path) -> dict[str, Any]:
        try:
            return tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{path} is not UTF-8 TOML: {error}.") from None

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
