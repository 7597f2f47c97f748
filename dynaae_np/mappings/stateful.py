"""A map of observations that remembers the episode: for delays and missing or filtered sensors."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np

from dynaae_np.logs import ActionEncoder, ContinuousActionScaler, validate_row_shape
from dynaae_np.mappings import (
    ColumnMap,
    LinearMap,
    apply_network,
    convert_array_field,
    validate_range,
)
from dynaae_np.numerics.filters import apply_low_pass, count_previous_rows, delay_rows
from dynaae_np.types import Array, MLPParameters

MAX_LAG = 1000  # in steps; it bounds the memory that a damaged file can request


@dataclass(frozen=True, eq=False)
class StateEstimator:
    """Estimates the state in which the next action takes effect, from readings and actions so far.

    Its features are leaky averages of the standardized readings, one for each decay, followed by
    the last `delay` actions, newest first. The latter are 0 before an episode's start.

        state = mean + scale * (linear(features) + network(features))

    Attributes:
        input_indices: The p columns of the source's flat observation that the target measures.
        output_indices: The q columns that are estimated.
        mean: For each column of the source's flat observation, in its units.
        scale: The same shape. With `mean`, it standardizes both inputs and outputs.
        decays: The memory of each leaky average, where 0 is the reading itself.
        delay: The number of actions that were sent and have not taken effect.
        action_encoder: From the source's actions to k features.
        linear: One layer, from len(decays) * p + delay * k features to q outputs.
        network: An MLP of the same inputs and outputs.
    """

    input_indices: Array
    output_indices: Array
    mean: Array
    scale: Array
    decays: Array
    delay: int
    action_encoder: ActionEncoder
    linear: MLPParameters
    network: MLPParameters

    def __post_init__(self) -> None:
        for name in ("input_indices", "output_indices"):
            convert_array_field(self, name, np.int64, (len(getattr(self, name)),))
            validate_range(name, getattr(self, name), 0, len(self.mean) - 1)
        for name in ("mean", "scale"):
            convert_array_field(self, name, np.float64, (len(self.mean),))
        convert_array_field(self, "decays", np.float64, (len(self.decays),))
        if np.any((self.decays < 0) | (self.decays >= 1)):
            raise ValueError(f"decays: found {self.decays}; expected 0 to under 1")
        validate_range("delay", np.array(self.delay), 0, MAX_LAG)

    @cached_property
    def _output_scaling(self) -> tuple[Array, Array]:
        return self.mean[self.output_indices], self.scale[self.output_indices]

    def predict_states(self, features: Array) -> Array:
        """Map features (..., feature_count) to states (..., q), in the source's units."""
        features = features.astype(np.float32)
        outputs = apply_network(self.linear, features) + apply_network(self.network, features)
        mean, scale = self._output_scaling
        return mean + scale * outputs


def compute_history_features(
    readings: Array, actions: Array, is_first: Array, decays: Array, delay: int
) -> Array:
    """Compute the features of a `StateEstimator` for each row of a log in time order.

    Args:
        readings: Standardized, shape (n, p).
        actions: The encoded action that was sent after each reading, shape (n, k).
        is_first: Whether each row starts an episode, shape (n,).
        decays: See `StateEstimator`.
        delay: See `StateEstimator`.
    """
    averages = [apply_low_pass(readings, decay, is_first) for decay in decays]
    pending_actions = [delay_rows(actions, lag, is_first) for lag in range(1, delay + 1)]
    return np.hstack(averages + pending_actions)


@dataclass(frozen=True, eq=False)
class PastColumns:
    """Columns of the source's observation that repeat an earlier observation or action.

    With row = [the source's flat observation, the flat source action that followed it],

        observation[indices[j]] = gains[j] * row[origins[j]] of `lags[j]` steps ago + offsets[j]

    All attributes have one entry for each such column. No origin is itself such a column.

    Attributes:
        indices: Its index in the source's flat observation.
        origins: Its origin's index in a row.
        lags: 1 or more.
        gains: See the formula.
        offsets: See the formula.
        repeats_first: Whether steps before the episode's start repeat its first observation.
        paddings: The column's value for those steps otherwise.
    """

    indices: Array
    origins: Array
    lags: Array
    gains: Array
    offsets: Array
    repeats_first: Array
    paddings: Array

    def __post_init__(self) -> None:
        shape = (len(self.indices),)
        for name in ("indices", "origins", "lags"):
            convert_array_field(self, name, np.int64, shape)
        for name in ("gains", "offsets", "paddings"):
            convert_array_field(self, name, np.float64, shape)
        convert_array_field(self, "repeats_first", np.bool, shape)
        validate_range("lags", self.lags, 1, MAX_LAG)
        if np.any(self.origins < 0) or np.isin(self.origins, self.indices).any():
            raise ValueError(
                f"origins: found {self.origins}; expected none negative or among {self.indices}"
            )

    def compute_values(self, observations: Array, actions: Array) -> Array:
        """Return the values (..., m) that the columns take `lags` steps after each flat row."""
        rows = np.concatenate([observations, actions], axis=-1)
        return rows.take(self.origins, axis=-1) * self.gains + self.offsets

    def compute_initial_values(self, first_observations: Array) -> Array:
        """Return the columns' values (..., m) in the first `lags` steps of each episode."""
        # A padding reads column 0 with a gain of 0.
        values = first_observations.take(self.origins * self.repeats_first, axis=-1)
        offsets = np.where(self.repeats_first, self.offsets, self.paddings)
        return values * (self.gains * self.repeats_first) + offsets


