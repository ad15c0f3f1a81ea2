"""How a network is trained. A weights file stores these settings as its recipe."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pnp.config.options import Options
from pnp.config.simulation import Simulation

SimulationOrFile = Annotated[
    Simulation, BeforeValidator(lambda given: Simulation.load(given) if isinstance(given, str | Path) else given)
]


class DataOptions(Options):
    """What the network learns from."""

    data: Literal["general", "phase", "absorption"] = "general"
    """Simulated pairs: varied textures in white and CT noise, or one signal of a grating scan of breast phantoms."""
    images: int = Field(default=2048, ge=1, le=100_000, title="COUNT")
    """How many slices are simulated to train on."""
    pictures: Path | None = Field(default=None, title="FOLDER")
    """Clean grey PNG files, which are mixed with the general data when training through the solver."""
    simulation: SimulationOrFile = Field(default_factory=Simulation, title="FILE")
    """The phantom and scanner for phase and absorption data, as for `pnp simulate`."""
    noisy: Path | None = Field(default=None, title="IMAGES")
    """Your own noisy slices, in place of simulated data."""
    clean: Path | None = Field(default=None, title="IMAGES")
    """Their clean counterparts."""
    select: str | None = Field(default=None, title="NAME")
    """Where those hold several: the HDF5 dataset, TIFF name pattern or DICOM series number."""

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if (self.noisy is None) != (self.clean is None):
            raise ValueError("Give both noisy and clean, or neither")
        return self


class TrainingOptions(Options):
    """The network and the optimiser."""

    denoiser: Literal["insidenet", "insidenet-gated", "unet"] = "insidenet"
    """The network to train."""
    start: str = Field(default="fresh", title="fresh|paper|WEIGHTS")
    """Untrained, INSIDEnet's published initialisation, or weights to go on from."""
    steps: int = Field(default=2000, ge=1, le=10**7, title="COUNT")
    """The most steps of Adam. The rate falls to zero over them."""
    batch: int = Field(default=8, ge=1, le=1024, title="COUNT")
    """Crops in each step, or solves when training through the solver."""
    crop: int = Field(default=96, ge=8, le=4096, title="PIXELS")
    """A crop's side, or the slice's where that is less."""
    learning_rate: float = Field(default=3e-3, gt=0, le=1, title="RATE")
    """Adam's highest rate. INSIDEnet's thresholds take ten times as much."""
    through_solver: bool = False
    """Train insidenet's prior inside ADMM, on simulated scans of the clean slices, in place of its denoiser."""
    check_every: int = Field(default=100, ge=1, title="STEPS")
    """How often the validation loss is measured and a checkpoint is written."""
    patience: int = Field(default=10, ge=1, title="CHECKS")
    """Stop after this many checks without a better validation loss. The best weights are kept."""
    seed: int = Field(default=0, ge=0, le=2**31, title="NUMBER")
    """Sets the data, the start and the order of the crops."""

    @model_validator(mode="after")
    def _guaranteed(self) -> Self:
        if self.through_solver and self.denoiser != "insidenet":
            raise ValueError(f"through_solver is for insidenet, not for {self.denoiser}")
        if self.through_solver and self.start == "paper":
            raise ValueError('start = "paper" is for the denoiser; train that first, then its weights through_solver')
        return self


class Training(TrainingOptions, DataOptions):
    """Everything that `pnp.train` needs."""
