"""Angles from text and CSV files, as loggers, scripts and spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pnp.files.found import Found, words
from pnp.files.units import angle_unit_in, radians
from pnp.storage.errors import listed

MAX_TEXT_BYTES = 2**26
ANGLE_WORDS = {"angle", "angles", "theta", "rotation", "rot", "omega", "phi"}
_OTHER_WORDS = re.compile(r"\b(n|no|nr|id|index|counts?|counter|frame|view|number|time|timestamp|exposure|current)\b")
_LABEL = re.compile(r"(?<![\w:])([^\W\d]\w*(?: ?[(\[]\w+[)\]])?) ?[:=] *(?=[-+.\d])")  # as in a log's angle: 0.9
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
    rows, labels = _labelled_cells(lines)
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
    alike = [
        number
        for number, places in numeric.items()
        if len(rows[number]) == len(rows[regular[0]]) and (columns[0] in places or len({*places} & {*columns}) > 1)
    ]
    head = [row for number, row in rows.items() if number < alike[0]]
    if len(regular) == 1:
        title, cells = "", [rows[regular[0]][place] for place in columns]
    else:
        table = list(zip(*(rows[number] for number in regular), strict=False))
        titles = {place: " ".join(row[place] for row in head if len(row) > max(columns)) for place in columns}
        titles |= labels.get(regular[0], {})
        column = _angle_column(table, columns, titles)
        title = titles[column]
        body = [number for number in numeric if alike[0] <= number <= max(alike[-1], regular[-1])]
        for number in body:
            if column not in numeric[number] and rows[number] not in head:
                raise ValueError(f"line {number} has no angle in column {column + 1}: {lines[number][:60]!r}.")
        cells = [rows[number][column] for number in body if column in numeric[number]]
    heading = title if (len(columns) > 1 or labels) and title else " ".join(cell for row in head for cell in row)
    return radians(_values(cells), angle_unit_in(f"{cells[0]} {heading}"), found)


def _labelled_cells(lines: dict[int, str]) -> tuple[dict[int, list[str]], dict[int, dict[int, str]]]:
    """Each line's cells, without the labels that most lines have; and those labels, by line and place."""
    counts = Counter(label for line in lines.values() for label in set(_LABEL.findall(line)))
    usual = [label for label, count in counts.items() if count > max(len(lines) / 2, 1)]

    def mark(match: re.Match[str]) -> str:  # a mark that no separator splits; the text has no NUL of its own
        return f"\0{usual.index(match[1])}\0" if match[1] in usual else match[0]

    rows = _cells({number: _LABEL.sub(mark, line) for number, line in lines.items()})
    labels: dict[int, dict[int, str]] = {}
    for number, row in rows.items():
        for place, parts in enumerate(cell.split("\0") for cell in row):
            if len(parts) == 3:
                labels.setdefault(number, {})[place], row[place] = f"{parts[0]} {usual[int(parts[1])]}", parts[2]
    return rows, labels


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
    if _counts(_values(left)):
        return False
    if np.ptp(steps) < 0.02 * np.abs(steps).max():
        return True
    raise ValueError(f"{data[-1]!r} could be one number or two; use decimal points, or head the columns.")


def _angle_column(table: list[tuple[str, ...]], numeric: tuple[int, ...], titles: dict[int, str]) -> int:
    """The place of the column that is named like angles, or else of the only one that could hold them."""
    varying = [place for place in numeric if len(set(table[place])) > 1] or list(numeric)
    named = [place for place in varying if ANGLE_WORDS & set(words(titles[place])) or angle_unit_in(titles[place])]
    choices = named or [p for p in varying if len(table) == 1 or not _OTHER_WORDS.search(" ".join(words(titles[p])))]
    if not choices:
        raise ValueError(f"its numbers are {listed(titles[place].strip() for place in varying)}; head one 'angle'.")
    choices = [place for place in choices if not _counts(_values(table[place]))] or choices[-1:]
    if len(choices) > 1:
        raise ValueError(f"columns {listed(p + 1 for p in choices)} could each be the angles; head only one 'angle'.")
    doubtful = _OTHER_WORDS.fullmatch(" ".join(words(titles[choices[0]]))) or not all(map(any, table))
    if not named and _counts(_values(table[choices[0]])) and (doubtful or any(map(_hides_numbers, table))):
        raise ValueError(f"column {choices[0] + 1} may only count the lines; give the angles a column headed 'angle'.")
    return choices[0]


def _hides_numbers(cells: Sequence[str]) -> bool:
    """Whether text holds numbers that do more than count the lines."""
    numbers = zip(*(re.findall(r"\d+(?:\.\d+)?", cell) for cell in cells if not _NUMBER.fullmatch(cell)), strict=False)
    return any(len(set(each)) > 1 and not _counts(_values(each)) for each in numbers)


def _counts(values: NDArray[np.float64]) -> bool:
    return bool((np.diff(values) == 1).all())


def _values(cells: Sequence[str]) -> NDArray[np.float64]:
    return np.array([_NUMBER.sub(r"\1", cell).replace(",", ".") for cell in cells], np.float64)
