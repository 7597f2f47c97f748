"""Validation of a sensor model, and of the state estimator that inverts it."""

from dataclasses import replace

import numpy as np

from dynaae_np.alignment.problem import AlignmentProblem, MapType
from dynaae_np.alignment.sampling import select_policy_logs
from dynaae_np.alignment.sensors.exogenous import compare_clocks
from dynaae_np.alignment.sensors.fitting import SensorFit
from dynaae_np.alignment.sensors.gains import is_anchored
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.sensors.spectra import filter_sensors
from dynaae_np.alignment.sensors.state_estimator import train_state_estimator
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.result import AlignmentResult
from dynaae_np.alignment.validation.smooth_dynamics import validate_fitted_map
from dynaae_np.types import Array, Generator

PHYSICS_TOLERANCE = 0.25  # of a delta; softer servos stay below it, and another rate does not
MAX_SPARSE_DISCREPANCY = 0.5  # in nats; unchanged sensors may leave this much each
FILTER_TOLERANCE = 0.12  # of a delta; the error of an estimated memory stays below it
MEMORY_TOLERANCE = 0.25  # two logs of one filter give memories that differ by less


def validate_sensor_fit(
    sensor_fit: SensorFit, logged: AlignmentProblem, rng: Generator
) -> AlignmentResult:
    """Validate the map against the degraded source, and add the errors of what it cannot undo.

    Args:
        sensor_fit: The model and its map.
        logged: The problem as the user gave it.
        rng: The source of all randomness.
    """
    model, problem, source, fit, is_assumed = sensor_fit
    is_compensated = logged.compensation is None and model.delay >= 0
    if not is_compensated:
        problem = replace(problem, target_datasets=logged.target_datasets)
    # A demanded identity was compared with no other wiring, so a misfit may be its own fault.
    is_searched = logged.map_type is not MapType.IDENTITY
    is_trusted = is_anchored(fit, model) and is_searched
    tolerance = PHYSICS_TOLERANCE if is_trusted else FILTER_TOLERANCE * model.memories.any()
    max_discrepancy = MAX_SPARSE_DISCREPANCY * (len(model.measured) if is_trusted else 1)
    result = validate_fitted_map(source, problem, fit, rng, tolerance)

    clock = compare_clocks(logged, model.passed)
    if abs(clock.factor - 1) > logged.settings.thresholds.max_clock_speed_error:
        result = replace(result, faulty_column=clock.target_column)
    result = replace(result, sensor_model=model, is_assumed=is_assumed).with_metrics(
        discrepancy_ratio=float(fit.discrepancy / max_discrepancy),
        clock_speed_error=abs(clock.factor - 1),
        action_delay=None if is_compensated else model.delay or None,
    )
    if not model.needs_memory:
        return result
    if (result.metrics.action_difference or 0) < logged.settings.thresholds.min_actuator_difference:
        result = result.with_metrics(action_difference=None)  # a filter's error imitates this much

    if is_compensated:
        estimator_rng = np.random.default_rng(logged.seed)  # equal models get equal estimators
        estimator = train_state_estimator(model, logged.source_datasets, estimator_rng)
        result = replace(result, estimator=estimator)
        states, errors = estimator.states, estimator.errors
    else:
        states, errors, feature = _simulate_uncompensated_errors(model, logged)
        result = replace(result, uncompensated_feature=feature)
    rows = rng.permutation(len(states))
    distance = logged.distance_function(states[rows], (states + errors)[rows])
    map_errors = result.errors.copy()
    map_errors[:, : errors.shape[1]] += errors[rng.integers(len(errors), size=len(map_errors))]
    measure = "estimator_error" if is_compensated else "policy_error"
    total = float(np.hypot(distance, getattr(result.metrics, measure) or 0))
    return replace(result, errors=map_errors).with_metrics(**{measure: total})


def _simulate_uncompensated_errors(
    model: SensorModel, problem: AlignmentProblem
) -> tuple[Array, Array, int | None]:
    """Find how the model changes the policy's states, beyond `problem.compensation`.

    Returns:
        The states and their errors, both of shape (n, q), and a feature that is changed, if any.
    """
    logs = select_policy_logs(problem.source_datasets)
    log = MidpointTransitions.concatenate(logs or problem.source_datasets)
    memories, is_missing = problem.compensation or (np.zeros(log.dimension),) * 2
    actual = filter_sensors(log, model.memories).observations
    actual[:, model.missing] = 0
    errors = actual - filter_sensors(log, memories).observations
    is_changed = np.abs(model.memories - memories) > MEMORY_TOLERANCE
    is_changed[model.missing] = is_missing[model.missing] == 0
    feature = int(is_changed.argmax()) if is_changed.any() else None
    return log.observations, (errors * is_changed).astype(np.float32), feature
