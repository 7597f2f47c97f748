"""Markdown tables from the benchmarks' CSV files, whose cells are strings and may be empty."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean, median, pstdev

RESULTS_DIRECTORY = Path(__file__).parent.parent / "results"
PROJECT_DIRECTORY = RESULTS_DIRECTORY.parent.parent
DOCUMENTATION_PAGES = [
    PROJECT_DIRECTORY / "README.md",
    *sorted(PROJECT_DIRECTORY.glob("docs/*.md")),
]
RETURN_HEADING = "Mean return (worst)"
ERROR_HEADING = "Largest sensor error, mean (worst)"
# The limits of the totals. Errors of sensors are in standard deviations.
MAX_ESTIMATE_ERROR = 0.1
POOR_CLOSED_LOOP_RETURN = 0.7
POOR_RETURN = 0.5
GOOD_RETURN = 0.95
GOOD_SENSOR_ERROR = 0.1
PUBLISHED_REWARDS = {
    "Const": "0.40 ± 0",
    "VAE": "0.40 ± 0.03",
    "Adversarial": "0.45 ± 0.06",
    "Dynamics": "0.54 ± 0.07",
    "Model": "0.81 ± 0.21",
}

type Rows = list[dict[str, str]]
type CellFormatter = Callable[[Rows], object]


def read_results(path: Path) -> Rows:
    """Return the rows of a CSV file."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_recorded_results(name: str) -> Rows:
    """Return the committed rows of the benchmark `name`, or none if it has not been recorded."""
    path = RESULTS_DIRECTORY / f"{name}.csv"
    return read_results(path) if path.exists() else []


def group_rows(rows: Rows, *columns: str) -> dict[tuple, Rows]:
    """Group `rows` by their values in `columns`, in order of first appearance."""
    groups = {}
    for row in rows:
        groups.setdefault(tuple(row[column] for column in columns), []).append(row)
    return groups


def select_rows(rows: Rows, **values: str) -> Rows:
    """Return the rows that have these values in these columns."""
    return [row for row in rows if values.items() <= row.items()]


def get_column(rows: Rows, column: str = "reward") -> list[float]:
    """Return the numbers in `column`, without its empty cells."""
    return [float(row[column]) for row in rows if row.get(column)]


# Cells. Each is empty if no row has a value.


def format_statistic(rows: Rows, column: str, digits: int = 2, statistic: Callable = mean) -> str:
    """Format one statistic of `column`."""
    values = get_column(rows, column)
    return f"{statistic(values):.{digits}f}" if values else ""


def format_mean_and_worst(
    rows: Rows, column: str = "normalized_return", digits: int = 2, worst: Callable = min
) -> str:
    """Format the mean of `column`, with its worst value in parentheses."""
    mean_text = format_statistic(rows, column, digits)
    return mean_text and f"{mean_text} ({format_statistic(rows, column, digits, worst)})"


def format_pass_count(rows: Rows, column: str = "aligned") -> str:
    """Format the number of rows in which `column` is true, out of those that have a value."""
    values = [row[column] for row in rows if row.get(column)]
    return f"{values.count('True')}/{len(values)}" if values else ""


def format_first_diagnoses(rows: Rows) -> str:
    """Format how many runs have each first diagnosis, the commonest first."""
    counts = Counter(row["first_diagnosis"] for row in rows if row.get("first_diagnosis"))
    return ", ".join(f"`{code}` in {count}" for code, count in counts.most_common())


def format_sensor_errors(rows: Rows) -> str:
    """Format the true error of each run's least accurate sensor."""
    return format_mean_and_worst(rows, "max_true_error", 3, max)


def count_seeds(rows: Rows) -> int:
    """Return the number of distinct seeds."""
    return len(group_rows(rows, "seed"))


def is_current(row: dict[str, str]) -> bool:
    """Return whether a run has the four checks, which version 0.5.2 did not."""
    return bool(row.get("measure_fit"))


def format_seed_count(rows: Rows) -> str:
    """Format the number of seeds, with the version of runs that predate the current alignment."""
    return f"{count_seeds(rows)}{'' if all(map(is_current, rows)) else ' (0.5.2)'}"


# Layouts.


