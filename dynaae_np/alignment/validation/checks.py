"""The four checks of a map, and the verdict that follows from them.

Each check compares what was measured with its limits, and keeps the measure that is worst. Where
the return was estimated, it decides together with uniqueness. Otherwise all of them do.
"""

from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.settings import Thresholds
from dynaae_np.alignment.validation.metrics import ValidationMetrics
from dynaae_np.types import EPSILON

SCORE_EXPONENT = 4  # the score is above 0.9 at half of a limit, and below 0.1 at twice it


class Check(NamedTuple):
    """The worst measure of one check.

    Attributes:
        ratio: How far it is from ideal, where 1 is its limit. NaN counts as far beyond.
        measure: Its field in `ValidationMetrics`, or an empty string if nothing was measured.
        limit: Its limit.
    """

    ratio: float
    measure: str
    limit: float

    @property
    def has_passed(self) -> bool:
        """Whether the measure is within its limit."""
        return self.ratio <= 1


class Checks(NamedTuple):
    """The results of the four checks."""

    fit: Check
    uniqueness: Check
    precision: Check
    kept_return: Check

    @property
    def deciding(self) -> tuple[Check, ...]:
        """The checks that decide. A policy that keeps its return is not refused for a misfit."""
        is_measured = self.kept_return.measure.startswith("estimated_return")
        return (self.uniqueness, self.kept_return) if is_measured else tuple(self)

    @property
    def is_aligned(self) -> bool:
        """Whether every deciding check has passed."""
        return all(check.has_passed for check in self.deciding)

    @property
    def score(self) -> float:
        """`1 / (1 + u^4)`, for the greatest ratio u of a deciding check."""
        return 1 / (1 + max(check.ratio for check in self.deciding) ** SCORE_EXPONENT)


def run_checks(metrics: ValidationMetrics, limits: Thresholds) -> Checks:
    """Run all four checks."""
    checks = (check_fit, check_uniqueness, check_precision, check_return)
    return Checks(*(check(metrics, limits) for check in checks))


def check_fit(metrics: ValidationMetrics, limits: Thresholds) -> Check:
    """Check that held-out rows are explained about as well as the source's, in every stretch."""
    row_count = metrics.validation_row_count
    if row_count < limits.min_validation_rows:  # fewer pass or fail by chance
        ratio = limits.min_validation_rows / max(row_count, 1)
        return Check(ratio, "validation_row_count", limits.min_validation_rows)
    return _find_worst_measure(
        metrics,
        matching_score=(1, limits.min_matching_score),
        residual_ratio=(0, limits.max_residual_ratio),
        discrepancy_ratio=(0, 1),
        stretch_ratio=(0, limits.max_stretch_ratio),
        jump_size=(0, limits.max_jump_size),
        clock_speed_error=(0, limits.max_clock_speed_error),
        known_column_error=(0, limits.max_known_column_error),
        frame_error_ratio=(0, limits.max_frame_error_ratio),
        difference_gain_error=(0, limits.max_difference_gain_error),
        implied_action_bias=(0, limits.max_implied_action_bias),
    )


def check_uniqueness(metrics: ValidationMetrics, limits: Thresholds) -> Check:
    """Check that no other map fits as well and acts differently."""
    return _find_worst_measure(
        metrics,
        ambiguity=(0, 1),
        unmatched_sensor_count=(0, 1 / 2),
        initial_state_offset=(0, limits.max_initial_state_offset),
        implied_action_noise=(0, limits.max_implied_action_noise),
    )


def check_precision(metrics: ValidationMetrics, limits: Thresholds) -> Check:
    """Check the map's error where the policy goes, in the policy's actions."""
    return _find_worst_measure(
        metrics,
        policy_bias=(0, limits.max_policy_bias),
        policy_error=(0, limits.max_policy_error),
        estimator_error=(0, limits.max_estimator_error),
        policy_disagreement=(0, limits.max_policy_disagreement),
        tail_growth=(0, limits.max_tail_growth),
        coverage_error_ratio=(0, limits.max_frame_error_ratio),
    )


def check_return(metrics: ValidationMetrics, limits: Thresholds) -> Check:
    """Check the estimated return, or without the source's rewards the policy's behavior."""
    high = metrics.estimated_return_high
    if high is not None and high < limits.min_return:  # no longer run would pass
        return _find_worst_measure(metrics, estimated_return=(1, limits.min_return))
    return _find_worst_measure(
        metrics,
        estimated_return=(1, limits.min_return),
        estimated_return_low=(1, limits.min_return_bound),
        behavior_divergence=(0, limits.max_behavior_divergence),
        termination_ratio=(0, limits.max_termination_ratio),
    )


def _find_worst_measure(metrics: ValidationMetrics, **ranges: tuple[float, float]) -> Check:
    """Compare each measure that applies with its ideal value and its limit."""
    checks = [
        Check(float(np.fmin((value - ideal) / (limit - ideal), 1 / EPSILON).clip(0)), name, limit)
        for name, (ideal, limit) in ranges.items()
        if (value := getattr(metrics, name)) is not None
    ]
    return max(checks, default=Check(0, "", 0))
