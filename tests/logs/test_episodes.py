"""Episodes, rewards and terminations stay with their rows."""

import numpy as np
import pytest

from dynaae_np import Transitions

EPISODE_COUNT = 4
EPISODE_LENGTH = 25
EPISODE_INDEX, STEP_INDEX = np.divmod(np.arange(EPISODE_COUNT * EPISODE_LENGTH), EPISODE_LENGTH)


def make_log(rows=slice(None), **options):
    """Return a log whose observation is (episode, step)."""
    observations = np.c_[EPISODE_INDEX, STEP_INDEX][rows].astype(float)
    return Transitions(observations, observations[:, 1] / 10, observations + [0, 1], **options)


def make_full_log():
    terminated = STEP_INDEX == EPISODE_LENGTH - 1
    return make_log(rewards=STEP_INDEX / 2, terminated=terminated, episode_index=EPISODE_INDEX)


def assert_episodes_are_exact(log):
    ordered = log.take(log.get_time_order())
    is_consecutive = (ordered.next_observations[:-1] == ordered.observations[1:]).all(axis=1)
    assert np.array_equal(np.diff(ordered.episode_index) == 0, is_consecutive)
    assert np.array_equal(log.is_initial, log.observations[:, 1] == 0)


@pytest.mark.parametrize(
    "rows",
    [np.arange(100), np.argsort(STEP_INDEX), np.random.default_rng(0).permutation(100)],
    ids=["ordered", "interleaved", "shuffled"],
)
def test_episodes_of_bare_arrays_are_inferred(rows):
    log = make_log(rows)
    assert np.array_equal(log.step_index, STEP_INDEX[rows])
    assert len(set(log.episode_index)) == EPISODE_COUNT
    assert_episodes_are_exact(log)


@pytest.mark.parametrize("seed", range(5))
def test_inference_orders_repeated_and_cyclic_states(seed):
    rng = np.random.default_rng(seed)
    states = np.r_[0, rng.integers(0, 6, 200), 0].astype(np.uint8)
    rows = rng.permutation(201)
    log = Transitions(states[:-1][rows], np.zeros(201), states[1:][rows])
    ordered = log.take(log.get_time_order())
    is_linked = np.diff(ordered.episode_index) == 0
    assert is_linked.mean() > 0.5  # the links are not unique, and each cycle is cut
    assert (ordered.next_observations[:-1] == ordered.observations[1:])[is_linked].all()


def test_inference_does_not_continue_a_terminated_row():
    log = Transitions([0, 1, 2], [0, 0, 0], [1, 2, 3], terminated=[0, 1, 0])
    assert log.episode_index.tolist() == [0, 0, 1]


def test_given_episode_index_is_kept():
    log = Transitions([0, 1, 2, 3], [0] * 4, [1, 2, 3, 4], episode_index=[7, 3, 7, 3])
    assert log.episode_index.tolist() == [7, 3, 7, 3]
    assert log.get_time_order().tolist() == [1, 3, 0, 2]


@pytest.mark.parametrize(
    "rows", [STEP_INDEX % 7 != 0, slice(10, 90, 2), np.random.default_rng(0).permutation(100)[:70]]
)
def test_take_splits_episodes_at_dropped_rows(rows):
    log = make_full_log().take(rows)
    assert_episodes_are_exact(log)
    assert np.array_equal(log.rewards, STEP_INDEX[rows] / 2)


def test_save_keeps_every_array(tmp_path):
    log = make_full_log().take(np.random.default_rng(0).permutation(100)[:70])
    log.save(tmp_path / "log.npz")
    np.testing.assert_equal(vars(Transitions.load(tmp_path / "log.npz")), vars(log))


def test_replace_keeps_the_episode_data():
    log = make_full_log().take(STEP_INDEX != 3)
    changes = {"observations": log.observations + 1, "next_observations": log.observations}
    np.testing.assert_equal(vars(log.replace(**changes)), vars(log) | changes)


def test_concatenate_keeps_episodes_apart():
    log = make_full_log()
    parts = [log.take(index == EPISODE_INDEX).replace(episode_index=[0] * 25) for index in range(4)]
    np.testing.assert_equal(vars(Transitions.concatenate(parts)), vars(log))
    assert Transitions.concatenate([log, make_log()]).rewards is None


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rewards", np.zeros(99)),
        ("rewards", ["high"] * 100),
        ("terminated", np.full(100, 2)),
        ("episode_index", np.full(100, np.nan)),
        ("step_index", STEP_INDEX),
    ],
)
def test_invalid_step_values_raise_value_error(name, values):
    with pytest.raises(ValueError, match=f"^{name}: "):
        make_log(**{name: values})


