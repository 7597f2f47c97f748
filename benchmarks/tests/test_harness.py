from functools import partial

import numpy as np
import pytest

import dynaae_np as dynaae
from dynaae_np.mappings import ColumnMap
from harness import metrics, result_tables, runner
from harness.result_cache import ResultCache

CASES = ["mass low", "mass high", "delay"]


def test_result_cache_is_keyed_by_dependencies(tmp_path):
    code = tmp_path / "code.py"

    def get_reward(code_text, setting, reward):
        code.write_text(code_text)
        cache = ResultCache.open(tmp_path, "test", code, setting)
        return cache.get_or_compute_row({"seed": 0}, lambda: {"reward": reward})["reward"]

    assert get_reward("x = 1", "a", 1) == 1
    assert get_reward("x = 1", "a", 2) == 1
    assert get_reward("x = 1", "b", 3) == 3
    assert get_reward("x = 2", "a", 4) == 4


def test_cached_arrays_keep_their_order(tmp_path):
    expected = [np.full(2, index) for index in range(12)]
    ResultCache(tmp_path).get_or_compute_arrays(["key"], lambda: expected)
    np.testing.assert_array_equal(
        ResultCache(tmp_path).get_or_compute_arrays(["key"], list), expected
    )


def test_case_patterns_select_cases_in_definition_order():
    parser = runner.build_case_parser("", CASES, [0])
    assert parser.parse_args(["--cases", "delay", "mass*"]).cases == CASES
    assert parser.parse_args(["--cases", "*high"]).cases == ["mass high"]
    with pytest.raises(SystemExit):
        parser.parse_args(["--cases", "gear*"])


def test_finished_runs_are_written_in_order_without_tuning_seeds(tmp_path):
    cache = ResultCache(tmp_path)
    for case, seed in [("delay", 1), ("delay", 0), ("mass low", 100), ("mass low", 2)]:
        cache.get_or_compute_row({"case": case, "seed": seed}, dict)
    options = runner.build_case_parser("", CASES, [0]).parse_args(["--cases"])
    path = runner.run_benchmark("test", options, cache, print, [()], {"case": CASES})
    assert path.read_text().splitlines() == ["case,seed", "mass low,2", "delay,0", "delay,1"]


def test_recording_replaces_the_cases_that_ran_and_keeps_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "RESULTS_DIRECTORY", tmp_path)
    (tmp_path / "test.csv").write_text("case,seed,reward\nremoved,1,1\nmass low,1,2\ndelay,1,3\n")
    cache = ResultCache.open(tmp_path, "test")
    cache.get_or_compute_row({"case": "mass low", "seed": 2}, lambda: {"reward": 4})
    options = runner.build_case_parser("", CASES, [0]).parse_args(["--record", "--cases"])
    path = runner.run_benchmark("test", options, cache, print, [], {"case": CASES})
    expected = ["case,seed,reward,cache", f"mass low,2,4,{cache.directory.name}", "delay,1,3,"]
    assert path.read_text().splitlines() == expected


def test_cached_log_keeps_its_names_rewards_terminations_and_episodes(tmp_path):
    steps = {"rewards": [1, 2, 3], "terminated": [True, False, False], "episode_index": [0, 1, 2]}
    log = dynaae.Transitions(np.ones((3, 1)), np.ones(3), np.ones((3, 1)), ["angle"], **steps)
    cached = ResultCache(tmp_path).get_or_collect_transitions(["key"], lambda: log)
    assert cached.names == ("angle",)
    assert {field: getattr(cached, field).tolist() for field in steps} == steps


def test_sensor_errors_are_covered_by_twice_the_reported_error_or_the_tolerance():
    states = np.array([[-1.0] * 4, [1.0] * 4])
    true_errors = np.array([0.01, 0.15, 0.3, 0.05])
    report = dynaae.Report("", sensors=[{"error": error} for error in (0.0, 0.1, 0.1, None)])
    row = metrics.summarize_sensor_errors(report, partial(np.add, true_errors), states, states)
    assert (row["covered_sensor_count"], row["sensor_count"]) == (2, 4)
    assert row["median_reported_error"] == pytest.approx(0.1)
    assert row["max_true_error"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([("new[1]", -0.5), ("new[0]", 2.0)], True),
        ([("new[1]", 0.5), ("new[0]", 2.0)], False),
        ([("new[0]", -0.5), ("new[1]", 2.0)], False),
    ],
)
def test_permutation_is_correct_only_with_its_indices_and_signs(terms, expected):
    rows = [{"terms": [[name, gain, 1.0]]} for name, gain in terms]
    assert metrics.is_permutation_correct(rows, np.array([[0, -2.0], [0.5, 0]])) is expected


