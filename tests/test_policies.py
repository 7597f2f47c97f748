"""The interfaces that a policy may have."""

import numpy as np
import pytest

from dynaae_np import Transitions
from dynaae_np.policies import discard_policy_state, make_flat_policy

STATE = (np.zeros((1, 8)), np.zeros((1, 8)))  # of an LSTM
ROW = np.arange(5.0)
DICT_NAMES = ["arm.q[0, 0]", "arm.q[0, 1]", "arm.q[1, 0]", "arm.q[1, 1]", "load"]
TUPLE_NAMES = ["part0[0]", "part0[1]", "part1[0]", "part1[1]", "part1[2]"]


def make_logs(names):
    return [Transitions([ROW], np.zeros((1, 2)), [ROW], names, ["left", "right"])]


@pytest.mark.parametrize(
    ("names", "policy"),
    [
        (None, lambda row: (row[2:4], STATE)),
        (None, lambda row: (row[2], row[3])),
        (DICT_NAMES, lambda row: row[2:4]),
        (DICT_NAMES, lambda arrays: arrays["arm.q"][1]),
        (DICT_NAMES, lambda tree: (tree["arm"]["q"][1], STATE)),
        (DICT_NAMES, lambda tree: ({"right": tree["load"] - 1, "left": 2}, STATE)),
        (TUPLE_NAMES, lambda parts: parts[1][:2]),
    ],
)
def test_each_interface_gives_the_flat_action(names, policy):
    assert make_flat_policy(policy, make_logs(names))(ROW + 0).tolist() == [2, 3]


def test_action_of_two_parts_is_not_taken_for_a_pair():
    action = (np.zeros(2), 1)
    assert discard_policy_state(action, 3) is action
    assert discard_policy_state((action, STATE), 3) is action


def test_error_gives_the_failure_of_each_form():
    with pytest.raises(ValueError, match=r"policy: .*an array, IndexError.*mapping, KeyError"):
        make_flat_policy(lambda arrays: arrays["leg"], make_logs(DICT_NAMES))
