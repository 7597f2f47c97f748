"""`gym.calibrate_translator` and the estimated return, on the arm of an example."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

import dynaae_np as dynaae
from arm_environments import example, get_source_logs, make_noisy_policy, measure_kept_return
from dynaae_np import gym
from dynaae_np.alignment.settings import AlignmentSettings, CalibrationSettings
from dynaae_np.alignment.validation.behavior import (
    compute_initial_state_offset,
    compute_termination_ratio,
)
from dynaae_np.gym import calibration
from dynaae_np.gym.closed_loop import ClosedLoop
from dynaae_np.gym.exploration import NoisyPolicy
from dynaae_np.logs import fit_shared_action_encoder
from dynaae_np.mappings import ColumnMap
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.translation.runs import measure_action_noise
from synthetic_systems import get_codes, make_arm_transitions

SETTINGS = AlignmentSettings(calibration=CalibrationSettings(source_steps=3000))
MAX_STEPS = 3000


class MonitoredEnv(gymnasium.Wrapper):
    """Counts the steps, rejects an action outside the space, and returns a misleading reward."""

    step_count = 0

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, -1000.0, terminated, truncated, info


class FragileEnv(gymnasium.Wrapper):
    """Has the source's dynamics, but terminates once the first joint nears its goal."""

    def step(self, action):
        observation, reward, _, truncated, info = self.env.step(action)
        return observation, reward, bool(observation[0] > 0.6), truncated, info


class NoiseIntolerantEnv(gymnasium.Wrapper):
    """Has the source's dynamics, but after the exploration it terminates on a noisy action."""

    termination_count = 0
    step_count = 0

    def reset(self, **options):
        self.observation, info = self.env.reset(**options)
        return self.observation, info

    def step(self, action):
        self.step_count += 1
        noise = np.abs(action - np.clip(example.hold_pose(self.observation), -1, 1)).max()
        terminated = bool(self.step_count > MAX_STEPS / 3 and noise > 0.45)
        self.termination_count += terminated
        self.observation, reward, _, truncated, info = self.env.step(action)
        return self.observation, reward, terminated, truncated, info


def calibrate(target_env, source=None, **options):
    source = source or get_source_logs()
    return gym.calibrate_translator(
        source, target_env, example.hold_pose, MAX_STEPS, settings=SETTINGS, **options
    )


def record_run(translator, env, steps=1000):
    """Return a log of the policy behind `translator`, with the noise of the source's log."""
    return gym.collect(env, steps, translator.make_controller(make_noisy_policy(5)), seed=5)


@pytest.fixture(scope="module")
def monitored_env():
    return MonitoredEnv(example.make_target_env())


@pytest.fixture(scope="module")
def translator(monitored_env):
    return calibrate(monitored_env, map_actions=True)


def test_log_without_noise_is_compared_with_and_not_fitted(monkeypatch):
    noiseless_log = gym.collect(example.make_source_env(), 500, example.hold_pose)
    monkeypatch.setattr(ClosedLoop, "find_best_translator", lambda loop: loop)
    monkeypatch.setattr(calibration, "require_aligned", lambda loop: loop)
    loop = calibrate(example.make_target_env(), [*get_source_logs(), noiseless_log])
    assert list(map(len, loop.source.logs)) == list(map(len, get_source_logs()))
    assert len(loop.source.domain.datasets) == 2 and len(loop.deployment.log) == 500
    assert loop.exploration.policy.noise == pytest.approx(0.2, abs=0.03)
    assert loop.deployment.policy.noise == pytest.approx(0, abs=1e-4)


def test_return_is_estimated_without_the_noise_that_only_the_target_cannot_tolerate():
    target_env = NoiseIntolerantEnv(example.make_source_env())
    report = calibrate(target_env, example.make_source_env()).report
    assert report.estimated_return == pytest.approx(1, abs=0.05)
    assert target_env.termination_count > 5


def test_scrambled_robot_keeps_the_estimated_return_and_stops_early(translator, monitored_env):
    assert MAX_STEPS / 3 < monitored_env.step_count < MAX_STEPS
    translated_env = gym.Translated(example.make_target_env(), translator)
    assert measure_kept_return(translated_env, example.hold_pose) == pytest.approx(1, abs=0.02)

    report = translator.report
    low, high = report.estimated_return_interval
    assert 0.85 < low < report.estimated_return < high < 1.15 and low < 1 < high
    opening = f"Keeps {report.estimated_return:.2f} ({low:.2f} to {high:.2f}) of its return; "
    assert report.verdict.startswith(opening)


