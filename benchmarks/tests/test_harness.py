import os
from functools import partial

import numpy as np
import pytest

import dynaae_np as dynaae
from dynaae_np.mappings import ColumnMap
from harness import metrics, regression, result_tables, runner
from harness.result_cache import TRAINING_CODE, ResultCache
from harness.scheduler import Run, execute_groups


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


def test_training_code_exists():
    assert [path for path in TRAINING_CODE if not path.exists()] == []


def test_crashes_count_as_failed_runs_and_finished_runs_are_not_repeated(tmp_path, capfd):
    functions = {
        "a/b/raises": partial(int, "x"),
        "a/b/exits": partial(os._exit, 7),
        "a/b/passes": partial(dict, normalized_return=0.9),
    }
    runs = [Run({"case": case, "seed": 100}, function) for case, function in functions.items()]
    rows = execute_groups([runs], ResultCache(tmp_path), 1)
    assert [row["normalized_return"] for row in rows] == [0, 0, 0.9]
    assert "ValueError" in rows[0]["error"]
    assert "exit code 7" in rows[1]["error"]
    assert len(capfd.readouterr().out.splitlines()) == 3
    assert execute_groups([runs], ResultCache(tmp_path), 1) == rows
    assert capfd.readouterr().out == ""


def test_tuning_seeds_are_neither_recorded_nor_mixed_with_reported_seeds(tmp_path):
    cache = ResultCache(tmp_path)
    for seed in (1, 100):
        cache.get_or_compute_row({"seed": seed}, dict)
    assert runner.read_finished_rows(cache, [0]) == [{"seed": 1}]
    assert runner.read_finished_rows(cache, [101]) == [{"seed": 100}]
    for seeds, record in ([100], True), ([1, 100], False):
        with pytest.raises(ValueError, match="--seeds"):
            runner.validate_seeds(seeds, record)


@pytest.mark.parametrize(
    ("reference", "row", "expected"),
    [
        ({"normalized_return": "0.9"}, {"normalized_return": 0.885}, False),
        ({"normalized_return": "0.9"}, {"normalized_return": 0.875}, True),
        ({"normalized_return": "0.9"}, {"normalized_return": np.nan}, True),
        ({"normalized_return": "0.9"}, {"normalized_return": 1.0, "aligned": False}, True),
        ({"normalized_return": "0.0"}, {"normalized_return": 0.0, "error": "KeyError()"}, True),
        ({"reward": "0.98", "normalized_return": "1"}, {"reward": 0.978}, False),
        ({"reward": "0.98", "normalized_return": "1"}, {"reward": 0.976}, True),
        ({"reward": "", "max_true_error": "0.05"}, {"max_true_error": 0.01}, False),
        ({"reward": "", "max_true_error": "0.05"}, {"max_true_error": 0.08}, True),
        ({"case": "another"}, {"normalized_return": 1.0}, True),
    ],
)
def test_regression_is_a_worse_result_another_verdict_or_no_reference(reference, row, expected):
    rows = [{"case": "a", "aligned": True} | row]
    references = [{"case": "a", "aligned": "True"} | reference]
    assert bool(regression.list_regressions(rows, references)) is expected


def test_target_table_has_means_verdicts_the_worst_run_and_the_seed_count():
    columns = ["case", "normalized_return", "aligned", "error"]
    cells = [
        ("robots/Hopper/delay", "1.0", "True", ""),
        ("robots/Hopper/delay", "0.5", "False", ""),
        ("robots/Ant/delay", "0.9", "False", ""),
        ("robots/Ant/noise", "1.0", "True", ""),
        ("robots/Ant/noise", "0.0", "False", "KeyError()"),
    ]
    table = result_tables.format_target_table([dict(zip(columns, x, strict=True)) for x in cells])
    assert table.splitlines() == [
        "| Target | Hopper | Ant | Worst run |",
        "| --- | --- | --- | --- |",
        "| delay | 0.75 sometimes refused | 0.90 refused | 0.50 |",
        "| noise |  | 0.50 crashed | 0.00 |",
        "",
        "Seeds for each case: 1 to 2.",
    ]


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


def compute_totals(table_name, columns, cells):
    rows = [{"table": table_name} | dict(zip(columns, row, strict=True)) for row in cells]
    table = result_tables.format_totals_table(rows)
    return [line.split("|")[3].strip() for line in table.splitlines()[2:]]


def test_closed_loop_totals_count_a_missing_estimate_as_a_miss():
    columns = ["normalized_return", "aligned"]
    columns += ["estimated_return", "estimated_return_low", "estimated_return_high"]
    cells = [
        ("1.0", "True", "0.98", "0.9", "1.02"),
        ("0.96", "False", "0.9", "0.85", "0.95"),
        ("0.6", "True", "0.9", "0.8", "1.0"),
        ("0.1", "False", "", "", ""),
    ]
    totals = compute_totals("closed_loop_robots", columns, cells)
    assert totals[:5] == ["0.060", "2 of 4", "1 of 4", "1 of 2", "1 of 2"]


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
    assert compute_totals("robots", columns, cells)[5:9] == ["2 of 2", "1 of 2", "1 of 2", "1 of 1"]


@pytest.mark.parametrize("page", result_tables.DOCUMENTATION_PAGES, ids=lambda page: page.name)
def test_documentation_tables_are_current(page):
    text = page.read_text("utf-8")
    assert result_tables.update_tables(text) == text, "run benchmarks/update_tables.py"
