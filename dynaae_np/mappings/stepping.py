"""A `StatefulMap` one step at a time, as a control loop needs it.

A step's time is the overhead of NumPy's calls, not their arithmetic. So constants are gathered
once, arrays have one axis, and the memory is updated in place.
"""

import numpy as np

from dynaae_np.mappings.stateful import PastColumns, StateEstimator
from dynaae_np.poster.engine.layers import LEAKY_RELU_SLOPE
from dynaae_np.types import Array, MLPParameters

SLOPE = np.array(LEAKY_RELU_SLOPE, np.float32)  # NumPy would convert a scalar in each call


class EstimatorStepper:
    """The memory of a `StateEstimator`: its leaky averages and its pending actions.

    Attributes:
        indices: For each average, its column in the source's flat observation.
        mean: For each average, that column's mean.
        scale: For each average, that column's scale.
        decays: For each average, its decay.
        pending_size: The number of features that hold pending actions.
    """

    def __init__(self, estimator: StateEstimator) -> None:
        self.indices = np.tile(estimator.input_indices, len(estimator.decays))
        self.mean = estimator.mean[self.indices]
        self.scale = estimator.scale[self.indices]
        self.decays = estimator.decays.repeat(len(estimator.input_indices))
        self._estimator = estimator
        self._output_mean = estimator.mean[estimator.output_indices]
        self._output_scale = estimator.scale[estimator.output_indices]
        linear_weights, _ = estimator.linear[0]
        self._features = np.zeros(len(linear_weights), np.float32)
        self.pending_size = len(self._features) - len(self.indices)
        self._averages = self._next_averages = np.zeros(len(self.indices))

    def overwrite_columns(self, row: Array, is_first: bool) -> None:
        """Replace the estimated columns of a flat observation, in place."""
        averages = (row.take(self.indices) - self.mean) / self.scale
        if is_first:
            self._features[:] = 0
        else:
            averages += self.decays * (self._averages - averages)
        self._next_averages = averages
        self._features[: len(averages)] = averages
        outputs = _apply_network(self._estimator.linear, self._features)
        outputs += _apply_network(self._estimator.network, self._features)
        row[self._estimator.output_indices] = self._output_mean + self._output_scale * outputs

    def record_step(self, row: Array, action: Array) -> None:
        """Advance past the last observation, given the flat action that followed it."""
        if self.pending_size:
            encoded_action = self._estimator.action_encoder.encode(action[None])[0]
            _push_front(self._features[-self.pending_size :], encoded_action)
        self._averages = self._next_averages


class PastColumnsStepper:
    """The memory of `PastColumns`: the values of all m columns in each recent step, newest first.

    Attributes:
        step_count: The number of steps in the memory.
        memory_indices: For each column, the index of its current value in the flat memory.
    """

    def __init__(self, past_columns: PastColumns) -> None:
        column_count = len(past_columns.lags)
        self.step_count = int(past_columns.lags.max(initial=1))
        self.memory_indices = (past_columns.lags - 1) * column_count + np.arange(column_count)
        self._past_columns = past_columns
        self._memory = np.zeros(self.step_count * column_count)

    def overwrite_columns(self, row: Array, is_first: bool) -> None:
        """Replace the past columns of a flat observation, in place."""
        if is_first:
            initial_values = self._past_columns.compute_initial_values(row)
            self._memory = np.tile(initial_values, self.step_count)
        row[self._past_columns.indices] = self._memory.take(self.memory_indices)

    def record_step(self, row: Array, action: Array) -> None:
        """Advance past the finished flat observation `row` and the flat action that followed it."""
        _push_front(self._memory, self._past_columns.compute_values(row, action))


def _apply_network(network: MLPParameters, inputs: Array) -> Array:
    """Compute `poster.forward` for one row, without autograd's overhead."""
    for weights, bias in network[:-1]:
        hidden = inputs.dot(weights) + bias
        inputs = np.maximum(hidden, hidden * SLOPE)
    weights, bias = network[-1]
    return inputs.dot(weights) + bias


def _push_front(queue: Array, entries: Array) -> None:
    """Insert `entries` at the start of `queue` in place, and drop as many at its end."""
    if len(queue) > len(entries):
        queue[len(entries) :] = queue[: -len(entries)]
    queue[: len(entries)] = entries
