"""Iterative closest point with an agent's encoder as the map, for nonlinear shifts of digits.

The loss is `|encoder(perturb(x)) - z|^2`, where z is the source latent that is matched to x. The
source's latents cluster by action, so the target's are drawn into those clusters.

Matched pairs repeat the encoder's own errors near the decision boundaries. So they are mixed with
back-translations: source observations that are mapped into the target's features, and whose latents
are known exactly. These have the map's bias, so they are added once matching has corrected it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.networks import compute_step_count
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.numerics.linalg import compute_covariance, compute_covariance_transform
from dynaae_np.numerics.neighbors import Matches, match_nearest_neighbors
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.poster import Adam, compute_mse, forward, minimize_adam
from dynaae_np.poster.networks import encode_observations
from dynaae_np.types import Array, Generator, LossTerms, MLPParameters, NetworkParameters

MAX_SKIP_TEST_ROWS = 2000  # enough to estimate a mean distance
SKIP_TOLERANCE = 0.1  # a smaller excess over the source's own distance is noise
REMATCHING_SAMPLE_SIZE = 2000  # matching is quadratic in this
BACK_TRANSLATION_START_FRACTION = 0.4  # of the steps; earlier, the map's bias persists
BACK_TRANSLATION_RATIO = 0.25  # per matched pair; real observations must dominate
LEARNING_RATE_SCALE = 0.5  # the encoder is already trained

type Perturbation = Callable[[Array, Callable[[Array], Array]], Array]


class BackTranslations(NamedTuple):
    """The source's observations in the target's features, with the source encoder's latents."""

    observations: Array  # (m, p)
    latents: Array  # (m, d)


def back_translate_observations(
    network: MLPParameters, target_observations: Array, source_observations: Array, ridge: float
) -> Array:
    """Map source observations to the target's features, by regressing x on `network(x)`.

    Args:
        network: The aligned map, from p target features to q source features.
        target_observations: The rows x, shape (n, p).
        source_observations: Shape (m, q).
        ridge: The penalty of the regression.

    Returns:
        Shape (m, p).
    """
    translations = forward(network, target_observations)
    return fit_ridge_regression(translations, target_observations, ridge)(source_observations)


def refine_encoder(
    encoder: MLPParameters,
    policy: MLPParameters,
    source: BackTranslations,
    observations: Array,
    validation_observations: Array,
    perturb: Perturbation,
    settings: AlignmentSettings,
    rng: Generator,
) -> MLPParameters:
    """Fine-tune a target encoder on matched latents, and average it with the initial encoder.

        parameters = w * initial + (1 - w) * fine-tuned,  w = min(1, u(fine-tuned) / u(initial))

    Here u is the policy's uncertainty on the validation observations. Wrong pairs, as from sensor
    noise or unequal class priors, reduce it little, so most of their effect is reverted.

    Args:
        encoder: The initial encoder, from p target features to Gaussians over d latents.
        policy: From latents to the logits of discrete actions.
        source: The latents to match, and their back-translated observations.
        observations: The target's shuffled features to fit, shape (n, p).
        validation_observations: The target's held-out features, shape (k, p).
        perturb: Maps a minibatch and its loss function to a perturbed minibatch.
        settings: Its `refinement` and `training` parts are used.
        rng: The source of the samples and the minibatches.

    Returns:
        The averaged encoder, or `encoder` itself if w = 1 or its latents already match.
    """
    options = settings.refinement
    if _is_within_source_distribution(encoder, observations, source.latents, rng):
        return encoder

    optimizer = Adam({"encoder": encoder})
    initial_parameters = optimizer.parameter_vector.copy()
    step_count = compute_step_count(len(observations), settings.training, options.step_fraction)
    minibatches = _generate_minibatches(optimizer, observations, source, step_count, settings, rng)

    def compute_loss_terms(networks: NetworkParameters, _step: int) -> LossTerms:
        inputs, latents = next(minibatches)
        inputs = perturb(inputs, partial(_compute_matching_loss, optimizer.networks, latents))
        return {"matching": _compute_matching_loss(networks, latents, inputs)}

    learning_rate = LEARNING_RATE_SCALE * settings.training.learning_rate
    minimize_adam(optimizer, compute_loss_terms, "refinement", step_count, learning_rate)
    refined = optimizer.networks["encoder"]  # views of `optimizer.parameter_vector`

    initial_uncertainty = compute_policy_uncertainty(encoder, policy, validation_observations)
    refined_uncertainty = compute_policy_uncertainty(refined, policy, validation_observations)
    if refined_uncertainty >= initial_uncertainty:
        return encoder
    initial_weight = refined_uncertainty / initial_uncertainty
    optimizer.parameter_vector += initial_weight * (initial_parameters - optimizer.parameter_vector)
    return refined


