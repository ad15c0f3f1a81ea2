"""A denoiser with trained weights, and the file that holds them."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

import safetensors
import safetensors.torch
import torch

from denoisers.base import Denoiser

FORMAT_VERSION = 3
SHIPPED = Path(__file__).parent / "weights"
MAX_BYTES = 2**28  # a hundred times a checkpoint of the largest network


class Network(Denoiser):
    """Constructed, it is untrained; `load` gives a trained one."""

    name: ClassVar[str]  # in the registry, and in its weights files
    recipe: dict[str, Any]  # the training settings that made the weights

    def __init__(self) -> None:
        super().__init__()
        self.recipe = {}

    @classmethod
    def load(cls, weights: str | Path = "general") -> Self:
        """The network with the shipped weights of that name, or with those in a .safetensors file; ready to denoise."""
        shipped = {path.stem.rpartition("-")[2]: path for path in SHIPPED.glob("*.safetensors")}
        path = SHIPPED / f"{cls.name}-{weights}.safetensors" if weights in shipped else Path(weights)
        if not path.is_file():
            raise ValueError(f"There are no weights {str(weights)!r}; give a file or {', '.join(sorted(shipped))}.")
        tensors, header = read_tensors(path)
        if header.get("denoiser") != cls.name:
            raise ValueError(f"{path} holds weights for {header.get('denoiser')!r}, not for {cls.name!r}.")
        try:
            network = cls.holding(tensors)
        except ValueError as error:
            raise ValueError(f"{path} is damaged: {error}.") from None
        network.recipe = header.get("recipe", {})
        return network

    @classmethod
    def holding(cls, tensors: dict[str, torch.Tensor]) -> Self:
        """The network with these weights, of any release."""
        with torch.random.fork_rng(devices=[]):  # the random start is overwritten; leave the user's sequence alone
            network = cls()
            tensors = network.prepared_for(tensors)
        shapes = {key: value.shape for key, value in network.state_dict().items()}
        if shapes != {key: value.shape for key, value in tensors.items() if value.isfinite().all()}:
            raise ValueError(f"its tensors are not finite or are not those of {cls.name!r}")
        network.load_state_dict(tensors)
        return network.requires_grad_(False).eval()

    def prepared_for(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A file's tensors in today's form. The network takes on any shape that they call for."""
        return tensors

    def save(self, path: str | Path) -> None:
        """Write the weights and their recipe as safetensors."""
        write_tensors(Path(path), self.state_dict(), {"denoiser": self.name, "recipe": self.recipe})


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], header: dict[str, Any]) -> None:
    """Write a versioned safetensors file. Each header value is stored as JSON."""
    metadata = {key: json.dumps(value) for key, value in (header | {"format_version": FORMAT_VERSION}).items()}
    path.write_bytes(
        safetensors.torch.save({key: value.cpu().contiguous() for key, value in tensors.items()}, metadata)
    )


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The tensors and the header that `write_tensors` wrote."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} has {path.stat().st_size} bytes, and the limit for weights is {MAX_BYTES}.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = {key: json.loads(value) for key, value in (file.metadata() or {}).items()}
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError) as error:
        raise ValueError(f"{path} is not a safetensors file written by pnp ({error}).") from None
    if header.get("format_version") not in range(1, FORMAT_VERSION + 1):
        found = header.get("format_version")
        raise ValueError(f"{path} has format version {found}, and this release reads up to version {FORMAT_VERSION}.")
    return tensors, header
