"""Behaviour cloning beyond the poster: joint training with stage 1, and a validation score."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dynaae_np.agents.perturbation import AdversarialPerturbation
from dynaae_np.config import Config
from dynaae_np.logs import ActionEncoder
from dynaae_np.poster import Adam, forward, minimize_adam
from dynaae_np.poster.networks import encode_observations, sample_latents
from dynaae_np.poster.objectives import compute_cloning_loss, compute_source_loss
from dynaae_np.report import Report
from dynaae_np.types import (
    EPSILON,
    Array,
    Generator,
    LossTerms,
    NetworkParameters,
    TrainingResult,
    TransitionBatch,
)

SOURCE_LOSS_INTERVAL = 2  # the decoders and the dynamics need fewer steps than the policy
# The input perturbation grows while the policy overfits, and shrinks otherwise.
PERTURBATION_INTERVAL = 50  # steps; an update costs two large forward passes
PERTURBATION_INCREMENT = 0.2  # reaches full strength early in training
TRAINING_LOSS_ROWS = 2000  # estimates the training loss precisely enough
OVERFITTING_LOSS_RATIO = 2  # of the validation loss to the training loss
# The skill score must exceed its chance level, which falls as 1 / sqrt(validation rows).
CHANCE_STANDARD_ERRORS = 2
SKILL_THRESHOLD_FLOOR = 0.1  # a lower score is of no use, however significant
SKILL_THRESHOLD_CAP = 0.5  # few demonstrations must still be able to pass


class Demonstrations(NamedTuple):
    """An expert's decisions, as network inputs and targets."""

    observations: Array  # (n, features), scaled
    actions: Array  # (n, action_size), one-hot or standardised

    def select_rows(self, rows: Array | slice) -> Demonstrations:
        """Index both arrays by `rows`."""
        return Demonstrations(self.observations[rows], self.actions[rows])


def fit_source_with_cloning(
    networks: NetworkParameters,
    transitions: TransitionBatch,
    training: Demonstrations,
    validation: Demonstrations,
    is_discrete: bool,
    config: Config,
    rng: Generator,
) -> TrainingResult:
    """Run stages 1 and 2 jointly, so that the cloning loss trains the encoder too.

        loss = source loss + cloning_weight * cloning loss on perturbed observations

    Args:
        networks: The initial encoder, decoders, dynamics and policy.
        transitions: The source's transitions.
        training: The expert's demonstrations to clone.
        validation: Other demonstrations, which measure overfitting.
        is_discrete: Whether the actions are one-hot.
        config: The loss weights, step count, minibatch sizes and learning rate.
        rng: Draws minibatches and latents.

    Returns:
        A trained copy of `networks`, and the loss history.
    """
    optimizer = Adam(networks)
    poster_settings = config.poster_settings
    perturbation = AdversarialPerturbation(training.observations, rng, strength=0)

    def evaluate_cloning_loss(observations: Array, actions: Array) -> Array:
        """Evaluate at the latent means, with the current weights as constants."""
        latents, _ = encode_observations(optimizer.networks, observations)
        return compute_cloning_loss(optimizer.networks, latents, actions, is_discrete)

    def compute_loss_terms(current: NetworkParameters, step: int) -> LossTerms:
        if (step + 1) % PERTURBATION_INTERVAL == 0:
            training_loss = evaluate_cloning_loss(*training.select_rows(slice(TRAINING_LOSS_ROWS)))
            is_overfitted = (
                evaluate_cloning_loss(*validation) > OVERFITTING_LOSS_RATIO * training_loss
            )
            change = PERTURBATION_INCREMENT if is_overfitted else -PERTURBATION_INCREMENT
            perturbation.strength = min(max(perturbation.strength + change, 0), 1)
        rows = rng.integers(len(training.actions), size=config.cloning_batch)
        observations, actions = training.select_rows(rows)
        perturbed = perturbation(observations, partial(evaluate_cloning_loss, actions=actions))
        latents = sample_latents(*encode_observations(current, perturbed), rng)
        cloning_loss = compute_cloning_loss(current, latents, actions, is_discrete)

        terms = {}
        if step % SOURCE_LOSS_INTERVAL == 0:
            batch = transitions.sample_minibatch(config.source_batch, rng)
            terms = compute_source_loss(current, batch, poster_settings, rng)
        return terms | {"cloning": config.cloning_weight * cloning_loss}

    return minimize_adam(
        optimizer, compute_loss_terms, "stage 1", config.source_steps, config.source_rate
    )


def validate_clone(
    networks: NetworkParameters, validation: Demonstrations, action_encoder: ActionEncoder
) -> Report:
    """Report the skill score, 1 - MSE(policy) / MSE(best constant action), on encoded actions.

    Raises:
        ValueError: If the score on `validation` is no better than chance.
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
    skill = 1 - error / (baseline_error + EPSILON)

    row_count = len(validation.actions)
    chance_level = CHANCE_STANDARD_ERRORS / row_count**0.5
    min_skill = min(max(chance_level, SKILL_THRESHOLD_FLOOR), SKILL_THRESHOLD_CAP)
    summary = f"cloning_skill={skill:.2f} on {row_count} validation rows (minimum {min_skill:.2f})"
    if skill < min_skill:
        raise ValueError(
            f"actions: they cannot be predicted from the observations: {summary}; "
            "pass demonstrations from an expert, or more of them"
        )
    return Report(f"Cloned: {summary}.", measures={"cloning_skill": skill})