@dataclass(frozen=True, eq=False)
class StatefulMap:
    """A map from the target's observations to the source's that also reads the episode's past.

    A step applies `base`, then overwrites the estimator's `output_indices`, and then the past
    columns. Those repeat earlier outputs of this map, and earlier actions of the source.
    `stepping.py` computes one step at a time.

    Attributes:
        base: From the target's observation to the source's columns, in the source's units.
        estimator: None if no column is estimated.
        past_columns: None if no column repeats the past.
        action_encoder: That of the source's logs. An environment clips its actions, so continuous
            ones are clipped to the encoder's range before they are remembered.
    """

    base: ColumnMap | LinearMap
    estimator: StateEstimator | None
    past_columns: PastColumns | None
    action_encoder: ActionEncoder

    def __post_init__(self) -> None:
        size = math.prod(self.output_shape)
        if self.estimator and len(self.estimator.mean) != size:
            raise ValueError(f"mean: found {len(self.estimator.mean)} columns; expected {size}")
        if past := self.past_columns:
            validate_range("indices", past.indices, 0, size - 1)
            if np.any(past.repeats_first & (past.origins >= size)):
                raise ValueError("repeats_first: found True for an action; expected a padding")

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.base.input_shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one output."""
        return self.base.output_shape

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action of the source."""
        if isinstance(self.action_encoder, ContinuousActionScaler):
            return self.action_encoder.mean.shape
        return self.action_encoder.values.shape[1:]

    def __call__(self, inputs: Array) -> NoReturn:
        """Raise ValueError, since observations alone do not determine the outputs."""
        raise ValueError(
            "the translator is stateful: it needs the episode's earlier observations and actions, "
            "so it cannot be called directly; use translator.make_controller(policy)"
        )

    def get_affine_map(self) -> NoReturn:
        """Raise ValueError, since no affine map has a memory."""
        raise ValueError(
            "the translator is stateful, so it has no affine form; use make_controller or "
            "export_onnx"
        )

    def translate_rows(self, observations: Array, source_actions: Array, is_first: Array) -> Array:
        """Translate a log in time order, with the same result as step by step.

        Args:
            observations: The target's, shape (n, *input_shape).
            source_actions: The source's action that followed each, shape (n, *action_shape).
            is_first: Whether each row starts an episode, shape (n,). Row 0 always does.

        Returns:
            The source's observations, shape (n, *output_shape).
        """
        row_count = len(observations)
        is_first = np.concatenate([[True], is_first[1:]]).astype(bool)
        rows = self.base.map_flat(observations.reshape(row_count, -1))
        actions = source_actions.reshape(row_count, -1)
        validate_row_shape("source_actions", actions, (math.prod(self.action_shape),))
        actions = self.clip_actions(actions)
        if estimator := self.estimator:
            readings = ((rows - estimator.mean) / estimator.scale)[:, estimator.input_indices]
            features = compute_history_features(
                readings.astype(np.float32),
                estimator.action_encoder.encode(actions),
                is_first,
                estimator.decays,
                estimator.delay,
            )
            rows[:, estimator.output_indices] = estimator.predict_states(features)
        if past := self.past_columns:
            row_indices = np.arange(row_count)
            step_indices = count_previous_rows(is_first)
            origin_rows = np.maximum(row_indices[:, None] - past.lags, 0)
            rows[:, past.indices] = np.where(
                step_indices[:, None] >= past.lags,
                np.take_along_axis(past.compute_values(rows, actions), origin_rows, axis=0),
                past.compute_initial_values(rows[row_indices - step_indices]),
            )
        return rows.reshape(row_count, *self.output_shape)

    def clip_actions(self, actions: Array) -> Array:
        """Clip flat actions (..., action_size) to the logged range, if they are continuous."""
        encoder = self.action_encoder
        if not isinstance(encoder, ContinuousActionScaler):
            return actions
        return np.minimum(np.maximum(actions, encoder.low.ravel()), encoder.high.ravel())
