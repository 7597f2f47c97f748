"""The three training stages: source training, behaviour cloning and target adaptation."""

import math
from collections.abc import Callable
from copy import deepcopy
from statistics import fmean
from typing import NamedTuple

from autograd.tracer import getval as stop_gradient

from dynaae_np.poster.engine import Adam, forward, minimize_adam
from dynaae_np.poster.networks import (
    encode_observations,
    init_autoencoder,
    init_discriminator,
    init_shared_networks,
    init_target_autoencoder,
    sample_latents,
    split_gaussian_parameters,
)
from dynaae_np.poster.objectives import (
    compute_cloning_loss,
    compute_discriminator_loss,
    compute_source_loss,
    compute_target_loss,
)
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.types import (
    Array,
    Generator,
    LossHistory,
    LossTerms,
    NetworkParameters,
    TrainingResult,
    TransitionBatch,
)

type TrainingCallback = Callable[[int, NetworkParameters], object]

CALLBACK_INTERVAL = 200  # steps; each call copies the networks
TARGET_BETA2 = 0.999  # Adam's usual value, which smooths the noisy adversarial gradients
TARGET_DECAY_FRACTION = 1 / 3  # leaving a poor local minimum takes many steps at the peak rate
FINAL_STEP_FRACTION = 0.1  # a final loss is the mean over this last part, as minibatches are noisy
CHANCE_LOSS = math.log(2)  # of a discriminator that cannot tell the domains apart
NEAR_CHANCE_LOSS = 0.66  # on tuning seeds, lower losses came with lower rewards


def fit_source(
    networks: NetworkParameters, transitions: TransitionBatch, settings: Settings, rng: Generator
) -> TrainingResult:
    """Stage 1: train a copy of the source's encoder, decoders and dynamics on its transitions."""

    def compute_loss_terms(current: NetworkParameters, step: int) -> LossTerms:
        batch = transitions.sample_minibatch(settings.source_batch, rng)
        return compute_source_loss(current, batch, settings, rng)

    return minimize_adam(
        Adam(networks), compute_loss_terms, "stage 1", settings.source_steps, settings.source_rate
    )


def fit_policy(
    networks: NetworkParameters,
    demonstrations: tuple[Array, Array],
    is_discrete: bool,
    settings: Settings,
    rng: Generator,
) -> TrainingResult:
    """Stage 2: clone the expert on the latents of the frozen source encoder.

    Args:
        networks: The source's encoder, and the initial policy.
        demonstrations: (n, features) observations and the expert's (n, action_size) actions.
        is_discrete: Whether the actions are one-hot.
        settings: The step count, minibatch size and learning rate.
        rng: Draws minibatches and latents.

    Returns:
        A trained copy of the policy alone, and the loss history.
    """
    observations, actions = demonstrations

    def compute_loss_terms(current: NetworkParameters, step: int) -> LossTerms:
        rows = rng.integers(len(actions), size=settings.cloning_batch)
        latents = sample_latents(*encode_observations(networks, observations[rows]), rng)
        return {"policy": compute_cloning_loss(current, latents, actions[rows], is_discrete)}

    optimizer = Adam({"policy": networks["policy"]})
    return minimize_adam(
        optimizer, compute_loss_terms, "stage 2", settings.policy_steps, settings.source_rate
    )


def fit_source_and_policy(
    transitions: TransitionBatch,
    demonstrations: tuple[Array, Array],
    settings: Settings,
    rng: Generator,
) -> TrainingResult:
    """Run stages 1 and 2 on newly initialised networks, for one-hot actions."""
    networks = init_autoencoder(transitions.observations.shape[1], settings, rng)
    networks |= init_shared_networks(transitions.actions.shape[1], settings, rng)
    networks, history = fit_source(networks, transitions, settings, rng)
    policy, policy_history = fit_policy(networks, demonstrations, True, settings, rng)
    return networks | policy, history | policy_history


