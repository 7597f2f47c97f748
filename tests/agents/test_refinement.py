"""Encoder refinement, on two clusters of latents that the policy separates by sign."""

import numpy as np
import pytest

from dynaae_np.agents.refinement import (
    BackTranslations,
    back_translate_observations,
    compute_policy_uncertainty,
    refine_encoder,
)
from dynaae_np.alignment.settings import AlignmentSettings, RefinementSettings
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.poster import forward

ROW_COUNT = 500
POLICY = [AffineMap.from_arrays(np.array([[2, -2], [0, 0]]))]
EXACT_ENCODER = [AffineMap.from_arrays(np.eye(3, 4) * [1, 1, 0, 0])]
NOISY_ENCODER = [AffineMap.from_arrays(np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0.7, 0, 0, 0]]))]


def sample_observations(rng):
    """The columns are the two latents and a distractor."""
    observations = rng.standard_normal((ROW_COUNT, 3), np.float32)
    observations[:, 0] = rng.choice([-1, 1], ROW_COUNT) + 0.1 * observations[:, 0]
    return observations


def run_refinement(encoder, rng, perturb=lambda inputs, _: inputs, latent_offset=0, **options):
    settings = AlignmentSettings(refinement=RefinementSettings(**options))
    observations = sample_observations(rng)
    validation_observations = sample_observations(rng)
    inputs = sample_observations(rng)
    source = BackTranslations(inputs - np.float32([0, latent_offset, 0]), inputs[:, :2])
    return refine_encoder(
        encoder, POLICY, source, observations, validation_observations, perturb, settings, rng
    )


def test_back_translation_inverts_an_affine_map(rng):
    network = [AffineMap.from_arrays(rng.standard_normal((3, 5)), 2.0)]
    expected = sample_observations(rng)
    actual = back_translate_observations(
        network, sample_observations(rng), forward(network, expected), ridge=1e-5
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_refinement_is_skipped_only_for_an_exact_encoder(rng):
    def reject_minibatch(*_):
        pytest.fail("refinement took a gradient step")

    # The tolerance exceeds the sampling error of ROW_COUNT rows, and still refines NOISY_ENCODER.
    options = {"perturb": reject_minibatch, "skip_tolerance": 0.5}
    assert run_refinement(EXACT_ENCODER, rng, **options) is EXACT_ENCODER
    with pytest.raises(pytest.fail.Exception, match="gradient step"):
        run_refinement(NOISY_ENCODER, rng, **options)


def test_refinement_attenuates_a_distractor(rng):
    refined = run_refinement(NOISY_ENCODER, rng)
    ((weights, _),) = refined
    assert 0.05 < weights[2, 0] < 0.35  # a fraction of the initial 0.7 remains in the average
    observations = sample_observations(rng)
    initial_uncertainty = compute_policy_uncertainty(NOISY_ENCODER, POLICY, observations)
    assert compute_policy_uncertainty(refined, POLICY, observations) < initial_uncertainty / 2


def test_refinement_is_rejected_if_uncertainty_increases(rng):
    def shuffle_inputs(inputs, _):
        return rng.permutation(inputs)

    assert run_refinement(NOISY_ENCODER, rng, shuffle_inputs) is NOISY_ENCODER


@pytest.mark.parametrize(("start_fraction", "is_offset_learned"), [(0, True), (1, False)])
def test_back_translations_are_fitted_after_the_start(rng, start_fraction, is_offset_learned):
    ((_, bias),) = run_refinement(
        NOISY_ENCODER, rng, latent_offset=1, back_translation_start_fraction=start_fraction
    )
    assert (bias[1] > 0.06) == is_offset_learned
