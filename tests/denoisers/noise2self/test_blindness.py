"""No output may depend on the pixel that it is trained to predict, nor on those that share its noise."""

from dataclasses import replace

import pytest
import torch

from denoisers.noise2self.detector import DetectorNoise
from denoisers.noise2self.gated import GatedFilters
from denoisers.noise2self.paper import MaskedDnCNN

NOISE = DetectorNoise(gain=1, floor=0, least=1, level=100, beam=1, radius=(0, 0))


def counts(*shape):
    return torch.poisson(torch.full(shape, 100.0), torch.Generator().manual_seed(0))


def around(row, column, radius):
    return tuple(slice(max(at - reach, 0), at + reach + 1) for at, reach in zip((row, column), radius, strict=True))


@pytest.mark.parametrize("radius", [(0, 0), (1, 3)])
@pytest.mark.parametrize("shape", [(7, 10, 14), (4, 1, 14), (2, 10, 14)])
def test_the_gated_filters_are_blind_up_to_every_edge(shape, radius):
    frames, beam = counts(1, *shape), torch.ones(1, 1, *shape[1:])
    network = GatedFilters(replace(GatedFilters.default, steps=3, batch=2), radius)
    network.learn(frames, beam, NOISE)

    def outputs(frames, view):
        (crops,) = network._cut(frames, beam, NOISE, torch.tensor([[0, view, 0, 0]]), (1, 1, *shape[1:]))
        return torch.cat(network(crops, NOISE))

    for view in range(shape[0]):
        for row, column in ((0, 0), (shape[1] // 2, 6), (shape[1] - 1, 12)):
            changed = frames.clone()
            changed[0, view, *around(row, column, radius)] += 500
            before, after = outputs(frames, view), outputs(changed, view)
            assert torch.equal(before[:, row, column], after[:, row, column])
            assert not torch.equal(before, after)


@pytest.mark.parametrize("radius", [(0, 0), (1, 2)])
def test_the_papers_spots_are_blind_and_cover_the_view(radius):
    network = MaskedDnCNN(replace(MaskedDnCNN.default, channels=4, blocks=1), radius).eval()
    view, visits = counts(1, 1, 13, 17), torch.zeros(1, 1, 13, 17)
    for phase in range((2 * radius[0] + 4) * (2 * radius[1] + 4)):
        masked, spots = network.blind(view, phase)
        changed = view.clone()
        changed[0, 0, *around(spots[2].start, spots[3].start, radius)] += 500
        assert torch.equal(network(masked)[spots], network(network.blind(changed, phase)[0])[spots])
        visits[spots] += 1
    assert (visits == 1).all()


def test_the_papers_spot_is_the_mean_of_its_eight_neighbours():
    view = counts(1, 1, 9, 9)
    masked, _ = MaskedDnCNN(replace(MaskedDnCNN.default, blocks=1), (0, 0)).blind(view, 0)
    assert masked[0, 0, 4, 4] == pytest.approx((view[0, 0, 3:6, 3:6].sum() - view[0, 0, 4, 4]) / 8)
    assert masked[0, 0, 4, 5] == view[0, 0, 4, 5]
