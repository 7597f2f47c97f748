"""A translated policy's states and terminations, against the same policy's in the source."""

import numpy as np

from dynaae_np.alignment.episodes import select_initial_rows
from dynaae_np.alignment.maps.fitting import SIGNIFICANCE_LEVEL
from dynaae_np.alignment.prediction_error import compute_divergence
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import Array

TERMINATION_SIGNIFICANCE_LEVEL = 2  # in standard deviations of each count


def compute_behavior_divergence(source: MidpointTransitions, target: MidpointTransitions) -> float:
    """Compute the Gaussian KL divergence of [state, action] beyond chance, in nats a dimension.

    Args:
        source: The policy's transitions in the source, in time order.
        target: The translated policy's transitions, as the source's features.

    Returns:
        The target's divergence from the source, minus the largest of equally long blocks of the
        source, each from the remaining rows. It is at least 0.
    """
    block_count = max(len(source) // len(target), 2)
    block_indices = np.arange(len(source)) * block_count // len(source)
    chance_level = max(
        compute_divergence(source.select_rows(~is_in_block), source.select_rows(is_in_block))
        for is_in_block in block_indices == np.arange(block_count)[:, None]
    )
    excess = compute_divergence(source, target) - chance_level
    return max(excess, 0) / (source.dimension + source.actions.shape[1])


def compute_initial_state_offset(
    sources: list[MidpointTransitions], target: MidpointTransitions
) -> float | None:
    """Compare where episodes start, which is the one thing that no policy regulates.

    A linear map can rotate a walker's heading. The dynamics do not change, and the translated
    policy seems to move as in the source while it walks off sideways.

    Args:
        sources: The source's datasets, as standardized features.
        target: A translated log, as the same features.

    Returns:
        The largest difference of a feature's mean over first observations beyond chance, from the
        nearest source dataset. None if `select_initial_rows` finds none in either domain.
    """
    target_rows = select_initial_rows(target)
    if target_rows is None:
        return None
    actual = target_rows.observations
    offsets = []
    for source in sources:
        if source_rows := select_initial_rows(source):
            expected = source_rows.observations
            variances = actual.var(axis=0) / len(actual) + expected.var(axis=0) / len(expected)
            chance_levels = SIGNIFICANCE_LEVEL * np.sqrt(variances)
            differences = np.abs(actual.mean(axis=0) - expected.mean(axis=0))
            offsets.append(float(np.max(differences - chance_levels, initial=0)))
    return min(offsets, default=None)


def compute_termination_ratio(
    source_flags: Array | None, target_flags: Array | None
) -> float | None:
    """Compute the least ratio between two rates of termination that chance leaves plausible.

    Either may be the higher: a walker terminates when it falls, and a car when it arrives. The
    square root of a Poisson count has a standard deviation of 1/2.

    Args:
        source_flags: Whether each step in the source terminated its episode, if its log says so.
        target_flags: The same for the target.

    Returns:
        The ratio, or None if a log has no flags.
    """
    if source_flags is None or target_flags is None:
        return None
    roots = np.sqrt([source_flags.sum(), target_flags.sum()])
    step_counts = np.array([len(source_flags), len(target_flags)])
    allowance = TERMINATION_SIGNIFICANCE_LEVEL / 2
    lowest_rates = np.maximum(roots - allowance, 0) ** 2 / step_counts
    highest_rates = (roots + allowance) ** 2 / step_counts
    return float(np.max(lowest_rates / highest_rates[::-1]))
