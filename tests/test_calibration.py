"""`gym.calibrate_translator`, on the arm of examples/scrambled_robot.py."""

import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import dynaae_np as dynaae
from dynaae_np import gym
from dynaae_np.alignment.settings import CalibrationSettings
from dynaae_np.alignment.validation.behavior import (
    compute_initial_state_offset,
    compute_termination_ratio,
)
from dynaae_np.gym import calibration
from dynaae_np.gym.exploration import NoisyPolicy
from dynaae_np.logs import fit_shared_action_encoder
from dynaae_np.mappings import ColumnMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.translation import run_alignment
from synthetic_systems import REDUCED_SEARCH_SETTINGS, get_codes, make_arm_transitions

EXAMPLE_PATH = Path(__file__).parent.parent / "examples/scrambled_robot.py"
example = SimpleNamespace(**runpy.run_path(str(EXAMPLE_PATH)))
SETTINGS = replace(REDUCED_SEARCH_SETTINGS, calibration=CalibrationSettings(source_steps=4000))


class MonitoredEnv(gymnasium.Wrapper):
    """Counts the steps, rejects an action outside the space, and returns no usable reward."""

    step_count = 0

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, np.nan, terminated, truncated, info


class FragileEnv(gymnasium.Wrapper):
    """Has the source's dynamics, but terminates once the first joint nears its goal."""

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, bool(observation[0] > 0.6), truncated, info


def calibrate(target_env, source=None, **options):
    source = source or example.make_source_env()
    return gym.calibrate_translator(
        source, target_env, example.hold_pose, 4000, seed=100, settings=SETTINGS, **options
    )


def test_scrambled_robot_keeps_its_return_within_the_step_limit():
    target_env = MonitoredEnv(example.make_target_env())
    translator = calibrate(target_env, map_actions=True)
    assert 4000 / 3 < target_env.step_count <= 4000

    expected = gym.mean_return(example.make_source_env(), example.hold_pose)
    translated_env = gym.Translated(example.make_target_env(), translator)
    assert gym.mean_return(translated_env, example.hold_pose) == pytest.approx(expected, rel=0.1)


def test_policy_that_terminates_only_in_the_target_is_a_behavior_mismatch():
    with pytest.raises(dynaae.AlignmentError) as caught:
        calibrate(FragileEnv(example.make_source_env()))
    assert get_codes(caught.value.translator.report) == ["behavior_mismatch"]
    assert len(caught.value.logs[0]) == 4000 // 3 and caught.value.logs[-1].terminated.any()


def test_source_logs_need_one_of_the_policy():
    random_log = gym.collect(example.make_source_env(), 500)
    with pytest.raises(ValueError, match="no log follows `policy`"):
        calibrate(example.make_target_env(), [random_log])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map_actoins": True}, "map_actoins"),
        ({"map_actions": "no"}, "map_actions: found 'no'"),
        ({"known_columns": {"observation[0]": "knee"}}, "found 'knee'"),
        ({"initial": dynaae.Translator(ColumnMap([0], [1], [0], (1,), (1,)))}, "initial: maps"),
        ({"config": {"features": 8}}, "config: found a dict"),
        ({"settings": 1}, "settings: found a int"),
        ({"exploration_policy": "random"}, "exploration_policy: found a str"),
        ({"policy": lambda _: np.zeros(9)}, r"policy: .*\(9,\)"),
    ],
)
def test_invalid_option_costs_no_step(options, message):
    source = gym.collect(example.make_source_env(), 50, example.hold_pose)
    target_env = MonitoredEnv(example.make_target_env())
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        gym.calibrate_translator(source, target_env, **{"policy": example.hold_pose} | options)
    assert target_env.step_count == 0 and caught.value.logs == []


def test_recurrent_policy_of_a_dict_source_is_calibrated_despite_an_outlier():
    def split_observation(env):
        parts = {"first": slice(1), "rest": slice(1, None)}
        space = env.observation_space
        spaces = {key: Box(-np.inf, np.inf, space.low[part].shape) for key, part in parts.items()}
        return gymnasium.wrappers.TransformObservation(
            env, lambda row: {key: row[part] for key, part in parts.items()}, Dict(spaces)
        )

    def policy(arrays):
        return example.hold_pose(np.r_[arrays["first"], arrays["rest"]]), np.zeros((1, 8))

    monitor = MonitoredEnv(example.make_source_env())
    target_env = gymnasium.wrappers.TransformObservation(
        monitor, lambda row: row + 65535 * (monitor.step_count % 666 == 30), None
    )
    source_env = split_observation(example.make_source_env())
    translator = gym.calibrate_translator(source_env, target_env, policy, 4000, settings=SETTINGS)
    assert translator.source_names[0] == "first[0]"
    assert "Outlier rows dropped from the target" in translator.report.verdict


