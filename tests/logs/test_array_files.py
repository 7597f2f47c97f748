"""Transitions from arrays, and from .npz files in every layout."""

import io
import pickle
import zipfile

import numpy as np
import pytest

from dynaae_np import Transitions

OBSERVATIONS = np.arange(1.0, 13).reshape(6, 2)
ACTIONS = np.array([0, 1, 2, 0, 1, 2])
DONES = np.array([0, 0, 1, 0, 0, 0])


def save_and_load(tmp_path, **arrays):
    np.savez_compressed(tmp_path / "log.npz", **arrays)
    return Transitions.load(tmp_path / "log.npz")


def assert_rows(log, observations, actions, next_observations):
    np.testing.assert_array_equal(log.observations, observations)
    np.testing.assert_array_equal(log.actions.ravel(), actions)
    np.testing.assert_array_equal(log.next_observations, next_observations)


def test_saved_log_round_trip(tmp_path):
    Transitions(OBSERVATIONS, ACTIONS, -OBSERVATIONS).save(tmp_path / "log.npz")
    assert_rows(Transitions.load(tmp_path / "log.npz"), OBSERVATIONS, ACTIONS, -OBSERVATIONS)


def test_pickled_infos_are_not_read(tmp_path):
    log = save_and_load(
        tmp_path,
        obs=OBSERVATIONS,
        acts=ACTIONS,
        next_obs=-OBSERVATIONS,
        dones=DONES,
        infos=np.array([{}] * 6),
    )
    assert_rows(log, OBSERVATIONS, ACTIONS, -OBSERVATIONS)


@pytest.mark.parametrize("shape", [(6,), (6, 1)])
def test_no_transition_spans_a_flag(tmp_path, shape):
    terminals, timeouts = np.float32(DONES).reshape(shape), np.arange(6).reshape(shape) == 0
    log = save_and_load(
        tmp_path, observations=OBSERVATIONS, actions=ACTIONS, terminals=terminals, timeouts=timeouts
    )
    assert_rows(log, OBSERVATIONS[[1, 3, 4]], ACTIONS[[1, 3, 4]], OBSERVATIONS[[2, 4, 5]])
    assert len(Transitions.load(tmp_path / "log.npz", paired=False)) == 6


def make_counter_trajectories(env_count, length):
    """Return (env_count, length + 1, 2). Sensor 0 counts steps, from 100 * environment."""
    return (np.arange(1.0, length + 2) + 100 * np.arange(env_count)[:, None])[..., None] * [1, -1]


def assert_consecutive_transitions(log, count):
    assert log.observations.shape == (count, 2)
    np.testing.assert_array_equal(log.next_observations[:, 0], log.observations[:, 0] + 1)
    np.testing.assert_array_equal(log.actions[:, 0], log.observations[:, 0] / 8)


@pytest.mark.parametrize("env_count", [1, 3])
@pytest.mark.parametrize("padding_length", [0, 40])
@pytest.mark.parametrize("time_axis", [0, 1])
def test_two_step_axes_are_flattened_in_time_order(tmp_path, env_count, padding_length, time_axis):
    def pad_and_transpose(array):
        padded = np.concatenate(
            [array, np.zeros((env_count, padding_length, *array.shape[2:]))], axis=1
        )
        return padded.swapaxes(1, time_axis)

    trajectories, dones = (
        make_counter_trajectories(env_count, 10),
        pad_and_transpose(np.tile(np.arange(10) == 9, (env_count, 1))),
    )
    arrays = {
        "obs": pad_and_transpose(trajectories[:, :-1]),
        "acts": pad_and_transpose(trajectories[:, :-1, :1] / 8),
        "dones": dones,
    }
    assert_consecutive_transitions(save_and_load(tmp_path, **arrays), 9 * env_count)
    assert_consecutive_transitions(
        save_and_load(tmp_path, **arrays, next_obs=pad_and_transpose(trajectories[:, 1:])),
        10 * env_count,
    )


