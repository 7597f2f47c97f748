"""Keep each gain and offset unchanged, unless the data say otherwise.

Most of a real robot is as it is in the source. So an entry of a map has a spike-and-slab prior: it
is exactly its unchanged value with some probability, and anything otherwise. That probability is
estimated from the other entries of its kind, so it is low on a robot that is wholly scrambled.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from dynaae_np.types import EPSILON, Array

SLAB_DENSITY = 0.3  # a changed entry differs by about one standard deviation, or by a factor of e
DEGREES_OF_FREEDOM = 8  # of an estimate's error, whose own size is uncertain
TERM_PRIOR_ODDS = 100  # a further term was the best of many that were tried
TERM_TOLERANCE = 0.005  # in standard deviations; the model's own errors give terms of this size
EM_ITERATIONS = 5  # the fraction of unchanged entries converges quickly


class EntryKind(IntEnum):
    """Entries of one kind tend to change together, as when all angles are in degrees."""

    SENSOR_GAIN = auto()
    SENSOR_OFFSET = auto()
    ACTUATOR_GAIN = auto()
    ACTUATOR_OFFSET = auto()
    TERM = auto()

    @property
    def is_actuator(self) -> bool:
        """Whether entries of this kind belong to the map of the actions."""
        return self in (EntryKind.ACTUATOR_GAIN, EntryKind.ACTUATOR_OFFSET)


class Entries(NamedTuple):
    """The r entries of a map, each unchanged after a correction x if `jacobian @ x = distance`.

    Attributes:
        jacobian: Rows of at most unit length, shape (r, q).
        distances: Shape (r,).
        kinds: An `EntryKind` each, shape (r,).
        is_known: Whether the user gave the unchanged value, shape (r,).
    """

    jacobian: Array
    distances: Array
    kinds: Array
    is_known: Array


class Decision(NamedTuple):
    """The entries that stay unchanged, and the estimate of the others given that.

    Attributes:
        is_unchanged: Shape (r,).
        correction: The parameters x, shape (q,).
        covariance: Their remaining error, with the risk of a wrong decision, shape (q, q).
    """

    is_unchanged: Array
    correction: Array
    covariance: Array


def select_unchanged_entries(entries: Entries, covariance: Array, allowance: float) -> Decision:
    """Fix the likeliest unchanged entry, update the others, and repeat while one is likely.

    Args:
        entries: The entries, at the estimate.
        covariance: The estimate's, shape (q, q).
        allowance: The standard deviation by which other physics may have moved each parameter.
    """
    jacobian = entries.jacobian
    doubtful_covariance = covariance + allowance**2 * np.eye(len(covariance))
    tolerances = TERM_TOLERANCE * (entries.kinds == EntryKind.TERM)
    correction = np.zeros(len(covariance))
    transform = np.eye(len(covariance))  # from the estimate's error to that of the result
    risks = np.zeros(len(jacobian))
    is_unchanged = np.zeros(len(jacobian), bool)
    bayes_factors = np.ones(len(jacobian))
    while not is_unchanged.all():
        distances = entries.distances - jacobian @ correction
        cross_covariances = jacobian @ doubtful_covariance
        variances = np.vecdot(cross_covariances, jacobian).clip(0) + tolerances**2 + EPSILON
        densities = _compute_t_densities(distances, variances)
        bayes_factors = np.where(is_unchanged, bayes_factors, densities / SLAB_DENSITY)
        odds = np.where(entries.is_known, np.inf, _compute_odds(bayes_factors, entries.kinds))
        index = np.where(is_unchanged, -1, odds).argmax()
        if odds[index] < 1:
            break
        is_unchanged[index] = True
        risks[index] = distances[index] ** 2 / (1 + odds[index])
        gain = cross_covariances[index] / variances[index]  # as in a Kalman filter
        correction += gain * distances[index]
        doubtful_covariance -= np.outer(gain, cross_covariances[index])
        transform -= np.outer(gain, jacobian[index] @ transform)
    covariance = transform @ covariance @ transform.T + (jacobian.T * risks) @ jacobian
    return Decision(is_unchanged, correction, covariance)


def _compute_t_densities(distances: Array, variances: Array) -> Array:
    """Compute the density of Student's t at each distance, with the normal's constant."""
    kernels = (1 + distances**2 / variances / DEGREES_OF_FREEDOM) ** (-(DEGREES_OF_FREEDOM + 1) / 2)
    return kernels / np.sqrt(2 * np.pi * variances)


def _compute_odds(bayes_factors: Array, kinds: Array) -> Array:
    """Compute each entry's posterior odds of being unchanged, with a prior fitted to its kind."""
    entry_counts = np.bincount(kinds)[kinds]
    odds = bayes_factors
    for _ in range(EM_ITERATIONS):
        unchanged_counts = np.bincount(kinds, odds / (1 + odds))[kinds]
        prior_odds = (unchanged_counts + 0.5) / (entry_counts - unchanged_counts + 0.5)
        odds = bayes_factors * np.where(kinds == EntryKind.TERM, TERM_PRIOR_ODDS, prior_odds)
    return odds
