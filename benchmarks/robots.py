"""Published policies on MuJoCo robots whose sensors, actuators, physics or timing have changed."""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import dynaae_np as dynaae
from harness import metrics, result_tables, runner
from harness.measurement import time_call
from harness.result_cache import ResultCache, Row
from tasks import linear_baselines, robots
from tasks.robots import Physics, PublishedPolicy, RobotTask
from tasks.sensors import ActuatorModel, SensorKind, SensorModel
from tasks.simulation import observe_transitions

SEEDS = [0, 1, 2, 3, 4]
# Hopper's linear policy is omitted: sensor errors of 1.5% scale its return by 0.6 to 1.7.
LINEAR_POLICY_ROBOTS = ("Swimmer", "HalfCheetah", "Walker2d", "Ant")


class BenchmarkCase(NamedTuple):
    """One target. The defaults are 5,000 random steps through scrambled sensors."""

    group: str  # selects the result table. "linear" uses the linear policies, the rest the MLPs
    sensors: SensorKind = SensorKind.SCRAMBLED
    step_count: int = 5000
    target_behavior: str = "random"
    source_behaviors: tuple[str, ...] = ("random", "policy")
    robot_names: tuple[str, ...] = robots.LEGGED_ROBOTS
    physics: Physics = robots.SOURCE_PHYSICS
    has_base_velocity: bool = True
    row_shift: int = 0  # each row holds the action of this many rows earlier
    map_actions: bool = False  # the actuators are scrambled too
    has_known_columns: bool = False
    has_baselines: bool = False
    expected_codes: tuple[str, ...] = ()  # the diagnoses that describe the mismatch


def make_linear_case(sensors: SensorKind, target_behavior: str, **changes) -> BenchmarkCase:
    """Return a case for the linear policies, with 20,000 steps unless `changes` sets another."""
    case = BenchmarkCase("linear", sensors, robots.TRANSITION_COUNT, target_behavior)
    return case._replace(robot_names=LINEAR_POLICY_ROBOTS, has_baselines=True)._replace(**changes)


def make_physics_case(parameter: str, factor: float) -> BenchmarkCase:
    """Return the case in which the `Physics` field `parameter` is `factor`."""
    codes = ("dynamics_mismatch",)
    if parameter in ("gear", "mass"):  # a heavier body moves as if its motors were weaker
        codes += ("action_mismatch",)
    return BenchmarkCase("physics", physics=Physics(**{parameter: factor}), expected_codes=codes)


RATE_CASE = BenchmarkCase("timing", expected_codes=("time_step_mismatch",))
CASES = {
    "policy's log, mixed": make_linear_case(SensorKind.MIXED, "policy"),
    "policy's log, mixed, with extras": make_linear_case(SensorKind.EXTRAS, "policy"),
    "policy's log, mixed, 2% noise": make_linear_case(SensorKind.NOISY, "policy"),
    "random log, scrambled": make_linear_case(SensorKind.SCRAMBLED, "random"),
    "random log, mixed": make_linear_case(SensorKind.MIXED, "random"),
    "policy's log, saturating": make_linear_case(
        SensorKind.SATURATING, "policy", robot_names=("Swimmer", "HalfCheetah")
    ),
    "policy's log of 2,000 steps, mixed": make_linear_case(
        SensorKind.MIXED, "policy", step_count=2000, has_baselines=False
    ),
    "policy's log, mixed, random source only": make_linear_case(
        SensorKind.MIXED, "policy", source_behaviors=("random",), has_baselines=False
    ),
    "sensors scrambled": BenchmarkCase("mlp", robot_names=(*robots.LEGGED_ROBOTS, "Reacher")),
    "sensors and actuators scrambled": BenchmarkCase(
        "mlp", map_actions=True, has_known_columns=True
    ),
    "sensors and actuators scrambled, no known column": BenchmarkCase(
        "mlp", map_actions=True, robot_names=("Ant",), expected_codes=("ambiguous",)
    ),
    "sensors mixed, 20,000 steps": BenchmarkCase("mlp", SensorKind.MIXED, robots.TRANSITION_COUNT),
    "mass × 0.7": make_physics_case("mass", 0.7),
    "mass × 1.2": make_physics_case("mass", 1.2),
    "mass × 1.5": make_physics_case("mass", 1.5),
    "gear × 0.7": make_physics_case("gear", 0.7),
    "gear × 1.5": make_physics_case("gear", 1.5),
    "damping × 0.7": make_physics_case("damping", 0.7),
    "damping × 1.5": make_physics_case("damping", 1.5),
    "delay of 1 step": BenchmarkCase("faults", physics=Physics(action_delay=1)),
    "delay of 2 steps": BenchmarkCase("faults", physics=Physics(action_delay=2)),
    "no base velocity": BenchmarkCase("faults", has_base_velocity=False),
    "filtered velocities": BenchmarkCase("faults", physics=Physics(velocity_memory=0.7)),
    "noise of 2%": BenchmarkCase("faults", SensorKind.NOISY_SCRAMBLED),
    "other units only": BenchmarkCase("faults", SensorKind.UNITS),
    "shifted rows": BenchmarkCase("timing", row_shift=1, expected_codes=("action_delay",)),
    "control rate × 0.5": RATE_CASE._replace(physics=Physics(time_step=2.0)),
    "control rate × 2": RATE_CASE._replace(physics=Physics(time_step=0.5)),
}


class Problem(NamedTuple):
    """The inputs of one alignment, and its ground truth."""

    sources: list[dynaae.Transitions]
    target: dynaae.Transitions
    target_states: dynaae.Transitions
    sensors: SensorModel
    actuators: ActuatorModel | None


