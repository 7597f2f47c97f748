"""Recordings of real machines, split by episodes, with the second part's columns scrambled."""

from pathlib import Path

import numpy as np

import dynaae_np as dynaae
from harness import metrics, runner
from harness.measurement import time_call
from harness.result_cache import Row
from suites import RunContext
from tasks.sensors import ActuatorModel, SensorKind, SensorModel
from tasks.simulation import observe_transitions


def split_recording(path: Path, split: str, seed: int) -> list[dynaae.Transitions]:
    """Return the source's and the target's halves of the episodes, each in time order.

    By `split`, the source has "random" or "alternate" episodes, or the "first" half.
    """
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


def run_alignment(data_file: str, split: str, map_actions: bool, context: RunContext) -> Row:
    """Align one split, and compare the translator and its report with the ground truth."""
    seed = context.seed
    source, states = split_recording(context.data_directory / data_file, split, seed)
    sensors = SensorModel(SensorKind.SCRAMBLED, states.observations, seed)
    log = observe_transitions(states, sensors)
    actuators = None
    if map_actions:
        actuators = ActuatorModel(log.actions.shape[1], seed)
        log = actuators.relabel_transitions(log)
    translator, seconds = time_call(
        lambda: runner.align_without_raising(source, log, seed=seed, map_actions=map_actions)
    )
    row = {"seconds": seconds} | metrics.summarize_report(translator.report)
    row |= metrics.summarize_permutations(translator.report, sensors, actuators)
    return row | metrics.summarize_sensor_errors(
        translator.report, translator, log.observations, states.observations
    )
