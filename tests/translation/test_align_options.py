"""The selection of a map's family, and the options of `align`, on a two-joint arm."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dynaae_np as dynaae
from dynaae_np.alignment.settings import AlignmentSettings, Thresholds
from dynaae_np.mappings import ColumnMap
from dynaae_np.translation.map_conversion import get_map_type
from synthetic_systems import (
    SENSOR_GAINS,
    SENSOR_ORDER,
    ArmPhysics,
    align_without_raising,
    compute_arm_errors,
    get_arrays,
    get_codes,
    make_skewed_system,
    observe_linear_mixture,
    observe_scaled_permutation,
    observe_state,
    simulate_arm,
    transform_actions,
)

TARGET_ROW_COUNT = 2000
SOURCE = simulate_arm(100)
TARGET = simulate_arm(101, observe_scaled_permutation, row_count=TARGET_ROW_COUNT)
ACTION_MATRIX = np.array([[0, -2], [0.5, 0]])
ACTION_OFFSET = np.array([0.2, 0])
REWIRED_TARGET = transform_actions(TARGET, ACTION_MATRIX, ACTION_OFFSET)
SYMMETRIC_PHYSICS = ArmPhysics(gravity_asymmetry=0)


def observe_signed_permutation(inputs):
    return inputs.state[:, SENSOR_ORDER] * np.sign(SENSOR_GAINS)


def observe_saturating_mixture(inputs):
    mixing = np.random.default_rng(0).standard_normal((4, 12))
    return np.tanh(inputs.state @ mixing)


OBSERVATION_FUNCTIONS = {
    "identity": observe_state,
    "signed_permutation": observe_signed_permutation,
    "scaled_permutation": observe_scaled_permutation,
    "linear": observe_linear_mixture,
}


def align_to_source(target=TARGET, **options):
    return align_without_raising(SOURCE, target, **options)


@cache
def get_translator(map_type):
    """Return the translator that `align` selects for a target whose true map has `map_type`."""
    return align_to_source(
        simulate_arm(101, OBSERVATION_FUNCTIONS[map_type], row_count=TARGET_ROW_COUNT)
    )


def get_term_names(rows):
    return [[name for name, _, _ in row["terms"]] for row in rows]


# The family of the map.


@pytest.mark.parametrize("map_type", OBSERVATION_FUNCTIONS)
def test_simplest_family_is_selected(map_type):
    translator = get_translator(map_type)
    assert translator.report.verdict.endswith(f"Aligned: map_type={map_type}.")
    assert get_map_type(translator.observation_map) == map_type
    assert translator.report.diagnoses == [] and translator.action_map is None
    tolerance = 1e-9 if map_type in ("identity", "signed_permutation") else 0.02
    assert compute_arm_errors(translator, OBSERVATION_FUNCTIONS[map_type]).max() < tolerance


@pytest.mark.parametrize("map_type", ["scaled_permutation", "linear"])
def test_reported_errors_cover_true_errors(map_type):
    translator = get_translator(map_type)
    errors = compute_arm_errors(translator, OBSERVATION_FUNCTIONS[map_type])
    errors /= SOURCE.observations.std(axis=0)
    reported = np.array([row["error"] for row in translator.report.sensors])
    assert np.all(errors < 3 * reported)
    assert np.median(reported) < 3 * np.median(errors) + 0.01
    assert all(row["is_assignment_certain"] for row in translator.report.sensors)


@pytest.mark.parametrize(
    ("map_type", "true_type", "is_aligned"),
    [
        ("linear", "scaled_permutation", True),
        pytest.param("nonlinear", "scaled_permutation", True, marks=pytest.mark.slow),
        ("signed_permutation", "signed_permutation", True),
        ("signed_permutation", "scaled_permutation", False),
        pytest.param("scaled_permutation", "linear", False, marks=pytest.mark.slow),
    ],
)
def test_map_type_restricts_the_family(map_type, true_type, is_aligned):
    target = simulate_arm(101, OBSERVATION_FUNCTIONS[true_type], row_count=TARGET_ROW_COUNT)
    translator = align_to_source(target, map_type=map_type)
    assert get_map_type(translator.observation_map) == map_type
    assert translator.report.aligned is is_aligned


def test_identity_needs_a_counterpart_of_the_sources_sensors():
    target = simulate_arm(101, lambda inputs: inputs.state[:, 1:], row_count=500)
    with pytest.raises(ValueError, match="map_type=identity: needs the same names"):
        align_to_source(target, map_type="identity")


# Known columns, and actuators.


def test_known_gain_is_kept_exactly_and_features_does_not_reduce_a_vector():
    known_columns = {"observation[0]": ("observation[1]", -1 / 3)}
    translator = align_to_source(known_columns=known_columns, config=dynaae.Config(features=3))
    assert translator.report.aligned
    assert translator.get_affine_map()[0][1, 0] == pytest.approx(-1 / 3, rel=1e-5)


@pytest.mark.parametrize(
    ("map_type", "entry", "is_correct"),
    [
        pytest.param("auto", ("observation[1]", 1 / 3), False, marks=pytest.mark.slow),
        ("linear", "observation[1]", True),
        ("linear", "observation[3]", False),
        ("linear", ("observation[1]", 1 / 3), False),
    ],
    ids=["wrong sign", "linear, correct", "linear, wrong column", "linear, wrong sign"],
)
def test_only_a_correct_known_column_is_aligned(map_type, entry, is_correct):
    translator = align_to_source(map_type=map_type, known_columns={"observation[0]": entry})
    assert translator.report.aligned is is_correct
    if is_correct:
        assert get_term_names(translator.report.sensors)[0] == ["new[1]"]


def test_map_actions_recovers_order_signs_gains_and_offsets():
    translator = align_to_source(REWIRED_TARGET, map_actions=True)
    assert translator.report.aligned
    assert compute_arm_errors(translator, observe_scaled_permutation).max() < 0.02
    assert_allclose(translator.translate_action(TARGET.actions), REWIRED_TARGET.actions, atol=0.04)
    assert get_term_names(translator.report.actuators) == [["action[1]"], ["action[0]"]]


def test_actuators_with_other_gains_alone_get_no_offsets():
    translator = align_to_source(transform_actions(TARGET, np.diag([0.5, 2])), map_actions=True)
    assert_allclose(translator.action_map.gains, [2, 0.5], rtol=0.03)
    assert_allclose(translator.action_map.offsets, 0, atol=1e-6)


def test_known_columns_use_the_logs_names_for_sensors_and_actuators():
    source = dynaae.Transitions(*get_arrays(SOURCE), ["q1", "q2", "v1", "v2"], ["hip", "knee"])
    target = dynaae.Transitions(*get_arrays(REWIRED_TARGET), list("abcd"), ["m1", "m2"])
    known_columns = {"q1": "b", "hip": ("m2", -0.5)}
    translator = align_without_raising(
        source, target, map_actions=True, known_columns=known_columns
    )
    assert translator.report.aligned
    assert get_term_names(translator.report.sensors) == [["b"], ["d"], ["a"], ["c"]]
    assert translator.action_map.gains[0] == pytest.approx(-0.5, rel=1e-5)
    assert_allclose(translator.translate_action({"knee": 1, "hip": 0.5}), [0.7, -1], atol=0.04)


# Initial maps, several logs, and policies.


@pytest.mark.parametrize(
    "map_type", ["scaled_permutation", pytest.param("linear", marks=pytest.mark.slow)]
)
def test_initial_map_is_refitted_to_a_drifted_target(map_type):
    def observe(inputs):
        readings = OBSERVATION_FUNCTIONS[map_type](inputs)
        return readings * np.r_[1.2, np.ones(readings.shape[1] - 1)]

    initial = get_translator(map_type)
    translator = align_to_source(
        simulate_arm(103, observe, row_count=TARGET_ROW_COUNT), initial=initial
    )
    assert translator.report.aligned and get_map_type(translator.observation_map) == map_type
    assert compute_arm_errors(translator, observe).max() < 0.02
    assert compute_arm_errors(initial, observe).max() > 0.04


def test_wrong_initial_map_is_replaced():
    def observe(inputs):
        return inputs.state[:, ::-1]

    translator = align_to_source(
        simulate_arm(103, observe, row_count=TARGET_ROW_COUNT), initial=get_translator("identity")
    )
    assert translator.report.aligned and compute_arm_errors(translator, observe).max() < 0.02


def test_target_logs_are_pooled_and_matched_by_name():
    first = dynaae.Transitions(*get_arrays(TARGET.take(slice(1000))), list("abcd"))
    second = dynaae.Transitions(*get_arrays(TARGET.take(slice(1000, None))), list("abcd"))
    translator = align_to_source([first, second.reorder_sensors(tuple("dcba"))])
    assert translator.report.aligned and translator.names == tuple("abcd")
    assert translator.report.measures["validation_row_count"] > 1000 // 5
    assert compute_arm_errors(translator, observe_scaled_permutation).max() < 0.02


@pytest.mark.parametrize(("noise_std", "is_sensitive"), [(0, True), (0.1, False), (0.1, True)])
def test_policy_decides_which_errors_matter(noise_std, is_sensitive, rng):
    frequency = 3000 if is_sensitive else 1

    def policy(observation):
        assert observation.shape == (4,) and observation.dtype == SOURCE.observations.dtype
        return rng.normal(np.sin(frequency * observation[:2]), noise_std)

    report = align_to_source(policy=policy).report
    assert report.aligned is not is_sensitive
    assert get_codes(report) == (["imprecise"] if is_sensitive else [])


@pytest.mark.slow
def test_policy_bias_omits_sensor_noise_and_rejects_a_linear_map():
    def observe(inputs):
        readings = observe_linear_mixture(inputs)
        return readings + inputs.rng.normal(0, 0.01, readings.shape)

    settings = AlignmentSettings(thresholds=Thresholds(max_policy_bias=1e-4))
    report = align_to_source(simulate_arm(101, observe), settings=settings).report
    assert report.measures["policy_bias"] < report.measures["policy_error"] < 0.18
    assert get_codes(report) == ["imprecise"]
    assert report.diagnoses[0]["message"].startswith("policy_bias=")


# Invalid options.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map_type": "affine"}, "map_type: found 'affine'"),
        ({"initial": "translator.npz"}, "initial: found a str"),
        ({"policy": 3}, "policy: found a int"),
        ({"policy": lambda _: np.zeros(3)}, r"policy: .*\(3,\)"),
        ({"policy": lambda _: np.full(2, np.nan)}, "policy: "),
        ({"known_columns": ["observation[0]"]}, "known_columns: found a list"),
        ({"known_columns": {"hip": "observation[0]"}}, "found the key 'hip'"),
        ({"known_columns": {"action[0]": "action[1]"}}, "needs map_actions"),
        ({"known_columns": {"observation[0]": "observation[4]"}}, r"found 'observation\[4\]'"),
        ({"known_columns": {"observation[0]": "action[0]"}}, r"found 'action\[0\]'"),
        ({"known_columns": {"observation[0]": 1}}, "expected a target column's name"),
        ({"known_columns": {"observation[0]": ("observation[1]", 0)}}, "gain other than 0"),
        ({"known_columns": {"observation[0]": ("observation[1]", np.nan)}}, "gain other than 0"),
        ({"known_columns": {"observation[0]": ("observation[1]", "2")}}, "gain other than 0"),
        (
            {
                "known_columns": dict.fromkeys(
                    ["observation[0]", "observation[1]"], "observation[2]"
                )
            },
            "more than once",
        ),
    ],
)
def test_invalid_option_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        align_to_source(**options)


def test_known_column_cannot_be_constant_in_one_domain_only():
    target = simulate_arm(101, lambda inputs: inputs.state * [0, 1, 1, 1], row_count=200)
    with pytest.raises(ValueError, match="only one varies"):
        align_to_source(target, known_columns={"observation[0]": "observation[0]"})


def test_initial_action_map_needs_map_actions():
    action_map = ColumnMap([1, 0], [1, 1], [0, 0], (2,), (2,))
    initial = replace(get_translator("identity"), action_map=action_map)
    with pytest.raises(ValueError, match="initial: .* pass map_actions"):
        align_to_source(initial=initial)


def test_discrete_actions_cannot_be_mapped():
    log, _ = make_skewed_system(0, count=200)
    with pytest.raises(ValueError, match="map_actions: found discrete"):
        dynaae.align(log, log, map_actions=True)


# Other sources.


def test_saturating_sensors_select_a_nonlinear_map():
    translator = align_to_source(simulate_arm(101, observe_saturating_mixture))
    assert translator.report.verdict.endswith("Aligned: map_type=nonlinear.")
    assert compute_arm_errors(translator, observe_saturating_mixture).max() < 0.1


def test_symmetry_is_ambiguous_until_known_columns_settle_it():
    source = simulate_arm(100, physics=SYMMETRIC_PHYSICS)
    target = simulate_arm(101, observe_signed_permutation, physics=SYMMETRIC_PHYSICS)
    report = align_without_raising(source, target, map_actions=True).report
    assert not report.aligned and get_codes(report) == ["ambiguous"]
    uncertain = [row["name"] for row in report.actuators if not row["is_assignment_certain"]]
    assert uncertain == ["action[0]", "action[1]"]
    advice = report.diagnoses[0]["message"]
    assert "2 of known_columns, each with its sign" in advice
    assert all(name in advice for name in uncertain)

    # Each joint has its own symmetry, which the sign of its sensor or of its actuator settles.
    known_columns = {"observation[0]": ("observation[1]", -1), "action[1]": ("action[1]", 1)}
    translator = align_without_raising(
        source, target, map_actions=True, known_columns=known_columns
    )
    assert translator.report.aligned
    assert compute_arm_errors(translator, observe_signed_permutation).max() < 0.02
    assert_array_equal(translator.action_map.indices, [0, 1])
    assert_allclose(translator.action_map.gains, 1, atol=0.02)


@pytest.mark.parametrize("is_sensitive", [False, True])
def test_discrete_policy_may_return_an_action_and_a_state(is_sensitive):
    frequency = 3000 if is_sensitive else 1

    def policy(observation):
        return 90 * int(np.sign(np.sin(frequency * (observation[0] - 0.7)))), None

    source, _ = make_skewed_system(0)
    target, _ = make_skewed_system(1, lambda states: 10 * states[:, ::-1] + 3)
    report = align_without_raising(source, target, policy=policy).report
    assert get_codes(report) == (["imprecise"] if is_sensitive else [])


def test_mirror_image_with_better_statistics_is_ambiguous():
    """Both logs have torques of zero mean, which are skewed to opposite sides."""
    logs = []
    for seed, sign in ((100, 1), (101, -1)):
        rng = np.random.default_rng(seed)
        actions = sign * (rng.exponential(0.5, (100, 40, 1)) - 0.5)
        states = [rng.uniform(-0.2, 0.2, (40, 2))]
        for action in actions:
            angle, velocity = states[-1].T
            velocity = velocity + 0.1 * (action[:, 0] - 2 * np.sin(angle) - 0.5 * velocity)
            states.append(np.column_stack([angle + 0.1 * velocity, velocity]))
        episodes = zip(np.stack(states, axis=1), actions.swapaxes(0, 1), strict=True)
        logs.append(dynaae.Transitions.from_episodes(episodes))
    source, target = logs
    report = align_without_raising(
        source, transform_actions(target, [[-1]]), map_actions=True
    ).report
    assert "ambiguous" in get_codes(report)
