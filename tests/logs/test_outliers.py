"""Outliers are dropped, and rare valid values are not."""

import numpy as np
import pytest

import dynaae_np as dynaae
from dynaae_np.experiments import digits
from dynaae_np.logs import prepare_datasets
from dynaae_np.logs.outliers import detect_outlier_rows, validate_no_sentinels
from synthetic_systems import MIXING, SHORT_TRAINING_CONFIG, make_skewed_system


@pytest.fixture(scope="module")
def images():
    return digits.load_mnist()[0].images[:10_000]


def make_outlier_datasets(log, count):
    """Return the log without its first rows, and the log with outliers in those rows."""
    observations = log.observations.copy()
    observations[:count, 1] = [-999, -999, 1e30][:count]
    corrupted = dynaae.Transitions(observations, log.actions, log.next_observations)
    return log.take(slice(count, None)), corrupted


def test_train_is_invariant_to_outlier_rows():
    source, expected_actions = make_skewed_system(0, count=1500)
    latents = []
    for log in make_outlier_datasets(source, 3):
        demonstrations = (log.observations, expected_actions[-len(log) :])
        agent = dynaae.train(log, demonstrations, config=SHORT_TRAINING_CONFIG)
        latents.append(agent.encode(source.observations))
    assert np.array_equal(*latents)
    assert "source: 3. Outlier rows dropped from the demonstrations: 3." in agent.report.verdict


def test_target_outliers_are_dropped_and_counted():
    clean, target = make_outlier_datasets(make_skewed_system(1, lambda x: x @ MIXING, 100)[0], 1)
    (screened,), message = prepare_datasets("target", target)
    np.testing.assert_equal(vars(screened), vars(clean))
    assert message == " Outlier rows dropped from the target: 1."


@pytest.mark.parametrize(("continuous", "expected_count"), [(True, 2999), (False, 3000)])
def test_only_continuous_actions_are_screened(continuous, expected_count):
    log, _ = make_skewed_system(0, continuous=continuous)
    log.actions[1234] = -9999
    (screened,), _ = prepare_datasets("source", log)
    assert len(screened) == expected_count


def test_frequent_action_sentinel_raises_value_error():
    log, _ = make_skewed_system(0, continuous=True)
    log.actions[::21] = -9999
    with pytest.raises(ValueError, match="found -9999 in 5% of the values of action 0"):
        prepare_datasets("source", log)


@pytest.mark.parametrize("shape", [(), (3,), (4, 4, 3)])
def test_outliers_are_detected_in_any_shape_and_dtype(rng, shape):
    log = rng.integers(1000, 1100, (2000, *shape)).astype(np.uint16)
    log.reshape(2000, -1)[[7, 1500], -1] = 65535
    assert np.flatnonzero(detect_outlier_rows(log)).tolist() == [7, 1500]


def test_outlier_detection_keeps_valid_extremes(rng, images):
    settling = 1e-4 * rng.standard_normal((20_000, 2))
    settling[:60, 0] += 0.8 ** np.arange(60)
    rare_contact = np.column_stack([rng.random(20_000), 500 * (np.arange(20_000) == 9)])
    impulse_noise = np.where(rng.random((2000, 200)) < 0.004, 1e4, rng.random((2000, 200)))
    for log in (settling, rare_contact, impulse_noise, images, impulse_noise > 0.5):
        assert not detect_outlier_rows(log).any()


@pytest.mark.parametrize(("sentinel", "period"), [(-999, 33), (65535, 3)])
def test_frequent_sentinel_raises_value_error(small_agent, sentinel, period):
    log, expected_actions = make_skewed_system(0)
    corrupted = log.observations.copy()
    corrupted[::period, 1] = sentinel
    first_log = dynaae.Transitions(corrupted, log.actions, log.next_observations)
    second_log = dynaae.Transitions(log.observations, log.actions, corrupted)
    for name, call in {
        "source": lambda: dynaae.train(first_log, (log.observations, expected_actions)),
        "demonstrations": lambda: dynaae.train(log, (corrupted, expected_actions)),
        "target": lambda: dynaae.adapt(small_agent, second_log),
    }.items():
        with pytest.raises(ValueError, match=f"{name}: found {sentinel} in .* of sensor 1"):
            call()


def test_sentinel_detection_accepts_valid_repeats(rng, images):
    smooth, uniform = rng.standard_normal(5000), rng.random(5000)
    saturated, codes = smooth.clip(-1, 1), rng.choice([0, 1, 100], 5000)
    contact = np.where(uniform < 0.1, 500 + smooth, 0)
    spot = np.where(uniform < 0.1, 500, smooth)
    pixels = images.reshape(len(images), -1)
    for log in (saturated, codes, contact, uniform > 0.9, spot.reshape(-1, 2, 2), pixels):
        validate_no_sentinels("log", log)
    with pytest.raises(ValueError, match="found 500"):
        validate_no_sentinels("log", spot)
