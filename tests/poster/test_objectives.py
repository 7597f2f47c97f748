"""The poster's networks and losses, with gradients checked against finite differences."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from autograd import grad

from dynaae_np.poster import networks as models
from dynaae_np.poster import objectives
from dynaae_np.poster.engine import forward
from dynaae_np.poster.engine.fast import flatten_parameters, unflatten_parameters
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.types import TransitionBatch

POSTER_SETTINGS = Settings(latent_size=3, width=6, encoder_width=5, prior_weight=0.3)
TIED_SETTINGS = replace(POSTER_SETTINGS, tie_decoders=True, absolute_loss=False)


def make_networks_and_batch(settings, rng):
    """Make every network, and a batch of 7 transitions, in float64."""
    networks = models.init_autoencoder(4, settings, rng)
    networks |= models.init_shared_networks(2, settings, rng)
    networks |= models.init_discriminator(settings, rng)
    networks = unflatten_parameters(flatten_parameters(networks).astype(float), networks)
    return networks, TransitionBatch(*(rng.standard_normal((7, size)) for size in (4, 2, 4)))


def estimate_gradient(function, vector, step_size=1e-6):
    steps = step_size * np.eye(len(vector))
    differences = [function(vector + step) - function(vector - step) for step in steps]
    return np.array(differences) / (2 * step_size)


def compute_target_terms(networks, batch, settings, rng):
    latents = models.sample_latents(*models.encode_observations(networks, batch.observations), rng)
    return objectives.compute_target_loss(networks, latents, batch, settings)


def compute_cloning_terms(is_discrete, networks, batch, settings, rng):
    latents = models.sample_latents(*models.encode_observations(networks, batch.observations), rng)
    actions = np.eye(2)[batch.actions.argmax(axis=1)] if is_discrete else batch.actions
    return {"cloning": objectives.compute_cloning_loss(networks, latents, actions, is_discrete)}


def compute_discriminator_terms(networks, batch, settings, rng):
    source_latents = batch.observations[:, :3]
    target_latents = batch.next_observations[:, :3]
    loss = objectives.compute_discriminator_loss(networks, source_latents, target_latents)
    return {"discriminator": loss}


OBJECTIVES = {
    "source": objectives.compute_source_loss,
    "target": compute_target_terms,
    "discrete cloning": partial(compute_cloning_terms, True),
    "continuous cloning": partial(compute_cloning_terms, False),
    "discriminator": compute_discriminator_terms,
}


@pytest.mark.parametrize("settings", [POSTER_SETTINGS, TIED_SETTINGS], ids=["poster", "tied"])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_loss_gradients_match_finite_differences(rng, name, settings):
    networks, batch = make_networks_and_batch(settings, rng)

    def compute_loss(vector):
        views = unflatten_parameters(vector, networks)
        return sum(OBJECTIVES[name](views, batch, settings, np.random.default_rng(1)).values())

    vector = flatten_parameters(networks)
    expected = estimate_gradient(compute_loss, vector)
    assert np.abs(expected).max() > 1e-4
    np.testing.assert_allclose(grad(compute_loss)(vector), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("weight_name", "term"),
    [
        ("reconstruction_weight", "reconstruction"),
        ("adversarial_weight", "adversarial"),
        ("dynamics_weight", "next_observation"),
    ],
)
def test_zero_weight_removes_only_its_term(rng, weight_name, term):
    networks, batch = make_networks_and_batch(POSTER_SETTINGS, rng)
    expected = compute_target_terms(networks, batch, POSTER_SETTINGS, np.random.default_rng(1))
    del expected[term]
    settings = replace(POSTER_SETTINGS, **{weight_name: 0})
    assert compute_target_terms(networks, batch, settings, np.random.default_rng(1)) == expected


def test_discriminator_loss_labels_the_source_positive():
    networks = {"discriminator": [(np.ones((1, 1)), np.zeros(1))]}
    positive = np.full((2, 1), 20.0)
    assert objectives.compute_discriminator_loss(networks, positive, -positive) < 1e-6
    assert objectives.compute_discriminator_loss(networks, -positive, positive) > 19


def test_sampled_latents_have_the_encoders_mean_and_capped_std(rng):
    encoder_outputs = np.tile([5, 0, np.log(2), 1000], (20_000, 1))
    latents = models.sample_latents(*models.split_gaussian_parameters(encoder_outputs), rng)
    assert latents[:, 0].mean() == pytest.approx(5, abs=0.05)
    np.testing.assert_allclose(latents.std(axis=0), [2, np.exp(models.MAX_LOG_STD)], rtol=0.02)


def test_initial_target_networks_output_zero_means(rng):
    networks = models.init_target_autoencoder(4, POSTER_SETTINGS, rng)
    mean, log_std = models.encode_observations(networks, rng.standard_normal((7, 4)))
    np.testing.assert_array_equal(mean, 0)
    np.testing.assert_array_equal(log_std, models.INITIAL_LOG_STD)
    np.testing.assert_array_equal(forward(networks["decoder"], rng.standard_normal((7, 3))), 0)
