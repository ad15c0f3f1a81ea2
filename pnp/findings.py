"""What a run found, assumed or repaired. It travels as data, and becomes a sentence only where it is shown."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Finding:
    """`dataclasses.asdict` gives plain JSON, and `str` the user's note."""

    name: str  # for programs, such as "axis"
    wording: str  # a format string, whose fields are the keys of `values`
    values: dict[str, Any] = field(default_factory=dict)
    warning: bool = False  # the result may be worse than the user expects

    def __str__(self) -> str:
        return self.wording.format(**self.values)
