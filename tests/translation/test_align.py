"""`align`, from end to end, on small systems."""

import numpy as np
import pytest

import dynaae_np as dynaae
from dynaae_np.alignment.sensors import fitting
from dynaae_np.alignment.settings import (
    AlignmentSettings,
    MLPSettings,
    Thresholds,
    TrainingSettings,
)
from dynaae_np.translation.map_conversion import get_map_type
from synthetic_systems import (
    align_without_raising,
    compute_arm_errors,
    get_codes,
    make_mass_spring_system,
    observe_linear_mixture,
    simulate_arm,
    transform_observations,
)


def run_alignment(observe=observe_linear_mixture, **arm_options):
    """Return the translator, rejected or not, and the greatest RMS error of any state dimension."""
    sources = [simulate_arm(100, **arm_options | {"is_expert": False})]
    if arm_options.get("is_expert"):
        sources.append(simulate_arm(100, **arm_options))
    target = simulate_arm(101, observe, row_count=2000, **arm_options)
    translator = align_without_raising(sources, target)
    return translator, compute_arm_errors(translator, observe, **arm_options).max()


def test_report_lists_permutation_gains_and_offsets():
    def observe(inputs):
        return np.c_[inputs.time_step, inputs.state[:, ::-1] * [2, -3, 0.1, 50] + [1, 0, 1e4, -7]]

    translator, error = run_alignment(observe)
    report = translator.report
    assert report.aligned and "scaled_permutation" in report.verdict
    assert error < 0.01
    terms = [term for row in report.sensors for term in row["terms"]]
    assert [name for name, *_ in terms] == ["new[4]", "new[3]", "new[2]", "new[1]"]
    np.testing.assert_allclose([gain for _, gain, _ in terms], [1 / 50, 10, -1 / 3, 1 / 2], 0.01)
    assert report.sensors[0]["offset"] == pytest.approx(7 / 50, abs=0.01)
    assert report.unused == ["new[0]"] and "Unused: new[0]" in str(report)


@pytest.mark.slow
def test_missing_sensor_among_mixed_ones_is_rejected_and_no_network_invents_it():
    mixing = np.random.default_rng(0).standard_normal((4, 3))
    target = simulate_arm(101, lambda inputs: inputs.state @ mixing, row_count=1000)
    translator = align_without_raising(simulate_arm(100), target)
    assert not translator.report.aligned
    assert get_map_type(translator.observation_map) != "nonlinear"


@pytest.mark.parametrize(
    "observe",
    [
        lambda inputs: np.c_[inputs.previous_state, inputs.state],
        lambda inputs: np.c_[
            observe_linear_mixture(inputs),
            inputs.previous_action,
            inputs.time_step,
            inputs.rng.random(len(inputs.state)),
        ],
    ],
    ids=["stacked frames", "previous action, time index and noise"],
)
def test_align_accepts_redundant_sensors(observe):
    translator, error = run_alignment(observe)
    assert translator.report.aligned and error < 0.03


def test_mixed_sensors_of_a_large_state_train_no_model_for_a_wiring(monkeypatch):
    monkeypatch.setattr(fitting, "get_source_model", None)
    translator, error = run_alignment(joint_count=5)
    assert translator.report.aligned and error < 0.05


@pytest.mark.slow
def test_constant_goal_is_identifiable_with_expert_data():
    translator, error = run_alignment(has_goal=True, is_expert=True)
    assert translator.report.aligned and error < 0.1


@pytest.mark.slow
def test_statistics_decide_a_sign_on_which_the_dynamics_tie():
    def observe_skewed_goal(inputs):
        return np.column_stack([inputs.state[:, :4], np.exp(1.5 * inputs.state[:, 4])])

    signs = np.array([1, -1, 1, 1, -1])
    source, states = (simulate_arm(seed, observe_skewed_goal, has_goal=True) for seed in (0, 1))
    target = transform_observations(states, lambda observations: observations * signs)
    weights, _ = align_without_raising(source, target).get_affine_map()
    assert np.array_equal(np.sign(weights), np.diag(signs))


def test_goal_of_either_sign_is_ambiguous():
    translator, _ = run_alignment(has_goal=True)
    assert not translator.report.aligned and translator.report.measures["ambiguity"] > 1
    assert "ambiguous" in get_codes(translator.report)


@pytest.mark.parametrize(("position", "std"), [(0, 0.1), (0.7, 0.13)])
def test_unidentifiable_offset_requires_matching_distributions(position, std):
    wide, actions = make_mass_spring_system(100, spring=0)
    states = wide.observations
    controlled = dynaae.Transitions(states, actions, states + 0.1 * np.c_[states[:, 1], actions])
    narrow, _ = make_mass_spring_system(101, std=0.1, spring=0)
    target, _ = make_mass_spring_system(102, (position, 0), std, spring=0, count=1000)
    translator = align_without_raising([narrow, controlled], target)
    assert translator.report.aligned == (position == 0)
    if position == 0:
        assert np.abs(translator(states) - states).mean() < 0.05


@pytest.mark.parametrize("source_kind", ["unbounded", "policy"])
@pytest.mark.slow
def test_image_target_of_unbounded_states_requires_policy_data(source_kind, rng):
    frequencies = 9 * rng.standard_normal((2, 96))
    phases = rng.uniform(0, 7, 96)

    def make_transitions(observe, feedback_gain=0):
        states = rng.normal(0, 0.6, (3000, 2))
        actions = rng.standard_normal(3000) - feedback_gain * states[:, 0]
        next_states = states + 0.005 * np.c_[states[:, 1], actions]
        return dynaae.Transitions(observe(states), actions, observe(next_states))

    target = make_transitions(lambda states: np.sin(states @ frequencies + phases))
    source = make_transitions(np.asarray, feedback_gain=3 if source_kind == "policy" else 0)
    short_training = AlignmentSettings(
        training=TrainingSettings(hidden_size=16, steps_per_sqrt_row=1),
        mlp=MLPSettings(restart_count=1),
    )
    tail_growth = align_without_raising(
        source, target, settings=short_training
    ).report.measures.get("tail_growth", 0)
    assert (tail_growth > Thresholds().max_tail_growth) == (source_kind == "unbounded")


def test_icp_solves_one_hot_grid_exactly(rng):
    def make_transitions(encodings):
        cells = rng.integers(6, size=(4000, 2))
        actions = rng.integers(4, size=4000)
        next_cells = (cells + np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])[actions]).clip(0, 5)
        return dynaae.Transitions(
            encodings[cells @ [6, 1]], actions, encodings[next_cells @ [6, 1]]
        )

    shuffled = np.eye(36)[rng.permutation(36)]
    translator = dynaae.align(make_transitions(np.eye(36)), make_transitions(shuffled))
    np.testing.assert_allclose(translator(shuffled), np.eye(36), atol=0.01)


def test_stage_three_settings_raise_value_error():
    transitions = simulate_arm(0, row_count=100)
    with pytest.raises(ValueError, match="dynamics_weight=1.* stage 3"):
        dynaae.align(transitions, transitions, config=dynaae.Config(dynamics_weight=1))
