"""Where the unfinished work on an output lies."""

import os
from pathlib import Path


def is_fixed(folder: Path) -> bool:
    """Whether this is a folder that no other can take the place of, so that an output has to be made inside it."""
    return folder.is_dir() and (folder.is_mount() or folder.samefile(".") or not os.access(folder.parent, os.W_OK))
