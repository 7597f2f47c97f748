"""A probabilistic dynamics model: the distribution of a delta, given a midpoint and an action."""

from dataclasses import dataclass, replace

import autograd.numpy as anp
import numpy as np

from dynaae_np.alignment.dynamics_network import apply_dynamics_network, compute_student_t_loss
from dynaae_np.alignment.networks import compute_step_count, train_networks
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import compute_matrix_power
from dynaae_np.numerics.robust import DEGREES_OF_FREEDOM, fit_robust_regression
from dynaae_np.poster import init_mlp
from dynaae_np.types import EPSILON, Array, Generator, LossTerms, MLPParameters, NetworkParameters

HIDDEN_UNITS_PER_INPUT = 12  # a small state needs only a narrow network
HIDDEN_LAYER_COUNT = 3  # contacts need depth
RELATIVE_VARIANCE_FLOOR = 1e-5  # of the mean squared delta; keeps likelihoods finite
MIN_RELATIVE_VARIANCE = 1e-3  # its inverse is the maximum; prevents overflow in exp
SYNTHETIC_ROW_FRACTION = 0.1  # enough to shape extrapolation without biasing the fit


@dataclass(frozen=True)
class DynamicsModel:
    """A linear model, plus a heteroscedastic MLP for its residuals.

    With u = [midpoint, action] and noise from Student's t,

        delta = linear_map(u) + (mean(u) + sqrt(variance(u)) * noise) @ residual_scale

    The variance lets an alignment rely on the transitions that are predictable, such as those of a
    leg in the air, and discount the others, such as those of a leg that hits the ground.

    Attributes:
        linear_map: From d + k inputs to d outputs.
        network: From d + k inputs to the mean and the unbounded log variance, d outputs each.
        residual_scale: The square root of the linear model's residual scatter, shape (d, d).
        variance_floor: The least variance of any residual, in the units of a squared delta.
        min_relative_variance: `variance(u)` lies between this and its inverse.
    """

    linear_map: AffineMap
    network: MLPParameters
    residual_scale: Array
    variance_floor: float
    min_relative_variance: float

    def predict_delta(self, midpoints: Array, actions: Array) -> tuple[Array, Array]:
        """Predict the distribution of each delta. Autograd can differentiate this.

        Args:
            midpoints: Shape (n, d).
            actions: Shape (n, k).

        Returns:
            The expected deltas, and the variances of `residual @ inv(residual_scale)`, both of
            shape (n, d).
        """
        inputs = anp.concatenate([midpoints, actions], axis=1)
        mean, log_variance = apply_dynamics_network(
            self.network, inputs, self.min_relative_variance
        )
        return self.linear_map(inputs) + mean @ self.residual_scale, anp.exp(log_variance)

    def compute_residuals(self, transitions: MidpointTransitions) -> Array:
        """Compute the observed minus the expected deltas, shape (n, d)."""
        expected_deltas, _ = self.predict_delta(transitions.midpoints, transitions.actions)
        return transitions.deltas - expected_deltas


def fit_dynamics_model(
    transitions: MidpointTransitions, settings: TrainingSettings, rng: Generator
) -> DynamicsModel:
    """Fit the linear part by robust regression, and then train the network on its residuals.

    Args:
        transitions: Transitions between states of dimension d.
        settings: The size and the training of the network.
        rng: The source of the initial weights and the minibatches.

    Returns:
        The trained model.
    """
    relative_floor = RELATIVE_VARIANCE_FLOOR
    variance_floor = relative_floor * float(np.mean(transitions.deltas**2) + relative_floor)
    inputs = np.hstack([transitions.midpoints, transitions.actions])
    linear_map, residual_fit = fit_robust_regression(inputs, transitions.deltas, variance_floor)

    hidden_size = min(settings.hidden_size, HIDDEN_UNITS_PER_INPUT * inputs.shape[1])
    hidden_sizes = [hidden_size] * HIDDEN_LAYER_COUNT
    network = init_mlp([inputs.shape[1], *hidden_sizes, 2 * transitions.dimension], rng)
    output_weights, _ = network[-1]
    output_weights[:] = 0  # training starts from the linear model

    model = DynamicsModel(
        linear_map=linear_map,
        network=network,
        residual_scale=compute_matrix_power(residual_fit.scatter, 0.5).astype(np.float32),
        variance_floor=variance_floor,
        min_relative_variance=MIN_RELATIVE_VARIANCE,
    )
    return train_dynamics_network(model, transitions, settings, rng)


