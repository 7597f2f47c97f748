"""Sensors and actions keep their names, and labelled columns are read by name."""

from collections import namedtuple

import numpy as np
import pandas as pd
import pyarrow
import pytest

import dynaae_np as dynaae
from dynaae_np import Transitions
from dynaae_np.logs import (
    fit_action_encoder,
    fit_shared_action_encoder,
    prepare_datasets,
    select_columns_by_name,
)
from synthetic_systems import SHORT_TRAINING_CONFIG, make_mass_spring_system

OBSERVATIONS = np.arange(18.0).reshape(6, 3)
ACTIONS = np.arange(6) % 2
NAMES = ("name", "$x$", "dtype")
FRAME = pd.DataFrame(OBSERVATIONS, columns=NAMES)
REVERSED_FRAME = FRAME[list(NAMES[::-1])]


@pytest.mark.parametrize("prefix", ["", "next_"])
def test_column_names_survive_saving(tmp_path, prefix):
    Transitions(FRAME, pd.Series(ACTIONS), -REVERSED_FRAME.add_prefix(prefix)).save(
        tmp_path / "log.npz"
    )
    log = Transitions.load(tmp_path / "log.npz")
    assert log.names == NAMES and {type(name) for name in log.names} == {str}
    np.testing.assert_array_equal(log.next_observations, -OBSERVATIONS)


def test_series_is_one_unnamed_sensor():
    log = Transitions(FRAME["name"], ACTIONS, FRAME["dtype"])
    assert log.names is None and log.observations.shape == (6,)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (REVERSED_FRAME.assign(reward=1), OBSERVATIONS),
        (REVERSED_FRAME.iloc[2], OBSERVATIONS[2]),
        (REVERSED_FRAME.to_dict("list"), OBSERVATIONS),
        (REVERSED_FRAME.iloc[2].to_dict(), OBSERVATIONS[2]),
    ],
)
def test_labelled_values_are_read_by_name(values, expected):
    np.testing.assert_array_equal(select_columns_by_name(values, NAMES), expected, strict=True)


def test_unlabeled_input_is_unchanged():
    rows = tuple(OBSERVATIONS)
    assert (
        select_columns_by_name(OBSERVATIONS, NAMES) is OBSERVATIONS
        and select_columns_by_name(rows, NAMES) is rows
        and select_columns_by_name(FRAME, None) is FRAME
    )


def test_dict_is_named_by_key_and_index():
    parts = {"arm": {"joints": OBSERVATIONS[:, :2]}, "grip": OBSERVATIONS[:, 2]}
    names = Transitions(parts, ACTIONS, parts).names
    assert names == ("arm.joints[0]", "arm.joints[1]", "grip")
    assert select_columns_by_name({"grip": 3, "arm": {"joints": [1, 2]}}, names).tolist() == [
        1,
        2,
        3,
    ]


