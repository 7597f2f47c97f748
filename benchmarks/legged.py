"""Published walking policies on a quadruped and a humanoid, with the faults of real deployments."""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from gymnasium.wrappers import TransformReward

import dynaae_np as dynaae
from harness import metrics, result_tables, runner
from harness.measurement import time_calibration, time_call
from harness.result_cache import ResultCache, Row
from tasks import simulation
from tasks.legged import ROBOTS, Fault, LeggedTask
from tasks.legged_findings import summarize_findings

SEEDS = [0, 1, 2, 3, 4]
MAX_STEPS = 15_000
ACTUATOR_FAULTS = (Fault.JOINT_ORDER, Fault.JOINT_SIGN)
# No fault moves the first joint. Its actuator and sign tell the robot from its mirror image.
KNOWN_ACTUATOR = {"action[0]": ("action[0]", 1.0)}


class BenchmarkCase(NamedTuple):
    """One target. By default it is aligned from a random log, with no known column."""

    faults: tuple[Fault, ...] = ()
    is_closed_loop: bool = False
    known_columns: dict | None = None


CASES = {
    "unchanged": BenchmarkCase(),
    **{fault.value: BenchmarkCase((fault,)) for fault in Fault},
    "closed loop, unchanged": BenchmarkCase(is_closed_loop=True),
    "closed loop, all but physics": BenchmarkCase(
        tuple(fault for fault in Fault if fault is not Fault.PHYSICS), True, KNOWN_ACTUATOR
    ),
    "closed loop, all nine": BenchmarkCase(tuple(Fault), True, KNOWN_ACTUATOR),
}


def find_translator(task: LeggedTask, case: BenchmarkCase) -> tuple[dynaae.Translator, Row]:
    """Return the translator of `case`, even if it is refused, and the columns of its cost."""
    sources = task.get_source_logs()
    options = {
        "map_actions": any(fault in ACTUATOR_FAULTS for fault in case.faults),
        "known_columns": case.known_columns,
    }
    if case.is_closed_loop:
        env = TransformReward(task.make_env(case.faults), lambda reward: np.nan)
        seed = task.seed + simulation.CALIBRATION_SEED_OFFSET
        return time_calibration(
            sources, env, task.policy, max_steps=MAX_STEPS, seed=seed, **options
        )
    target = task.get_target_log(case.faults)
    align = partial(runner.align_without_raising, sources, target, seed=task.seed, **options)
    translator, seconds = time_call(partial(align, policy=task.policy))
    return translator, {"seconds": seconds}


def run_case(task: LeggedTask, case: BenchmarkCase) -> Row:
    """Translate one target, and compare the translator and its report with the ground truth."""
    translator, cost = find_translator(task, case)
    row = {
        "normalized_return": task.compute_translated_return(translator, case.faults),
        "unadapted_baseline": task.get_untranslated_return(case.faults),
        "identity": metrics.is_identity(translator, task.get_source_logs()[0]),
        "stateful": translator.is_stateful,
    }
    row |= cost | summarize_findings(translator.report, task.robot, case.faults)
    return row | metrics.summarize_report(translator.report)


def cache_baselines(task: LeggedTask, case: BenchmarkCase) -> None:
    """Simulate all that `case` needs and that does not depend on the alignment."""
    task.get_source_logs()
    task.get_untranslated_return(case.faults)
    if not case.is_closed_loop:
        task.get_target_log(case.faults)


def run_job(cache: ResultCache, options: argparse.Namespace, robot: str, seed: int) -> None:
    """Run one robot's cases in one process, in which `align` reuses the source's model."""
    task = LeggedTask(options.legged, robot, seed, options.out)
    for name in options.cases:
        if options.baselines_only:
            cache_baselines(task, CASES[name])
        else:
            key = {"robot": robot, "case": name, "seed": seed}
            cache.get_or_compute_row(key, partial(run_case, task, CASES[name]))


def main() -> None:
    """Run the benchmark, and print its table."""
    parser = runner.build_case_parser(__doc__, CASES, SEEDS)
    parser.add_argument(
        "--legged", type=Path, required=True, help="a directory of ROBOT.xml and ROBOT.npz"
    )
    parser.add_argument("--robots", nargs="+", choices=ROBOTS, default=list(ROBOTS))
    options = parser.parse_args()
    files = [*sorted(options.legged.glob("*.xml")), *sorted(options.legged.glob("*.npz"))]
    cache = runner.open_result_cache("legged", options, *files)
    jobs = [(cache, options, robot, seed) for seed in options.seeds for robot in options.robots]
    order = {"case": CASES, "robot": ROBOTS}
    if path := runner.run_benchmark("legged", options, cache, run_job, jobs, order):
        result_tables.print_tables(path)


if __name__ == "__main__":
    runner.run_main(main)
