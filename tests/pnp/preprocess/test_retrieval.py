from dataclasses import astuple

import numpy as np
import pytest
import torch

from pnp.preprocess.grating.retrieval import retrieve

FIVE = 2 * np.pi * np.arange(5) / 5


class Bench:
    """Random signals and open-beam maps, and the stepping model written out."""

    def __init__(self, views=4, shape=(3, 37), seed=0):
        self.random = np.random.default_rng(seed)
        self.flux, self.visibility, self.phase = (
            self.random.uniform(*ends, shape) for ends in ((5e3, 2e4), (0.15, 0.4), (-9, 9))
        )
        self.truth = [self.random.uniform(*ends, (views, *shape)) for ends in ((0.2, 1), (-10, 10), (0.5, 1))]

    def reference(self, phases):
        return self.flux * (1 + self.visibility * np.cos(phases[..., None, None] + self.phase))

    def steps(self, phases):
        transmission, shift, dark_field = (each[:, None] for each in self.truth)
        modulation = self.visibility * dark_field * np.cos(phases[..., None, None] + self.phase - shift)
        return self.flux * transmission * (1 + modulation)

    def check(self, signals):
        transmission, shift, dark_field = self.truth
        np.testing.assert_allclose(signals.transmission, transmission, atol=1e-5)
        np.testing.assert_allclose(np.exp(1j * signals.differential_phase), np.exp(1j * shift), atol=1e-5)
        np.testing.assert_allclose(signals.dark_field, dark_field, atol=1e-5)
        assert np.abs(signals.differential_phase).max() <= np.pi + 1e-6


@pytest.mark.parametrize(
    ("count", "periods", "repeated"),
    [(3, 1, False), (4, 1, False), (5, 1, False), (8, 2, False), (11, 3, False), (4, 1, True), (9, 2, True)],
)
def test_even_steps_need_no_description(count, periods, repeated):
    bench, phases = Bench(), np.linspace(0, 2 * np.pi * periods, count, endpoint=repeated)
    bench.check(retrieve(bench.steps(phases), bench.reference(phases)))


@pytest.mark.parametrize("phases", [-FIVE, FIVE + 1, np.array([0, 0.9, 2.5, 2.9, 4.1, 5.9]), np.array([0, 1.5, 3.9])])
def test_reversed_and_uneven_steps(phases):
    bench = Bench()
    bench.check(retrieve(bench.steps(phases), bench.reference(phases), step_phases=phases))


def test_each_view_may_have_its_own_steps():
    bench = Bench()
    phases = FIVE + bench.random.normal(0, 0.2, (4, 5))
    bench.check(retrieve(bench.steps(phases), bench.reference(phases[0]), step_phases=phases))


def test_a_drift_of_more_than_a_turn_is_followed_between_the_references():
    bench, positions = Bench(views=12), np.array([0, 4, 8, 12])
    steps = bench.steps(FIVE + 0.6 * (np.arange(12)[:, None] + 0.5))
    bench.check(retrieve(steps, bench.reference(FIVE + 0.6 * positions[:, None]), reference_positions=positions))


def test_references_that_drifted_apart_keep_their_visibility_when_averaged():
    bench = Bench()
    bench.check(retrieve(bench.steps(FIVE), bench.reference(FIVE + np.array([[-0.7], [0.7]]))))


@pytest.mark.parametrize("phases", [FIVE, FIVE[:3] * 5 / 3, np.array([0, 0.5, 1.2, 2.9, 4.1])])
@pytest.mark.parametrize("exposures", [1, 3])
def test_variances_match_repeated_simulation(phases, exposures):
    bench, repeats = Bench(views=1, shape=(1, 6)), 4000  # the repeats are laid out as rows
    steps, reference = (np.repeat(each, repeats, -2) for each in (bench.steps(phases), bench.reference(phases)))
    references = bench.random.poisson(reference, (exposures, *reference.shape))
    signals = astuple(retrieve(bench.random.poisson(steps), references, step_phases=phases))
    errors = [found - truth for found, truth in zip(signals, bench.truth, strict=False)]
    errors[1] = np.angle(np.exp(1j * errors[1]))
    for error, predicted in zip(errors, signals[3:], strict=True):
        np.testing.assert_allclose(predicted.mean(1), error.var(1), rtol=0.1)


