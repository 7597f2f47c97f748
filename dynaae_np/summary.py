"""The report of an alignment, in the user's names and units: verdict, diagnoses and tables."""

from dataclasses import replace
from typing import Any

import numpy as np

from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.diagnoses import (
    DiagnosisDetails,
    describe_check,
    list_diagnoses,
)
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.sensor_faults import Readings, SensorFault, find_sensor_fault
from dynaae_np.alignment.validation.thresholds import (
    PASSING_SCORE,
    compute_score,
    is_aligned,
    list_failed_checks,
)
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.column_tables import get_row_names, tabulate_actuators, tabulate_sensors
from dynaae_np.domains import EncodedDomain, KnownColumns
from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.report import Report
from dynaae_np.translator import Translator
from dynaae_np.types import EPSILON, Array, TransitionBatch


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
        settings: The thresholds, and the settings of the tests for sensor faults.
        dropped_rows_message: Sentences to append, or an empty string.
        method: What produced the translator, if not the map of `result`.

    Returns:
        The report, with a table of sensors if both domains' observations are vectors.
    """
    metrics = result.metrics
    fault = None
    sensors = []
    unused = []
    if source.scaler.is_vector and target.scaler.is_vector:
        sensors = tabulate_sensors(translator, result, source, target)
        used = {name for row in sensors for name, _, _ in row["terms"]}
        unused = [name for name in get_row_names(target, "new") if name not in used]
        fault = _find_sensor_fault(source, target, settings)
        if (
            fault
            and fault.name == "wrap"
            and get_row_names(target, "new")[fault.sensor_index] in used
        ):
            # A robust likelihood ignores the few wrapped rows, but a policy cannot.
            metrics = replace(metrics, wrap_score=fault.score)
    failures = list_failed_checks(metrics, settings)
    details = (
        _collect_details(result, sensors, fault, source, target) if failures else DiagnosisDetails()
    )
    diagnoses = list_diagnoses(metrics, details, settings)

    aligned = is_aligned(metrics, settings)
    method = method or f"map_type={result.map_type}"
    if not diagnoses:
        verdict = f"Aligned: {method}."
    elif aligned:
        verdict = f"Aligned, but the policy may still fail: {method}; {diagnoses[0]['message']}"
    else:
        verdict = f"Not aligned: {diagnoses[0]['code']}: {diagnoses[0]['message']}"
        blocking = next(check for check in failures if check.is_blocking)
        message = describe_check(blocking, metrics, details, settings)
        if message not in verdict:
            verdict += f" {message}"

    score = compute_score(metrics, settings)
    return Report(
        verdict=f"{verdict} Score {score:.2f}, where {PASSING_SCORE} passes.{dropped_rows_message}",
        score=score,
        aligned=aligned,
        measures=metrics.to_measures(),
        sensors=sensors,
        unused=unused,
        actuators=tabulate_actuators(translator, result, source, target),
        diagnoses=diagnoses,
    )


def count_unmatched_sensors(
    source: EncodedDomain,
    target: EncodedDomain,
    known_columns: KnownColumns,
    settings: AlignmentSettings,
) -> int | None:
    """Count the target's spare signal dimensions, if one could be a constant sensor of the source.

    A constant sensor is settled if `known_columns`, or its own name, finds it in the target.
    """
    if not (source.scaler.is_vector and target.scaler.is_vector):
        return None
    settled = set(known_columns)
    if target.names:
        settled |= {target.names[column] for column in np.flatnonzero(target.is_constant)}
    if {source.sensor_keys[column] for column in np.flatnonzero(source.is_constant)} <= settled:
        return None
    target_dimension, source_dimension = (
        estimate_signal_subspace(
            MidpointTransitions.concatenate(domain.datasets), settings.whitening
        ).output_dimension
        for domain in (target, source)
    )
    return max(target_dimension - source_dimension, 0)


def _collect_details(
    result: AlignmentResult,
    sensors: list[dict[str, Any]],
    fault: SensorFault | None,
    source: EncodedDomain,
    target: EncodedDomain,
) -> DiagnosisDetails:
    """Find the columns that the diagnoses of failed checks name."""
    dataset = max(target.datasets, key=len)
    columns = {}
    ambiguous_columns = []
    if target.action_keys:
        differences = result.candidate.action_map(dataset.actions) - dataset.actions
        columns["action_difference"] = target.action_keys[
            np.square(differences).mean(axis=0).argmax()
        ]
        ambiguous_columns += [
            source.action_keys[i] for i in np.flatnonzero(result.actuators.is_ambiguous)
        ]
    if not sensors:
        return DiagnosisDetails(columns)

    names = get_row_names(target, "new")
    if source.sensor_layout:
        indices = source.sensor_layout.indices[result.sensors.is_ambiguous]
        ambiguous_columns += [source.sensor_keys[index] for index in indices]
    if fault:
        columns["sensor_fault"] = names[fault.sensor_index]
        columns["wrap_score"] = names[fault.sensor_index]
    if result.metrics.unmatched_sensor_count:
        readings = target.decode_observations(dataset.observations)
        outputs = dataset.apply_network(result.candidate.network).observations
        columns["unmatched_sensor_count"] = names[_find_least_predictable(outputs, readings)]
    return DiagnosisDetails(
        columns,
        tuple(ambiguous_columns),
        least_precise_sensor=max(sensors, key=lambda row: row["error"] or 0)["name"],
        constant_sensor=next((row["name"] for row in sensors if row["error"] is None), None),
        sensor_fault=fault,
    )


def _find_sensor_fault(
    source: EncodedDomain, target: EncodedDomain, settings: AlignmentSettings
) -> SensorFault | None:
    """Apply `find_sensor_fault` to each sensor's readings, including the constant ones."""

    def decode(domain: EncodedDomain, dataset: MidpointTransitions) -> Readings:
        sample = dataset.select_rows(slice(settings.sensor_faults.max_rows))
        observations = domain.decode_observations(sample.observations)
        next_observations = domain.decode_observations(sample.batch.next_observations)
        return Readings(
            TransitionBatch(observations, sample.actions, next_observations), sample.episode_index
        )

    sources = [decode(source, dataset) for dataset in source.datasets]
    readings = decode(target, max(target.datasets, key=len))
    return find_sensor_fault(sources, readings, settings.sensor_faults)


def _find_least_predictable(inputs: Array, readings: Array) -> int:
    """Return the column of `readings` (n, p) of which `inputs` (n, q) explain the least."""
    residuals = readings - readings.mean(axis=0)
    residuals /= residuals.std(axis=0) + EPSILON
    residuals -= predict_by_regression(inputs, residuals)
    return int(residuals.var(axis=0).argmax())
