import importlib
from unittest.mock import Mock

import numpy as np
import pytest

import dynaae_np as dynaae
import speed
from dynaae_np import gym
from tasks import simulation
from tasks.cameras import FRONT_CAMERA, estimate_pendulum_state
from tasks.coupled_pendulums import EPISODE_LENGTH, CoupledPendulums
from tasks.rendering import StateHistory, extract_state
from tasks.sensors import ActuatorModel, SensorKind, SensorModel
from tasks.target_env import TargetEnv


@pytest.fixture
def robots():
    pytest.importorskip("mujoco")
    return importlib.import_module("tasks.robots")


def test_observed_transitions_share_noise_and_restart_the_clock():
    states = CoupledPendulums(5).collect_states(2 * EPISODE_LENGTH)
    sensors = SensorModel(SensorKind.EXTRAS, states.observations, 0)
    log = simulation.observe_transitions(states, sensors)
    is_continued = (log.observations[1:] == log.next_observations[:-1]).all(axis=1)
    assert np.flatnonzero(~is_continued).tolist() == [EPISODE_LENGTH - 1]
    expected_clock = 0.01 * np.tile(np.arange(EPISODE_LENGTH), 2)
    np.testing.assert_allclose(log.observations[:, -3], expected_clock, atol=1e-6)


def test_target_env_follows_the_source_dynamics_under_its_true_maps():
    system = CoupledPendulums(17)
    sensors = SensorModel(SensorKind.SCRAMBLED, system.collect_states(200).observations, 0)
    actuators = ActuatorModel(6, 0)
    log = gym.collect(TargetEnv(system, sensors, actuators.convert_to_source), 20)
    states, next_states = (
        (readings - sensors.offset) @ np.linalg.inv(sensors.matrix) + sensors.mean
        for readings in (log.observations, log.next_observations)
    )
    expected = system.compute_next_states(states, log.actions @ np.linalg.inv(actuators.matrix))
    np.testing.assert_allclose(next_states, expected, atol=1e-4)


def test_observed_transitions_have_episodes_and_no_rewards():
    states = gym.collect("CartPole-v1", 100)
    log = simulation.observe_transitions(states, lambda states, time_steps: 2 * states)
    assert log.rewards is None
    assert log.terminated.any()
    np.testing.assert_array_equal(log.episode_index, states.episode_index)


def test_sensors_are_missing_noisy_or_only_rescaled():
    states = np.random.default_rng(0).normal(3, [1, 10, 100], (4000, 3))
    clean = SensorModel(SensorKind.SCRAMBLED, states, 0)(states, 0)
    noisy = SensorModel(SensorKind.NOISY_SCRAMBLED, states, 0)(states, 0)
    np.testing.assert_allclose((noisy - clean).std(axis=0) / clean.std(axis=0), 0.02, rtol=0.05)
    gains = SensorModel(SensorKind.UNITS, states, 0, [1])(states, 0) / states[:, [0, 2]]
    np.testing.assert_allclose(gains, np.broadcast_to(np.abs(gains[0]), gains.shape))


def test_evaluation_resets_a_controller_for_each_episode():
    controller = Mock(return_value=np.zeros(2))
    simulation.compute_mean_return(CoupledPendulums(5), controller, 3, 0)
    assert controller.reset.call_count == 3


def test_known_columns_locate_the_relabeled_actuators():
    actuators = ActuatorModel(6, 0)
    log = dynaae.Transitions(np.zeros((6, 1)), np.eye(6), np.zeros((6, 1)))
    target_index = np.flatnonzero(actuators.relabel_transitions(log).actions[2]).item()
    assert actuators.get_known_columns([2]) == {"action[2]": f"action[{target_index}]"}


def test_frame_difference_estimator_recovers_angle_and_direction():
    history = gym.collect(StateHistory("Pendulum-v1"), 20).observations[-1]
    state = extract_state(history)
    estimate = estimate_pendulum_state(FRONT_CAMERA(history), speed_scale=1.0)
    np.testing.assert_allclose(estimate[:2], state[:2], atol=0.02)
    assert np.sign(estimate[2]) == np.sign(state[2])


def simulate_robot(robots, actions, **physics):
    env = robots.RobotEnv("Reacher", robots.Physics(**physics))
    env.reset(seed=0)
    return [env.step(np.full(2, action))[0] for action in actions][-1]


@pytest.mark.parametrize(
    ("physics", "actions"),
    [
        ({"action_delay": 1}, [0.4, 0.4, 0.4, -1]),
        ({"gear": 0.5}, [0, 0.8, 0.8, 0.8]),
        ({"time_step": 0.5}, [0, 0, *[0.4] * 6]),
    ],
)
def test_modified_physics_match_the_source_under_equivalent_actions(robots, physics, actions):
    expected = simulate_robot(robots, [0, 0.4, 0.4, 0.4])
    np.testing.assert_allclose(simulate_robot(robots, actions, **physics), expected, atol=1e-9)


def test_filter_changes_only_the_velocities(robots):
    actions = np.full((2, 3), 0.5)
    observations = []
    for memory in (0, 0.7):
        env = robots.RobotEnv("Hopper", robots.Physics(velocity_memory=memory))
        observations.append([env.reset(seed=0)[0], *(env.step(action)[0] for action in actions)])
    states, filtered = np.array(observations)
    np.testing.assert_array_equal(filtered[:, :5], states[:, :5])
    np.testing.assert_allclose(filtered[2, 5:], [0.49, 0.21, 0.3] @ states[:, 5:])


def test_base_velocity_indices_select_the_first_generalized_velocities(robots):
    for robot, indices in robots.BASE_VELOCITY_INDICES.items():
        env = robots.RobotEnv(robot)
        state, _ = env.reset(seed=0)
        np.testing.assert_array_equal(state[list(indices)], env.simulator.data.qvel[: len(indices)])


def test_target_training_matches_reference_implementation():
    assert "plain autograd" in speed.make_step_calls(batch_size=8, width=16)  # raises otherwise
