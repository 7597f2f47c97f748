"""The poster's objectives. Each loss is minus its formula, with one sample for each expectation."""

import numpy as np

from dynaae_np.poster.engine import forward
from dynaae_np.poster.engine.losses import (
    compute_cross_entropy,
    compute_kl_to_standard_normal,
    compute_logistic_loss,
    compute_mae,
    compute_mse,
)
from dynaae_np.poster.networks import encode_observations, predict_next_observations, sample_latents
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.types import Array, Generator, LossTerms, NetworkParameters, TransitionBatch


def compute_source_loss(
    networks: NetworkParameters, batch: TransitionBatch, settings: Settings, rng: Generator
) -> LossTerms:
    """Stage 1: a variational autoencoder's evidence lower bound, plus next-observation prediction.

        E_q(z|x) [ log p(x|z) + log p(x'|f(z, a)) ] - prior_weight * KL(q(z|x) || N(0, I))

    Args:
        networks: The source's encoder and decoders, and the dynamics f.
        batch: n source transitions (x, a, x').
        settings: Gives `prior_weight` and `absolute_loss`.
        rng: Draws z.

    Returns:
        The three weighted scalar terms.
    """
    compute_error = compute_mae if settings.absolute_loss else compute_mse
    mean, log_std = encode_observations(networks, batch.observations)
    latents = sample_latents(mean, log_std, rng)
    decoded = forward(networks["decoder"], latents)
    predicted = predict_next_observations(networks, latents, batch.actions)
    return {
        "reconstruction": compute_error(decoded, batch.observations),
        "next_observation": compute_error(predicted, batch.next_observations),
        "prior": settings.prior_weight * compute_kl_to_standard_normal(mean, log_std),
    }


def compute_cloning_loss(
    networks: NetworkParameters, latents: Array, actions: Array, is_discrete: bool
) -> Array:
    """Stage 2: behaviour cloning, E_q(z|x) log policy(a|z).

    Args:
        networks: Holds the policy.
        latents: (n, latent_size) z, from the source's q(z|x).
        actions: (n, action_size) encoded actions of the expert.
        is_discrete: Whether the policy is categorical, or else Gaussian.

    Returns:
        The scalar loss.
    """
    compute_error = compute_cross_entropy if is_discrete else compute_mse
    return compute_error(forward(networks["policy"], latents), actions)


def compute_target_loss(
    networks: NetworkParameters, latents: Array, batch: TransitionBatch, settings: Settings
) -> LossTerms:
    """Stage 3: reconstruct, fool the discriminator D, and predict through the frozen dynamics f.

        E_q(z|x) [ log p(x|z) + log D(z) + log p(x'|f(z, a)) ]

    Args:
        networks: The target's decoders, f and D.
        latents: (n, latent_size) z, from the target's q(z|x).
        batch: The n target transitions (x, a, x') that `latents` encode.
        settings: Gives `absolute_loss` and the three weights.

    Returns:
        The weighted scalar terms. A weight of zero omits its term, as in the poster's ablation.
    """
    compute_error = compute_mae if settings.absolute_loss else compute_mse
    terms = {}
    if settings.reconstruction_weight:
        decoded = forward(networks["decoder"], latents)
        error = compute_error(decoded, batch.observations)
        terms["reconstruction"] = settings.reconstruction_weight * error
    if settings.adversarial_weight:
        logits = forward(networks["discriminator"], latents)
        terms["adversarial"] = settings.adversarial_weight * compute_logistic_loss(logits)
    if settings.dynamics_weight:
        predicted = predict_next_observations(networks, latents, batch.actions)
        error = compute_error(predicted, batch.next_observations)
        terms["next_observation"] = settings.dynamics_weight * error
    return terms


def compute_discriminator_loss(
    networks: NetworkParameters, source_latents: Array, target_latents: Array
) -> Array:
    """Stage 3's adversary: classify latents by domain, E_source log D(z) + E_target log(1 - D(z)).

    Args:
        networks: Holds the discriminator D.
        source_latents: (n, latent_size), as constants.
        target_latents: (n, latent_size), as constants.

    Returns:
        The scalar loss, averaged over all 2n rows.
    """
    logits = forward(networks["discriminator"], np.concatenate([source_latents, target_latents]))
    signs = np.ones((len(logits), 1), np.float32)
    signs[len(source_latents) :] = -1
    return compute_logistic_loss(signs * logits)
