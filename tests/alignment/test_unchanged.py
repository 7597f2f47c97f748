"""`select_unchanged_entries`: which gains and offsets keep exactly their unchanged value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dynaae_np.alignment.estimation.unchanged import Entries, EntryKind, select_unchanged_entries

STANDARD_ERROR = 0.01


def select_entries(distances, correlations=None, allowance=0, is_known=False):
    """Decide on sensor gains that are each one parameter, with a standard error of 0.01."""
    count = len(distances)
    kinds = np.full(count, EntryKind.SENSOR_GAIN)
    entries = Entries(np.eye(count), np.array(distances), kinds, np.full(count, is_known))
    correlations = np.eye(count) if correlations is None else np.array(correlations)
    return select_unchanged_entries(entries, STANDARD_ERROR**2 * correlations, allowance)


def test_only_an_entry_beyond_its_error_is_changed():
    decision = select_entries([0.01, -0.005, 0.5, 0])
    assert decision.is_unchanged.tolist() == [True, True, False, True]
    assert_allclose(decision.correction, [0.01, -0.005, 0, 0], atol=1e-4)
    errors = np.sqrt(np.diag(decision.covariance))
    assert errors[2] == pytest.approx(STANDARD_ERROR)
    assert errors[decision.is_unchanged].max() < STANDARD_ERROR / 2


def test_changed_entry_is_conditioned_on_an_unchanged_one():
    decision = select_entries([0.01, 0.5], correlations=[[1, 0.8], [0.8, 1]])
    assert decision.is_unchanged.tolist() == [True, False]
    assert decision.correction[1] == pytest.approx(0.8 * 0.01, rel=0.01)
    assert decision.covariance[1, 1] == pytest.approx((1 - 0.8**2) * STANDARD_ERROR**2, rel=0.01)


@pytest.mark.parametrize(("other_distance", "is_unchanged"), [(0, True), (1, False)])
def test_borderline_entry_follows_the_others_of_its_kind(other_distance, is_unchanged):
    decision = select_entries([4 * STANDARD_ERROR] + [other_distance] * 10)
    assert decision.is_unchanged[0] == is_unchanged


def test_allowance_for_other_physics_keeps_a_small_change_unchanged():
    assert not select_entries([0.1, 0, 0]).is_unchanged[0]
    assert select_entries([0.1, 0, 0], allowance=0.1).is_unchanged[0]


def test_known_entry_is_kept_against_the_data():
    decision = select_entries([0.5], is_known=True)
    assert decision.is_unchanged[0] and decision.correction[0] == pytest.approx(0.5, rel=0.01)
