"""From failed checks to diagnoses: a code, and a message with the metric and the next step."""

from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.validation.metrics import ValidationMetrics
from dynaae_np.alignment.validation.sensor_faults import SensorFault
from dynaae_np.alignment.validation.thresholds import MetricCheck, list_failed_checks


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


# The code and the message of each check. A message may name the fields of `DiagnosisDetails`.
EXPLANATIONS = {
    "validation_row_count": (
        DiagnosisCode.INSUFFICIENT_DATA,
        "the logs are too short to validate. Log at least {min_log_length} transitions in each "
        "domain",
    ),
    "delay_evidence": (
        DiagnosisCode.ACTION_DELAY,
        "the target's actions act {delay} than the source's. Shift the log's actions by that much "
        "if its rows are offset; otherwise remove the delay, or add it to the source",
    ),
    "time_step_ratio": (
        DiagnosisCode.TIME_STEP_MISMATCH,
        "the target's time step is about {value:.2f} times the source's. Run and log both at one "
        "control rate",
    ),
    "wrap_score": (
        DiagnosisCode.SENSOR_FAULT,
        "the target's sensor {column} wraps around. Give its sine and cosine",
    ),
    "matching_score": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the target's transitions do not match the source's. Check that both logs come from the "
        "same system, that actions mean the same, and that rows line up",
    ),
    "residual_ratio": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the mapped transitions do not follow the source's dynamics. Check that both logs come "
        "from the same system, and give the source a log under the target's behavior",
    ),
    "action_difference": (
        DiagnosisCode.ACTION_MISMATCH,
        "the target's actuator {column} differs in order, sign, gain or offset, or drives another "
        "mass. Pass map_actions=True, and apply translate_action. With discrete actions or images, "
        "check that actions mean the same in both domains",
    ),
    "discrepancy": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the source's dynamics err systematically on the target, so its physics differ or it "
        "visits other states. Test the policy with care: a translator does not compensate for "
        "physics",
    ),
    "implied_action_noise": (
        DiagnosisCode.INSUFFICIENT_DATA,
        "the frames show too little of the actions' effects to rule out a mirrored view. Log more "
        "transitions, in time order and with consecutive frames stacked",
    ),
    "pixel_error_ratio": (
        DiagnosisCode.IMPRECISE,
        "the translated frames differ from all of the source's. Check that both cameras see the "
        "whole scene, and log both domains under one behavior",
    ),
    "difference_error_ratio": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the translated frames change between steps unlike the source's. Check that both logs come "
        "from the same system, at one control rate and under one behavior",
    ),
    "difference_gain_error": (
        DiagnosisCode.IMPRECISE,
        "the translated frames change by another amount between steps than the source's, as "
        "blurred ones do. Check the target camera's resolution, noise and frame rate",
    ),
    "implied_action_bias": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "the translated frames imply other actions than the logged ones, so the view, the "
        "actuators or the physics differ. Check that actions mean the same and that rows line up, "
        "and log both domains under one behavior",
    ),
    "coverage_error_ratio": (
        DiagnosisCode.INSUFFICIENT_COVERAGE,
        "the source's logs have frames that no translated frame is near. Add a target log under "
        "the translated policy, as gym.calibrate_translator does",
    ),
    "known_column_error": (
        DiagnosisCode.DYNAMICS_MISMATCH,
        "no map that follows the source's dynamics agrees with known_columns. Check its entries",
    ),
    "ambiguity": (
        DiagnosisCode.AMBIGUOUS,
        "a different map fits as well, so the system may have a symmetry. {ambiguity_advice}",
    ),
    "unmatched_sensor_count": (
        DiagnosisCode.INSUFFICIENT_COVERAGE,
        "the source's sensor {constant_sensor} is constant in its logs, and the target's varying "
        "sensor {column} may be it. Log the source while it varies, or drop spare target sensors",
    ),
    "extrapolation_error": (
        DiagnosisCode.INSUFFICIENT_COVERAGE,
        "the policy visits states that the target's logs do not, where a network cannot be "
        "trusted. Add a target log under the translated policy, as gym.calibrate_translator does",
    ),
    "tail_growth": (
        DiagnosisCode.INSUFFICIENT_COVERAGE,
        "the policy may visit states that no log covers, whose images the map cannot read. Add a "
        "log of the policy to the source's",
    ),
    "initial_state_offset": (
        DiagnosisCode.AMBIGUOUS,
        "the translated episodes start elsewhere than the source's, so the map may differ from the "
        "true one by a symmetry, such as a heading. Start both from the same states, and raise "
        "max_steps or try another seed",
    ),
    "termination_ratio": (
        DiagnosisCode.BEHAVIOR_MISMATCH,
        "the translated policy's episodes terminate at another rate than in the source. Raise "
        "max_steps, or retrain the policy if the physics differ",
    ),
    "behavior_divergence": (
        DiagnosisCode.BEHAVIOR_MISMATCH,
        "the translated policy visits other states than in the source. Raise max_steps, or retrain "
        "the policy if the physics differ",
    ),
    "policy_error": (
        DiagnosisCode.IMPRECISE,
        "the map is imprecise on the policy's states{least_precise}. Log more episodes under one "
        "behavior in both domains, preferably the policy's with some noise",
    ),
    "policy_bias": (
        DiagnosisCode.IMPRECISE,
        "the map may shift the policy's actions systematically{least_precise}. Add a target log "
        "under the translated policy, as gym.calibrate_translator does",
    ),
    "policy_disagreement": (
        DiagnosisCode.IMPRECISE,
        "stage 3 ended far from the best map. Try another seed, or the default config",
    ),
    "original_score": (
        DiagnosisCode.IMPRECISE,
        "this translator was rejected when it was made, and a validation cannot undo that. Align "
        "again",
    ),
}
FAULT_MESSAGES = {
    "constant": "is constant. Repair it",
    "noise": "is unpredictable from the other readings. Repair it",
    "wrap": "wraps around. Give its sine and cosine",
    "lag": "is delayed or filtered. Log its present, unfiltered reading",
}
# These describe the target itself, so longer logs do not remove them.
MISMATCH_CODES = (
    DiagnosisCode.ACTION_MISMATCH,
    DiagnosisCode.ACTION_DELAY,
    DiagnosisCode.TIME_STEP_MISMATCH,
    DiagnosisCode.DYNAMICS_MISMATCH,
    DiagnosisCode.SENSOR_FAULT,
    DiagnosisCode.BEHAVIOR_MISMATCH,
)
# After one of these, the map was fitted to corrected or too few rows, and other checks mean little.
SUFFICIENT_CAUSES = ("validation_row_count", "delay_evidence", "time_step_ratio")


