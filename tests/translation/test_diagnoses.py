"""Each diagnosis of `align`, on a two-joint arm with one known fault."""

import numpy as np
import pytest

import dynaae_np as dynaae
from synthetic_systems import (
    EPISODE_LENGTH,
    ArmPhysics,
    align_without_raising,
    compute_arm_errors,
    get_arrays,
    get_codes,
    observe_linear_mixture,
    observe_scaled_permutation,
    simulate_arm,
    transform_actions,
    transform_observations,
)

SOURCE = simulate_arm(100)


def simulate_target(observe=observe_scaled_permutation, **physics):
    return simulate_arm(101, observe, row_count=2000, physics=ArmPhysics(**physics))


def align_with_physics(**changes):
    return align_without_raising(SOURCE, simulate_target(**changes))


def get_findings(report):
    return [(each["code"], each["column"]) for each in report.diagnoses]


def replace_first_sensor(read_sensor):
    """Return an observation function: the state reversed, with `read_sensor` as the first angle."""
    return lambda inputs: np.c_[read_sensor(inputs), inputs.state[:, 1:]][:, ::-1]


def test_short_log_is_insufficient_data():
    report = align_without_raising(SOURCE, simulate_arm(101, row_count=150)).report
    assert not report.aligned and get_codes(report) == ["insufficient_data"]


def test_delay_behind_mixed_sensors_is_reported_and_not_compensated():
    target = simulate_target(observe_linear_mixture, action_delay=2)
    translator = align_without_raising(SOURCE, target, map_type="linear")
    report = translator.report
    assert not report.aligned and get_codes(report) == ["action_delay"]
    assert report.delay == 2 and "2 steps later" in report.verdict and not translator.is_stateful


def test_actions_logged_one_row_late_are_a_negative_delay():
    observations, actions, next_observations = get_arrays(simulate_arm(101))
    late_actions = np.roll(actions.reshape(-1, EPISODE_LENGTH, 2), 1, axis=1).reshape(-1, 2)
    target = dynaae.Transitions(observations, late_actions, next_observations)
    report = align_without_raising(SOURCE, target).report
    assert not report.aligned and get_codes(report) == ["action_delay"]
    assert report.measures["action_delay"] == -1 and "1 step earlier" in report.verdict


@pytest.mark.parametrize(
    "wrap_angle", [1.15, pytest.param(0.5, marks=pytest.mark.slow)], ids=["rarely", "often"]
)
def test_sensor_that_wraps_around_is_named(wrap_angle):
    observe = replace_first_sensor(lambda inputs: (inputs.state[:, 0] - wrap_angle) % (2 * np.pi))
    report = align_without_raising(SOURCE, simulate_target(observe)).report
    assert not report.aligned and get_findings(report)[0] == ("sensor_fault", "new[3]")


@pytest.mark.parametrize(
    ("observe", "matrix", "columns"),
    [
        (observe_scaled_permutation, [[0, 1], [1, 0]], ["action[0]", "action[1]"]),
        pytest.param(
            observe_linear_mixture, [[1, 0], [0, -1]], ["action[1]"], marks=pytest.mark.slow
        ),
    ],
    ids=["swapped", "negated"],
)
def test_other_actuators_are_named_and_the_sensors_are_still_correct(observe, matrix, columns):
    translator = align_without_raising(SOURCE, transform_actions(simulate_target(observe), matrix))
    report = translator.report
    assert not report.aligned and get_codes(report) == ["action_mismatch"]
    assert report.diagnoses[0]["column"] in columns
    assert compute_arm_errors(translator, observe).max() < 0.03


def test_weak_motors_are_not_absorbed_into_sensor_gains():
    translator = align_with_physics(motor_strength=0.7 * 3)
    assert not translator.report.aligned and get_codes(translator.report)[0] == "action_mismatch"
    gains = [row["terms"][0][1] for row in translator.report.actuators]
    np.testing.assert_allclose(gains, 0.7, atol=0.03)
    assert compute_arm_errors(translator, observe_scaled_permutation).max() < 0.03


