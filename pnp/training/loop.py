"""Fit a network to pairs: Adam with a decaying rate, early stopping and checkpoints."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from denoisers.insidenet.model import GatedINSIDEnet, INSIDEnet, NonexpansiveINSIDEnet
from denoisers.network import Network, read_tensors, write_tensors
from denoisers.unet import UNet
from pnp.config.training import Training
from pnp.files import atomic
from pnp.solvers.prior import PILOT
from pnp.training.fixed_point import scan_spectra, solve
from pnp.training.pairs import Batch, source

NETWORKS: dict[str, type[Network]] = {each.name: each for each in (NonexpansiveINSIDEnet, GatedINSIDEnet, UNet)}
WARM_UP = 30  # steps
VALIDATION_BATCHES = 4
SCANS = 256  # kinds of scan that training through the solver draws from


class Check(NamedTuple):
    """The losses after `step` steps: the error left in a crop, in dB relative to its noise."""

    step: int
    training: float
    validation: float


@dataclass
class Trained:
    """The network at its best validation loss, and every check."""

    network: Network
    history: list[Check] = field(default_factory=list)


def train(
    settings: Training,
    device: torch.device | str = "cpu",
    checkpoint: str | Path | None = None,
    callback: Callable[[Check], object] | None = None,
) -> Trained:
    """Train as `settings` say. Progress is kept in the file `checkpoint`, and a run goes on from one that exists."""
    with _reproducible(torch.device(device)):
        torch.manual_seed(settings.seed)
        run = _Run(settings)
        if checkpoint is not None and Path(checkpoint).exists():
            run.restore(Path(checkpoint))
        data = source(settings)
        validation = [data.validation(settings.batch) for _ in range(VALIDATION_BATCHES)]
        example = data.training(settings.batch)
        objective = _objective(run.network, settings, example.clean.shape[-1])
        backward = _backward(run.network, objective, example)
        while not run.finished():
            first = run.steps_done()
            last = min(first + settings.check_every, settings.steps)
            torch.manual_seed(settings.seed * 10**7 + last)  # so that a resumed run draws the same crops
            total = torch.zeros(())
            for step in range(first, last):
                total += backward(data.training(settings.batch))
                run.update(step)
            torch.manual_seed(settings.seed)  # the same simulated scans at every check
            with torch.no_grad():
                losses = torch.stack([objective(batch) for batch in validation])
            run.record(Check(last, float(total) / (last - first), float(losses.mean())))
            if checkpoint is not None:
                run.save(Path(checkpoint))
            if callback is not None:
                callback(run.history[-1])
    run.network.load_state_dict(run.best)
    run.network.zero_grad()
    return Trained(run.network.cpu().requires_grad_(False).eval(), run.history)


@contextmanager
def _reproducible(device: torch.device) -> Iterator[None]:
    """Make `device` the default and allow TF32 on it; afterwards the caller's random state and precision are back."""
    precision = torch.get_float32_matmul_precision()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), device:
        torch.set_float32_matmul_precision("high" if device.type == "cuda" else precision)
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(precision)


def _objective(network: Network, settings: Training, size: int) -> Callable[[Batch], torch.Tensor]:
    """The loss of a batch of crops of this size."""

    def denoising(batch: Batch) -> torch.Tensor:
        return _decibels(network.denoise(batch.noisy, batch.sigma) - batch.clean, batch.sigma)

    if not settings.through_solver:
        return denoising
    assert isinstance(network, NonexpansiveINSIDEnet)
    spectra = scan_spectra(SCANS, size)

    def both(batch: Batch) -> torch.Tensor:
        sigma = batch.sigma / PILOT
        solved = solve(network, batch.clean, sigma, spectra[torch.randint(SCANS, (len(sigma),))])
        return (denoising(batch) + _decibels(solved - batch.clean, batch.sigma)) / 2

    return both