def format_markdown_table(header: list[str], lines: Iterable[list]) -> str:
    """Format a header and lines of cells."""
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def format_grouped_table(
    rows: Rows, keys: dict[str, str], formatters: dict[str, CellFormatter]
) -> str:
    """Format one line for each group of `rows`.

    Args:
        rows: The runs.
        keys: The heading of each CSV column that defines the groups.
        formatters: For each further heading, the function that formats a group's cell.
    """
    lines = [
        [*key, *(format_cell(group) for format_cell in formatters.values())]
        for key, group in group_rows(rows, *keys).items()
    ]
    return format_markdown_table([*keys.values(), *formatters], lines)


def format_robot_table(rows: Rows, formatters: dict[str, CellFormatter]) -> str:
    """Format one line for each case and robot: its return and verdicts, then `formatters`."""
    outcomes = {
        "Seeds": format_seed_count,
        RETURN_HEADING: format_mean_and_worst,
        "Aligned": format_pass_count,
    }
    return format_grouped_table(rows, {"case": "Target", "robot": "Robot"}, outcomes | formatters)


# Tables of one benchmark.


def format_ablation_table(rows: Rows) -> str:
    """Format the poster's ablation, under the expert's actions and under random ones."""

    def format_rewards(runs: Rows, column: str) -> list[str]:
        groups = [select_rows(runs, target_actions=actions) for actions in ("expert", "random")]
        return [
            f"{format_statistic(group, column, 3)} ± {format_statistic(group, column, 3, pstdev)}"
            if group
            else ""
            for group in groups
        ]

    lines = [
        [variant, PUBLISHED_REWARDS.get(variant, ""), *format_rewards(runs, "reward")]
        for (variant,), runs in group_rows(rows, "variant").items()
    ]
    one_row_per_source = [runs[0] for runs in group_rows(rows, "seed", "target_actions").values()]
    lines.append(["In the source", "", *format_rewards(one_row_per_source, "source_reward")])
    return format_markdown_table(["Row", "Poster", "Expert actions", "Random actions"], lines)


def format_restarts_table(rows: Rows) -> str:
    """Format the outcome and the cost of the ablation's restarts."""

    def format_restart_counts(runs: Rows) -> str:
        counts = [len(run["restart_rewards"].split()) for run in runs]
        return f"{mean(counts):.1f} ({max(counts)})"

    formatters = {
        "Seeds": count_seeds,
        "Mean reward (worst)": lambda runs: format_mean_and_worst(runs, "reward", 3),
        "Near chance": lambda runs: format_pass_count(runs, "near_chance"),
        "Mean restarts (most)": format_restart_counts,
    }
    rows = [row for row in rows if row.get("restart_rewards")]
    return format_grouped_table(rows, {"target_actions": "Target's actions"}, formatters)


def format_shifts_table(rows: Rows) -> str:
    """Format the mean rewards under each shift of the digits."""
    formatters = {
        "Seeds": format_seed_count,
        "No adaptation": lambda runs: format_statistic(runs, "unadapted_baseline", 3),
        "Translated": lambda runs: format_statistic(runs, "translated", 3),
        "Adapted": lambda runs: format_statistic(runs, "reward", 3),
        "Supervised": lambda runs: format_statistic(runs, "supervised_baseline", 3),
        "Adapted, worst seed": lambda runs: format_statistic(runs, "reward", 3, min),
        "Aligned": format_pass_count,
    }
    return format_grouped_table(rows, {"case": "Shift"}, formatters)


def format_control_table(rows: Rows) -> str:
    """Format the clone's return relative to the controller, and the adapted agent's to it."""
    formatters = {
        "Seeds": format_seed_count,
        "Clone's mean return (worst)": lambda runs: format_mean_and_worst(
            runs, "cloning_return_ratio", 3
        ),
        "Adapted, relative to the clone (worst)": lambda runs: format_mean_and_worst(
            runs, digits=3
        ),
        "Aligned": format_pass_count,
        "Worst aligned": lambda runs: format_statistic(
            select_rows(runs, aligned="True"), "normalized_return", 3, min
        ),
    }
    return format_grouped_table(
        rows, {"case": "Task, logs (source to target), sensors"}, formatters
    )


def format_cameras_table(rows: Rows) -> str:
    """Format the returns behind cameras, beside the recorded ones of the `poster` preset."""
    poster_rows = read_recorded_results("cameras_poster")
    formatters = {
        "Seeds": format_seed_count,
        RETURN_HEADING: format_mean_and_worst,
        "Aligned": format_pass_count,
        "Seconds": lambda runs: format_statistic(runs, "seconds", 0),
        "Supervised": lambda runs: format_statistic(runs, "supervised_baseline"),
        "`poster` preset": lambda runs: format_statistic(
            select_rows(poster_rows, case=runs[0]["case"]), "normalized_return"
        ),
    }
    return format_grouped_table(rows, {"case": "Case"}, formatters)