@pytest.mark.parametrize("time_axis", [0, 1])
def test_episode_padding_is_dropped(tmp_path, time_axis):
    lengths = np.array([[4], [10], [7]])
    trajectories = (
        make_counter_trajectories(3, 9) * (np.arange(10) < lengths)[..., None]
    ).swapaxes(1, time_axis)
    dones = (np.arange(10) == lengths - 1).swapaxes(1, time_axis)
    assert_consecutive_transitions(
        save_and_load(tmp_path, obs=trajectories, acts=trajectories / 8, dones=dones), 18
    )


@pytest.mark.parametrize("time_axis", [0, 1])
def test_two_step_axes_without_flags_raise_value_error(tmp_path, time_axis):
    observations, next_observations = (
        x.swapaxes(1, time_axis)
        for x in (make_counter_trajectories(3, 10)[:, :-1], make_counter_trajectories(3, 10)[:, 1:])
    )
    with pytest.raises(ValueError, match=r"axes \(\d+, \d+, 2\) are \(steps, environments"):
        save_and_load(tmp_path, obs=observations, acts=observations / 8, next_obs=next_observations)


def test_ambiguous_time_axis_raises_value_error(tmp_path, rng):
    noise = rng.random((20, 20, 3))
    with pytest.raises(ValueError, match="cannot infer whether the axes"):
        save_and_load(tmp_path, obs=noise, acts=noise, dones=np.zeros((20, 20)))


@pytest.mark.parametrize("name", ["log.npz", "log", "log.csv", "log.h5"])
@pytest.mark.parametrize("time_axis", [0, 1])
def test_saved_log_keeps_its_axes_under_any_file_name(tmp_path, name, time_axis):
    trajectories = make_counter_trajectories(3, 10)
    observations, next_observations = (
        trajectories[:, :-1].swapaxes(1, time_axis),
        trajectories[:, 1:].swapaxes(1, time_axis),
    )
    Transitions(observations, observations, next_observations).save(tmp_path / name)
    log = Transitions.load(tmp_path / name)
    assert_rows(log, observations, observations.ravel(), next_observations)
    assert log.names is None


def test_agents_channels_and_stacked_frames_keep_their_axis(tmp_path, rng):
    agents, images, is_last = rng.random((50, 3, 5)), rng.random((50, 1, 8, 8)), np.zeros((50, 1))
    log = save_and_load(tmp_path, obs=agents, acts=agents[..., :2], next_obs=-agents)
    assert log.observations.shape == (50, 3, 5)
    assert save_and_load(tmp_path, obs=images, acts=is_last, dones=is_last).observations.shape == (
        49,
        1,
        8,
        8,
    )
    stacks = np.stack([agents[lag : lag + 40, 0] for lag in range(3)], axis=1)
    log = save_and_load(tmp_path, obs=stacks[:-1], acts=stacks[:-1, :, 0], next_obs=stacks[1:])
    assert log.observations.shape == (39, 3, 5)


@pytest.mark.parametrize("flag", ["terminals", "timeouts", "truncated", "terminated", "done"])
def test_reset_is_dropped_and_final_transition_is_kept(tmp_path, flag):
    trajectories, is_last = make_counter_trajectories(3, 10), np.arange(30) % 10 == 9
    rows, next_observations = (
        trajectories[:, :-1].reshape(30, 2),
        trajectories[:, 1:].reshape(30, 2),
    )
    arrays = {"obs": rows, "acts": rows / 8, flag: is_last}
    assert_consecutive_transitions(save_and_load(tmp_path, **arrays), 27)
    assert_consecutive_transitions(
        save_and_load(tmp_path, **arrays, next_obs=np.roll(rows, -1, axis=0)), 27
    )
    assert_consecutive_transitions(
        save_and_load(tmp_path, **arrays, next_obs=next_observations), 30
    )


