"""How much two versions of the same source features differ, with or without the user's policy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dynaae_np.alignment.validation.metrics import (
    compute_action_disagreement,
    compute_image_error,
    compute_sensor_error,
)
from dynaae_np.policies import Policy
from dynaae_np.translation.domains import EncodedDomain
from dynaae_np.types import EPSILON, Array

MAX_POLICY_STATES = 500  # a user's policy is called once for each, and may be slow
POLICY_ERROR_GAIN = 1.8  # without a policy: how much a walker's amplifies an error


def make_distance_function(
    source: EncodedDomain, policy: Policy | None, dtype: np.dtype
) -> Callable[[Array, Array], float]:
    """Make the `distance_function` of an `AlignmentProblem`.

    Args:
        source: The source's features.
        policy: From `make_flat_policy`. If given, the distance is in its actions, and otherwise
            in the observations.
        dtype: The dtype of the observations that the policy takes.
    """
    if policy is not None:
        return partial(_compute_policy_distance, source, policy, dtype)
    variances = np.vstack([dataset.observations for dataset in source.datasets]).var(axis=0)
    if source.is_vector:
        return partial(compute_sensor_error, variances=variances, gain=POLICY_ERROR_GAIN)
    return partial(compute_image_error, variances=variances)


def _compute_policy_distance(
    source: EncodedDomain,
    policy: Policy,
    dtype: np.dtype,
    features: Array,
    estimates: Array,
) -> float:
    """Compare the policy's actions on two arrays (n, p), beyond its own randomness."""
    actions, repeated_actions, other_actions = (
        query_policy(
            source, policy, dtype, source.scaler.inverse_transform(rows[:MAX_POLICY_STATES])
        )
        for rows in (features, features, estimates)
    )
    randomness = compute_action_disagreement(actions, repeated_actions)
    disagreement = compute_action_disagreement(actions, other_actions)
    return max(disagreement - randomness, 0) / max(1 - randomness, EPSILON)


def query_policy(
    source: EncodedDomain, policy: Policy, dtype: np.dtype, observations: Array
) -> Array:
    """Return the policy's encoded actions, shape (n, k), on `observations` cast to `dtype`."""
    if dtype.kind in "iu":
        observations = np.rint(observations).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    try:
        actions = [policy(observation) for observation in observations.astype(dtype)]
        return source.action_encoder.encode(np.array(actions))
    except ValueError as error:
        raise ValueError(f"policy: {error}") from error