def test_reorder_sensors_permutes_columns():
    log = Transitions(REVERSED_FRAME, ACTIONS, -REVERSED_FRAME)
    np.testing.assert_array_equal(log.reorder_sensors(NAMES).next_observations, -OBSERVATIONS)
    assert log.reorder_sensors(NAMES).names == NAMES and log.reorder_sensors(None) is log


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda: select_columns_by_name(FRAME, ["name", "speed"]), "'speed' is missing"),
        (
            lambda: select_columns_by_name(FRAME[["name", "name"]], ["name"]),
            "'name' more than once",
        ),
        (
            lambda: Transitions(OBSERVATIONS, ACTIONS, OBSERVATIONS, ["a", "b"]),
            "names: found 2; expected 3",
        ),
        (
            lambda: Transitions(OBSERVATIONS, ACTIONS, OBSERVATIONS, ["a", "b", "a"]),
            "'a' more than once",
        ),
        (
            lambda: Transitions(FRAME, ACTIONS, FRAME).reorder_sensors(["name", "$x$", "y"]),
            "'y' is missing",
        ),
        (lambda: Transitions(FRAME, ACTIONS, FRAME.add_suffix("2")), "'name' is missing"),
        (
            lambda: Transitions(np.asarray(FRAME.to_records()), ACTIONS, OBSERVATIONS),
            "expected real numbers",
        ),
    ],
)
def test_invalid_names_raise_value_error(call, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        call()


def test_constant_action_column_encodes_to_zero(rng):
    actions = np.c_[rng.random(20_000), np.full(20_000, 0.1)]
    encoded = fit_action_encoder(actions, actions).encode(actions.astype(np.float32))
    assert np.abs(encoded[:, 1]).max() < 1e-6 and encoded[:, 0].std() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("shape", [(), (3,), (2, 2)])
def test_discrete_actions_are_numbered_in_sorted_order(rng, shape):
    actions = rng.integers(-1, 2, (500, *shape))
    values, indices = np.unique(actions, axis=0, return_inverse=True)
    encoder = fit_action_encoder(actions, actions[:5])
    np.testing.assert_array_equal(encoder.values, values)
    np.testing.assert_array_equal(encoder.encode(actions[:9] * 1.0).argmax(1), indices.ravel()[:9])
    with pytest.raises(ValueError, match="7.*not in the source's action set"):
        encoder.encode(np.full((2, *shape), 7))


@pytest.mark.parametrize(
    "rows",
    [
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        pyarrow.table(FRAME),
        pd.DataFrame({"q": list(OBSERVATIONS)}),
        pyarrow.table({"q": OBSERVATIONS.tolist()}),
        pyarrow.table({"q": OBSERVATIONS.tolist()}).to_pandas(types_mapper=pd.ArrowDtype),
        namedtuple("State", "position speed")(OBSERVATIONS[:, :2], OBSERVATIONS[:, 2]),
    ],
)
def test_column_containers_give_the_same_named_arrays(rows):
    log = Transitions(rows, rows, rows)
    np.testing.assert_array_equal(log.observations, OBSERVATIONS)
    np.testing.assert_array_equal(log.actions, OBSERVATIONS)
    assert len(log.names) == 3 and log.action_names == log.names


@pytest.mark.parametrize("dtype", ["Float64", "boolean", "double[pyarrow]"])
def test_missing_value_in_nullable_column_raises_value_error(dtype):
    frame = pd.DataFrame({"x": pd.array([1, None, 0], dtype)})
    with pytest.raises(ValueError, match="NaN|missing"):
        Transitions(frame, [0, 1, 0], frame)


def make_named_log(action_names, **options):
    actions = np.tile(np.arange(len(action_names)), (12, 1))
    return Transitions(np.arange(12), actions, np.arange(12), None, action_names, **options)


@pytest.mark.parametrize(
    ("action_names", "expected_order"),
    [
        (["action_knee", "action_hip"], [1, 0]),
        (["Action.Knee", "Action.Hip"], [1, 0]),
        (["knee", "hip"], [1, 0]),
        (["motor_b", "motor_a"], [0, 1]),
    ],
)
def test_actions_are_matched_by_name_or_else_by_position(action_names, expected_order):
    logs = [make_named_log(["action_hip", "action_knee"]), make_named_log(action_names)]
    joined, _ = prepare_datasets("source", logs)
    assert joined[-1].actions[-len(logs[1])].tolist() == expected_order


@pytest.mark.parametrize("names", [["hip", "ankle"], ["hip"], ["hip", "knee", "ankle"]])
def test_partly_equal_action_names_raise_value_error(names):
    with pytest.raises(ValueError, match=r"\['hip', 'knee'\], which agree only in part with"):
        make_named_log(["hip", "knee"]).reorder_actions(names)


def test_action_names_and_kind_survive_saving(tmp_path):
    make_named_log(["hip", "knee"], discrete_actions=False).save(tmp_path / "log.npz")
    log = Transitions.load(tmp_path / "log.npz")
    assert log.action_names == ("hip", "knee")
    assert not fit_shared_action_encoder([log]).is_discrete
    with pytest.raises(ValueError, match="True in one log and False in another"):
        fit_shared_action_encoder([log, make_named_log(["hip", "knee"], discrete_actions=True)])


def test_train_adapt_and_align_match_actions_by_name():
    def make_log(seed, action_names):
        log, _ = make_mass_spring_system(seed, count=500)
        columns = {"force": log.actions, "lamp": np.sin(log.observations[:, 0])}
        actions = {name: columns[name] for name in action_names}
        return Transitions(log.observations, actions, log.next_observations)

    source = make_log(100, ["force", "lamp"])
    expected = np.tanh(source.observations * [1, -1])
    demonstrations = (source.observations, {"lamp": expected[:, 1], "force": expected[:, 0]})
    agent = dynaae.train(source, demonstrations, config=SHORT_TRAINING_CONFIG)
    assert agent.action_names == ("force", "lamp")
    assert np.abs(agent.act(source.observations) - expected).mean() < 0.1

    target = make_log(101, ["force"])
    for transfer, first_argument in ((dynaae.adapt, agent), (dynaae.align, source)):
        with pytest.raises(ValueError, match="agree only in part"):
            transfer(first_argument, target)
