"""Replay buffers give the environment's transitions. Some tests need Stable-Baselines3."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformAction, TransformObservation

from dynaae_np import Transitions, gym


def make_pendulum_env():
    return gymnasium.make("Pendulum-v1", max_episode_steps=5)


def make_buffer(actions, low, high):
    """Return a full buffer of three steps, whose oldest is the last row."""
    counts = np.reshape([3.0, 4, 2], (3, 1, 1))
    return SimpleNamespace(
        observations=counts,
        next_observations=counts + 1,
        actions=np.roll(actions, -1).reshape(3, 1, 1),
        dones=np.zeros((3, 1)),
        pos=2,
        full=True,
        optimize_memory_usage=False,
        observation_space=Box(0, 9, (1,)),
        action_space=Box(low, high, (1,)),
    )


@pytest.mark.parametrize(
    ("stored", "bounds", "expected"),
    [
        ([-1, 0, 1], (0, 10), [0, 5, 10]),
        ([-1, 0, 1], (-2, 2), [-2, 0, 2]),
        ([-1, 0, 1], (-0.4, 0.4), [-0.4, 0, 0.4]),
        ([-0.4, 0, 0.4], (-0.4, 0.4), [-0.4, 0, 0.4]),
        ([-1.5, 0, 1], (-2, 2), [-1.5, 0, 1]),
        ([0, 0.5, 1], (0, 1), [0, 0.5, 1]),
        ([0, 0.1, 0.2], (-1, 1), [0, 0.1, 0.2]),
    ],
)
def test_action_unit_is_inferred_from_range(stored, bounds, expected):
    log = Transitions.from_buffer(make_buffer(stored, *bounds))
    assert log.observations.ravel().tolist() == [2, 3, 4]
    np.testing.assert_allclose(log.actions.ravel(), expected, atol=1e-6)


def test_ambiguous_action_unit_needs_scaled_actions():
    buffer = make_buffer([0.1, 0.2, 0.3], -2, 2)
    with pytest.raises(ValueError, match="pass scaled_actions="):
        Transitions.from_buffer(buffer)
    assert Transitions.from_buffer(buffer, scaled_actions=False).actions.max() == 0.3


def test_other_object_raises_value_error():
    with pytest.raises(ValueError, match="expected a ReplayBuffer"):
        Transitions.from_buffer(None)


@pytest.mark.parametrize("size", [100, 23])
@pytest.mark.parametrize("shares_memory", [False, True])
def test_partial_and_wrapped_buffers(size, shares_memory):
    buffers = pytest.importorskip("stable_baselines3.common.buffers")
    env = make_pendulum_env()
    log = gym.collect(env, 60)
    is_last = np.arange(60) % 5 == 4
    buffer = buffers.ReplayBuffer(
        size,
        env.observation_space,
        env.action_space,
        optimize_memory_usage=shares_memory,
        handle_timeout_termination=False,
    )
    for row, done in enumerate(is_last):
        scaled_action = log.actions[row] / 2
        buffer.add(log.observations[row], log.next_observations[row], scaled_action, 0, done, [{}])
    rows = np.arange(60)[-size + shares_memory :]
    expected = log.take(rows[~(is_last[rows] & shares_memory)])
    actual = Transitions.from_buffer(buffer)
    for field in ("observations", "actions", "next_observations"):
        np.testing.assert_allclose(getattr(actual, field), getattr(expected, field), atol=1e-6)


def test_model_gives_applied_actions_and_normalized_observations():
    stable_baselines = pytest.importorskip("stable_baselines3")
    vec_env = stable_baselines.common.vec_env
    torques = []

    def make_env():
        env = TransformAction(make_pendulum_env(), lambda a: torques.append(a) or a, None)
        return TransformObservation(env, lambda x: {"x": x}, Dict(x=env.observation_space))

    env = vec_env.VecNormalize(vec_env.DummyVecEnv([make_env] * 2))
    model = stable_baselines.SAC("MultiInputPolicy", env, buffer_size=100, seed=0).learn(40)
    raw = Transitions.from_buffer(model.replay_buffer)
    np.testing.assert_allclose(raw.actions, torques[::2] + torques[1::2], atol=1e-6)
    np.testing.assert_array_equal(raw.next_observations[:4], raw.observations[1:5])
    assert raw.names == ("x[0]", "x[1]", "x[2]")
    assert np.abs(raw.next_observations - raw.observations)[:, 2].max() < 1.1  # no reset
    expected = env.normalize_obs({"x": raw.observations})["x"]
    np.testing.assert_array_equal(Transitions.from_buffer(model).observations, expected)


def test_buffer_keeps_rewards_and_terminations_and_its_oldest_row_is_not_initial():
    buffer = make_buffer([-1, 0, 1], -1, 1)
    buffer.rewards = np.array([[30.0], [40], [20]])
    buffer.dones = np.array([[1.0], [1], [0]])
    buffer.timeouts = np.array([[1.0], [0], [0]])
    buffer.handle_timeout_termination = True
    log = Transitions.from_buffer(buffer)
    assert log.rewards.tolist() == [20, 30, 40]
    assert log.terminated.tolist() == [False, False, True]
    assert (log.episode_index.tolist(), log.is_initial.tolist()) == ([0, 0, 1], [0, 0, 1])
