"""The settings of a reconstruction."""

from typing import Self

from pydantic import model_validator

from pnp.config.calibration import CalibrationOptions
from pnp.config.correction import CorrectionOptions
from pnp.config.grating import GratingOptions
from pnp.config.method import GridOptions, MethodOptions, ResourceOptions
from pnp.config.reading import ReadingOptions
from pnp.config.selfsupervised import SelfSupervisedOptions
from pnp.config.storing import UnitOptions


class Config(
    ResourceOptions,
    SelfSupervisedOptions,
    GratingOptions,
    UnitOptions,
    GridOptions,
    CalibrationOptions,
    CorrectionOptions,
    ReadingOptions,
    MethodOptions,
):
    """Everything that `pnp.reconstruct` needs besides the scan."""

    @model_validator(mode="after")
    def _learners_in_their_places(self) -> Self:
        for name, place in (("noise2self", "pre"), ("noise2inverse", "post")):
            for key in {"pre", "denoiser", "post"} - {place}:
                if getattr(self, key) == name:
                    raise ValueError(f"{key} = {name!r}, but that learns from the scan only as --{place} {name}")
        return self