def format_camera_poster_table(rows: Rows) -> str:
    """Format the returns of the `poster` preset behind cameras."""
    formatters = {"Seeds": format_seed_count, RETURN_HEADING: format_mean_and_worst}
    return format_grouped_table(rows, {"case": "Case"}, formatters)


def format_linear_policy_table(rows: Rows) -> str:
    """Format the returns of the robots' linear policies."""
    formatters = {"First diagnosis": format_first_diagnoses}
    return format_robot_table(select_rows(rows, group="linear"), formatters)


def format_baseline_table(rows: Rows) -> str:
    """Format the linear policies' returns behind three maps that need no alignment."""
    formatters = {
        "No translator": lambda runs: format_statistic(runs, "unadapted_baseline"),
        "Matched moments": lambda runs: format_statistic(runs, "moment_baseline"),
        "True pairs": lambda runs: format_statistic(runs, "paired_baseline"),
    }
    rows = [row for row in rows if row.get("paired_baseline")]
    return format_grouped_table(rows, {"case": "Target", "robot": "Robot"}, formatters)


def format_mlp_policy_table(rows: Rows) -> str:
    """Format the returns of the robots' MLP policies, and how often every column is identified."""
    formatters = {
        ERROR_HEADING: format_sensor_errors,
        "Sensors named": lambda runs: format_pass_count(runs, "permutation_correct"),
        "Actuators named": lambda runs: format_pass_count(runs, "actuators_correct"),
        "First diagnosis": format_first_diagnoses,
    }
    return format_robot_table(select_rows(rows, group="mlp"), formatters)


def format_faults_table(rows: Rows) -> str:
    """Format the returns under delays, and behind missing, filtered, noisy or rescaled sensors."""
    formatters = {
        "Sensors named": lambda runs: format_pass_count(runs, "permutation_correct"),
        "Seconds": lambda runs: format_statistic(runs, "seconds", 0),
        "First diagnosis": format_first_diagnoses,
    }
    return format_robot_table(select_rows(rows, group="faults"), formatters)


def format_physics_table(rows: Rows) -> str:
    """Format the returns under other physics, beside those behind the true map."""
    formatters = {
        "True map's return": lambda runs: format_statistic(runs, "true_map_return"),
        "Sensors named": lambda runs: format_pass_count(runs, "permutation_correct"),
        "Diagnosed": lambda runs: format_pass_count(runs, "diagnosed"),
    }
    return format_robot_table(select_rows(rows, group="physics"), formatters)


def format_legged_table(rows: Rows) -> str:
    """Format the walking robots' returns, and whether each report names exactly the true faults."""
    formatters = {
        "No translator": lambda runs: format_statistic(runs, "unadapted_baseline"),
        "Estimated return": lambda runs: format_statistic(runs, "estimated_return"),
        "Exact identity": lambda runs: format_pass_count(runs, "identity"),
        "Exactly its faults named": lambda runs: format_pass_count(runs, "faults_named"),
        "Seconds": lambda runs: format_statistic(runs, "seconds", 0),
    }
    return format_robot_table(rows, formatters)


def format_timing_table(rows: Rows) -> str:
    """Format the diagnoses of shifted rows and control rates, over all robots."""
    formatters = {
        "Seeds": format_seed_count,
        "Expected diagnosis first": lambda runs: format_pass_count(runs, "diagnosed_first"),
        "Sensor blamed": lambda runs: format_pass_count(runs, "sensor_blamed"),
        "Aligned": format_pass_count,
        "First diagnosis": format_first_diagnoses,
    }
    return format_grouped_table(select_rows(rows, group="timing"), {"case": "Target"}, formatters)


def format_calibration_table(rows: Rows) -> str:
    """Format the closed-loop runs. Seconds are those outside the simulator."""
    formatters = {
        "Seeds": format_seed_count,
        RETURN_HEADING: format_mean_and_worst,
        "Estimated return": lambda runs: format_statistic(runs, "estimated_return"),
        "True map's return": lambda runs: format_statistic(runs, "true_map_return"),
        "Aligned": format_pass_count,
        "Steps": lambda runs: format_statistic(runs, "step_count", 0),
        "Seconds": lambda runs: format_statistic(runs, "seconds", 0),
        "First diagnosis": format_first_diagnoses,
    }
    return format_grouped_table(rows, {"case": "Target", "task": "Task"}, formatters)