@dataclass(frozen=True)
class DiagnosisDetails:
    """The names in the user's logs that the messages need.

    Attributes:
        columns: The target's column that a check concerns, by the check's name.
        ambiguous_columns: The `known_columns` keys of what a competitor reads differently.
        least_precise_sensor: The source's sensor of the largest estimated error.
        constant_sensor: A sensor that is constant in the source's logs.
        sensor_fault: A fault of the target's sensor `columns["sensor_fault"]`.
    """

    columns: dict[str, str] = field(default_factory=dict)
    ambiguous_columns: tuple[str, ...] = ()
    least_precise_sensor: str | None = None
    constant_sensor: str | None = None
    sensor_fault: SensorFault | None = None


def list_diagnoses(
    metrics: ValidationMetrics, details: DiagnosisDetails, settings: AlignmentSettings
) -> list[dict[str, Any]]:
    """Return the entries of `Report.diagnoses`, likeliest first, with each code at most once."""
    failures = list_failed_checks(metrics, settings)
    diagnoses = []
    if failures and failures[0].name in SUFFICIENT_CAUSES:
        failures = failures[:1]
    elif details.sensor_fault and any(check.is_blocking for check in failures):
        diagnoses.append(_describe_sensor_fault(details.sensor_fault, details))

    # A misfit that is only reported still explains a large error.
    for check in sorted(failures, key=lambda check: check.name in ("policy_error", "policy_bias")):
        code, _ = EXPLANATIONS[check.name]
        is_new = all(code != diagnosis["code"] for diagnosis in diagnoses)
        is_explained = code is DiagnosisCode.IMPRECISE and bool(diagnoses)
        if is_new and not is_explained:
            message = describe_check(check, metrics, details, settings)
            column = details.columns.get(check.name)
            diagnoses.append({"code": str(code), "column": column, "message": message})
    return diagnoses


def describe_check(
    check: MetricCheck,
    metrics: ValidationMetrics,
    details: DiagnosisDetails,
    settings: AlignmentSettings,
) -> str:
    """Return the message of a failed check: its metric, its threshold, and what to do."""
    steps = metrics.action_delay or 0
    unit = "step" if abs(steps) == 1 else "steps"
    direction = "later" if steps > 0 else "earlier"
    advice = "Log more varied transitions, or the policy's own in both domains"
    if details.ambiguous_columns:
        advice = f"Settle it by known_columns for one of {', '.join(details.ambiguous_columns)}"
    sensor = details.least_precise_sensor
    _, template = EXPLANATIONS[check.name]
    text = template.format(
        value=check.value,
        column=details.columns.get(check.name),
        min_log_length=settings.thresholds.min_validation_rows
        * settings.sampling.validation_interval,
        delay=f"{abs(steps)} {unit} {direction}",
        ambiguity_advice=advice,
        constant_sensor=details.constant_sensor,
        least_precise=f", most of all for the source's sensor {sensor}" if sensor else "",
    )
    return f"{check.name}={check.value:.3g} (threshold {check.threshold:g}): {text}."


def _describe_sensor_fault(fault: SensorFault, details: DiagnosisDetails) -> dict[str, Any]:
    column = details.columns["sensor_fault"]
    comparison = f"{fault.name}_score={fault.score:.2f} (threshold {fault.threshold:.2f})"
    message = f"{comparison}: the target's sensor {column} {FAULT_MESSAGES[fault.name]}."
    return {"code": str(DiagnosisCode.SENSOR_FAULT), "column": column, "message": message}
