"""Run the benchmark cases of cases.py, and print or record their results."""

import argparse
import fnmatch
import sys
from functools import partial
from pathlib import Path

from cases import CASES, REGRESSION_CASES
from harness import regression, result_tables, runner
from harness.result_cache import PACKAGE_DIRECTORY, ResultCache, Row, compute_digest
from harness.result_tables import RESULTS_DIRECTORY
from harness.scheduler import Run, execute_groups
from suites import RunContext

DEFAULT_SEEDS = [0, 1, 2, 3, 4]
BENCHMARK_CODE = [
    runner.BENCHMARK_DIRECTORY / name
    for name in ("cases.py", "suites", "tasks", "harness/metrics.py")
]


def parse_options(arguments: list[str] | None) -> argparse.Namespace:
    """Parse `arguments`, and fill in the seeds."""
    parser = runner.build_parser(__doc__, DEFAULT_SEEDS)
    parser.add_argument("--data", type=Path, help="the directory of policies and recordings")
    parser.add_argument(
        "--cases",
        nargs="*",
        default=["*"],
        metavar="GLOB",
        help="such as 'robots/Hopper/*'; they run in this order. With none, report finished runs",
    )
    parser.add_argument("--list", action="store_true", help="only print the selected cases")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--baselines", action="store_true", help="run the cases' baselines instead")
    modes.add_argument(
        "--regression",
        action="store_true",
        help="compare a subset with its reference, on one tuning seed. --record replaces that",
    )
    options = parser.parse_args(arguments)
    if (options.record or options.regression or options.baselines) and not options.data:
        parser.error("--record, --regression and --baselines require --data")
    if options.regression:
        if options.seeds:
            parser.error(f"--seeds: --regression always uses seed {runner.FIRST_TUNING_SEED}")
        options.seeds = [runner.FIRST_TUNING_SEED]
    else:
        options.seeds = options.seeds or DEFAULT_SEEDS
        runner.validate_seeds(options.seeds, options.record)
    return options


def select_cases(options: argparse.Namespace) -> list[str]:
    """Return the names of the cases that `options` select, in the order of their patterns."""
    candidates = REGRESSION_CASES if options.regression else list(CASES)
    if options.baselines:
        candidates = [name for name in candidates if CASES[name].compute_baselines]
    if not options.data and not options.list:
        candidates = [
            name for name in candidates if CASES[name].is_data_optional or not CASES[name].data_file
        ]
    names = []
    for pattern in options.cases:
        if not (matches := fnmatch.filter(candidates, pattern)):
            raise ValueError(f"--cases: {pattern!r} matches none. See --list; some need --data")
        names += matches
    for name in names:
        if options.data and not (path := options.data / CASES[name].data_file).exists():
            raise FileNotFoundError(f"--data: the case {name!r} needs {path}")
    return list(dict.fromkeys(names))


def compute_row(name: str, is_baseline: bool, context: RunContext) -> Row:
    """Run the case `name` or its baselines. Unlike a case, a name can be sent to a process."""
    case = CASES[name]
    return case.compute_baselines(context) if is_baseline else case.run(context)


def group_runs(names: list[str], options: argparse.Namespace, code_digest: str) -> list[list[Run]]:
    """Return one list of runs for each seed, suite and subject."""
    groups = {}
    for seed in dict.fromkeys(options.seeds):
        context = RunContext(seed, options.data, options.out)
        for name in names:
            key = {"case": name, "seed": seed, "table": CASES[name].table, "code": code_digest}
            run = Run(key, partial(compute_row, name, options.baselines, context))
            groups.setdefault((seed, name.rpartition("/")[0]), []).append(run)
    return list(groups.values())


def merge_rows(recorded_rows: list[Row], rows: list[Row], *columns: str) -> list[Row]:
    """Return `rows`, and the recorded rows that none equals in `columns`, in the cases' order."""
    new_keys = {tuple(str(row[column]) for column in columns) for row in rows}
    kept_rows = [
        row
        for row in recorded_rows
        if row["case"] in CASES and tuple(row[column] for column in columns) not in new_keys
    ]
    case_indices = {name: index for index, name in enumerate(CASES)}
    return sorted(kept_rows + rows, key=lambda row: (case_indices[row["case"]], int(row["seed"])))


def record_rows(stem: str, rows: list[Row], code_digest: str) -> list[Row]:
    """Merge `rows` into benchmarks/results/`stem`.csv, and return that file's rows.

    runs.csv holds the runs of one version of the package, so those of another `code_digest` are
    removed. In the other files, a case keeps its rows until it is recorded again.
    """
    path = RESULTS_DIRECTORY / f"{stem}.csv"
    recorded_rows = result_tables.read_results(path)
    if stem == "runs":
        recorded_rows = result_tables.select_rows(recorded_rows, code=code_digest)
        rows = merge_rows(recorded_rows, rows, "case", "seed")
    else:
        rows = merge_rows(recorded_rows, [row for row in rows if "error" not in row], "case")
    return result_tables.write_results(path, rows)


def main(arguments: list[str] | None = None) -> int:
    """Run the selected cases, and return 1 after a crash or a regression, or otherwise 0."""
    options = parse_options(arguments)
    names = select_cases(options)
    if options.list:
        print(*names, sep="\n")
        return 0

    stem = "baselines" if options.baselines else "runs"
    code_digest = compute_digest(PACKAGE_DIRECTORY)
    data_files = sorted(options.data.glob("*/*.*")) if options.data else []
    cache = ResultCache.open(options.out, stem, code_digest, *BENCHMARK_CODE, *data_files)
    selected_rows = execute_groups(group_runs(names, options, code_digest), cache, options.workers)
    has_crashed = any("error" in row for row in selected_rows)

    if options.regression:
        if options.record:
            record_rows("regression", selected_rows, code_digest)
        reference_rows = result_tables.read_results(RESULTS_DIRECTORY / "regression.csv")
        regressions = regression.list_regressions(selected_rows, reference_rows)
        print(*regressions, f"{len(regressions)} regressions in {len(names)} cases", sep="\n")
        return int(bool(regressions))

    rows = runner.read_finished_rows(cache, options.seeds)
    if options.record:
        rows = record_rows(stem, rows, code_digest)
    else:
        path = cache.directory / f"{stem}.csv"
        rows = result_tables.write_results(path, merge_rows([], rows))
    if not options.baselines:
        result_tables.print_tables(rows)
    return int(has_crashed)


if __name__ == "__main__":
    sys.exit(runner.run_main(main))
