"""The maps that a translator applies, from the target's units to the source's."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from dynaae_np.logs import ObservationScaler
from dynaae_np.poster.engine import forward
from dynaae_np.poster.engine.layers import LEAKY_RELU_SLOPE
from dynaae_np.types import Array, MLPParameters

SLOPE = np.array(LEAKY_RELU_SLOPE, np.float32)  # NumPy would convert a scalar in each call


@dataclass(frozen=True, eq=False)
class ColumnMap:
    """A map that computes each output column from one input column, in float64.

    With both sides flattened, output[j] = gains[j] * input[indices[j]] + offsets[j].

    Attributes:
        indices: (output_size,), the input column of each output column.
        gains: (output_size,). A gain of 0 makes its output constant.
        offsets: (output_size,).
        input_shape: The shape of one input.
        output_shape: The shape of one output.
    """

    indices: Array = field(repr=False)
    gains: Array = field(repr=False)
    offsets: Array = field(repr=False)
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def __post_init__(self) -> None:
        _convert_shape_fields(self)
        for name, dtype in (("indices", np.int64), ("gains", np.float64), ("offsets", np.float64)):
            convert_array_field(self, name, dtype, (math.prod(self.output_shape),))
        validate_range("indices", self.indices, 0, math.prod(self.input_shape) - 1)

    def __call__(self, inputs: Array) -> Array:
        """Map a batch (n, *input_shape) to (n, *output_shape)."""
        outputs = self.map_flat(inputs.reshape(len(inputs), -1))
        return outputs.reshape(len(inputs), *self.output_shape)

    def map_flat(self, rows: Array) -> Array:
        """Map (..., input_size) to (..., output_size)."""
        outputs = rows.take(self.indices, axis=-1) * self.gains
        outputs += self.offsets
        return outputs

    @classmethod
    def make_identity(cls, shape: tuple[int, ...]) -> ColumnMap:
        """Make the map that changes no input of this shape."""
        size = math.prod(shape)
        return cls(np.arange(size), np.ones(size), np.zeros(size), shape, shape)

    def invert(self) -> ColumnMap:
        """Return the inverse map, input[indices[j]] = (output[j] - offsets[j]) / gains[j].

        Raises:
            ValueError: If the map is not a bijection.
        """
        order = np.argsort(self.indices)
        is_permutation = np.array_equal(self.indices[order], np.arange(math.prod(self.input_shape)))
        if not is_permutation or not self.gains.all():
            raise ValueError(
                f"found indices {self.indices} and gains {self.gains}; "
                "an invertible map needs a permutation, and no gain of 0"
            )
        gains = 1 / self.gains[order]
        offsets = -self.offsets[order] / self.gains[order]
        return ColumnMap(order, gains, offsets, self.output_shape, self.input_shape)

    def get_affine_map(self) -> tuple[Array, Array]:
        """Return weights (input_size, output_size) and bias (output_size,) of the same map."""
        output_size = len(self.indices)
        weights = np.zeros((math.prod(self.input_shape), output_size))
        weights[self.indices, np.arange(output_size)] = self.gains
        return weights, self.offsets.copy()


@dataclass(frozen=True, eq=False)
class LinearMap:
    """An affine map in the user's units and in float64, so a column can pass through exactly.

    With both sides flattened, output = input @ weights + offsets.

    Attributes:
        weights: (input_size, output_size). An input column whose weights are all 0 is not read.
        offsets: (output_size,).
        input_shape: The shape of one input.
        output_shape: The shape of one output.
    """

    weights: Array = field(repr=False)
    offsets: Array = field(repr=False)
    input_shape: tuple[int, ...]
    output_shape: tuple[int, ...]

    def __post_init__(self) -> None:
        _convert_shape_fields(self)
        output_size = math.prod(self.output_shape)
        convert_array_field(self, "weights", np.float64, (math.prod(self.input_shape), output_size))
        convert_array_field(self, "offsets", np.float64, (output_size,))

    @cached_property
    def used_rows(self) -> tuple[Array, Array]:
        """The indices of the input columns that are read, and their rows of `weights`."""
        indices = np.flatnonzero(self.weights.any(axis=1))
        return indices, self.weights[indices]

    def __call__(self, inputs: Array) -> Array:
        """Map a batch (n, *input_shape) to (n, *output_shape)."""
        outputs = self.map_flat(inputs.reshape(len(inputs), -1))
        return outputs.reshape(len(inputs), *self.output_shape)

    def map_flat(self, rows: Array) -> Array:
        """Map (..., input_size) to (..., output_size)."""
        indices, weights = self.used_rows  # a weight of 0 would not cancel a NaN
        return rows.take(indices, axis=-1).dot(weights) + self.offsets

    def get_affine_map(self) -> tuple[Array, Array]:
        """Return weights (input_size, output_size) and bias (output_size,) of the same map."""
        return self.weights.copy(), self.offsets.copy()


@dataclass(frozen=True, eq=False)
class NetworkMap:
    """A multilayer perceptron between two domains' scaled features. One layer is a linear map.

    Attributes:
        network: The layers, from the input's features to the output's.
        input_scaler: Scales an input to features.
        output_scaler: Its inverse transform takes the network's outputs to the user's units.
    """

    network: MLPParameters = field(repr=False)
    input_scaler: ObservationScaler = field(repr=False)
    output_scaler: ObservationScaler = field(repr=False)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input."""
        return self.input_scaler.shape

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of one output."""
        return self.output_scaler.shape

    def __call__(self, inputs: Array) -> Array:
        """Map a batch (n, *input_shape) to (n, *output_shape)."""
        features = self.input_scaler.transform(inputs)
        return self.output_scaler.inverse_transform(forward(self.network, features))

    def get_affine_map(self) -> tuple[Array, Array]:
        """Return weights (input_size, output_size) and bias (output_size,) of the same map.

        With the layer (W, b), the input's projection P and the output's inverse projection R,
        output = ((input - input_mean) P W + b) R + output_mean.

        Raises:
            ValueError: If the network has hidden layers.
        """
        if len(self.network) > 1:
            raise ValueError(
                f"the map is nonlinear (a network of {len(self.network)} layers), so it has no "
                "affine form; use export_onnx"
            )
        layer_weights, layer_bias = self.network[0]
        inverse_projection = self.output_scaler.inverse_projection.astype(np.float64)
        weights = self.input_scaler.projection @ (layer_weights @ inverse_projection)
        bias = layer_bias @ inverse_projection + self.output_scaler.mean.ravel()
        return weights, bias - self.input_scaler.mean.ravel() @ weights


type ObservationMap = ColumnMap | LinearMap | NetworkMap


def apply_network(network: MLPParameters, inputs: Array) -> Array:
    """Compute `poster.forward` without autograd, whose overhead would dominate a single row."""
    for weights, bias in network[:-1]:
        hidden = inputs.dot(weights)
        hidden += bias
        inputs = np.maximum(hidden, hidden * SLOPE)
    weights, bias = network[-1]
    return inputs.dot(weights) + bias


def convert_array_field(record: Any, name: str, dtype: type, shape: tuple[int, ...]) -> None:
    """Convert a frozen dataclass's field `name` to an array of `dtype`, and validate its shape."""
    array = np.asarray(getattr(record, name))
    if array.shape != shape:
        raise ValueError(f"{name}: found shape {array.shape}; expected {shape}")
    object.__setattr__(record, name, array.astype(dtype, casting="same_kind"))


def validate_range(name: str, values: Array, minimum: float, maximum: float) -> None:
    """Raise a ValueError that starts with `name` unless `minimum <= values <= maximum`."""
    if np.any((values < minimum) | (values > maximum)):
        raise ValueError(
            f"{name}: found {values.min()} to {values.max()}; expected {minimum} to {maximum}"
        )


def _convert_shape_fields(mapping: ColumnMap | LinearMap) -> None:
    for name in ("input_shape", "output_shape"):
        object.__setattr__(mapping, name, tuple(int(length) for length in getattr(mapping, name)))
