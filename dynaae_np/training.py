"""The poster's stages on users' data: `train` for stages 1 and 2, `adapt_from_scratch` for 3."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dynaae_np.agents.agent import Agent, Domain
from dynaae_np.agents.cloning import Demonstrations, fit_source_with_cloning, validate_clone
from dynaae_np.config import Config
from dynaae_np.files import prefix_errors
from dynaae_np.logs import (
    ActionEncoder,
    SensorNames,
    Transitions,
    encode_logs,
    fit_shared_action_encoder,
    get_action_names,
    get_sensor_names,
    prepare_datasets,
    select_columns_by_name,
    validate_row_shape,
)
from dynaae_np.poster.engine.training import downsample_loss_history
from dynaae_np.poster.networks import init_autoencoder, init_shared_networks
from dynaae_np.poster.stages import fit_policy, fit_source, fit_target_with_restarts, format_verdict
from dynaae_np.report import Report
from dynaae_np.threads import limit_blas_threads
from dynaae_np.types import Generator, NetworkParameters, TransitionBatch

MAX_TRAINING_ROWS = 100_000  # of each dataset: about as many as stage 1 draws
MAX_DEMONSTRATIONS = 200_000  # cloning draws more rows than the source loss does
VALIDATION_INTERVAL = 5  # one demonstration in this many is held out
MAX_VALIDATION_ROWS = 1000  # enough to measure an accuracy to about 1%
MAX_STORED_ROWS = 20_000  # of each dataset, kept in the agent for `adapt` to align to
MAX_STORED_DEMONSTRATIONS = 5000  # kept to validate a map on the policy's own states


@limit_blas_threads
def train(
    source: Transitions | Sequence[Transitions],
    demonstrations: Any = None,
    *,
    seed: int = 0,
    config: Config | None = None,
) -> Agent:
    """Learn the source's latent dynamics (stage 1), and clone an expert's policy (stage 2).

    Args:
        source: The source's transitions, or a list with one dataset for each behaviour.
        demonstrations: The expert's (observations, actions). None clones the last dataset.
        seed: Seeds every random draw.
        config: Network sizes and training settings. None means the "default" preset.

    Returns:
        An agent that acts in the source.

    Raises:
        ValueError: The input is invalid, or the observations do not predict the actions.
    """
    config = config or Config()
    rng = np.random.default_rng(seed)
    datasets, source_outlier_message = prepare_datasets("source", source)
    names = get_sensor_names(datasets)
    action_names = get_action_names(datasets)
    expert = _read_demonstrations(demonstrations, datasets[-1], names)
    (expert,), expert_outlier_message = prepare_datasets("demonstrations", expert)
    action_names = action_names or expert.action_names
    with prefix_errors("demonstrations"):
        expert = expert.reorder_actions(action_names)

    action_encoder = fit_shared_action_encoder([*datasets, expert])
    scaler, batches = encode_logs(datasets, action_encoder, config, MAX_TRAINING_ROWS, rng)
    rows = rng.permutation(len(expert))[:MAX_DEMONSTRATIONS]
    shuffled = Demonstrations(
        scaler.transform(expert.observations, rows), action_encoder.encode(expert.actions[rows])
    )

    networks, report = _fit_networks(batches, shuffled, action_encoder, config, rng)
    shared = {name: networks.pop(name) for name in ("dynamics", "policy")}
    domain = Domain(scaler, networks, names)
    report = replace(
        report, verdict=report.verdict + source_outlier_message + expert_outlier_message
    )

    # Copies, since a slice would keep the whole training set in memory.
    samples = [
        TransitionBatch(*(array[:MAX_STORED_ROWS].copy() for array in batch)) for batch in batches
    ]
    policy_states = shuffled.observations[:MAX_STORED_DEMONSTRATIONS].copy()
    return Agent(
        config,
        report,
        action_encoder,
        shared,
        domain,
        domain,
        samples,
        policy_states,
        action_names=action_names,
    )


@limit_blas_threads
def adapt_from_scratch(
    agent: Agent,
    target: Transitions,
    *,
    seed: int = 0,
    config: Config | None = None,
    restarts: int = 1,
) -> Agent:
    """Run the poster's stage 3 and nothing else: unlike `adapt`, do not validate the result.

    Args:
        agent: From `train`.
        target: The target's transitions.
        seed: Seeds every random draw.
        config: The settings of stage 3. None means the agent's.
        restarts: The most runs of stage 3; see `fit_target_with_restarts`.

    Returns:
        An agent for the target, which may act wrongly. Its `report.aligned` is None. With a
        discriminator, `report.measures` has its final loss, as `discriminator_loss`.

    Raises:
        ValueError: The input is invalid, or the loss weights of stage 3 are all 0.
    """
    config = agent.config.replace_adaptation_settings(config or agent.config)
    if not config.has_target_loss:
        raise ValueError("config: found no loss weight of stage 3 above 0; expected at least one")
    if restarts < 1:
        raise ValueError(f"restarts: found {restarts}; expected 1 or more")
    agent.require_samples()
    rng = np.random.default_rng(seed)
    (target,), outlier_message = prepare_datasets("target", [target])
    target = target.reorder_actions(agent.action_names)
    scaler, (batch,) = encode_logs([target], agent.actions, config, len(target), rng)

    source_networks = agent.source_domain.networks | agent.shared
    settings = replace(config.poster_settings, max_restart_count=restarts)
    best, all_restarts = fit_target_with_restarts(
        source_networks, agent.sample_observations, batch, settings, rng
    )

    curves = agent.source_curves | downsample_loss_history("target", best.history)
    measures = {"discriminator_loss": best.discriminator_loss} if config.adversarial_weight else {}
    verdict = format_verdict(best, len(all_restarts)) + outlier_message
    report = Report(verdict, measures=measures, curves=curves)
    domain = Domain(scaler, best.networks, target.names)
    return replace(agent, config=config, report=report, domain=domain)


def _read_demonstrations(
    demonstrations: Any, last_dataset: Transitions, names: SensorNames | None
) -> Transitions:
    """Validate (observations, actions), by default those of `last_dataset`.

    The result repeats the observations as its next observations, which nothing reads. As
    `Transitions`, demonstrations get the same validation and outlier removal as any dataset.
    """
    if demonstrations is None:
        demonstrations = (last_dataset.observations, last_dataset.actions)
    with prefix_errors("demonstrations"):
        if not isinstance(demonstrations, tuple | list) or len(demonstrations) != 2:
            type_name = type(demonstrations).__name__
            raise ValueError(f"found a {type_name}; expected (observations, actions)")
        observations, actions = demonstrations
        observations = select_columns_by_name(observations, names)
        expert = Transitions(
            observations, actions, observations, discrete_actions=last_dataset.discrete_actions
        )
        validate_row_shape("observations", expert.observations, last_dataset.observations.shape[1:])
    return expert


def _fit_networks(
    batches: list[TransitionBatch],
    shuffled: Demonstrations,
    action_encoder: ActionEncoder,
    config: Config,
    rng: Generator,
) -> tuple[NetworkParameters, Report]:
    """Initialise every source network, run stages 1 and 2, and validate the cloned policy.

    Args:
        batches: The scaled transitions of each source dataset.
        shuffled: The scaled demonstrations, in random order.
        action_encoder: The encoding of the actions in both.
        config: Network sizes and training settings.
        rng: Makes every random draw.

    Returns:
        The encoder, decoders, dynamics and policy, and a report with the skill score and losses.
    """
    transitions = TransitionBatch(*map(np.concatenate, zip(*batches, strict=True)))
    validation_count = min(len(shuffled.actions) // VALIDATION_INTERVAL, MAX_VALIDATION_ROWS)
    validation = shuffled.select_rows(slice(validation_count))
    training = shuffled.select_rows(slice(validation_count, None))
    is_discrete = action_encoder.is_discrete

    poster_settings = config.poster_settings
    networks = init_autoencoder(shuffled.observations.shape[1], poster_settings, rng)
    networks |= init_shared_networks(shuffled.actions.shape[1], poster_settings, rng)
    if config.cloning_weight:
        networks, history = fit_source_with_cloning(
            networks, transitions, training, validation, is_discrete, config, rng
        )
    else:
        networks, history = fit_source(networks, transitions, poster_settings, rng)
    policy, policy_history = fit_policy(networks, training, is_discrete, poster_settings, rng)
    networks = networks | policy

    curves = downsample_loss_history("source", history | policy_history)
    return networks, replace(validate_clone(networks, validation, action_encoder), curves=curves)