def test_align_estimates_the_return_of_a_run_behind_its_initial_map(translator):
    target_env = example.make_target_env()
    logs = [gym.collect(target_env, 1000, seed=4), record_run(translator, target_env)]
    refitted = dynaae.align(
        get_source_logs(), logs, map_actions=True, initial=translator, settings=SETTINGS
    )
    assert refitted.report.estimated_return == pytest.approx(1, abs=0.1)


def test_random_log_has_no_estimated_return(translator):
    log = gym.collect(example.make_target_env(), 1000, seed=4)
    report = translator.validate(get_source_logs(), log, settings=SETTINGS)
    assert report.aligned and report.estimated_return is report.estimated_return_interval is None


def test_validate_estimates_one_return_whatever_the_targets_rewards_and_without_policy(translator):
    log = record_run(translator, example.make_target_env())
    report = translator.validate(get_source_logs(), log.replace(rewards=None), settings=SETTINGS)
    assert report.aligned and report.estimated_return == pytest.approx(1, abs=0.1)

    misleading_log = log.replace(rewards=np.full(len(log), -1000.0))
    other_report = translator.validate(
        get_source_logs(), misleading_log, policy=example.hold_pose, settings=SETTINGS
    )
    assert other_report.estimated_return == report.estimated_return


@pytest.mark.slow
def test_lost_return_is_estimated_and_rejected(translator):
    def make_weak_env():
        return gymnasium.wrappers.TransformAction(example.make_target_env(), lambda a: a / 3, None)

    log = record_run(translator, make_weak_env())
    report = translator.validate(
        get_source_logs(), log, policy=example.hold_pose, settings=SETTINGS
    )
    expected = measure_kept_return(make_weak_env(), translator.make_controller(example.hold_pose))
    assert not report.aligned and "behavior_mismatch" in get_codes(report)
    assert report.estimated_return == pytest.approx(expected, abs=0.1)


def test_without_rewards_a_policy_that_terminates_only_in_the_target_is_a_behavior_mismatch():
    source_logs = [log.replace(rewards=None) for log in get_source_logs()]
    with pytest.raises(dynaae.AlignmentError) as caught:
        calibrate(FragileEnv(example.make_source_env()), source_logs)
    report = caught.value.translator.report
    assert get_codes(report) == ["behavior_mismatch"] and report.estimated_return is None
    assert len(caught.value.logs[0]) == MAX_STEPS // 3 and caught.value.logs[-1].terminated.any()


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


@pytest.mark.slow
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
    noisy_log = gym.collect(env, 500, NoisyPolicy(policy, encoder, 0.2, rng))
    assert measure_action_noise(policy, noisy_log, encoder, rng) == pytest.approx(0.2, abs=0.05)
    assert measure_action_noise(policy, random_log, encoder, rng) > 0.5


def test_termination_ratio_needs_flags_in_both_logs():
    assert compute_termination_ratio(None, np.ones(50, bool)) is None


@pytest.mark.parametrize(
    ("counts", "is_different"),
    [((40, 8), False), ((0, 1), False), ((40, 30), True), ((160, 0), True)],
)
def test_termination_ratio_allows_for_chance_in_both_directions(counts, is_different):
    source_flags = np.arange(20_000) < counts[0]
    target_flags = np.arange(3000) < counts[1]
    ratio = compute_termination_ratio(source_flags, target_flags)
    assert (ratio > 1.5) == is_different


def make_short_episodes(seed):
    transitions = make_arm_transitions(seed)
    return replace(transitions, is_initial=np.arange(len(transitions)) % 3 == 0)


def test_initial_state_offset_needs_rows_that_form_episodes():
    source = make_short_episodes(0)
    unlinked = replace(source, is_initial=np.ones(len(source), bool))
    assert compute_initial_state_offset([unlinked], source) is None


def test_initial_state_offset_counts_only_a_shift_beyond_chance():
    source, target = make_short_episodes(0), make_short_episodes(1)
    assert compute_initial_state_offset([source], target) == 0
    shifted = target.apply_map(AffineMap.from_arrays(np.eye(4), np.array([0, 0, 0.8, 0])))
    assert compute_initial_state_offset([source], shifted) == pytest.approx(0.8, abs=0.15)
    assert compute_initial_state_offset([source], shifted.select_rows(slice(5))) is None
