"""`train`, `adapt_from_scratch`, and the input perturbation of cloning."""

import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import dynaae_np as dynaae
from dynaae_np import training
from dynaae_np.agents.perturbation import AdversarialPerturbation
from dynaae_np.poster import stages
from dynaae_np.training import adapt_from_scratch, train
from synthetic_systems import make_skewed_system

SMALL_CONFIG = dynaae.Config(source_steps=120, width=32, encoder_width=32)
STAGE_3_CONFIG = replace(dynaae.Config.preset("poster"), target_steps=3)


def test_train_orders_sensors_by_name_and_clones_the_last_dataset():
    first, _ = make_skewed_system(0, count=500)
    last, expected_actions = make_skewed_system(1, count=800)
    first = dynaae.Transitions(
        first.observations, first.actions, first.next_observations, names="abc"
    )
    reversed_last = dynaae.Transitions(
        last.observations[:, ::-1], expected_actions, last.next_observations[:, ::-1], names="cba"
    )

    agent = train([first, reversed_last], config=SMALL_CONFIG)
    assert agent.domain.names == ("a", "b", "c")
    assert np.mean(agent.act(last.observations) == expected_actions) > 0.95
    assert [len(sample.actions) for sample in agent.samples] == [500, 800]
    for stored in (agent.samples[1].observations, agent.visited):
        rows = agent.domain.space.inverse_transform(stored)
        np.testing.assert_allclose(np.sort(rows, 0), np.sort(last.observations, 0), atol=1e-4)

    columns = dict(zip("cba", reversed_last.observations.T, strict=True))
    agent = train(first, (columns, expected_actions), config=SMALL_CONFIG)
    assert np.mean(agent.act(last.observations) == expected_actions) > 0.95


def test_train_limits_the_stored_rows(monkeypatch):
    transitions, actions = make_skewed_system(0, count=500)
    monkeypatch.setattr(training, "MAX_STORED_ROWS", 70)
    monkeypatch.setattr(training, "MAX_STORED_DEMONSTRATIONS", 30)
    demonstrations = (transitions.observations, actions)
    agent = train(transitions, demonstrations, config=SMALL_CONFIG)
    assert len(agent.samples[0].actions) == 70
    assert len(agent.visited) == 30


def test_train_rejects_mismatched_shapes():
    transitions, _ = make_skewed_system(0, count=50)
    two_sensors, _ = make_skewed_system(1, lambda states: states[:, :2], count=50)
    with pytest.raises(ValueError, match=r"source: found rows of shape \(2,\)"):
        train([transitions, two_sensors])
    with pytest.raises(ValueError, match="source: found a list"):
        train([])


@pytest.mark.parametrize(
    ("demonstrations", "expected_message"),
    [
        (np.ones((2, 50)), "found a ndarray"),
        ((np.ones((50, 2)), np.ones(50)), r"shape \(2,\); expected \(3,\)"),
        ((np.ones((50, 3)), np.ones(40)), "50 rows, actions has 40"),
        ((np.ones((5, 3)), np.ones(5)), "found 5 .* 10 or more"),
    ],
)
def test_invalid_demonstrations_raise_value_error(demonstrations, expected_message):
    transitions, _ = make_skewed_system(0, count=50)
    with pytest.raises(ValueError, match=f"^demonstrations: .*{expected_message}"):
        train(transitions, demonstrations)


@pytest.mark.parametrize("continuous", [False, True])
def test_random_actions_raise_value_error_with_the_skill_score(continuous):
    transitions, _ = make_skewed_system(0, count=500, continuous=continuous)
    with pytest.raises(ValueError, match=r"cloning_skill=.* on 100 .* rows \(minimum 0.20\)"):
        train(transitions, config=SMALL_CONFIG)


