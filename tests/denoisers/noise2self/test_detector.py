import numpy as np
import pytest
import torch
from scipy import ndimage

from denoisers.noise2self.detector import DetectorNoise, measure_noise

SHAPE = 24, 32, 256
BEAM = torch.linspace(500, 2000, 256).expand(1, 1, 32, 256)


def transmission():
    view, row, column = np.ogrid[tuple(map(slice, SHAPE))]
    return np.exp(-3 * np.sqrt(np.maximum(1 - ((column - 128 - view / 2) / 90) ** 2 - (row / 90) ** 2, 0)))


def measure(counts):
    return measure_noise(torch.tensor(counts, dtype=torch.float32)[None] / BEAM, BEAM)


@pytest.mark.parametrize(("gain", "readout"), [(1, 0), (0.2, 0), (3, 15)])
def test_the_gain_and_floor_are_found(gain, readout):
    random, mean = np.random.default_rng(0), transmission() * BEAM[0].numpy()
    noise = measure(gain * random.poisson(mean / gain) + random.normal(0, readout, mean.shape))
    for count in (100, 1000):
        assert noise.gain * count + noise.floor == pytest.approx(gain * count + readout**2, rel=0.06)
    assert noise.radius == (0, 0)


@pytest.mark.parametrize("box", [(1, 3), (2, 2), (4, 1)])
def test_the_reach_of_a_blur_is_found(box):
    mean = transmission() * BEAM[0].numpy()
    blurred = ndimage.uniform_filter(np.random.default_rng(0).normal(size=mean.shape), (1, *box))
    assert measure(mean + np.sqrt(mean) * blurred).radius == (box[0] - 1, box[1] - 1)


def test_unrelated_views_are_not_taken_for_noise():
    random = np.random.default_rng(0)
    mean = BEAM[0].numpy() * np.exp(-1 + 10 * ndimage.gaussian_filter(random.normal(size=SHAPE), (0, 25, 25)))
    noise = measure(random.poisson(mean))
    assert noise.gain * 400 + noise.floor == pytest.approx(400, rel=0.15) and noise.radius == (0, 0)


def test_stabilised_counts_have_unit_noise_and_restore_to_their_mean():
    noise = DetectorNoise(gain=1, floor=0, least=1, level=0.4, beam=1000, radius=(0, 0))
    for photons, beam in ((5, 500), (300, 500), (2000, 2000)):
        beam = torch.tensor(float(beam))
        frames = torch.poisson(torch.full((200_000,), float(photons)), torch.Generator().manual_seed(0)) / beam
        stabilised = noise.stabilise(frames)
        assert stabilised.std() / noise.unit(beam) == pytest.approx(1, abs=0.1)
        assert noise.restore(stabilised.mean(), beam) * beam == pytest.approx(photons, rel=0.01)
