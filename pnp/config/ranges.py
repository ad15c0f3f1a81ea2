"""Ranges as they are typed: A:B, and for views also A:B:STEP."""

import re


def parse_range(text: str | None, stepped: bool = False) -> slice:
    """The slice that it stands for. Either end may be left out; None is everything."""
    step = r"(?::\s*([1-9]\d*)\s*)?" * stepped
    match = re.fullmatch(r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*" + step, ":" if text is None else text)
    if not match:
        example = "or A:B:STEP, such as 0:90 or ::2" if stepped else "such as 10:11 for number 10 alone"
        raise ValueError(f"write a range as A:B{' ' if stepped else ', '}{example}")
    return slice(*(None if end is None else int(end) for end in match.groups()))


def choose(name: str, text: str | None, count: int, stepped: bool = False) -> range:
    """The part of `count` things that the setting `name` asks for."""
    wanted = parse_range(text, stepped)
    if not range(count)[wanted] or any(abs(end or 0) > count for end in (wanted.start, wanted.stop)):
        raise ValueError(f"{name} = {text!r} is empty or out of range; choose a part of 0:{count}.")
    return range(count)[wanted]
