"""Multilayer perceptrons (MLPs)."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dynaae_np.poster.engine.fast import apply_dense_layer
from dynaae_np.poster.types import Array, Generator, MLPParameters


def init_mlp(layer_sizes: Sequence[int], rng: Generator) -> MLPParameters:
    """Draw float32 weights of variance 1 / input_size (LeCun initialisation), with zero biases.

    Args:
        layer_sizes: The input's size, then each layer's output size.
        rng: Draws the weights.

    Returns:
        For each layer, (input_size, output_size) weights and an (output_size,) bias.
    """
    layers = []
    for input_size, output_size in pairwise(layer_sizes):
        weights = rng.standard_normal((input_size, output_size), np.float32) * input_size**-0.5
        layers.append((weights, np.zeros(output_size, np.float32)))
    return layers


def forward(network: MLPParameters, inputs: Array) -> Array:
    """Map (n, input_size) to (n, output_size) by leaky ReLU layers, then a linear layer."""
    for weights, bias in network[:-1]:
        inputs = apply_dense_layer(inputs, weights, bias, True)
    weights, bias = network[-1]
    return apply_dense_layer(inputs, weights, bias, False)
