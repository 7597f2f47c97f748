"""The order and signs of the actuators, when the sensors are mixed and cannot be assigned."""

import numpy as np

from dynaae_np.alignment.columns import match_moments
from dynaae_np.alignment.maps.column_statistics import compute_actuator_statistics, keep_near_best
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sampling import find_similar_behavior
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.graduated_assignment import (
    ColumnStatistics,
    solve_signed_assignment,
)
from dynaae_np.types import Generator

MAX_ACTION_MAPS = 4  # for mixed sensors, each needs a search of its own


def list_action_maps(
    source: SourceModel, problem: AlignmentProblem, rng: Generator
) -> list[AffineMap]:
    """List the likeliest maps from the target's actions to the source's, best first.

    Args:
        source: The source's model.
        problem: The target's transitions, whose actions must be continuous.
        rng: The source of the assignment's starts.

    Returns:
        Scaled permutations that equate the actions' means and variances.
    """
    actuators = problem.actuators
    assert actuators is not None
    target, dataset, statistics = _describe_actuators(source, problem)
    assignments = solve_signed_assignment(*statistics, actuators.list_allowed_pairs(), rng)
    return [
        match_moments(target.actions, dataset.actions, each.indices, each.signs)
        for each in keep_near_best(assignments, MAX_ACTION_MAPS)
    ]


def _describe_actuators(
    source: SourceModel, problem: AlignmentProblem
) -> tuple[MidpointTransitions, MidpointTransitions, tuple[ColumnStatistics, ColumnStatistics]]:
    """Return the target's largest dataset, the source's most similar, and statistics of the two.

    The statistics are the source's followed by the target's.
    """
    target = max(problem.split.train_datasets, key=len)
    signal = estimate_signal_subspace(target, source.state_dimension)
    leading_axes = np.eye(signal.output_dimension)[:, : source.state_dimension]
    states = target.apply_map(signal.compose_with(AffineMap.from_arrays(leading_axes)))
    dataset = source.train_datasets[find_similar_behavior(source.train_datasets, states)]
    source_statistics = compute_actuator_statistics(dataset)
    return target, dataset, (source_statistics, compute_actuator_statistics(states))
