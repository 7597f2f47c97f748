"""The small changes of a map that keep it in its family."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import EPSILON, Array


@dataclass(frozen=True)
class CorrectionSpace:
    """Corrections `y -> y @ (I + D)` of rows y = [coordinates, action, 1], for a sparse D.

    The c coordinates are the source's features if each may only be scaled and shifted, and its
    states if they may be mixed. Each of the k actions may be scaled and shifted.

    Attributes:
        mask: The entries of D that are free parameters, shape (c + k + 1, c + k + 1).
        from_features: From the source's features to coordinates.
        to_features: From coordinates to the source's features.
        to_states: From coordinates to the source's states.
        references: The shuffled transitions of each source dataset, in coordinates.
    """

    mask: Array
    from_features: AffineMap
    to_features: AffineMap
    to_states: AffineMap
    references: list[MidpointTransitions]

    @classmethod
    def for_columns(cls, source: SourceModel) -> CorrectionSpace:
        """Make the space of a gain and an offset for each of the source's `columns`."""
        selection = np.eye(source.pooled_features.dimension)[:, source.columns]
        to_features = AffineMap.from_arrays(selection.T)
        return cls(
            _make_mask(np.eye(len(source.columns), dtype=bool), source.action_dimension),
            AffineMap.from_arrays(selection),
            to_features,
            to_features.compose_with(source.state_encoder),
            [each.select_columns(source.columns) for each in source.feature_datasets],
        )

    @classmethod
    def for_states(cls, source: SourceModel) -> CorrectionSpace:
        """Make the space of all affine maps of the source's states."""
        dimension = source.state_dimension
        mask = _make_mask(np.ones((dimension, dimension), bool), source.action_dimension)
        references = [each.apply_map(source.state_encoder) for each in source.feature_datasets]
        identity = AffineMap.make_identity(dimension)
        return cls(
            mask,
            source.state_encoder,
            source.state_decoder,
            identity,
            references,
        )

    @property
    def dimension(self) -> int:
        """The number c of coordinates."""
        return len(self.to_states.weights)

    @cached_property
    def parameter_indices(self) -> tuple[Array, Array]:
        """The row and the column in D of each free parameter."""
        rows, columns = np.nonzero(self.mask)
        return rows, columns

    @property
    def parameter_count(self) -> int:
        """The number of free parameters."""
        return len(self.parameter_indices[0])

    @cached_property
    def pooled_covariance(self) -> Array:
        """The covariance of all the source's datasets together, shape (c, c)."""
        return MidpointTransitions.concatenate(self.references).covariance

    @cached_property
    def parameter_scales(self) -> Array:
        """The value of each parameter that moves its output by one standard deviation, (q,)."""
        stds = np.ones(len(self.mask))  # actions are standardized
        stds[: self.dimension] = np.sqrt(np.diag(self.pooled_covariance)) + EPSILON
        input_indices, output_indices = self.parameter_indices
        return stds[output_indices] / stds[input_indices]

    def add_terms(self, is_free: Array) -> CorrectionSpace:
        """Return the space in which coordinate i also feeds j, wherever `is_free[i, j]`."""
        mask = self.mask.copy()
        mask[: self.dimension, : self.dimension] |= is_free
        return replace(self, mask=mask)

    def fix_coordinates(self) -> CorrectionSpace:
        """Return the subspace that changes only actions."""
        mask = self.mask.copy()
        mask[:, : self.dimension] = False
        return replace(self, mask=mask)

    def fix_actions(self) -> CorrectionSpace:
        """Return the subspace that does not change actions."""
        mask = self.mask.copy()
        mask[:, self.dimension :] = False
        return replace(self, mask=mask)

    def make_matrix(self, parameters: Array) -> Array:
        """Return I + D, for `parameters` of shape (q,), in units of `parameter_scales`."""
        matrix = np.eye(len(self.mask), dtype=np.float32)
        matrix[self.mask] += parameters * self.parameter_scales
        return matrix

    def split_matrix(self, matrix: Array) -> tuple[AffineMap, AffineMap]:
        """Return the map of coordinates and the map of actions that a matrix I + D consists of."""
        coordinates = slice(self.dimension)
        actions = slice(self.dimension, -1)
        return (
            AffineMap(matrix[coordinates, coordinates], matrix[-1, coordinates]),
            AffineMap(matrix[actions, actions], matrix[-1, actions]),
        )

    def apply_matrix(self, transitions: MidpointTransitions, matrix: Array) -> MidpointTransitions:
        """Correct transitions in coordinates by a matrix I + D."""
        coordinate_map, action_map = self.split_matrix(matrix)
        return transitions.apply_map(coordinate_map).apply_action_map(action_map)


def _make_mask(weight_mask: Array, action_dimension: int) -> Array:
    """Extend a mask of the coordinates' weights (c, c) by action gains and by all offsets."""
    dimension = len(weight_mask)
    mask = np.eye(dimension + action_dimension + 1, dtype=bool)
    mask[:dimension, :dimension] = weight_mask
    mask[-1] = True
    mask[-1, -1] = False
    return mask
