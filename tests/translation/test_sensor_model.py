"""`align` and `validate` with the shipped settings, on an arm that has one thing wrong.

As on a walking robot, the observation also holds the last action, a command and a clock.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dynaae_np as dynaae
from synthetic_systems import (
    ArmPhysics,
    align_without_raising,
    get_codes,
    simulate_arm,
    transform_observations,
)

NAMES = ["q1", "q2", "v1", "v2", "last_hip", "last_knee", "command", "clock"]
ACTION_NAMES = ["hip", "knee"]


def simulate_robot(seed, clock_speed=0.4, row_count=2000, **physics):
    def observe(inputs):
        clock = np.sin(clock_speed * inputs.time_step)
        return np.c_[inputs.state[:, :4], inputs.previous_action, inputs.state[:, 4], clock]

    physics = ArmPhysics(**physics)
    log = simulate_arm(seed, observe, has_goal=True, row_count=row_count, physics=physics)
    return log.replace(names=NAMES, action_names=ACTION_NAMES)


SOURCE = simulate_robot(100, row_count=4000)
TARGET = simulate_robot(101)


def transform_sensors(matrix, offsets=0):
    """Return `TARGET` with its four physical sensors read as `state @ matrix + offsets`."""
    log = transform_observations(TARGET, lambda x: np.c_[x[:, :4] @ matrix + offsets, x[:, 4:]])
    return log.replace(names=NAMES, action_names=ACTION_NAMES)


def align_to_source(target, **options):
    return align_without_raising(SOURCE, target, **options)


def list_changed_columns(rows):
    return [row["name"] for row in rows if row["status"] == "changed"]


def translate_first_episode(translator, log):
    """Return what a policy that acts as in `TARGET` sees through a controller."""
    seen = []

    def replay_action(observation):
        seen.append(observation)
        return TARGET.actions[len(seen) - 1]

    controller = translator.make_controller(replay_action)
    for observation in log.observations[log.episode_index == 0]:
        controller(observation)
    return np.array(seen)


@pytest.fixture(scope="module")
def identity():
    return dynaae.align(SOURCE, TARGET, map_actions=True)


def test_unchanged_robot_is_exactly_the_identity(identity):
    assert not identity.is_stateful
    assert_array_equal(identity(TARGET.observations), TARGET.observations)
    assert_array_equal(identity.translate_action(TARGET.actions), TARGET.actions)
    report = identity.report
    expected_statuses = ["unchanged"] * 4 + ["rebuilt"] * 2 + ["assumed"] * 2
    assert [row["status"] for row in report.sensors] == expected_statuses
    assert report.diagnoses == [] and report.estimated_return is None and report.delay == 0
    assert report.verdict.startswith(
        "The return was not measured; 0 of 8 sensors changed; 0 of 2 actuators changed. Aligned"
    )


def test_one_changed_gain_is_found_and_the_other_sensors_stay_exact():
    translator = align_to_source(transform_sensors(np.diag([1, 1, 1.25, 1])))
    assert translator.report.aligned
    assert list_changed_columns(translator.report.sensors) == ["v1"]
    weights, offsets = translator.get_affine_map()
    assert weights[2, 2] == pytest.approx(0.8, rel=0.02)
    assert np.argwhere(weights != np.eye(8)).tolist() == [[2, 2]] and not offsets.any()


def test_rotated_frame_changes_only_its_two_sensors():
    matrix = np.eye(4)
    matrix[2:, 2:] = [[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]]
    translator = align_to_source(transform_sensors(matrix))
    assert translator.report.aligned and translator.report.diagnoses == []
    assert list_changed_columns(translator.report.sensors) == ["v1", "v2"]
    assert_allclose(translator.get_affine_map()[0][:4, :4], matrix.T, atol=0.02)


def test_known_gain_and_offset_are_kept_exactly():
    target = transform_sensors(np.diag([-50, 1, 1, 1]), offsets=[45, 0, 0, 0])
    translator = align_to_source(target, known_columns={"q1": ("q1", -0.02, 0.9)})
    assert translator.report.aligned
    assert_allclose(translator(target.observations), TARGET.observations, atol=1e-9)


def test_fast_clock_is_a_sensor_fault():
    report = align_to_source(simulate_robot(101, clock_speed=0.6)).report
    assert not report.aligned
    assert [(each["code"], each["column"]) for each in report.diagnoses] == [
        ("sensor_fault", "clock")
    ]


def test_reversed_motor_is_named_and_map_actions_reverses_it():
    target = simulate_robot(101, motor_strength=np.array([3, -3]))
    report = align_to_source(target).report
    assert not report.aligned and list_changed_columns(report.sensors) == []
    assert [(each["code"], each["column"]) for each in report.diagnoses] == [
        ("action_mismatch", "knee")
    ]

    translator = align_to_source(target, map_actions=True)
    assert translator.report.aligned
    assert_array_equal(translator.translate_action([0.5, 0.5]), [0.5, -0.5])
    # The target logs its own last action, but the policy must see the one that it returned.
    flipped = TARGET.observations * [1, 1, 1, 1, 1, -1, 1, 1]
    seen = translate_first_episode(translator, TARGET.replace(observations=flipped))
    assert_allclose(seen, TARGET.observations[TARGET.episode_index == 0], atol=1e-6)


def test_weaker_motor_is_not_blamed_on_the_sensors():
    target = simulate_robot(101, motor_strength=np.array([0.7 * 3, 3]))
    report = align_to_source(target, map_actions=True).report
    assert report.aligned and list_changed_columns(report.sensors) == []
    assert list_changed_columns(report.actuators) == ["hip"]
    assert report.actuators[0]["terms"][0][1] == pytest.approx(0.7, abs=0.02)


def test_validate_rejects_a_sensor_that_fails_in_the_last_quarter(identity):
    log = simulate_robot(102)
    assert identity.validate(SOURCE, log).aligned

    gains = np.ones_like(log.observations)
    gains[3 * len(log) // 4 :, NAMES.index("v2")] = 0
    failed = log.replace(
        observations=gains * log.observations, next_observations=gains * log.next_observations
    )
    report = identity.validate(SOURCE, failed)
    assert not report.aligned and get_codes(report) == ["dynamics_mismatch"]
    assert report.measures["stretch_start"] >= 0.7 and "stretch" in report.verdict
