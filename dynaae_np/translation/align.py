"""`align`: from both domains' logs to a translator and its report."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dynaae_np.alignment.frames.selection import select_frame_map
from dynaae_np.alignment.model_selection import select_alignment_map
from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.config import Config
from dynaae_np.logs import (
    Transitions,
    prepare_datasets,
)
from dynaae_np.mappings import ObservationMap
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.policies import Policy
from dynaae_np.report import replace_unprintable
from dynaae_np.threads import limit_blas_threads
from dynaae_np.translation.domains import (
    EncodedDomain,
    KnownColumns,
    encode_domain,
    pair_actuators,
    pair_sensors,
)
from dynaae_np.translation.frames import convert_frame_result, is_frame_problem, make_frame_problem
from dynaae_np.translation.map_conversion import (
    convert_to_initial_map,
    make_action_map,
    make_observation_map,
)
from dynaae_np.translation.options import AlignOptions
from dynaae_np.translation.runs import Logs, SourceRuns, measure_change, translate_log
from dynaae_np.translation.summary import build_report, count_unmatched_sensors
from dynaae_np.translator import Translator

if TYPE_CHECKING:
    from dynaae_np.agents.agent import Agent

MAX_INHERITED_CHANGE = 0.1  # in standard deviations; a run says little of a map farther than this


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
    source: SourceRuns
    target_logs: list[Transitions]
    target: EncodedDomain
    dropped_rows_message: str

    def attach_report(self, **metrics: Any) -> Translator:
        """Return the translator with its report, which also checks these `ValidationMetrics`."""
        report = build_report(
            self.translator,
            self.result.with_metrics(**metrics),
            self.source.domain,
            self.target,
            self.source.settings,
            dropped_rows_message=self.dropped_rows_message,
        )
        return replace(self.translator, report=report)

    @limit_blas_threads
    def measure_last_run(self, translator: Translator) -> dict[str, Any]:
        """Return the metrics of the target's last log, if the policy ran it behind `translator`.

        There are none if this alignment's own translator would have acted otherwise.
        """
        log = self.target_logs[-1]
        seen = translate_log(translator, log)
        run = translate_log(self.translator, log)
        if measure_change(seen, run) > MAX_INHERITED_CHANGE:
            return {}
        policy_log = self.source.find_matching_log(seen)
        return {} if policy_log is None else self.source.measure_run(run, policy_log)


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
        known_columns: For a source's sensor or actuator, the target's name for it, or a tuple of
            that, the gain and optionally the offset in source = gain * target + offset.
        initial: A translator to start from, such as that of an earlier round of calibration.
        config: Its `features` limits the dimension of images.
        settings: The alignment's tuned values, if not the defaults.

    Returns:
        A translator that passed validation.

    Raises:
        AlignmentError: If no map passes validation.
        ValueError: If the transitions or the options are invalid.
    """
    options = AlignOptions(
        seed, policy, map_type, map_actions, known_columns, initial, config, settings
    )
    alignment = run_alignment(SourceRuns.from_logs(source, options), target, options)
    metrics = alignment.measure_last_run(initial) if initial else {}
    return require_aligned(alignment.attach_report(**metrics))


def require_aligned(translator: Translator) -> Translator:
    """Return `translator`, or raise AlignmentError if its report rejects it."""
    if not translator.report.aligned:
        raise AlignmentError(translator)
    return translator


@limit_blas_threads
def run_alignment(source: SourceRuns, target: Logs, options: AlignOptions) -> Alignment:
    """Do the work of `align` up to the report: encode, select a map, and convert it back."""
    source_domain = source.domain
    known_columns = options.known_columns or {}
    rng = np.random.default_rng(options.seed)
    target_logs, target_message = prepare_datasets("target", target)
    target_logs = options.order_target_columns(source_domain, target_logs)
    target_domain = encode_domain(
        target_logs,
        source_domain.action_encoder,
        options.config or Config(),
        source.settings.sampling,
        rng,
    )

    problem = replace(
        source.make_problem(target_domain),
        sensors=pair_sensors(target_domain, source_domain, known_columns),
        actuators=pair_actuators(target_domain, source_domain, known_columns),
        map_type=None if options.map_type == "auto" else MapType(options.map_type),
        map_actions=options.map_actions,
    )
    if options.initial:
        initial_map = convert_to_initial_map(options.initial, problem, target_domain, source_domain)
        problem = replace(problem, initial=initial_map)
    observation_map: ObservationMap | StatefulMap
    if is_frame_problem(source_domain, target_domain):
        frame_problem = make_frame_problem(
            problem, source_domain, source.logs, target_logs, source.policy
        )
        frame_result = select_frame_map(frame_problem, problem.map_type, options.initial, rng)
        result = convert_frame_result(frame_result, problem)
        observation_map = frame_result.observation_map
    else:
        result = select_alignment_map(problem, rng)
        observation_map = make_observation_map(result, problem, target_domain, source_domain)
    unmatched_count = count_unmatched_sensors(result, source_domain, target_domain, known_columns)

    translator = Translator(
        observation_map,
        target_domain.names,
        source_domain.names,
        action_map=make_action_map(result, source_domain) if options.map_actions else None,
        action_names=target_domain.action_names,
        source_action_names=source_domain.action_names,
    )
    result = result.with_metrics(unmatched_sensor_count=unmatched_count)
    message = source.message + target_message
    return Alignment(translator, result, source, target_logs, target_domain, message)
