"""Angles from text and CSV files, as loggers, scripts and spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pnp.files.found import Found, words
from pnp.files.units import angle_unit_in, radians
from pnp.storage.errors import listed

MAX_TEXT_BYTES = 2**26
ANGLE_WORDS = {"angle", "angles", "theta", "rotation", "rot", "omega", "phi"}
_NUMBER = re.compile(r"'?([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan)\s*(?:[°\ufffd]|deg\w*|rad\w*)?", re.I)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise ValueError(f"it has {path.stat().st_size} bytes, past the limit of {MAX_TEXT_BYTES} for text.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; save it as that.")
    return text


def read_angle_list(path: Path, found: Found) -> NDArray[np.float64]:
    """Radians, from one column of a table or from one row. Titles, comments and empty rows are passed over."""
    text = unicodedata.normalize("NFKC", read_text(path).replace("\u2212", "-").replace("º", "°"))
    if array := re.fullmatch(r"[^[\n]*\[([-+.,\de\s]*)\][);\s]*", text):  # as Python or MATLAB print one
        text = "\n".join(re.split(r"[,\s]+", array[1]))
    lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip(' \t,;"\x1a')}
    rows = _cells(lines)
    numeric = {
        number: tuple(place for place, cell in enumerate(row) if _NUMBER.fullmatch(cell))
        for number, row in rows.items()
        if not lines[number].lstrip().startswith(("#", "%", "//"))
    }
    kinds = Counter(reversed([places for places in numeric.values() if places]))
    if not kinds:
        raise ValueError("it holds no numbers; list one angle on each line.")
    columns = max(kinds, key=lambda places: kinds[places] * len(places))
    regular = [number for number, places in numeric.items() if places == columns]
    alike = [n for n, places in numeric.items() if columns[0] in places and len(rows[n]) == len(rows[regular[0]])]
    head = [row for number, row in rows.items() if number < alike[0]]
    if len(regular) == 1:
        title, cells = "", [rows[regular[0]][place] for place in columns]
    else:
        title, column = _angle_column(head, {place: [rows[n][place] for n in regular] for place in columns})
        body = [number for number in numeric if alike[0] <= number <= max(alike[-1], regular[-1])]
        for number in body:
            if column not in numeric[number] and rows[number] not in head:
                raise ValueError(f"line {number} has no angle in column {column + 1}: {lines[number][:60]!r}.")
        cells = [rows[number][column] for number in body if column in numeric[number]]
    heading = title if len(columns) > 1 and title else " ".join(cell for row in head for cell in row)
    return radians(_values(cells), angle_unit_in(f"{cells[0]} {heading}"), found)


def _cells(lines: dict[int, str]) -> dict[int, list[str]]:
    bare = [re.sub(r'"[^"]*"|\s[#%].*', "0", line.rstrip()) for line in lines.values() if re.search(r"\d", line)]
    usual = [mark for mark in ";\t|," if 2 * sum(mark in line for line in bare) > len(bare)]
    if usual == [","] and _decimal_commas(list(lines.values())):
        usual = []
    rows = {}
    for number, line in lines.items():
        line = re.sub(r"(?<=\S)\s+[#%].*|^\s*[#%]|(?<=\d):(?=\s)", "", line)
        if not usual:
            line = " ".join(line.split())
        (row,) = csv.reader([line], delimiter=usual[0] if usual else " ", skipinitialspace=True)
        rows[number] = [cell.strip() for cell in row]
    return rows


def _decimal_commas(lines: list[str]) -> bool:
    """Whether the commas of lines such as 12,5 are decimal marks and not separators."""
    data = [line.strip() for line in lines if re.fullmatch(r"[-+\d,\s°]+", line)]
    if 2 * len(data) <= len(lines) or not all(re.fullmatch(r"([-+]?\d+(,\d+)?°?(\s+|$))+", line) for line in data):
        return False
    pairs = [line.split(",") for line in data if line.count(",") == 1 and len(line.split()) == 1]
    if len(pairs) < len(data):
        return True
    if any(re.search(r"[^\W\d].*,.*[^\W\d]", line) for line in lines):  # the heading names two columns
        return False
    left, right = zip(*pairs, strict=True)
    steps = np.diff(_values(data))
    if len(set(left)) < len(left) or len(set(right)) == 1 or any(re.match(r"0\d", digits) for digits in right):
        return True
    if _counts(_values(list(left))):
        return False
    if np.ptp(steps) < 0.02 * np.abs(steps).max():
        return True
    raise ValueError(f"{data[-1]!r} could be one number or two; use decimal points, or head the columns.")


def _angle_column(head: list[list[str]], columns: dict[int, list[str]]) -> tuple[str, int]:
    """The heading and place of the column that is named like angles, or else the only one that could hold them."""
    titles = {place: " ".join(row[place] for row in head if len(row) > max(columns)) for place in columns}
    varying = [place for place, cells in columns.items() if len(set(cells)) > 1] or list(columns)
    named = [place for place in varying if ANGLE_WORDS & set(words(titles[place])) or angle_unit_in(titles[place])]
    choices = named or varying
    if len(choices) > 1 and _counts(_values(columns[choices[0]])):
        choices = choices[1:]
    if len(choices) > 1:
        raise ValueError(f"columns {listed(p + 1 for p in choices)} could each be the angles; head only one 'angle'.")
    return titles[choices[0]], choices[0]


def _counts(values: NDArray[np.float64]) -> bool:
    return bool((np.diff(values) == 1).all())


def _values(cells: list[str]) -> NDArray[np.float64]:
    return np.array([_NUMBER.sub(r"\1", cell).replace(",", ".") for cell in cells], np.float64)
