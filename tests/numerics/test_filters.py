"""Causal filters, against plain loops."""

import numpy as np
import pytest

from dynaae_np.numerics.filters import apply_low_pass, count_previous_rows, delay_rows

IS_FIRST = np.array([1, 0, 0, 1, 1, 0], bool)


@pytest.mark.parametrize("memory", [0.0, 0.5, 0.999, np.array([0, 0.3, 0.93])])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_low_pass_filter_follows_its_recursion(rng, memory, dtype):
    values = rng.standard_normal((300, 3)).astype(dtype)
    is_first = np.isin(np.arange(300), [0, 1, 40, 299])
    expected = values.copy()
    for index in np.flatnonzero(~is_first):
        expected[index] = memory * expected[index - 1] + (1 - memory) * values[index]
    actual = apply_low_pass(values, memory, is_first)
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_rows_are_counted_from_the_start_of_their_episode():
    assert count_previous_rows(IS_FIRST).tolist() == [0, 1, 2, 0, 0, 1]


@pytest.mark.parametrize(
    ("lag", "expected"),
    [(0, [1, 2, 3, 4, 5, 6]), (1, [0, 1, 2, 0, 0, 5]), (2, [0, 0, 1, 0, 0, 0]), (7, [0] * 6)],
)
def test_delayed_rows_do_not_cross_episodes(lag, expected):
    assert delay_rows(np.arange(1.0, 7)[:, None], lag, IS_FIRST).ravel().tolist() == expected