def _decibels(error: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
    """In dB all noise levels count alike; the floor keeps empty crops from dominating."""
    return 10 * ((error / sigma).square().mean((1, 2)) + 0.01).log10().mean()


def _backward(
    network: Network, objective: Callable[[Batch], torch.Tensor], example: Batch
) -> Callable[[Batch], torch.Tensor]:
    """A function that sets the gradients for a batch and returns its loss."""

    def eager(batch: Batch) -> torch.Tensor:
        network.zero_grad()
        loss = objective(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 4.0)
        return loss.detach()

    if not example.noisy.is_cuda:
        return eager
    # A step is about a thousand tiny kernels, so launching them as one graph is what keeps the GPU busy.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        eager(example)
    with torch.cuda.graph(graph, stream=stream):
        loss = eager(example)

    def replay(batch: Batch) -> torch.Tensor:
        for held, given in zip(example, batch, strict=True):
            held.copy_(given)
        graph.replay()
        return loss

    return replay


class _Run:
    """Everything that a checkpoint holds."""

    def __init__(self, settings: Training) -> None:
        self.settings, self.network = settings, _start(settings).to(torch.get_default_device())
        self.network.requires_grad_().train()
        self.network.recipe = settings.model_dump(mode="json")
        by_rate = defaultdict(list)
        for name, value in self.network.named_parameters():
            by_rate[settings.learning_rate * (10 if name.startswith("log_") else 1)].append(value)
        groups = [{"params": values, "peak": rate} for rate, values in by_rate.items()]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
        self.best: dict[str, torch.Tensor] = {}
        self.history: list[Check] = []

    def steps_done(self) -> int:
        return self.history[-1].step if self.history else 0

    def finished(self) -> bool:
        return self.steps_done() >= self.settings.steps or self._checks_since_best() >= self.settings.patience

    def update(self, step: int) -> None:
        share = min(1, (step + 1) / WARM_UP) * (1 + math.cos(math.pi * step / self.settings.steps)) / 2
        for group in self.optimiser.param_groups:
            group["lr"] = share * group["peak"]
        self.optimiser.step()

    def record(self, check: Check) -> None:
        if not math.isfinite(check.validation):
            raise ValueError(f"Training diverged by step {check.step}; lower learning_rate.")
        self.history.append(check)
        if not self._checks_since_best():
            self.best = {key: value.clone() for key, value in self.network.state_dict().items()}

    def save(self, path: Path) -> None:
        parts = {"now": self.network.state_dict(), "best": self.best} | self.optimiser.state_dict()["state"]
        tensors = {f"{part}/{key}": value for part, held in parts.items() for key, value in held.items()}
        with atomic(path) as temporary:
            write_tensors(temporary, tensors, {"recipe": self.network.recipe, "history": self.history})

    def restore(self, path: Path) -> None:
        tensors, header = read_tensors(path)
        if "history" not in header or Training(**header["recipe"]) != self.settings:
            raise ValueError(f"{path} is not a checkpoint of a run with these settings; remove it to start afresh.")
        parts: dict[str, dict[str, torch.Tensor]] = {}
        for name, value in tensors.items():
            part, key = name.split("/")
            parts.setdefault(part, {})[key] = value
        self.network.load_state_dict(parts.pop("now"))
        self.best, self.history = parts.pop("best"), [Check(*each) for each in header["history"]]
        state = {int(index): held for index, held in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})

    def _checks_since_best(self) -> int:
        losses = [check.validation for check in reversed(self.history)]
        return losses.index(min(losses)) if losses else 0


def _start(settings: Training) -> Network:
    kind = NETWORKS[settings.denoiser]
    if settings.start not in ("fresh", "paper"):
        return kind.load(settings.start)
    network = kind()
    if settings.start == "paper":
        if not isinstance(network, INSIDEnet):
            raise ValueError(f'start = "paper" is for the INSIDEnets, not for {settings.denoiser}.')
        network.start_as_published()
    return network
