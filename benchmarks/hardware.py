"""Recordings of a real arm and a real car, split by episodes, with one part's columns scrambled."""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dynaae_np as dynaae
from harness import metrics, result_tables, runner
from harness.result_cache import ResultCache, Row
from tasks.sensors import ActuatorModel, SensorKind, SensorModel
from tasks.simulation import observe_transitions

SEEDS = [0, 1, 2, 3, 4]
ARM_FILE = "schunk_arm.npz"
CAR_FILE = "f1tenth_car.npz"


class BenchmarkCase(NamedTuple):
    """One recording, and how it is divided into a source and a target."""

    file_name: str
    map_actions: bool = False  # the actuators are scrambled too
    split: str = "random"  # the source has "random" or "alternate" episodes, or the "first" half


CASES = {
    "arm, sensors scrambled": BenchmarkCase(ARM_FILE),
    "arm, sensors and actuators scrambled": BenchmarkCase(ARM_FILE, map_actions=True),
    # Neighboring episodes are similar motions, so these halves cover the same states.
    "arm, sensors scrambled, alternate episodes": BenchmarkCase(ARM_FILE, split="alternate"),
    # The arm's first 50 episodes cover other ranges than its last 50.
    "arm, sensors scrambled, split in time": BenchmarkCase(ARM_FILE, split="first"),
    "car, sensors scrambled": BenchmarkCase(CAR_FILE),
    "car, sensors and actuators scrambled": BenchmarkCase(CAR_FILE, map_actions=True),
}


def split_recording(path: Path, split: str, seed: int) -> list[dynaae.Transitions]:
    """Return the source's and the target's halves of the episodes, each in time order."""
    with np.load(path) as file:
        arrays = [file[key] for key in ("observations", "actions", "next_observations")]
        episode_indices = file["episode_index"]
    recording = dynaae.Transitions(*arrays, episode_index=episode_indices)
    episodes = np.unique(episode_indices)
    if split == "random":
        episodes = np.random.default_rng([seed, 2]).permutation(episodes)
    elif split == "alternate":
        episodes = np.concatenate([episodes[seed % 2 :: 2], episodes[1 - seed % 2 :: 2]])
    is_source = np.isin(episode_indices, episodes[: len(episodes) // 2])
    return [recording.take(is_source), recording.take(~is_source)]


def run_case(directory: Path, case: BenchmarkCase, seed: int) -> Row:
    """Align one split, and compare the translator and its report with the ground truth."""
    source, states = split_recording(directory / case.file_name, case.split, seed)
    sensors = SensorModel(SensorKind.SCRAMBLED, states.observations, seed)
    target = observe_transitions(states, sensors)
    actuators = None
    if case.map_actions:
        actuators = ActuatorModel(target.actions.shape[1], seed)
        target = actuators.relabel_transitions(target)

    start_time = time.process_time()
    translator = runner.align_without_raising(
        source, target, seed=seed, map_actions=case.map_actions
    )
    row = {"seconds": time.process_time() - start_time}
    row |= metrics.summarize_report(translator.report)
    row |= metrics.summarize_permutations(translator.report, sensors, actuators)
    return row | metrics.summarize_sensor_errors(
        translator.report, translator, target.observations, states.observations
    )


def run_job(cache: ResultCache, options: argparse.Namespace, seed: int) -> None:
    """Run one seed's cases in one process, in which `align` reuses the source's model."""
    for name in options.cases:
        compute_row = partial(run_case, options.hardware, CASES[name], seed)
        cache.get_or_compute_row({"case": name, "seed": seed}, compute_row)


def main() -> None:
    """Run the benchmark, and print its table."""
    parser = runner.build_case_parser(__doc__, CASES, SEEDS, has_baselines=False)
    parser.add_argument(
        "--hardware", type=Path, required=True, help=f"a directory with {ARM_FILE} and {CAR_FILE}"
    )
    options = parser.parse_args()
    recordings = [options.hardware / file_name for file_name in (ARM_FILE, CAR_FILE)]
    cache = runner.open_result_cache("hardware", options, *recordings)
    jobs = [(cache, options, seed) for seed in options.seeds]
    if path := runner.run_benchmark("hardware", options, cache, run_job, jobs, {"case": CASES}):
        result_tables.print_tables(path)


if __name__ == "__main__":
    runner.run_main(main)
