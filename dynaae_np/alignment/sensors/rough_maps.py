"""Rough gains for a wiring, which need no dynamics model, and whether any wiring is plausible."""

import numpy as np

from dynaae_np.alignment.columns import match_moments
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap
from dynaae_np.alignment.sampling import find_similar_behavior
from dynaae_np.alignment.sensors.wiring import Wiring
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.linalg import compute_rms
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Array

PLAUSIBILITY_ROWS = 2000  # enough to estimate a correlation
PLAUSIBILITY_RIDGE = 0.01  # large weights that cancel would amplify the error of rough gains
MIN_RELATIVE_CORRELATION = 0.8  # other physics stay above 0.95, and most mixed sensors below this


def make_unit_map(problem: AlignmentProblem, wiring: Wiring) -> CandidateMap:
    """Make the map of a wiring whose gains are 1 or -1, and offsets 0, in the user's units."""
    assert problem.sensors is not None
    sensors, actuators = wiring.split(len(problem.sensors.source))
    action_map = problem.identity_action_map
    if problem.actuators:
        action_map = problem.actuators.make_unit_map(*actuators)
    return CandidateMap([problem.sensors.make_unit_map(*sensors)], action_map)


def match_wiring_moments(
    problem: AlignmentProblem,
    wiring: Wiring,
    source: MidpointTransitions,
    target: MidpointTransitions,
) -> CandidateMap:
    """Give a wiring the gains and offsets that equate the means and variances of two logs."""
    (outputs, inputs, signs), (_, *actuators) = wiring.split(source.dimension)
    sensor_map = match_moments(target.midpoints, source.midpoints[:, outputs], inputs, signs)
    action_map = make_unit_map(problem, wiring).action_map
    if problem.map_actions:
        action_map = match_moments(target.actions, source.actions, *actuators)
    return CandidateMap([sensor_map], action_map)


def find_comparable_logs(
    problem: AlignmentProblem,
) -> tuple[MidpointTransitions, MidpointTransitions]:
    """Return the source's log that behaves most like the target's longest, and then that."""
    target = max(problem.split.train_datasets, key=len)
    return problem.source_datasets[find_similar_behavior(problem.source_datasets, target)], target


def has_plausible_wiring(problem: AlignmentProblem, wirings: list[Wiring], columns: Array) -> bool:
    """Test whether a linear model of the source predicts the deltas behind any wiring, roughly.

    The correlation of a typical sensor's deltas with their predictions is compared with that in
    the source. A sensor counts as far as it is predictable there, which a noisy one is not.

    Args:
        problem: Its source's logs are degraded.
        wirings: The candidates.
        columns: The source's features that they assign.
    """
    source, target = find_comparable_logs(problem)
    measured = source.select_columns(columns)
    inputs = np.hstack([measured.midpoints, measured.actions])
    model = fit_ridge_regression(inputs, measured.deltas, PLAUSIBILITY_RIDGE)

    def correlate_predictions(log: MidpointTransitions) -> Array:
        expected = model(np.hstack([log.midpoints, log.actions]))
        scales = compute_rms(expected) * compute_rms(log.deltas) + EPSILON
        return np.mean(expected * log.deltas, axis=0) / scales

    own_correlations = correlate_predictions(measured) + EPSILON
    sample = target.select_rows(slice(PLAUSIBILITY_ROWS))

    def compare_correlations(candidate: CandidateMap) -> float:
        ratios = correlate_predictions(candidate.apply(sample)) / own_correlations
        return np.quantile(ratios, 0.5, weights=own_correlations**2, method="inverted_cdf")

    return any(
        compare_correlations(candidate) > MIN_RELATIVE_CORRELATION
        for wiring in wirings
        for candidate in (
            make_unit_map(problem, wiring),
            match_wiring_moments(problem, wiring, source, target),
        )
    )
