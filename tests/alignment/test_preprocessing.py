"""Sampling, whitening, the classification of dynamics, and the composition of networks."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from dynaae_np.alignment.maps.icp import has_switched_dynamics
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.sampling import (
    sample_nonstationary_mask,
    select_policy_states,
    split_target,
)
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.poster import forward, init_mlp
from dynaae_np.types import TransitionBatch
from synthetic_systems import make_arm_transitions


def test_split_holds_out_disjoint_contiguous_blocks(rng, monkeypatch):
    indices = np.arange(1000.0)[:, None]
    transitions = MidpointTransitions.from_batch(TransitionBatch(indices, indices, indices + 1))
    monkeypatch.setattr("dynaae_np.alignment.sampling.STATIONARY_KEEP_PROBABILITY", 1)
    split = split_target([transitions], rng)
    all_actions = np.vstack([split.train.actions, split.validation.actions])
    assert_array_equal(np.sort(all_actions, axis=0), indices)
    _, block_sizes = np.unique(split.validation.actions // 10, return_counts=True)
    assert block_sizes.tolist() == [10] * 20


def test_policy_states_exclude_random_action_datasets(rng):
    random = make_arm_transitions(0)
    controlled = make_arm_transitions(1)
    controlled = replace(controlled, actions=-controlled.observations[:, :2])
    assert select_policy_states([random], rng).shape == (0, 4)
    actual = select_policy_states([random, controlled], rng)
    assert actual.shape == (2000, 4)
    assert set(map(tuple, actual)) <= set(map(tuple, controlled.observations))


def test_nonstationary_mask_thins_only_rows_at_rest(rng):
    states = np.vstack([np.zeros((5000, 2)), rng.uniform(1, 2, (1000, 2))])
    mask = sample_nonstationary_mask(states, rng)
    assert 0 < mask[:5000].mean() < 0.02
    assert mask[5000:].all()


def test_signal_subspace_excludes_sensor_noise(rng):
    mixing = rng.standard_normal((4, 12))
    transitions = make_arm_transitions(
        0, lambda inputs: inputs.rng.normal(inputs.state @ mixing, 0.05)
    )
    assert np.linalg.matrix_rank(transitions.covariance) == 12
    assert estimate_signal_subspace(transitions).output_dimension == 4


def test_has_switched_dynamics_classifies_digits_and_arm(agent):
    assert has_switched_dynamics(MidpointTransitions.from_batch(agent.samples[0]))
    assert not has_switched_dynamics(make_arm_transitions(0))


def test_compose_networks_equals_sequential_application(rng):
    first = init_mlp([4, 8, 3], rng)
    second = init_mlp([3, 5, 2], rng)
    inputs = rng.standard_normal((9, 4), np.float32)
    expected = forward(second, forward(first, inputs))
    assert_allclose(forward(compose_networks(first, second), inputs), expected, atol=1e-5)
