"""One log gives the same arrays through every library that may have stored it."""

from types import SimpleNamespace

import gymnasium
import h5py
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Tuple
from minari.data_collector import EpisodeBuffer

from dynaae_np import Transitions, gym

EPISODE_LENGTH, EPISODE_COUNT = 5, 12  # more than ten, which sort in another order as text
IS_LAST = np.arange(EPISODE_LENGTH * EPISODE_COUNT) % EPISODE_LENGTH == EPISODE_LENGTH - 1


def make_pendulum_env():
    return gymnasium.make("Pendulum-v1", max_episode_steps=EPISODE_LENGTH)


@pytest.fixture(scope="module")
def log():
    return gym.collect(make_pendulum_env(), len(IS_LAST))


@pytest.fixture
def episodes(log):
    return [
        (np.vstack([log.observations[rows], log.next_observations[rows[-1]]]), log.actions[rows])
        for rows in np.arange(len(log)).reshape(EPISODE_COUNT, EPISODE_LENGTH)
    ]


def assert_same_transitions(actual, log, rows=slice(None)):
    for name in ("observations", "actions", "next_observations"):
        np.testing.assert_allclose(getattr(actual, name), getattr(log, name)[rows], atol=1e-6)


def test_pandas_table_with_index_and_next_columns(tmp_path, log):
    names = ["cos", "sin", "speed"]
    rows = np.hstack([log.observations, log.actions, log.next_observations])
    frame = pd.DataFrame(rows, columns=[*names, "action", *(f"next_{name}" for name in names)])
    frame.assign(truncated=IS_LAST).to_csv(tmp_path / "log.tsv", sep="\t")
    assert_same_transitions(Transitions.load(tmp_path / "log.tsv"), log)


@pytest.mark.parametrize("with_next", [False, True])
def test_d4rl_file(tmp_path, log, with_next):
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update(observations=log.observations, actions=log.actions, timeouts=IS_LAST)
        file.update({"terminals": IS_LAST & False, "metadata/algorithm": "random"})
        if with_next:
            file["next_observations"] = log.next_observations
    assert_same_transitions(Transitions.load(tmp_path / "log.hdf5"), log, ~IS_LAST | with_next)


ANGLE, SPEED = Box(-1, 1, (2,)), Box(-8, 8, ())
SPACES = {
    None: (Box(-8, 8, (3,)), lambda x: x),
    ("angle[0]", "angle[1]", "speed"): (
        Dict(angle=ANGLE, speed=SPEED),
        lambda x: {"angle": x[:, :2], "speed": x[:, 2]},
    ),
    ("part0[0]", "part0[1]", "part1"): (Tuple([ANGLE, SPEED]), lambda x: (x[:, :2], x[:, 2])),
}


@pytest.mark.filterwarnings("ignore::UserWarning")  # about the dataset's missing description
@pytest.mark.parametrize("names", SPACES)
def test_minari_dataset_and_file(tmp_path, monkeypatch, log, episodes, names):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (space, split), is_last = SPACES[names], IS_LAST[:EPISODE_LENGTH]
    others = {
        "rewards": np.zeros(EPISODE_LENGTH),
        "terminations": is_last & False,
        "truncations": is_last,
    }
    buffers = [EpisodeBuffer(observations=split(x), actions=a, **others) for x, a in episodes]
    spaces = {"observation_space": space, "action_space": make_pendulum_env().action_space}
    dataset = minari.create_dataset_from_buffers("swing-v0", buffers, **spaces)
    file = tmp_path / "swing-v0/data/main_data.hdf5"
    for actual in (Transitions.from_episodes(dataset), Transitions.load(file)):
        assert_same_transitions(actual, log)
        assert actual.names == names


def test_pairs_and_trajectories(log, episodes):
    assert_same_transitions(Transitions.from_episodes(episodes), log)
    assert_same_transitions(
        Transitions.from_episodes(SimpleNamespace(obs=x, acts=a) for x, a in episodes), log
    )


