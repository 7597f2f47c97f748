"""The poster's networks, as pure functions of a dictionary of parameters.

encoder        observation x -> Gaussian q(z|x)          one for each domain
decoder        latent z -> observation                   one for each domain
dynamics       latent, action -> prediction code         learned on the source, then frozen
next_decoder   prediction code -> next observation       one for each domain, unless tied
policy         latent -> action                          learned on the source, then frozen
discriminator  latent -> logit that it is the source's   used only in stage 3

A prediction code f(z, a) has a latent's size, but is not in the encoder's space: it has its own
decoder, and no loss relates it to the latent of the next observation.
"""

import math

import autograd.numpy as anp
import numpy as np

from dynaae_np.poster.engine import forward, init_mlp
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.types import Array, Generator, NetworkParameters

ACTION_INPUT_SCALE = 3.0  # balances a few action columns against many latent columns
INITIAL_LOG_STD = -2  # little sampling noise, so that the decoders use the latents from the start
MAX_LOG_STD = 3.0  # one outlier must not overflow the exponential
TARGET_WEIGHT_SCALE = 0.5  # smaller random weights leave less of the result to the seed


def init_autoencoder(feature_count: int, settings: Settings, rng: Generator) -> NetworkParameters:
    """Draw one domain's encoder and decoders, for observations of `feature_count` columns."""
    encoder_sizes = [
        feature_count,
        settings.encoder_width,
        settings.width,
        2 * settings.latent_size,
    ]
    encoder = init_mlp(encoder_sizes, rng)
    _, output_bias = encoder[-1]
    output_bias[settings.latent_size :] = INITIAL_LOG_STD

    decoder_sizes = [settings.latent_size, settings.width, settings.width, feature_count]
    networks = {"encoder": encoder, "decoder": init_mlp(decoder_sizes, rng)}
    if not settings.tie_decoders:
        networks["next_decoder"] = init_mlp(decoder_sizes, rng)
    return networks


def init_target_autoencoder(
    feature_count: int, settings: Settings, rng: Generator
) -> NetworkParameters:
    """Draw a target autoencoder for `feature_count` columns, with output weights of zero.

    Random output weights would select a local minimum at random. With zeros, every latent mean
    is 0, and the gradient through the frozen dynamics sets the first direction.
    """
    networks = init_autoencoder(feature_count, settings, rng)
    for network in networks.values():
        for weights, _ in network[:-1]:
            weights *= TARGET_WEIGHT_SCALE
        output_weights, _ = network[-1]
        output_weights[:] = 0
    return networks


def init_shared_networks(action_size: int, settings: Settings, rng: Generator) -> NetworkParameters:
    """Draw the dynamics and the policy, for encoded actions of `action_size` columns."""
    latent_size = settings.latent_size
    width = math.ceil(settings.width / 2)
    return {
        "dynamics": init_mlp([latent_size + action_size, width, width, latent_size], rng),
        "policy": init_mlp([latent_size, width, width, action_size], rng),
    }


def init_discriminator(settings: Settings, rng: Generator) -> NetworkParameters:
    """Draw the discriminator, which has one output logit."""
    width = math.ceil(settings.width / 2)
    return {"discriminator": init_mlp([settings.latent_size, width, width, 1], rng)}


def split_gaussian_parameters(encoder_outputs: Array) -> tuple[Array, Array]:
    """Split (n, 2 * latent_size) outputs into the mean and log std of q(z|x)."""
    mean, log_std = anp.split(encoder_outputs, 2, axis=1)
    return mean, anp.clip(log_std, -np.inf, MAX_LOG_STD)


def encode_observations(networks: NetworkParameters, observations: Array) -> tuple[Array, Array]:
    """Map (n, features) observations to the (n, latent_size) mean and log std of q(z|x)."""
    return split_gaussian_parameters(forward(networks["encoder"], observations))


def sample_latents(mean: Array, log_std: Array, rng: Generator) -> Array:
    """Draw z = mean + std * noise, all (n, latent_size).

    This is the reparameterisation trick: the gradient passes through z to the mean and the std.
    """
    return mean + anp.exp(log_std) * rng.standard_normal(mean.shape, np.float32)


def apply_dynamics(networks: NetworkParameters, latents: Array, actions: Array) -> Array:
    """Map (n, latent_size) latents and (n, action_size) actions to prediction codes f(z, a)."""
    inputs = anp.concatenate([latents, ACTION_INPUT_SCALE * actions], axis=1)
    return forward(networks["dynamics"], inputs)


def predict_next_observations(networks: NetworkParameters, latents: Array, actions: Array) -> Array:
    """Decode the result of `apply_dynamics` to (n, features) next observations."""
    decoder = networks.get("next_decoder", networks["decoder"])
    return forward(decoder, apply_dynamics(networks, latents, actions))
