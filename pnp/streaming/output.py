"""A volume's file, filled slab by slab in a workspace, perhaps by several runs."""

from collections.abc import Sequence
from typing import Any

from pnp.config.options import FORMAT_VERSION
from pnp.files.volumes import STARTS, Header
from pnp.streaming.disk import DiskArray
from pnp.streaming.workspace import Workspace


def begin_volume(
    space: Workspace, suffix: str, shape: tuple[int, ...], voxel_size: Sequence[float], length_unit: str, **facts: Any
) -> DiskArray:
    """The values of the file that `volume_writer` would write. Slices that an earlier run finished are kept."""
    path = space.array("volume", shape).path
    if "slices" not in space.done:
        known = {name: fact for name, fact in facts.items() if fact is not None} | {"format_version": FORMAT_VERSION}
        with path.open("w+b") as file:
            space.done["offset"] = STARTS[suffix.lower()](file, Header(shape, tuple(voxel_size), length_unit, known))
    return DiskArray(path, shape, offset=space.done["offset"])
