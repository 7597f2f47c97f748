"""The record of validation metrics, and the metrics that are pure functions of arrays."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.types import EPSILON, Array

MAX_CANDIDATE_DISAGREEMENT = 0.25  # competitors that disagree less are equivalent
INNER_RADIUS_QUANTILE = 0.99  # a bounded distribution has reached its edge by here
OUTER_RADIUS_QUANTILE = 0.999  # the most extreme quantile that is still stable


@dataclass(frozen=True)
class ValidationMetrics:
    """What is measured of a map. A metric that does not apply is None.

    Attributes:
        validation_row_count: The held-out rows of the domain that has fewer.
        residual_ratio: For smooth dynamics: the residual variance over that of a correct map.
        discrepancy_ratio: `discrepancy`, over the most that other physics may leave under this map.
        stretch_ratio: For state sensors: see `compare_stretches`; over the same in the source.
        jump_size: For state sensors: see `measure_jumps`; less the same in the source.
        clock_speed_error: The relative error of a clock that is passed on.
        known_column_error: For a map that mixes sensors: see `compute_known_column_error`.
        matching_score: For switched dynamics: 1 if the target matches as the source itself does,
            and 0 at chance level.
        frame_error_ratio: Between cameras: the squared distance of translated frames, or of their
            differences x' - x, to the source's nearest, over that of the source's own.
        difference_gain_error: The relative error in those differences' size, which blur reduces.
        implied_action_bias: Between cameras: see `compute_action_bias`; less its sampling noise.
        ambiguity: Above 1 if a different map fits about as well.
        unmatched_sensor_count: The target's varying sensors that may be a constant of the source.
        initial_state_offset: After calibrating a linear map: see `compute_initial_state_offset`.
        implied_action_noise: That of `implied_action_bias`, which a mirrored view must exceed.
        policy_error: The estimated error where the policy goes, by the problem's distance function.
        policy_bias: For smooth dynamics: the part of that which is systematic.
        estimator_error: The same distance for a state estimator, on the source's held-out rows.
        policy_disagreement: After `adapt`: between the agent, and the source's policy on the map.
        tail_growth: For images without a policy's dataset: see `compute_tail_growth`.
        coverage_error_ratio: As `frame_error_ratio`, from the source's frames to translated ones.
        estimated_return: After a run of the translated policy: see `estimate_return`.
        estimated_return_low: The lower bound of its interval.
        estimated_return_high: The upper bound.
        behavior_divergence: After such a run, without rewards: between its states and the source's.
        termination_ratio: Then also: how much more often its episodes terminate.
        discrepancy: For state sensors: the systematic part of the residuals, in nats a transition.
            This and the following only explain.
        stretch_start: The fraction of the log that precedes the stretch of `stretch_ratio`.
        action_difference: Without an action map: the largest difference between what an actuator
            does in the two domains, in standard deviations of its action.
        action_delay: The steps of a delay that is not compensated.
        time_step_ratio: If the control rate differs: the target's time step over the source's.
    """

    # Fit.
    validation_row_count: int
    residual_ratio: float | None = None
    discrepancy_ratio: float | None = None
    stretch_ratio: float | None = None
    jump_size: float | None = None
    clock_speed_error: float | None = None
    known_column_error: float | None = None
    matching_score: float | None = None
    frame_error_ratio: float | None = None
    difference_gain_error: float | None = None
    implied_action_bias: float | None = None

    # Uniqueness.
    ambiguity: float = 0
    unmatched_sensor_count: int | None = None
    initial_state_offset: float | None = None
    implied_action_noise: float | None = None

    # Precision.
    policy_error: float = 0
    policy_bias: float | None = None
    estimator_error: float | None = None
    policy_disagreement: float | None = None
    tail_growth: float | None = None
    coverage_error_ratio: float | None = None

    # The return.
    estimated_return: float | None = None
    estimated_return_low: float | None = None
    estimated_return_high: float | None = None
    behavior_divergence: float | None = None
    termination_ratio: float | None = None

    # Explanations.
    discrepancy: float | None = None
    stretch_start: float | None = None
    action_difference: float | None = None
    action_delay: int | None = None
    time_step_ratio: float | None = None

    def to_measures(self) -> dict[str, float]:
        """Return the metrics that apply, by name, as `Report.measures` holds them."""
        return {name: value for name, value in asdict(self).items() if value is not None}


def compute_ambiguity(separation: float, distance: float) -> float:
    """Measure whether a competitor both ties with the selected map and disagrees with it.

    Args:
        separation: How much worse the competitor fits, over what chance could explain.
        distance: The disagreement between the two maps' outputs.

    Returns:
        `min(1 / separation, disagreement / its limit)`, which is above 1 if it does.
    """
    disagreement = distance / 2**0.5  # the RMS error of choosing one of the two at random
    closeness = 1 / max(separation, EPSILON)
    return float(min(closeness, disagreement / MAX_CANDIDATE_DISAGREEMENT))


def compute_known_column_error(
    readings: Array, features: Array, known_columns: Sequence[tuple[int, int, float | None]]
) -> float:
    """Compute the largest standardized RMS difference between a map and a known column.

    Args:
        readings: The target's features, shape (n, p).
        features: The map's outputs, shape (n, q).
        known_columns: One or more of `ColumnPairing.known_features`.
            A gain that is not given, and every offset, is fitted.
    """
    errors = []
    for source_index, target_index, gain in known_columns:
        output = features[:, [source_index]]
        reading = readings[:, [target_index]]
        expected = predict_by_regression(reading, output) if gain is None else gain * reading
        errors.append(np.std(output - expected) / (output.std() + EPSILON))
    return float(max(errors))


def compute_sensor_error(
    features: Array, estimates: Array, *, variances: Array, gain: float
) -> float:
    """Compute `gain` times the standardized RMS error of `estimates` (n, p), given `variances`."""
    mean_squared_errors = np.mean((estimates - features) ** 2, axis=0)
    return gain * float(np.mean(mean_squared_errors / (variances + EPSILON))) ** 0.5


def compute_image_error(features: Array, estimates: Array, *, variances: Array) -> float:
    """Compute the total squared error of `estimates` (n, p), over that of unrelated images."""
    mean_squared_errors = np.mean((estimates - features) ** 2, axis=0)
    return float(mean_squared_errors.sum() / variances.sum() / 2)


def compute_action_disagreement(actions: Array, other_actions: Array) -> float:
    """Compare two policies' actions (n, k) on shuffled rows: 0 if equal, about 1 if unrelated."""
    paired_difference = np.abs(actions - other_actions).mean()
    unpaired_difference = np.abs(actions - other_actions[::-1]).mean()
    return float(paired_difference / (unpaired_difference + EPSILON))


def compute_tail_growth(states: Array) -> float:
    """Measure whether a dataset has yet to fill its state space.

    Args:
        states: Centered states, shape (n, d).

    Returns:
        The outer over the inner quantile of the states' norms, minus 1. It is near 0 if the states
        reach a boundary.
    """
    quantiles = [INNER_RADIUS_QUANTILE, OUTER_RADIUS_QUANTILE]
    inner_radius, outer_radius = np.quantile(np.linalg.norm(states, axis=1), quantiles)
    return float(outer_radius / inner_radius - 1)
