"""Collecting logs, measuring returns, the Translated wrapper and the digit environment."""

import pickle
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import ClipAction, TransformObservation, TransformReward, vector

from dynaae_np import Translator, gym
from dynaae_np.experiments import digits
from dynaae_np.logs import fit_action_encoder, select_columns_by_name
from dynaae_np.mappings import ColumnMap
from dynaae_np.mappings.stateful import PastColumns, StatefulMap
from stateful_maps import make_stateful_case

IDENTITY = Translator(ColumnMap([0], [1], [0], (1,), (1,)))


class CounterEnv(gymnasium.Env):
    """Counts from 0 to 3 in one reused buffer. The actions are 5 and 6, and are the reward."""

    observation_space = Box(0, 3, (1,))
    action_space = Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        self.count += 1
        return self.count, action, False, bool(self.count[0] == 3), {}


class EchoEnv(gymnasium.Env):
    """Observes the action that it last received, which must be in its space."""

    def __init__(self, action_space):
        self.action_space = action_space
        self.observation_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return action, 0.0, False, False, {}


class ReplayEnv(gymnasium.Env):
    """Observes the given rows in turn."""

    action_space = Box(-9, 9, (2,))

    def __init__(self, rows):
        self.rows = list(rows)

    def reset(self, *, seed=None, options=None):
        return self.rows.pop(0), {}

    def step(self, action):
        return self.rows.pop(0), 0.0, False, False, {}


def make_composite_counter(kind):
    """Return a CounterEnv that shows its count n as n, and as (10 n, -n)."""
    scalar_space = Box(0, 3, ())
    vector_space = Box(-30, 30, (2,))

    def observe(count):
        scalar = np.array(count[0])
        vector = count * np.float32([10, -1])
        return {"a": vector, "z": scalar} if kind is Dict else (scalar, vector)

    if kind is Dict:
        space = Dict([("z", scalar_space), ("a", vector_space)])
    else:
        space = Tuple([scalar_space, vector_space])
    return TransformObservation(CounterEnv(), observe, space)


def vectorize(make_env, mode):
    """Return three environments in this autoreset mode, or a single one if it is None."""
    return SyncVectorEnv([make_env] * 3, autoreset_mode=mode) if mode else make_env()


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_no_transition_spans_a_reset(mode):
    log = gym.collect(vectorize(CounterEnv, mode), 50)
    assert len(log) == 50 and set(log.actions) == {5, 6}
    assert set(log.observations.ravel()) == {0, 1, 2}
    np.testing.assert_array_equal(log.next_observations, log.observations + 1)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_the_log_has_episodes_rewards_and_terminations(mode):
    log = gym.collect(vectorize(CounterEnv, mode), 18)
    np.testing.assert_array_equal(log.step_index, log.observations.ravel())
    np.testing.assert_array_equal(np.bincount(log.episode_index), [3] * 6)
    np.testing.assert_array_equal(log.rewards, log.actions)
    assert not log.terminated.any()  # its episodes are truncated


def test_a_reward_of_none_is_collected_but_has_no_return():
    env = TransformReward(CounterEnv(), lambda _: None)
    assert gym.collect(env, 5).rewards is None
    with pytest.raises(ValueError, match="reward None"):
        gym.mean_return(env)


def test_final_observations_are_read_from_a_list_of_infos():
    log = gym.collect(vector.DictInfoToList(vectorize(CounterEnv, AutoresetMode.SAME_STEP)), 20)
    np.testing.assert_array_equal(log.next_observations, log.observations + 1)


def test_random_actions_are_independent_of_the_environments_noise():
    env = gymnasium.make("Pendulum-v1")
    logs = [gym.collect(env, 1, seed=seed) for seed in range(100)]
    first_rows = [(log.observations[0, 1], log.actions.item()) for log in logs]
    assert abs(np.corrcoef(first_rows, rowvar=False)[0, 1]) < 0.3


@pytest.mark.parametrize("kind", ["sync", "async", "outer"])
def test_a_vector_log_holds_the_clipped_action(kind):
    def make_env():
        env = EchoEnv(Box(-1, 1, (1,)))
        return env if kind == "outer" else ClipAction(env)

    env = (AsyncVectorEnv if kind == "async" else SyncVectorEnv)([make_env] * 2)
    log = gym.collect(vector.ClipAction(env) if kind == "outer" else env, 2, lambda _: [5, -0.5])
    env.close()
    assert log.actions.tolist() == log.next_observations.tolist() == [[1], [-0.5]]


def test_the_autoreset_attribute_overrides_shared_metadata():
    env = vectorize(CounterEnv, AutoresetMode.NEXT_STEP)
    env.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
    log = gym.collect(env, 50)
    np.testing.assert_array_equal(log.next_observations, log.observations + 1)


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize("kind", [Dict, Tuple])
def test_composite_observations_are_rows_of_named_sensors(kind, mode):
    names = ("z", "a[0]", "a[1]") if kind is Dict else ("part0", "part1[0]", "part1[1]")
    env = vectorize(lambda: make_composite_counter(kind), mode)
    log = gym.collect(env, 30, lambda value: 5 + select_columns_by_name(value, names)[..., 0] % 2)
    counts = log.observations[:, :1]
    assert log.names == names and set(counts.ravel()) == {0, 1, 2}
    np.testing.assert_array_equal(log.next_observations, (counts + 1) * [1, 10, -1])
    np.testing.assert_array_equal(log.actions, 5 + counts[:, 0] % 2)


