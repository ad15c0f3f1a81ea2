"""The scanner's faults, and the physics of the beam."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from pnp.config.options import Options
from pnp.storage.errors import blame

REUSED = ("center", "tilt", "beam_hardening")
Curve = Annotated[tuple[float, ...], Field(min_length=1, max_length=6)]


class CalibrationOptions(Options):
    """The scanner's faults, which are fitted to the scan unless they are given."""

    refine_center: bool = True
    """Take the file's axis only as a start, and judge an axis that the views leave loose by its slice."""

    tilt: float | None = Field(default=None, ge=-20, le=20, title="DEGREES")
    """The detector's roll about the axis in the middle row; positive if the axis's column grows with the row."""

    align: bool | None = None
    """Fit a sideways shift for each view. By default, where the views show that the sample shakes."""

    repair_frames: bool = True
    """Leave out views without beam, lit darks and bright lines. Undo a beam that fades, and an offset in the air."""

    remove_wide_rings: bool = True
    """With remove_rings, also find rings of any width in each row's slice. That takes about as long as FBP."""

    beam_hardening: Literal["auto", "off"] | Curve | None = Field(default=None, title="auto|off|C1,C2,C3")
    """By default it is corrected where the views prove it; auto also takes each material to be uniform. Numbers
    give the curve C1 y + C2 y^2 + ... of a line integral y."""

    calibration: str | None = Field(default=None, title="OUTPUT")
    """An earlier output, whose fitted center, tilt and beam_hardening serve for those that are not given."""

    paganin: float | None = Field(default=None, gt=0, le=1e6, title="DELTA/BETA")
    """Retrieve the phase of a propagation-based scan by Paganin's filter, for a material with this ratio."""

    propagation_distance: float | None = Field(default=None, gt=0, title="MM")
    """From the sample to the detector, for --paganin. By default, the file's."""

    energy: float | None = Field(default=None, gt=0, title="KEV")
    """The photons' energy, for --paganin. By default, the file's."""

    when_absent: ClassVar[dict[str, Any]] = {
        "refine_center": False,
        "tilt": 0,
        "align": False,
        "repair_frames": False,
        "remove_wide_rings": False,
        "beam_hardening": "off",
    }

    @model_validator(mode="before")
    @classmethod
    def _with_earlier_fit(cls, values: Any) -> Any:
        """The numbers replace the file's name, so that a stored config stands alone."""
        if not isinstance(values, dict) or not isinstance(name := values.get("calibration"), str | os.PathLike):
            return values
        from pnp.storage.metadata import stored_facts

        with blame(path := Path(name).expanduser()):
            if not (text := stored_facts(path).get("fitted")):
                raise ValueError("it holds no calibration; give an output of pnp reconstruct that is not .npy.")
            fitted = {key: json.loads(text)[key] for key in REUSED if key in cls.model_fields}
        return values | {key: each for key, each in fitted.items() if values.get(key) is None} | {"calibration": None}

    @field_validator("beam_hardening", mode="before")
    @classmethod
    def _as_curve(cls, value: Any) -> Any:
        if not isinstance(value, str) or value.strip().lower() in ("auto", "off"):
            return [value] if isinstance(value, float) else value
        try:
            return [float(each) for each in value.split(",")]
        except ValueError:
            raise ValueError("choose auto or off, or list a curve's coefficients, such as 1,0.1") from None

    @field_validator("beam_hardening")
    @classmethod
    def _rises(cls, value: Any) -> Any:
        if isinstance(value, tuple) and value[0] <= 0:
            raise ValueError("the first coefficient, of y itself, must be positive; it is usually 1")
        return value
