"""The dynamics network's primitives, against finite differences and SciPy."""

import numpy as np
import pytest
from autograd.test_util import check_grads
from scipy import stats

from dynaae_np.alignment.dynamics_network import (
    apply_smooth_relu,
    apply_soft_clip,
    compute_student_t_loss,
)


def test_smooth_relu_gradient_matches_finite_differences(rng):
    check_grads(apply_smooth_relu, modes=["rev"], order=1)(3 * rng.standard_normal((5, 4)))


def test_soft_clip_is_bounded_and_its_gradient_matches_finite_differences(rng):
    inputs = 10 * rng.standard_normal((5, 4))
    assert np.abs(apply_soft_clip(inputs, 2)).max() < 2
    check_grads(lambda values: apply_soft_clip(values, 2), modes=["rev"], order=1)(inputs)


@pytest.mark.parametrize("argnum", [0, 1, (0, 1)])
def test_student_t_loss_gradient_matches_finite_differences(rng, argnum):
    mean, log_variance, targets = rng.standard_normal((3, 5, 4))
    check = check_grads(compute_student_t_loss, argnum, modes=["rev"], order=1)
    check(mean, log_variance, targets, 4)


def test_student_t_loss_differs_from_scipy_by_a_constant(rng):
    differences = []
    for mean, log_variance, target in rng.standard_normal((4, 3, 5)):
        distribution = stats.multivariate_t(mean, np.diag(np.exp(log_variance)), df=4)
        loss = compute_student_t_loss(mean[None], log_variance[None], target[None], 4)
        differences.append(loss + 2 * distribution.logpdf(target))
    assert np.ptp(differences) < 1e-9
