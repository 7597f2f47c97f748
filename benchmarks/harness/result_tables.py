"""CSV files of results, whose cells are strings and may be empty, and their Markdown tables."""

import csv
import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from statistics import mean, median, pstdev

RESULTS_DIRECTORY = Path(__file__).parent.parent / "results"
PROJECT_DIRECTORY = RESULTS_DIRECTORY.parent.parent
DOCUMENTATION_PAGES = [
    PROJECT_DIRECTORY / "README.md",
    *sorted(PROJECT_DIRECTORY.glob("docs/*.md")),
]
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


def read_results(path: Path) -> Rows:
    """Return the rows of a CSV file, or none if it does not exist."""
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_results(path: Path, rows: list[dict]) -> Rows:
    """Write `rows` to a CSV file, with floats rounded, and return them as the file has them."""
    columns = dict.fromkeys(column for row in rows for column in row)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        for row in rows:
            floats = {key: value for key, value in row.items() if isinstance(value, float)}
            writer.writerow(row | {key: round(value, 4) for key, value in floats.items()})
    print(f"Wrote {path}")
    return read_results(path)


def group_rows(rows: Rows, column: str) -> dict[str, Rows]:
    """Group `rows` by their value in `column`, in order of first appearance."""
    groups = {}
    for row in rows:
        groups.setdefault(row[column], []).append(row)
    return groups


def select_rows(rows: Rows, **values: str) -> Rows:
    """Return the rows that have these values in these columns."""
    return [row for row in rows if values.items() <= row.items()]


def get_column(rows: Rows, column: str) -> list[float]:
    """Return the numbers in `column`, without its empty cells."""
    return [float(row[column]) for row in rows if row.get(column)]


def get_return(row: dict[str, str]) -> float:
    """Return a run's normalized return."""
    return float(row["normalized_return"])


def is_aligned(row: dict[str, str]) -> bool:
    """Return whether a run passed validation."""
    return row["aligned"] == "True"


def format_statistic(rows: Rows, column: str, digits: int = 2, statistic: Callable = mean) -> str:
    """Format one statistic of `column`, or nothing if no row has a value."""
    values = get_column(rows, column)
    return f"{statistic(values):z.{digits}f}" if values else ""


def format_true_count(outcomes: Iterable[bool]) -> str:
    """Format how many of `outcomes` are true."""
    outcomes = list(outcomes)
    return f"{sum(outcomes)} of {len(outcomes)}"


def format_verdict(rows: Rows) -> str:
    """Format the verdicts on one case's seeds, or nothing if all are aligned."""
    if any(row.get("error") for row in rows):
        return "crashed"
    if all(map(is_aligned, rows)):
        return ""
    return "sometimes refused" if any(map(is_aligned, rows)) else "refused"


def format_seed_count(rows: Rows) -> str:
    """Format a caption with the fewest and the most seeds of a case."""
    counts = [len(runs) for runs in group_rows(rows, "case").values()]
    text = min(counts) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    return f"\n\nSeeds for each case: {text}."


def format_markdown_table(header: list[str], lines: Iterable[list]) -> str:
    """Format a header and lines of cells."""
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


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
        for variant, runs in group_rows(rows, "variant").items()
    ]
    one_row_per_source = list({(row["seed"], row["target_actions"]): row for row in rows}.values())
    lines.append(["In the source", "", *format_rewards(one_row_per_source, "source_reward")])
    return format_markdown_table(["Row", "Poster", "Expert actions", "Random actions"], lines)


def format_restarts_table(rows: Rows) -> str:
    """Format the outcome and the cost of the ablation's restarts."""
    lines = []
    rows = [row for row in rows if row.get("restart_rewards")]
    for actions, runs in group_rows(rows, "target_actions").items():
        rewards = [format_statistic(runs, "reward", 3, statistic) for statistic in (mean, min)]
        near_chance = format_true_count(run["near_chance"] == "True" for run in runs)
        counts = [len(run["restart_rewards"].split()) for run in runs]
        lines.append([actions, *rewards, near_chance, f"{mean(counts):.1f}", max(counts)])
    header = ["Target's actions", "Mean reward", "Worst seed", "Seeds near chance"]
    return format_markdown_table([*header, "Mean restarts", "Most restarts"], lines)


