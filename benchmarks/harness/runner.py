"""What the benchmark scripts share: their options, their seeds, and calls that do not raise."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

import dynaae_np as dynaae
from dynaae_np.poster import digits
from harness.result_cache import ResultCache, Row

BENCHMARK_DIRECTORY = Path(__file__).parent.parent
FIRST_TUNING_SEED = 100


def build_parser(description: str, default_seeds: Sequence[int]) -> argparse.ArgumentParser:
    """Return a parser with the common options. The caller applies `default_seeds`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--seeds",
        type=int,
        nargs="+",
        help=f"default: {default_seeds}. Seeds from {FIRST_TUNING_SEED} are for tuning",
    )
    parser.add_argument(
        "--workers",
        type=parse_worker_count,
        default=os.process_cpu_count(),
        help="default: one for each core",
    )
    parser.add_argument(
        "--out", type=Path, default=BENCHMARK_DIRECTORY / "runs", help="the cache directory"
    )
    parser.add_argument(
        "--record", action="store_true", help="merge the finished runs into benchmarks/results"
    )
    return parser


def parse_worker_count(text: str) -> int:
    """Parse a positive integer."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"found {text}; expected at least 1")
    return int(text)


def run_main[T](main: Callable[[], T]) -> T:
    """Return `main()`, and report invalid input or an interruption in one line."""
    # Hide the workers' progress bars. tqdm reads TQDM_* defaults on import, so a bar of this
    # process stays. TQDM_DISABLE would have no effect, since the package passes `disable`.
    os.environ["TQDM_DELAY"] = "inf"
    try:
        return main()
    except (ValueError, OSError) as error:
        print("error:", *str(error).split(), file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command resumes.")


def initialize_worker() -> None:
    """Limit this process to one BLAS thread, so that its results and CPU times are repeatable."""
    threadpool_limits(1)


def validate_seeds(seeds: list[int], record: bool) -> None:
    """Raise a ValueError if tuning seeds would be mixed with reported ones, or recorded."""
    if max(seeds) >= FIRST_TUNING_SEED and (record or min(seeds) < FIRST_TUNING_SEED):
        expected = "tuning seeds without reported seeds or --record"
        raise ValueError(f"--seeds: found {seeds}; expected {expected}")


def read_finished_rows(cache: ResultCache, seeds: list[int]) -> list[Row]:
    """Return the rows in `cache` of every tuning seed or every reported seed, as `seeds` are.

    They include the runs of earlier commands, so that cases can have different seeds.
    """
    is_tuning = max(seeds) >= FIRST_TUNING_SEED
    rows = [row for row in cache.read_rows() if (row["seed"] >= FIRST_TUNING_SEED) == is_tuning]
    if not rows:
        raise ValueError(f"--out: found no finished run of this code in {cache.directory}")
    return rows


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
