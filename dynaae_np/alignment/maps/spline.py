"""Additive maps with one linear spline for each sensor, for sensors that saturate.

An MLP could replace a noisy state by a smooth function of the other states. An additive map cannot.
"""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.dynamics import DynamicsModel
from dynaae_np.alignment.maps.training import LossWeights, MapLoss, train_map
from dynaae_np.alignment.networks import compose_networks, compute_step_count
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import fit_zca_whitening
from dynaae_np.numerics.factor_analysis import MIN_NOISE_VARIANCE, fit_nonlinear_factors
from dynaae_np.numerics.regression import fit_ridge_regression, predict_by_regression
from dynaae_np.poster import apply_dense_layer
from dynaae_np.types import EPSILON, Array, Generator, MLPParameters

COVARIANCE_REGULARIZATION = 1e-3  # redundant sensors have a singular covariance
KNOT_COUNT = 12  # enough to invert a saturation, and too few to invent a state
STEP_FRACTION = 0.25  # of a full training; it starts from a fitted linear map
WASSERSTEIN_WEIGHT = 5  # sensor noise can dominate the dynamics term
LINEARIZATION_RIDGE = 1e-5  # a basis function may have no rows beyond its knot
LINEARIZATION_ROWS = 6000  # many times the basis functions of all sensors


def fit_spline_map(
    source: MidpointTransitions,
    dynamics: DynamicsModel,
    target: MidpointTransitions,
    initial_map: MLPParameters,
    settings: TrainingSettings,
    rng: Generator,
) -> MLPParameters:
    """Train a linear map of the sensors' spline bases through the source's dynamics model.

    Args:
        source: The source's transitions between whitened states of dimension d.
        dynamics: The dynamics model of those states.
        target: The target's training transitions, of dimension p.
        initial_map: An approximate map from p features to d states.
        settings: The size and the training of the network.
        rng: The source of the minibatches.

    Returns:
        The map from p features to d states, as an MLP with one hidden layer.
    """
    basis_layer = make_spline_basis(target.observations, KNOT_COUNT)
    basis_values = apply_dense_layer(target.observations, *basis_layer, True)
    feature_map = [basis_layer, fit_zca_whitening(basis_values)]
    inputs = target.apply_network(feature_map)
    initial_states = target.apply_network(initial_map).midpoints
    network: MLPParameters = [fit_ridge_regression(inputs.midpoints, initial_states)]

    loss = MapLoss(source, dynamics, COVARIANCE_REGULARIZATION)
    weights = LossWeights(WASSERSTEIN_WEIGHT)
    step_count = compute_step_count(len(source) + len(target), settings, STEP_FRACTION)
    network = train_map(network, inputs, loss, lambda _: weights, step_count, settings, rng)
    return compose_networks(feature_map, network)


class SensorLinearization(NamedTuple):
    """The result of `fit_sensor_linearization`.

    Attributes:
        network: From p readings to d whitened factors, which are linear in the state.
        gain: A typical sensor's residual variance under a linear model, over that under a
            nonlinear one. It is near 1 for linear sensors.
    """

    network: MLPParameters
    gain: float


def fit_sensor_linearization(readings: Array, rough_states: Array) -> SensorLinearization:
    """Invert the saturation of redundant sensors by factor analysis, without a dynamics model.

    Args:
        readings: Shuffled rows, shape (n, p).
        rough_states: Their states under an affine map, shape (n, d) with d < p.
    """
    readings = readings[:LINEARIZATION_ROWS]
    standardized = readings / (readings.std(axis=0) + EPSILON)
    factors, variances = fit_nonlinear_factors(standardized, rough_states[: len(readings)])
    linear_variances = np.var(standardized - predict_by_regression(factors, standardized), axis=0)
    gain = np.median(linear_variances / (variances + MIN_NOISE_VARIANCE))

    # Inferring a row's factors takes iterations, so an additive map imitates them.
    basis_layer = make_spline_basis(readings, KNOT_COUNT)
    basis_values = apply_dense_layer(readings, *basis_layer, True)
    readout = fit_ridge_regression(basis_values, factors, LINEARIZATION_RIDGE)
    return SensorLinearization([basis_layer, readout], float(gain))


def make_spline_basis(readings: Array, knot_count: int) -> tuple[Array, Array]:
    """Make the hidden layer whose units are `leaky_relu(reading - knot)`.

    The knots have Chebyshev spacing: densest near the ends of a sensor's range, where it saturates.

    Args:
        readings: Shape (n, p).
        knot_count: The number of knots for each sensor. The first is at the sensor's minimum.

    Returns:
        The weights, shape (p, knot_count * p), and the bias, shape (knot_count * p,).
    """
    angles = np.arange(knot_count, dtype=np.float32) * np.pi / knot_count
    fractions = (1 - np.cos(angles)) / 2
    knots = readings.min(axis=0) + np.ptp(readings, axis=0) * fractions[:, None]
    weights = np.tile(np.eye(readings.shape[1], dtype=np.float32), knot_count)
    return weights, -knots.ravel()