def test_a_vector_blackjack_is_not_transposed():
    observations = gym.collect(gymnasium.make_vec("Blackjack-v1", 3), 60).observations
    assert (observations.min(axis=0) >= [4, 1, 0]).all() and observations[:, 2].max() == 1


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP])
@pytest.mark.parametrize("policy_kind", ["random", "nested", "flat"])
@pytest.mark.parametrize("kind", [Dict, Tuple])
def test_composite_actions_are_rows_of_named_columns(kind, policy_kind, mode):
    if kind is Dict:
        space = Dict([("wheels", Box(-1, 1, (2,))), ("gear", Discrete(3))])
        names = ("wheels[0]", "wheels[1]", "gear")
    else:
        space = Tuple([Box(-1, 1, (2,)), Discrete(3)])
        names = ("part0[0]", "part0[1]", "part1")
    policies = {
        "random": None,
        "nested": lambda observation: observation,
        "flat": lambda observation: select_columns_by_name(observation, names),
    }
    log = gym.collect(vectorize(lambda: EchoEnv(space), mode), 12, policies[policy_kind])
    assert log.action_names == names
    np.testing.assert_array_equal(log.actions, log.next_observations)
    assert np.array_equal(log.actions, log.observations) == (policy_kind != "random")


@pytest.mark.parametrize("wrap", [lambda env: env, ClipAction], ids=["plain", "ClipAction"])
def test_the_log_holds_the_clipped_action(wrap):
    env = wrap(EchoEnv(Box(-1, 1, (2,))))
    log = gym.collect(env, 3, lambda _: [5.0, -0.5])
    assert log.actions.tolist() == log.next_observations.tolist() == [[1, -0.5]] * 3


@pytest.mark.parametrize("mode", [None, AutoresetMode.NEXT_STEP])
def test_a_policy_may_change_its_input_and_reuse_its_output(mode):
    env = vectorize(lambda: EchoEnv(Box(-99, 99, (1,))), mode)
    output = np.zeros(env.action_space.shape, np.float32)

    def choose_action(observation):
        observation *= 0
        output[:] += 1
        return output

    log = gym.collect(env, 9, choose_action)
    assert log.observations.all() and len(set(log.actions.ravel())) >= 3
    np.testing.assert_array_equal(log.actions, log.next_observations)


def test_collecting_is_seeded():
    first, repeat, other = (gym.collect("Pendulum-v1", 30, seed=s) for s in (1, np.int64(1), 2))
    np.testing.assert_array_equal(first.next_observations, repeat.next_observations)
    assert first.actions.shape == (30, 1) and not np.allclose(first.actions, other.actions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gym.collect("Pendulum-v1", 5, seed=-1), "seed: found -1"),
        (lambda: gym.collect("Pendulum-v1", 0), "steps: found 0"),
        (lambda: gym.collect("Pendulum-v1", 10**8), "steps: .* the limit is"),
        (lambda: gym.collect("Pendulum-v1", 5, 3), "policy: found a int"),
        (lambda: gym.collect(3, 5), "env: found a int"),
        (lambda: gym.mean_return("Pendulum-v1", episodes=0), "episodes: found 0"),
        (lambda: gym.mean_return(SyncVectorEnv([CounterEnv])), "found a SyncVectorEnv"),
        (lambda: gym.collect(EchoEnv(Dict(a=Discrete(2))), 5, lambda _: {"b": 0}), "policy: "),
        (lambda: gym.collect(EchoEnv(Dict(a=Discrete(2))), 5, lambda _: [0, 1]), "expected 1 "),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_mean_return_takes_floats_and_stateful_policies():
    assert gym.mean_return(CounterEnv(), lambda _: 6.0, episodes=4) == 18
    for state in (None, np.zeros(3)):
        assert gym.mean_return(CounterEnv(), lambda _, state=state: (np.array(5), state)) == 15


@pytest.mark.parametrize("action", [0, 5.5, [5, 5]])
def test_an_action_outside_a_discrete_space_is_rejected(action):
    with pytest.raises(ValueError, match="expected one of Discrete"):
        gym.mean_return(CounterEnv(), lambda _: action)


def test_a_translated_environment_has_the_sources_observations():
    env = gym.Translated(CounterEnv(), Translator(ColumnMap([0, 0], [10, -1], [0, 0], (1,), (2,))))
    env.reset()
    assert env.action_space == CounterEnv.action_space
    np.testing.assert_array_equal(env.step(5)[0], np.float32([10, -1]), strict=True)


