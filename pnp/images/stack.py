"""A stack of slices on disk, and what its files say about it."""

from dataclasses import dataclass, field
from pathlib import Path

from pnp.files.frames import LazyFrames


@dataclass(frozen=True, kw_only=True)
class Stack:
    slices: LazyFrames  # (z, y, x), in the unit of the values
    paths: list[Path]  # the files that hold the slices, in order
    dicom: bool = False
    flat: bool = False  # stored as one (y, x) image
    voxel_size: tuple[float, ...] = (1.0, 1.0, 1.0)
    length_unit: str = "pixel"  # or mm
    units: str = "unknown"
    center: float | None = None
    notes: list[str] = field(default_factory=list)
