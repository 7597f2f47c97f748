"""The runner's command line, with each case's computation replaced by a constant row."""

import pytest

pytest.importorskip("mujoco")

import run
from cases import CASES, REGRESSION_CASES
from harness import result_tables

INVERT = "shifts/digits/invert"
PERMUTE = "shifts/digits/permute"


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """A function that runs the command as a `version` of the package whose runs return `row`."""
    for module in (run, result_tables):
        monkeypatch.setattr(module, "RESULTS_DIRECTORY", tmp_path)

    def call_main(version, row, *arguments):
        def execute_groups(groups, cache, worker_count):
            return [cache.get_or_compute_row(x.key, row.copy) for runs in groups for x in runs]

        monkeypatch.setattr(run, "execute_groups", execute_groups)
        monkeypatch.setattr(run, "compute_digest", lambda directory: version)
        return run.main(["--data", str(tmp_path), "--out", str(tmp_path), *arguments])

    return call_main


def test_every_table_has_cases_and_a_regression_case():
    expected = set(result_tables.RUN_TABLES)
    assert {case.table for case in CASES.values()} == expected
    assert {CASES[name].table for name in REGRESSION_CASES} == expected


def test_patterns_select_cases_and_each_source_has_one_group():
    patterns = ["shifts/*/invert", "robots/H*/delay*", "shifts/*/inv*"]
    options = run.parse_options(["--seeds", "100", "--cases", *patterns])
    groups = run.group_runs(run.select_cases(options), options, "code")
    assert [[x.key["case"] for x in runs] for runs in groups] == [
        [INVERT],
        ["robots/Hopper/delay of 1 step", "robots/Hopper/delay of 2 steps"],
        ["robots/HalfCheetah/delay of 1 step", "robots/HalfCheetah/delay of 2 steps"],
    ]


def test_missing_data_are_reported_before_any_run(run_command):
    with pytest.raises(ValueError, match="need --data"):
        run.main(["--cases", "legged/*"])
    with pytest.raises(FileNotFoundError, match="go1.npz"):
        run_command("a", {}, "--cases", "legged/*")


def test_recording_drops_other_versions_and_keeps_the_baselines(run_command):
    arguments = "--record", "--seeds", "1", "--cases"
    run_command("a", {"supervised_baseline": 0.99}, "--baselines", *arguments, INVERT)
    run_command("a", {"reward": 0.5, "aligned": True}, *arguments, INVERT, PERMUTE)
    assert "| permute | 0.500 |" in result_tables.format_recorded_table("shifts")
    run_command("b", {"reward": 0.7, "aligned": True}, *arguments, INVERT)
    lines = result_tables.format_recorded_table("shifts").splitlines()
    assert lines[2:] == ["| invert | 0.700 |  | 0.990 |", "", "Seeds for each case: 1."]


def test_regression_exits_with_1_below_its_recorded_reference(run_command):
    arguments = "--regression", "--cases", INVERT
    assert run_command("a", {"reward": 0.98, "aligned": True}, *arguments) == 1
    assert run_command("a", {"reward": 0.98, "aligned": True}, *arguments, "--record") == 0
    assert run_command("b", {"reward": 0.979, "aligned": True}, *arguments) == 0
    assert run_command("c", {"reward": 0.97, "aligned": True}, *arguments) == 1
