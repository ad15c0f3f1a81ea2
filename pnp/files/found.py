"""What a reader collects on its way through a file or folder."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pnp.config.reading import ReadingOptions
from pnp_runtime.arrays import Doubles

_ROLES = {
    "darks": r"darks?(field|current|end|ref)?s?|dc|df|di|offset",
    "flats": r"(pre|post)?(flat|white|bright)s?(field)?s?|ob|open|openbeam|ff|io|gain|refs?(hst)?|references?",
}


@dataclass
class Found:
    options: ReadingOptions
    fields: dict[str, Any] = field(default_factory=dict)  # for Scan, with the stacks' axes still as they are stored
    notes: list[str] = field(default_factory=list)
    sources: list[Path] = field(default_factory=list)
    axes: dict[str, str] = field(default_factory=dict)  # the stacks' stored orders, where the file states them
    steps: int | None = None
    levels: dict[str, float] = field(default_factory=dict)  # one value that stands for the flats or the darks
    flipped: set[str] = field(default_factory=set)  # "rows", "columns": what the detector stores backwards
    times: dict[str, Doubles] = field(default_factory=dict)  # a stack's exposure times: one, or one for each frame
    file_times: dict[Path, list[float]] = field(default_factory=dict)  # those that image files state, by frame
    beams: dict[str, Doubles] = field(default_factory=dict)  # likewise, the beam's strength
    shifts: Doubles | None = None  # (view, row and column): the pixels by which each frame must be moved
    translations: list[Doubles] = field(default_factory=list)  # in pixels for each view, in unknown directions
    taken: set[str] = field(default_factory=set)  # the options that named something inside the file


def words(name: str) -> list[str]:
    """The words of a file's or dataset's name, also in camelCase, in lower case."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def role(name: str, projections: str = "") -> str | None:
    """Whether a name says "flats" or "darks", in words that the projections' name (white_oak_001) lacks."""
    own = words(name)
    for word in words(projections):
        if word in own:
            own.remove(word)
    return next((key for key, pattern in _ROLES.items() if any(re.fullmatch(pattern, word) for word in own)), None)