@pytest.mark.filterwarnings("ignore::UserWarning")  # the environment is wrapped, and unbounded
def test_a_translated_environment_passes_checks_pickles_and_is_remade_from_its_spec():
    translator = Translator(
        ColumnMap([2, 0], [2, -1], [0, 1], (3,), (2,)),
        action_map=ColumnMap([0], [-0.5], [0], (1,), (1,)),
    )
    env = gym.Translated(gymnasium.make("Pendulum-v1"), translator)
    check_env(env, skip_render_check=True)
    expected = gym.collect(env, 5).next_observations
    for copy in (pickle.loads(pickle.dumps(env)), gymnasium.make(env.spec)):
        assert copy.action_space == Box(-1, 1, (1,))
        np.testing.assert_array_equal(gym.collect(copy, 5).next_observations, expected)


@pytest.mark.filterwarnings("ignore::UserWarning")  # the environment is wrapped, and unbounded
def test_a_translated_environment_keeps_and_resets_its_memory():
    # The source observes the angular velocity, and the last action.
    base = ColumnMap([2, 0], [1, 0], [0, 0], (3,), (2,))
    last_action = PastColumns([1], [2], [1], [1], [0], [False], [0])
    translator = Translator(
        StatefulMap(base, None, last_action, fit_action_encoder(np.array([[-0.9], [0.9]]))),
        action_map=ColumnMap([0], [-0.5], [0], (1,), (1,)),
    )
    env = gym.Translated(gymnasium.make("Pendulum-v1", max_episode_steps=4), translator)
    check_env(env, skip_render_check=True)
    log = gym.collect(env, 12)
    last_actions = np.roll(log.actions[:, 0].clip(-0.9, 0.9), 1) * ~log.is_initial
    np.testing.assert_allclose(log.observations[:, 1], last_actions)

    # A controller in the plain environment visits the same states.
    def policy(observation):
        return [0.5 - observation[0] - observation[1]]

    controller = translator.make_controller(policy)
    assert gym.mean_return(env.env, controller, 3) == pytest.approx(gym.mean_return(env, policy, 3))


def test_a_translated_environment_is_pickled_with_its_memory():
    case = make_stateful_case(0)
    env = gym.Translated(ReplayEnv(case.observations), case.translator)
    actual = [env.reset()[0]]
    for action in case.actions[:9]:
        env = pickle.loads(pickle.dumps(env))
        actual.append(env.step(action)[0])
    expected = case._replace(is_first=np.zeros_like(case.is_first)).translate_rows()
    np.testing.assert_allclose(actual, expected[:10], atol=2e-5)


def test_large_offsets_do_not_destroy_a_reading():
    target_env = EchoEnv(Box(0, 2e9, (1,), np.float64))
    reading = 1e9 + 0.25
    centering = Translator(ColumnMap([0], [1], [-1e9], (1,), (1,)))
    assert gym.Translated(target_env, centering).step([reading])[0].tolist() == [0.25]
    assert gym.Translated(target_env, IDENTITY, np.float64).step([reading])[0].tolist() == [reading]


@pytest.mark.parametrize("kind", [Box, Dict])
def test_actions_are_translated_and_clipped(kind):
    # source = (2 * right + 1, -left), with left in [0, 1] and right in [-2, 2]
    translator = replace(
        IDENTITY,
        observation_map=ColumnMap([0, 1], [1, 1], [0, 0], (2,), (2,)),
        names=("left", "right"),
        action_map=ColumnMap([1, 0], [2, -1], [1, 0], (2,), (2,)),
        action_names=("left", "right"),
    )
    if kind is Box:
        space = Box(np.float32([0, -2]), np.float32([1, 2]))
    else:
        space = Dict([("right", Box(-2, 2, ())), ("left", Box(0, 1, ()))])
    env = gym.Translated(EchoEnv(space), translator)
    assert env.action_space == Box(np.float32([-3, -1]), np.float32([5, 0]))
    assert env.step([2, -0.25])[0].tolist() == [0.25, 0.5]
    assert env.step([99, 99])[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (Discrete(2), "needs Box actions"),
        (Box(0, 1, (2,)), "found 2 action columns"),
        (Dict(other=Box(0, 1, ())), r"found the actions \['other'\]"),
    ],
)
def test_an_action_map_must_fit_the_action_space(space, message):
    translator = replace(IDENTITY, action_map=IDENTITY.observation_map, action_names=("torque",))
    with pytest.raises(ValueError, match=message):
        gym.Translated(EchoEnv(space), translator)


def test_the_digit_environment():
    env = gymnasium.make("DigitRotation-v0").unwrapped
    check_env(env)
    assert gym.mean_return(env, lambda _: digits.OPTIMAL_ACTIONS[env.labels[env.image_index]]) == 1
    assert gym.mean_return(env, episodes=200) < 0.5
    log = gym.collect(env, 9)
    for index, action in enumerate(log.actions):
        expected = np.rot90(log.observations[index], action - 1)
        np.testing.assert_array_equal(log.next_observations[index], expected)
