"""What a run found, assumed or repaired. It travels as data, and becomes a sentence only where it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """`str` gives the user's note."""

    name: str  # for programs, such as "axis"
    wording: str  # a format string, whose fields are the keys of `values`
    values: dict[str, Any] = field(default_factory=dict)
    warning: bool = False  # the result may be worse than the user expects
    failed: bool = False  # a check says that the result is not to be trusted

    def __str__(self) -> str:
        return self.wording.format(**self.values)

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "values", "warning", "failed")} | {"text": str(self)}


def headline(verdict: Sequence[Finding]) -> str:
    failed = sum(each.failed for each in verdict)
    return f"{failed} of the checks failed, so do not trust this volume yet." if failed else "no check failed."
