"""The unit and the type of a volume's stored values."""

import math
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from pnp.config.options import Options

INTEGERS = ("uint16", "uint8")


def parse_values(text: str) -> tuple[float, float]:
    """The two numbers of "LOW:HIGH"."""
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = math.nan
    if not -1e30 < low < high - 1e-30 < 1e30:
        raise ValueError("write two numbers as LOW:HIGH, the lower first, such as -0.01:0.05")
    return low, high


def _values(text: str) -> str:
    parse_values(text)
    return text


class TypeOptions(Options):
    """The stored values."""

    dtype: Literal["float32", "uint16", "uint8"] = "float32"
    """The output's type. Integers have one scale for the whole volume, which the file states."""
    value_range: Annotated[str, AfterValidator(_values)] | None = Field(default=None, title="LOW:HIGH")
    """The values that the integers span; others are clipped. By default, the volume's lowest and highest."""

    @model_validator(mode="after")
    def _range_is_for_integers(self) -> Self:
        if self.value_range and self.dtype not in INTEGERS:
            raise ValueError("value_range is for integers; give --dtype uint16 or uint8 as well")
        return self


class UnitOptions(TypeOptions):
    """The stored values."""

    water: float | None = Field(default=None, ge=1e-6, title="1/MM")
    """Water's attenuation coefficient in this beam. With it the volume is in Hounsfield units."""
