"""`adapt`: from an agent and a target's log to an agent that acts in the target."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dynaae_np.agents.agent import Agent, Domain
from dynaae_np.agents.cameras import align_camera
from dynaae_np.agents.refinement import refine_encoder
from dynaae_np.alignment.episodes import order_by_episode
from dynaae_np.alignment.model_selection import select_alignment_map
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sampling import sample_row_blocks
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.validation.checks import run_checks
from dynaae_np.alignment.validation.metrics import compute_action_disagreement
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.config import Config
from dynaae_np.logs import Transitions, prepare_datasets
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.poster import apply_dense_layer, forward
from dynaae_np.poster.engine.training import downsample_loss_history
from dynaae_np.poster.networks import apply_dynamics, encode_observations
from dynaae_np.poster.stages import fit_target, fit_target_from_scratch
from dynaae_np.threads import limit_blas_threads
from dynaae_np.translation.align import AlignmentError
from dynaae_np.translation.domains import EncodedDomain, pair_actuators, pair_sensors
from dynaae_np.translation.frames import is_frame_problem
from dynaae_np.translation.map_conversion import complete_feature_map
from dynaae_np.translation.summary import build_report, count_unmatched_sensors
from dynaae_np.types import (
    Array,
    Generator,
    LossHistory,
    MLPParameters,
    NetworkParameters,
    TransitionBatch,
)

RIDGE = 1e-4  # hidden units may be inactive or collinear
REFIT_ROWS = 2000  # many times the inputs of an output layer


@limit_blas_threads
def adapt(
    agent: Agent,
    target: Transitions,
    *,
    seed: int = 0,
    config: Config | None = None,
    watch: Callable[[int, Agent], object] | None = None,
    settings: AlignmentSettings | None = None,
) -> Agent:
    """Make an agent that acts in the target, with the source's policy and dynamics unchanged.

    The target's networks start as the source's behind an aligned map, or from scratch if
    `config.matching` is off. The poster's stage 3 then runs if any of its losses has a weight.

    Args:
        agent: The result of `train`, which is not modified.
        target: The target's transitions, in time order.
        seed: The seed of all randomness.
        config: The settings of stage 3. Defaults to the agent's own.
        watch: Called at intervals during stage 3 with the step and the current agent.
        settings: The alignment's tuned values, if not the defaults.

    Returns:
        A new agent that passed validation.

    Raises:
        AlignmentError: If the map fails validation, or the agent does not act as the map implies.
        ValueError: If the agent, the transitions or the config are invalid.
    """
    if not isinstance(agent, Agent):
        raise ValueError(
            f"agent: found a {type(agent).__name__}; expected an Agent from `train`. "
            "To keep a policy of your own, use `align`"
        )
    agent.require_samples()
    config = agent.config.replace_adaptation_settings(config or agent.config)
    config.validate_adaptation_settings()
    settings = settings or AlignmentSettings()
    rng = np.random.default_rng(seed)

    (target,), outlier_message = prepare_datasets("target", [target])
    target = target.reorder_actions(agent.action_names)
    target_domain = EncodedDomain.from_logs(
        [target], agent.actions, config.features, settings.sampling, rng
    )
    source_domain = _get_source_domain(agent)
    problem = AlignmentProblem(
        source_domain.datasets,
        target_domain.datasets,
        agent.visited,
        partial(_compute_source_policy_distance, agent),
        seed,
        settings,
        sensors=pair_sensors(target_domain, source_domain, {}),
        actuators=pair_actuators(target_domain, source_domain, {}),
        compensation=(np.zeros(agent.visited.shape[1]),) * 2,  # an agent has no memory
    )
    if is_frame_problem(source_domain, target_domain):
        scaler, result = align_camera(agent, target, problem, rng)
        target_domain = replace(target_domain, scaler=scaler)
        rows = sample_row_blocks(len(target), settings.sampling, rng)
        problem = replace(problem, target_datasets=[target_domain.encode_log(target, rows)])
    else:
        result = select_alignment_map(problem, rng)
        result = complete_feature_map(result, problem, target_domain, source_domain)

    def make_target_agent(networks: NetworkParameters) -> Agent:
        return replace(
            agent, config=config, domain=Domain(target_domain.scaler, networks, target.names)
        )

    def watch_networks(step: int, networks: NetworkParameters) -> None:
        if watch:
            watch(step, make_target_agent(networks))

    history: LossHistory = {}
    batch = problem.split.all_but_validation.batch
    source_networks = agent.source_domain.networks | agent.shared
    stage_3_arguments = config.poster_settings, rng, watch_networks
    if config.matching:
        encoder = _make_target_encoder(agent, problem, result, config, rng)
        networks = {"encoder": encoder} | _refit_decoders(agent, encoder, batch)
        if config.has_target_loss:
            source_gaussians = forward(source_networks["encoder"], agent.sample_observations)
            networks, history = fit_target(
                networks, agent.shared, batch, source_gaussians, *stage_3_arguments
            )
    else:  # the map serves only to validate stage 3
        networks, history = fit_target_from_scratch(
            source_networks, agent.sample_observations, batch, *stage_3_arguments
        )

    is_map_in_use = config.matching and not config.has_target_loss
    if is_map_in_use:
        networks["translator"] = result.candidate.network
    adapted = make_target_agent(networks)
    result = _measure_policy_disagreement(adapted, result, problem.split.validation.observations)
    unmatched_count = count_unmatched_sensors(result, source_domain, target_domain, {})
    report = build_report(
        adapted.translate,
        result.with_metrics(unmatched_sensor_count=unmatched_count),
        source_domain,
        target_domain,
        settings,
        dropped_rows_message=outlier_message,
        method=None if is_map_in_use else "trained by stage 3",
    )
    curves = agent.source_curves | downsample_loss_history("target", history)
    adapted = replace(adapted, report=replace(report, curves=curves))
    if not report.aligned:
        raise AlignmentError(adapted.translate, adapted)
    return adapted


def _get_source_domain(agent: Agent) -> EncodedDomain:
    logs = [Transitions(*sample) for sample in agent.samples]
    datasets = [order_by_episode(log) for log in logs]
    domain = agent.source_domain
    names = domain.names, agent.action_names
    return EncodedDomain(datasets, domain.space, agent.actions, *names, domain.space.is_vector)


def _make_target_encoder(
    agent: Agent, problem: AlignmentProblem, result: AlignmentResult, config: Config, rng: Generator
) -> MLPParameters:
    """Return the map followed by the source's encoder.

    With switched dynamics and discrete actions it is refined, unless stage 3 is going to train it.
    """
    has_clusters = result.metrics.matching_score is not None and agent.actions.is_discrete
    is_enabled = config.target_steps > 0 and not config.has_target_loss
    is_aligned = run_checks(result.metrics, problem.settings.thresholds).is_aligned
    if has_clusters and is_enabled and is_aligned:
        return refine_encoder(agent, result.candidate.network, problem, rng)
    return compose_networks(result.candidate.network, agent.source_domain.networks["encoder"])


def _refit_decoders(
    agent: Agent, encoder: MLPParameters, batch: TransitionBatch
) -> NetworkParameters:
    """Return the source's decoders, with output layers regressed on the target's features."""
    observations, actions, next_observations = batch.select_rows(slice(REFIT_ROWS))
    latents, _ = encode_observations({"encoder": encoder}, observations)
    prediction_codes = apply_dynamics(agent.shared, latents, actions)

    def refit_output_layer(name: str, inputs: Array, outputs: Array) -> MLPParameters:
        hidden_layers = agent.source_domain.networks[name][:-1]
        for weights, bias in hidden_layers:
            inputs = apply_dense_layer(inputs, weights, bias, True)
        return [*hidden_layers, fit_ridge_regression(inputs, outputs, RIDGE)]

    if "next_decoder" in agent.source_domain.networks:
        return {
            "decoder": refit_output_layer("decoder", latents, observations),
            "next_decoder": refit_output_layer("next_decoder", prediction_codes, next_observations),
        }
    inputs = np.vstack([latents, prediction_codes])
    outputs = np.vstack([observations, next_observations])
    return {"decoder": refit_output_layer("decoder", inputs, outputs)}


def _predict_encoded_actions(agent: Agent, domain: Domain, features: Array) -> Array:
    """Return the policy's one-hot or standardized actions, (n, k), on a domain's features."""
    latents, _ = encode_observations(domain.networks, features)
    return agent.actions.encode(agent.actions.decode(forward(agent.shared["policy"], latents)))


def _compute_source_policy_distance(agent: Agent, features: Array, estimates: Array) -> float:
    """Compare two versions of the same source features, (n, p), by the policy's actions."""
    return compute_action_disagreement(
        _predict_encoded_actions(agent, agent.source_domain, features),
        _predict_encoded_actions(agent, agent.source_domain, estimates),
    )


def _measure_policy_disagreement(
    adapted: Agent, result: AlignmentResult, features: Array
) -> AlignmentResult:
    """Add to `result` how far the agent acts from its map, on held-out target features (n, p)."""
    disagreement = compute_action_disagreement(
        _predict_encoded_actions(adapted, adapted.domain, features),
        _predict_encoded_actions(
            adapted, adapted.source_domain, forward(result.candidate.network, features)
        ),
    )
    return result.with_metrics(policy_disagreement=disagreement)