def test_too_few_steps_raise_value_error():
    with pytest.raises(ValueError, match="max_steps: found 10"):
        gym.calibrate_translator("Pendulum-v1", "Pendulum-v1", np.zeros_like, max_steps=10)


@pytest.mark.parametrize(
    ("env", "policy"),
    [(example.make_source_env(), example.hold_pose), ("CartPole-v1", lambda x: int(x[2] > 0))],
)
def test_noise_of_the_policys_log_is_recovered(env, policy, rng):
    random_log = gym.collect(env, 500)
    encoder = fit_shared_action_encoder([random_log])
    expected_log = gym.collect(env, 2000, NoisyPolicy(policy, encoder, 0.2, rng))
    noisy_policy, log = NoisyPolicy.imitate_log(policy, [random_log, expected_log], 2000, rng)
    assert log is expected_log
    assert noisy_policy.noise == pytest.approx(0.2, abs=0.04)


def test_termination_ratio_needs_flags_in_both_logs():
    assert compute_termination_ratio(None, np.ones(50, bool), CalibrationSettings()) is None


@pytest.mark.parametrize(
    ("counts", "is_different"),
    [((40, 8), False), ((0, 1), False), ((40, 30), True), ((160, 0), True)],
)
def test_termination_ratio_allows_for_chance_in_both_directions(counts, is_different):
    source_flags = np.arange(20_000) < counts[0]
    target_flags = np.arange(3000) < counts[1]
    ratio = compute_termination_ratio(source_flags, target_flags, CalibrationSettings())
    assert (ratio > 1.5) == is_different


def test_stronger_motors_are_explored_again_within_the_sources_range():
    applied_actions = []

    def amplify(action):
        applied_actions.append(1.6 * action)
        return applied_actions[-1]

    source_env = example.make_source_env()
    space = source_env.action_space
    target_env = gymnasium.wrappers.TransformAction(example.make_source_env(), amplify, space)
    translator = calibrate(target_env, map_actions=True)
    assert np.abs(translator.action_map.gains) == pytest.approx(1.6, rel=0.03)

    second_log = np.array(applied_actions[4000 // 3 :][:600])
    assert np.abs(second_log).max() < 1.1 * space.high.max()
    assert abs(np.corrcoef(second_log[:-1, 0], second_log[1:, 0])[0, 1]) < 0.15


def test_stronger_motors_that_leave_a_misfit_are_explored_at_reduced_amplitude():
    target_env = gymnasium.wrappers.TransformAction(
        example.make_source_env(), lambda action: (1.8 * action).clip(-1, 1), None
    )
    translator = calibrate(target_env, map_actions=True)
    assert translator.action_map.gains == pytest.approx(1.8, rel=0.01)


def test_first_log_is_extended_if_its_map_misfits(monkeypatch):
    log_lengths = []

    def record_lengths(source, target, **options):
        log_lengths.append([len(log) for log in target])
        if len(log_lengths) == 2:
            raise InterruptedError
        return run_alignment(source, target, map_type="identity", **options)

    monkeypatch.setattr(calibration, "run_alignment", record_lengths)
    with pytest.raises(InterruptedError):
        calibrate(example.make_target_env())
    assert log_lengths == [[1333], [1333 + 666]]


def test_returned_network_is_the_one_that_ran_last(monkeypatch):
    run_maps = []

    def record_translator(env, translator, dtype):
        run_maps.append(translator.observation_map)
        return gym.Translated(env, translator, dtype)

    monkeypatch.setattr(calibration, "Translated", record_translator)
    translator = calibrate(example.make_source_env(), map_type="nonlinear")
    assert len(run_maps) >= 2
    assert translator.observation_map is run_maps[-1]


def make_short_episodes(seed):
    transitions = make_arm_transitions(seed)
    return replace(transitions, is_initial=np.arange(len(transitions)) % 3 == 0)


def test_initial_state_offset_needs_rows_that_form_episodes():
    source = make_short_episodes(0)
    unlinked = replace(source, is_initial=np.ones(len(source), bool))
    assert compute_initial_state_offset([unlinked], source, SETTINGS) is None


def test_initial_state_offset_counts_only_a_shift_beyond_chance():
    source, target = make_short_episodes(0), make_short_episodes(1)
    assert compute_initial_state_offset([source], target, SETTINGS) == 0
    shifted = target.apply_map(AffineMap.from_arrays(np.eye(4), np.array([0, 0, 0.8, 0])))
    assert compute_initial_state_offset([source], shifted, SETTINGS) == pytest.approx(0.8, abs=0.15)
    assert compute_initial_state_offset([source], shifted.select_rows(slice(5)), SETTINGS) is None
