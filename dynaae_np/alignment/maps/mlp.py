"""An MLP as the map, trained from scratch, for targets that no linear map can read."""

from functools import partial

import numpy as np

from dynaae_np.alignment.dynamics import DynamicsModel
from dynaae_np.alignment.maps.losses import compute_log_sum_of_norms
from dynaae_np.alignment.maps.training import LossWeights, MapLoss, train_map
from dynaae_np.alignment.networks import compose_networks, compute_step_count, train_networks
from dynaae_np.alignment.settings import AlignmentSettings, TrainingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import fit_zca_whitening
from dynaae_np.poster import init_mlp
from dynaae_np.types import Array, Generator, LossTerms, MLPParameters, NetworkParameters

COVARIANCE_REGULARIZATION = 1e-3  # the outputs are constant at first
RESTART_STEP_FRACTION = 0.25  # of a full training; enough to rank the restarts
FINAL_STEP_FRACTION = 1  # the best restart gets a full training
REST_SPEED_QUANTILE = 0.01  # restarts begin near a fixed point of the dynamics
RAMP_FRACTION = 0.5  # of a restart's steps, in which the dynamics lead
ACTION_CORRELATION_DECAY = 0.5  # two joints need a high weight, coarse frames a low one
RESTART_PRIOR_WEIGHT = 1  # keeps the outputs in the range of the whitened states
RESTART_WASSERSTEIN_WEIGHT = 5  # the distributions select the basin of attraction
FINAL_WASSERSTEIN_WEIGHT = 1  # within the basin, the dynamics are more precise


def fit_mlp_map(
    source: MidpointTransitions,
    dynamics: DynamicsModel,
    target: MidpointTransitions,
    settings: AlignmentSettings,
    rng: Generator,
    initial_states: Array | None = None,
) -> MLPParameters:
    """Train several MLPs briefly, and then the one of least loss in full.

    Args:
        source: The source's transitions between whitened states of dimension d.
        dynamics: The dynamics model of those states.
        target: The target's training transitions, of dimension p.
        settings: Its `mlp` and `training` parts are used.
        rng: The source of the initial weights and the minibatches.
        initial_states: An earlier map's midpoints for `target`, shape (n, d), to imitate. It
            replaces the restarts.

    Returns:
        The map from p features to d states.
    """
    options = settings.mlp
    training = settings.training
    whitening = fit_zca_whitening(target.observations, is_partial=True)
    inputs = target.apply_map(whitening)
    loss = MapLoss(source, dynamics, COVARIANCE_REGULARIZATION)
    row_count = len(source) + len(target)

    restarts = []
    step_count = compute_step_count(row_count, training, RESTART_STEP_FRACTION)
    for restart_index in range(options.restart_count if initial_states is None else 0):
        network = _init_constant_map(source, target.dimension, settings, rng)
        get_weights = partial(compute_restart_weights, restart_index, step_count)
        restarts.append(train_map(network, inputs, loss, get_weights, step_count, training, rng))
    if initial_states is not None:
        network = _init_constant_map(source, target.dimension, settings, rng)
        restarts.append(_imitate(network, inputs, initial_states, step_count, training, rng))

    def compute_total_loss(network: MLPParameters) -> float:
        weights = LossWeights(RESTART_WASSERSTEIN_WEIGHT, prior=RESTART_PRIOR_WEIGHT)
        return float(sum(loss.compute_terms(inputs.apply_network(network), weights, rng).values()))

    network = min(restarts, key=compute_total_loss)
    final_weights = LossWeights(FINAL_WASSERSTEIN_WEIGHT)
    step_count = compute_step_count(row_count, training, FINAL_STEP_FRACTION)
    network = train_map(network, inputs, loss, lambda _: final_weights, step_count, training, rng)
    return compose_networks([whitening], network)


def compute_restart_weights(restart_index: int, step_count: int, step: int) -> LossWeights:
    """Compute the loss weights at one step of a restart.

    A restart first follows the dynamics alone, with extra weight on the effect of the actions,
    which distinguishes a motion from its reflection. The distribution terms then ramp up.

    Args:
        restart_index: Each later restart has less weight on the actions.
        step_count: The number of steps in the restart.
        step: The index of the current step.

    Returns:
        The weights.
    """
    ramp = min(step / (RAMP_FRACTION * step_count), 1)
    return LossWeights(
        wasserstein=ramp**2 * RESTART_WASSERSTEIN_WEIGHT,
        log_determinant=ramp**2,
        prior=RESTART_PRIOR_WEIGHT,
        action_correlation=(1 - ramp) * ACTION_CORRELATION_DECAY**restart_index,
    )


def _imitate(
    network: MLPParameters,
    inputs: MidpointTransitions,
    states: Array,
    step_count: int,
    settings: TrainingSettings,
    rng: Generator,
) -> MLPParameters:
    """Train `network` to give the inputs' transitions the midpoints `states`, shape (n, d)."""

    def compute_loss_terms(networks: NetworkParameters, _step: int) -> LossTerms:
        rows = rng.integers(len(inputs), size=settings.batch_size)
        midpoints = inputs.select_rows(rows).apply_network(networks["map"]).midpoints
        return {"imitation": compute_log_sum_of_norms(midpoints - states[rows])}

    networks = {"map": network}
    return train_networks(networks, compute_loss_terms, step_count, settings.learning_rate)["map"]


def _init_constant_map(
    source: MidpointTransitions, input_dimension: int, settings: AlignmentSettings, rng: Generator
) -> MLPParameters:
    """Initialize an MLP that maps every input to one random source state that is nearly at rest."""
    squared_speeds = np.sum(source.deltas**2, axis=1)
    is_at_rest = squared_speeds <= np.quantile(squared_speeds, REST_SPEED_QUANTILE)
    rest_state = rng.choice(source.midpoints[is_at_rest])

    hidden_size = settings.training.hidden_size
    hidden_layers = init_mlp([input_dimension, hidden_size, hidden_size], rng)
    output_weights = np.zeros((hidden_size, source.dimension), np.float32)
    return [*hidden_layers, (output_weights, rest_state)]
