"""A delay, a missing sensor and a filter, from `align` to a controller that undoes them."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dynaae_np as dynaae
from arm_environments import (
    DelayedActions,
    FilteredSensors,
    example,
    get_source_logs,
    measure_kept_return,
    select_sensors,
)
from dynaae_np import cli, gym
from synthetic_systems import get_codes

DELAY = 2
MEMORIES = [0, 0, 0, 0.7, 0, 0]
MEASURED_COLUMNS = [0, 1, 2, 3, 4]  # without the third joint's velocity


def make_faulty_env(delay=DELAY):
    env = FilteredSensors(DelayedActions(example.make_source_env(), delay), MEMORIES)
    return select_sensors(env, MEASURED_COLUMNS)


@pytest.fixture(scope="module")
def target_log():
    return gym.collect(make_faulty_env(), 2000, seed=102)


@pytest.fixture(scope="module")
def translator(target_log):
    return dynaae.align(get_source_logs(), target_log)


def test_report_names_all_three_faults_and_no_other(translator):
    report = translator.report
    assert report.delay == DELAY and report.diagnoses == []
    assert [row["status"] for row in report.sensors] == ["unchanged"] * 5 + ["estimated"]
    assert_allclose([row["filter_memory"] for row in report.sensors], MEMORIES, rtol=0.1)
    assert "0 of 6 sensors changed; 1 missing; 1 filtered; a delay of 2 steps" in report.verdict


def test_controller_keeps_the_return_that_the_faults_cost(translator):
    def run_untranslated(readings):
        return example.hold_pose(np.r_[readings, 0])

    assert measure_kept_return(make_faulty_env(), run_untranslated) < 0.8
    controller = translator.make_controller(example.hold_pose)
    assert measure_kept_return(make_faulty_env(), controller) > 0.9


def test_direct_call_raises_value_error(translator, target_log):
    assert translator.is_stateful
    with pytest.raises(ValueError, match="make_controller"):
        translator(target_log.observations[0])


def test_validate_accepts_the_same_faults_but_not_a_longer_delay(translator):
    report = translator.validate(get_source_logs(), gym.collect(make_faulty_env(), 1500, seed=103))
    assert report.aligned and report.diagnoses == [] and report.delay == DELAY

    slower_log = gym.collect(make_faulty_env(DELAY + 1), 1500, seed=103)
    report = translator.validate(get_source_logs(), slower_log)
    assert not report.aligned and get_codes(report) == ["action_delay"]
    assert report.delay == DELAY + 1


def test_align_command_saves_the_same_controller(translator, target_log, tmp_path, capsys):
    paths = [str(tmp_path / f"{name}.npz") for name in ("random", "policy", "target")]
    for log, path in zip([*get_source_logs(), target_log], paths, strict=True):
        log.save(path)
    assert cli.main(["align", *paths, "-o", str(tmp_path / "t.npz")]) == 0
    assert str(translator.report) in capsys.readouterr().out
    expected_files = {"t.npz", "t.sensors.png", "t.signals.png"}
    assert {path.name for path in tmp_path.glob("t.*")} == expected_files

    loaded = dynaae.Translator.load(tmp_path / "t.npz")
    assert loaded.report == translator.report
    actual, expected = (
        gym.collect(make_faulty_env(), 100, each.make_controller(example.hold_pose)).actions
        for each in (loaded, translator)
    )
    assert_array_equal(actual, expected)


def test_walking_example_survives_a_delay_and_a_missing_velocity(capsys):
    walker = runpy.run_path(str(Path(__file__).parent.parent / "examples/walking_robot.py"))
    walker["main"](source_steps=4000, target_steps=2000)
    lines = capsys.readouterr().out.splitlines()[-3:]
    source, untranslated, translated = (float(line.split()[-1]) for line in lines)
    assert untranslated < 0.5 * source and translated > 0.9 * source