def format_target_table(
    rows: Rows,
    extra_columns: dict[str, str] | None = None,
    heading: str | None = None,
    column: str = "normalized_return",
    digits: int = 2,
    worst: Callable = min,
) -> str:
    """Format one line for each target, whose cells are a mean over seeds and a verdict.

    Args:
        rows: The runs, whose `case` is SUITE/SUBJECT/TARGET.
        extra_columns: For each further heading, the CSV column whose mean over the line it shows.
        heading: If None, each subject has a column. Otherwise the heading of the only column.
        column: The CSV column of the cells.
        digits: The number of decimal places.
        worst: Selects the worst value of `column`, which is shown if a case has several seeds.
    """
    labeled_rows = []
    for row in rows:
        _, subject, target = row["case"].split("/")
        label = f"{subject}, {target}" if heading and subject != "digits" else target
        labeled_rows.append(row | {"label": label, "heading": heading or subject})
    headings = list(group_rows(labeled_rows, "heading"))
    statistics = {name: (extra, digits, mean) for name, extra in (extra_columns or {}).items()}
    if len(rows) > len(group_rows(rows, "case")):
        statistics = {"Worst run": (column, digits, worst)} | statistics

    lines = []
    for label, runs in group_rows(labeled_rows, "label").items():
        groups = [select_rows(runs, heading=name) for name in headings]
        cells = [f"{format_statistic(x, column, digits)} {format_verdict(x)}" for x in groups]
        cells += [format_statistic(runs, *arguments) for arguments in statistics.values()]
        lines.append([label, *map(str.strip, cells)])
    table = format_markdown_table(["Target", *headings, *statistics], lines)
    return table + format_seed_count(rows)


def format_validation_table(rows: Rows) -> str:
    """Format the verdicts on difficult and on broken logs."""
    groups = {}
    for row in rows:
        _, subject, target = row["case"].split("/")
        kind = "broken" if target.startswith("broken") else "difficult"
        groups.setdefault(f"{subject}, {kind}", []).append(row)
    lines = [
        [
            label,
            format_true_count(map(is_aligned, runs)),
            format_statistic(list(filter(is_aligned, runs)), "normalized_return", statistic=min),
        ]
        for label, runs in groups.items()
    ]
    header = ["Logs", "Runs aligned", "Worst aligned return"]
    return format_markdown_table(header, lines) + format_seed_count(rows)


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
    cases = group_rows(rows, "case").values()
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


def list_report_totals(rows: Rows) -> dict[str, str]:
    """Return how often a report is true, over the runs that have the ground truth for it."""

    def format_pass_count(column: str) -> str:
        return format_true_count(row[column] == "True" for row in rows if row.get(column))

    aligned_rows = list(filter(is_aligned, rows))
    covered_count = sum(get_column(aligned_rows, "covered_sensor_count"))
    sensor_count = sum(get_column(aligned_rows, "sensor_count"))
    return {
        "sensors covered, in aligned runs": f"{covered_count:.0f} of {sensor_count:.0f}",
        "reports that identify every scrambled sensor": format_pass_count("permutation_correct"),
        "reports that name exactly a walking robot's faults": format_pass_count("faults_named"),
        "reports with the expected diagnosis": format_pass_count("diagnosed"),
        "runs that crashed": format_true_count(bool(row.get("error")) for row in rows),
    }


def format_totals_table(rows: Rows) -> str:
    """Format how often the verdict and the report agree with the ground truth, over all runs."""
    scored = [row for row in rows if row["table"] != "hardware" and row.get("normalized_return")]
    closed_loop = [row for row in scored if row["table"].startswith("closed_loop")]
    sections = {
        "Closed loop": list_closed_loop_totals(closed_loop),
        "Logs": list_log_totals([row for row in scored if row not in closed_loop]),
        "Hardware": list_hardware_totals(select_rows(rows, table="hardware")),
        "All": list_report_totals(rows),
    }
    lines = [[section, *total] for section, totals in sections.items() for total in totals.items()]
    return format_markdown_table(["Runs", "Measure", "Result"], lines)