def format_hardware_table(rows: Rows) -> str:
    """Format the errors on real recordings."""
    formatters = {
        "Seeds": format_seed_count,
        "Aligned": format_pass_count,
        ERROR_HEADING: format_sensor_errors,
        "Sensors named": lambda runs: format_pass_count(runs, "permutation_correct"),
        "Actuators named": lambda runs: format_pass_count(runs, "actuators_correct"),
        "First diagnosis": format_first_diagnoses,
    }
    return format_grouped_table(rows, {"case": "Target"}, formatters)


def format_validation_table(rows: Rows) -> str:
    """Format the outcomes on difficult and on broken logs."""
    formatters = {
        "Seeds": format_seed_count,
        RETURN_HEADING: format_mean_and_worst,
        "Aligned": format_pass_count,
        "First diagnosis": format_first_diagnoses,
    }
    return format_grouped_table(rows, {"task": "Task", "case": "Target"}, formatters)


# Tables over all benchmarks.


def pool_results(results: dict[str, Rows], include: Callable[[dict], object]) -> dict[str, Rows]:
    """Return each benchmark's rows that satisfy `include`, if it has any, and then all of them."""
    selected = {name: list(filter(include, rows)) for name, rows in results.items()}
    selected["**all**"] = [row for rows in selected.values() for row in rows]
    return {name: rows for name, rows in selected.items() if rows}


def format_true_count(outcomes: Iterable[bool]) -> str:
    """Format how many of `outcomes` are true."""
    outcomes = list(outcomes)
    return f"{sum(outcomes)} of {len(outcomes)}"


def get_return(row: dict[str, str]) -> float:
    """Return a run's normalized return."""
    return float(row["normalized_return"])


def is_aligned(row: dict[str, str]) -> bool:
    """Return whether a run passed validation."""
    return row["aligned"] == "True"


def list_closed_loop_totals(rows: Rows) -> dict[str, str]:
    """Return the estimate's accuracy and the wrong verdicts. A missing estimate is a miss."""
    estimated = [row for row in rows if row.get("estimated_return")]
    errors = [abs(float(row["estimated_return"]) - get_return(row)) for row in estimated]
    close_count = sum(error <= MAX_ESTIMATE_ERROR for error in errors)
    covered_count = sum(
        float(row["estimated_return_low"]) <= get_return(row) <= float(row["estimated_return_high"])
        for row in estimated
    )
    return {
        "median error of the estimated return": f"{median(errors):.3f}" if errors else "",
        f"estimates within {MAX_ESTIMATE_ERROR} of the return": f"{close_count} of {len(rows)}",
        "intervals that contain the return": f"{covered_count} of {len(rows)}",
        f"runs under {POOR_CLOSED_LOOP_RETURN} that were aligned": format_true_count(
            is_aligned(row) for row in rows if get_return(row) < POOR_CLOSED_LOOP_RETURN
        ),
        f"runs at {GOOD_RETURN} or more that were refused": format_true_count(
            not is_aligned(row) for row in rows if get_return(row) >= GOOD_RETURN
        ),
    }


def list_log_totals(rows: Rows) -> dict[str, str]:
    """Return the wrong verdicts of the runs that had only logs."""
    poor_runs = [row for row in rows if get_return(row) < POOR_RETURN]
    accepted_runs = list(filter(is_aligned, poor_runs))
    cases = group_rows(rows, "benchmark", "case", "robot").values()
    good_cases = [runs for runs in cases if min(map(get_return, runs)) >= GOOD_RETURN]
    refusals = [select_rows(runs, aligned="False") for runs in good_cases]
    return {
        f"runs under {POOR_RETURN} that were aligned": format_true_count(
            map(is_aligned, poor_runs)
        ),
        "of those, reports of other physics with the return not measured": format_true_count(
            row.get("physics_reported") == "True" and not row.get("estimated_return")
            for row in accepted_runs
        ),
        f"cases with a refusal, though every seed keeps {GOOD_RETURN}": format_true_count(
            map(bool, refusals)
        ),
        "of those, cases refused only as `ambiguous`": format_true_count(
            all(row["first_diagnosis"] == "ambiguous" for row in runs) for runs in refusals if runs
        ),
    }