@pytest.mark.parametrize(
    ("episodes", "expected_message"),
    [
        ([], "found none"),
        ([3], "episode 0: expected"),
        ([([1, 2], [0, 1])], "2 observations for 2"),
    ],
)
def test_invalid_episodes_raise_value_error(episodes, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Transitions.from_episodes(episodes)


@pytest.mark.parametrize(
    ("shape", "count"),
    [((10**8, 2), 1), ((10, 600, 600), 1), ((10**6, 1), 11), ((10**5, 10**4), 3)],
)
def test_oversized_hdf5_is_rejected_from_its_headers(tmp_path, shape, count):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for episode in range(count):
            file.create_dataset(f"episode_{episode}/observations", shape, "f4")
            file.create_dataset(f"episode_{episode}/actions", (shape[0] - 1,), "f4")
    with pytest.raises(ValueError, match="the limit is"):
        Transitions.load(tmp_path / "log.h5")


def write_robomimic_file(path, episodes, with_next):
    with h5py.File(path, "w") as file:
        file["mask/train"] = [b"demo_0"]
        for index, (observations, actions) in enumerate(episodes):
            group = file.create_group(f"data/demo_{index}")
            group.update(
                actions=actions,
                dones=np.arange(EPISODE_LENGTH) >= 2,
                states=np.zeros(EPISODE_LENGTH),
            )
            fields = {"obs": observations[:-1], "next_obs": observations[1:]}
            for field, rows in list(fields.items())[: 1 + with_next]:
                group[f"{field}/angle"] = rows[:, :2]
                group[f"{field}/speed"] = rows[:, 2]
                group[f"{field}/camera_image"] = np.zeros((EPISODE_LENGTH, 4, 4, 3), np.uint8)


@pytest.mark.parametrize("with_next", [False, True])
def test_robomimic_ignores_success_flags_and_images(tmp_path, log, episodes, with_next):
    write_robomimic_file(tmp_path / "log.hdf5", episodes, with_next)
    actual = Transitions.load(tmp_path / "log.hdf5")
    assert_same_transitions(actual, log, ~IS_LAST | with_next)
    assert actual.names == ("angle[0]", "angle[1]", "speed")
    selected = Transitions.load(tmp_path / "log.hdf5", sensors="speed,camera_image")
    assert selected.names[:2] == ("speed", "camera_image[0, 0, 0]") and len(selected.names) == 49


def test_hdf5_links_byte_names_and_flag_columns(tmp_path, log):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update({"raw/x": log.observations, "a": log.actions, "timeouts": IS_LAST[:, None]})
        file["observations"] = h5py.SoftLink("/raw/x")
        file["actions"] = file["a"]
        file["raw/root"] = h5py.SoftLink("/")
        file["sensor_names"] = ["cos", "sin", "θ'"]
    actual = Transitions.load(tmp_path / "log.h5")
    assert_same_transitions(actual, log, ~IS_LAST)
    assert actual.names == ("cos", "sin", "θ'")


def test_flag_column_does_not_multiply_the_row_count(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        for key, width in (("observations", 1001), ("actions", 1), ("timeouts", 1)):
            file.create_dataset(key, (10_000, width), "u1")
    assert len(Transitions.load(tmp_path / "log.h5")) == 9999


def test_next_obs_group_beside_observations_group(tmp_path, log):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update({"observations/q": log.observations, "next_obs/q": log.next_observations})
        file["actions"] = log.actions
    assert_same_transitions(Transitions.load(tmp_path / "log.h5"), log)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("noise_level", [1, 256])  # constant frames encode to equal lengths
def test_minari_jpeg_frames_raise_value_error(tmp_path, monkeypatch, rng, noise_level):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    frames = rng.integers(noise_level, size=(4, 32, 32, 3), dtype=np.uint8)
    steps = dict.fromkeys(["rewards", "terminations", "truncations"], np.zeros(3))
    dataset = minari.create_dataset_from_buffers(
        "frames-v0",
        [EpisodeBuffer(observations=frames, actions=np.zeros((3, 1), "f4"), **steps)],
        observation_space=Box(0, 255, (32, 32, 3), np.uint8),
        action_space=Box(-1, 1, (1,)),
    )
    with pytest.raises(ValueError, match="encoded images.*from_episodes"):
        Transitions.load(tmp_path / "frames-v0/data/main_data.hdf5")
    assert Transitions.from_episodes(dataset).observations.shape == (3, 32, 32, 3)


class DictObs:
    """Like imitation's: it has a dtype and items, but is indexed by row."""

    def __init__(self, arrays):
        self.items = arrays.items

    dtype = property(lambda self: {key: array.dtype for key, array in self.items()})


def test_imitation_dict_observations_and_flat_transitions(log, episodes):
    trajectories = [SimpleNamespace(obs=DictObs({"q": x}), acts=a) for x, a in episodes]
    assert_same_transitions(Transitions.from_episodes(trajectories), log)
    fields = dict(
        obs=log.observations, acts=log.actions, next_obs=log.next_observations, dones=IS_LAST
    )
    assert_same_transitions(Transitions.from_episodes(SimpleNamespace(**fields)), log)
    with pytest.raises(ValueError, match="episode 0: found a single step"):
        Transitions.from_episodes([{key: rows[0] for key, rows in fields.items()}])


@pytest.mark.parametrize("prefix", ["", "data/demo_0/"])
def test_hdf5_arrays_are_selected_by_key(tmp_path, log, prefix):
    arrays = {"obs/q": log.observations, "next_obs/q": log.next_observations}
    arrays |= {"actions": log.actions, "actions_abs": log.actions + 1}
    arrays |= {"state": -log.observations, "next_state": -log.next_observations}
    path = tmp_path / "log.h5"
    with h5py.File(path, "w") as file:
        file.update({prefix + key: array for key, array in arrays.items()})
        file.create_dataset(prefix + "obs/depth", (len(log), 600, 600), "u2")
    assert_same_transitions(Transitions.load(path, "actions", "q"), log)
    selected = Transitions.load(path, "actions_abs", "state[2],state[0]")
    np.testing.assert_array_equal(selected.actions, log.actions + 1)
    np.testing.assert_array_equal(selected.next_observations, -log.next_observations[:, [2, 0]])
    with pytest.raises(ValueError, match="actions: no array or column matches 'torque'"):
        Transitions.load(path, "torque", "q")
    with pytest.raises(ValueError, match=r"sensors: no column matches 'q\[7\]'"):
        Transitions.load(path, sensors="q[7]")


def test_saved_columns_are_selected_by_name(tmp_path, log):
    log.replace(names=["cos", "sin", "speed"]).save(tmp_path / "log.npz")
    selected = Transitions.load(tmp_path / "log.npz", sensors="speed,c*")
    assert selected.names == ("speed", "cos")
    np.testing.assert_array_equal(selected.observations, log.observations[:, [2, 0]])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_text_is_not_read(tmp_path, monkeypatch, episodes):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    observations, actions = episodes[0]
    is_last = IS_LAST[:EPISODE_LENGTH]
    buffer = EpisodeBuffer(
        observations={"q": observations, "mission": ["swing"] * len(observations)},
        actions=actions,
        rewards=np.arange(5.0),
        terminations=is_last,
        truncations=is_last & False,
    )
    dataset = minari.create_dataset_from_buffers(
        "text-v0",
        [buffer],
        observation_space=Dict(q=Box(-8, 8, (3,)), mission=gymnasium.spaces.Text(9)),
        action_space=make_pendulum_env().action_space,
    )
    file = tmp_path / "text-v0/data/main_data.hdf5"
    for actual in (Transitions.from_episodes(dataset), Transitions.load(file, sensors="q")):
        np.testing.assert_array_equal(actual.observations, observations[:-1])
        assert (actual.rewards.tolist(), actual.terminated.sum()) == ([0, 1, 2, 3, 4], 1)


def test_episode_keys_keep_their_names_and_their_next_values():
    observations = {"arm/goal": [1.0], "next_arm/goal": [2.0]}
    next_observations = {"next_arm/goal": [4.0], "arm/goal": [3.0]}
    episode = {"obs": observations, "acts": [0], "next_obs": next_observations}
    log = Transitions.from_episodes([episode])
    assert (log.names, log.next_observations.tolist()) == (tuple(observations), [[3, 4]])
