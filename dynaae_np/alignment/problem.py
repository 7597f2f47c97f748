"""The input of an alignment, and the families of maps."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.columns import ColumnPairing
from dynaae_np.alignment.sampling import TargetSplit, split_target
from dynaae_np.alignment.settings import AlignmentSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import Array, MLPParameters


class MapType(StrEnum):
    """The family of a map, from the simplest."""

    IDENTITY = auto()
    SIGNED_PERMUTATION = auto()
    SCALED_PERMUTATION = auto()
    LINEAR = auto()
    NONLINEAR = auto()

    @property
    def is_permutation(self) -> bool:
        """Whether each of the source's sensors is read from one of the target's."""
        return self not in (MapType.LINEAR, MapType.NONLINEAR)


class CandidateMap(NamedTuple):
    """A map of the target's features, and one of its actions to the source's."""

    network: MLPParameters
    action_map: AffineMap

    def apply(self, transitions: MidpointTransitions) -> MidpointTransitions:
        """Map the observations and the actions of the target's transitions."""
        return transitions.apply_network(self.network).apply_action_map(self.action_map)


class InitialMap(NamedTuple):
    """An earlier result.

    Attributes:
        candidate: Its map to the source's features.
        map_type: Its family.
        is_ambiguous: Whether a different map fitted as well.
        follows_dynamics: Whether its residuals passed, so that it is in the right basin.
    """

    candidate: CandidateMap
    map_type: MapType
    is_ambiguous: bool
    follows_dynamics: bool


@dataclass(frozen=True)
class AlignmentProblem:
    """Both domains' transitions as features, the user's constraints, and the criterion for errors.

    Attributes:
        source_datasets: One for each behavior, from `order_by_episode`.
        target_datasets: The same for the target.
        policy_states: Source features of states that the policy visits, shape (n, p). It has no
            rows if no source dataset was collected under the policy.
        distance_function: The error between two versions of the same source features, both of
            shape (n, p): 0 if they are equivalent, and about 1 if they are unrelated.
        seed: Fixes the split of the target and the source's model.
        settings: All settings of the alignment.
        sensors: The sensors' columns, or None if the features are principal components.
        actuators: The actions' columns, or None if actions are discrete.
        map_type: The only family to fit, or None to select one.
        map_actions: Whether the actuators' order, signs, gains and offsets may differ.
        initial: A map to start from.
        compensation: None to train a state estimator if the target needs one. Otherwise what the
            given translator compensates: each source feature's filter memory, and whether it is
            missing, both of shape (p,).
        delta_noise: The fraction of the source's RMS delta below which a misfit means nothing.
    """

    source_datasets: list[MidpointTransitions]
    target_datasets: list[MidpointTransitions]
    policy_states: Array
    distance_function: Callable[[Array, Array], float]
    seed: int
    settings: AlignmentSettings
    sensors: ColumnPairing | None = None
    actuators: ColumnPairing | None = None
    map_type: MapType | None = None
    map_actions: bool = False
    initial: InitialMap | None = None
    compensation: tuple[Array, Array] | None = None
    delta_noise: float = 0.005  # above the model's variance floor; more would cost precision

    @cached_property
    def split(self) -> TargetSplit:
        """The target's rows that fit, and those that validate."""
        rng = np.random.default_rng(self.seed)
        return split_target(self.target_datasets, rng)

    @property
    def identity_action_map(self) -> AffineMap:
        """The map that leaves the target's actions as they are."""
        return AffineMap.make_identity(self.source_datasets[0].actions.shape[1])
