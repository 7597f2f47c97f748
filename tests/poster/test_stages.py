"""The poster's three stages, without the rest of the package."""

import math
from dataclasses import replace

import numpy as np
import pytest

from dynaae_np.poster import forward, stages
from dynaae_np.poster.engine.fast import flatten_parameters
from dynaae_np.poster.networks import encode_observations, init_autoencoder, init_shared_networks
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.types import TransitionBatch

SETTINGS = Settings(
    latent_size=2,
    width=32,
    encoder_width=32,
    source_rate=1e-2,
    source_steps=400,
    policy_steps=200,
    target_steps=800,
    target_rate=1e-3,
    adversarial_weight=1.0,
    prior_weight=0.02,
)
ONE_HOT = np.eye(2, dtype=np.float32)


def make_position_system(rng, offset=0):
    """Two sensors read a position that actions move. The optimal action moves it towards 0."""
    positions = rng.uniform(-1.5, 1.5, (1000, 1))
    actions = rng.integers(2, size=1000)
    next_positions = positions + 0.5 * actions[:, None] - 0.25

    def observe(values):
        return np.float32((values + offset) * [1, -1])

    transitions = TransitionBatch(observe(positions), ONE_HOT[actions], observe(next_positions))
    return transitions, np.where(positions[:, 0] < 0, 1, 0)


def test_three_stage_training_transfers_policy(rng):
    source, source_actions = make_position_system(rng)
    target, expected_actions = make_position_system(rng, offset=1)
    autoencoder = init_autoencoder(2, SETTINGS, rng)
    networks = autoencoder | init_shared_networks(2, SETTINGS, rng)
    networks, _ = stages.fit_source(networks, source, SETTINGS, rng)
    demonstrations = (source.observations, ONE_HOT[source_actions])
    policy, _ = stages.fit_policy(networks, demonstrations, True, SETTINGS, rng)

    source_parameters = flatten_parameters(networks)
    initial = {name: networks[name] for name in autoencoder}
    gaussians = forward(networks["encoder"], source.observations)
    snapshots = {}
    adapted, history = stages.fit_target(
        initial, networks, target, gaussians, SETTINGS, rng, snapshots.setdefault
    )

    def compute_reward(target_networks):
        latents, _ = encode_observations(target_networks, target.observations)
        return np.mean(forward(policy["policy"], latents).argmax(axis=1) == expected_actions)

    assert compute_reward(initial) < 0.7
    assert compute_reward(adapted) > 0.8
    assert list(adapted) == list(initial)
    assert list(history) == ["reconstruction", "adversarial", "next_observation", "discriminator"]
    assert list(snapshots) == [0, 200, 400, 600]
    np.testing.assert_equal(snapshots[0], initial)
    np.testing.assert_array_equal(flatten_parameters(networks), source_parameters)


@pytest.mark.parametrize(
    ("final_losses", "expected_index", "expected_count", "expected_verdict"),
    [
        ([0.68, 0.69, 0.69], 0, 1, "Near chance"),
        ([0.50, 0.68, 0.69], 1, 2, "Near chance"),
        ([0.50, 0.60, 0.55, 0.69], 1, 3, "Not near chance"),
    ],
)
def test_restarts_stop_near_chance_or_else_keep_the_highest_final_loss(
    rng, monkeypatch, final_losses, expected_index, expected_count, expected_verdict
):
    results = (
        ({"index": index}, {"discriminator": [stages.CHANCE_LOSS] * 90 + [loss] * 10})
        for index, loss in enumerate(final_losses)
    )
    monkeypatch.setattr(stages, "fit_target_from_scratch", lambda *_: next(results))
    settings = Settings(max_restart_count=3)
    best, restarts = stages.fit_target_with_restarts({}, None, None, settings, rng)
    assert best.networks == {"index": expected_index}
    assert best.discriminator_loss == pytest.approx(final_losses[expected_index])
    assert len(restarts) == expected_count
    assert stages.format_verdict(best, len(restarts)).startswith(expected_verdict)


def test_without_a_discriminator_there_is_one_restart_and_no_verdict(rng):
    transitions, _ = make_position_system(rng)
    settings = replace(SETTINGS, adversarial_weight=0, target_steps=2)
    networks = init_autoencoder(2, settings, rng) | init_shared_networks(2, settings, rng)
    best, restarts = stages.fit_target_with_restarts(
        networks, transitions.observations, transitions, settings, rng
    )
    assert len(restarts) == 1
    assert math.isnan(best.discriminator_loss)
    assert not best.is_near_chance
    assert stages.format_verdict(best, 1).startswith("No verdict")
