"""Resumable execution of runs in processes, in which a crash affects only its own run."""

import multiprocessing
import signal
import time
import traceback
from collections import deque
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import NamedTuple

from harness import runner
from harness.result_cache import ResultCache, Row

# A crashed run counts in every mean, as a refusal that earns nothing.
CRASHED_ROW = {"aligned": False, "normalized_return": 0.0, "reward": 0.0}


class Run(NamedTuple):
    """The columns that identify a run, and a picklable function that returns the others."""

    key: Row
    compute_row: Callable[[], Row]


def execute_groups(groups: list[list[Run]], cache: ResultCache, worker_count: int) -> list[Row]:
    """Execute each group's unfinished runs in one process, and return the rows of all runs.

    If a process dies, its current run is stored as crashed, and a new process resumes the group.
    """
    context = multiprocessing.get_context("spawn")
    queue = deque(groups)
    active = {}
    while queue or active:
        if queue and len(active) < worker_count:
            if runs := _list_unfinished_runs(queue.popleft(), cache):
                process = context.Process(target=_execute_runs, args=(runs, cache), daemon=True)
                process.start()
                active[process.sentinel] = process, runs
            continue
        for sentinel in wait(active):
            process, runs = active.pop(sentinel)
            process.join()
            if process.exitcode == -signal.SIGTERM:  # a request to stop, which is no result
                raise KeyboardInterrupt
            if runs := _list_unfinished_runs(runs, cache):
                error = f"the process ended with exit code {process.exitcode}"
                _store_row(runs[0], CRASHED_ROW | {"error": error}, cache)
                queue.appendleft(runs)
    return [cache.get_or_compute_row(run.key, dict) for runs in groups for run in runs]


def format_row(row: Row) -> str:
    """Format a finished run in one line."""
    if "error" in row:
        outcome = [f"CRASHED, {row['error']}"]
    else:
        outcome = [
            f"{column} {value:.3f}"
            for column, value in row.items()
            if column in ("normalized_return", "true_map_return", "reward", "max_true_error")
            or column.endswith("_baseline")
        ]
        if "aligned" in row:
            verdict = "aligned" if row["aligned"] else "REFUSED"
            outcome.append(f"{verdict} [{row['diagnoses']}], {row['seconds']:.0f} s")
        outcome.append(f"{row['total_seconds']:.0f} s in all")
    return f"{row['case']}, seed {row['seed']}: {', '.join(outcome)}"


def _list_unfinished_runs(runs: list[Run], cache: ResultCache) -> list[Run]:
    return [run for run in runs if not cache.has_row(run.key)]


def _execute_runs(runs: list[Run], cache: ResultCache) -> None:
    runner.initialize_worker()
    for run in runs:
        start_time = time.process_time()
        try:
            row = run.compute_row()
        except Exception as error:
            traceback.print_exc()
            row = CRASHED_ROW | {"error": repr(error)}
        _store_row(run, row | {"total_seconds": time.process_time() - start_time}, cache)


def _store_row(run: Run, row: Row, cache: ResultCache) -> None:
    print(format_row(cache.get_or_compute_row(run.key, lambda: row)), flush=True)
