"""Whatever goes wrong in reading a file becomes one line that names it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class BadFile(ValueError):
    """The message already names the file."""


@contextmanager
def blame(path: Path) -> Iterator[None]:
    """Put `path` in front of any error. Format libraries raise every kind of exception on damaged bytes."""
    try:
        yield
    except BadFile:
        raise
    except (FileNotFoundError, PermissionError) as error:
        if not error.filename:  # the name is in the message
            raise
        raise type(error)(f"{error.filename}: {error.strerror}.") from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise BadFile(f"{error.filename}: {error.strerror}.") from error
        cause = " ".join(str(error).split()) or type(error).__name__
        if type(error) is not ValueError:
            cause = f"it can't be read, and may be truncated or damaged ({cause})."
        raise BadFile(f"{path}: {cause}") from error


def one_line(error: BaseException) -> str:
    """For the user. Bad input raises ValueError or OSError; any other kind of error is named."""
    if isinstance(error, OSError) and error.filename:
        return " ".join(f"{error.filename}: {error.strerror}.".split())
    kind = "" if isinstance(error, ValueError | OSError | MemoryError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split()) or "out of memory."


def listed(names: Iterable[object], most: int = 6) -> str:
    """The first few of `names`, for a message."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "") or "none"
