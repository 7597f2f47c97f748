"""The types of networks, losses and training data."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.random import Generator
from numpy.typing import NDArray

type Array = NDArray[Any]
type MLPParameters = list[tuple[Array, Array]]  # (weights, bias) of each layer
type NetworkParameters = dict[str, MLPParameters]  # by network name, such as "encoder"
type LossTerms = dict[str, Array]  # the named scalars whose sum is the loss
type Objective = Callable[[NetworkParameters, int], LossTerms]  # (networks, step index) -> terms
type LossHistory = dict[str, list[float]]  # each term's value at each step that computed it
type TrainingResult = tuple[NetworkParameters, LossHistory]


class TransitionBatch(NamedTuple):
    """Transitions as network inputs: scaled, float32, one row for each environment step."""

    observations: Array  # (n, features)
    actions: Array  # (n, action_size), one-hot or standardised
    next_observations: Array  # (n, features)

    def select_rows(self, rows: Array | slice) -> TransitionBatch:
        """Index all three arrays by `rows`: integer indices, a boolean mask or a slice."""
        return TransitionBatch(*(array[rows] for array in self))

    def sample_minibatch(self, row_count: int, rng: Generator) -> TransitionBatch:
        """Draw `row_count` transitions uniformly, with replacement."""
        return self.select_rows(rng.integers(len(self.actions), size=row_count))
