"""`Translator.validate`: whether a translator, unchanged, fits a new log of the target."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dynaae_np.alignment.frames.selection import validate_given_frame_map
from dynaae_np.alignment.problem import AlignmentProblem, MapType
from dynaae_np.alignment.sampling import sample_row_blocks
from dynaae_np.alignment.sensors.delay import shift_actions
from dynaae_np.alignment.validation.given_map import validate_identity_map
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.config import Config
from dynaae_np.logs import Transitions, prepare_datasets, validate_row_shape
from dynaae_np.mappings.stateful import StatefulMap
from dynaae_np.report import Report
from dynaae_np.threads import limit_blas_threads
from dynaae_np.translation.align import Alignment
from dynaae_np.translation.domains import EncodedDomain, encode_domain, pair_actuators, pair_sensors
from dynaae_np.translation.frames import convert_frame_result, is_frame_problem, make_frame_problem
from dynaae_np.translation.map_conversion import get_map_type
from dynaae_np.translation.options import AlignOptions
from dynaae_np.translation.runs import Logs, SourceRuns, translate_log
from dynaae_np.translator import Translator
from dynaae_np.types import Generator

# A new log cannot settle a tie or remove an error that the translator was made with.
INHERITED_MEASURES = (
    "ambiguity",
    "unmatched_sensor_count",
    "initial_state_offset",
    "policy_bias",
    "policy_error",
    "estimator_error",
    "tail_growth",
)


@limit_blas_threads
def validate_translator(
    translator: Translator, source: Logs, target: Logs, **options: Any
) -> Report:
    """Do the work of `Translator.validate`, with its arguments."""
    names = translator.source_names, translator.source_action_names
    runs = SourceRuns.from_logs(source, AlignOptions(**options), *names)
    validate_row_shape("source", runs.logs[0].observations, translator.observation_map.output_shape)
    alignment = assess_translator(translator, runs, target)
    report = alignment.attach_report(**alignment.measure_last_run(alignment.translator)).report
    original = translator.report
    if original.aligned is False and report.aligned and report.estimated_return is None:
        # Only a measured return overrules a rejection.
        verdict = f"Not aligned: it was rejected when it was made. {original.verdict}"
        report = replace(
            report,
            verdict=verdict,
            score=original.score,
            aligned=False,
            diagnoses=original.diagnoses,
        )
    return replace(
        report,
        sensors=_add_original_errors(report.sensors, translator.report.sensors),
        actuators=_add_original_errors(report.actuators, translator.report.actuators),
    )


@limit_blas_threads
def assess_translator(translator: Translator, source: SourceRuns, target: Logs) -> Alignment:
    """Measure a given translator as `run_alignment` measures the one that it finds."""
    source_domain = source.domain
    settings = source.settings
    rng = np.random.default_rng(source.seed)
    target_logs, target_message = prepare_datasets("target", target)
    target_logs = [
        log.reorder_sensors(translator.names).reorder_actions(translator.action_names)
        for log in target_logs
    ]
    validate_row_shape(
        "target", target_logs[0].observations, translator.observation_map.input_shape
    )
    sampling = replace(settings.sampling, max_rows=settings.sampling.max_revalidation_rows)
    samples = [log.take(sample_row_blocks(len(log), sampling, rng)) for log in target_logs]
    target_domain = encode_domain(samples, source_domain.action_encoder, Config(), sampling, rng)

    problem = source.make_problem(target_domain)
    if translator.action_map is None and is_frame_problem(source_domain, target_domain):
        frame_problem = make_frame_problem(
            problem, source_domain, source.logs, samples, source.policy
        )
        assert not isinstance(translator.observation_map, StatefulMap)
        frame_result = validate_given_frame_map(frame_problem, translator.observation_map)
        result = convert_frame_result(frame_result, problem)
    else:
        result = _validate_translated_logs(translator, samples, source_domain, problem, rng)
    inherited = {
        name: max(value, getattr(result.metrics, name) or 0)
        for name, value in translator.report.measures.items()
        if name in INHERITED_MEASURES
    }
    if translator.report.estimated_return is not None and translator.report.aligned:
        inherited = {}  # its own run has shown that those errors do no harm
    message = source.message + target_message
    result = result.with_metrics(**inherited)
    return Alignment(translator, result, source, target_logs, target_domain, message)


def _validate_translated_logs(
    translator: Translator,
    logs: list[Transitions],
    source: EncodedDomain,
    problem: AlignmentProblem,
    rng: Generator,
) -> AlignmentResult:
    """Translate the logs without any memory, and test whether the identity then fits them."""
    mapping = translator.observation_map
    base = mapping.base if isinstance(mapping, StatefulMap) else mapping
    logs = [translate_log(replace(translator, observation_map=base), log) for log in logs]
    sampling = problem.settings.sampling
    layout = source.sensor_layout
    if not (source.is_vector and layout):
        datasets = [source.encode_log(log) for log in logs]
        return validate_identity_map(replace(problem, target_datasets=datasets), rng)

    target = EncodedDomain.from_logs(
        logs, source.action_encoder, source.scaler.mean.size, sampling, rng
    )
    source = replace(source, names=source.sensor_keys, action_names=None)
    target = replace(target, names=source.sensor_keys)
    rows = translator.report.sensors if translator.is_stateful else []
    memories, is_missing = np.zeros((2, source.scaler.mean.size))
    for index, row in enumerate(rows):
        memories[index] = row["filter_memory"]
        is_missing[index] = row["status"] == "estimated"
    estimator = mapping.estimator if isinstance(mapping, StatefulMap) else None
    delay = estimator.delay if estimator else 0
    problem = replace(
        problem,
        target_datasets=[shift_actions(dataset, delay) for dataset in target.datasets],
        sensors=pair_sensors(target, source, {}),
        actuators=pair_actuators(target, source, {}),
        compensation=(memories[layout.indices], is_missing[layout.indices]),
    )
    result = validate_identity_map(problem, rng)
    if get_map_type(base) is MapType.NONLINEAR:  # a network's own errors are systematic too
        explanations = dict.fromkeys(
            ("discrepancy", "discrepancy_ratio", "action_difference", "stretch_ratio", "jump_size")
        )
        return replace(result, faulty_column=None, uncompensated_feature=None).with_metrics(
            **explanations
        )
    if result.faulty_column is not None:
        weights, _ = base.get_affine_map()
        result = replace(
            result, faulty_column=int(np.abs(weights[:, result.faulty_column]).argmax())
        )
    return result


def _add_original_errors(
    rows: list[dict[str, Any]], original_rows: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Add the errors that a translator was made with to those that a new log reveals."""
    original_errors = {row["name"]: row["error"] or 0 for row in original_rows}
    return [
        row
        if row["error"] is None
        else row | {"error": math.hypot(row["error"], original_errors.get(row["name"], 0))}
        for row in rows
    ]
