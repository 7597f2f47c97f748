"""Parquet files, LeRobot datasets and tables in memory."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from dynaae_np import Transitions, Translator
from dynaae_np.logs import select_columns_by_name

STATES = np.arange(48, dtype=np.float32).reshape(24, 2)
EPISODES, FRAMES = np.divmod(np.arange(24), 8)
VIDEO_FEATURE = {"observation.images.top": {"dtype": "video", "shape": [48, 64, 3]}}


def write_lerobot_dataset(directory, features):
    """Write one file for each episode, as format 2 does."""
    columns = {key: list(STATES) for key in features if features[key]["dtype"] == "float32"}
    columns |= {"episode_index": EPISODES, "frame_index": FRAMES, "next.done": FRAMES > 5}
    (directory / "data/chunk-000").mkdir(parents=True)
    (directory / "meta").mkdir()
    features = features | {"next.done": {"dtype": "bool"}}
    (directory / "meta/info.json").write_text(json.dumps({"features": features}))
    for episode in range(3):
        path = directory / f"data/chunk-000/episode_{episode:06d}.parquet"
        pyarrow.parquet.write_table(pyarrow.table(columns).slice(8 * episode, 8), path)


@pytest.mark.parametrize(
    ("names", "expected_names"),
    [
        (["time", "elbow.pos"], ("time", "elbow.pos")),
        ([["a", "b"]], ("a", "b")),
        ({"motors": ["a", "b"]}, ("a", "b")),
        ({"b": 1, "a": 0}, ("a", "b")),
        (None, ("observation.state[0]", "observation.state[1]")),
        (["gripper", "gripper"], ("observation.state[0]", "observation.state[1]")),
    ],
)
def test_lerobot_names_come_from_info_json(tmp_path, caplog, names, expected_names):
    feature = {"dtype": "float32", "names": names}
    write_lerobot_dataset(
        tmp_path, {"observation.state": feature, "action": feature} | VIDEO_FEATURE
    )
    log = Transitions.load(tmp_path)
    assert log.names == expected_names
    np.testing.assert_array_equal(log.observations, STATES[FRAMES < 7], strict=True)
    np.testing.assert_array_equal(log.next_observations, STATES[FRAMES > 0])
    assert "video and image features are not read: ['observation.images.top']" in caplog.text


def test_lerobot_features_that_share_names(tmp_path):
    keys = ["observation.state", "observation.effort", "action"]
    write_lerobot_dataset(tmp_path, dict.fromkeys(keys, {"dtype": "float32", "names": ["a", "b"]}))
    assert Transitions.load(tmp_path).names[1:3] == ("observation.state.b", "observation.effort.a")
    log = Transitions.load(tmp_path, "b", "observation.effort")
    assert (log.names, log.action_names) == (
        ("observation.effort.a", "observation.effort.b"),
        ("b",),
    )


def test_lerobot_state_layout_reads_only_selected_features(tmp_path):
    features = {key: {"dtype": "float32"} for key in ("state", "actions")}
    # These have no column, so reading either would fail.
    features["observation.depth"] = {"dtype": "uint16", "shape": [480, 640]}
    features["language"] = {"dtype": "string", "shape": [1]}
    write_lerobot_dataset(tmp_path, features)
    log = Transitions.load(tmp_path)
    assert (log.names, log.action_names) == (("state[0]", "state[1]"), ("actions[0]", "actions[1]"))
    assert log.episode_index.tolist() == EPISODES[FRAMES < 7].tolist()


@pytest.mark.parametrize(
    "keys", [["observation.state"], ["observation.state", "observation.effort"]]
)
def test_lerobot_frame_is_read_by_the_names_of_its_dataset(tmp_path, keys):
    feature = {"dtype": "float32", "names": ["a", "b"]}
    write_lerobot_dataset(tmp_path, dict.fromkeys([*keys, "action"], feature))
    names = Transitions.load(tmp_path).names
    frame = {"observation.effort": [3.0, 4], "observation.state": [1.0, 2], "action": [5.0, 6]}
    frame |= {"task": "pick", "boxes": [[1], []]}
    assert select_columns_by_name(frame, names).tolist() == [1, 2, 3, 4][: len(names)]
    with pytest.raises(ValueError, match="is missing"):
        select_columns_by_name(frame, names[:1])


def test_lerobot_sensors_in_another_order_than_a_frame_log_a_warning(tmp_path, caplog):
    caplog.set_level("WARNING", "dynaae_np")  # an earlier command may have lowered it
    feature = {"dtype": "float32", "names": ["a", "b"]}
    write_lerobot_dataset(tmp_path, dict.fromkeys(["observation.state", "action"], feature))
    Transitions.load(tmp_path, sensors="a,b")
    assert not caplog.text
    assert Transitions.load(tmp_path, sensors="b,a").names == ("b", "a")
    assert "not a frame" in caplog.text


def test_lerobot_dataset_of_videos_raises_value_error(tmp_path):
    with pytest.raises(ValueError, match="meta/info.json"):
        Transitions.load(tmp_path)
    write_lerobot_dataset(tmp_path, {"action": {"dtype": "float32"}} | VIDEO_FEATURE)
    with pytest.raises(ValueError, match="video and image features are not read"):
        Transitions.load(tmp_path)


def test_parquet_nested_nullable_and_text_columns(tmp_path):
    lists = STATES.tolist()
    lists[5] = None
    columns = {
        "q": pyarrow.array(lists, pyarrow.list_(pyarrow.float32(), 2)),
        "imu": [{"gyro": [[1.0], [2.0]], "ok": True}] * 24,
        "action": [None, *range(23)],
        "trial": pyarrow.array(np.array(["b", "a", "c"])[EPISODES]).dictionary_encode(),
        "mode": ["auto", None] * 12,
        "image": [b"\xff\xd8"] * 24,
        "spare": [None] * 24,
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "log.parquet", 10)
    log = Transitions.load(tmp_path / "log.parquet")
    assert log.names == ("q[0]", "q[1]", "imu.gyro[0, 0]", "imu.gyro[1, 0]", "imu.ok")
    assert (len(log), log.incomplete_row_count, log.actions.dtype) == (18, 2, np.int64)
    np.testing.assert_array_equal(log.next_observations[:, :2], log.observations[:, :2] + 2)


def test_ragged_list_column_raises_value_error_unless_omitted():
    table = {"x": [1.0, 2, 3], "action": [0, 1, 0], "contacts": [[1.0], [], [2.0, 3.0]]}
    with pytest.raises(ValueError, match="'contacts': found lists of the lengths .* sensors="):
        Transitions.load(table)
    assert len(Transitions.load(table, sensors="x")) == 2


def test_dataframe_index_shows_removed_rows():
    frame = pd.DataFrame({"x": STATES[:, 0], "action": FRAMES}).convert_dtypes().drop([5, 11])
    log = Transitions.load(frame)
    np.testing.assert_array_equal(log.next_observations, log.observations + 2)


@pytest.mark.parametrize(("row_count", "width"), [(10_000_001, 1), (1, 250_001)])
def test_oversized_parquet_is_rejected_from_its_metadata(tmp_path, row_count, width):
    values = pyarrow.array(np.zeros(row_count * width, bool))
    column = values if width == 1 else pyarrow.FixedSizeListArray.from_arrays(values, width)
    pyarrow.parquet.write_table(pyarrow.table({"x": column}), tmp_path / "log.parquet")
    with pytest.raises(ValueError, match="the limit is"):
        Transitions.load(tmp_path / "log.parquet")


@pytest.mark.slow
def test_lerobot_example_recovers_the_sensor_map(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/lerobot_arm.py"))
    assert example["main"](tmp_path) == 0
    translator = Translator.load(tmp_path / "translator.npz")
    states = np.random.default_rng(100).uniform(-0.5, 0.5, (20, 4))
    translated = translator(example["read_target_sensors"](states))
    np.testing.assert_allclose(translated, states, atol=0.05)


def test_unselected_image_column_is_not_read(tmp_path):
    pixels = pyarrow.FixedSizeListArray.from_arrays(np.zeros(3 * 600 * 600, np.uint8), 600)
    depth = pyarrow.FixedSizeListArray.from_arrays(pixels, 600)
    table = pyarrow.table({"x": [1.0, 2, 4], "action": [0, 1, 0], "depth": depth})
    pyarrow.parquet.write_table(table, tmp_path / "log.parquet")
    for source in (table, tmp_path / "log.parquet"):
        assert Transitions.load(source, sensors="x").next_observations.tolist() == [[2], [4]]
