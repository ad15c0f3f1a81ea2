"""How counts become line integrals, and which part of the detector is used."""

from typing import Literal

from pydantic import Field, field_validator

from pnp.config.options import Options
from pnp.config.ranges import parse_range

Kind = Literal["counts", "transmission", "line-integrals"]


class CorrectionOptions(Options):
    """How counts become line integrals, and which part of the detector is used."""

    center: float | None = Field(default=None, title="COLUMN")
    """The column on which the axis falls, counted from 0 in the file's own columns. By default it is found."""

    center_row: float | None = Field(default=None, title="ROW")
    """In cone beam, the file's row that is level with the source. The middle one by default."""

    slices: str | None = Field(default=None, title="A:B")
    """Reconstruct only slices A up to B of the full volume, after cropping and binning, counted as in Python."""

    crop_rows: str | None = Field(default=None, title="A:B")
    """Use only these of the file's rows."""

    crop_columns: str | None = Field(default=None, title="A:B")
    """Use only these of the file's columns."""

    binning: int = Field(default=1, ge=1, title="PIXELS")
    """Average squares of this many pixels a side. Pixels left over at the end are dropped."""

    beam: Literal["auto", "parallel", "fan", "cone"] = "auto"
    """The rays' shape. With the source's distances, auto is fan for one row and cone for more; without, parallel."""

    values: Literal["auto", Kind] = "auto"
    """What the projections hold; auto judges by their values and the flats."""

    remove_spots: bool = True
    """Replace bright spots that last for one view."""

    remove_rings: bool = True
    """Remove the stripes that faulty pixels leave in the sinogram."""

    correct_drift: bool = True
    """Follow the beam's brightness in the air beside the object."""

    @field_validator("slices", "crop_rows", "crop_columns")
    @classmethod
    def _check_range(cls, text: str | None) -> str | None:
        parse_range(text)
        return text
