"""A delay, a missing sensor and a filter, from the `align` command to a loaded controller."""

import logging
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformObservation
from numpy.testing import assert_allclose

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
def output_directory(target_log, tmp_path_factory):
    """Holds the files that the `align` command writes for `target_log`."""
    input_directory = tmp_path_factory.mktemp("logs")
    paths = [str(input_directory / f"{name}.npz") for name in ("random", "policy", "target")]
    for log, path in zip([*get_source_logs(), target_log], paths, strict=True):
        log.save(path)
    directory = tmp_path_factory.mktemp("output")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(logging.getLogger("dynaae_np"), "handlers", [])
        assert cli.main(["align", *paths, "-o", str(directory / "t.npz")]) == 0
    return directory


@pytest.fixture(scope="module")
def translator(output_directory):
    return dynaae.Translator.load(output_directory / "t.npz")


def test_report_names_all_three_faults(translator):
    report = translator.report
    assert report.aligned and report.delay == DELAY
    assert [row["name"] for row in report.sensors if row["status"] == "estimated"] == ["old[5]"]
    assert_allclose([row["filter_memory"] for row in report.sensors], MEMORIES, rtol=0.1)
    assert "0 of 6 sensors changed; 1 missing; 1 filtered; a delay of 2 steps" in report.verdict


def test_compensated_faults_are_not_diagnosed_as_other_physics(translator):
    assert translator.report.diagnoses == []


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


@pytest.mark.slow
def test_validate_accepts_the_same_faults_but_not_a_longer_delay(translator):
    report = translator.validate(get_source_logs(), gym.collect(make_faulty_env(), 1500, seed=103))
    assert report.aligned and report.delay == DELAY

    slower_log = gym.collect(make_faulty_env(DELAY + 1), 1500, seed=103)
    report = translator.validate(get_source_logs(), slower_log)
    assert not report.aligned and get_codes(report)[0] == "action_delay"
    assert report.delay == DELAY + 1


def test_align_command_writes_the_translator_and_its_figures(output_directory):
    expected = {"t.npz", "t.sensors.png", "t.signals.png"}
    assert {path.name for path in output_directory.iterdir()} == expected


def test_walking_example_survives_a_delay_and_a_missing_velocity(capsys):
    walker = runpy.run_path(str(Path(__file__).parents[2] / "examples/walking_robot.py"))
    walker["main"](source_steps=5000, target_steps=2000)
    lines = capsys.readouterr().out.splitlines()[-3:]
    source, untranslated, translated = (float(line.split()[-1]) for line in lines)
    assert untranslated < 0.5 * source and translated > 0.9 * source


@pytest.mark.slow
def test_other_units_do_not_select_a_mirror_image_whose_rough_gains_fit_better(rng):
    walker = runpy.run_path(str(Path(__file__).parents[2] / "examples/walking_robot.py"))
    source_env = TimeLimit(walker["WalkerEnv"](), 200)
    target_env = TransformObservation(
        TimeLimit(walker["WalkerEnv"](2, False), 200),
        lambda terms: terms | {"tilt": 57.3 * terms["tilt"]},
        None,
    )

    def select_noisy_action(terms):
        return walker["walk_on_terms"](terms) + rng.normal(0, 0.1, 2)

    source = [
        gym.collect(source_env, 4000, seed=101),
        gym.collect(source_env, 4000, select_noisy_action, seed=102),
    ]
    report = dynaae.align(source, gym.collect(target_env, 2500, seed=103), seed=100).report
    changed_names = [row["name"] for row in report.sensors if row["status"] == "changed"]
    assert changed_names == ["tilt[0]", "tilt[1]"]
