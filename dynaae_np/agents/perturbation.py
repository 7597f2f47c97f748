"""Gaussian and adversarial input perturbation, which regularises behaviour cloning."""

from collections.abc import Callable

import numpy as np
from autograd import grad

from dynaae_np.numerics.neighbors import find_nearest_neighbors
from dynaae_np.types import Array, Generator

# The nearest-neighbour distance is estimated on a subsample, since its cost is quadratic.
QUERY_ROWS = 500
REFERENCE_ROWS = 4000
# The scale grows with that distance. Images lie far apart and gain from perturbation, while a
# controller's states lie close together, and noise would mix their labels.
SCALE_PER_SQUARED_DISTANCE = 0.7
MAX_SCALE = 0.25  # sparse data must keep most of its signal
STD_EXPONENT = 0.3  # between equal noise (0) and equal signal-to-noise ratios (1)
NOISE_POOL_ROWS = 4096  # drawn once: fresh noise would cost as much as the first layer
ADVERSARIAL_RATIO = 0.4  # the adversarial step's norm, relative to the noise's
MIN_ADVERSARIAL_NORM = 0.01  # a shorter step is not worth a second gradient
GRADIENT_NORM_EPSILON = 1e-20  # a confident policy has tiny, still useful, gradients


class AdversarialPerturbation:
    """Gaussian noise, then one step along the loss's normalised input gradient.

    This is the L2 form of the fast gradient method (Goodfellow et al., 2015):

        x1 = x + strength * noise
        x2 = x1 + strength * adversarial_norm * g / |g|,  where g = d loss / d x1

    Args:
        observations: (n, features) scaled observations, which set the size of both parts.
        rng: Draws the noise.
        strength: From 0 to 1. Scales both parts, and may be changed between calls.
    """

    def __init__(self, observations: Array, rng: Generator, strength: float) -> None:
        self.rng = rng
        self.strength = strength

        rows = observations[:REFERENCE_ROWS]
        feature_count = rows.shape[1]
        queries, points = np.split(rows, [min(QUERY_ROWS, len(rows) // 2)])
        squared_distance = float(find_nearest_neighbors(queries, points).squared_distances.mean())
        scale = min(SCALE_PER_SQUARED_DISTANCE * squared_distance / feature_count, MAX_SCALE)

        noise = rng.standard_normal((NOISE_POOL_ROWS, feature_count), np.float32)
        self.noise_pool = scale * rows.std(axis=0) ** STD_EXPONENT * noise
        self.adversarial_norm = ADVERSARIAL_RATIO * scale * feature_count**0.5

    def __call__(self, observations: Array, compute_loss: Callable[[Array], Array]) -> Array:
        """Return `observations` (n, features), perturbed to increase the scalar `compute_loss`."""
        indices = self.rng.integers(len(self.noise_pool), size=len(observations))
        perturbed = observations + self.strength * self.noise_pool.take(indices, axis=0)

        step_norm = self.adversarial_norm * self.strength
        if step_norm > MIN_ADVERSARIAL_NORM:
            input_gradient = grad(compute_loss)(perturbed)
            norms = np.linalg.norm(input_gradient, axis=1, keepdims=True) + GRADIENT_NORM_EPSILON
            perturbed += input_gradient * (step_norm / norms)
        return perturbed
