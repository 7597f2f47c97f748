import numpy as np
import pytest

from dynaae_np.alignment.returns import estimate_return, fit_reward_model
from dynaae_np.logs import Transitions, fit_action_encoder

TIME_LIMIT = 200
RANDOM_SPEED = 0.2


def make_log(speed, lengths, seed=0, time_limit=TIME_LIMIT):
    """Return episodes whose reward is the next speed. One below `time_limit` terminates."""
    rng = np.random.default_rng(seed)
    episode_index = np.repeat(np.arange(len(lengths)), lengths)
    observations, next_observations = rng.normal([speed, 0], 0.2, (2, len(episode_index), 2))
    terminated = np.zeros(len(episode_index), bool)
    terminated[np.cumsum(lengths) - 1] = np.array(lengths) < time_limit
    return Transitions(
        observations,
        rng.uniform(-1, 1, (len(episode_index), 1)),
        next_observations,
        rewards=next_observations[:, 0],
        terminated=terminated,
        episode_index=episode_index,
    )


def fit_model(*logs):
    return fit_reward_model(logs, fit_action_encoder(logs[0].actions), np.random.default_rng(0))


def estimate(model, policy_log, random_log, target_log):
    return estimate_return(model, policy_log, random_log, target_log, np.random.default_rng(0))


POLICY_LOG = make_log(1, [TIME_LIMIT] * 20, seed=1)
RANDOM_LOG = make_log(RANDOM_SPEED, [TIME_LIMIT] * 20, seed=2)


@pytest.fixture(scope="module")
def model():
    return fit_model(POLICY_LOG, RANDOM_LOG)


@pytest.fixture(scope="module")
def step_cost_model():
    return fit_model(POLICY_LOG.replace(rewards=np.full(len(POLICY_LOG), -1.0)))


@pytest.mark.parametrize("reward", [None, np.nan, 0.0])
def test_no_model_without_informative_rewards(reward):
    rewards = None if reward is None else np.full(len(POLICY_LOG), reward)
    assert fit_model(POLICY_LOG.replace(rewards=rewards)) is None


def test_model_learns_from_frames_with_unknown_rewards_and_a_final_bonus():
    log = make_log(0.5, [50] * 40)
    pixels = np.random.default_rng(3).normal(size=(2, 12, 14))
    expected = log.rewards + 10 * log.terminated
    log = log.replace(
        observations=np.tensordot(log.observations, pixels, 1),
        next_observations=np.tensordot(log.next_observations, pixels, 1),
        rewards=np.where(np.arange(len(log)) % 7, expected, np.nan),
    )
    errors = fit_model(log, RANDOM_LOG.replace(rewards=None)).predict_rewards(log) - expected
    assert np.abs(errors[log.terminated]).mean() < 0.5
    assert np.abs(errors).mean() < 0.05


@pytest.mark.parametrize(
    ("speed", "lengths", "expected"),
    [
        (1, [TIME_LIMIT] * 10, 1),
        (0.6, [TIME_LIMIT] * 10, 0.5),
        (1, [TIME_LIMIT, 40] * 10, 0.5),
        (1, [40] * 20, 0),
    ],
)
def test_slower_or_falling_target_scores_between_random_and_policy(model, speed, lengths, expected):
    result = estimate(model, POLICY_LOG, RANDOM_LOG, make_log(speed, lengths))
    assert result.value == pytest.approx(expected, abs=0.03)
    assert result.low <= expected <= result.high


def test_target_rewards_are_not_read(model):
    target = make_log(0.6, [TIME_LIMIT] * 5)
    expected = estimate(model, POLICY_LOG, RANDOM_LOG, target.replace(rewards=None))
    assert estimate(model, POLICY_LOG, RANDOM_LOG, target) == expected


def test_unfinished_episode_is_no_fall_but_few_episodes_do_not_exclude_one(model):
    target = make_log(1, [TIME_LIMIT] * 20)
    short, medium, long = (
        estimate(model, POLICY_LOG, RANDOM_LOG, target.take(slice(row_count)))
        for row_count in (300, 1400, 4000)
    )
    assert short.value == pytest.approx(1, abs=0.03)
    assert short.low < 0.6 < 0.7 < medium.low < long.low


def test_dropped_rows_shuffling_and_missing_flags_keep_the_estimate(model):
    target = make_log(1, [40, TIME_LIMIT] * 10)  # without flags, the last episode is unfinished
    rows = np.random.default_rng(4).permutation(np.flatnonzero(target.step_index % 30 != 15))
    result = estimate(model, POLICY_LOG, RANDOM_LOG, target.replace(terminated=None).take(rows))
    assert result.value == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("source_lengths", [[TIME_LIMIT] * 20, [12_000]])
def test_continuous_recording_is_compared_at_the_same_length(model, source_lengths):
    result = estimate(model, make_log(1, source_lengths, seed=5), None, make_log(0.6, [5000]))
    assert result.value == pytest.approx(0.6, abs=0.03)
    assert result.high - result.low < 0.3


def test_random_log_as_good_as_the_policy_sets_no_scale(model):
    result = estimate(model, POLICY_LOG, POLICY_LOG, make_log(0.6, [TIME_LIMIT] * 10))
    assert result.value == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize(
    ("random_log", "target_length", "expected"),
    [(RANDOM_LOG, 50, 1), (RANDOM_LOG, 125, 0.5), (RANDOM_LOG, 200, 0), (None, 75, 0.5)],
)
def test_later_success_scores_lower(step_cost_model, random_log, target_length, expected):
    target = make_log(1, [target_length] * 20)
    result = estimate(step_cost_model, make_log(1, [50] * 40), random_log, target)
    assert result.value == pytest.approx(expected, abs=1e-3)


def test_interval_covers_the_return_of_a_target_that_falls_at_random(model):
    hazard = 0.004
    expected = np.mean((1 - hazard) ** np.arange(TIME_LIMIT))
    covered_count = 0
    for seed in range(30):
        lengths = np.random.default_rng(seed).geometric(hazard, 50).clip(max=TIME_LIMIT)
        result = estimate(model, POLICY_LOG, None, make_log(1, lengths, seed).take(slice(1500)))
        covered_count += result.low <= expected <= result.high
    assert covered_count >= 26
