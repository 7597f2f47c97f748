"""Closed-loop calibration: a policy moved to a target that offers no reward and no policy's log."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np

import dynaae_np as dynaae
from harness import metrics, result_tables, runner
from harness.measurement import time_calibration
from harness.result_cache import ResultCache, Row
from tasks import robots, simulation
from tasks.cameras import VIEWS, CameraTask
from tasks.control import ControlTask
from tasks.rendering import StateHistory
from tasks.robots import Physics, PublishedPolicy, RobotEnv, RobotTask
from tasks.sensors import ActuatorModel, SensorKind, SensorModel
from tasks.target_env import TargetEnv

SEEDS = [0, 1, 2, 3, 4]
ROBOT_MAX_STEPS = 15_000
CAMERA_MAX_STEPS = 40_000
SATURATING_MAX_STEPS = 20_000


class RobotCase(NamedTuple):
    """A target for each robot of `robots.LEGGED_ROBOTS`."""

    sensors: SensorKind = SensorKind.SCRAMBLED
    physics: Physics = robots.SOURCE_PHYSICS
    map_actions: bool = False  # the actuators are scrambled too, and symmetries get known columns
    expected_codes: tuple[str, ...] = ()


ROBOT_CASES = {
    "sensors scrambled": RobotCase(),
    "sensors mixed": RobotCase(SensorKind.MIXED),
    "actuators scrambled, gear × 0.7": RobotCase(physics=Physics(gear=0.7), map_actions=True),
    "actuators scrambled, gear × 1.5": RobotCase(physics=Physics(gear=1.5), map_actions=True),
    "mass × 1.2": RobotCase(
        physics=Physics(mass=1.2),
        expected_codes=("dynamics_mismatch", "action_mismatch", "behavior_mismatch"),
    ),
}
# For each case, the environment and its key in VIEWS.
CAMERA_CASES = {
    "camera, Acrobot": ("Acrobot-v1", "acrobot"),
    "camera, MountainCar": ("MountainCar-v0", "mountain car"),
    "camera, CartPole": ("CartPole-v1", "cartpole"),
}
SATURATING_CASE = "saturating sensors"
SATURATING_ENV_ID = "CartPole-v1"
CASES = [*ROBOT_CASES, *CAMERA_CASES, SATURATING_CASE]
TASKS = [*robots.LEGGED_ROBOTS, *(env_id for env_id, _ in CAMERA_CASES.values())]


def summarize_target_errors(translator: dynaae.Translator, target: TargetEnv) -> Row:
    """Return the sensors' errors over all states that the calibration visited."""
    states = np.array(target.states)
    observations = target.sensors(states, 0)
    return metrics.summarize_sensor_errors(translator.report, translator, observations, states)


def run_robot_case(task: RobotTask, case: RobotCase, baselines_only: bool) -> Row:
    """Calibrate one robot's MLP policy, given the source's random log and its policy's log."""
    sources = [task.get_states("source", behavior) for behavior in ("random", "policy")]
    task.get_reference_returns()
    row = {}
    if case.physics != robots.SOURCE_PHYSICS:
        row["true_map_return"] = task.get_true_map_return(case.physics, case.map_actions)
    if baselines_only:
        return row

    sensors = SensorModel(case.sensors, sources[0].observations, task.seed)
    actuators = None
    convert_action = None
    known_columns = None
    if case.map_actions:
        actuators = ActuatorModel(sources[0].actions.shape[1], task.seed)
        convert_action = actuators.convert_to_source
        known_columns = actuators.get_known_columns(robots.KNOWN_ACTUATORS.get(task.robot, ()))
    target = TargetEnv(RobotEnv(task.robot, case.physics), sensors, convert_action)
    translator, cost = time_calibration(
        sources,
        target,
        task.policy,
        max_steps=ROBOT_MAX_STEPS,
        seed=task.seed + simulation.CALIBRATION_SEED_OFFSET,
        map_actions=case.map_actions,
        known_columns=known_columns or None,
    )
    row["normalized_return"] = task.compute_translated_return(
        translator, sensors, actuators, case.physics
    )
    row |= cost | metrics.summarize_report(translator.report, case.expected_codes)
    row |= metrics.summarize_permutations(translator.report, sensors, actuators)
    return row | summarize_target_errors(translator, target)


