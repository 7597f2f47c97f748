"""Whether a competitor of the selected map fits as well, and reads the columns differently.

Two tests can reject a competitor. The dynamics hold under any behavior, but hardly feel some signs,
such as that of a walker's forward velocity. Correlations between the columns show those, but can be
compared only between logs of random actions.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.column_statistics import compute_correlation_costs
from dynaae_np.alignment.maps.fitting import (
    FittedMap,
    compare_costs,
    compare_row_costs,
)
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap
from dynaae_np.alignment.sampling import is_random_behavior
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.validation.metrics import compute_ambiguity
from dynaae_np.numerics.linalg import compute_rms
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import EPSILON, Array, Generator

MIN_COLUMN_DISAGREEMENT = 0.5  # in standard deviations; the same column differs by less
AMBIGUITY_NOISE = 0.05  # of the RMS delta; the model's asymmetric errors are smaller
MIN_CORRELATION_MARGIN = 0.005  # in nats; rounding separates equal maps by less
MIN_ROUGH_MARGIN = 0.5  # in nats; rough gains separate even mirror images by this much


def measure_ambiguity(
    source: SourceModel,
    problem: AlignmentProblem,
    fit: FittedMap,
    held_out: MidpointTransitions,
    policy_features: Array,
    rng: Generator,
) -> tuple[float, Array]:
    """Compare the best of the search's finalists with the others.

    Args:
        source: The source's model.
        problem: The target's transitions and the distance function.
        fit: The map and its finalists.
        held_out: The target's rows on which to compare the dynamics.
        policy_features: The source's features where the policy goes, shape (n, p).
        rng: The source of the added noise.

    Returns:
        The greatest result of `compute_ambiguity`, and for each finalist that ties with the best,
        whether it reads each feature and each action differently, shape (count, p + k).
    """
    finalists = fit.finalists or (fit.candidate,)
    best, *others = [each.apply(held_out) for each in finalists]
    features = fit.space.to_features(best.midpoints)
    columns = np.hstack([features, best.actions])
    # An exact symmetry holds for the model only up to its errors, which this noise drowns.
    noise = rng.standard_normal((len(held_out), source.state_dimension), np.float32)
    noise *= AMBIGUITY_NOISE * np.sqrt(np.mean(source.train_datasets[0].deltas ** 2))

    has_known_columns = any(each and each.known for each in (problem.sensors, problem.actuators))
    ambiguities = [0.0]
    tied_differences = []
    margins = compute_correlation_margins(problem, fit.space, finalists)
    for other, correlation_ratio in zip(others, margins, strict=True):
        other_features = fit.space.to_features(other.midpoints)
        differences = compute_rms(np.hstack([other_features, other.actions]) - columns)
        differs = differences > MIN_COLUMN_DISAGREEMENT * columns.std(axis=0) + EPSILON
        has_other_actuators = problem.map_actions and differs[features.shape[1] :].any()

        states = [each.apply_map(fit.space.to_states) for each in (best, other)]
        states = [replace(each, deltas=each.deltas + noise) for each in states]
        comparison = compare_costs(source, problem, *states)
        if has_other_actuators and not correlation_ratio:  # a controller's moments are uncertain
            comparison = comparison._replace(
                chance_level=comparison.chance_level + MIN_ROUGH_MARGIN
            )
        ratios = [comparison.ratio]
        # Other actuators that tie in the dynamics show interchangeable limbs. The search may have
        # missed their exact symmetries, so the tie stands unless a known column rules those out.
        if has_known_columns or not has_other_actuators:
            ratios.append(correlation_ratio)
        # Signed squares add as log likelihood ratios do, so tests that disagree cancel.
        separation = max(sum(ratio * abs(ratio) for ratio in ratios), 0) ** 0.5
        if separation <= 1:
            tied_differences.append(differs)

        to_other = fit_ridge_regression(features, other_features)
        distance = max(
            problem.distance_function(features, other_features),
            problem.distance_function(policy_features, to_other(policy_features)),
        )
        if has_other_actuators:
            distance = 1  # as between unrelated actions
        ambiguities.append(compute_ambiguity(separation, distance))
    return max(ambiguities), np.array(tied_differences, bool).reshape(-1, columns.shape[1])


def compute_correlation_margins(
    problem: AlignmentProblem, space: CorrectionSpace, candidates: Sequence[CandidateMap]
) -> list[float]:
    """Return the first map's `CostComparison.ratio` over each other, or 0 without random logs."""
    competitors = candidates[1:]
    sources, targets = (
        [each for each in datasets if is_random_behavior(each)]
        for datasets in (space.references, problem.target_datasets)
    )
    if not (competitors and sources and targets):
        return [0] * len(competitors)
    source = max(sources, key=len)
    target = max(targets, key=len)

    mapped = [candidate.apply(target) for candidate in candidates]
    best_costs, *other_costs = compute_correlation_costs(source, mapped)
    min_margin = MIN_CORRELATION_MARGIN
    return [
        compare_row_costs(best_costs, costs, target, problem, min_margin=min_margin).ratio
        for costs in other_costs
    ]