def make_columns(has_next):
    """Return a table of the log, in which the even episodes terminate and the odd ones time out."""
    is_last = STEP_INDEX == EPISODE_LENGTH - 1
    columns = {"x": EPISODE_INDEX * 1.0, "y": STEP_INDEX * 1.0, "action": STEP_INDEX / 10}
    columns |= {"reward": STEP_INDEX / 2, "done": is_last}
    columns["truncated"] = is_last & (EPISODE_INDEX % 2 == 1)
    return columns | ({"next_x": columns["x"], "next_y": columns["y"] + 1} if has_next else {})


@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize("source", ["table", "npz"])
def test_readers_keep_rewards_terminations_and_episodes(tmp_path, source, has_next):
    columns = make_columns(has_next)
    if source == "npz":
        log = make_log()
        arrays = {"obs": log.observations, "acts": log.actions, "rewards": columns["reward"]}
        arrays |= {"next_obs": log.next_observations} if has_next else {}
        np.savez(
            tmp_path / "log.npz", **arrays, dones=columns["done"], timeouts=columns["truncated"]
        )
    log = Transitions.load(columns if source == "table" else tmp_path / "log.npz")
    assert_episodes_are_exact(log)
    assert np.array_equal(log.rewards, log.observations[:, 1] / 2)
    last_step = EPISODE_LENGTH - (1 if has_next else 2)
    assert log.observations[log.terminated].tolist() == [[0, last_step], [2, last_step]]


@pytest.mark.parametrize("has_next", [False, True])
def test_gaps_and_incomplete_rows_start_no_episode(has_next):
    columns = make_columns(has_next) | {"time": np.arange(100) * 0.1}
    columns["action"][[0, 30, 50]] = np.nan
    log = Transitions.load({name: np.delete(x, [10, 60, 61]) for name, x in columns.items()})
    assert_episodes_are_exact(log)
    assert log.incomplete_row_count == 3


def test_shuffled_table_with_an_incomplete_row_keeps_its_episodes():
    columns = make_columns(has_next=True)
    columns["action"][30] = np.nan
    rows = np.random.default_rng(0).permutation(100)
    assert_episodes_are_exact(Transitions.load({name: x[rows] for name, x in columns.items()}))


def test_done_alone_does_not_say_which_episodes_terminated():
    columns = make_columns(has_next=False)
    del columns["truncated"]
    assert Transitions.load(columns).terminated is None


@pytest.mark.parametrize("rewards", [["high"] * 100, ["1"] * 99 + ["ERR"], [[1.0], []] * 50])
def test_malformed_reward_column_is_not_read(rewards):
    assert Transitions.load(make_columns(False) | {"reward": rewards}).rewards is None


@pytest.mark.parametrize("rewards", [np.zeros(7), np.zeros((100, 3)), np.array([None] * 100)])
def test_malformed_reward_array_is_not_read(tmp_path, rewards):
    log = make_log()
    arrays = {"obs": log.observations, "acts": log.actions, "next_obs": log.next_observations}
    np.savez(tmp_path / "log.npz", **arrays, rewards=rewards)
    assert Transitions.load(tmp_path / "log.npz").rewards is None


def test_episode_index_of_a_file_replaces_flags(tmp_path):
    log = make_log()
    np.savez(
        tmp_path / "log.npz", obs=log.observations, acts=log.actions, episode_index=EPISODE_INDEX
    )
    assert_episodes_are_exact(Transitions.load(tmp_path / "log.npz"))


def test_episodes_in_memory_keep_rewards_and_terminations():
    episode = {"observations": [0.0, 1, 0], "actions": [0, 1], "rewards": [3, 4], "infos": [{}, {}]}
    log = Transitions.from_episodes([episode | {"terminations": [0, end]} for end in (0, 1)])
    assert log.episode_index.tolist() == [0, 0, 1, 1]
    assert log.rewards.tolist() == [3, 4, 3, 4]
    assert log.terminated.tolist() == [False, False, False, True]