def run_camera_case(task: CameraTask, view: str, baselines_only: bool) -> Row:
    """Calibrate a controller that reads the state to a camera, given the source's environment."""
    task.get_reference_returns()
    if baselines_only:
        return {}
    translator, cost = time_calibration(
        gymnasium.make(task.env_id),
        TargetEnv(StateHistory(task.env_id), VIEWS[view]),
        task.policy,
        max_steps=CAMERA_MAX_STEPS,
        seed=task.seed + simulation.CALIBRATION_SEED_OFFSET,
    )
    normalized_return = task.compute_translated_return(translator, view)
    return (
        {"normalized_return": normalized_return}
        | cost
        | metrics.summarize_report(translator.report)
    )


def run_saturating_case(task: ControlTask, baselines_only: bool) -> Row:
    """Calibrate a controller to saturating, noisy sensors, given the source's environment."""
    reference_returns = task.get_reference_returns()
    sensors = task.make_sensors(is_saturating=True)
    if baselines_only:
        return {}
    target = TargetEnv(gymnasium.make(task.env_id), sensors)
    translator, cost = time_calibration(
        gymnasium.make(task.env_id),
        target,
        task.controller,
        max_steps=SATURATING_MAX_STEPS,
        seed=task.seed + simulation.CALIBRATION_SEED_OFFSET,
    )
    mean_return = task.compute_mean_return(translator.make_controller(task.controller), sensors)
    row = {"normalized_return": simulation.normalize_return(mean_return, *reference_returns)}
    row |= cost | metrics.summarize_report(translator.report)
    return row | summarize_target_errors(translator, target)


def select_runs(
    options: argparse.Namespace, task_name: str, seed: int
) -> dict[str, Callable[[bool], Row]]:
    """Return, for each case of one robot or environment, its function of `baselines_only`."""
    if task_name in robots.ROBOTS:
        policy = PublishedPolicy(options.mlp_policies / f"{task_name}.npz")
        task = RobotTask(task_name, policy, seed, options.out)
        return {name: partial(run_robot_case, task, case) for name, case in ROBOT_CASES.items()}
    runs = {
        name: partial(run_camera_case, CameraTask(env_id, "state", seed, options.out), view)
        for name, (env_id, view) in CAMERA_CASES.items()
        if env_id == task_name
    }
    if task_name == SATURATING_ENV_ID:
        task = ControlTask(task_name, seed, options.out)
        runs[SATURATING_CASE] = partial(run_saturating_case, task)
    return runs


def run_job(cache: ResultCache, options: argparse.Namespace, task_name: str, seed: int) -> None:
    """Run one task's cases in one process, in which the source's model is reused."""
    for name, run_case in select_runs(options, task_name, seed).items():
        if name not in options.cases:
            continue
        compute_row = partial(run_case, options.baselines_only)
        if options.baselines_only:
            compute_row()
        else:
            cache.get_or_compute_row({"task": task_name, "case": name, "seed": seed}, compute_row)


def main() -> None:
    """Run the benchmark, and print its table."""
    parser = runner.build_case_parser(__doc__, CASES, SEEDS)
    parser.add_argument(
        "--mlp-policies", type=Path, help="a directory of ROBOT.npz. Without it, no robot runs"
    )
    parser.add_argument(
        "--robots", nargs="+", choices=robots.LEGGED_ROBOTS, default=robots.LEGGED_ROBOTS
    )
    options = parser.parse_args()
    policy_files = sorted(options.mlp_policies.glob("*.npz")) if options.mlp_policies else []
    cache = runner.open_result_cache("calibration", options, *policy_files)
    task_names = [env_id for env_id, _ in CAMERA_CASES.values()]
    if options.mlp_policies:
        task_names = [*options.robots, *task_names]
    jobs = [(cache, options, name, seed) for seed in options.seeds for name in task_names]
    order = {"case": CASES, "task": TASKS}
    if path := runner.run_benchmark("calibration", options, cache, run_job, jobs, order):
        result_tables.print_tables(path)


if __name__ == "__main__":
    runner.run_main(main)
