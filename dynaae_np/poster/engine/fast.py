"""Speed optimisations, which a first reading can skip. Tests hold them equal to the plain forms.

At these sizes, tracing an operation costs autograd more than its arithmetic, so a layer is traced
as one operation. Networks are views of one parameter vector, so Adam updates one array, in place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from autograd.extend import SparseObject, defvjp, defvjp_argnums, primitive, vspace

from dynaae_np.poster.engine.layers import LEAKY_RELU_SLOPE
from dynaae_np.poster.engine.optimizers import ADAM_EPSILON
from dynaae_np.poster.types import Array, MLPParameters, NetworkParameters


@primitive
def apply_dense_layer(inputs: Array, weights: Array, bias: Array, activate: bool) -> Array:
    """Compute `apply_plain_dense_layer` as one fused autograd primitive, in place."""
    outputs = inputs @ weights
    outputs += bias
    if activate:
        np.maximum(outputs, LEAKY_RELU_SLOPE * outputs, out=outputs)
    return outputs


def _make_dense_vjp(
    argnums: Sequence[int], outputs: Array, args: Any, kwargs: Any
) -> Callable[[Array], list[Array]]:
    """Make the fused layer's vector-Jacobian product (VJP), its step of backpropagation.

    Args:
        argnums: Ascending indices of the arguments that need a gradient. Frozen weights need none.
        outputs: (n, output_size) result of the forward pass.
        args: The arguments of the forward pass.
        kwargs: Unused; autograd passes it.

    Returns:
        A function from d loss / d outputs to the gradient for each of `argnums`.
    """
    inputs, weights, _, activate = args

    def compute_vjp(output_gradient: Array) -> list[Array]:
        if activate:
            slopes = (outputs > 0).astype(outputs.dtype)
            slopes.clip(LEAKY_RELU_SLOPE, 1, out=slopes)  # faster than np.where
            output_gradient = np.multiply(slopes, output_gradient, out=slopes)
        gradients = []
        if 0 in argnums:  # inputs
            gradients.append(output_gradient @ weights.T)
        if 1 in argnums:  # weights
            gradients.append(inputs.T @ output_gradient)
        if 2 in argnums:  # bias: the sum over rows, which BLAS computes faster than np.sum
            gradients.append(np.ones(len(inputs), output_gradient.dtype) @ output_gradient)
        return gradients

    return compute_vjp


defvjp_argnums(apply_dense_layer, _make_dense_vjp)


class Adam:
    """`compute_adam_step`, optimised for training: in place, with its scalar factors merged.

    Attributes:
        parameter_vector: (parameter_count,) theta, a copy of the given networks' parameters.
        networks: Views of `parameter_vector`, so every step changes them.
    """

    def __init__(
        self, networks: NetworkParameters, beta1: float = 0.9, beta2: float = 0.99
    ) -> None:
        self.beta1 = beta1
        self.beta2 = beta2
        self.step_count = 0
        self.parameter_vector = flatten_parameters(networks)
        self.networks = unflatten_parameters(self.parameter_vector, networks)
        # Decayed sums in place of averages save two passes over memory in each step.
        self.gradient_sum = np.zeros_like(self.parameter_vector)  # m / (1 - beta1)
        self.squared_gradient_sum = np.zeros_like(self.parameter_vector)  # v / (1 - beta2)

    def apply_gradient(self, gradient: Array, learning_rate: float) -> None:
        """Take one step. The (parameter_count,) `gradient` is overwritten, as a work buffer."""
        self.step_count += 1
        self.gradient_sum *= self.beta1
        self.gradient_sum += gradient
        self.squared_gradient_sum *= self.beta2
        self.squared_gradient_sum += np.square(gradient, out=gradient)

        # m_hat = m_scale * gradient_sum, and sqrt(v_hat) = v_scale * sqrt(squared_gradient_sum).
        m_scale = (1 - self.beta1) / (1 - self.beta1**self.step_count)
        v_scale = ((1 - self.beta2) / (1 - self.beta2**self.step_count)) ** 0.5
        denominator = np.sqrt(self.squared_gradient_sum, out=gradient)
        denominator += ADAM_EPSILON / v_scale
        update = np.divide(self.gradient_sum, denominator, out=gradient)
        update *= learning_rate * m_scale / v_scale
        self.parameter_vector -= update


def flatten_parameters(networks: NetworkParameters) -> Array:
    """Copy every weight matrix and bias, in order, into one (parameter_count,) vector."""
    arrays = [array for network in networks.values() for layer in network for array in layer]
    return np.concatenate(arrays, axis=None)


def unflatten_parameters(vector: Array, template: NetworkParameters) -> NetworkParameters:
    """Invert `flatten_parameters`, differentiably and without copying.

    Args:
        vector: (parameter_count,).
        template: Networks whose names and shapes the result takes.

    Returns:
        Networks whose arrays are views of `vector`.
    """
    networks = {}
    offset = 0
    for name, network in template.items():
        layers: MLPParameters = []
        for weights, bias in network:
            weights_view = _slice_parameters(vector, offset, weights)
            bias_view = _slice_parameters(vector, offset + weights.size, bias)
            layers.append((weights_view, bias_view))
            offset += weights.size + bias.size
        networks[name] = layers
    return networks


@primitive
def _slice_parameters(vector: Array, offset: int, template: Array) -> Array:
    """View the elements of `vector` from `offset` on in the shape of `template`."""
    return vector[offset : offset + template.size].reshape(template.shape)


def _make_slice_vjp(view: Array, vector: Array, offset: int, template: Array) -> Callable:
    """Make a VJP that adds into one slice. Plain slicing's VJP scatters with the slow np.add.at."""

    def compute_vjp(view_gradient: Array) -> SparseObject:
        def accumulate_gradient(vector_gradient: Array) -> Array:
            vector_gradient[offset : offset + view.size] += view_gradient.ravel()
            return vector_gradient

        return SparseObject(vspace(vector), accumulate_gradient)

    return compute_vjp


defvjp(_slice_parameters, _make_slice_vjp)
