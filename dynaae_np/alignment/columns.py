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

    @property
    def origin(self) -> Array:
        """The features of a row of zeros, shape (p,)."""
        return -self.means * self.scales

    def find_features(self, columns: Array | int) -> Array:
        """Return the feature of each column, or -1 if it has none."""
        matches = np.equal.outer(columns, self.indices)
        return np.where(matches.any(axis=-1), matches.argmax(axis=-1), -1)


class KnownColumn(NamedTuple):
    """A user's statement that source = gain * target + offset, in the user's columns and units."""

    source_column: int
    target_column: int
    gain: float | None
    offset: float | None


@dataclass(frozen=True)
class ColumnPairing:
    """The sensors or the actuators of both domains, and what the user knows of them.

    Attributes:
        target: The target's layout, of p features.
        source: The source's layout, of q features.
        counterparts: For each of the source's columns, the target's of the same name. Without
            shared names, the one at the same position if both have equally many. Otherwise -1.
        is_named: Whether names gave the counterparts.
        known: Correspondences that every map must have.
    """

    target: ColumnLayout
    source: ColumnLayout
    counterparts: Array
    is_named: bool
    known: tuple[KnownColumn, ...]

    @property
    def known_features(self) -> list[tuple[int, int, float | None]]:
        """The source's feature, the target's, and any gain between them, of each varying entry."""
        entries = []
        for source_column, target_column, gain, _ in self.known:
            source_index = int(self.source.find_features(source_column))
            target_index = int(self.target.find_features(target_column))
            if min(source_index, target_index) >= 0:
                ratio = self.source.scales[source_index] / self.target.scales[target_index]
                entries.append((source_index, target_index, gain and gain * ratio))
        return entries

    def make_unit_map(self, outputs: Array, inputs: Array, signs: Array) -> AffineMap:
        """Make the map of features for `source[outputs] = signs * target[inputs]`."""
        scales = self.source.scales[outputs]
        gains = signs * scales / self.target.scales[inputs]
        offsets = (signs * self.target.means[inputs] - self.source.means[outputs]) * scales
        return AffineMap.from_arrays(np.eye(len(self.target))[:, inputs] * gains, offsets)

    def convert_to_user_units(self, feature_map: AffineMap) -> tuple[Array, Array]:
        """Return the weights (p, q) and offsets (q,) of a map of features, between the columns."""
        weights = feature_map.weights * self.target.scales[:, None] / self.source.scales
        offsets = feature_map.offset / self.source.scales + self.source.means
        return weights, offsets - self.target.means @ weights

    def list_allowed_pairs(self) -> Array:
        """Return whether each (sign, target feature, source feature) is possible, (2, p, q)."""
        allowed = np.ones((2, len(self.target), len(self.source)), bool)
        for source_index, target_index, gain in self.known_features:
            allowed[:, target_index, :] = False
            allowed[:, :, source_index] = False
            allowed[:, target_index, source_index] = True if gain is None else [gain > 0, gain < 0]
        return allowed


def match_moments(target: Array, source: Array, indices: Array, signs: Array) -> AffineMap:
    """Make the scaled permutation that equates the means and variances of two samples.

    Args:
        target: Features, shape (n, p).
        source: Features, shape (m, q).
        indices: The target's feature for each of the source's, shape (q,).
        signs: The sign of each gain, shape (q,).
    """
    assigned = target[:, indices]
    source_stds = source.std(axis=0, dtype=np.float64)
    target_stds = assigned.std(axis=0, dtype=np.float64)
    is_varying = (source_stds > 0) & (target_stds > 0)
    gains = signs * np.divide(source_stds, target_stds, out=np.ones(len(indices)), where=is_varying)
    offsets = source.mean(axis=0) - gains * assigned.mean(axis=0)
    return AffineMap.from_arrays(np.eye(target.shape[1])[:, indices] * gains, offsets)