@pytest.mark.parametrize(
    ("code", "column", "expected"),
    [
        ("sensor_fault", None, True),
        ("imprecise", "new[0]", True),
        ("ambiguous", "new[0]", False),
        ("action_delay", None, False),
    ],
)
def test_sensor_is_blamed_by_code_or_column(code, column, expected):
    report = dynaae.Report("", unused=["new[0]"], diagnoses=[{"code": code, "column": column}])
    assert metrics.is_sensor_blamed(report) is expected


def test_report_columns_hold_the_measures_the_estimate_and_the_physics():
    report = dynaae.Report(
        "",
        score=0.9,
        measures={"fit": 0.2},
        diagnoses=[{"code": "dynamics_mismatch", "column": None}],
        estimated_return=0.8,
        estimated_return_interval=(0.7, 0.9),
    )
    expected = {
        "measure_fit": 0.2,
        "physics_reported": True,
        "estimated_return": 0.8,
        "estimated_return_low": 0.7,
        "estimated_return_high": 0.9,
    }
    assert expected.items() <= metrics.summarize_report(report).items()


@pytest.mark.parametrize(
    ("sensor_gain", "actuator_gain", "expected"), [(1, 1, True), (1.0001, 1, False), (1, -1, False)]
)
def test_identity_is_exact_in_both_maps(sensor_gain, actuator_gain, expected):
    observation_map, action_map = (
        ColumnMap([0], [gain], [0], (1,), (1,)) for gain in (sensor_gain, actuator_gain)
    )
    translator = dynaae.Translator(observation_map, action_map=action_map)
    log = dynaae.Transitions(*np.random.default_rng(0).normal(size=(3, 5, 1)))
    assert metrics.is_identity(translator, log) is expected


def compute_totals(columns, cells):
    rows = [dict(zip(columns, row, strict=True)) for row in cells]
    table = result_tables.format_totals_table({"test": rows})
    return [line.split("|")[3].strip() for line in table.splitlines()[2:]]


def test_closed_loop_totals_count_a_missing_estimate_as_a_miss():
    columns = ["step_count", "normalized_return", "aligned"]
    columns += ["estimated_return", "estimated_return_low", "estimated_return_high"]
    cells = [
        ("5000", "1.0", "True", "0.98", "0.9", "1.02"),
        ("5000", "0.96", "False", "0.9", "0.85", "0.95"),
        ("5000", "0.6", "True", "0.9", "0.8", "1.0"),
        ("5000", "0.1", "False", "", "", ""),
    ]
    assert compute_totals(columns, cells)[:5] == ["0.060", "2 of 4", "1 of 4", "1 of 2", "1 of 2"]


def test_log_totals_use_the_plain_return_and_judge_cases_over_all_seeds():
    columns = ["case", "normalized_return", "true_map_return", "aligned"]
    columns += ["physics_reported", "first_diagnosis"]
    cells = [
        ("heavy", "0.28", "0.3", "True", "True", "dynamics_mismatch"),
        ("wrong", "0.1", "", "True", "False", ""),
        ("wrong", "1.0", "", "False", "False", "imprecise"),
        ("mirrored", "1.0", "", "False", "False", "ambiguous"),
        ("mirrored", "0.96", "", "True", "False", ""),
        ("right", "1.0", "", "True", "False", ""),
    ]
    assert compute_totals(columns, cells)[5:9] == ["2 of 2", "1 of 2", "1 of 2", "1 of 1"]


@pytest.mark.parametrize("page", result_tables.DOCUMENTATION_PAGES, ids=lambda page: page.name)
def test_documentation_tables_are_current(page):
    text = page.read_text("utf-8")
    assert result_tables.update_tables(text) == text, "run benchmarks/update_tables.py"
