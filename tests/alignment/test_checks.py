"""The four checks, the verdict that follows from them, and the diagnoses that explain it."""

from dataclasses import replace

import numpy as np
import pytest

from dynaae_np.alignment.settings import Thresholds
from dynaae_np.alignment.validation.checks import run_checks
from dynaae_np.alignment.validation.diagnoses import DiagnosisDetails, list_diagnoses
from dynaae_np.alignment.validation.metrics import ValidationMetrics

LIMITS = Thresholds()
PASSING = ValidationMetrics(500, ambiguity=0.0, policy_error=0.01, residual_ratio=0.5)
KEPT_RETURN = {"estimated_return": 0.97, "estimated_return_low": 0.93}


def check_metrics(**changes):
    return run_checks(replace(PASSING, **changes), LIMITS)


def diagnose_metrics(details=None, **changes):
    metrics = replace(PASSING, **changes)
    return list_diagnoses(check_metrics(**changes), metrics, details or DiagnosisDetails(), LIMITS)


def test_passing_metrics_are_aligned_without_a_diagnosis():
    assert check_metrics().is_aligned and diagnose_metrics() == []
    assert PASSING.to_measures() == {
        "validation_row_count": 500,
        "residual_ratio": 0.5,
        "ambiguity": 0.0,
        "policy_error": 0.01,
    }


@pytest.mark.parametrize(
    ("check_name", "measure", "value", "code"),
    [
        ("fit", "validation_row_count", 39, "insufficient_data"),
        ("fit", "residual_ratio", np.nan, "dynamics_mismatch"),
        ("fit", "matching_score", 0.2, "dynamics_mismatch"),
        ("fit", "stretch_ratio", 10, "dynamics_mismatch"),
        ("fit", "jump_size", 1, "sensor_fault"),
        ("fit", "clock_speed_error", 0.5, "sensor_fault"),
        ("uniqueness", "ambiguity", 1.1, "ambiguous"),
        ("uniqueness", "unmatched_sensor_count", 1, "insufficient_coverage"),
        ("precision", "policy_error", np.inf, "imprecise"),
        ("precision", "estimator_error", 1, "imprecise"),
        ("precision", "policy_disagreement", 0.3, "imprecise"),
        ("precision", "tail_growth", 0.2, "insufficient_coverage"),
        ("kept_return", "estimated_return", 0.6, "behavior_mismatch"),
        ("kept_return", "estimated_return_low", 0.2, "insufficient_data"),
        ("kept_return", "termination_ratio", 3, "behavior_mismatch"),
    ],
)
def test_measure_beyond_its_limit_fails_only_its_own_check(check_name, measure, value, code):
    changes = {measure: value, "stretch_start": 0.5}
    checks = check_metrics(**changes)
    failed = {name: each.measure for name, each in checks._asdict().items() if not each.has_passed}
    assert failed == {check_name: measure}
    assert not checks.is_aligned and checks.score < 0.5
    (diagnosis,) = diagnose_metrics(**changes)
    assert diagnosis["code"] == code and diagnosis["message"].startswith(f"{measure}=")


def test_score_is_one_half_at_a_threshold():
    checks = check_metrics(policy_error=LIMITS.max_policy_error)
    assert checks.is_aligned and checks.score == 0.5


def test_kept_return_overrules_fit_and_precision_but_not_uniqueness():
    assert check_metrics(residual_ratio=50, policy_error=1, **KEPT_RETURN).is_aligned
    assert not check_metrics(ambiguity=2, **KEPT_RETURN).is_aligned


def test_similar_behavior_does_not_overrule_a_misfit():
    assert not check_metrics(residual_ratio=50, behavior_divergence=0.0).is_aligned


def test_other_physics_are_a_remark():
    assert check_metrics(discrepancy=1.0).is_aligned
    assert [each["code"] for each in diagnose_metrics(discrepancy=1.0)] == ["dynamics_mismatch"]


def test_all_causes_are_listed_without_the_misfit_that_they_explain():
    details = DiagnosisDetails(other_actuator="hip", broken_sensor="gyro")
    diagnoses = diagnose_metrics(details, residual_ratio=50, policy_error=1, action_delay=2)
    assert [(each["code"], each["column"]) for each in diagnoses] == [
        ("action_delay", None),
        ("sensor_fault", "gyro"),
        ("action_mismatch", "hip"),
    ]


@pytest.mark.parametrize(
    ("high", "measure"), [(0.7, "estimated_return"), (0.95, "estimated_return_low")]
)
def test_more_episodes_are_advised_only_if_the_interval_reaches_the_limit(high, measure):
    metrics = ValidationMetrics(
        1000, estimated_return=0.66, estimated_return_low=0.37, estimated_return_high=high
    )
    check = run_checks(metrics, Thresholds()).kept_return
    assert not check.has_passed and check.measure == measure
