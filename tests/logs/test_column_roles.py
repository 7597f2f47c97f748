"""A column's role follows from its name and its values, and rows are paired forwards in time."""

import numpy as np
import pandas as pd
import pytest

from dynaae_np import Transitions

ROWS = np.arange(120)
EPISODES, STEPS = np.divmod(ROWS, 40)
SECONDS = ROWS * 0.02
WAVE = np.sin(ROWS / 5)
JITTER = np.random.default_rng(100).uniform(-1, 1, len(ROWS))
HEATING = 30 - 10 * np.exp(-ROWS / 40)
REVERSED = ROWS[::-1]
SHUFFLED = np.random.default_rng(101).permutation(ROWS)
INTERLEAVED = np.argsort(STEPS, kind="stable")


def load_columns(columns, rows=ROWS, **options):
    """Load a table whose sensor `x` is the original row index."""
    frame = pd.DataFrame({**columns, "x": ROWS * 1.0, "action": JITTER})
    return Transitions.load(frame.iloc[rows].reset_index(drop=True), **options)


def assert_consecutive_transitions(log, expected_count):
    index = log.names.index("x")
    np.testing.assert_array_equal(log.next_observations[:, index], log.observations[:, index] + 1)
    assert len(log) == expected_count


@pytest.mark.parametrize(
    ("names", "values", "expected_role"),
    [
        ("%time|TimeUS|time_boot_ms|Time (s)|sim_time|t|T|tout|rx_time", SECONDS + 9, "clock"),
        ("timestamp|t", SECONDS + 0.003 * JITTER, "clock"),
        ("time|gps_time", ROWS // 10, "clock"),
        ("created|Date", pd.date_range("2026-01-01", periods=120, freq="s"), "clock"),
        ("created", pd.date_range("2026-01-01", periods=120, freq="s").astype(str), "clock"),
        ("field.header.seq|frame_index|Sample #|msg_count|id|k|loopIteration", ROWS, "counter"),
        ("packet_id", ROWS, "counter"),
        ("sample_id|step", STEPS, "counter"),
        ("Episode #|traj_id|EpisodeIndex|run|meta.episode", EPISODES, "episode"),
        ("trial|file", np.array(["b", "a", "c"])[EPISODES], "episode"),
        (
            "next.done|is_terminal|time_outs|reset_buf|TimeLimit.truncated|is_last",
            STEPS == 39,
            "end flag",
        ),
        ("episode_starts|is_first", STEPS == 0, "start flag"),
        ("T|t|index|id|count|run|step_length|terminal_voltage|return_temp", WAVE, "sensor"),
        ("reaction_force|prev_action|mach_number|frame_angle", WAVE, "sensor"),
        ("time_to_collision|steps_left|position", REVERSED, "sensor"),
        ("encoder_count", np.cumsum(np.abs(9 * JITTER).astype(int)), "sensor"),
        ("gear_index|valve_id|run|homing_done", ROWS // 10 % 2, "sensor"),
        ("contact_id|slot_number", SHUFFLED % 4, "sensor"),
        ("lap|segment|stage", EPISODES, "sensor"),
        ("return_current|terminal_current|motor_steps|air_time", WAVE, "sensor"),
        ("action_log_prob|is_success|advantages|episode_return", WAVE, "unused"),
        ("dt|fps|discount", 0.02, "unused"),
        ("reward|next.reward", WAVE, "reward"),
        ("frame_id|mode", np.array(["map", "odom"])[ROWS % 2], "unused"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_role_follows_from_name_and_values(names, values, expected_role):
    for name in names.split("|"):
        assert name in load_columns({name: values}).column_roles.get(expected_role, ())


def test_rising_temperature_is_a_sensor_beside_a_clock():
    assert load_columns({"time": SECONDS, "T": HEATING}).names == ("T", "x")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("T", HEATING),
        ("discount", WAVE),
        ("values", WAVE),
        ("timeout", WAVE),
        ("trial", WAVE),
        ("next_goal", WAVE),
        ("reward_valve", WAVE),
        ("mechanical_advantage", WAVE),
        ("sortie_no", EPISODES),
        ("steps", np.cumsum(1 + SHUFFLED % 20)),
        ("wheel_ticks", 1000 * ROWS + SHUFFLED % 3),
        ("dwell_time", ROWS % 17 * 0.02),
        ("reset_button", ROWS % 50 == 7),
    ],
)
def test_doubtful_column_raises_value_error_until_sensors_are_listed(name, values):
    with pytest.raises(ValueError, match=f"column '{name}' .* sensors="):
        load_columns({name: values})
    assert load_columns({name: values}, sensors=[name, "x"]).names == (name, "x")
    assert load_columns({name: values}, sensors="x").names == ("x",)


def test_glob_selects_neither_clocks_nor_text():
    columns = {"q[0]": WAVE, "q[1]": WAVE, "q_time": SECONDS, "q_mode": "auto", "u[0]": WAVE}
    log = load_columns(columns, actions="u[*]", sensors="x,q*")
    assert (log.names, log.action_names) == (("x", "q[0]", "q[1]"), ("u[0]",))
    with pytest.raises(ValueError, match=r"sensors: no column matches 'z\*'"):
        load_columns(columns, sensors="z*")


@pytest.mark.parametrize(
    ("columns", "rows", "expected_count"),
    [
        ({}, ROWS, 119),
        ({"step": STEPS}, ROWS, 117),
        ({"time": STEPS * 0.1}, ROWS, 117),
        ({"time": SECONDS + EPISODES}, ROWS, 117),
        ({"time": np.cumsum(np.exp(2 * JITTER))}, ROWS, 119),
        ({"time": SECONDS + 0.001 * JITTER}, np.delete(ROWS, 77), 117),
        ({"sim_time": SECONDS, "wall_time": SECONDS + 0.05 * (ROWS > 9) + JITTER / 1e3}, ROWS, 119),
        ({"stamp.sec": ROWS // 10, "stamp.nanosec": ROWS % 10 * 10**8}, np.delete(ROWS, 77), 117),
        ({"time": SECONDS}, ROWS[ROWS % 4 < 3], 60),
        ({"time": SECONDS}, REVERSED, 119),
        ({"time": SECONDS}, SHUFFLED, 119),
        ({"step": STEPS, "done": STEPS == 39}, REVERSED, 117),
        ({"episode": EPISODES, "step": STEPS}, SHUFFLED, 117),
        ({"episode": EPISODES, "step": STEPS}, np.r_[:40, 79:39:-1, 80:120], 117),
        ({"env_id": EPISODES, "step": STEPS}, INTERLEAVED, 117),
        ({"drone_id": EPISODES, "t": STEPS * 0.1}, INTERLEAVED, 117),
        ({"who": np.array(["a", "b", "c"])[EPISODES], "time": STEPS * 0.1}, INTERLEAVED, 117),
    ],
)
def test_only_consecutive_steps_are_paired(columns, rows, expected_count):
    assert_consecutive_transitions(load_columns(columns, rows), expected_count)


@pytest.mark.parametrize(
    ("columns", "rows"),
    [
        ({"t": SECONDS}, REVERSED),
        ({"frame": ROWS}, SHUFFLED),
        ({"step": STEPS}, SHUFFLED),
        ({"episode": EPISODES}, SHUFFLED),
        ({"step": STEPS}, INTERLEAVED),
        ({"time": STEPS * 0.1}, INTERLEAVED),
        ({"time": SECONDS, "step": REVERSED}, REVERSED),
    ],
)
def test_undetermined_row_order_raises_value_error(columns, rows):
    with pytest.raises(ValueError, match=f"column '{next(iter(columns))}'"):
        load_columns(columns, rows, sensors="x")
    assert len(load_columns(columns, rows, sensors="x", paired=False)) == len(rows)


def test_shuffled_rows_with_next_columns_are_all_kept():
    log = load_columns({"t": SECONDS, "step": STEPS, "next_x": ROWS + 1.0}, SHUFFLED)
    assert log.observations.ravel().tolist() == SHUFFLED.tolist()


def simulate_columns():
    """Return six episodes of a slow system of 50 steps each, and each row's step index."""
    rng = np.random.default_rng(100)
    actions = rng.uniform(-1, 1, (6, 50, 2))
    states = rng.uniform(-3, 3, (6, 1, 2)) + 0.05 * (np.cumsum(actions, axis=1) - actions)
    rows = np.concatenate([states, actions], axis=2).reshape(300, 4)
    columns = dict(zip(["x", "y", "action_left", "action_right"], rows.T, strict=True))
    return columns, np.arange(300) % 50


def assert_no_transition_spans_a_reset(log):
    np.testing.assert_allclose(log.next_observations, log.observations + 0.05 * log.actions)
    assert (len(log), log.is_initial.sum()) == (294, 6)


MARKERS = {
    "last": lambda steps: steps == 49,
    "first": lambda steps: steps == 0,
    "label": lambda steps: np.cumsum(steps == 0),
    "counter": lambda steps: steps,
    "text": lambda steps: np.char.add("take ", np.cumsum(steps == 0).astype(str)),
}


@pytest.mark.parametrize(
    ("name", "marker"),
    [("task_done", "last"), ("was_reset", "first"), ("task_ticks", "counter"), ("tag", "text")],
)
def test_resets_prove_the_role_of_a_partial_name(name, marker):
    columns, steps = simulate_columns()
    assert_no_transition_spans_a_reset(Transitions.load(columns | {name: MARKERS[marker](steps)}))


@pytest.mark.parametrize("marker", ["last", "first", "label", "counter"])
def test_unknown_name_that_marks_resets_raises_value_error_until_sensors_are_listed(marker):
    columns, steps = simulate_columns()
    columns["versuch"] = MARKERS[marker](steps)
    with pytest.raises(ValueError, match="column 'versuch' .* sensors="):
        Transitions.load(columns)
    assert_no_transition_spans_a_reset(Transitions.load(columns, sensors="x,y"))


def test_action_name_that_moves_no_sensor_raises_value_error_until_it_is_settled():
    columns, steps = simulate_columns()
    columns |= {"step": steps, "action_cam_tilt": np.sin(np.arange(300) / 9)}
    with pytest.raises(ValueError, match="column 'action_cam_tilt' .* actions="):
        Transitions.load(columns)
    with pytest.raises(ValueError, match="column 'action_cam_tilt' .* sensors="):
        Transitions.load(columns, actions="action_left,action_right")
    assert len(Transitions.load(columns, actions="action*").action_names) == 3
    log = Transitions.load(columns, sensors="x,y,action_cam_tilt")
    assert log.action_names == ("action_left", "action_right")


def test_new_command_is_no_reset():
    columns, steps = simulate_columns()
    is_reached = np.arange(300) % 70 == 20
    goals = np.random.default_rng(101).uniform(-3, 3, (6, 2))[np.cumsum(np.roll(is_reached, 1))]
    columns |= {"step": steps, "reached": is_reached, "goal_x": goals[:, 0], "goal_y": goals[:, 1]}
    assert Transitions.load(columns).names == ("x", "y", "reached", "goal_x", "goal_y")
