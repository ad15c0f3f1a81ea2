"""A run's notes and findings, as one line of JSON in its output.

A header is written before the run and the values follow it, so it holds a blank of fixed size that is filled in later.
"""

import json
from pathlib import Path
from typing import Any

BLANK_REPORT = "{".ljust(2**14 - 1) + "}"


def report_text(report: dict[str, Any]) -> str:
    """In ASCII that XML and HTML leave as it is."""
    text = json.dumps(report, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value))
    return text.translate({ord(each): f"\\u{ord(each):04x}" for each in "<>&'"})


def fill_report(path: Path, values: range, text: str) -> None:
    """Replace the blank, which lies before or after the bytes of the `values`. An .npy file has none."""
    while len(text) > len(BLANK_REPORT):  # the verdict comes first, and is short
        report = json.loads(text)
        report[max(("notes", "findings"), key=lambda key: len(json.dumps(report[key])))].pop()
        text = report_text(report | {"cut short": True})
    with path.open("r+b") as file:
        for start, length in ((0, values.start), (values.stop, -1)):
            file.seek(start)
            held = file.read(length)
            for encoding in ("ascii", "utf-16-le"):  # ImageJ's is the second
                if (at := held.find(BLANK_REPORT.encode(encoding))) >= 0:
                    file.seek(start + at)
                    file.write(text.ljust(len(BLANK_REPORT)).encode(encoding))
