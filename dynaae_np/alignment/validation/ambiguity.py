"""Whether a competitor of the selected map fits as well, and reads the columns differently.

Two tests can reject a competitor. The dynamics hold under any behavior, but hardly feel some signs,
such as that of a walker's forward velocity. Correlations between the columns show those, but can be
compared only between logs of random actions.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.column_statistics import compute_correlation_costs
from dynaae_np.alignment.maps.fitting import (
    FittedMap,
    compare_row_costs,
    compute_row_costs,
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
MIN_COST_MARGIN = 0.05  # in nats; the model's own errors separate equal maps by less
MIN_ROUGH_MARGIN = 0.5  # in nats; rough gains separate even mirror images by this much


class Competitor(NamedTuple):
    """A map, in comparison with the best one.

    Attributes:
        separation: How much worse it fits, over what chance could explain. Negative if better.
        differs: Whether it reads each feature and each action differently, shape (p + k,).
        has_other_actuators: Whether it maps the actions differently, and `map_actions` allows that.
    """

    separation: float
    differs: Array
    has_other_actuators: bool


def measure_ambiguity(
    source: SourceModel,
    problem: AlignmentProblem,
    fit: FittedMap,
    policy_features: Array,
    rng: Generator,
) -> tuple[float, Array]:
    """Compare the best of the search's finalists with the others, on the validation rows.

    Args:
        source: The source's model.
        problem: The target's transitions and the distance function.
        fit: The map and its finalists.
        policy_features: The source's features where the policy goes, shape (n, p).
        rng: The source of the added noise.

    Returns:
        The greatest result of `compute_ambiguity`, and the `differs` of each finalist that ties
        with the best, shape (count, p + k).
    """
    held_out = problem.split.validation
    finalists = fit.finalists or (fit.candidate,)
    competitors = compare_finalists(source, problem, fit.space, finalists, held_out, rng)
    features, *outputs = (
        fit.space.to_features(each.apply(held_out).midpoints) for each in finalists
    )
    ambiguities = [0.0]
    for competitor, other_features in zip(competitors, outputs, strict=True):
        distance = 1.0  # as between unrelated actions
        if not competitor.has_other_actuators:
            to_other = fit_ridge_regression(features, other_features)
            distance = max(
                problem.distance_function(features, other_features),
                problem.distance_function(policy_features, to_other(policy_features)),
            )
        ambiguities.append(compute_ambiguity(competitor.separation, distance))
    ties = np.array([each.differs for each in competitors if each.separation <= 1], bool)
    return max(ambiguities), ties.reshape(-1, features.shape[1] + source.action_dimension)


def compare_finalists(
    source: SourceModel,
    problem: AlignmentProblem,
    space: CorrectionSpace,
    finalists: Sequence[CandidateMap],
    rows: MidpointTransitions,
    rng: Generator,
) -> list[Competitor]:
    """Compare the first map to the coordinates of `space` with each other, on the target's rows."""
    # An exact symmetry holds for the model only up to its errors, which this noise drowns.
    noise = rng.standard_normal((len(rows), source.state_dimension), np.float32)
    noise *= AMBIGUITY_NOISE * np.sqrt(np.mean(source.train_datasets[0].deltas ** 2))

    def describe_map(candidate: CandidateMap) -> tuple[Array, Array]:
        """Return the mapped features and actions, and each row's cost."""
        mapped = candidate.apply(rows)
        states = mapped.apply_map(space.to_states)
        costs = compute_row_costs(source, replace(states, deltas=states.deltas + noise))
        return np.hstack([space.to_features(mapped.midpoints), mapped.actions]), costs

    (columns, costs), *others = map(describe_map, finalists)
    has_known_columns = any(each and each.known for each in (problem.sensors, problem.actuators))
    margins = compute_correlation_margins(problem, space, finalists)
    competitors = []
    for (other_columns, other_costs), correlation_ratio in zip(others, margins, strict=True):
        differences = compute_rms(other_columns - columns)
        differs = differences > MIN_COLUMN_DISAGREEMENT * columns.std(axis=0) + EPSILON
        has_other_actuators = bool(
            problem.map_actions and differs[-source.action_dimension :].any()
        )

        min_margin = MIN_COST_MARGIN
        if has_other_actuators and not correlation_ratio:  # a controller's moments are uncertain
            min_margin += MIN_ROUGH_MARGIN
        ratios = [compare_row_costs(costs, other_costs, rows, min_margin=min_margin)]
        # Other actuators that tie in the dynamics show interchangeable limbs. The search may have
        # missed their exact symmetries, so the tie stands unless a known column rules those out.
        if has_known_columns or not has_other_actuators:
            ratios.append(correlation_ratio)
        # Signed squares add as log likelihood ratios do, so tests that disagree cancel.
        total = sum(ratio * abs(ratio) for ratio in ratios)
        competitors.append(
            Competitor(np.sign(total) * abs(total) ** 0.5, differs, has_other_actuators)
        )
    return competitors


def compute_correlation_margins(
    problem: AlignmentProblem, space: CorrectionSpace, candidates: Sequence[CandidateMap]
) -> list[float]:
    """Return the first map's `compare_row_costs` with each other, or 0 without random logs."""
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
        compare_row_costs(best_costs, costs, target, min_margin=min_margin) for costs in other_costs
    ]
