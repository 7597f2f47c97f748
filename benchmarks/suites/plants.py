"""Small simulated plants whose logs are difficult or broken."""

import numpy as np

import dynaae_np as dynaae
from dynaae_np.types import Array
from harness import metrics, runner
from harness.measurement import time_call
from harness.result_cache import Row
from suites import RunContext
from tasks import plants, simulation
from tasks.validation_cases import PlantCase


def run_alignment(case: PlantCase, context: RunContext) -> Row:
    """Align one target, and return the expert's return behind the translator, and its report."""
    seed = context.seed
    sensors = plants.SENSORS[case.sensors]
    sources = [
        plants.collect_episodes(case.plant, plants.observe_state, is_expert, seed).to_transitions()
        for is_expert in ([False, True] if case.is_expert else [False])
    ]
    target_seed = seed + simulation.TARGET_SEED_OFFSET
    episodes = plants.collect_episodes(
        case.plant, sensors, case.is_expert, target_seed, case.step_count
    )
    log = episodes.to_transitions()
    next_observations = log.next_observations.copy()
    if case.has_resets:
        next_observations[:-1] = log.observations[1:]
    actions = case.transform_actions(log.actions)
    target = dynaae.Transitions(log.observations, actions, next_observations)
    translator, seconds = time_call(
        lambda: runner.align_without_raising(sources, target, seed=seed)
    )
    controllers = [  # the evaluation simulates its episodes in parallel
        translator.make_controller(case.plant.expert_policy)
        for _ in range(plants.EVALUATION_EPISODE_COUNT)
    ]

    def select_action(readings: Array) -> Array:
        actions = [controller(row) for controller, row in zip(controllers, readings, strict=True)]
        return case.transform_actions(np.array(actions))

    normalized_return = plants.compute_normalized_return(case.plant, sensors, select_action, seed)
    row = {"seconds": seconds, "normalized_return": normalized_return}
    row |= metrics.summarize_report(translator.report)
    states = episodes.states[:, :-1].reshape(len(target), -1)
    return row | metrics.summarize_sensor_errors(
        translator.report, translator, target.observations, states
    )