def list_hardware_totals(rows: Rows) -> dict[str, str]:
    """Return the verdicts on accurate and on inaccurate maps of real recordings."""
    rows = [row for row in rows if row.get("max_true_error")]
    accurate = [row for row in rows if float(row["max_true_error"]) <= GOOD_SENSOR_ERROR]
    return {
        f"maps with every sensor within {GOOD_SENSOR_ERROR} that were aligned": format_true_count(
            map(is_aligned, accurate)
        ),
        "other maps that were aligned": format_true_count(
            is_aligned(row) for row in rows if row not in accurate
        ),
    }


def format_totals_table(results: dict[str, Rows]) -> str:
    """Format how often the verdict agrees with the return, over every run of every benchmark."""
    runs = [
        {"benchmark": name, "case": "", "robot": ""} | row
        for name, rows in results.items()
        for row in rows
        if row.get("aligned") and row.get("normalized_return")
    ]
    # Only a closed loop chooses its number of steps, and so records it.
    sections = {
        "Closed loop": list_closed_loop_totals([row for row in runs if row.get("step_count")]),
        "From logs alone": list_log_totals([row for row in runs if not row.get("step_count")]),
        "Real hardware": list_hardware_totals(results.get("hardware", [])),
    }
    lines = [[section, *total] for section, totals in sections.items() for total in totals.items()]
    return format_markdown_table(["Runs", "Measure", "Result"], lines)


def format_error_bar_table(results: dict[str, Rows]) -> str:
    """Format the reported and true errors of aligned runs, as medians of the runs' medians."""
    lines = []
    pooled = pool_results(results, lambda row: row.get("sensor_count") and row["aligned"] == "True")
    for name, rows in pooled.items():
        covered_count = sum(get_column(rows, "covered_sensor_count"))
        sensor_count = sum(get_column(rows, "sensor_count"))
        coverage = f"{covered_count:.0f}/{sensor_count:.0f} ({covered_count / sensor_count:.1%})"
        reported_error = format_statistic(rows, "median_reported_error", 3, median)
        true_error = format_statistic(rows, "median_true_error", 3, median)
        lines.append([name, len(rows), coverage, reported_error, true_error])
    header = ["Benchmark", "Aligned runs", "Sensors covered", "Reported error", "True error"]
    return format_markdown_table(header, lines)


# For each CSV file, its tables under their names in the documentation's markers.
BENCHMARK_TABLES = {
    "ablation": {"ablation": format_ablation_table, "restarts": format_restarts_table},
    "shifts": {"shifts": format_shifts_table},
    "control": {"control": format_control_table},
    "robots": {
        "robots": format_linear_policy_table,
        "baselines": format_baseline_table,
        "mlp_policies": format_mlp_policy_table,
        "faults": format_faults_table,
        "physics": format_physics_table,
        "timing": format_timing_table,
    },
    "legged": {"legged": format_legged_table},
    "hardware": {"hardware": format_hardware_table},
    "cameras": {"cameras": format_cameras_table},
    "cameras_poster": {"cameras_poster": format_camera_poster_table},
    "calibration": {"calibration": format_calibration_table},
    "validation": {"validation": format_validation_table},
}
SUMMARY_TABLES = {"totals": format_totals_table, "error_bars": format_error_bar_table}


def print_tables(path: Path) -> None:
    """Print every table of one benchmark's CSV file."""
    rows = read_results(path)
    for name, format_table in BENCHMARK_TABLES[path.stem].items():
        print(f"\n{name}\n{format_table(rows)}")


def format_recorded_table(name: str) -> str:
    """Format the table `name` from the committed results."""
    if name in SUMMARY_TABLES:
        results = {
            benchmark: list(filter(is_current, read_recorded_results(benchmark)))
            for benchmark in BENCHMARK_TABLES
        }
        return SUMMARY_TABLES[name](results)
    for benchmark, tables in BENCHMARK_TABLES.items():
        if name in tables:
            return tables[name](read_recorded_results(benchmark))
    raise ValueError(f"table: found {name!r}; expected a key in BENCHMARK_TABLES or SUMMARY_TABLES")


def update_tables(page: str) -> str:
    """Return `page` with each block from `<!-- table: NAME -->` to `<!-- end -->` regenerated."""

    def format_block(match: re.Match) -> str:
        return f"<!-- table: {match[1]} -->\n{format_recorded_table(match[1])}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", format_block, page, flags=re.DOTALL)
