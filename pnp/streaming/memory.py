"""How much memory the work may take."""

import ctypes
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

PROGRAM = 500_000_000  # bytes that Python, torch and the kernels take, once all are loaded
SPARE = 60_000_000  # for small arrays, and for what the allocator holds back
SHARE = 0.7  # of the free memory, by default and on a GPU
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_CGROUPS = (  # the controller, its folder, and the names of its limit, its use and the part that it can drop
    ("", "", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def budget(memory: int | None, device: torch.device, taken: int = 0) -> int:
    """The bytes left for arrays, besides those `taken`, if the process stays within `memory` or within what is free."""
    release()
    left = (SHARE * free_memory() if memory is None else memory - overhead()) - taken
    return int(min(left, SHARE * torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else left)


def require(needed: int, left: int, memory: int | None, way_out: str = "") -> None:
    """Refuse work whose smallest step needs more than the budget that is `left` of `memory`."""
    if needed > left:
        total = math.ceil((needed + (memory - left if memory else overhead())) / 1e8) * 1e8
        limit = f"--memory {size_text(memory)}" if memory else "is free"
        raise ValueError(f"This needs at least {size_text(total)} of memory, more than {limit}. Give it more{way_out}.")


def overhead() -> int:
    """The bytes that the process takes besides the arrays to come."""
    return max(int(psutil.Process().memory_info().rss), PROGRAM) + SPARE


def free_memory(root: Path = Path("/")) -> int:
    """The bytes that are free in the machine, and in each container or batch job that this process is in."""
    return min([int(psutil.virtual_memory().available), *_free_in_cgroups(root)])


def release() -> None:
    """Hand freed memory back to the system. glibc keeps it otherwise, and a limit would count it."""
    _glibc("malloc_trim", 0)


@contextmanager
def unfragmented() -> Iterator[None]:
    """Give each array of a megabyte its own mapping. In glibc's heap, thousands of them would leave ever more holes."""
    _glibc("mallopt", _MMAP_THRESHOLD, 2**20)
    try:
        yield
    finally:  # to where glibc's own adjustment ends
        _glibc("mallopt", _MMAP_THRESHOLD, 2**25)
        _glibc("mallopt", _TRIM_THRESHOLD, 2**26)


def size_text(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def _glibc(name: str, *arguments: int) -> None:
    with suppress(AttributeError, TypeError):  # another C library
        getattr(ctypes.CDLL(None), name)(*arguments)


def _free_in_cgroups(root: Path) -> Iterator[int]:
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controllers, name = line.split(":", 2)
        for controller, mount, limit, used, droppable in _CGROUPS:
            own = Path(name.lstrip("/"))
            for group in (own, *own.parents) if controller in controllers.split(",") else ():
                folder = root / "sys/fs/cgroup" / mount / group
                with suppress(OSError, ValueError):  # not mounted here, or "max"
                    stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield int((folder / limit).read_text()) - int((folder / used).read_text()) + int(stat[droppable])
