"""The report of an alignment, in the user's names and units: verdict, diagnoses and tables."""

from typing import Any

import numpy as np

from dynaae_np.alignment.settings import AlignmentSettings, Thresholds
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.checks import Checks, check_fit, run_checks
from dynaae_np.alignment.validation.diagnoses import DiagnosisDetails, list_diagnoses
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.report import Report
from dynaae_np.translation.column_tables import (
    Row,
    get_row_names,
    tabulate_actuators,
    tabulate_sensors,
)
from dynaae_np.translation.domains import EncodedDomain, KnownColumns
from dynaae_np.translation.map_conversion import get_map_type, make_action_map
from dynaae_np.translator import Translator
from dynaae_np.types import Array


def build_report(
    translator: Translator,
    result: AlignmentResult,
    source: EncodedDomain,
    target: EncodedDomain,
    settings: AlignmentSettings,
    *,
    dropped_rows_message: str,
    method: str | None = None,
) -> Report:
    """Describe the validation of a translator.

    Args:
        translator: The maps, in the user's units.
        result: The metrics and the estimated errors.
        source: The source's features and names.
        target: The target's features and names.
        settings: Its thresholds are used.
        dropped_rows_message: Sentences to append, or an empty string.
        method: What produced the translator, if not the map of `result`.

    Returns:
        The report, with a table of sensors if both domains' observations are vectors.
    """
    metrics = result.metrics
    sensors = []
    unused = []
    if source.is_vector and target.is_vector:
        sensors = tabulate_sensors(translator, result, source, target)
        used = {name for row in sensors for name, _, _ in row["terms"]}
        unused = [name for name in get_row_names(target, "new") if name not in used]
    details = _collect_details(result, sensors, source, target, settings)
    actuators = []
    if translator.action_map or details.other_actuator:
        action_map = translator.action_map or make_action_map(result, source)
        actuators = tabulate_actuators(action_map, result, source, target)

    checks = run_checks(metrics, settings.thresholds)
    diagnoses = list_diagnoses(checks, metrics, details, settings.thresholds)
    interval = None
    if metrics.estimated_return_low is not None and metrics.estimated_return_high is not None:
        interval = (metrics.estimated_return_low, metrics.estimated_return_high)
    model = result.sensor_model
    delay = (model.delay if model and result.estimator else metrics.action_delay) or 0
    if translator.is_stateful and not result.estimator:  # it was given, with its own delay
        delay += translator.report.delay
    method = method or f"map_type={get_map_type(translator.observation_map)}"
    opening = _describe_return(metrics.estimated_return, interval) + _count_changes(
        sensors, actuators, delay
    )
    verdict = f"{opening}. {_describe_checks(checks, diagnoses, method)}{dropped_rows_message}"
    ratios = {name: check.ratio for name, check in checks._asdict().items() if check.measure}
    return Report(
        verdict=verdict,
        score=checks.score,
        aligned=checks.is_aligned,
        measures=ratios | metrics.to_measures(),
        sensors=sensors,
        unused=unused,
        actuators=actuators,
        diagnoses=diagnoses,
        estimated_return=metrics.estimated_return,
        estimated_return_interval=interval,
        delay=delay,
    )


def count_unmatched_sensors(
    result: AlignmentResult,
    source: EncodedDomain,
    target: EncodedDomain,
    known_columns: KnownColumns,
) -> int | None:
    """Count the target's spare signal dimensions, if one could be a constant sensor of the source.

    A constant sensor is settled if it is passed on, or if `known_columns` or its own name finds it
    in the target.
    """
    if not (source.is_vector and target.is_vector):
        return None
    settled = set(known_columns)
    if result.sensor_model:
        settled |= {source.sensor_keys[each.source_column] for each in result.sensor_model.passed}
    if target.names:
        settled |= {target.names[column] for column in np.flatnonzero(target.is_constant)}
    if {source.sensor_keys[column] for column in np.flatnonzero(source.is_constant)} <= settled:
        return None
    target_dimension, source_dimension = (
        estimate_signal_subspace(MidpointTransitions.concatenate(domain.datasets)).output_dimension
        for domain in (target, source)
    )
    return max(target_dimension - source_dimension, 0)


