"""Gaussian and adversarial input perturbation, which regularises behaviour cloning."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from autograd import grad

from dynaae_np.types import Array, Generator


@dataclass(frozen=True)
class PerturbationSettings:
    """The tuned values of `AdversarialPerturbation`."""

    # The nearest-neighbour distance is estimated on a subsample, since its cost is quadratic.
    query_row_count: int = 500
    reference_row_count: int = 4000
    # The scale grows with that distance. Images lie far apart and gain from perturbation, while
    # a controller's states lie close together, and noise would mix their labels.
    scale_per_squared_distance: float = 0.7
    max_scale: float = 0.25  # sparse data must keep most of its signal
    std_exponent: float = 0.3  # between equal noise (0) and equal signal-to-noise ratios (1)
    noise_pool_size: int = 4096  # drawn once: fresh noise would cost as much as the first layer
    adversarial_ratio: float = 0.4  # the adversarial step's norm, relative to the noise's
    min_adversarial_norm: float = 0.01  # a shorter step is not worth a second gradient
    gradient_norm_epsilon: float = 1e-20  # a confident policy has tiny, still useful, gradients


DEFAULT_SETTINGS = PerturbationSettings()


class AdversarialPerturbation:
    """Gaussian noise, then one step along the loss's normalised input gradient.

    This is the L2 form of the fast gradient method (Goodfellow et al., 2015):

        x1 = x + strength * noise
        x2 = x1 + strength * adversarial_norm * g / |g|,  where g = d loss / d x1

    Args:
        observations: (n, features) scaled observations, which set the size of both parts.
        rng: Draws the noise.
        strength: From 0 to 1. Scales both parts, and may be changed between calls.
        settings: The tuned values.
    """

    def __init__(
        self,
        observations: Array,
        rng: Generator,
        strength: float = 0,
        settings: PerturbationSettings = DEFAULT_SETTINGS,
    ) -> None:
        self.rng = rng
        self.strength = strength
        self.settings = settings

        rows = observations[: settings.reference_row_count]
        feature_count = rows.shape[1]
        squared_distance = _compute_mean_squared_neighbor_distance(rows, settings.query_row_count)
        scale = settings.scale_per_squared_distance * squared_distance / feature_count
        scale = float(np.clip(scale, 0, settings.max_scale))

        noise_std = scale * rows.std(axis=0) ** settings.std_exponent
        pool_shape = (settings.noise_pool_size, feature_count)
        self.noise_pool = noise_std * rng.standard_normal(pool_shape, np.float32)
        self.adversarial_norm = settings.adversarial_ratio * scale * feature_count**0.5

    def __call__(self, observations: Array, compute_loss: Callable[[Array], Array]) -> Array:
        """Perturb a minibatch.

        Args:
            observations: (n, features), left unchanged.
            compute_loss: Maps (n, features) observations to the scalar loss to increase.

        Returns:
            (n, features) perturbed observations.
        """
        indices = self.rng.integers(len(self.noise_pool), size=len(observations))
        perturbed = observations + self.strength * self.noise_pool.take(indices, axis=0)

        step_norm = self.adversarial_norm * self.strength
        if step_norm > self.settings.min_adversarial_norm:
            input_gradient = grad(compute_loss)(perturbed)
            norms = np.linalg.norm(input_gradient, axis=1, keepdims=True)
            norms += self.settings.gradient_norm_epsilon
            perturbed += input_gradient * (step_norm / norms)
        return perturbed


def _compute_mean_squared_neighbor_distance(rows: Array, query_count: int) -> np.floating:
    """Average, over the first `query_count` of (n, features) rows, min_j |x_i - x_j|^2, j != i."""
    squared_norms = np.sum(rows**2, axis=1)
    queries = rows[:query_count]
    squared_distances = squared_norms[:query_count, None] + squared_norms - 2 * queries @ rows.T
    np.fill_diagonal(squared_distances, np.inf)
    return squared_distances.min(axis=1).mean()
