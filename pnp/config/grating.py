"""Which signal of a grating interferometer is reconstructed, and how it is retrieved."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pnp.config.options import Options

Signal = Literal["absorption", "phase", "dark-field"]
Numbers = Annotated[
    tuple[float, ...], BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given)
]


class GratingOptions(Options):
    """Which signal of a grating scan is reconstructed, and how it is retrieved."""

    signal: Signal | None = None
    """What to reconstruct. By default it is phase for a grating scan, and absorption for any other."""
    sensitivity: float | None = Field(default=None, gt=0, title="MM")
    """Wavelength x (distance from the axis to the analyser grating) / its pitch. By default it is the file's."""
    step_phases: Numbers | None = Field(default=None, title="0,72,144")
    """The grating's phase at each step, in degrees. By default it is the file's, or else the steps are even."""
    advance: float | None = Field(default=None, title="PERIODS")
    """With one exposure a view: how far the grating moves from view to view, if the file does not say."""
    negate_phase: bool | None = None
    """Whether the grating steps the other way. By default an object in air is made to come out positive."""
    unwrap: bool = True
    """Undo the wraps of the differential phase, guided by the absorption."""
