"""Everything that is fitted to the source alone: its state space and its dynamics."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from dynaae_np.alignment.dynamics import DynamicsModel, fit_dynamics_model, shrink_network
from dynaae_np.alignment.problem import AlignmentProblem
from dynaae_np.alignment.sampling import (
    VALIDATION_INTERVAL,
    sample_nonstationary_mask,
    shuffle_rows,
    thin_stationary_rows,
)
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import estimate_signal_subspace, fit_exact_whitening
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import Array, Generator

MAX_STATE_DIMENSION = 64  # for a map that mixes sensors, BFGS's setup costs O(d^6)
MAX_VALIDATION_ROWS = 2000  # of each dataset; enough to estimate a residual covariance


@dataclass(frozen=True)
class SourceModel:
    """A source with smooth dynamics, in a whitened state space of dimension d.

    Attributes:
        state_encoder: From the source's p features to states.
        state_decoder: From states back to features.
        columns: The features that the state consists of.
        feature_datasets: The transitions of each dataset, shuffled, as features.
        pooled_features: Those of all datasets. From here on, few rows are stationary.
        train_datasets: For each dataset, the transitions that fit `dynamics`, as states.
        validation_datasets: For each dataset, the other transitions, as states.
        dynamics: The dynamics model of the states.
    """

    state_encoder: AffineMap
    state_decoder: AffineMap
    columns: Array
    feature_datasets: list[MidpointTransitions]
    pooled_features: MidpointTransitions
    train_datasets: list[MidpointTransitions]
    validation_datasets: list[MidpointTransitions]
    dynamics: DynamicsModel

    @property
    def state_dimension(self) -> int:
        """The length d of a state."""
        return self.train_datasets[0].dimension

    @property
    def action_dimension(self) -> int:
        """The length k of an encoded action."""
        return self.pooled_features.actions.shape[1]

    @property
    def pooled_states(self) -> MidpointTransitions:
        """The transitions of `pooled_features`, as states."""
        return self.pooled_features.apply_map(self.state_encoder)


@dataclass(frozen=True)
class _HashableDatasets:
    """Datasets that compare equal if their contents do."""

    digest: bytes
    datasets: list[MidpointTransitions] = field(compare=False)


def count_state_dimensions(problem: AlignmentProblem) -> int:
    """Count the signal dimensions of all of the source's features."""
    return estimate_signal_subspace(max(problem.source_datasets, key=len)).output_dimension


def get_dense_source_model(problem: AlignmentProblem) -> SourceModel:
    """Return the model of all of the source's features, for a map that mixes them.

    Raises:
        ValueError: If they have more than `MAX_STATE_DIMENSION` signal dimensions.
    """
    dimension = count_state_dimensions(problem)
    if dimension > MAX_STATE_DIMENSION:
        raise ValueError(
            f"source: found {dimension} state dimensions, and no wiring of the target's sensors; "
            f"expected at most {MAX_STATE_DIMENSION} for a map that mixes them, or frames in both "
            "domains"
        )
    return get_source_model(problem, np.arange(problem.source_datasets[0].dimension))


def get_source_model(problem: AlignmentProblem, columns: Array) -> SourceModel:
    """Return the result of `fit_source_model`, reusing a recent one if the arguments are equal.

    So a process that aligns or validates several targets against one source fits its model once.
    """
    digest = hashlib.sha256()
    for dataset in problem.source_datasets:
        for array in (dataset.midpoints, dataset.deltas, dataset.actions):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array))
    source = _HashableDatasets(digest.digest(), problem.source_datasets)
    return _fit_cached_source_model(source, tuple(columns), problem.seed, problem.settings.training)


@lru_cache(maxsize=2)  # the source as it is, and as one target degrades it
def _fit_cached_source_model(
    source: _HashableDatasets,
    columns: tuple[int, ...],
    seed: int,
    settings: TrainingSettings,
) -> SourceModel:
    rng = np.random.default_rng(seed)
    return fit_source_model(source.datasets, np.array(columns), settings, rng)


def fit_source_model(
    datasets: list[MidpointTransitions],
    columns: Array,
    settings: TrainingSettings,
    rng: Generator,
) -> SourceModel:
    """Find a whitened state for the source's features, and fit a dynamics model to it.

    Args:
        datasets: Transitions of p features, one dataset for each behavior.
        columns: The features that the state consists of.
        settings: The size and the training of the network.
        rng: The source of the row order and of all network training.

    Returns:
        The fitted model, which serves any number of targets.
    """
    feature_datasets = [shuffle_rows(dataset, rng) for dataset in datasets]
    thinned = [thin_stationary_rows(dataset, rng) for dataset in datasets]
    pooled = shuffle_rows(MidpointTransitions.concatenate(thinned), rng)
    selected = pooled.select_columns(columns)
    whitening = estimate_signal_subspace(selected)
    if whitening.output_dimension == selected.dimension:
        # ZCA keeps the axes near the sensors, where diagonal variances are most informative.
        whitening = fit_exact_whitening(selected)
    encoder = AffineMap.from_arrays(np.eye(pooled.dimension)[:, columns]).compose_with(whitening)
    decoder = fit_ridge_regression(whitening(selected.midpoints), pooled.midpoints)

    train_datasets = []
    validation_datasets = []
    for dataset in feature_datasets:
        count = max(len(dataset) // VALIDATION_INTERVAL, 1)
        count = min(count, MAX_VALIDATION_ROWS)
        is_kept = sample_nonstationary_mask(dataset.midpoints, rng)
        is_held_out = np.arange(len(dataset)) < count
        states = dataset.apply_map(encoder)
        train_datasets.append(states.select_rows(is_kept & ~is_held_out))
        validation_datasets.append(states.select_rows(is_kept & is_held_out))

    train_states = MidpointTransitions.concatenate(train_datasets)
    dynamics = fit_dynamics_model(train_states, settings, rng)
    return SourceModel(
        state_encoder=encoder,
        state_decoder=decoder,
        columns=columns,
        feature_datasets=feature_datasets,
        pooled_features=pooled,
        train_datasets=train_datasets,
        validation_datasets=validation_datasets,
        dynamics=shrink_network(dynamics, MidpointTransitions.concatenate(validation_datasets)),
    )
