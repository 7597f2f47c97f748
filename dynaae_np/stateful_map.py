"""A map of observations that remembers the episode: for delays and missing or filtered sensors."""

from dataclasses import dataclass

import numpy as np

from dynaae_np.logs import ActionEncoder
from dynaae_np.numerics.filters import apply_low_pass, delay_rows
from dynaae_np.poster import forward
from dynaae_np.types import Array, MLPParameters


@dataclass(frozen=True, eq=False)
class StateEstimator:
    """Estimates the state in which the next action takes effect, from readings and actions so far.

    Its features are leaky averages of the standardized readings, one for each decay, followed by
    the last `delay` actions, newest first. The latter are 0 before an episode's start.

        state = mean + scale * (linear(features) + network(features))

    Attributes:
        input_indices: The p columns of the source's flat observation that the target measures.
        output_indices: The q columns that are estimated, which include those.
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

    def predict_states(self, features: Array) -> Array:
        """Map the result of `compute_history_features` to states (n, q), in the source's units."""
        outputs = forward(self.linear, features) + forward(self.network, features)
        return self.mean[self.output_indices] + self.scale[self.output_indices] * outputs


def compute_history_features(
    readings: Array, actions: Array, is_first: Array, decays: Array, delay: int
) -> Array:
    """Compute the features of a `StateEstimator` for each row of a log in time order.

    Args:
        readings: Standardized, float32, shape (n, p).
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
