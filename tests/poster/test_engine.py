"""The plain layer and optimiser against independent oracles, and the fast forms against those."""

import numpy as np
import pytest
from autograd import grad
from autograd.misc.optimizers import adam as run_autograd_adam
from autograd.test_util import check_grads
from scipy.special import log_expit, log_softmax

from dynaae_np.poster.engine import forward, init_mlp, losses, minimize_adam
from dynaae_np.poster.engine.fast import (
    Adam,
    apply_dense_layer,
    flatten_parameters,
    unflatten_parameters,
)
from dynaae_np.poster.engine.layers import apply_plain_dense_layer
from dynaae_np.poster.engine.optimizers import compute_adam_step, compute_learning_rate
from dynaae_np.poster.engine.training import downsample_loss_history


@pytest.mark.parametrize("activate", [True, False])
@pytest.mark.parametrize("argnums", [(0,), (1,), (2,), (1, 2), (0, 1, 2)])
def test_fused_dense_layer_equals_plain_layer_in_value_and_gradient(rng, argnums, activate):
    arguments = [rng.standard_normal(shape) for shape in ((5, 4), (4, 3), (3,))]
    output_weights = rng.standard_normal((5, 3))

    def compute_gradients(layer):
        def compute_loss(*arrays):
            return (layer(*arrays, activate) * output_weights).sum()

        return grad(compute_loss, argnums)(*arguments)

    np.testing.assert_array_equal(
        apply_dense_layer(*arguments, activate), apply_plain_dense_layer(*arguments, activate)
    )
    expected_gradients = compute_gradients(apply_plain_dense_layer)
    for actual, expected in zip(
        compute_gradients(apply_dense_layer), expected_gradients, strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_forward_activates_every_layer_but_the_last():
    network = [(np.array([[1.0]]), np.array([-1.0])), (np.array([[2.0]]), np.array([-3.0]))]
    np.testing.assert_allclose(forward(network, np.array([[2.0], [-1.0]])), [[-1], [-3.2]])


def test_init_mlp_draws_float32_weights_of_variance_one_over_input_size(rng):
    (weights, bias), (output_weights, _) = init_mlp([200, 50, 100], rng)
    assert weights.dtype == bias.dtype == np.float32
    assert weights.var() == pytest.approx(1 / 200, rel=0.1)
    assert output_weights.var() == pytest.approx(1 / 50, rel=0.1)
    assert not bias.any()


def test_unflatten_parameters_inverts_flatten_and_is_differentiable(rng):
    networks = {"first": init_mlp([3, 4, 2], rng), "second": init_mlp([2, 1], rng)}
    vector = flatten_parameters(networks).astype(float)
    np.testing.assert_equal(unflatten_parameters(vector, networks), networks)
    inputs = rng.standard_normal((5, 3))

    def compute_loss(vector):
        views = unflatten_parameters(vector, networks)
        return forward(views["second"], forward(views["first"], inputs)).sum()

    check_grads(compute_loss, modes=["rev"], order=1)(vector)


def test_losses_match_reference_values_without_overflow(rng):
    logits = 1000 * rng.standard_normal((6, 3))
    labels = rng.integers(3, size=6)
    expected = -log_softmax(logits, axis=1)[np.arange(6), labels].mean()
    assert losses.compute_cross_entropy(logits, np.eye(3)[labels]) == pytest.approx(expected)
    assert losses.compute_logistic_loss(logits) == pytest.approx(-log_expit(logits).mean())

    divergence = losses.compute_kl_to_standard_normal(np.array([[2.0]]), np.log([[3]]))
    assert divergence == pytest.approx(6 - np.log(3))
    assert losses.compute_mse(np.array([1.0, -3]), np.zeros(2)) == 5
    assert losses.compute_mae(np.array([1.0, -3]), np.zeros(2)) == 2


def test_adam_step_matches_autograds_adam(rng):
    gradients = rng.standard_normal((20, 4))
    theta = np.ones(4)
    expected = run_autograd_adam(
        lambda _, step: gradients[step], theta, num_iters=20, step_size=0.1, b1=0.5, b2=0.99
    )
    m = v = np.zeros(4)
    for t, g in enumerate(gradients, start=1):
        theta, m, v = compute_adam_step(theta, g, m, v, t, alpha=0.1, beta1=0.5, beta2=0.99)
    np.testing.assert_allclose(theta, expected, rtol=1e-12)


@pytest.mark.parametrize(("beta1", "beta2"), [(0.9, 0.99), (0.5, 0.999), (0, 0.9)])
def test_in_place_adam_equals_adam_step(rng, beta1, beta2):
    networks = {"network": [(np.ones((1, 2)), np.ones(2))]}
    optimizer = Adam(networks, beta1, beta2)
    theta = np.ones(4)
    m = v = np.zeros(4)
    for t in range(1, 50):
        g = rng.standard_normal(4) * [1, 1e3, 1e-8, 0]  # epsilon matters in the last two
        theta, m, v = compute_adam_step(theta, g, m, v, t, 0.1 / t, beta1, beta2)
        optimizer.apply_gradient(g, 0.1 / t)
    np.testing.assert_allclose(flatten_parameters(optimizer.networks), theta, rtol=1e-10)
    np.testing.assert_array_equal(flatten_parameters(networks), np.ones(4))


def test_learning_rate_warms_up_then_holds_then_decays():
    rates = [compute_learning_rate(step, 1000, 2.0, 0.5) for step in (0, 49, 99, 500, 750, 999)]
    assert rates == pytest.approx([0.02, 1, 2, 2, 1, 0.004])


def test_minimize_adam_minimizes_the_sum_of_the_terms():
    def compute_loss_terms(networks, step):
        ((weights, _),) = networks["network"]
        return {"first": ((weights - 1) ** 2).sum(), "second": ((weights - 3) ** 2).sum()}

    optimizer = Adam({"network": [(np.zeros((1, 1)), np.zeros(1))]})
    networks, history = minimize_adam(optimizer, compute_loss_terms, "", 300, 0.1)
    assert networks["network"][0][0].item() == pytest.approx(2, abs=1e-3)
    assert history["second"][0] == 9
    assert len(history["first"]) == 300


def test_minimize_adam_names_the_term_and_step_that_overflow():
    def compute_loss_terms(networks, step):
        return {"diverging": (networks["network"][0][0] * np.float32(1e30) ** step).sum()}

    optimizer = Adam({"network": [(np.ones((1, 1), np.float32), np.ones(1, np.float32))]})
    with pytest.raises(FloatingPointError, match="diverging loss is not finite.*step 2.*from 0.1"):
        minimize_adam(optimizer, compute_loss_terms, "", 3, 0.1)


def test_loss_curves_are_block_means():
    curves = downsample_loss_history("source", {"long": list(range(400)), "short": [3.0, 1.0]})
    assert curves == {"source/long": list(np.arange(0.5, 400, 2)), "source/short": [3.0, 1.0]}