def test_shuffled_resets_are_detected_by_increment_norm(tmp_path, rng):
    trajectories, order = make_counter_trajectories(20, 10), rng.permutation(200)
    rows, is_last = trajectories[:, :-1].reshape(200, 2), order % 10 == 9
    arrays = {"obs": rows[order], "acts": rows[order] / 8, "dones": is_last}
    assert_consecutive_transitions(
        save_and_load(tmp_path, **arrays, next_obs=np.roll(rows, -1, axis=0)[order]), 180
    )
    assert_consecutive_transitions(
        save_and_load(tmp_path, **arrays, next_obs=trajectories[:, 1:].reshape(200, 2)[order]), 200
    )


@pytest.mark.parametrize("flagged_step", [0, 8])
def test_reset_adjacent_to_its_flag_is_dropped(tmp_path, flagged_step):
    rows = make_counter_trajectories(20, 9).reshape(200, 2)
    log = save_and_load(
        tmp_path, obs=rows, acts=rows / 8, dones=np.arange(200) % 10 == flagged_step
    )
    assert_consecutive_transitions(log, 160)


def test_concatenated_trajectories_raise_value_error(tmp_path):
    trajectories = make_counter_trajectories(3, 10)
    acts = trajectories[:, :-1].reshape(30, 2) / 8
    with pytest.raises(ValueError, match="observations has 33 rows, actions has 30"):
        save_and_load(
            tmp_path,
            obs=trajectories.reshape(33, 2),
            acts=acts,
            indices=[10, 20],
            terminal=[1, 1, 0],
        )


@pytest.mark.parametrize("name", ["buffer.pkl", "buffer.npz"])
def test_pickle_raises_value_error(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps({"obs": OBSERVATIONS}))
    with pytest.raises(ValueError, match="own library.*from_buffer"):
        Transitions.load(tmp_path / name)


