"""Denoising a scan with nothing but itself."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from pnp.config.method import DenoiserName
from pnp.config.options import Options


class SelfSupervisedOptions(Options):
    """Denoising the projections, and learning from the scan itself."""

    pre: DenoiserName | None = Field(default=None, title="NAME")
    """Denoise the projections first: noise2self, which learns from the scan itself, or any image denoiser."""

    pre_weights: str | None = Field(default=None, title="NAME|PATH")
    """The weights of the --pre denoiser. With a saved model, noise2self does not train."""

    save_pre_weights: Path | None = Field(default=None, title="PATH", exclude=True)
    """Save the model that noise2self learns, as .safetensors, for the next scan. A repeat does not save it."""

    noise2self_method: Literal["gated", "paper"] = "gated"
    """Gated filters that are blind by construction, or the masked residual DnCNN of Choi's paper."""

    noise2self_steps: int | None = Field(default=None, ge=1, le=10**7, title="COUNT")
    """noise2self stops after this many steps, or after the epochs. By default they grow with the scan, to 2000."""

    noise2self_epochs: float | None = Field(default=None, gt=0, le=10**4, title="COUNT")
    """Passes over the scan. By default no limit, or 100 for the paper's method."""

    noise2self_batch: int | None = Field(default=None, ge=1, le=1024, title="COUNT")
    """Views, or crops of them, in one step. By default 32, or 8 for the paper's method."""

    noise2self_crop: int | None = Field(default=None, ge=8, title="PIXELS")
    """The side of a training crop. By default 32, or whole views for the paper's method."""

    noise2self_learning_rate: float | None = Field(default=None, gt=0, le=0.1, title="RATE")
    """Adam's first rate. It falls linearly to zero. By default 0.01, or 0.0002 for the paper's method."""

    noise2self_momentum: float | None = Field(default=None, ge=0, lt=1, title="BETA1")
    """Adam's momentum. By default 0.9, or 0.5 for the paper's method."""

    noise2self_channels: int | None = Field(default=None, ge=4, le=256, title="COUNT")
    """The network's width. By default 32, or 64 for the paper's method."""

    noise2self_blocks: int | None = Field(default=None, ge=1, le=32, title="COUNT")
    """The network's residual blocks. By default 1, or 8 for the paper's method."""

    blind_radius: int | None = Field(default=None, ge=0, le=4, title="PIXELS")
    """How far round a pixel noise2self is blind. By default, as far as the noise is correlated."""

    noise2inverse_steps: int | None = Field(default=None, ge=1, le=10**7, title="COUNT")
    """Training steps of --post noise2inverse. By default, up to 150."""

    @model_validator(mode="after")
    def _weights_have_an_owner(self) -> Self:
        if self.pre_weights is not None and self.pre is None:
            raise ValueError("pre_weights is set, but pre is not; add --pre noise2self or another denoiser")
        if self.save_pre_weights is not None and self.pre != "noise2self":
            raise ValueError("save_pre_weights is set, but only noise2self learns any; add --pre noise2self")
        return self

    def noise2self_options(self) -> dict[str, Any]:
        """The settings above as `pnp.denoiser("noise2self", ...)` names them."""
        names = [name for name in SelfSupervisedOptions.model_fields if name.startswith(("noise2self_", "blind_"))]
        return {name.removeprefix("noise2self_"): getattr(self, name) for name in names}