def _describe_return(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None or interval is None:
        return "The return was not measured"
    return f"Keeps {value:.2f} ({interval[0]:.2f} to {interval[1]:.2f}) of its return"


def _count_changes(sensors: list[Row], actuators: list[Row], delay: int) -> str:
    """Return clauses such as `; 3 of 48 sensors changed`."""
    clauses = []
    for noun, rows in (("sensors", sensors), ("actuators", actuators)):
        if rows:
            count = sum(row["status"] == "changed" for row in rows)
            clauses.append(f"{count} of {len(rows)} {noun} changed")
    counts = {
        "missing": sum(row["status"] == "estimated" for row in sensors),
        "filtered": sum(row["filter_memory"] > 0 for row in sensors),
        "noisy": sum(row["noise"] > 0 for row in sensors),
    }
    clauses += [f"{count} {fault}" for fault, count in counts.items() if count]
    if delay > 0:
        clauses.append(f"a delay of {delay} step{'s' * (delay > 1)}")
    return "".join(f"; {clause}" for clause in clauses)


def _describe_checks(checks: Checks, diagnoses: list[dict[str, Any]], method: str) -> str:
    """Return the verdict proper, with the first diagnosis."""
    remark = f"{diagnoses[0]['code']}: {diagnoses[0]['message']}" if diagnoses else ""
    if not checks.is_aligned:
        return f"Not aligned: {remark}"
    if remark and not checks.kept_return.measure:
        return f"Aligned, but the policy may still fail: {method}; {remark}"
    return f"Aligned: {method}. {remark}".strip()


def _collect_details(
    result: AlignmentResult,
    sensors: list[Row],
    source: EncodedDomain,
    target: EncodedDomain,
    settings: AlignmentSettings,
) -> DiagnosisDetails:
    """Find the columns that the diagnoses name."""
    other_actuator = _find_other_actuator(result, target, settings.thresholds)
    layout = source.sensor_layout
    if not (sensors and layout):
        return DiagnosisDetails(other_actuator=other_actuator)

    names = get_row_names(target, "new")
    keys = [source.sensor_keys[column] for column in layout.indices] + list(source.action_keys)
    uncompensated = result.uncompensated_feature
    broken_column = _find_broken_column(result, target)
    return DiagnosisDetails(
        settling_columns=tuple(keys[index] for index in _cover_ties(result.ties[:, : len(keys)])),
        other_actuator=other_actuator,
        faulty_sensor=None if result.faulty_column is None else names[result.faulty_column],
        broken_sensor=None if broken_column is None else names[broken_column],
        uncompensated_sensor=None if uncompensated is None else keys[uncompensated],
        least_precise_sensor=max(sensors, key=lambda row: row["error"] or 0)["name"],
        constant_sensor=next((row["name"] for row in sensors if row["error"] is None), None),
    )


def _find_other_actuator(
    result: AlignmentResult, target: EncodedDomain, limits: Thresholds
) -> str | None:
    """Name the actuator that differs most, if other actuators explain the target's logs."""
    metrics = result.metrics
    if (metrics.action_difference or 0) < limits.min_actuator_difference or not target.action_keys:
        return None
    action_map = result.candidate.action_map
    is_rewired = np.any(np.diag(action_map.weights) <= 0) and check_fit(metrics, limits).has_passed
    if not is_rewired and (metrics.discrepancy or 0) > limits.max_discrepancy:
        return None
    actions = target.datasets[0].actions
    return target.action_keys[np.square(action_map(actions) - actions).mean(axis=0).argmax()]


def _cover_ties(ties: Array) -> list[int]:
    """Select greedily the fewest columns such that each row of `ties` is true in one of them."""
    columns = []
    while ties.any():
        counts = ties.sum(axis=0)
        columns.append(len(counts) - 1 - int(counts[::-1].argmax()))  # prefer an actuator
        ties = ties[~ties[:, columns[-1]]]
    return columns


def _find_broken_column(result: AlignmentResult, target: EncodedDomain) -> int | None:
    """Return the target's constant or unmoved column that is not used, if a sensor is missing."""
    model, layout = result.sensor_model, target.sensor_layout
    if model is None or layout is None or result.estimator is None or not len(model.missing):
        return None
    is_read = result.candidate.network[0][0].any(axis=1)
    unmoved = layout.indices[
        [index for index in model.target_roles.exogenous if not is_read[index]]
    ]
    columns = np.union1d(np.flatnonzero(target.is_constant), unmoved)
    columns = np.setdiff1d(columns, [each.target_column for each in model.passed])
    return int(columns[0]) if len(columns) == len(model.missing) else None
