"""A low-dimensional state with smooth dynamics, learned from a source's images."""

import autograd.numpy as anp

from dynaae_np.alignment.maps.losses import (
    compute_action_correlation,
    compute_log_determinant_penalty,
    compute_log_sum_of_norms,
)
from dynaae_np.alignment.networks import compose_networks, compute_step_count, train_networks
from dynaae_np.alignment.settings import TrainingSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.alignment.whitening import fit_zca_whitening
from dynaae_np.poster import forward, init_mlp
from dynaae_np.types import Array, Generator, LossTerms, MLPParameters, NetworkParameters

COVARIANCE_REGULARIZATION = 1e-3  # a state dimension may collapse
STEP_FRACTION = 1  # of a full training, for each of the two phases
STATE_DIMENSION = 6  # room to embed a pendulum's cylinder of states smoothly
RECONSTRUCTION_WEIGHT = 0.5  # at 1, the state encodes position and omits velocity
ACTION_CORRELATION_WEIGHT = 0.5  # rewards velocity without outweighing the dynamics
PRIOR_WEIGHT = 1  # fixes the scale of the state, which the other terms leave free


def fit_state_autoencoder(
    source: MidpointTransitions, training: TrainingSettings, rng: Generator
) -> tuple[MLPParameters, MLPParameters]:
    """Train an encoder, a decoder and a latent dynamics network jointly, then the decoder alone.

    Args:
        source: Transitions between images of p features.
        training: The size and the training of the networks.
        rng: The source of the initial weights and the minibatches.

    Returns:
        The encoder from p features to whitened states, and the decoder back.
    """
    images = source.observations
    input_whitening = fit_zca_whitening(images, is_partial=True)
    inputs = source.apply_map(input_whitening)
    step_count = compute_step_count(len(source), training, STEP_FRACTION)

    def compute_joint_loss(networks: NetworkParameters, _step: int) -> LossTerms:
        rows = rng.integers(len(images), size=training.batch_size)
        encoded = inputs.select_rows(rows).apply_network(networks["encoder"])
        terms = _compute_reconstruction_terms(networks, encoded.observations, images[rows])
        return terms | _compute_state_terms(networks, encoded)

    dimension = STATE_DIMENSION
    hidden_sizes = [training.hidden_size, training.hidden_size]
    networks = {
        "encoder": init_mlp([source.dimension, *hidden_sizes, dimension], rng),
        "decoder": init_mlp([dimension, *hidden_sizes, source.dimension], rng),
        "dynamics": init_mlp([dimension + source.actions.shape[1], *hidden_sizes, dimension], rng),
    }
    networks = train_networks(networks, compute_joint_loss, step_count, training.learning_rate)
    encoder = networks["encoder"]
    states = forward(encoder, inputs.observations)

    def compute_decoder_loss(networks: NetworkParameters, _step: int) -> LossTerms:
        rows = rng.integers(len(images), size=training.batch_size)
        return _compute_reconstruction_terms(networks, states[rows], images[rows])

    # The policy reads the decoder's output, and a step of the decoder alone is much cheaper.
    networks = {"decoder": networks["decoder"]}
    networks = train_networks(networks, compute_decoder_loss, step_count, training.learning_rate)

    state_whitening = fit_zca_whitening(states)
    encoder = compose_networks([input_whitening], compose_networks(encoder, [state_whitening]))
    decoder = compose_networks([state_whitening.compute_pseudoinverse()], networks["decoder"])
    return encoder, decoder


def _compute_reconstruction_terms(
    networks: NetworkParameters, states: Array, images: Array
) -> LossTerms:
    """Compute the weighted error of decoding `states`, shape (n, d), to `images`, shape (n, p)."""
    error = compute_log_sum_of_norms(forward(networks["decoder"], states) - images)
    return {"reconstruction": RECONSTRUCTION_WEIGHT * error}


def _compute_state_terms(networks: NetworkParameters, encoded: MidpointTransitions) -> LossTerms:
    """Compute the terms that make a state predictable, slow, and responsive to the actions.

    Args:
        networks: Holds the latent dynamics network.
        encoded: A minibatch of transitions between states.

    Returns:
        The prediction error, the size of the deltas less their correlation with the actions (as in
        slow feature analysis), and the penalty that prevents a collapse.
    """
    dynamics_inputs = anp.concatenate([encoded.midpoints, encoded.actions], axis=1)
    residuals = encoded.deltas - forward(networks["dynamics"], dynamics_inputs)
    delta_norm = compute_log_sum_of_norms(encoded.deltas.reshape(1, -1))
    correlation = compute_action_correlation(encoded.deltas, encoded.actions)

    # Shrinking the states reduces two log norms, and the correlation that is subtracted.
    jacobian_weight = 2 - ACTION_CORRELATION_WEIGHT
    return {
        "dynamics": compute_log_sum_of_norms(residuals),
        "slowness": delta_norm - ACTION_CORRELATION_WEIGHT * correlation,
        "log_determinant": compute_log_determinant_penalty(
            encoded.midpoints,
            jacobian_weight,
            PRIOR_WEIGHT,
            COVARIANCE_REGULARIZATION,
        ),
    }
