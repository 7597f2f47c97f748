"""Behaviour cloning beyond the poster: joint training with stage 1, and a validation score."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dynaae_np.agents.perturbation import AdversarialPerturbation
from dynaae_np.config import Config
from dynaae_np.logs import ActionEncoder
from dynaae_np.poster import Adam, forward, minimize_adam
from dynaae_np.poster.networks import encode_observations, sample_latents
from dynaae_np.poster.objectives import compute_cloning_loss, compute_source_loss
from dynaae_np.types import (
    Array,
    Generator,
    LossTerms,
    NetworkParameters,
    TrainingResult,
    TransitionBatch,
)


@dataclass(frozen=True)
class CloningSettings:
    """The tuned values of behaviour cloning."""

    # The validation split measures overfitting and the skill score.
    rows_per_validation_row: int = 5
    max_validation_rows: int = 1000  # enough to measure an accuracy to about 1%
    # The decoders and the dynamics need fewer gradient steps than the policy.
    source_loss_interval: int = 2
    # The input perturbation grows while the policy overfits, and shrinks otherwise.
    perturbation_update_interval: int = 50  # steps; an update costs two large forward passes
    perturbation_increment: float = 0.2  # reaches full strength early in training
    training_loss_row_count: int = 2000  # estimates the training loss precisely enough
    overfitting_loss_ratio: float = 2.0  # of the validation loss to the training loss
    # The skill score must exceed its chance level, which falls as 1 / sqrt(validation rows).
    chance_standard_errors: float = 2.0
    skill_threshold_floor: float = 0.1  # a lower score is of no use, however significant
    skill_threshold_cap: float = 0.5  # few demonstrations must still be able to pass
    baseline_error_epsilon: float = 1e-6  # the baseline's error is 0 if the actions are constant


class Demonstrations(NamedTuple):
    """An expert's decisions, as network inputs and targets."""

    observations: Array  # (n, features), scaled
    actions: Array  # (n, action_size), one-hot or standardised

    def select_rows(self, rows: Array | slice) -> Demonstrations:
        """Index both arrays by `rows`."""
        return Demonstrations(self.observations[rows], self.actions[rows])


class DemonstrationSplit(NamedTuple):
    """Disjoint demonstrations for training and for validation."""

    training: Demonstrations
    validation: Demonstrations


def split_demonstrations(shuffled: Demonstrations, settings: CloningSettings) -> DemonstrationSplit:
    """Hold out the first rows of demonstrations that are in random order."""
    row_count = len(shuffled.actions) // settings.rows_per_validation_row
    row_count = min(row_count, settings.max_validation_rows)
    return DemonstrationSplit(
        training=shuffled.select_rows(slice(row_count, None)),
        validation=shuffled.select_rows(slice(row_count)),
    )


def fit_source_with_cloning(
    networks: NetworkParameters,
    transitions: TransitionBatch,
    split: DemonstrationSplit,
    is_discrete: bool,
    perturbation: AdversarialPerturbation,
    config: Config,
    settings: CloningSettings,
    rng: Generator,
) -> TrainingResult:
    """Run stages 1 and 2 jointly, so that the cloning loss trains the encoder too.

        loss = source loss + cloning_weight * cloning loss on perturbed observations

    Args:
        networks: The initial encoder, decoders, dynamics and policy.
        transitions: The source's transitions.
        split: The expert's demonstrations.
        is_discrete: Whether the actions are one-hot.
        perturbation: Perturbs the cloned observations. Its `strength` is adjusted in place.
        config: The loss weights, step count, minibatch sizes and learning rate.
        settings: The tuned values.
        rng: Draws minibatches and latents.

    Returns:
        A trained copy of `networks`, and the loss history.
    """
    optimizer = Adam(networks)
    poster_settings = config.poster_settings

    def evaluate_cloning_loss(observations: Array, actions: Array) -> Array:
        """Evaluate at the latent means, with the current weights as constants."""
        latents, _ = encode_observations(optimizer.networks, observations)
        return compute_cloning_loss(optimizer.networks, latents, actions, is_discrete)

    def update_perturbation_strength() -> None:
        subsample = split.training.select_rows(slice(settings.training_loss_row_count))
        loss_limit = settings.overfitting_loss_ratio * evaluate_cloning_loss(*subsample)
        if evaluate_cloning_loss(*split.validation) > loss_limit:
            perturbation.strength = min(1, perturbation.strength + settings.perturbation_increment)
        else:
            perturbation.strength = max(0, perturbation.strength - settings.perturbation_increment)

    def compute_loss_terms(current: NetworkParameters, step: int) -> LossTerms:
        if (step + 1) % settings.perturbation_update_interval == 0:
            update_perturbation_strength()
        rows = rng.integers(len(split.training.actions), size=config.cloning_batch)
        observations, actions = split.training.select_rows(rows)
        perturbed = perturbation(observations, partial(evaluate_cloning_loss, actions=actions))
        latents = sample_latents(*encode_observations(current, perturbed), rng)
        cloning_loss = compute_cloning_loss(current, latents, actions, is_discrete)

        terms = {}
        if step % settings.source_loss_interval == 0:
            batch = transitions.sample_minibatch(config.source_batch, rng)
            terms = compute_source_loss(current, batch, poster_settings, rng)
        return terms | {"cloning": config.cloning_weight * cloning_loss}

    return minimize_adam(
        optimizer, compute_loss_terms, "stage 1", config.source_steps, config.source_rate
    )


def compute_skill_score(
    networks: NetworkParameters,
    validation: Demonstrations,
    action_encoder: ActionEncoder,
    settings: CloningSettings,
) -> float:
    """Compute 1 - MSE(policy) / MSE(best constant action), on encoded actions.

    Args:
        networks: The trained encoder and policy.
        validation: Demonstrations that were not trained on.
        action_encoder: Rounds or clips the policy's outputs to valid actions.
        settings: The tuned values.

    Returns:
        1 for a perfect clone, and 0 or less for one that is no better than a constant action.
    """
    latents, _ = encode_observations(networks, validation.observations)
    outputs = forward(networks["policy"], latents)
    predicted_actions = action_encoder.encode(action_encoder.decode(outputs))

    constant_action = validation.actions.mean(axis=0)
    if action_encoder.is_discrete:
        one_hot_actions = np.eye(len(constant_action), dtype=np.float32)
        constant_action = one_hot_actions[constant_action.argmax()]

    error = float(np.mean((predicted_actions - validation.actions) ** 2))
    baseline_error = float(np.mean((constant_action - validation.actions) ** 2))
    return 1 - error / (baseline_error + settings.baseline_error_epsilon)


def compute_min_skill_score(validation_row_count: int, settings: CloningSettings) -> float:
    """Compute the score below which the demonstrated actions count as unpredictable."""
    chance_level = settings.chance_standard_errors / validation_row_count**0.5
    return min(max(chance_level, settings.skill_threshold_floor), settings.skill_threshold_cap)
