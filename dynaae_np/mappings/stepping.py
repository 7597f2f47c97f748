"""A `StatefulMap` one step at a time, as a control loop needs it.

Each stateful part is a stage, with a flat memory that its caller holds. A step calls
`overwrite_columns` of each stage in order and, once the action is known, `advance_memory`.

The ONNX export traces these methods, so they use only the operations of `storage.tracing.Tensor`.
A step's time is the overhead of NumPy's calls, so indices and gains are computed once.
"""

from functools import reduce

import numpy as np

from dynaae_np.logs import ContinuousActionScaler
from dynaae_np.mappings import ColumnMap
from dynaae_np.mappings.stateful import PastColumns, StateEstimator, StatefulMap
from dynaae_np.types import Array


class EstimatorStage:
    """The memory is the features of a `StateEstimator`: leaky averages, then pending actions."""

    def __init__(self, estimator: StateEstimator) -> None:
        self._estimator = estimator
        linear_weights, _ = estimator.linear[0]
        self.memory_size = size = len(linear_weights)
        decays = estimator.decays.repeat(len(estimator.input_indices))
        pending_size = size - len(decays)
        # A reading leaves the pending actions unchanged, as a decay of 1 does.
        self._decays = np.r_[decays, np.ones(pending_size)]
        self._initial_map = self._make_reading_map(self._decays < 1)
        self._increment_map = self._make_reading_map(1 - self._decays)
        # Indices into [memory, encoded action], which insert that action and drop the oldest.
        action_indices = size + np.arange(pending_size // max(estimator.delay, 1))
        self._next_indices = np.insert(np.arange(size), len(decays), action_indices)[:size]

    def make_initial_memory(self, row: Array) -> Array:
        """Start each average at its reading in the first flat observation, with no actions."""
        return self._initial_map.map_flat(row)

    def overwrite_columns(self, row: Array, memory: Array) -> Array:
        """Replace the estimated columns in place, and return the memory that includes `row`."""
        memory = memory * self._decays + self._increment_map.map_flat(row)
        row[self._estimator.output_indices] = self._estimator.predict_states(memory)
        return memory

    def advance_memory(self, memory: Array, row: Array, action: Array) -> Array:
        """Return the next step's memory, given the flat action that followed `row`."""
        if not self._estimator.delay:
            return memory
        return np.concatenate([memory, self._encode_action(action)]).take(self._next_indices)

    def _make_reading_map(self, weights: Array) -> ColumnMap:
        """Return the map from a row to each feature's standardized reading, times `weights`."""
        estimator = self._estimator
        indices = np.resize(estimator.input_indices, self.memory_size)
        gains = weights / estimator.scale[indices]
        offsets = -gains * estimator.mean[indices]
        return ColumnMap(indices, gains, offsets, estimator.mean.shape, indices.shape)

    def _encode_action(self, action: Array) -> Array:
        """Compute the encoder's `encode` of one action. An unknown discrete action gives 0."""
        encoder = self._estimator.action_encoder
        if isinstance(encoder, ContinuousActionScaler):
            return (action - encoder.mean.ravel()) / encoder.std.ravel()
        columns = encoder.values.reshape(len(encoder.values), -1).T
        matches = [(action.take([i]) == each).astype(np.float64) for i, each in enumerate(columns)]
        return reduce(np.multiply, matches)


class PastColumnsStage:
    """The memory is a queue for each of `PastColumns`, with its next `lags` values in order."""

    def __init__(self, past_columns: PastColumns) -> None:
        self._past_columns = past_columns
        lags = past_columns.lags
        self.memory_size = int(lags.sum())
        self._column_indices = np.arange(len(lags)).repeat(lags)
        self._front_indices = lags.cumsum() - lags
        # Indices into [memory, new values], which drop each queue's front and append its value.
        self._next_indices = np.arange(self.memory_size) + 1
        self._next_indices[lags.cumsum() - 1] = self.memory_size + np.arange(len(lags))

    def make_initial_memory(self, row: Array) -> Array:
        """Fill each queue with its value for an episode whose first flat observation is `row`."""
        return self._past_columns.compute_initial_values(row).take(self._column_indices)

    def overwrite_columns(self, row: Array, memory: Array) -> Array:
        """Replace the past columns in place, and return the memory."""
        row[self._past_columns.indices] = memory.take(self._front_indices)
        return memory

    def advance_memory(self, memory: Array, row: Array, action: Array) -> Array:
        """Return the next step's memory, given the finished `row` and the action that followed."""
        new_values = self._past_columns.compute_values(row, action)
        return np.concatenate([memory, new_values]).take(self._next_indices)


def make_stages(mapping: StatefulMap) -> list[EstimatorStage | PastColumnsStage]:
    """Return the stages that follow `mapping.base`, in order."""
    stages: list[EstimatorStage | PastColumnsStage] = []
    if mapping.estimator:
        stages.append(EstimatorStage(mapping.estimator))
    if mapping.past_columns:
        stages.append(PastColumnsStage(mapping.past_columns))
    return stages