def test_a_reference_averaged_beforehand_adds_only_the_noise_that_it_has():
    bench = Bench(views=1, shape=(40, 40))
    reference = bench.random.poisson(100 * bench.reference(FIVE)) / 100
    signals = retrieve(bench.random.poisson(bench.steps(FIVE)), reference)
    assert np.mean((signals.transmission - bench.truth[0]) ** 2 / signals.transmission_variance) == pytest.approx(
        1, 0.1
    )


@pytest.mark.parametrize("gradients", [False, True])
def test_pixels_without_visibility_or_counts_stay_finite_and_get_no_weight(gradients):
    bench = Bench()
    bench.visibility[0, 0] = 0
    steps, reference = bench.steps(FIVE), bench.reference(FIVE)
    steps[:, :, 0, 1], steps[:, 2, 0, 2], steps[:, 1, 0, 3] = 0, np.nan, np.inf
    reference[:, 0, 4], reference[1, 0, 5], steps[:, :, 0, 6] = 0, np.nan, -3
    signals = retrieve(torch.tensor(steps, requires_grad=gradients), torch.tensor(reference))
    fields = np.stack([field.detach() for field in vars(signals).values()])
    assert np.isfinite(fields[:3]).all()
    unknown = np.zeros(fields[3:].shape, bool)
    unknown[:, :, 0, 1:7] = unknown[1:, :, 0, 0] = True
    np.testing.assert_array_equal(1 / fields[3:] == 0, unknown)
    assert (fields[3:] > 0).all()


def test_the_tensor_path_equals_the_fused_one_and_has_gradients():
    bench = Bench()
    steps, reference = bench.random.poisson(bench.steps(FIVE)), bench.reference(FIVE + np.array([[0], [0.3]]))
    counts = torch.tensor(steps, dtype=torch.float32, requires_grad=True)
    signals = retrieve(counts, reference, reference_positions=(0, 4))
    for slow, fast in zip(
        vars(signals).values(), astuple(retrieve(steps, reference, reference_positions=(0, 4))), strict=True
    ):
        np.testing.assert_allclose(slow.detach(), fast, rtol=1e-4, atol=1e-5 * fast.max())
    signals.transmission.sum().backward()
    np.testing.assert_allclose(counts.grad, np.broadcast_to(0.2 / bench.flux, steps.shape), rtol=1e-4)


def test_a_radiograph_a_batch_and_odd_arrays_give_the_same():
    bench = Bench()
    steps, reference = bench.steps(FIVE).round(), bench.reference(FIVE)
    expected = retrieve(steps, reference).dark_field
    np.testing.assert_array_equal(retrieve(steps[1], reference).dark_field, expected[1])
    np.testing.assert_array_equal(retrieve(np.stack([steps, steps]), reference).dark_field[1], expected)
    np.testing.assert_array_equal(retrieve(np.asfortranarray(steps, ">u2"), reference).dark_field, expected)


@pytest.mark.parametrize(
    ("steps", "reference", "options", "message"),
    [
        ((4, 2, 3, 8), (2, 3, 8), {}, "3 or more"),
        ((4, 5, 3, 8), (5, 8, 3), {}, r"\(view, step, row, column\)"),
        ((4, 3, 3, 8), (3, 3, 8), {"step_phases": [0, np.pi, 2 * np.pi]}, "distinct"),
        ((4, 5, 3, 8), (5, 3, 8), {"step_phases": [0, 1, 2]}, r"shape \(5,\)"),
        ((4, 5, 3, 8), (2, 5, 3, 8), {"reference_positions": [0]}, "2 reference series"),
    ],
)
def test_bad_input_is_named(steps, reference, options, message):
    with pytest.raises(ValueError, match=message):
        retrieve(np.ones(steps), np.ones(reference), **options)


@pytest.mark.parametrize("phases", [FIVE, FIVE[:3] * 5 / 3])
def test_normalised_intensities_are_not_taken_for_a_few_noisy_counts(phases):
    bench = Bench()
    bench.flux /= 1e4
    bench.check(retrieve(bench.steps(phases), bench.reference(phases)))
