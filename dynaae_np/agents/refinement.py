"""Iterative closest point with an agent's encoder as the map, for nonlinear shifts of digits.

The loss is `|encoder(perturb(x)) - z|^2`, where z is the source latent that is matched to x. The
source's latents cluster by action, so the target's are drawn into those clusters.

Matched pairs repeat the encoder's own errors near the decision boundaries. So they are mixed with
back-translations: source observations that are mapped into the target's features, and whose latents
are known exactly. These have the map's bias, so they are added once matching has corrected it.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dynaae_np.agents.agent import Agent
from dynaae_np.agents.perturbation import AdversarialPerturbation
from dynaae_np.alignment.networks import compose_networks, compute_step_count
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.numerics.linalg import compute_covariance, compute_covariance_transform
from dynaae_np.numerics.neighbors import Matches, match_nearest_neighbors
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.poster import Adam, compute_mse, forward, minimize_adam
from dynaae_np.poster.networks import encode_observations
from dynaae_np.types import Array, Generator, LossTerms, MLPParameters, NetworkParameters

SAMPLE_SIZE = 2000  # of each domain in one matching, which is quadratic in this
SKIP_TOLERANCE = 0.1  # a smaller excess over the source's own RMS distance is noise
BACK_TRANSLATION_RIDGE = 1e-3  # the map's outputs may be collinear
BACK_TRANSLATION_START_FRACTION = 0.4  # of the steps; earlier, the map's bias persists
BACK_TRANSLATION_RATIO = 0.25  # per matched pair; real observations must dominate
PERTURBATION_STRENGTH = 0.8  # the encoder must generalize from inexact pairs
LEARNING_RATE_SCALE = 0.5  # the encoder is already trained


def refine_encoder(
    agent: Agent, feature_map: MLPParameters, problem: AlignmentProblem, rng: Generator
) -> MLPParameters:
    """Fine-tune the source's encoder behind a map, and average it with the initial one.

        parameters = w * initial + (1 - w) * fine-tuned,  w = min(1, u(fine-tuned) / u(initial))

    Here u is the policy's uncertainty on the validation observations. Wrong pairs, as from sensor
    noise or unequal class priors, reduce it little, so most of their effect is reverted.

    Args:
        agent: Its source's encoder and samples, and its policy of discrete actions, are used.
        feature_map: The aligned map, from the target's features to the source's.
        problem: The target's rows, and the settings of training.
        rng: The source of the samples and the minibatches.

    Returns:
        The target's encoder. It is not fine-tuned if its latents are as near to the source's as the
        source's own are.
    """
    settings = problem.settings
    observations = problem.split.all_but_validation.observations
    source_observations = agent.sample_observations
    source_latents, _ = encode_observations(agent.source_domain.networks, source_observations)
    encoder = compose_networks(feature_map, agent.source_domain.networks["encoder"])
    optimizer = Adam({"encoder": encoder})
    if _is_within_source_distribution(optimizer.networks, observations, source_latents):
        return encoder

    translations = forward(feature_map, observations)
    inverse_map = fit_ridge_regression(translations, observations, BACK_TRANSLATION_RIDGE)
    back_translations = inverse_map(source_observations)
    step_fraction = settings.refinement.step_fraction
    step_count = compute_step_count(len(observations), settings.training, step_fraction)

    def generate_minibatches() -> Iterator[tuple[Array, Array]]:
        """Yield inputs and their expected latents, and match again after each pass."""
        while True:
            inputs = observations[rng.permutation(len(observations))[:SAMPLE_SIZE]]
            latents = source_latents[rng.permutation(len(source_latents))[: len(inputs)]]
            matches = _match_latents(optimizer.networks, inputs, latents)
            inputs = inputs[matches.target_indices]
            latents = latents[matches.source_indices]
            if optimizer.step_count >= BACK_TRANSLATION_START_FRACTION * step_count:
                row_count = round(BACK_TRANSLATION_RATIO * len(inputs))
                rows = rng.integers(len(source_latents), size=row_count)
                inputs = np.vstack([inputs, back_translations[rows]])
                latents = np.vstack([latents, source_latents[rows]])
            minibatch_count = 1 + len(inputs) // settings.training.batch_size
            for rows in np.array_split(rng.permutation(len(inputs)), minibatch_count):
                yield inputs[rows], latents[rows]

    minibatches = generate_minibatches()
    perturb = AdversarialPerturbation(observations, rng, PERTURBATION_STRENGTH)

    def compute_loss_terms(networks: NetworkParameters, _step: int) -> LossTerms:
        inputs, latents = next(minibatches)
        inputs = perturb(inputs, partial(_compute_matching_loss, optimizer.networks, latents))
        return {"matching": _compute_matching_loss(networks, latents, inputs)}

    def compute_uncertainty() -> float:
        """Compute the current encoder's mean of 1 - the greatest action probability."""
        latents, _ = encode_observations(optimizer.networks, problem.split.validation.observations)
        logits = forward(agent.shared["policy"], latents)
        max_probabilities = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
        return float(np.mean(1 - max_probabilities))

    initial_parameters = optimizer.parameter_vector.copy()
    initial_uncertainty = compute_uncertainty()
    learning_rate = LEARNING_RATE_SCALE * settings.training.learning_rate
    minimize_adam(optimizer, compute_loss_terms, "refinement", step_count, learning_rate)
    uncertainty = compute_uncertainty()
    if uncertainty >= initial_uncertainty:
        return encoder
    initial_weight = uncertainty / initial_uncertainty
    optimizer.parameter_vector += initial_weight * (initial_parameters - optimizer.parameter_vector)
    return optimizer.networks["encoder"]  # views of `optimizer.parameter_vector`


def _is_within_source_distribution(
    networks: NetworkParameters, observations: Array, source_latents: Array
) -> bool:
    """Compare the matching distance of the target's shuffled features with the source's own."""
    row_count = min(SAMPLE_SIZE, len(source_latents) // 2, len(observations))
    sample = source_latents[:row_count]
    own_matches = match_nearest_neighbors(sample, source_latents[-row_count:])
    matches = _match_latents(networks, observations[:row_count], sample)
    max_squared_distance = (1 + SKIP_TOLERANCE) ** 2 * own_matches.squared_distances.mean()
    return bool(matches.squared_distances.mean() <= max_squared_distance)


def _match_latents(
    networks: NetworkParameters, observations: Array, source_latents: Array
) -> Matches:
    """Match latents with the source's mean and covariance, so that shrinking gains nothing."""
    latents, _ = encode_observations(networks, observations)
    coloring = compute_covariance_transform(*map(compute_covariance, (latents, source_latents)))
    latents = (latents - latents.mean(axis=0)) @ coloring + source_latents.mean(axis=0)
    return match_nearest_neighbors(source_latents, latents)


def _compute_matching_loss(networks: NetworkParameters, latents: Array, inputs: Array) -> Array:
    means, _ = encode_observations(networks, inputs)
    return compute_mse(means, latents)
