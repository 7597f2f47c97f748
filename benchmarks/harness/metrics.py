"""Result columns that compare a report with the ground truth."""

from collections.abc import Callable, Collection

import numpy as np

import dynaae_np as dynaae
from dynaae_np.types import Array
from harness.result_cache import Row
from tasks.sensors import PERMUTATION_KINDS, ActuatorModel, SensorModel
from tasks.target_env import TargetEnv

# A reported error covers a true error of at most max(FACTOR * reported, TOLERANCE).
COVERAGE_FACTOR = 2
COVERAGE_TOLERANCE = 0.02


def summarize_report(report: dynaae.Report, expected_codes: Collection[str] = ()) -> Row:
    """Return the columns for a validation's outcome, its measures and its diagnoses.

    Args:
        report: The report of a translator or of an adapted agent.
        expected_codes: The diagnosis codes that describe this target's mismatch, if it has one.
    """
    codes = [diagnosis["code"] for diagnosis in report.diagnoses]
    row = {
        "aligned": bool(report.aligned),
        "score": float(report.score),
        "first_diagnosis": codes[0] if codes else "",
        "diagnoses": " ".join(codes),
        "sensor_blamed": is_sensor_blamed(report),
        "physics_reported": "dynamics_mismatch" in codes,
        "delay": report.delay,
        "estimated_return": report.estimated_return,
    }
    low, high = report.estimated_return_interval or (None, None)
    row |= {"estimated_return_low": low, "estimated_return_high": high}
    row |= {f"measure_{name}": float(value) for name, value in report.measures.items()}
    if expected_codes:
        row["diagnosed"] = any(code in expected_codes for code in codes)
        row["diagnosed_first"] = row["first_diagnosis"] in expected_codes
        row["first_message"] = report.diagnoses[0]["message"] if codes else ""
    return row


def is_sensor_blamed(report: dynaae.Report) -> bool:
    """Return whether a diagnosis is `sensor_fault`, or attributes a failure to a target sensor."""
    sensor_names = {name for row in report.sensors for name, *_ in row["terms"]}
    sensor_names.update(report.unused)
    for diagnosis in report.diagnoses:
        if diagnosis["code"] == "sensor_fault":
            return True
        # These two name a column to be specified, or an actuator.
        is_exempt = diagnosis["code"] in ("ambiguous", "action_mismatch")
        if diagnosis["column"] in sensor_names and not is_exempt:
            return True
    return False


def summarize_sensor_errors(
    report: dynaae.Report, translate: Callable, observations: Array, states: Array
) -> Row:
    """Return the columns that compare each sensor's reported error with its true error.

    A sensor's true error is its root mean squared error over the target's log, divided by its
    standard deviation there. A sensor with no reported error is covered only within the tolerance.

    Args:
        report: Has one row in `sensors` for each source sensor.
        translate: Maps a batch of target observations to source observations. For a stateful
            translator, whose output is not a function of one row, only `stateful` is returned.
        observations: The target's log, of shape (rows, target sensors).
        states: The true source observations of those rows, of shape (rows, source sensors).
    """
    if isinstance(translate, dynaae.Translator) and translate.is_stateful:
        return {"stateful": True}
    residuals = translate(observations) - states
    true_errors = np.sqrt(np.mean(residuals**2, axis=0)) / states.std(axis=0)
    reported_errors = np.array([row["error"] for row in report.sensors], float)  # None is NaN
    bounds = np.fmax(COVERAGE_FACTOR * reported_errors, COVERAGE_TOLERANCE)
    row = {
        "sensor_count": len(true_errors),
        "covered_sensor_count": int(np.sum(true_errors <= bounds)),
        "max_true_error": float(true_errors.max()),
        "median_true_error": float(np.median(true_errors)),
    }
    if not np.isnan(reported_errors).all():
        row["median_reported_error"] = float(np.nanmedian(reported_errors))
    return row


def summarize_visited_errors(translator: dynaae.Translator, env: TargetEnv) -> Row:
    """Return the columns of `summarize_sensor_errors`, over the states that `env` has visited."""
    states = np.array(env.states)
    return summarize_sensor_errors(translator.report, translator, env.sensors(states, 0), states)


def is_identity(translator: dynaae.Translator, source: dynaae.Transitions) -> bool:
    """Return whether both maps return the rows of `source` exactly, once rounded to float32."""
    if translator.is_stateful or translator.names != source.names:
        return False
    observations = source.observations.astype(np.float32)
    actions = source.actions.astype(np.float32)
    keeps_observations = np.array_equal(translator(observations), observations)
    return keeps_observations and np.array_equal(translator.translate_action(actions), actions)


def is_permutation_correct(report_rows: list[dict], matrix: Array) -> bool:
    """Return whether each report row's leading term has the true target column and sign.

    Args:
        report_rows: `report.sensors` or `report.actuators`, for unnamed columns such as `new[3]`.
        matrix: The true scaled permutation, with target = source @ matrix + offset. A row of
            zeros is a sensor that the target lacks, and is not judged.
    """
    if len(report_rows) != len(matrix):
        return False
    for report_row, gains in zip(report_rows, matrix, strict=True):
        if not gains.any():
            continue
        if not report_row["terms"]:
            return False
        name, gain, *_ = report_row["terms"][0]
        index = np.abs(gains).argmax()
        if not name.endswith(f"[{index}]") or gain * gains[index] <= 0:
            return False
    return True


def summarize_permutations(
    report: dynaae.Report, sensors: SensorModel, actuators: ActuatorModel | None
) -> Row:
    """Return whether `report` identifies every scrambled sensor, and every scrambled actuator."""
    row = {}
    if sensors.kind in PERMUTATION_KINDS:
        row["permutation_correct"] = is_permutation_correct(report.sensors, sensors.matrix)
    if actuators:
        row["actuators_correct"] = is_permutation_correct(report.actuators, actuators.matrix)
    return row
