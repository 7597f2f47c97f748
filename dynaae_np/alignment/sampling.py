"""The selection of rows: for fitting, for validation, and for evaluating errors."""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.settings import SamplingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.types import EPSILON, Array, Generator

VALIDATION_INTERVAL = 5  # one row in this many is held out: enough, at little cost
BLOCK_COUNT = 100  # rows are held out in blocks, since adjacent rows are near copies
SAMPLED_BLOCK_COUNT = 30  # from a longer log; long blocks split few episodes
ACTION_RANGE_TOLERANCE = 0.05  # of the range; an estimated gain is inexact
MIN_ROWS_IN_ACTION_RANGE = 400  # fewer cannot estimate a residual covariance
MAX_EVALUATION_STATES = 2000  # of each dataset; enough to estimate a mean error
MIN_POLICY_R_SQUARED = 0.1  # random actions stay below this, even in a short dataset
STATIONARY_RADIUS_FRACTION = 0.1  # of the mean squared radius; nearer rows are thinned
STATIONARY_KEEP_PROBABILITY = 0.01  # a few rows suffice to describe a state of rest


class TargetSplit(NamedTuple):
    """The target's rows by purpose, each part shuffled.

    Attributes:
        train_datasets: The rows that fit a map, for each dataset.
        all_but_validation: The same rows pooled.
        train: The same with few stationary rows.
        validation: The rows that validate a map, with few stationary rows.
    """

    train_datasets: list[MidpointTransitions]
    all_but_validation: MidpointTransitions
    train: MidpointTransitions
    validation: MidpointTransitions


def split_target(datasets: list[MidpointTransitions], rng: Generator) -> TargetSplit:
    """Hold out random contiguous blocks of time-ordered rows, since neighbors are near copies."""
    train_datasets = []
    validation_datasets = []
    for dataset in datasets:
        block_count = min(BLOCK_COUNT, len(dataset))
        rows = rng.permutation(len(dataset))
        block_ranks = rng.permutation(block_count)[rows * block_count // len(dataset)]
        is_validation = block_ranks % VALIDATION_INTERVAL == 0
        train_datasets.append(dataset.select_rows(rows[~is_validation]))
        validation_datasets.append(dataset.select_rows(rows[is_validation]))

    train, validation = (
        shuffle_rows(MidpointTransitions.concatenate(parts), rng)
        for parts in (train_datasets, validation_datasets)
    )
    return TargetSplit(
        train_datasets,
        train,
        thin_stationary_rows(train, rng),
        thin_stationary_rows(validation, rng),
    )


def sample_row_blocks(row_count: int, settings: SamplingSettings, rng: Generator) -> Array:
    """Return at most `settings.max_rows` sorted row indices, in blocks that keep episodes whole."""
    if row_count <= settings.max_rows:
        return np.arange(row_count)
    block_length = max(settings.max_rows // SAMPLED_BLOCK_COUNT, 1)
    block_indices = rng.permutation(row_count // block_length)[: settings.max_rows // block_length]
    return (block_length * np.sort(block_indices)[:, None] + np.arange(block_length)).ravel()


def shuffle_rows(transitions: MidpointTransitions, rng: Generator) -> MidpointTransitions:
    """Return the transitions in a random order."""
    return transitions.select_rows(rng.permutation(len(transitions)))


def compute_action_predictability(transitions: MidpointTransitions) -> float:
    """Compute the R^2 of a linear policy, which is near 0 under random actions."""
    predictions = predict_by_regression(transitions.observations, transitions.actions)
    return float(predictions.var(axis=0).sum() / (transitions.actions.var(axis=0).sum() + EPSILON))


def find_similar_behavior(datasets: list[MidpointTransitions], target: MidpointTransitions) -> int:
    """Return the index of the dataset whose actions are about as predictable as the target's."""
    predictabilities = np.array([compute_action_predictability(each) for each in datasets])
    return int(np.abs(predictabilities - compute_action_predictability(target)).argmin())


def is_random_behavior(transitions: MidpointTransitions) -> bool:
    """Test whether a dataset's actions follow no policy."""
    return compute_action_predictability(transitions) <= MIN_POLICY_R_SQUARED


def select_policy_logs(datasets: list[MidpointTransitions]) -> list[MidpointTransitions]:
    """Return the datasets whose actions follow a policy."""
    return [dataset for dataset in datasets if not is_random_behavior(dataset)]


def select_policy_states(datasets: list[MidpointTransitions], rng: Generator) -> Array:
    """Sample observations, shape (n, p), from the datasets whose actions follow a policy.

    There are no rows if all datasets have random actions.
    """
    selected = [datasets[0].observations[:0]]
    for dataset in select_policy_logs(datasets):
        rows = rng.permutation(len(dataset))[:MAX_EVALUATION_STATES]
        selected.append(dataset.observations[rows])
    return rng.permutation(np.vstack(selected))


def drop_extreme_actions(
    mapped: MidpointTransitions, sources: list[MidpointTransitions]
) -> MidpointTransitions:
    """Drop the rows whose actions exceed the source's range, where its dynamics are unknown.

    Stronger motors give such rows. If too few others remain, the least extreme are kept too.
    """
    excess = _compute_action_excess(mapped, sources).max(axis=1)
    least_excess = np.sort(excess)[:MIN_ROWS_IN_ACTION_RANGE].max()
    return mapped.select_rows(excess <= max(ACTION_RANGE_TOLERANCE, least_excess))


def _compute_action_excess(
    mapped: MidpointTransitions, sources: list[MidpointTransitions]
) -> Array:
    """Compute how far each action value (n, k) is outside the source's range, as a fraction."""
    actions = np.vstack([dataset.actions for dataset in sources])
    low = actions.min(axis=0)
    high = actions.max(axis=0)
    return np.maximum(low - mapped.actions, mapped.actions - high) / (high - low + EPSILON)


def thin_stationary_rows(transitions: MidpointTransitions, rng: Generator) -> MidpointTransitions:
    """Keep the transitions that `sample_nonstationary_mask` selects by their midpoints."""
    return transitions.select_rows(sample_nonstationary_mask(transitions.midpoints, rng))


def sample_nonstationary_mask(states: Array, rng: Generator) -> Array:
    """Thin the rows near the median state, where an expert may stay for most of an episode.

    With r the distance to the median, a row is kept with the probability

        stationary_keep_probability + r^2 / (stationary_radius_fraction * mean(r^2))

    Args:
        states: Shape (n, p).
        rng: The source of one uniform draw for each row.

    Returns:
        Whether to keep each row, shape (n,).
    """
    squared_radii = np.sum((states - np.median(states, axis=0)) ** 2, axis=1)
    draws = rng.random(len(states)) - STATIONARY_KEEP_PROBABILITY
    return draws * squared_radii.mean() <= squared_radii / STATIONARY_RADIUS_FRACTION
