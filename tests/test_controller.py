"""Stateful maps, and the controller that runs any translator step by step."""

from dataclasses import replace

import numpy as np
import pytest

from dynaae_np import Translator
from dynaae_np.logs import fit_action_encoder
from dynaae_np.mappings import ColumnMap
from dynaae_np.mappings.stateful import PastColumns, StateEstimator, StatefulMap
from stateful_maps import SEEDS, SOURCE_SIZE, make_stateful_case

IDENTITY = ColumnMap.make_identity((2,))


def run_controller(case, convert_observation=np.asarray):
    """Replay the case's actions, and return the policy's inputs and the controller's outputs."""
    inputs, outputs = [], []

    def replay_action(observation):
        inputs.append(observation.copy())
        observation[:] = np.nan
        return case.actions[len(inputs) - 1]

    controller = case.translator.make_controller(replay_action)
    for observation, is_first in zip(case.observations, case.is_first, strict=True):
        if is_first:
            controller.reset()
        outputs.append(controller(convert_observation(observation)))
    return np.array(inputs), np.array(outputs)


@pytest.mark.parametrize("seed", range(4 * len(SEEDS)))
def test_stepping_equals_translating_the_whole_log(seed):
    case = make_stateful_case(seed)
    inputs, outputs = run_controller(case)
    np.testing.assert_allclose(inputs, case.translate_rows(), atol=2e-5, strict=True)
    np.testing.assert_array_equal(outputs, case.translator.translate_action(case.actions))


def test_past_columns_repeat_outputs_and_clipped_actions():
    past_columns = PastColumns([1, 2], [0, 3], [2, 1], [10, 1], [1, 0], [True, False], [0, -7])
    base = ColumnMap([0, 0, 0], [2, 0, 0], [0, 0, 0], (1,), (3,))
    mapping = StatefulMap(base, None, past_columns, fit_action_encoder(np.array([[-0.5], [0.5]])))
    observations = np.arange(1.0, 7)[:, None]
    actions = np.array([0.1, 9, -9, 0.2, 0.3, 0.4])
    actual = mapping.translate_rows(observations, actions, np.arange(6) == 4)
    assert actual.T.tolist() == [
        [2, 4, 6, 8, 10, 12],
        [21, 21, 21, 41, 101, 101],
        [-7, 0.1, 0.5, -0.5, -7, 0.3],
    ]


def test_an_estimator_reads_averages_and_pending_actions():
    encoder = fit_action_encoder(np.array([3, 4]))
    linear = [(np.float32([[1, 0], [0, 0], [0, 1]]), np.zeros(2, np.float32))]
    network = [(np.zeros((3, 2), np.float32), np.float32([0, 1]))]
    estimator = StateEstimator([0], [0, 1], [10, 20], [2, 3], [0.5], 1, encoder, linear, network)
    mapping = StatefulMap(IDENTITY, estimator, None, encoder)
    observations = np.array([[12.0, 99], [16, 99], [10, 99]])
    actual = mapping.translate_rows(observations, np.array([4, 3, 3]), np.arange(3) == 0)
    assert actual.tolist() == [[12, 23], [14, 26], [12, 23]]


def test_a_controller_reads_observations_by_name():
    case = make_stateful_case(0)
    actual, _ = run_controller(case, lambda row: dict(zip("edcba", row[::-1], strict=True)))
    np.testing.assert_array_equal(actual, run_controller(case)[0])


@pytest.mark.parametrize("state", [None, np.zeros(7), (np.zeros(3), np.zeros(3))])
def test_a_policy_may_return_its_state(state):
    swap = ColumnMap([1, 0], [1, 1], [0, 0], (2,), (2,))
    for action_map, expected in ((None, [-1, -2]), (swap, [-2, -1])):
        translator = Translator(IDENTITY, action_map=action_map)
        controller = translator.make_controller(lambda observation: (-observation, state))
        assert not translator.is_stateful and controller([1, 2]).tolist() == expected


def test_a_tuple_of_two_numbers_is_an_action():
    assert Translator(IDENTITY).make_controller(tuple)([1, 2]) == (1, 2)


def test_a_failed_step_leaves_the_memory_unchanged():
    case = make_stateful_case(0)
    actions = iter([case.actions[0], [np.nan, 0], [1.0, 2, 3], case.actions[1]])
    inputs = []
    controller = case.translator.make_controller(lambda row: inputs.append(row) or next(actions))
    controller(case.observations[0])
    with pytest.raises(ValueError, match="action: found NaN"):
        controller(case.observations[5])
    with pytest.raises(ValueError, match="action: found 3 columns; expected 2"):
        controller(case.observations[6])
    with pytest.raises(ValueError, match="one controller for each environment"):
        controller(case.observations)
    controller(case.observations[1])
    expected = case._replace(is_first=np.zeros_like(case.is_first)).translate_rows()[1]
    np.testing.assert_allclose(inputs[-1], expected, atol=1e-5)


def test_an_estimator_rejects_an_unknown_discrete_action():
    translator, observations, _, _ = make_stateful_case(6)
    with pytest.raises(ValueError, match="3 is not in the source's action set"):
        translator.make_controller(lambda _: 3)(observations[0])


def test_a_stateful_translator_names_the_controller():
    translator, observations, _, _ = make_stateful_case(0)
    assert translator.is_stateful
    with pytest.raises(ValueError, match="stateful.*make_controller"):
        translator(observations[0])
    with pytest.raises(ValueError, match="stateful, so it has no affine form"):
        translator.get_affine_map()
    with pytest.raises(ValueError, match="policy: found a str"):
        translator.make_controller("policy.onnx")


@pytest.mark.parametrize(
    ("part", "changes", "message"),
    [
        ("past_columns", {"lags": [1, 0, 1]}, "lags: found 0 to 1"),
        ("past_columns", {"indices": [5, 6, SOURCE_SIZE + 1]}, "indices: found 5 to 9"),
        ("past_columns", {"origins": [0, 1, 5]}, "origins"),
        ("past_columns", {"repeats_first": [True] * 3}, "repeats_first"),
        ("estimator", {"input_indices": [0, 1, -1]}, "input_indices"),
        ("estimator", {"decays": [0, 0.5, 1]}, "decays"),
        ("estimator", {"mean": np.zeros(9), "scale": np.ones(9)}, "mean: found 9 columns"),
    ],
)
def test_an_inconsistent_stateful_map_is_rejected(part, changes, message):
    mapping = make_stateful_case(0).translator.observation_map
    with pytest.raises(ValueError, match=message):
        replace(mapping, **{part: replace(getattr(mapping, part), **changes)})