@pytest.mark.slow
def test_other_damping_is_rejected_where_it_leaves_every_gain_uncertain():
    translator = align_with_physics(damping_scale=1.5)
    assert not translator.report.aligned and get_codes(translator.report) == ["dynamics_mismatch"]
    assert translator.observation_map.indices.tolist() == [1, 3, 0, 2]
    assert np.sign(translator.observation_map.gains).tolist() == [-1, 1, 1, 1]


@pytest.mark.xfail(reason="the lag of one sensor is not modelled, and passes for other physics")
def test_lagging_sensor_is_rejected_and_no_actuator_is_blamed():
    target = simulate_target(lambda inputs: np.c_[inputs.state[:, :3], inputs.previous_state[:, 3]])
    report = align_without_raising(SOURCE, target).report
    assert not report.aligned and "action_mismatch" not in get_codes(report)


@pytest.mark.parametrize("noise_std", [0, 1], ids=["constant", "noise"])
def test_broken_angle_sensor_is_named_and_estimated(noise_std):
    observe = replace_first_sensor(lambda x: x.rng.normal(0, noise_std, len(x.state)))
    report = align_without_raising(SOURCE, simulate_target(observe)).report
    assert get_findings(report) == [("sensor_fault", "new[3]")]
    assert report.sensors[0]["status"] == "estimated" and report.unused == ["new[3]"]


def test_control_rate_is_reported_with_its_ratio():
    source = simulate_arm(100, physics=ArmPhysics(motor_strength=1))
    physics = ArmPhysics(motor_strength=1, substep_count=2)
    target = simulate_arm(101, observe_scaled_permutation, physics=physics)
    report = align_without_raising(source, target).report
    assert not report.aligned and get_codes(report) == ["time_step_mismatch"]
    ratio = report.measures["time_step_ratio"]
    assert ratio == pytest.approx(2, rel=0.15) and f"{ratio:.2f} times" in report.verdict


@pytest.mark.parametrize("has_spare_sensor", [False, True])
def test_constant_source_sensor_is_not_determined(has_spare_sensor):
    def observe_with_constant(inputs):
        return np.c_[inputs.state, np.full(len(inputs.state), 7)]

    def observe_with_spare_sensor(inputs):
        return np.c_[inputs.state, np.sin(inputs.time_step / 5)][:, ::-1]

    target = simulate_arm(101, observe_with_spare_sensor) if has_spare_sensor else simulate_arm(101)
    translator = align_without_raising(simulate_arm(100, observe_with_constant), target)
    report = translator.report
    assert [row["error"] is None for row in report.sensors] == [False] * 4 + [True]
    assert np.all(translator(target.observations)[:, 4] == 7)
    assert report.aligned is not has_spare_sensor
    assert get_codes(report) == (["insufficient_coverage"] if has_spare_sensor else [])
    assert ("old[4]" in report.verdict) is has_spare_sensor


def simulate_odometer(seed, initial_distance):
    """Return one recording of a cart: the distance that it has covered, and its speed."""
    actions = np.random.default_rng(seed).uniform(0, 1, (3000, 1))
    states = [np.array([initial_distance, 0.5])]
    for (action,) in actions:
        speed = states[-1][1]
        states.append(states[-1] + 0.1 * np.array([speed, action - 2 * speed**2]))
    return dynaae.Transitions.from_episodes([(np.array(states), actions)])


def test_odometer_with_an_unknown_origin_is_rejected():
    states = simulate_odometer(101, initial_distance=150)
    target = transform_observations(states, lambda values: values[:, ::-1] * [3, 0.5])
    translator = align_without_raising(simulate_odometer(100, initial_distance=0), target)
    differences = translator(target.observations) - states.observations
    errors = np.sqrt(np.mean(differences**2, axis=0)) / states.observations.std(axis=0)
    assert not translator.report.aligned and get_codes(translator.report) == ["imprecise"]
    assert "old[0]" in translator.report.verdict
    assert errors[1] < 0.05
