"""`train` and `adapt`, from end to end."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dynaae_np as dynaae
from dynaae_np.experiments import digits
from dynaae_np.experiments.shifts import edges, invert
from synthetic_systems import (
    MIXING,
    SHORT_TRAINING_CONFIG,
    get_arrays,
    get_codes,
    make_mass_spring_system,
    make_skewed_system,
    make_symmetric_system,
    transform_observations,
)


def train_briefly(transitions, optimal_actions, seed=0, **config_changes):
    config = replace(SHORT_TRAINING_CONFIG, **config_changes)
    demonstrations = (transitions.observations, optimal_actions)
    return dynaae.train(transitions, demonstrations, config=config, seed=seed)


def reverse_sensors(states):
    return 2 * states[:, ::-1]


def mix_sensors(states):
    return states @ MIXING[: states.shape[1]]


def test_adapt_recovers_reward_on_inverted_digits(agent, adapted, source, target):
    assert target.reward(agent) < 0.5
    assert target.reward(adapted) > source.reward(agent) - 0.015 > 0.94
    assert adapted.report.aligned and adapted.report.score > 0.8


@pytest.mark.slow
def test_adapt_accepts_different_shape_order_and_scale(agent, target, rng):
    pixel_order = rng.permutation(28 * 28)

    def observe(images):
        upsampled = np.rint(200 * images + 30).astype(np.uint8).repeat(2, 1).repeat(2, 2)
        return upsampled.reshape(len(images), -1)[:, pixel_order]

    adapted = dynaae.adapt(agent, transform_observations(target.log, observe))
    observations = observe(target.test_observations)
    assert np.mean(adapted.act(observations) == target.test_actions) > 0.95
    assert np.abs(adapted.decode(adapted.encode(observations)) - observations).mean() < 15


@pytest.mark.slow
def test_encoder_refinement_improves_reward_on_edge_images(agent, splits):
    domain = digits.make_world(splits[1].select_rows(slice(2000)), splits[2], 100, edges)
    adapted = dynaae.adapt(agent, domain.log)
    unrefined_actions = agent.act(adapted.translate(domain.test_observations))
    assert domain.reward(adapted) > np.mean(unrefined_actions == domain.test_actions) + 0.008


@pytest.mark.parametrize("case", ["expert actions", "absent action"])
@pytest.mark.slow
def test_adapt_with_limited_target_data(agent, splits, case):
    domain = digits.make_world(*splits[1:], 100, invert, expert=case == "expert actions")
    rows = np.flatnonzero(domain.log.actions)[:1000] if case == "absent action" else slice(None)
    transitions = domain.log.take(rows)
    assert domain.reward(dynaae.adapt(agent, transitions)) > 0.94


@pytest.mark.parametrize(
    "observe",
    [
        lambda states: np.hstack([states, states, np.ones((len(states), 1))]),
        lambda states: states * [1e-6, 1, 1e6] + [1, 1e7, 0],
        lambda states: np.tanh((states - 2) @ MIXING / 4),
    ],
    ids=["constant and duplicated", "extreme units", "saturating"],
)
def test_adapt_recovers_policy_under_sensor_shift(small_agent, observe):
    transitions, expected_actions = make_skewed_system(1, observe, count=1000)
    actions = dynaae.adapt(small_agent, transitions).act(transitions.observations)
    assert set(actions) == {-90, 90}
    assert np.mean(actions == expected_actions) > 0.95


def test_adapt_supports_continuous_actions():
    agent = train_briefly(*make_skewed_system(0, count=1000, continuous=True))
    transitions, expected_actions = make_skewed_system(1, reverse_sensors, 1000, continuous=True)
    observations, actions, next_observations = get_arrays(transitions)
    adapted = dynaae.adapt(agent, transitions)
    assert (
        np.abs(adapted.act(observations) - expected_actions).mean() < 0.1 * expected_actions.std()
    )
    residuals = adapted.predict_next(observations, actions) - next_observations
    assert residuals.std() < 0.15 * observations.std(axis=0).mean()


@pytest.mark.slow
def test_different_state_distributions_give_the_correct_map():
    demonstrations, expected_actions = make_mass_spring_system(2)
    states = demonstrations.observations
    source, _ = make_mass_spring_system(0, count=1000)
    target, _ = make_mass_spring_system(1, (0.5, -0.3), std=0.6, count=1000)
    agent = dynaae.train(source, (states, expected_actions), config=SHORT_TRAINING_CONFIG)
    adapted = dynaae.adapt(agent, transform_observations(target, mix_sensors))
    assert adapted.report.aligned
    assert np.abs(adapted.act(mix_sensors(states)) - expected_actions).mean() < 0.05


def test_adapt_rejects_insufficient_validation_rows():
    target, optimal_actions = make_skewed_system(0, count=600)
    source, _ = make_skewed_system(2, count=30)
    demonstrations = (target.observations, optimal_actions)
    agent = dynaae.train(source, demonstrations, config=SHORT_TRAINING_CONFIG)
    with pytest.raises(dynaae.AlignmentError, match="Not aligned: insufficient_data"):
        dynaae.adapt(agent, target)


@pytest.mark.slow
def test_input_perturbation_preserves_accuracy_on_dense_data(rng):
    states = rng.standard_normal((22_000, 16))
    actions = (states[:, 0] + states[:, 1] * np.sign(states[:, 2]) > 0).astype(int)
    transitions = dynaae.Transitions(states[2000:], actions[2000:], states[2000:])
    agent = dynaae.train(transitions, config=dynaae.Config(source_steps=600))
    assert np.mean(agent.act(states[:2000]) == actions[:2000]) > 0.94


def test_seed_determines_result_and_inputs_are_not_modified(small_agent):
    source, optimal_actions = make_skewed_system(0)
    latents = small_agent.encode(source.observations)
    same_seed = train_briefly(source, optimal_actions)
    other_seed = train_briefly(source, optimal_actions, seed=1)
    np.testing.assert_array_equal(same_seed.encode(source.observations), latents)
    assert not np.allclose(other_seed.encode(source.observations), latents)

    target, _ = make_skewed_system(1, reverse_sensors, count=500)
    for array in get_arrays(target):
        array.flags.writeable = False
    first = dynaae.adapt(small_agent, target)
    second = dynaae.adapt(first, target)
    observations = target.observations
    np.testing.assert_array_equal(first.encode(observations), second.encode(observations))
    np.testing.assert_array_equal(small_agent.encode(source.observations), latents)


def test_adapt_limits_and_restores_blas_threads(small_agent):
    thread_counts = []

    def record_thread_counts(*_):
        thread_counts.append({library["num_threads"] for library in threadpool_info()})

    config = replace(SHORT_TRAINING_CONFIG, dynamics_weight=1.0, target_steps=1)
    target, _ = make_skewed_system(1, count=500)
    with threadpool_limits(2):
        record_thread_counts()
        dynaae.adapt(small_agent, target, config=config, watch=record_thread_counts)
        record_thread_counts()
    assert thread_counts == [thread_counts[0], {1}, thread_counts[0]]


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (lambda x, a, y: (x[:50], a[:50], y[:50]), "Not aligned: insufficient_data"),
        (lambda x, a, y: (x[:, 1:], a, y[:, 1:]), "Not aligned: sensor_fault"),
    ],
    ids=["few rows", "missing sensor"],
)
def test_adapt_rejects_corrupted_transitions(small_agent, corrupt, expected_message):
    transitions, _ = make_skewed_system(1, count=400)
    target = dynaae.Transitions(*corrupt(*get_arrays(transitions)))
    with pytest.raises(dynaae.AlignmentError, match=expected_message) as caught:
        dynaae.adapt(small_agent, target)
    assert caught.value.agent.report.aligned is False
    assert caught.value.agent.act(target.observations).shape == (len(target),)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)  # for process pools


def test_shuffled_actions_leave_the_identity_and_a_remark(small_agent, rng):
    transitions, expected_actions = make_skewed_system(1)
    observations, actions, next_observations = get_arrays(transitions)
    target = dynaae.Transitions(observations, rng.permutation(actions), next_observations)
    adapted = dynaae.adapt(small_agent, target)
    assert "Aligned, but the policy may still fail" in adapted.report.verdict
    assert get_codes(adapted.report) == ["dynamics_mismatch"]
    assert np.mean(adapted.act(observations) == expected_actions) > 0.95


def test_adapt_rejects_symmetric_switched_dynamics():
    agent = train_briefly(*make_symmetric_system(0, count=1000))
    target, _ = make_symmetric_system(1, count=1000)
    with pytest.raises(dynaae.AlignmentError, match="Not aligned: ambiguous"):
        dynaae.adapt(agent, transform_observations(target, mix_sensors))


def test_adapt_rejects_untrained_target_encoder(agent, target):
    config = replace(dynaae.Config.preset("poster"), target_steps=20)
    with pytest.raises(dynaae.AlignmentError, match="policy_disagreement") as caught:
        dynaae.adapt(agent, target.log.take(slice(1000)), config=config)
    assert caught.value.agent.report.score < 0.1  # the agent's score, and not the map's


@pytest.mark.parametrize("suffix", ["", "-bent", "-poster"])
def test_format_one_agents_act_and_adapt(suffix):
    agent = dynaae.Agent.load(Path(__file__).parents[1] / f"fixtures/agent-format-1{suffix}.npz")
    states = np.array([[0.1, 2, 3], [2, 2, 3]])
    observations = {"": -states, "-bent": np.tanh((states - 2) @ MIXING / 2), "-poster": states}
    assert agent.act(observations[suffix]).tolist() == [-90, 90]
    target, expected_actions = make_skewed_system(1, reverse_sensors, count=500)
    adapted = dynaae.adapt(agent, target, config=dynaae.Config())
    assert np.mean(adapted.act(target.observations) == expected_actions) > 0.9


def test_diverging_loss_raises_floating_point_error(small_agent):
    transitions, optimal_actions = make_skewed_system(0)
    with pytest.raises(FloatingPointError, match="not finite"):
        train_briefly(transitions, optimal_actions, source_rate=1e20)
    config = replace(SHORT_TRAINING_CONFIG, dynamics_weight=1, target_rate=1e20)
    with pytest.raises(FloatingPointError, match="not finite"):
        dynaae.adapt(small_agent, transitions.take(slice(500)), config=config)


def test_invalid_arguments_raise_value_error(small_agent):
    transitions, optimal_actions = make_skewed_system(0)
    observations, actions, next_observations = get_arrays(transitions)
    unknown_actions = dynaae.Transitions(observations, actions + 1, next_observations)
    constant = transform_observations(transitions, np.zeros_like)
    ineffective_config = replace(SHORT_TRAINING_CONFIG, momentum=0.1)
    for call, expected_message in [
        (lambda: dynaae.adapt(small_agent, unknown_actions), "action.* source"),
        (lambda: dynaae.adapt(small_agent, constant), "constant"),
        (lambda: dynaae.adapt(small_agent, get_arrays(transitions)), "expected Transitions"),
        (lambda: dynaae.adapt(object(), transitions), "use `align`"),
        (lambda: dynaae.adapt(small_agent, transitions, config=ineffective_config), "momentum"),
        (
            lambda: dynaae.train(transitions, (observations[:, :2], optimal_actions)),
            r"shape \(2,\); expected \(3,\)",
        ),
        (lambda: dynaae.train(transitions, (observations, optimal_actions[1:])), "equal lengths"),
        (lambda: dynaae.train(transitions, observations), r"expected \(observations, actions\)"),
        (lambda: dynaae.Config(latent_size=0), "latent_size"),
        (lambda: dynaae.Config(source_rate=float("nan")), "source_rate"),
        (lambda: dynaae.Config.preset("fast"), "poster"),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            call()
