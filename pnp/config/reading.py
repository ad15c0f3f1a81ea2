"""How a scan's file is read, and what the file lacks."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator

from pnp.config.options import Options
from pnp.config.ranges import parse_range

AXES = ("view", "step", "row", "column")
# These say how to read a file, so they can't be changed later.
LAYOUT = ("projections", "flats", "darks", "axes", "steps", "raw_shape", "raw_type", "raw_offset", "nominal_geometry")


class ReadingOptions(Options):
    """How a scan's file is read, and what the file lacks."""

    projections: str | None = Field(default=None, title="NAME")
    """The HDF5 dataset or MATLAB variable that holds the projections, or in a folder a pattern such as 'tomo_*'."""
    flats: str | None = Field(default=None, title="NAME")
    """The flats: a dataset or variable of the scan's file, or a file, a folder or a pattern."""
    darks: str | None = Field(default=None, title="NAME")
    """The darks, named like the flats."""
    axes: str | None = Field(default=None, title="ORDER")
    """The order of the stored axes, if it is not view,row,column. A stack of sinograms is row,view,column."""
    steps: int | None = Field(default=None, ge=1, title="COUNT")
    """How many consecutive frames are the phase steps of one view, where the file has no step axis."""
    raw_shape: str | None = Field(default=None, title="ROWSxCOLUMNS")
    """The shape of each frame in raw binary files. Their size says how many frames they hold."""
    raw_type: str | None = Field(default=None, title="TYPE")
    """The type of their values, as NumPy names it: uint16, float32, or >u2 for big-endian."""
    raw_offset: int | None = Field(default=None, ge=0, title="BYTES")
    """The size of each raw file's header."""
    angles: str | None = Field(default=None, title="START:STOP|FILE")
    """Evenly spaced angles in degrees, or a text, CSV or .npy file, a dataset or a variable that lists them."""
    views: str | None = Field(default=None, title="A:B[:STEP]")
    """Use only these of the scan's views. The others are never read. --angles still describes them all."""
    endpoint: bool | None = None
    """Whether the last view was taken at STOP. By default this is judged from the first and last views."""
    angle_unit: Literal["degrees", "radians"] | None = None
    """The unit of the angles. By default it is what the file says, or else is judged from their span."""
    reverse_rotation: bool | None = None
    """Negate the angles. By default a fan or cone scan's direction is judged from rays that were measured twice."""
    pixel_size: float | None = Field(default=None, gt=0, title="MM")
    """The pitch of the stored pixels, at the detector."""
    source_to_axis: float | None = Field(default=None, gt=0, title="MM")
    """The distance from the source to the rotation axis, for fan and cone beam."""
    source_to_detector: float | None = Field(default=None, gt=0, title="MM")
    """The distance from the source to the detector, for fan and cone beam."""
    nominal_geometry: bool | None = None
    """Go on although the file records a helix, a moving sample or a turned detector, and correct none of them."""

    @field_validator("views")
    @classmethod
    def _check_views(cls, text: str | None) -> str | None:
        parse_range(text, stepped=True)
        return text

    @field_validator("axes")
    @classmethod
    def _check_axes(cls, axes: Any) -> Any:
        if axes is None:
            return None
        names = [name.removesuffix("s") for name in re.findall(r"\w+", axes.lower())]
        if len(set(names)) < len(names) or not {"view", "column"} <= set(names) <= set(AXES):
            raise ValueError("name view and column, and row and step if there are any, once each: row,view,column")
        return ",".join(names)

    @field_validator("raw_shape")
    @classmethod
    def _check_shape(cls, shape: str | None) -> str | None:
        if shape is None:
            return None
        if not (sizes := re.fullmatch(r"\W*([1-9]\d*)\s*[x,\u00d7]\s*([1-9]\d*)\W*", shape.lower())):
            raise ValueError("give one frame's rows and columns, as in 1024x2048")
        return "x".join(sizes.groups())

    @field_validator("raw_type")
    @classmethod
    def _check_type(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)|[<>]?([ui][1248]|f[248])", name):
            raise ValueError("name a type with its size, such as uint16, float32 or >u2")
        return name
