"""Compare the label-free validation with the true reward, on difficult and on broken logs."""

import argparse
from functools import partial

import numpy as np

import dynaae_np as dynaae
from dynaae_np.types import Array
from harness import metrics, result_tables, runner
from harness.result_cache import ResultCache, Row
from tasks import plants, simulation
from tasks.digit_source import DigitSource
from tasks.validation_cases import DIGIT_CASES, PLANT_CASES, DigitCase, PlantCase, make_digit_target

SEEDS = [0, 1, 2, 3, 4]
CASES = [*DIGIT_CASES, *PLANT_CASES]


def run_digit_case(source: DigitSource, case: DigitCase) -> Row:
    """Adapt the source's agent to one target, and return its reward and its report."""
    target = make_digit_target(case, source)
    adapted = runner.adapt_without_raising(source.get_agent(), target.log, seed=source.seed)
    row = {"normalized_return": source.normalize_reward(target.reward(adapted), target)}
    return row | metrics.summarize_report(adapted.report)


def run_plant_case(case: PlantCase, seed: int) -> Row:
    """Align one target, and return the expert's return behind the translator, and its report."""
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
    translator = runner.align_without_raising(sources, target, seed=seed)
    controllers = [  # the evaluation simulates its episodes in parallel
        translator.make_controller(case.plant.expert_policy)
        for _ in range(plants.EVALUATION_EPISODE_COUNT)
    ]

    def select_action(readings: Array) -> Array:
        actions = [controller(row) for controller, row in zip(controllers, readings, strict=True)]
        return case.transform_actions(np.array(actions))

    normalized_return = plants.compute_normalized_return(case.plant, sensors, select_action, seed)
    row = {"normalized_return": normalized_return} | metrics.summarize_report(translator.report)
    states = episodes.states[:, :-1].reshape(len(target), -1)
    return row | metrics.summarize_sensor_errors(
        translator.report, translator, target.observations, states
    )


def run_digit_job(cache: ResultCache, options: argparse.Namespace, seed: int) -> None:
    """Run one seed's digit cases."""
    source = DigitSource(seed, options.out)
    for name, case in DIGIT_CASES.items():
        if name not in options.cases:
            continue
        if options.baselines_only:
            source.get_agent()
        else:
            key = {"task": "digits", "case": name, "seed": seed}
            cache.get_or_compute_row(key, partial(run_digit_case, source, case))


def run_job(cache: ResultCache, options: argparse.Namespace, seed: int) -> None:
    """Run one seed's cases in one process, in which `align` reuses the source's model."""
    run_digit_job(cache, options, seed)
    for name, case in PLANT_CASES.items():
        if name in options.cases and not options.baselines_only:
            key = {"task": "plants", "case": name, "seed": seed}
            cache.get_or_compute_row(key, partial(run_plant_case, case, seed))


def main() -> None:
    """Run the benchmark, and print its table."""
    options = runner.build_case_parser(__doc__, CASES, SEEDS).parse_args()
    cache = runner.open_result_cache("validation", options)
    jobs = [(cache, options, seed) for seed in options.seeds]
    if path := runner.run_benchmark("validation", options, cache, run_job, jobs, {"case": CASES}):
        result_tables.print_tables(path)


if __name__ == "__main__":
    runner.run_main(main)
