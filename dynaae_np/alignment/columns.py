"""The relation between a domain's scaled features and the columns of the user's logs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynaae_np.numerics.affine import AffineMap
from dynaae_np.types import Array


@dataclass(frozen=True)
class ColumnLayout:
    """Features that are single columns: `feature[j] = (row[indices[j]] - means[j]) * scales[j]`.

    Attributes:
        indices: The column of each of p features, shape (p,). A constant column has no feature.
        means: Shape (p,).
        scales: Positive, shape (p,).
    """

    indices: Array
    means: Array
    scales: Array

    def __len__(self) -> int:
        return len(self.indices)


class KnownColumn(NamedTuple):
    """A source feature, the target feature that it equals up to scale, and any known gain."""

    source_index: int
    target_index: int
    gain: float | None


@dataclass(frozen=True)
class ColumnPairing:
    """The sensors or the actuators of both domains, and what the user knows of them.

    Attributes:
        target: The target's layout, of p features.
        source: The source's layout, of q features.
        known: Correspondences between features that every map must have.
        same_columns: The target's feature with each source feature's name or position, shape (q,),
            or None if one has none.
    """

    target: ColumnLayout
    source: ColumnLayout
    known: tuple[KnownColumn, ...] = ()
    same_columns: Array | None = None

    def make_proportional_map(self, indices: Array, gains: Array) -> AffineMap:
        """Make the features' map for `source[j] = gains[j] * target[indices[j]]` in user units."""
        feature_gains = gains * self.source.scales / self.target.scales[indices]
        offsets = (gains * self.target.means[indices] - self.source.means) * self.source.scales
        return make_permutation_map(len(self.target), indices, feature_gains, offsets)

    def remove_offsets(self, feature_map: AffineMap) -> AffineMap:
        """Return a scaled permutation of features with its offsets in user units set to 0."""
        indices, _ = decompose_permutation_map(feature_map)
        _, gains, _ = self.convert_to_user_units(feature_map)
        return self.make_proportional_map(indices, gains)

    def convert_to_user_units(self, feature_map: AffineMap) -> tuple[Array, Array, Array]:
        """Express a scaled permutation of features as `gains * target[columns] + offsets`.

        Returns:
            The columns, the gains and the offsets of the source's q features, each of shape (q,).
        """
        indices, feature_gains = decompose_permutation_map(feature_map)
        gains = feature_gains * self.target.scales[indices] / self.source.scales
        offsets = feature_map.offset / self.source.scales + self.source.means
        return self.target.indices[indices], gains, offsets - gains * self.target.means[indices]

    def list_allowed_pairs(self) -> Array:
        """Return whether each (sign, target feature, source feature) is possible, (2, p, q)."""
        allowed = np.ones((2, len(self.target), len(self.source)), bool)
        for source_index, target_index, gain in self.known:
            allowed[:, target_index, :] = False
            allowed[:, :, source_index] = False
            allowed[:, target_index, source_index] = True if gain is None else [gain > 0, gain < 0]
        return allowed

    def match_moments(
        self, target_values: Array, source_values: Array, indices: Array, signs: Array
    ) -> AffineMap:
        """Make the scaled permutation that equates means, and variances unless a gain is known.

        Args:
            target_values: Features, shape (n, p).
            source_values: Features, shape (m, q).
            indices: The target's feature for each of the source's, shape (q,).
            signs: The sign of each gain, shape (q,).
        """
        assigned = target_values[:, indices]
        source_stds = source_values.std(axis=0, dtype=np.float64)
        target_stds = assigned.std(axis=0, dtype=np.float64)
        is_varying = (source_stds > 0) & (target_stds > 0)
        gains = signs * np.divide(
            source_stds, target_stds, out=np.ones(len(indices)), where=is_varying
        )
        for source_index, _, gain in self.known:
            if gain is not None:
                gains[source_index] = gain
        offsets = source_values.mean(axis=0) - gains * assigned.mean(axis=0)
        return make_permutation_map(len(self.target), indices, gains, offsets)

    def list_known_gains(self) -> list[int]:
        """Return the source features whose gain is known."""
        return [column.source_index for column in self.known if column.gain is not None]


def make_permutation_map(
    input_dimension: int, indices: Array, gains: Array, offsets: Array
) -> AffineMap:
    """Make the map `x -> gains * x[indices] + offsets`, from arrays of shape (q,)."""
    return AffineMap.from_arrays(np.eye(input_dimension)[:, indices] * gains, offsets)


def decompose_permutation_map(permutation: AffineMap) -> tuple[Array, Array]:
    """Return the indices and the gains that `make_permutation_map` was given."""
    indices = np.abs(permutation.weights).argmax(axis=0)
    return indices, permutation.weights[indices, np.arange(len(indices))].astype(np.float64)