def compute_policy_uncertainty(
    encoder: MLPParameters, policy: MLPParameters, observations: Array
) -> float:
    """Compute the mean of 1 - the greatest action probability over `observations`, shape (n, p)."""
    latents, _ = encode_observations({"encoder": encoder}, observations)
    logits = forward(policy, latents)
    max_probabilities = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    return float(np.mean(1 - max_probabilities))


def _is_within_source_distribution(
    encoder: MLPParameters,
    observations: Array,
    source_latents: Array,
    rng: Generator,
) -> bool:
    """Test whether the target's latents are as near to the source's as the source's own are.

    Args:
        encoder: From p target features to Gaussians over d latents.
        observations: The target's shuffled features, shape (n, p).
        source_latents: In random order, shape (m, d).
        rng: The source of the sample.

    Returns:
        Whether the ratio of the RMS nearest-neighbor distances is at most `1 + skip_tolerance`.
    """
    row_count = min(MAX_SKIP_TEST_ROWS, len(source_latents) // 2, len(observations))
    reference_matches = match_nearest_neighbors(
        source_latents[:row_count], source_latents[-row_count:]
    )
    _, matches = _match_latents({"encoder": encoder}, observations[:row_count], source_latents, rng)
    max_squared_distance = (1 + SKIP_TOLERANCE) ** 2 * reference_matches.squared_distances.mean()
    return bool(matches.squared_distances.mean() <= max_squared_distance)


def _match_latents(
    networks: NetworkParameters,
    observations: Array,
    source_latents: Array,
    rng: Generator,
) -> tuple[Array, Matches]:
    """Match the latents of observations to an equally large sample of the source's latents.

    They first get the sample's mean and covariance, so that an encoder gains nothing by shrinking.

    Args:
        networks: Holds the current encoder.
        observations: The target's features, shape (n, p).
        source_latents: Shape (m, d).
        rng: The source of the sample.

    Returns:
        The sample, shape (min(n, m), d), and the pairs of its rows and the observations' rows.
    """
    sample = source_latents[rng.permutation(len(source_latents))[: len(observations)]]
    latents, _ = encode_observations(networks, observations)
    coloring = compute_covariance_transform(compute_covariance(latents), compute_covariance(sample))
    latents = (latents - latents.mean(axis=0)) @ coloring + sample.mean(axis=0)
    return sample, match_nearest_neighbors(sample, latents)


def _generate_minibatches(
    optimizer: Adam,
    observations: Array,
    source: BackTranslations,
    step_count: int,
    settings: AlignmentSettings,
    rng: Generator,
) -> Iterator[tuple[Array, Array]]:
    """Yield minibatches, and rematch with the optimizer's encoder after each pass over the pairs.

    Args:
        optimizer: Holds the current encoder and the index of the current step.
        observations: The target's features, shape (n, p).
        source: The latents to match, and their back-translated observations.
        step_count: The total number of gradient steps.
        settings: Its `refinement` and `training` parts are used.
        rng: The source of the samples and their order.

    Yields:
        The encoder's inputs, shape (b, p), and their expected latents, shape (b, d).
    """
    while True:
        sample = observations[rng.permutation(len(observations))[:REMATCHING_SAMPLE_SIZE]]
        source_sample, matches = _match_latents(optimizer.networks, sample, source.latents, rng)
        inputs = sample[matches.target_indices]
        latents = source_sample[matches.source_indices]
        if optimizer.step_count >= BACK_TRANSLATION_START_FRACTION * step_count:
            row_count = round(BACK_TRANSLATION_RATIO * len(inputs))
            rows = rng.integers(len(source.latents), size=row_count)
            inputs = np.vstack([inputs, source.observations[rows]])
            latents = np.vstack([latents, source.latents[rows]])

        minibatch_count = 1 + len(inputs) // settings.training.batch_size
        for indices in np.array_split(rng.permutation(len(inputs)), minibatch_count):
            yield inputs[indices], latents[indices]


def _compute_matching_loss(networks: NetworkParameters, latents: Array, inputs: Array) -> Array:
    means, _ = encode_observations(networks, inputs)
    return compute_mse(means, latents)