def test_equal_widths_are_not_an_environment_axis(tmp_path):
    assert (
        len(
            save_and_load(
                tmp_path,
                obs=OBSERVATIONS,
                acts=OBSERVATIONS / 7,
                next_obs=OBSERVATIONS,
                dones=DONES,
            )
        )
        == 6
    )


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        ((OBSERVATIONS, ACTIONS[1:], OBSERVATIONS), "observations has 6 rows, actions has 5 rows"),
        (
            (OBSERVATIONS, ACTIONS, OBSERVATIONS[:, :1]),
            r"next_observations: .*\(1,\); expected \(2,\)",
        ),
        (
            (np.where(OBSERVATIONS == 4, np.nan, OBSERVATIONS), ACTIONS, OBSERVATIONS),
            r"observations: found NaN or infinity at \[1, 1\]",
        ),
        (
            (OBSERVATIONS, ACTIONS, OBSERVATIONS * np.inf),
            "next_observations: found NaN or infinity",
        ),
        ((OBSERVATIONS, ACTIONS - np.inf, OBSERVATIONS), "actions: found NaN or infinity"),
        (
            (np.where(OBSERVATIONS == 4, 1e39, OBSERVATIONS), ACTIONS, OBSERVATIONS),
            r"beyond float32 at \[1, 1\]",
        ),
        ((OBSERVATIONS[:0], ACTIONS[:0], OBSERVATIONS[:0]), "empty"),
        ((OBSERVATIONS, ["left"] * 6, OBSERVATIONS), "actions: found values of type"),
        ((np.ma.masked_equal(OBSERVATIONS, 4), ACTIONS, OBSERVATIONS), r"masked value at \[1, 1\]"),
        (([[1], [1, 2]], [0, 1], OBSERVATIONS), "different shapes"),
    ],
)
def test_invalid_arrays_raise_value_error(arrays, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Transitions(*arrays)


@pytest.mark.parametrize(
    ("arrays", "expected_message"),
    [
        (
            {"states": OBSERVATIONS, "moves": ACTIONS},
            r"\['states', 'moves'\]; expected observations",
        ),
        ({"obs": OBSERVATIONS, "acts": ACTIONS}, "next_observations"),
        (
            {"obs": OBSERVATIONS.astype(object), "acts": ACTIONS, "next_obs": OBSERVATIONS},
            "pickled",
        ),
        ({"obs": OBSERVATIONS, "acts": ACTIONS, "dones": DONES[1:]}, "equal lengths"),
        ({"obs": OBSERVATIONS, "acts": ACTIONS, "dones": np.ones(6)}, "all 6 rows end an episode"),
    ],
)
def test_invalid_files_raise_value_error(tmp_path, arrays, expected_message):
    with pytest.raises(ValueError, match=f"log.npz: .*{expected_message}"):
        save_and_load(tmp_path, **arrays)


@pytest.mark.parametrize("shape", [(10**8, 2), (10, 600, 600), (10**6, 100, 100)])
def test_oversized_npz_is_rejected_from_its_headers(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive:
        for name, declared in (("obs", shape), ("acts", shape[:1]), ("next_obs", shape)):
            header = io.BytesIO()
            layout = {"descr": "<f4", "fortran_order": False, "shape": declared}
            np.lib.format.write_array_header_1_0(header, layout)
            archive.writestr(f"{name}.npy", header.getvalue())
    with pytest.raises(ValueError, match="the limit is"):
        Transitions.load(tmp_path / "log.npz")


@pytest.mark.parametrize("episode_count", [3, 20])
def test_unmarked_time_limit_is_detected(tmp_path, episode_count):
    # One episode ends early, so that the limit is not a multiple of the row index.
    episodes = list(make_counter_trajectories(episode_count + 1, 29))
    rows = np.concatenate([episodes[0][:7], *episodes[1:]])
    log = save_and_load(tmp_path, obs=rows, acts=rows / 8, terminals=np.arange(len(rows)) == 6)
    assert_consecutive_transitions(log, 6 + 29 * episode_count)


def test_unmarked_time_limit_is_detected_by_returns_to_the_start(tmp_path, rng):
    rows = rng.standard_normal((600, 10))  # steps are as large as resets
    rows[::50] *= 0.05
    log = save_and_load(tmp_path, obs=rows, acts=rows, terminals=np.zeros(600))
    np.testing.assert_array_equal(log.observations, rows[np.arange(600) % 50 < 49])


def test_heavy_tailed_increments_are_no_time_limit(tmp_path, rng):
    rows = np.cumsum(rng.standard_t(2, (5000, 3)), axis=0)
    assert len(save_and_load(tmp_path, obs=rows, acts=rows, terminals=np.zeros(5000))) == 4999


@pytest.mark.parametrize("kind", ["fast system", "rendered images"])
def test_reset_after_its_flag_is_dropped(tmp_path, rng, kind):
    steps = np.arange(600) % 30
    if kind == "fast system":  # steps are as large as resets
        rows = rng.standard_normal((600, 10)) * np.where(steps == 0, 0.05, 1)[:, None]
    else:  # most pixels are constant in every step
        rows = np.uint8(np.abs(np.arange(64) - steps[:, None] - 10) < 8).reshape(600, 8, 8)
    log = save_and_load(tmp_path, obs=rows, acts=steps, dones=steps == 28)
    assert log.actions.tolist() == steps[steps < 28].tolist()


def test_columns_are_selected_beside_two_step_axes(tmp_path):
    rows = make_counter_trajectories(3, 9).swapaxes(0, 1)
    arrays = {"obs/q": rows, "obs/v": -rows, "acts": rows / 8, "dones": np.zeros((10, 3))}
    np.savez(tmp_path / "log.npz", **arrays)
    log = Transitions.load(tmp_path / "log.npz", sensors="q[0],v[1]")
    assert log.names == ("q[0]", "v[1]")
    assert_consecutive_transitions(log, 27)