def format_speed_table(rows: Rows) -> str:
    """Format the measurements of speed.py."""
    return format_markdown_table(list(rows[0]), [row.values() for row in rows])


NO_TRANSLATOR = {"No translator": "unadapted_baseline"}
TRUE_MAP = {"True map": "true_map_return"}
ESTIMATE = {"Estimated": "estimated_return"}
SUPERVISED = {"Supervised": "supervised_baseline"}
# The tables of runs.csv, under their names in its column `table` and in the documentation.
RUN_TABLES = {
    "legged": partial(format_target_table, extra_columns=NO_TRANSLATOR),
    "closed_loop_legged": partial(format_target_table, extra_columns=NO_TRANSLATOR),
    "robots": format_target_table,
    "physics": partial(format_target_table, extra_columns=TRUE_MAP),
    "linear": partial(
        format_target_table,
        extra_columns={"Moments": "moment_baseline", "Pairs": "paired_baseline"},
    ),
    "closed_loop_robots": partial(format_target_table, extra_columns=TRUE_MAP),
    "closed_loop_control": partial(format_target_table, extra_columns=ESTIMATE, heading="Return"),
    "cameras": partial(
        format_target_table,
        extra_columns=SUPERVISED | {"Poster": "poster_baseline"},
        heading="Return",
    ),
    "control": format_target_table,
    "hardware": partial(format_target_table, column="max_true_error", worst=max),
    "shifts": partial(
        format_target_table,
        extra_columns={"Unadapted": "unadapted_baseline"} | SUPERVISED,
        heading="Adapted",
        column="reward",
        digits=3,
    ),
    "validation": format_validation_table,
}
# For each other table, the stem of its CSV file and its function.
FILE_TABLES = {
    "ablation": ("ablation", format_ablation_table),
    "restarts": ("ablation", format_restarts_table),
    "totals": ("runs", format_totals_table),
    "speed": ("speed", format_speed_table),
}


def add_recorded_baselines(rows: Rows) -> Rows:
    """Return `rows` with the columns of baselines.csv, each a mean over its case's seeds."""
    baselines = group_rows(read_results(RESULTS_DIRECTORY / "baselines.csv"), "case")
    extended_rows = []
    for row in rows:
        runs = baselines.get(row["case"], [])
        columns = [name for run in runs for name in run if name.endswith(("_baseline", "_return"))]
        means = {column: format_statistic(runs, column, 4) for column in columns}
        extended_rows.append(row | {column: text for column, text in means.items() if text})
    return extended_rows


def print_tables(rows: Rows) -> None:
    """Print the tables that have any of the runs `rows`, and then the totals."""
    for name, runs in group_rows(add_recorded_baselines(rows), "table").items():
        print(f"\n{name}\n{RUN_TABLES[name](runs)}")
    print(f"\ntotals\n{format_totals_table(rows)}")


def format_recorded_table(name: str) -> str:
    """Format the table `name` from the committed results."""
    if name in RUN_TABLES:
        runs = select_rows(read_results(RESULTS_DIRECTORY / "runs.csv"), table=name)
        rows, format_table = add_recorded_baselines(runs), RUN_TABLES[name]
    else:
        stem, format_table = FILE_TABLES[name]
        rows = read_results(RESULTS_DIRECTORY / f"{stem}.csv")
    return format_table(rows) if rows else "Not measured on this version."


def update_tables(page: str) -> str:
    """Return `page` with each block from `<!-- table: NAME -->` to `<!-- end -->` regenerated."""

    def format_block(match: re.Match) -> str:
        return f"<!-- table: {match[1]} -->\n{format_recorded_table(match[1])}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", format_block, page, flags=re.DOTALL)
