"""What a run trains, and on which loss."""

from collections.abc import Callable, Iterator

import torch

from denoisers.network import Network
from pnp.config.training import Training
from pnp.training import fixed_point
from pnp.training.pairs import Batch, fine_source, source

VALIDATION_BATCHES = 4


class Denoising:
    """A network as a denoiser."""

    def __init__(self, network: Network, settings: Training) -> None:
        self._network, self._batch, self._data = network, settings.batch, source(settings)
        self._validation = [self._data.validation(settings.batch) for _ in range(VALIDATION_BATCHES)]
        self._backward = _backward(network, self._loss, self._data.training(settings.batch))

    def steps(self) -> Iterator[torch.Tensor]:
        """Each sets the gradients, and gives the loss."""
        while True:
            yield self._backward(self._data.training(self._batch))

    @torch.no_grad()
    def validation(self) -> float:
        return float(torch.stack([self._loss(batch) for batch in self._validation]).mean())

    def _loss(self, batch: Batch) -> torch.Tensor:
        """In dB all noise levels count alike; the floor keeps empty crops from dominating."""
        error = (self._network.denoise(batch.noisy, batch.sigma) - batch.clean) / batch.sigma
        return 10 * (error.square().mean((1, 2)) + 0.01).log10().mean()


class Solving:
    """`insidenet`'s prior inside ADMM."""

    def __init__(self, network: Network, settings: Training) -> None:
        self._network, self._batch = network, settings.batch
        self._training, self._validation = fine_source(settings)

    def steps(self) -> Iterator[torch.Tensor]:
        """Each sets the gradients, and gives the loss."""
        losses = fixed_point.training_losses(self._network, self._training)
        while True:
            self._network.zero_grad()
            total = torch.zeros(())
            for _ in range(self._batch):
                (loss := next(losses) / self._batch).backward()
                total += loss.detach()
            torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
            yield total

    def validation(self) -> float:
        return fixed_point.validation_loss(self._network, self._validation)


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
