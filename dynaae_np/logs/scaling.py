"""Scaling of observations to the features that the networks see."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from dynaae_np.types import Array, Generator

MAX_VECTOR_DIMENSION = 160  # a flat observation with more sensors is treated as an image
MAX_GRID_DIMENSION = 40  # the same limit for an observation with two or more axes
CHUNK_ELEMENT_COUNT = 2**21  # converted at a time, to avoid a float copy of a whole log
SAMPLE_ELEMENT_COUNT = 2**25  # bounds the memory of the sample of large images
MIN_ROWS_PER_FEATURE = 4  # but PCA needs several rows for each component
MAX_SAMPLE_ROW_COUNT = 24_000  # more rows barely change the estimates
STD_SAMPLE_ROW_COUNT = 2000  # enough to estimate one standard deviation
PCA_OVERSAMPLING = 32  # extra random directions make the last components accurate
PCA_POWER_ITERATION_COUNT = 3  # enough for the slowly decaying spectra of images


@dataclass(frozen=True)
class ObservationScaler:
    """An affine map from observations to features: range scaling, then PCA if they are large.

    features = (observations - mean) @ projection

    Attributes:
        mean: The mean observation, with the shape of one observation.
        projection: (sensor_count, feature_count).
        inverse_projection: (feature_count, sensor_count).
    """

    mean: Array
    projection: Array
    inverse_projection: Array

    @classmethod
    def fit(
        cls,
        observation_arrays: list[Array],
        max_feature_count: int,
        rng: Generator,
        sample_element_count: int = SAMPLE_ELEMENT_COUNT,
    ) -> Self:
        """Estimate the scaling from a random sample. Constant sensors get no feature.

        Args:
            observation_arrays: Arrays of shape (n, *shape), which are sampled equally.
            max_feature_count: More varying sensors than this are reduced to it by PCA.
            rng: Draws the sample and the PCA's initial subspace.
            sample_element_count: Bounds the numbers in the sample.
        """
        sensor_count = observation_arrays[0][0].size
        sample_size = np.clip(
            sample_element_count // sensor_count,
            MIN_ROWS_PER_FEATURE * max_feature_count,
            MAX_SAMPLE_ROW_COUNT,
        )
        rows_per_array = int(sample_size) // len(observation_arrays)
        rows = np.concatenate(
            [array[rng.permutation(len(array))[:rows_per_array]] for array in observation_arrays]
        )
        mean = np.asarray(rows.mean(axis=0, dtype=np.float64))
        rows = _subtract_mean(rows, mean)

        # The range, unlike the standard deviation, does not amplify a pixel that is rarely nonzero.
        ranges = np.ptp(rows, axis=0)
        if not ranges.any():
            raise ValueError("observations: every sensor is constant; expected some to vary")
        gains = np.divide(1, ranges, out=np.zeros_like(ranges), where=ranges > 0)
        rows *= gains

        varying_sensors = np.flatnonzero(ranges)
        if len(varying_sensors) > max_feature_count:
            axes = _compute_principal_axes(rows, max_feature_count, rng)
        else:
            axes = (np.arange(sensor_count)[:, None] == varying_sensors).astype(np.float32)
        feature_std = float((rows[:STD_SAMPLE_ROW_COUNT] @ axes).std()) or 1.0
        return cls(mean, axes * gains[:, None] / feature_std, axes.T * ranges * feature_std)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one observation."""
        return self.mean.shape

    @property
    def is_vector(self) -> bool:
        """Whether an observation is a few individually meaningful sensors, and not an image."""
        return is_vector_shape(self.shape)

    def transform(self, observations: Array, rows: Array | None = None) -> Array:
        """Convert observations to float32 features whose mean variance is 1.

        Args:
            observations: (n, *shape), in the user's units.
            rows: The indices of the rows to convert; all rows if None.

        Returns:
            (row_count, feature_count).
        """
        if rows is None and observations.size <= CHUNK_ELEMENT_COUNT:
            return _subtract_mean(observations, self.mean) @ self.projection
        if rows is None:
            rows = np.arange(len(observations))
        # Chunks of half the limit stay below it although their sizes are rounded up.
        chunk_count = 1 + 2 * len(rows) * self.mean.size // CHUNK_ELEMENT_COUNT
        chunks = [chunk for chunk in np.array_split(rows, chunk_count) if len(chunk)]
        return np.concatenate([self.transform(observations[chunk]) for chunk in chunks])

    def inverse_transform(self, features: Array) -> Array:
        """Convert features (n, feature_count) to observations (n, *shape)."""
        return (features @ self.inverse_projection).reshape(-1, *self.shape) + self.mean


def is_vector_shape(shape: tuple[int, ...]) -> bool:
    """Test whether an observation of this shape is small enough to be individual sensors."""
    return math.prod(shape) <= (MAX_VECTOR_DIMENSION if len(shape) < 2 else MAX_GRID_DIMENSION)


def _subtract_mean(observations: Array, mean: Array) -> Array:
    """Centre and flatten, and only then round to float32, so a large offset costs no precision."""
    centered = observations - mean.astype(np.result_type(observations.dtype, np.float32))
    return centered.reshape(len(centered), -1).astype(np.float32, copy=False)


def _compute_principal_axes(rows: Array, axis_count: int, rng: Generator) -> Array:
    """Compute principal axes by randomised subspace iteration (Halko et al., 2011).

    Args:
        rows: Centred data, (n, d). No (d, d) matrix is formed.
        axis_count: The number of axes.
        rng: Draws the initial subspace.

    Returns:
        Orthonormal columns (d, axis_count), by decreasing variance.
    """
    basis_shape = (rows.shape[1], axis_count + PCA_OVERSAMPLING)
    basis = rng.standard_normal(basis_shape, np.float32)
    for _ in range(PCA_POWER_ITERATION_COUNT):
        basis, _ = np.linalg.qr(rows.T @ (rows @ basis))
    reduced_rows = rows @ basis
    _, eigenvectors = np.linalg.eigh(reduced_rows.T @ reduced_rows)
    return basis @ eigenvectors[:, : -axis_count - 1 : -1]
