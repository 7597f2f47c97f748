"""The selection of rows: for fitting, for selection, for validation, and for evaluating errors."""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.settings import SamplingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.regression import predict_by_regression
from dynaae_np.types import EPSILON, Array, Generator


class TargetSplit(NamedTuple):
    """The target's rows by purpose, each part shuffled.

    Attributes:
        train_datasets: The rows that fit a map, for each dataset.
        train: The same rows pooled. This and the next two parts have few stationary rows.
        selection: The rows that choose between maps.
        validation: The rows that validate the chosen map, and neither fit nor select.
        all_but_validation: The rows for a method that selects nothing.
    """

    train_datasets: list[MidpointTransitions]
    train: MidpointTransitions
    selection: MidpointTransitions
    validation: MidpointTransitions
    all_but_validation: MidpointTransitions


def split_target(
    datasets: list[MidpointTransitions], settings: SamplingSettings, rng: Generator
) -> TargetSplit:
    """Hold out random contiguous blocks of time-ordered rows, since neighbors are near copies."""
    train_datasets = []
    selection_datasets = []
    validation_datasets = []
    for dataset in datasets:
        block_count = min(settings.block_count, len(dataset))
        rows = rng.permutation(len(dataset))
        block_ranks = rng.permutation(block_count)[rows * block_count // len(dataset)]
        is_validation = block_ranks % settings.validation_interval == 0
        is_selection = ~is_validation & (block_ranks % settings.selection_interval == 1)
        train_datasets.append(dataset.select_rows(rows[~is_validation & ~is_selection]))
        selection_datasets.append(dataset.select_rows(rows[is_selection]))
        validation_datasets.append(dataset.select_rows(rows[is_validation]))

    def pool(parts: list[MidpointTransitions]) -> MidpointTransitions:
        return shuffle_rows(MidpointTransitions.concatenate(parts), rng)

    return TargetSplit(
        train_datasets=train_datasets,
        train=thin_stationary_rows(pool(train_datasets), settings, rng),
        selection=thin_stationary_rows(pool(selection_datasets), settings, rng),
        validation=thin_stationary_rows(pool(validation_datasets), settings, rng),
        all_but_validation=pool(train_datasets + selection_datasets),
    )


def sample_row_blocks(row_count: int, settings: SamplingSettings, rng: Generator) -> Array:
    """Return at most `settings.max_rows` sorted row indices, in blocks that keep episodes whole."""
    if row_count <= settings.max_rows:
        return np.arange(row_count)
    block_length = max(settings.max_rows // settings.sampled_block_count, 1)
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


def is_random_behavior(transitions: MidpointTransitions, settings: SamplingSettings) -> bool:
    """Test whether a dataset's actions follow no policy."""
    return compute_action_predictability(transitions) <= settings.min_policy_r_squared


def select_policy_logs(
    datasets: list[MidpointTransitions], settings: SamplingSettings
) -> list[MidpointTransitions]:
    """Return the datasets whose actions follow a policy."""
    return [dataset for dataset in datasets if not is_random_behavior(dataset, settings)]


def select_policy_states(
    datasets: list[MidpointTransitions], settings: SamplingSettings, rng: Generator
) -> Array:
    """Sample observations, shape (n, p), from the datasets whose actions follow a policy.

    There are no rows if all datasets have random actions.
    """
    selected = [datasets[0].observations[:0]]
    for dataset in select_policy_logs(datasets, settings):
        rows = rng.permutation(len(dataset))[: settings.max_evaluation_states]
        selected.append(dataset.observations[rows])
    return rng.permutation(np.vstack(selected))


def drop_extreme_actions(
    mapped: MidpointTransitions, sources: list[MidpointTransitions], settings: SamplingSettings
) -> MidpointTransitions:
    """Drop the rows whose actions exceed the source's range, where its dynamics are unknown.

    Stronger motors give such rows. If too few others remain, the least extreme are kept too.
    """
    excess = _compute_action_excess(mapped, sources).max(axis=1)
    least_excess = np.sort(excess)[: settings.min_rows_in_action_range].max()
    return mapped.select_rows(excess <= max(settings.action_range_tolerance, least_excess))


def _compute_action_excess(
    mapped: MidpointTransitions, sources: list[MidpointTransitions]
) -> Array:
    """Compute how far each action value (n, k) is outside the source's range, as a fraction."""
    actions = np.vstack([dataset.actions for dataset in sources])
    low = actions.min(axis=0)
    high = actions.max(axis=0)
    return np.maximum(low - mapped.actions, mapped.actions - high) / (high - low + EPSILON)


def thin_stationary_rows(
    transitions: MidpointTransitions, settings: SamplingSettings, rng: Generator
) -> MidpointTransitions:
    """Keep the transitions that `sample_nonstationary_mask` selects by their midpoints."""
    return transitions.select_rows(sample_nonstationary_mask(transitions.midpoints, settings, rng))


def sample_nonstationary_mask(states: Array, settings: SamplingSettings, rng: Generator) -> Array:
    """Thin the rows near the median state, where an expert may stay for most of an episode.

    With r the distance to the median, a row is kept with the probability

        stationary_keep_probability + r^2 / (stationary_radius_fraction * mean(r^2))

    Args:
        states: Shape (n, p).
        settings: The two parameters of the formula.
        rng: The source of one uniform draw for each row.

    Returns:
        Whether to keep each row, shape (n,).
    """
    squared_radii = np.sum((states - np.median(states, axis=0)) ** 2, axis=1)
    draws = rng.random(len(states)) - settings.stationary_keep_probability
    return draws * squared_radii.mean() <= squared_radii / settings.stationary_radius_fraction
