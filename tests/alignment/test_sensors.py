"""What logs show before any map is fitted: the columns' roles, the delay, filters and noise."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dynaae_np.alignment.episodes import order_by_episode
from dynaae_np.alignment.sensors.delay import estimate_delay, shift_actions
from dynaae_np.alignment.sensors.roles import find_column_roles
from dynaae_np.alignment.sensors.spectra import estimate_filters_and_noise
from dynaae_np.alignment.sensors.wiring import Wiring, WiringSearch
from synthetic_systems import (
    ArmPhysics,
    observe_linear_mixture,
    observe_state,
    simulate_arm,
    transform_episodes,
)

STATE_SIZE = 4
FRAME_COUNT = 3


def order_log(log):
    return order_by_episode(log)


def find_roles(log):
    return find_column_roles([order_log(log)], has_continuous_actions=True)


def test_rows_before_a_delayed_action_keep_their_readings_and_are_marked():
    log = order_log(simulate_arm(0, row_count=1000))
    shifted = shift_actions(log, 2)
    assert shifted.is_initial.sum() == log.is_initial.sum() == 20

    known = shifted.select_rows(shifted.is_action_known)
    episodes = log.actions.reshape(20, -1, 2)
    assert_allclose(known.actions, episodes[:, :-2].reshape(-1, 2))


@pytest.mark.parametrize(("is_replaced", "expected"), [(False, []), (True, [2])])
def test_other_response_contradicts_only_a_sensor_that_lost_its_coupling(is_replaced, expected):
    def observe(inputs):
        readings = inputs.state.copy()
        if is_replaced:
            readings[:, 2] = inputs.state[:, 3] + np.sin(inputs.state[:, 1])
        return readings

    # A reversed motor stands for any physics that change the first joint's responses.
    physics = ArmPhysics(motor_strength=np.array([3 if is_replaced else -3, 3]))
    logs = map(order_log, (simulate_arm(0), simulate_arm(1, observe, physics=physics)))
    search = WiringSearch(None, *logs, np.arange(STATE_SIZE), np.arange(STATE_SIZE))
    wiring = Wiring(np.r_[:STATE_SIZE, :2], np.ones(STATE_SIZE + 2))
    assert search.find_contradicted_sensors(wiring).tolist() == expected


def test_last_action_is_a_copy_with_its_gain_and_offset():
    roles = find_roles(simulate_arm(0, lambda x: np.c_[x.state, 0.25 * x.previous_action + 1]))
    assert roles.physical.tolist() == [0, 1, 2, 3] and list(roles.copies) == [4, 5]
    # In a row, the two actions follow the six columns.
    assert_allclose(list(roles.copies.values()), [(6, 1, 0.25, 1), (7, 1, 0.25, 1)], atol=1e-6)


@pytest.mark.parametrize("padding", ["edge", "constant"], ids=["repeated", "zero-padded"])
@pytest.mark.parametrize("frame_axis", [1, 2], ids=["by frame", "by sensor"])
def test_past_frames_are_copies_of_the_latest(frame_axis, padding):
    def stack_frames(states):
        padded = np.pad(states, [(FRAME_COUNT - 1, 0), (0, 0)], padding)
        frames = [padded[start : start + len(states)] for start in range(FRAME_COUNT)]
        return np.stack(frames, frame_axis).reshape(len(states), -1)

    columns = np.arange(FRAME_COUNT * STATE_SIZE)
    if frame_axis == 1:
        *past_frames, latest = columns.reshape(FRAME_COUNT, STATE_SIZE).tolist()
    else:
        *past_frames, latest = columns.reshape(STATE_SIZE, FRAME_COUNT).T.tolist()
    roles = find_roles(transform_episodes(simulate_arm(0), stack_frames))
    assert roles.physical.tolist() == latest
    assert {column: copy[:2] for column, copy in roles.copies.items()} == {
        column: (origin, lag)
        for lag, frame in enumerate(reversed(past_frames), start=1)
        for column, origin in zip(frame, latest, strict=True)
    }


def test_commands_clocks_and_noise_are_exogenous_but_a_contact_switch_is_not():
    def observe(inputs):
        angles = inputs.state[:, :2]
        commands = np.where(inputs.time_step < 20, inputs.state[:, 4], inputs.state[:, 5])
        clock = np.sin(0.4 * inputs.time_step)
        noise = inputs.rng.standard_normal(len(angles))
        return np.c_[inputs.state[:, :4], angles[:, 0] > 0, commands, clock, noise]

    roles = find_roles(simulate_arm(0, observe, has_goal=True))
    assert roles.physical.tolist() == [0, 1, 2, 3, 4]
    assert roles.exogenous.tolist() == [5, 6, 7] and roles.copies == {}


@pytest.mark.parametrize(("source_delay", "target_delay"), [(0, 0), (0, 1), (0, 4), (2, 1)])
def test_delay_is_relative_to_the_sources_and_needs_no_map(source_delay, target_delay):
    source = simulate_arm(0, observe_state, physics=ArmPhysics(action_delay=source_delay))
    target = simulate_arm(1, observe_linear_mixture, physics=ArmPhysics(action_delay=target_delay))
    assert estimate_delay(order_log(source), order_log(target)) == target_delay - source_delay


def test_filter_and_noise_are_found_only_in_their_own_sensors(rng):
    def degrade_sensors(states):
        readings = states.copy()
        for step in range(1, len(readings)):
            readings[step, 2] = 0.6 * readings[step - 1, 2] + 0.4 * states[step, 2]
        readings[:, 0] += rng.normal(0, 0.05, len(readings))
        return readings

    target = order_log(transform_episodes(simulate_arm(1), degrade_sensors))
    rescaled = replace(target, midpoints=7 * target.midpoints, deltas=7 * target.deltas)
    memories, noise = estimate_filters_and_noise(order_log(simulate_arm(0)), rescaled)
    assert_allclose(memories, [0, 0, 0.6, 0], rtol=0.1)
    assert_allclose(noise, [0.05, 0, 0, 0], rtol=0.2)
