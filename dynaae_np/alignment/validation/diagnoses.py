"""Why a map was refused, and what to do next. A diagnosis explains, and decides nothing."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from dynaae_np.alignment.settings import Thresholds
from dynaae_np.alignment.validation.checks import Check, Checks
from dynaae_np.alignment.validation.metrics import ValidationMetrics


class DiagnosisCode(StrEnum):
    """The `code` of an entry of `Report.diagnoses`."""

    INSUFFICIENT_DATA = auto()
    AMBIGUOUS = auto()
    ACTION_MISMATCH = auto()
    ACTION_DELAY = auto()
    TIME_STEP_MISMATCH = auto()
    DYNAMICS_MISMATCH = auto()
    SENSOR_FAULT = auto()
    INSUFFICIENT_COVERAGE = auto()
    IMPRECISE = auto()
    BEHAVIOR_MISMATCH = auto()


CALIBRATION_ADVICE = (
    "Add a target log under the translated policy, as gym.calibrate_translator does"
)
RETURN_ADVICE = "If no other diagnosis says why, raise max_steps or retrain the policy"

# For each measure of a failed check, a code and a message that may name `DiagnosisDetails`' fields.
EXPLANATIONS = {
    "validation_row_count": (
        DiagnosisCode.INSUFFICIENT_DATA,
        "the logs are too short to validate. Log at least 200 transitions in each domain",
    ),
    "matching_score": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the target's transitions do not match the source's. Check that both logs come from the "
        "same system, that actions mean the same, and that rows line up",
    ),
    "residual_ratio": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the mapped transitions do not follow the source's dynamics. Check that both logs come "
        "from the same system and that actions mean the same, and give the source a log under the "
        "target's behavior",
    ),
    "discrepancy_ratio": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the source's dynamics err on the target by more than other physics explain",
    ),
    "stretch_ratio": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "a stretch of the target's log, from {stretch_start:.0%} of its rows, fits far worse than "
        "the rest. A sensor or the machine may have failed there",
    ),
    "jump_size": (
        DiagnosisCode.SENSOR_FAULT,
        "the target's sensor {faulty_sensor} wraps around. Give its sine and cosine",
    ),
    "clock_speed_error": (
        DiagnosisCode.SENSOR_FAULT,
        "the target's clock {faulty_sensor} advances by another amount in a step than the "
        "source's. Give it the source's frequency and units",
    ),
    "known_column_error": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "no map that follows the source's dynamics agrees with known_columns. Check its entries",
    ),
    "frame_error_ratio": (
        DiagnosisCode.IMPRECISE,
        "the translated frames, or their changes between steps, differ from all of the source's. "
        "Check that both cameras see the whole scene, and log both under one behavior",
    ),
    "difference_gain_error": (
        DiagnosisCode.IMPRECISE,
        "the translated frames change by another amount between steps than the source's, as "
        "blurred ones do. Check the target camera's resolution, noise and frame rate",
    ),
    "implied_action_bias": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the translated frames imply other actions than the logged ones, so the view, the "
        "actuators or the physics differ. Check that actions mean the same and that rows line up",
    ),
    "ambiguity": (
        DiagnosisCode.AMBIGUOUS,
        "a different map fits as well, so the system may have a symmetry. {ambiguity_advice}",
    ),
    "unmatched_sensor_count": (
        DiagnosisCode.INSUFFICIENT_COVERAGE,
        "the source's sensor {constant_sensor} is constant in its logs, and a spare sensor of the "
        "target may be it. Log the source while it varies, or drop the spare sensors",
    ),
    "initial_state_offset": (
        DiagnosisCode.AMBIGUOUS,
        "the translated episodes start elsewhere than the source's, so the map may differ from the "
        "true one by a symmetry, such as a heading. Start both from the same states",
    ),
    "implied_action_noise": (
        DiagnosisCode.INSUFFICIENT_DATA,
        "the frames show too little of the actions' effects to rule out a mirrored view. Log more "
        "transitions, in time order and with consecutive frames stacked",
    ),
    "policy_bias": (
        DiagnosisCode.IMPRECISE,
        "the map may shift the policy's actions systematically{least_precise}. "
        f"{CALIBRATION_ADVICE}",
    ),
    "policy_error": (
        DiagnosisCode.IMPRECISE,
        f"the readings are imprecise on the policy's states{{least_precise}}. {CALIBRATION_ADVICE}",
    ),
    "estimator_error": (
        DiagnosisCode.IMPRECISE,
        "the target's readings so far do not determine the state closely enough{least_precise}. "
        "Give the source a longer log of the policy with noise, and measure the return with "
        "gym.calibrate_translator",
    ),
    "policy_disagreement": (
        DiagnosisCode.IMPRECISE,
        "stage 3 ended far from the best map. Try another seed, or the default config",
    ),
    "tail_growth": (
        DiagnosisCode.INSUFFICIENT_COVERAGE,
        "the policy may visit states that no log covers, whose images the map cannot read. Add a "
        "log of the policy to the source's",
    ),
    "coverage_error_ratio": (
        DiagnosisCode.INSUFFICIENT_COVERAGE,
        f"the source's logs have frames that no translated frame is near. {CALIBRATION_ADVICE}",
    ),
    "estimated_return": (
        DiagnosisCode.BEHAVIOR_MISMATCH,
        f"the translated policy loses too much of its return. {RETURN_ADVICE}",
    ),
    "estimated_return_low": (
        DiagnosisCode.INSUFFICIENT_DATA,
        "the translated policy has run too briefly to bound its return. Run more episodes",
    ),
    "termination_ratio": (
        DiagnosisCode.BEHAVIOR_MISMATCH,
        f"the translated policy terminates at another rate than in the source. {RETURN_ADVICE}",
    ),
    "behavior_divergence": (
        DiagnosisCode.BEHAVIOR_MISMATCH,
        f"the translated policy visits other states than in the source. {RETURN_ADVICE}",
    ),
}
UNITS = {
    "policy_bias": " of the difference between unrelated actions",
    "policy_error": " of the difference between unrelated actions",
    "estimator_error": " of the difference between unrelated actions",
    "residual_ratio": " times a correct map's variance",
    "stretch_ratio": " times the usual residual",
}


@dataclass(frozen=True)
class DiagnosisDetails:
    """What the fitted model says of the user's columns, by their names.

    Attributes:
        settling_columns: The fewest `known_columns` keys that tell apart all maps that tie.
        other_actuator: An actuator of the target that differs, if nothing maps the actions.
        faulty_sensor: The target's sensor that wraps around, or its clock of another speed.
        broken_sensor: A sensor of the target that is constant or noise, while one is missing.
        uncompensated_sensor: A source's sensor that is missing or filtered, and not estimated.
        least_precise_sensor: The source's sensor of the largest estimated error.
        constant_sensor: A sensor that is constant in the source's logs.
    """

    settling_columns: tuple[str, ...] = ()
    other_actuator: str | None = None
    faulty_sensor: str | None = None
    broken_sensor: str | None = None
    uncompensated_sensor: str | None = None
    least_precise_sensor: str | None = None
    constant_sensor: str | None = None


def list_diagnoses(
    checks: Checks, metrics: ValidationMetrics, details: DiagnosisDetails, limits: Thresholds
) -> list[dict[str, Any]]:
    """Return the entries of `Report.diagnoses`: causes first, with each code at most once."""
    failures = [
        _explain_check(check, metrics, details) for check in checks.deciding if not check.has_passed
    ]
    if failures and checks.fit.measure == "validation_row_count":
        return [_explain_check(checks.fit, metrics, details)]
    is_action_noisy = (metrics.implied_action_noise or 0) > limits.max_implied_action_noise
    if checks.fit.measure == "implied_action_bias" and is_action_noisy:  # chance explains it
        failures = [each for each in failures if each["code"] != DiagnosisCode.DYNAMICS_MISMATCH]

    causes = _list_causes(metrics, details, limits)
    # A misfit or an error that a cause accounts for says nothing more.
    symptoms = (DiagnosisCode.DYNAMICS_MISMATCH, DiagnosisCode.IMPRECISE) if causes else ()
    failures = [each for each in failures if each["code"] not in symptoms]
    fault_limits = {
        "jump_size": limits.max_jump_size,
        "clock_speed_error": limits.max_clock_speed_error,
    }
    faults = [
        _explain_check(Check(value / limit, name, limit), metrics, details)
        for name, limit in fault_limits.items()
        if (value := getattr(metrics, name) or 0) > limit
    ]
    diagnoses: dict[str, dict[str, Any]] = {}
    for diagnosis in faults + causes + failures:
        diagnoses.setdefault(diagnosis["code"], diagnosis)
    return list(diagnoses.values())


def _list_causes(
    metrics: ValidationMetrics, details: DiagnosisDetails, limits: Thresholds
) -> list[dict[str, Any]]:
    """List the differences that the model found, and that the translator does not compensate."""
    if ratio := metrics.time_step_ratio:
        message = (
            f"the target's time step is about {ratio:.2f} times the source's. Run and log both at "
            "one control rate."
        )
        return [_make_diagnosis(DiagnosisCode.TIME_STEP_MISMATCH, message)]
    causes = []
    if steps := metrics.action_delay:
        delay = f"{abs(steps)} step{'s' * (abs(steps) > 1)} {'later' if steps > 0 else 'earlier'}"
        message = (
            f"the target's actions act {delay} than the source's. Shift the log's actions by that "
            "much if its rows are offset; otherwise remove the delay, or add it to the source."
        )
        causes.append(_make_diagnosis(DiagnosisCode.ACTION_DELAY, message))
    if name := details.broken_sensor:
        message = (
            f"the target's sensor {name} is constant or pure noise, and is not used. Repair it."
        )
        causes.append(_make_diagnosis(DiagnosisCode.SENSOR_FAULT, message, name))
    if name := details.uncompensated_sensor:
        message = (
            f"the source's sensor {name} is missing or filtered in the target, and this map does "
            "not compensate for that. Run `align`, which does."
        )
        causes.append(_make_diagnosis(DiagnosisCode.SENSOR_FAULT, message))
    if name := details.other_actuator:
        message = (
            f"the target's actuator {name} differs in order, sign or strength, or drives "
            "another mass. Pass map_actions=True, and use make_controller."
        )
        causes.append(_make_diagnosis(DiagnosisCode.ACTION_MISMATCH, message, name))
    if (metrics.discrepancy or 0) > limits.max_discrepancy:
        message = (
            f"discrepancy={metrics.discrepancy:.3g} nats a step (threshold "
            f"{limits.max_discrepancy:g}): the source's dynamics err systematically on the target, "
            "so its physics differ or it visits other states. A translator does not compensate for "
            "physics."
        )
        causes.append(_make_diagnosis(DiagnosisCode.DYNAMICS_MISMATCH, message))
    elif metrics.action_difference and not details.other_actuator:
        message = (
            f"action_difference={metrics.action_difference:.3g} standard deviations: the target "
            "responds slightly differently to its actions, so its physics differ. A translator "
            "does not compensate for physics."
        )
        causes.append(_make_diagnosis(DiagnosisCode.DYNAMICS_MISMATCH, message))
    return causes


def _explain_check(
    check: Check, metrics: ValidationMetrics, details: DiagnosisDetails
) -> dict[str, Any]:
    """Return the diagnosis of a failed check: its measure, its limit, and what to do."""
    advice = "Log more varied transitions, or the policy's own in both domains"
    if columns := details.settling_columns:
        advice = (
            f"Settle it by {len(columns)} of known_columns, each with its sign, as (target column, "
            f"gain): {', '.join(columns)}"
        )
    sensor = details.least_precise_sensor
    code, template = EXPLANATIONS[check.measure]
    text = template.format(
        stretch_start=metrics.stretch_start,
        faulty_sensor=details.faulty_sensor,
        ambiguity_advice=advice,
        constant_sensor=details.constant_sensor,
        least_precise=f", most of all for the source's sensor {sensor}" if sensor else "",
    )
    value = f"{getattr(metrics, check.measure):.3g}{UNITS.get(check.measure, '')}"
    column = details.faulty_sensor if code is DiagnosisCode.SENSOR_FAULT else None
    return _make_diagnosis(
        code, f"{check.measure}={value} (threshold {check.limit:g}): {text}.", column
    )


def _make_diagnosis(code: DiagnosisCode, message: str, column: str | None = None) -> dict[str, Any]:
    return {"code": str(code), "column": column, "message": message}