def test_train_one_hot_encodes_only_the_rows_that_it_uses(rng, monkeypatch):
    observations = rng.random((400_000, 1), np.float32)
    actions = (256 * observations[:, 0]).astype(np.uint8)
    transitions = dynaae.Transitions(observations, actions, observations)
    monkeypatch.setattr(training, "MAX_TRAINING_ROWS", 5000)
    monkeypatch.setattr(training, "MAX_DEMONSTRATIONS", 5000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="cannot be predicted"):  # after one step
            train(transitions, config=replace(SMALL_CONFIG, source_steps=1))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6  # all the one-hot actions would take 410 MB


@pytest.mark.parametrize(("preset", "continuous"), [("default", False), ("poster", True)])
def test_backpropagation_stays_in_float32(preset, continuous):
    """The final gradient is cast to float32 in any case, so inspect each layer's with a tracer."""
    dtypes = set()

    def record_dtypes(frame, event, argument):
        if frame.f_code.co_qualname == "_make_dense_vjp.<locals>.compute_vjp":
            dtypes.update(frame.f_locals[name].dtype for name in ("outputs", "output_gradient"))

    transitions, actions = make_skewed_system(0, count=500, continuous=continuous)
    config = replace(dynaae.Config.preset(preset), source_steps=100, policy_steps=100, width=16)
    previous_tracer = sys.gettrace()
    sys.settrace(record_dtypes)
    try:
        agent = train(transitions, (transitions.observations, actions), config=config)
        adapt_from_scratch(agent, transitions, config=STAGE_3_CONFIG)
    finally:
        sys.settrace(previous_tracer)
    assert dtypes == {np.dtype(np.float32)}


def test_adapt_from_scratch_does_not_inherit_a_validation_result(small_agent):
    target, _ = make_skewed_system(1, lambda states: np.tile(states, 2), count=200)
    validated = replace(small_agent, report=replace(small_agent.report, aligned=True, score=1.0))
    adapted = adapt_from_scratch(validated, target, config=STAGE_3_CONFIG)
    assert adapted.report.aligned is None
    assert adapted.report.score is None
    assert len(adapted.report.curves["target/next_observation"]) == 3
    assert adapted.act(target.observations).shape == (200,)


def test_adapt_from_scratch_restarts_and_reports_the_discriminators_loss(small_agent, monkeypatch):
    monkeypatch.setattr(stages, "NEAR_CHANCE_LOSS", np.inf)  # so that every restart runs
    target, _ = make_skewed_system(1, count=200)
    report = adapt_from_scratch(small_agent, target, config=STAGE_3_CONFIG, restarts=3).report
    assert "restarts run: 3" in report.verdict
    assert report.measures == {"discriminator_loss": report.curves["target/discriminator"][-1]}
    with pytest.raises(ValueError, match="^restarts: found 0"):
        adapt_from_scratch(small_agent, target, config=STAGE_3_CONFIG, restarts=0)


def test_adapt_from_scratch_requires_a_loss_and_source_samples(small_agent):
    target, _ = make_skewed_system(1, count=200)
    with pytest.raises(ValueError, match="^config: found no loss weight"):
        adapt_from_scratch(small_agent, target)
    with pytest.raises(ValueError, match="no source samples"):
        adapt_from_scratch(replace(small_agent, samples=[]), target, config=STAGE_3_CONFIG)


def test_perturbation_adds_a_step_of_fixed_norm_along_the_gradient(rng):
    observations = rng.standard_normal((100, 16), np.float32)
    direction = np.eye(16, dtype=np.float32)[0]

    def perturb(strength, slope):
        perturbation = AdversarialPerturbation(observations, np.random.default_rng(100), strength)
        return perturbation(observations, lambda inputs: (slope * direction * inputs).sum())

    np.testing.assert_array_equal(perturb(0, slope=7), observations)
    noisy = perturb(1, slope=0)
    assert np.std(noisy - observations) == pytest.approx(0.25, rel=0.1)
    step = perturb(1, slope=7) - noisy
    assert step.dtype == np.float32
    np.testing.assert_allclose(step, np.tile(0.4 * 0.25 * 4 * direction, (100, 1)), atol=1e-6)
