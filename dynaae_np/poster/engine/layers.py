"""The dense layer, in its plain form."""

import autograd.numpy as anp

from dynaae_np.poster.types import Array

LEAKY_RELU_SLOPE = 0.05  # no gradient stays zero, so Adam's moments never become slow denormals


def apply_plain_dense_layer(inputs: Array, weights: Array, bias: Array, activate: bool) -> Array:
    """Compute inputs @ weights + bias, then a leaky ReLU if `activate`.

    Args:
        inputs: (n, input_size).
        weights: (input_size, output_size).
        bias: (output_size,).
        activate: False for a linear layer.

    Returns:
        (n, output_size) outputs.
    """
    outputs = inputs @ weights + bias
    if activate:
        return anp.maximum(outputs, LEAKY_RELU_SLOPE * outputs)
    return outputs
