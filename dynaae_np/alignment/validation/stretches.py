"""Misfits that hold in only some rows of a log, which a robust average over all rows ignores."""

import numpy as np

from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import EPSILON, Array

STRETCH_COUNT = 8  # a fault of the last quarter then fills a stretch
MIN_STRETCH_LENGTH = 100  # rows; the median of fewer is too noisy
MAX_STRETCH_ROWS = 400  # of each stretch, evenly spaced; enough for a median
SOUND_QUANTILE = 0.25  # of the stretches, so that most of a log may be faulty
MIN_RESIDUAL = 0.3  # in the model's standard deviations; a robot at rest leaves less
MIN_JUMP = 0.2  # of a sensor's range; smooth motion moves less in one step
MAX_JUMP_FRACTION = 0.05  # of the rows; a sensor that jumps more often is fast, and does not wrap


def compare_stretches(source: SourceModel, states: MidpointTransitions) -> tuple[float, float]:
    """Compare the residuals in each stretch of a time-ordered log with those in its sound ones.

    Returns:
        The greatest ratio of any state's median residuals, and the fraction of the log that
        precedes its stretch.
    """
    count = min(STRETCH_COUNT, max(len(states) // MIN_STRETCH_LENGTH, 1))
    inverse_scale = np.linalg.inv(source.dynamics.residual_scale)
    medians = []
    for rows in np.array_split(np.arange(len(states)), count):
        stretch = states.select_rows(rows[:: 1 + len(rows) // MAX_STRETCH_ROWS])
        expected, variances = source.dynamics.predict_delta(stretch.midpoints, stretch.actions)
        residuals = (stretch.deltas - expected) @ inverse_scale / np.sqrt(variances)
        medians.append(np.median(np.abs(residuals), axis=0))
    sound_levels = np.maximum(np.quantile(medians, SOUND_QUANTILE, axis=0), MIN_RESIDUAL)
    ratios = np.max(medians / sound_levels, axis=1)
    return float(ratios.max()), float(ratios.argmax() / count)


def measure_jumps(log: MidpointTransitions) -> Array:
    """Return each sensor's largest rare jump, as a fraction of its range, shape (p,).

    A wrap-around moves one sensor, whereas a reset that was logged as a step moves several.
    """
    sizes = np.abs(log.deltas) / (np.ptp(log.next_observations, axis=0) + EPSILON)
    is_jump = sizes > MIN_JUMP
    is_rare = is_jump.mean(axis=0) < MAX_JUMP_FRACTION
    is_single = np.sum(is_jump & is_rare, axis=1, keepdims=True) == 1
    return np.max(sizes * is_single, axis=0).clip(max=1) * is_rare