def train_dynamics_network(
    model: DynamicsModel,
    transitions: MidpointTransitions,
    settings: TrainingSettings,
    rng: Generator,
    *,
    step_fraction: float = 1,
    learning_rate_scale: float = 1,
) -> DynamicsModel:
    """Train a model's network by maximum likelihood, with its linear part fixed.

    Args:
        model: The model to start from, which is not modified.
        transitions: Transitions between states of dimension d.
        settings: The size and the training of the network.
        rng: The source of the synthetic rows and the minibatches.
        step_fraction: The fraction of a full training to run.
        learning_rate_scale: The factor on `settings.learning_rate`.

    Returns:
        A model with the trained network.
    """
    inputs = np.hstack([transitions.midpoints, transitions.actions])
    targets = (transitions.deltas - model.linear_map(inputs)) @ np.linalg.inv(model.residual_scale)
    synthetic_count = int(SYNTHETIC_ROW_FRACTION * len(transitions))
    inputs, targets = _append_synthetic_rows(inputs, targets, synthetic_count, rng)
    nu = DEGREES_OF_FREEDOM
    batch_size = settings.batch_size

    def compute_loss_terms(networks: NetworkParameters, _step: int) -> LossTerms:
        rows = rng.integers(len(inputs), size=batch_size)
        mean, log_variance = apply_dynamics_network(
            networks["dynamics"], inputs[rows], model.min_relative_variance
        )
        return {"dynamics": compute_student_t_loss(mean, log_variance, targets[rows], nu)}

    step_count = compute_step_count(len(transitions), settings, step_fraction)
    learning_rate = learning_rate_scale * settings.learning_rate
    networks = {"dynamics": model.network}
    networks = train_networks(networks, compute_loss_terms, step_count, learning_rate)
    return replace(model, network=networks["dynamics"])


def shrink_network(model: DynamicsModel, held_out: MidpointTransitions) -> DynamicsModel:
    """Scale each of the network's mean outputs by its regression coefficient on held-out rows.

    Where the dynamics are linear, the network has only fitted noise, and a map would follow that.
    """
    inputs = np.hstack([held_out.midpoints, held_out.actions])
    targets = (held_out.deltas - model.linear_map(inputs)) @ np.linalg.inv(model.residual_scale)
    means, log_variances = apply_dynamics_network(
        model.network, inputs, model.min_relative_variance
    )
    precisions = np.exp(-log_variances)
    distances = np.sum(precisions * (means - targets) ** 2, axis=1, keepdims=True)
    weighted_means = means * precisions / (DEGREES_OF_FREEDOM + distances)
    coefficients = np.sum(weighted_means * targets, axis=0) / (
        np.sum(weighted_means * means, axis=0) + EPSILON
    )

    factors = np.concatenate([coefficients.clip(0, 1), np.ones_like(coefficients)])
    *hidden_layers, (weights, bias) = model.network
    return replace(model, network=[*hidden_layers, (weights * factors, bias * factors)])


def _append_synthetic_rows(
    inputs: Array, targets: Array, count: int, rng: Generator
) -> tuple[Array, Array]:
    """Append randomly displaced inputs with standard normal targets.

    They teach the network a mean of 0 and a variance of 1 away from the data, so that the model
    extrapolates by its linear part.

    Args:
        inputs: Shape (n, d + k).
        targets: Shape (n, d).
        count: The number of rows to append, at most n.
        rng: The source of the displacements and the targets.

    Returns:
        The inputs and the targets, with n + count rows.
    """
    directions = inputs.std(axis=0) * rng.standard_normal((count, inputs.shape[1]), np.float32)
    distances = rng.standard_exponential((count, 1), np.float32)
    synthetic_inputs = inputs[:count] + directions * distances
    synthetic_targets = rng.standard_normal((count, targets.shape[1]), np.float32)
    return np.vstack([inputs, synthetic_inputs]), np.vstack([targets, synthetic_targets])
