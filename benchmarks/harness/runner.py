"""The benchmarks' common options, their process pool, and their CSV output."""

import argparse
import csv
import fnmatch
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits
from tqdm import tqdm

import dynaae_np as dynaae
from dynaae_np.poster import digits
from harness.result_cache import PACKAGE_DIRECTORY, TASKS_DIRECTORY, ResultCache, Row
from harness.result_tables import RESULTS_DIRECTORY, read_results

BENCHMARK_DIRECTORY = Path(__file__).parent.parent
REPORTED_SEEDS = list(range(10))
FIRST_TUNING_SEED = 100
BASELINE_SEEDS = (0, 11, FIRST_TUNING_SEED)  # the first default, recorded and tuning seeds


def build_parser(description: str, seeds: Sequence[int] | None = None) -> argparse.ArgumentParser:
    """Return a parser with the options of every benchmark. `seeds` is the default of --seeds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        default=seeds,
        help=f"default: {seeds or REPORTED_SEEDS}. Seeds from {FIRST_TUNING_SEED} are for tuning",
    )
    parser.add_argument(
        "--workers", type=int, default=os.process_cpu_count(), help="default: one for each core"
    )
    parser.add_argument(
        "--out", type=Path, default=BENCHMARK_DIRECTORY / "runs", help="the cache directory"
    )
    parser.add_argument(
        "--record", action="store_true", help="merge the finished runs into benchmarks/results"
    )
    return parser


class _SelectCases(argparse.Action):
    """Store the cases in `const` that match any of the given glob patterns."""

    def __call__(self, parser, namespace, patterns, option_string=None) -> None:
        matches = set()
        for pattern in patterns:
            names = fnmatch.filter(self.const, pattern)
            if not names:
                parser.error(f"--cases: {pattern!r} matches none of {self.const}")
            matches.update(names)
        namespace.cases = [name for name in self.const if name in matches]


def build_case_parser(
    description: str, cases: Iterable[str], seeds: Sequence[int], has_baselines: bool = True
) -> argparse.ArgumentParser:
    """Return the parser of `build_parser`, with --cases and, if `has_baselines`, its option."""
    cases = list(cases)
    parser = build_parser(description, seeds)
    parser.add_argument(
        "--cases",
        action=_SelectCases,
        nargs="*",
        const=cases,
        default=cases,
        metavar="PATTERN",
        help="glob patterns. With none, only report the finished runs. Default: %(default)s",
    )
    if has_baselines:
        parser.add_argument(
            "--baselines-only",
            action="store_true",
            help="only cache what does not depend on the alignment: logs, baselines and agents",
        )
    return parser


def run_main(main: Callable[[], None]) -> None:
    """Call `main`, and report invalid input or an interruption in one line."""
    try:
        main()
    except (ValueError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")


def open_result_cache(name: str, options: argparse.Namespace, *inputs: Any) -> ResultCache:
    """Open the cache of the script `name`, keyed by `inputs` and by the code that it runs."""
    script = BENCHMARK_DIRECTORY / f"{name}.py"
    metrics = BENCHMARK_DIRECTORY / "harness" / "metrics.py"
    code = PACKAGE_DIRECTORY, TASKS_DIRECTORY, metrics, script
    return ResultCache.open(options.out, name, *code, *inputs)


def run_jobs(job: Callable[..., list[Row] | None], jobs: list[tuple], workers: int) -> list[Row]:
    """Call `job(*arguments)` for each tuple of `jobs` in order, and concatenate any results."""
    if not jobs:
        return []
    # Hide the workers' progress bars. tqdm reads TQDM_* defaults on import, so this process keeps
    # its bar. TQDM_DISABLE would have no effect, since the package passes `disable` explicitly.
    os.environ["TQDM_DELAY"] = "inf"
    context = multiprocessing.get_context("spawn")
    with context.Pool(min(workers, len(jobs)), _initialize_worker) as pool:
        results = pool.imap(partial(_call_job, job), jobs)
        rows = [row for rows in tqdm(results, total=len(jobs), disable=None) for row in rows]
        pool.close()
        pool.join()
    return rows


def _initialize_worker() -> None:
    threadpool_limits(1)


def _call_job(job: Callable[..., list[Row] | None], arguments: tuple) -> list[Row]:
    return job(*arguments) or []


def write_results(name: str, rows: list[Row], cache: ResultCache, record: bool) -> Path:
    """Write `rows` to `name`.csv: in benchmarks/results if `record`, and otherwise in `cache`."""
    path = (RESULTS_DIRECTORY if record else cache.directory) / f"{name}.csv"
    columns = dict.fromkeys(column for row in rows for column in row)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow({column: _round_float(value) for column, value in row.items()})
    print(f"Wrote {path}")
    return path


def _round_float(value: Any) -> Any:
    return round(value, 4) if isinstance(value, float) else value


def run_benchmark(
    name: str,
    options: argparse.Namespace,
    cache: ResultCache,
    job: Callable[..., None],
    jobs: list[tuple],
    order: Mapping[str, Iterable],
) -> Path | None:
    """Run `jobs`, then write the finished runs in `cache`, even after an error or an interruption.

    The output includes the runs of earlier commands with the same code and data, so that cases can
    have different seeds. Tuning seeds and reported seeds are never written together. With
    --record, the runs are merged into the recorded ones, as `merge_recorded_rows` describes.

    Args:
        name: The stem of the CSV file.
        options: The options of `build_case_parser`.
        cache: Where `job` stores its rows.
        job: A module-level function.
        jobs: The arguments of each call to `job`.
        order: For each column that identifies a case, all of its values in the intended order.

    Returns:
        The path of the CSV file, or None if there are no rows.
    """
    is_tuning = max(options.seeds) >= FIRST_TUNING_SEED
    if is_tuning and (options.record or min(options.seeds) < FIRST_TUNING_SEED):
        expected = "tuning seeds without reported seeds or --record"
        raise ValueError(f"--seeds: found {options.seeds}; expected {expected}")
    path = None
    try:
        run_jobs(job, jobs if options.cases else [], options.workers)
    finally:
        rows = [row for row in cache.read_rows() if (row["seed"] >= FIRST_TUNING_SEED) == is_tuning]
        if rows:
            if options.record:
                rows = merge_recorded_rows(RESULTS_DIRECTORY / f"{name}.csv", rows, cache, order)
            path = write_results(name, _sort_rows(rows, order), cache, options.record)
    return path


def merge_recorded_rows(
    path: Path, rows: list[Row], cache: ResultCache, order: Mapping[str, Iterable]
) -> list[Row]:
    """Return `rows`, and the rows in the CSV file `path` of the other cases that still exist.

    A case's new runs replace all of its recorded ones, so that no mean mixes two versions of the
    code. The column `cache` names the digest of the code and data that produced each run.
    """
    new_cases = {tuple(row[column] for column in order) for row in rows}
    kept_rows = [
        row
        for row in (read_results(path) if path.exists() else [])
        if tuple(row[column] for column in order) not in new_cases
        and all(row[column] in values for column, values in order.items())
    ]
    if kept_rows:
        print(f"Kept {len(kept_rows)} runs that other code or data produced")
    return kept_rows + [row | {"cache": cache.directory.name} for row in rows]


def _sort_rows(rows: list[Row], order: Mapping[str, Iterable]) -> list[Row]:
    def get_sort_key(row: Row) -> list[int]:
        indices = [list(values).index(row[column]) for column, values in order.items()]
        return [*indices, int(row["seed"])]

    return sorted(rows, key=get_sort_key)


def is_baseline_seed(seed: int) -> bool:
    """Return whether costly baselines run on `seed`."""
    return seed in BASELINE_SEEDS


def split_dataset(
    train: digits.LabeledImages, test: digits.LabeledImages, seed: int
) -> tuple[digits.LabeledImages, ...]:
    """Return source, target and evaluation images. Tuning seeds never see the `test` split."""
    if seed >= FIRST_TUNING_SEED:
        train_count = len(train.labels) * 11 // 12
        test = train.select_rows(slice(train_count, None))
        train = train.select_rows(slice(train_count))
    return *digits.halves(train, seed), test


def align_without_raising(*args: Any, **kwargs: Any) -> dynaae.Translator:
    """Return the translator of `dynaae.align`, even if it fails validation."""
    try:
        return dynaae.align(*args, **kwargs)
    except dynaae.AlignmentError as error:
        return error.translator


def adapt_without_raising(*args: Any, **kwargs: Any) -> dynaae.Agent:
    """Return the agent of `dynaae.adapt`, even if it fails validation."""
    try:
        return dynaae.adapt(*args, **kwargs)
    except dynaae.AlignmentError as error:
        return error.agent


def calibrate_without_raising(*args: Any, **kwargs: Any) -> dynaae.Translator:
    """Return the translator of `gym.calibrate_translator`, even if it fails validation."""
    from dynaae_np import gym  # the digit benchmarks run without Gymnasium

    try:
        return gym.calibrate_translator(*args, **kwargs)
    except dynaae.AlignmentError as error:
        return error.translator