def make_problem(task: RobotTask, case: BenchmarkCase) -> Problem:
    """Return the logs of `case`. Without a policy, the source has only its random log."""
    behaviors = case.source_behaviors if task.policy else ("random",)
    sources = [task.get_states("source", behavior) for behavior in behaviors]
    states = task.get_states("target", case.target_behavior, case.physics, case.step_count)
    missing_indices = () if case.has_base_velocity else robots.BASE_VELOCITY_INDICES[task.robot]
    sensors = SensorModel(case.sensors, states.observations, task.seed, missing_indices)
    target = observe_transitions(states, sensors)
    target = target.replace(actions=np.roll(target.actions, case.row_shift, axis=0))
    actuators = None
    if case.map_actions:
        actuators = ActuatorModel(target.actions.shape[1], task.seed)
        target = actuators.relabel_transitions(target)
    return Problem(sources, target, states, sensors, actuators)


def get_baselines(task: RobotTask, case: BenchmarkCase, problem: Problem) -> Row:
    """Return the normalized returns that do not depend on the alignment."""
    if not task.policy:
        return {}
    task.get_reference_returns()
    if case.group == "physics":
        return {"true_map_return": task.get_true_map_return(case.physics, case.map_actions)}
    if not case.has_baselines:
        return {}

    readings = problem.target.observations
    states = problem.target_states.observations
    maps = {}
    has_noise = case.sensors in (SensorKind.NOISY, SensorKind.SATURATING)
    if has_noise or runner.is_baseline_seed(task.seed):
        maps["paired_baseline"] = linear_baselines.fit_paired_baseline(readings, states)
    if runner.is_baseline_seed(task.seed):
        source = task.get_states("source", case.target_behavior).observations
        maps["moment_baseline"] = linear_baselines.fit_moment_matching_baseline(readings, source)
        maps["unadapted_baseline"] = lambda observation: observation[: states.shape[1]]
    key = case.sensors, case.target_behavior, case.step_count
    return {
        name: task.get_baseline_return((name, *key), translate, problem.sensors)
        for name, translate in maps.items()
    }


def run_case(task: RobotTask, case: BenchmarkCase) -> Row:
    """Align one target, and compare the translator and its report with the ground truth."""
    problem = make_problem(task, case)
    known_columns = None
    if case.has_known_columns and task.robot in robots.KNOWN_ACTUATORS:
        known_columns = problem.actuators.get_known_columns(robots.KNOWN_ACTUATORS[task.robot])
    align = partial(
        runner.align_without_raising,
        problem.sources,
        problem.target,
        seed=task.seed,
        policy=task.policy,
        map_actions=case.map_actions,
        known_columns=known_columns,
    )
    translator, seconds = time_call(align)
    row = {"group": case.group, "seconds": seconds}

    if task.policy:
        row["normalized_return"] = task.compute_translated_return(
            translator, problem.sensors, problem.actuators, case.physics
        )
    row |= get_baselines(task, case, problem)
    row |= metrics.summarize_report(translator.report, case.expected_codes)
    row |= metrics.summarize_permutations(translator.report, problem.sensors, problem.actuators)
    return row | metrics.summarize_sensor_errors(
        translator.report,
        translator,
        problem.target.observations,
        problem.target_states.observations,
    )


def get_policy_directory(case: BenchmarkCase, options: argparse.Namespace) -> Path | None:
    """Return the option that holds the policies of `case`."""
    return options.policies if case.group == "linear" else options.mlp_policies


def is_runnable(case: BenchmarkCase, options: argparse.Namespace) -> bool:
    """Return whether `case` has its policies. With none at all, the MLP cases measure errors."""
    if options.policies or options.mlp_policies:
        return get_policy_directory(case, options) is not None
    return case.group != "linear"


def run_job(cache: ResultCache, options: argparse.Namespace, robot: str, seed: int) -> None:
    """Run one robot's cases in one process, in which `align` reuses the source's model."""
    for name in options.cases:
        case = CASES[name]
        if robot not in case.robot_names or not is_runnable(case, options):
            continue
        directory = get_policy_directory(case, options)
        policy = PublishedPolicy(directory / f"{robot}.npz") if directory else None
        task = RobotTask(robot, policy, seed, options.out)
        if options.baselines_only:
            get_baselines(task, case, make_problem(task, case))
        else:
            key = {"robot": robot, "case": name, "seed": seed}
            cache.get_or_compute_row(key, partial(run_case, task, case))


def main() -> None:
    """Run the benchmark, and print its tables."""
    parser = runner.build_case_parser(__doc__, CASES, SEEDS)
    parser.add_argument("--policies", type=Path, help="a directory of linear policies, ROBOT.npz")
    parser.add_argument("--mlp-policies", type=Path, help="a directory of MLP policies, ROBOT.npz")
    parser.add_argument("--robots", nargs="+", choices=robots.ROBOTS, default=robots.ROBOTS)
    options = parser.parse_args()
    policy_files = [
        path
        for directory in (options.policies, options.mlp_policies)
        if directory
        for path in sorted(directory.glob("*.npz"))
    ]
    cache = runner.open_result_cache("robots", options, *policy_files)
    jobs = [(cache, options, robot, seed) for seed in options.seeds for robot in options.robots]
    order = {"case": CASES, "robot": robots.ROBOTS}
    if path := runner.run_benchmark("robots", options, cache, run_job, jobs, order):
        result_tables.print_tables(path)


if __name__ == "__main__":
    runner.run_main(main)
