"""An agent's methods take one item or a batch, in the user's shapes, units and names."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dynaae_np as dynaae
from dynaae_np.experiments.digits import rotate_images
from synthetic_systems import make_skewed_system


@pytest.fixture(scope="module")
def named_agent():
    """Trained on two logs whose sensors are a, b and c."""
    random_log, _ = make_skewed_system(0, count=300)
    expert_log, expert_actions = make_skewed_system(1, count=500)
    logs = [
        dynaae.Transitions(log.observations, actions, log.next_observations, names="abc")
        for log, actions in ((random_log, random_log.actions), (expert_log, expert_actions))
    ]
    return dynaae.train(logs, config=dynaae.Config(source_steps=120, width=32, encoder_width=32))


def test_one_observation_acts_as_in_a_batch(adapted, target):
    observations = target.test_observations
    actions = adapted.act(observations)
    assert [adapted.act(observation) for observation in observations[::5]] == list(actions[::5])
    np.testing.assert_array_equal(adapted.act(observations[7:20].tolist()), actions[7:20])


def test_predictions_are_in_the_users_units(adapted, target):
    observations = target.test_observations[:200]
    rotations = [rotate_images(observations, np.full(200, action)) for action in range(3)]
    for action in range(3):
        predictions = adapted.predict_next(observations, np.full(200, action))
        errors = [np.mean((predictions - rotation) ** 2) for rotation in rotations]
        assert np.argmin(errors) == action
    np.testing.assert_allclose(adapted.predict_next(observations[0], 2), predictions[0], atol=1e-4)
    assert adapted.decode(adapted.encode(observations[0])).shape == (14, 14)


@pytest.mark.parametrize(
    ("observation", "message"),
    [(np.zeros(196), r"\(196,\); expected \(14, 14\)"), (np.full((14, 14), np.nan), "NaN")],
)
def test_invalid_observations_are_rejected(adapted, observation, message):
    with pytest.raises(ValueError, match=message):
        adapted.act(observation)


def test_an_adapted_agent_is_saved_whole(adapted, target, source, tmp_path):
    adapted.save(tmp_path / "agent")
    loaded = dynaae.Agent.load(tmp_path / "agent")
    observations = target.test_observations
    np.testing.assert_array_equal(loaded.act(observations), adapted.act(observations))
    np.testing.assert_array_equal(loaded.encode(observations), adapted.encode(observations))
    assert source.reward(loaded.source) == source.reward(adapted.source)
    assert (loaded.report, loaded.config) == (adapted.report, adapted.config)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["agent", "agent.samples"]


def test_imagine_takes_lists(named_agent, rng):
    latents = named_agent.encode(rng.random((2, 3)))
    expected = named_agent.imagine(latents, np.array([-90, 90]))
    batch = named_agent.imagine(latents.tolist(), [-90, 90])
    single = named_agent.imagine(latents[0].tolist(), -90)
    np.testing.assert_allclose(batch, expected, atol=1e-4)
    np.testing.assert_allclose(single, expected[0], atol=1e-4)
    with pytest.raises(ValueError, match="found 3; expected 2"):
        named_agent.imagine(latents, [0, 0, 0])


def test_columns_are_read_by_name_before_and_after_saving(named_agent, tmp_path):
    observations = make_skewed_system(2, count=200)[0].observations
    reversed_frame = pd.DataFrame(observations[:, ::-1], columns=list("cba"))
    expected_actions = named_agent.act(observations)
    assert (named_agent.act(reversed_frame.to_numpy()) != expected_actions).any()

    named_agent.save(tmp_path / "agent.npz")
    named_agent.translate.save(tmp_path / "translator.npz")
    loaded_agent = dynaae.Agent.load(tmp_path / "agent.npz")
    loaded_translator = dynaae.Translator.load(tmp_path / "translator.npz")
    for agent in (named_agent, loaded_agent):
        np.testing.assert_array_equal(agent.act(reversed_frame), expected_actions)
    for translator in (named_agent.translate, loaded_agent.translate, loaded_translator):
        actual = translator(reversed_frame)
        np.testing.assert_array_equal(actual, named_agent.translate(observations))


def test_action_names_and_every_source_log_are_saved(named_agent, tmp_path):
    replace(named_agent, action_names=("force",)).save(tmp_path / "agent.npz")
    loaded = dynaae.Agent.load(tmp_path / "agent.npz")
    assert loaded.action_names == loaded.translate.source_action_names == ("force",)
    assert [len(batch.actions) for batch in loaded.samples] == [300, 500]
    np.testing.assert_equal(loaded.samples, named_agent.samples)
