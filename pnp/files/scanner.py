"""What laboratory scanners share: a file of `key=value` settings, and the numbered TIFF files that it names."""

import configparser
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from pnp.files.angle_lists import read_text
from pnp.files.folders import store_views
from pnp.files.found import Found
from pnp.files.frames import Box, LazyFrames
from pnp.files.series import image_files, ordered
from pnp.scan import check_size
from pnp.storage.errors import BadFile


@dataclass(frozen=True)
class Section:
    """One [section] of such a file. Its keys may be in any case."""

    values: configparser.SectionProxy

    @classmethod
    def read(cls, path: Path, name: str) -> Self:
        lines = (line.strip().replace('"', "") for line in read_text(path).splitlines())
        parser = configparser.ConfigParser(interpolation=None, strict=False, delimiters="=")
        parser.read_string("\n".join(["[]]", *(line for line in lines if re.match(r"\[.+\]|[^=]+=", line))]))
        if not (found := [parser[each] for each in parser if each.lower() == name.lower()]):
            raise ValueError(f"it has no [{name}] section.")
        return cls(found[0])

    def text(self, key: str, default: str = "") -> str:
        return self.values.get(key, default)

    def number(self, key: str) -> float:
        if not re.fullmatch(r"[-+]?(\d{1,12}([.,]\d*)?|[.,]\d+)([eE][-+]?\d\d?)?", value := self.text(key)):
            raise ValueError(f"{key} must be a number, but is {value!r}." if value else f"it does not give {key}.")
        return float(value.replace(",", "."))

    def note_unused(self, keys: tuple[str, ...], found: Found) -> None:
        if ignored := [f"{key} = {self.text(key)}" for key in keys if self.text(key) and self.number(key)]:
            found.notes.append(f"These settings are not applied: {', '.join(ignored)}.")


def name_pattern(name: str) -> str:
    """Scanners write a Windows code page, whose letters beyond ASCII, such as the micro sign, may be any."""
    return re.sub(r"[^\0-\x7f]+", lambda _: r"[^\x00-\x7f]+", re.escape(name))


def numbered_files(folder: Path, prefix: str, digits: int = 0) -> list[Path]:
    """The TIFF files that are called `prefix` and a number, of so many `digits` if that is known."""
    pattern = re.compile(name_pattern(prefix) + (rf"\d{{{digits}}}" if digits else r"\d+"), re.I)
    return [path for path in image_files(folder.iterdir()) if pattern.fullmatch(path.stem)]


def store_numbered(
    paths: list[Path], folder: Path, prefix: str, shape: tuple[int, ...], found: Found
) -> NDArray[np.intp]:
    """Store the projections that were planned with this `shape`, and give each one's place in the plan."""
    check_size("projections", shape)
    if not paths:
        problem = f"{folder}: the projections {prefix}0001.tif and so on are missing; put them there."
        found.fields["projections"] = LazyFrames(shape, np.dtype(np.uint16), partial(_refuse, problem))
        found.notes.append("The projections' files are missing, so only the settings were read.")
        return np.arange(shape[0])
    store_views(ordered(f"{prefix}#", paths, folder), found, [])
    if (stored := found.fields["projections"].shape)[1:] != shape[1:]:
        raise ValueError(f"it describes frames of {shape[1:]}, but {paths[0].name} is {stored[1:]}.")
    if stored[0] != shape[0]:
        found.notes.append(f"There are {stored[0]} files for the {shape[0]} projections that were planned.")
    return np.asarray(found.fields.get("view_numbers", range(stored[0])))


def _refuse(problem: str, box: Box) -> NoReturn:
    raise BadFile(problem)
