import numpy as np
import pytest
import torch

from pnp.preprocess.grating.curves import wrap
from pnp.preprocess.grating.unwrapping import phase_per_slope, unwrap

RADIANS_PER_SLOPE = 115  # the paper's scanner, for skin


def chords(radius, offset, columns=1200, views=48):
    """A disc's closed-form chords, in pixels: averaged across each pixel, and their change across it."""
    middle = columns / 2 + offset * np.cos(np.linspace(0, 1, views))[:, None, None]
    edges = np.clip((np.arange(columns + 1) - middle) / radius, -1, 1)
    area = radius**2 * (edges * np.sqrt(1 - edges**2) + np.arcsin(edges))
    return np.diff(area), np.diff(2 * radius * np.sqrt(1 - edges**2))


def unwrapped(absorption, phase, absorption_noise=0.0, phase_noise=0.0):
    random = np.random.default_rng(0)
    noisy = [
        torch.tensor(values + random.normal(0, noise, values.shape), dtype=torch.float32)
        for values, noise in ((phase, phase_noise), (absorption, absorption_noise))
    ]
    given = (wrap(noisy[0]), noisy[1], torch.full_like(noisy[1], absorption_noise**2))
    factor, _ = phase_per_slope(*given)
    return factor, np.round((unwrap(*given, factor).numpy() - phase) / (2 * np.pi))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("absorption_noise", "phase_noise"), [(0, 0), (0.004, 0.3)])
def test_every_turn_at_a_discs_edge_is_found(sign, absorption_noise, phase_noise):
    chord, change = chords(500, 40)
    phase = sign * RADIANS_PER_SLOPE * 1.6e-3 * change
    assert np.abs(phase).max() > 3 * np.pi
    factor, wrong = unwrapped(1.6e-3 * chord, phase, absorption_noise, phase_noise)
    assert factor == pytest.approx(sign * RADIANS_PER_SLOPE, rel=0.05)
    assert not wrong.reshape(48, 2, -1).sum(2).any()  # none is lost at either edge
    assert np.count_nonzero(wrong) <= (10 if phase_noise else 0)  # of 96 edges, noise moves a few by one pixel


@pytest.mark.parametrize(("radius", "attenuation", "share"), [(6, 0.1, 0.02), (40, 5e-3, 0.25)])
def test_an_inclusion_that_absorbs_more_than_it_refracts_gets_no_false_turns(radius, attenuation, share):
    (chord, change), (dense, dense_change) = chords(500, 40), chords(radius, 200)
    phase = RADIANS_PER_SLOPE * (1.6e-3 * change + share * attenuation * dense_change)
    assert not unwrapped(1.6e-3 * chord + attenuation * dense, phase, 0.002, 0.05)[1].any()


def test_a_phase_that_has_nothing_to_do_with_the_absorption_is_left_alone():
    assert not unwrapped(1.6e-3 * chords(500, 40)[0], 0.04 * chords(200, 100)[1], 0.002, 0.05)[1].any()
    assert not unwrapped(np.zeros((4, 1, 5)), np.ones((4, 1, 5)))[1].any()
