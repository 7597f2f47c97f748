"""`Translator.validate`: whether a translator, unchanged, fits a new log of a two-joint arm."""

from dataclasses import replace

import numpy as np
import pytest

import dynaae_np as dynaae
from dynaae_np.mappings import ColumnMap
from dynaae_np.translation.runs import translate_log
from synthetic_systems import (
    ArmPhysics,
    align_without_raising,
    get_arrays,
    get_codes,
    observe_scaled_permutation,
    simulate_arm,
    transform_actions,
    transform_observations,
)

SOURCE = simulate_arm(100)
TARGET = simulate_arm(101, observe_scaled_permutation)
NEW_TARGET = simulate_arm(103, observe_scaled_permutation, row_count=2000)
ACTION_MATRIX = np.array([[0, -1], [1, 0]])


@pytest.fixture(scope="module")
def translator():
    return dynaae.align(SOURCE, TARGET)


def validate_on_source(translator, target):
    return translator.validate(SOURCE, target)


def test_new_log_passes_and_the_translator_is_unchanged(translator):
    original_report = translator.report
    expected = translator(NEW_TARGET.observations)
    report = validate_on_source(translator, NEW_TARGET)
    assert report.aligned and report.diagnoses == []
    for row, original_row in zip(report.sensors, original_report.sensors, strict=True):
        assert row["terms"][0][:2] == original_row["terms"][0][:2]
        assert row["error"] >= original_row["error"]
    assert translator.report is original_report
    np.testing.assert_array_equal(translator(NEW_TARGET.observations), expected)


def test_drifted_gain_is_rejected_with_its_error(translator):
    drifted = transform_observations(NEW_TARGET, lambda readings: readings * [1, 1.3, 1, 1])
    report = validate_on_source(translator, drifted)
    assert not report.aligned
    errors = [row["error"] for row in report.sensors]
    assert errors[0] == pytest.approx(0.3 / 1.3, abs=0.05) and max(errors[1:]) < 0.05


def test_swapped_sensors_are_rejected():
    identity = dynaae.Translator(ColumnMap(range(4), np.ones(4), np.zeros(4), (4,), (4,)))
    assert validate_on_source(identity, simulate_arm(103)).aligned
    swapped = simulate_arm(103, lambda inputs: inputs.state[:, [1, 0, 2, 3]])
    assert not validate_on_source(identity, swapped).aligned


def test_new_delay_is_diagnosed(translator):
    target = simulate_arm(103, observe_scaled_permutation, physics=ArmPhysics(action_delay=1))
    report = validate_on_source(translator, target)
    assert not report.aligned and get_codes(report) == ["action_delay"]


def test_action_map_is_applied_to_the_new_log(translator):
    action_map = ColumnMap([1, 0], [-1, 1], [0, 0], (2,), (2,))
    rewired = replace(translator, action_map=action_map)
    assert validate_on_source(rewired, transform_actions(NEW_TARGET, ACTION_MATRIX)).aligned
    assert not validate_on_source(rewired, NEW_TARGET).aligned


def test_named_sensors_are_read_in_any_order(translator):
    log = dynaae.Transitions(*get_arrays(NEW_TARGET), list("abcd")).reorder_sensors(tuple("dcab"))
    assert validate_on_source(replace(translator, names=tuple("abcd")), [log, log]).aligned


def test_translator_that_was_rejected_stays_rejected():
    rejected = align_without_raising(SOURCE, simulate_arm(101, row_count=150))
    report = validate_on_source(rejected, simulate_arm(103))
    assert not report.aligned and report.score < 0.5
    assert get_codes(report) == ["insufficient_data"] and "when it was made" in report.verdict


def test_weakened_motors_are_diagnosed(translator):
    target = simulate_arm(103, observe_scaled_permutation, physics=ArmPhysics(motor_strength=2))
    report = validate_on_source(translator, target)
    assert not report.aligned and get_codes(report)[0] == "action_mismatch"


@pytest.mark.slow
def test_changed_control_rate_is_diagnosed(translator):
    source = simulate_arm(100, physics=ArmPhysics(motor_strength=1))
    physics = ArmPhysics(motor_strength=1, substep_count=2)
    target = simulate_arm(103, observe_scaled_permutation, physics=physics)
    report = translator.validate(source, target)
    assert not report.aligned and get_codes(report) == ["time_step_mismatch"]


@pytest.mark.parametrize("domain", ["source", "target"])
def test_log_of_another_shape_raises_value_error(translator, domain):
    logs = {"source": SOURCE, "target": NEW_TARGET}
    logs[domain] = transform_observations(logs[domain], lambda readings: readings[:, :3])
    with pytest.raises(ValueError, match=rf"{domain}: .*\(3,\); expected \(4,\)"):
        translator.validate(**logs)


def test_shuffled_log_keeps_its_episodes_although_rows_round_by_position(rng):
    class RoundingTranslator:
        action_map = None
        observation_map = None

        def __call__(self, observations):
            return observations + rng.normal(0, 1e-5, observations.shape)

    shuffled = dynaae.Transitions(*get_arrays(SOURCE.take(rng.permutation(len(SOURCE)))))
    translated = translate_log(RoundingTranslator(), shuffled)
    assert translated.is_initial.sum() == SOURCE.is_initial.sum() < len(SOURCE) / 10
