"""`align` and `validate_translator`: from both domains' logs to a translator and its report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dynaae_np.align_options import reorder_target_columns, validate_align_options
from dynaae_np.alignment.frames.selection import select_frame_map, validate_given_frame_map
from dynaae_np.alignment.model_selection import select_alignment_map
from dynaae_np.alignment.problem import AlignmentProblem, MapType
from dynaae_np.alignment.sampling import sample_row_blocks, select_policy_states
from dynaae_np.alignment.settings import AlignmentSettings, SamplingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.given_map import validate_identity_map
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.config import Config
from dynaae_np.distances import make_distance_function
from dynaae_np.domains import (
    EncodedDomain,
    KnownColumns,
    pair_actuators,
    pair_sensors,
)
from dynaae_np.frame_translation import convert_frame_result, is_frame_problem, make_frame_problem
from dynaae_np.logs import (
    Transitions,
    fit_shared_action_encoder,
    prepare_datasets,
    validate_row_shape,
)
from dynaae_np.map_conversion import (
    convert_to_initial_map,
    get_map_type,
    make_action_map,
    make_observation_map,
)
from dynaae_np.policies import Policy, make_flat_policy
from dynaae_np.report import Report, replace_unprintable
from dynaae_np.summary import build_report, count_unmatched_sensors
from dynaae_np.threads import limit_blas_threads
from dynaae_np.translator import Translator
from dynaae_np.types import Generator

if TYPE_CHECKING:
    from dynaae_np.agent import Agent

type Logs = Transitions | Sequence[Transitions]  # one log, or one for each behavior


class AlignmentError(RuntimeError):
    """Validation failed. `translator`, and `agent` after `adapt`, hold the rejected result."""

    def __init__(self, translator: Translator, agent: Agent | None = None) -> None:
        super().__init__(translator, agent)
        self.translator = translator
        self.agent = agent

    def __str__(self) -> str:
        return replace_unprintable(self.translator.report.verdict)


@dataclass(frozen=True)
class Alignment:
    """A translator without a report, and all that its report is built from."""

    translator: Translator
    result: AlignmentResult
    source: EncodedDomain
    target: EncodedDomain
    settings: AlignmentSettings
    dropped_rows_message: str

    def attach_report(self, **metrics: Any) -> Translator:
        """Return the translator with its report, which also checks these `ValidationMetrics`."""
        report = build_report(
            self.translator,
            self.result.with_metrics(**metrics),
            self.source,
            self.target,
            self.settings,
            dropped_rows_message=self.dropped_rows_message,
        )
        return replace(self.translator, report=report)


def align(
    source: Logs,
    target: Logs,
    *,
    seed: int = 0,
    policy: Policy | None = None,
    map_type: str = "auto",
    map_actions: bool = False,
    known_columns: KnownColumns | None = None,
    initial: Translator | None = None,
    config: Config | None = None,
    settings: AlignmentSettings | None = None,
) -> Translator:
    """Find a map from the target's observations to the source's, from unpaired transitions.

    Args:
        source: The source's transitions, or a list with one log for each behavior.
        target: The same for the target.
        seed: The seed of all randomness.
        policy: From one source observation to an action. Errors are then judged in its actions.
        map_type: "auto" for the simplest family that fits, or a value of `MapType`.
        map_actions: Whether to find the actuators' order, signs, gains and offsets too.
        known_columns: For a source's sensor or actuator, the target's name for it, or a pair of
            that and the gain in source = gain * target + offset.
        initial: A translator to start from, such as that of an earlier round of calibration.
        config: Its `features` limits the dimension of scaled observations.
        settings: The alignment's tuned values, if not the defaults.

    Returns:
        A translator that passed validation.

    Raises:
        AlignmentError: If no map passes validation.
        ValueError: If the transitions or the options are invalid.
    """
    alignment = run_alignment(
        source,
        target,
        seed=seed,
        policy=policy,
        map_type=map_type,
        map_actions=map_actions,
        known_columns=known_columns,
        initial=initial,
        config=config,
        settings=settings,
    )
    return require_aligned(alignment.attach_report())


def require_aligned(translator: Translator) -> Translator:
    """Return `translator`, or raise AlignmentError if its report rejects it."""
    if not translator.report.aligned:
        raise AlignmentError(translator)
    return translator


@limit_blas_threads
def run_alignment(
    source: Logs,
    target: Logs,
    *,
    seed: int = 0,
    policy: Policy | None = None,
    map_type: str = "auto",
    map_actions: bool = False,
    known_columns: KnownColumns | None = None,
    initial: Translator | None = None,
    config: Config | None = None,
    settings: AlignmentSettings | None = None,
) -> Alignment:
    """Do the work of `align`, with its arguments, up to the report."""
    source_logs, source_message = prepare_datasets("source", source)
    target_logs, target_message = prepare_datasets("target", target)
    validate_align_options(
        source_logs,
        target_logs,
        seed=seed,
        policy=policy,
        map_type=map_type,
        map_actions=map_actions,
        known_columns=known_columns,
        initial=initial,
        config=config,
        settings=settings,
    )
    config = config or Config()
    settings = settings or AlignmentSettings()
    known_columns = known_columns or {}
    policy = None if policy is None else make_flat_policy(policy, source_logs)
    rng = np.random.default_rng(seed)

    source_domain = _encode_source(source_logs, config, settings, rng)
    target_logs = reorder_target_columns(source_logs, target_logs, map_actions, initial)
    target_domain = EncodedDomain.from_logs(
        target_logs, source_domain.action_encoder, config.features, settings.sampling, rng
    )

    problem = replace(
        _make_problem(source_logs, source_domain, target_domain, policy, seed, settings),
        sensors=pair_sensors(target_domain, source_domain, known_columns),
        actuators=pair_actuators(target_domain, source_domain, known_columns),
        map_type=None if map_type == "auto" else MapType(map_type),
        map_actions=map_actions,
    )
    if initial:
        initial_map = convert_to_initial_map(initial, problem, target_domain, source_domain)
        problem = replace(problem, initial=initial_map)
    if is_frame_problem(source_domain, target_domain, settings):
        frame_problem = make_frame_problem(problem, source_domain, source_logs, target_logs, policy)
        frame_result = select_frame_map(frame_problem, problem.map_type, initial, rng)
        result = convert_frame_result(frame_result, problem)
        observation_map = frame_result.observation_map
    else:
        _, result = select_alignment_map(problem, rng)
        observation_map = make_observation_map(result, problem, target_domain, source_domain)
    unmatched_count = count_unmatched_sensors(source_domain, target_domain, known_columns, settings)

    action_map = (
        make_action_map(result.candidate.action_map, source_domain) if map_actions else None
    )
    translator = Translator(
        observation_map,
        target_domain.names,
        source_domain.names,
        action_map=action_map,
        action_names=target_domain.action_names,
        source_action_names=source_domain.action_names,
    )
    result = result.with_metrics(unmatched_sensor_count=unmatched_count)
    message = source_message + target_message
    return Alignment(translator, result, source_domain, target_domain, settings, message)


@limit_blas_threads
def validate_translator(
    translator: Translator,
    source: Logs,
    target: Logs,
    *,
    seed: int = 0,
    policy: Policy | None = None,
    settings: AlignmentSettings | None = None,
) -> Report:
    """Do the work of `Translator.validate`, with its arguments."""
    config = Config()
    settings = settings or AlignmentSettings()
    rng = np.random.default_rng(seed)
    source_logs, source_message = prepare_datasets("source", source)
    source_logs = [
        log.reorder_sensors(translator.source_names).reorder_actions(translator.source_action_names)
        for log in source_logs
    ]
    output_shape = translator.observation_map.output_shape
    validate_row_shape("source", source_logs[0].observations, output_shape)
    policy = None if policy is None else make_flat_policy(policy, source_logs)
    source_domain = _encode_source(source_logs, config, settings, rng)

    target_logs, target_message = prepare_datasets("target", target)
    sampling = replace(settings.sampling, max_rows=settings.sampling.max_revalidation_rows)
    target_logs = [
        log.take(sample_row_blocks(len(log), sampling, rng))
        .reorder_sensors(translator.names)
        .reorder_actions(translator.action_names)
        for log in target_logs
    ]
    validate_row_shape(
        "target", target_logs[0].observations, translator.observation_map.input_shape
    )
    target_domain = EncodedDomain.from_logs(
        target_logs, source_domain.action_encoder, config.features, sampling, rng
    )
    problem = _make_problem(source_logs, source_domain, target_domain, policy, seed, settings)
    if translator.action_map is None and is_frame_problem(source_domain, target_domain, settings):
        frame_problem = make_frame_problem(problem, source_domain, source_logs, target_logs, policy)
        frame_result = validate_given_frame_map(frame_problem, translator.observation_map)
        result = convert_frame_result(frame_result, problem)
    else:
        datasets = [translate_log(translator, log, source_domain, sampling) for log in target_logs]
        problem = replace(problem, target_datasets=datasets)
        result = validate_identity_map(problem, get_map_type(translator.observation_map), rng)
    message = source_message + target_message
    alignment = Alignment(translator, result, source_domain, target_domain, settings, message)
    report = alignment.attach_report(original_score=translator.report.score).report
    return _add_original_errors(report, translator.report)


def _encode_source(
    logs: list[Transitions], config: Config, settings: AlignmentSettings, rng: Generator
) -> EncodedDomain:
    """Encode the source. It draws first from `rng`, so that no target changes its model."""
    action_encoder = fit_shared_action_encoder(logs)
    return EncodedDomain.from_logs(logs, action_encoder, config.features, settings.sampling, rng)


def _make_problem(
    source_logs: list[Transitions],
    source: EncodedDomain,
    target: EncodedDomain,
    policy: Policy | None,
    seed: int,
    settings: AlignmentSettings,
) -> AlignmentProblem:
    dtype = source_logs[0].observations.dtype
    return AlignmentProblem(
        source.datasets,
        target.datasets,
        select_policy_states(source.datasets, settings.sampling, np.random.default_rng(seed)),
        make_distance_function(source, policy, dtype, settings.metrics),
        seed,
        settings,
    )


def translate_log(
    translator: Translator, log: Transitions, source: EncodedDomain, settings: SamplingSettings
) -> MidpointTransitions:
    """Return a target's log as the source's features."""
    actions = translator.action_map(log.actions) if translator.action_map else log.actions
    translated_log = log.replace(
        observations=translator(log.observations),
        actions=actions,
        next_observations=translator(log.next_observations),
    )
    return source.encode_log(translated_log, settings)


def _add_original_errors(report: Report, original: Report) -> Report:
    """Add the errors that a translator was made with to those that a new log reveals."""

    def combine(
        rows: list[dict[str, Any]], original_rows: list[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        original_errors = {row["name"]: row["error"] or 0 for row in original_rows}
        return [
            row
            if row["error"] is None
            else row | {"error": math.hypot(row["error"], original_errors.get(row["name"], 0))}
            for row in rows
        ]

    sensors = combine(report.sensors, original.sensors)
    return replace(report, sensors=sensors, actuators=combine(report.actuators, original.actuators))
