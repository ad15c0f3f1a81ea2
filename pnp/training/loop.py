"""Fit a network to pairs: Adam with a decaying rate, early stopping and checkpoints."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from denoisers.insidenet.migration import renamed
from denoisers.insidenet.model import GatedINSIDEnet, INSIDEnet, NonexpansiveINSIDEnet
from denoisers.insidenet.prior import GuidedPrior
from denoisers.network import Network, read_tensors, write_tensors
from denoisers.unet import UNet
from pnp.config.training import Training
from pnp.files import atomic
from pnp.training.tasks import Denoising, Solving

NETWORKS: dict[str, type[Network]] = {each.name: each for each in (NonexpansiveINSIDEnet, GatedINSIDEnet, UNet)}
WARM_UP = 30  # steps
# Times the learning rate, by a part of a parameter's name.
RATES = {"log_thresholds": 10, "log_": 6, ".generators": 0.4, "direct": 0.3}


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
    with _reproducible(torch.device(device), rounding=not settings.through_solver):
        torch.manual_seed(settings.seed)
        resumed = checkpoint is not None and Path(checkpoint).exists()
        run = _Run.restored(settings, Path(str(checkpoint))) if resumed else _Run(settings, _start(settings))
        task = (Solving if settings.through_solver else Denoising)(run.network, settings)
        while not run.finished():
            first = run.steps_done()
            last = min(first + settings.check_every, settings.steps)
            torch.manual_seed(settings.seed * 10**7 + last)  # so that a resumed run draws the same crops
            total = torch.zeros(())
            for step, loss in zip(range(first, last), task.steps(), strict=False):
                total += loss
                run.update(step)
            torch.manual_seed(settings.seed)  # the same simulated scans at every check
            run.record(Check(last, float(total) / (last - first), task.validation()))
            if checkpoint is not None:
                run.save(Path(checkpoint))
            if callback is not None:
                callback(run.history[-1])
    run.network.load_state_dict(run.best)
    run.network.zero_grad()
    return Trained(run.network.cpu().requires_grad_(False).eval(), run.history)


@contextmanager
def _reproducible(device: torch.device, rounding: bool) -> Iterator[None]:
    """Make `device` the default and allow TF32 if `rounding`; afterwards the random state and precision are back."""
    precision = torch.get_float32_matmul_precision()
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []), device:
        torch.set_float32_matmul_precision("high" if device.type == "cuda" and rounding else precision)
        try:
            yield
        finally:
            torch.set_float32_matmul_precision(precision)


class _Run:
    """Everything that a checkpoint holds."""

    def __init__(self, settings: Training, network: Network) -> None:
        self.settings, self.network = settings, network.to(torch.get_default_device())
        self.network.requires_grad_().train()
        self.network.recipe = settings.model_dump(mode="json")
        by_rate = defaultdict(list)
        for name, value in self.network.named_parameters():
            if name.startswith("prior.") == settings.through_solver:
                factor = next((factor for part, factor in RATES.items() if part in name), 1)
                by_rate[factor * settings.learning_rate].append((name, value))
        self.names = [name for group in by_rate.values() for name, _ in group]  # in the optimiser's order
        groups = [{"params": [value for _, value in group], "peak": rate} for rate, group in by_rate.items()]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
        self.best: dict[str, torch.Tensor] = {}
        self.history: list[Check] = []
        self.comparable = 0  # the first check whose loss was measured as it is now

    @classmethod
    def restored(cls, settings: Training, path: Path) -> "_Run":
        tensors, header = read_tensors(path)
        outdated = settings.through_solver and not any("/prior." in name for name in tensors)
        if "history" not in header or Training(**header["recipe"]) != settings or outdated:
            raise ValueError(f"{path} is not a checkpoint of a run with these settings; remove it to start afresh.")
        parts: dict[str, dict[str, torch.Tensor]] = {}
        for name, value in tensors.items():
            part, key = name.split("/")
            parts.setdefault(part, {})[key] = value
        now, best = parts.pop("now"), parts.pop("best")
        run = cls(settings, NonexpansiveINSIDEnet.holding(now) if settings.through_solver else _start(settings))
        run.network.load_state_dict(run.network.state_dict() | renamed(now))
        run.best = {key: value.clone() for key, value in run.network.state_dict().items()} | renamed(best)
        run.history = [Check(*each) for each in header["history"]]
        # Before format 3, a prior had another loss and fewer parameters, and Adam's state went by their numbers.
        run.comparable = header.get("comparable", len(run.history) * settings.through_solver)
        stored = [name for name in run.names if name in renamed(now)]
        state = {run.names.index(stored[int(key)] if key.isdigit() else key): held for key, held in parts.items()}
        run.optimiser.load_state_dict(run.optimiser.state_dict() | {"state": state})
        return run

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
        parts = {self.names[index]: held for index, held in self.optimiser.state_dict()["state"].items()}
        parts |= {"now": self.network.state_dict(), "best": self.best}
        tensors = {f"{part}/{key}": value for part, held in parts.items() for key, value in held.items()}
        header = {"recipe": self.network.recipe, "history": self.history, "comparable": self.comparable}
        with atomic(path) as temporary:
            write_tensors(temporary, tensors, header)

    def _checks_since_best(self) -> int:
        losses = [check.validation for check in reversed(self.history[self.comparable :])]
        return losses.index(min(losses)) if losses else 0


def _start(settings: Training) -> Network:
    kind, untrained = NETWORKS[settings.denoiser], settings.start in ("fresh", "paper")
    if settings.through_solver:
        solving = NonexpansiveINSIDEnet.load("general" if untrained else settings.start)
        solving.prior = GuidedPrior() if untrained else solving.prior
        return solving
    network = kind() if untrained else kind.load(settings.start)
    if settings.start == "paper":
        if not isinstance(network, INSIDEnet):
            raise ValueError(f'start = "paper" is for the INSIDEnets, not for {settings.denoiser}.')
        network.start_as_published()
    return network