def fit_target(
    networks: NetworkParameters,
    frozen: NetworkParameters,
    transitions: TransitionBatch,
    source_gaussians: Array,
    settings: Settings,
    rng: Generator,
    watch: TrainingCallback | None = None,
) -> TrainingResult:
    """Stage 3: train the target's networks against a discriminator, through the frozen dynamics.

    Args:
        networks: The target's initial encoder and decoders.
        frozen: Holds the source's dynamics.
        transitions: The target's transitions.
        source_gaussians: (m, 2 * latent_size) outputs of the source's encoder on source data.
        settings: The loss weights, step count, minibatch size and Adam's settings.
        rng: Draws the discriminator, minibatches and latents.
        watch: Called with (step, a copy of the target's networks) every `CALLBACK_INTERVAL` steps.

    Returns:
        A trained copy of `networks`, and the loss history.
    """
    optimizer = Adam(networks | init_discriminator(settings, rng), settings.momentum, TARGET_BETA2)
    target_networks = {name: optimizer.networks[name] for name in networks}
    # One step updates both players, and neither's loss may move the other's weights. So the target
    # loss reads the discriminator's untraced views, and the discriminator reads untraced latents.
    constants = {
        "dynamics": frozen["dynamics"],
        "discriminator": optimizer.networks["discriminator"],
    }

    def compute_loss_terms(current: NetworkParameters, step: int) -> LossTerms:
        if watch and step % CALLBACK_INTERVAL == 0:
            watch(step, deepcopy(target_networks))
        batch = transitions.sample_minibatch(settings.target_batch, rng)
        latents = sample_latents(*encode_observations(current, batch.observations), rng)
        terms = compute_target_loss(current | constants, latents, batch, settings)
        if settings.adversarial_weight:
            rows = rng.integers(len(source_gaussians), size=settings.target_batch)
            source_latents = sample_latents(*split_gaussian_parameters(source_gaussians[rows]), rng)
            terms["discriminator"] = compute_discriminator_loss(
                current, source_latents, stop_gradient(latents)
            )
        return terms

    _, history = minimize_adam(
        optimizer,
        compute_loss_terms,
        "stage 3",
        settings.target_steps,
        settings.target_rate,
        TARGET_DECAY_FRACTION,
    )
    return target_networks, history


def fit_target_from_scratch(
    source_networks: NetworkParameters,
    source_observations: Array,
    transitions: TransitionBatch,
    settings: Settings,
    rng: Generator,
    watch: TrainingCallback | None = None,
) -> TrainingResult:
    """Stage 3 as the poster runs it: `fit_target` on newly initialised networks.

    Args:
        source_networks: The source's trained encoder and dynamics.
        source_observations: (m, source features), whose latents are the discriminator's positives.
        transitions: The target's transitions.
        settings: The network sizes, and the settings of `fit_target`.
        rng: Draws the initial weights, then all that `fit_target` draws.
        watch: See `fit_target`.

    Returns:
        The target's encoder and decoders, and the loss history.
    """
    source_gaussians = forward(source_networks["encoder"], source_observations)
    networks = init_target_autoencoder(transitions.observations.shape[1], settings, rng)
    return fit_target(
        networks, source_networks, transitions, source_gaussians, settings, rng, watch
    )


class Restart(NamedTuple):
    """One run of stage 3 from scratch."""

    networks: NetworkParameters
    history: LossHistory

    @property
    def discriminator_loss(self) -> float:
        """The discriminator's final loss, which needs no labels. NaN if it was not trained."""
        losses = self.history.get("discriminator", [math.nan])
        return fmean(losses[-math.ceil(FINAL_STEP_FRACTION * len(losses)) :])

    @property
    def is_near_chance(self) -> bool:
        """Whether the discriminator can hardly tell the target's latents from the source's."""
        return self.discriminator_loss >= NEAR_CHANCE_LOSS


def fit_target_with_restarts(
    source_networks: NetworkParameters,
    source_observations: Array,
    transitions: TransitionBatch,
    settings: Settings,
    rng: Generator,
) -> tuple[Restart, list[Restart]]:
    """Repeat `fit_target_from_scratch` until the discriminator is near chance.

    In a poor local minimum, some classes of the target land on other classes of the source. The
    latents are then distributed differently, and the discriminator's loss stays low.

    Returns:
        The restart with the highest discriminator loss, and all restarts in order: at most
        `settings.max_restart_count`, and only one if there is no discriminator to rank them.
    """
    restarts = []
    for _ in range(settings.max_restart_count):
        networks, history = fit_target_from_scratch(
            source_networks, source_observations, transitions, settings, rng
        )
        restarts.append(Restart(networks, history))
        if restarts[-1].is_near_chance or not settings.adversarial_weight:
            break
    return max(restarts, key=lambda restart: restart.discriminator_loss), restarts


def format_verdict(best: Restart, restart_count: int) -> str:
    """Say whether the best of `restart_count` restarts fooled the discriminator."""
    if math.isnan(best.discriminator_loss):
        return "No verdict: the discriminator was not trained."
    verdict = "Near chance" if best.is_near_chance else "Not near chance"
    return (
        f"{verdict}: the discriminator's loss is {best.discriminator_loss:.3f} "
        f"(threshold {NEAR_CHANCE_LOSS}, chance {CHANCE_LOSS:.3f}; restarts run: {restart_count})."
    )
