"""Encoder refinement, on two clusters of latents that the policy separates by sign."""

from types import SimpleNamespace

import numpy as np

from dynaae_np.agents.refinement import refine_encoder
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import TransitionBatch

ROW_COUNT = 1000
DISTRACTOR_WEIGHT = 0.7
NOISY_MAP = np.array([[1, 0], [0, 1], [DISTRACTOR_WEIGHT, 0]])


def sample_observations(rng):
    """The columns are the two latents and a distractor."""
    observations = rng.standard_normal((ROW_COUNT, 3), np.float32)
    observations[:, 0] = np.resize([-1, 1], ROW_COUNT) + 0.1 * observations[:, 0]
    return observations


def refine_weights(map_weights, observations, source_latents, rng, policy_gain=2):
    """Return the refined encoder's weights (3, 2) of the latent means."""
    agent = SimpleNamespace(
        sample_observations=source_latents,
        source_domain=SimpleNamespace(networks={"encoder": [AffineMap.from_arrays(np.eye(2, 4))]}),
        shared={"policy": [AffineMap.from_arrays(policy_gain * np.array([[1, -1], [0, 0]]))]},
    )
    batch = TransitionBatch(observations, np.ones((len(observations), 1)), observations)
    datasets = [MidpointTransitions.from_batch(batch)]
    problem = AlignmentProblem([], datasets, source_latents, None, 100, AlignmentSettings())
    ((weights, _),) = refine_encoder(agent, [AffineMap.from_arrays(map_weights)], problem, rng)
    return weights[:, :2]


def test_refinement_attenuates_a_distractor(rng):
    weights = refine_weights(
        NOISY_MAP, sample_observations(rng), sample_observations(rng)[:, :2], rng
    )
    assert 0.05 < weights[2, 0] < DISTRACTOR_WEIGHT / 2  # some of it remains in the average


def test_refinement_is_skipped_for_an_exact_map(rng):
    observations = sample_observations(rng)
    weights = refine_weights(np.eye(3, 2), observations, observations[:, :2], rng)
    np.testing.assert_array_equal(weights, np.eye(3, 2))


def test_refinement_is_reverted_unless_uncertainty_decreases(rng):
    source_latents = sample_observations(rng)[:, :2]
    weights = refine_weights(NOISY_MAP, sample_observations(rng), source_latents, rng, 0)
    np.testing.assert_array_equal(weights, np.float32(NOISY_MAP))
