"""Published policies on MuJoCo robots whose sensors, actuators, physics or timing have changed."""

from typing import NamedTuple

import numpy as np

import dynaae_np as dynaae
from harness import metrics, runner
from harness.measurement import time_calibration, time_call
from harness.result_cache import Row
from suites import RunContext
from tasks import linear_baselines, robots, simulation
from tasks.robots import Physics, PublishedPolicy, RobotEnv, RobotTask
from tasks.sensors import ActuatorModel, SensorKind, SensorModel
from tasks.target_env import TargetEnv

MAX_CALIBRATION_STEPS = 15_000


class Target(NamedTuple):
    """A changed robot. The defaults are 5,000 random steps through scrambled sensors."""

    sensors: SensorKind = SensorKind.SCRAMBLED
    behavior: str = "random"
    step_count: int = 5000
    source_behaviors: tuple[str, ...] = ("random", "policy")
    has_noiseless_log: bool = True  # in closed loop, the source also logs the policy without noise
    physics: Physics = robots.SOURCE_PHYSICS
    has_base_velocity: bool = True
    row_shift: int = 0  # each row holds the action of this many rows earlier
    map_actions: bool = False  # the actuators are scrambled too
    has_known_columns: bool = True  # with `map_actions`, those of `robots.KNOWN_ACTUATORS`
    expected_codes: tuple[str, ...] = ()  # the diagnoses that describe the mismatch


def make_task(policy_file: str, robot: str, context: RunContext) -> RobotTask:
    """Return the robot with the policy in `policy_file`, or with none if there are no data."""
    directory = context.data_directory
    policy = PublishedPolicy(directory / policy_file) if directory else None
    return RobotTask(robot, policy, context.seed, context.cache_directory)


def make_target_log(
    task: RobotTask, target: Target
) -> tuple[dynaae.Transitions, dynaae.Transitions, SensorModel]:
    """Return the target's log with the source's actions, its true states, and its sensors."""
    states = task.get_states("target", target.behavior, target.physics, target.step_count)
    missing_indices = () if target.has_base_velocity else robots.BASE_VELOCITY_INDICES[task.robot]
    sensors = SensorModel(target.sensors, states.observations, task.seed, missing_indices)
    log = simulation.observe_transitions(states, sensors)
    return log.replace(actions=np.roll(log.actions, target.row_shift, axis=0)), states, sensors


def make_actuators(
    task: RobotTask, target: Target, action_size: int
) -> tuple[ActuatorModel | None, Row]:
    """Return the target's actuators if they are scrambled, and the alignment's options for them."""
    if not target.map_actions:
        return None, {}
    actuators = ActuatorModel(action_size, task.seed)
    indices = robots.KNOWN_ACTUATORS.get(task.robot, ()) if target.has_known_columns else ()
    known_columns = actuators.get_known_columns(indices) or None
    return actuators, {"map_actions": True, "known_columns": known_columns}


def summarize_translator(
    translator: dynaae.Translator,
    task: RobotTask,
    target: Target,
    sensors: SensorModel,
    actuators: ActuatorModel | None,
) -> Row:
    """Return the policy's return behind `translator`, and the columns of its report."""
    row = metrics.summarize_report(translator.report, target.expected_codes)
    if task.policy:
        row["normalized_return"] = task.compute_translated_return(
            translator, sensors, actuators, target.physics
        )
    return row | metrics.summarize_permutations(translator.report, sensors, actuators)


def run_alignment(policy_file: str, robot: str, target: Target, context: RunContext) -> Row:
    """Align the target's log. Without a policy, the source has only its random log."""
    task = make_task(policy_file, robot, context)
    behaviors = target.source_behaviors if task.policy else ("random",)
    sources = [task.get_states("source", behavior) for behavior in behaviors]
    log, states, sensors = make_target_log(task, target)
    actuators, options = make_actuators(task, target, log.actions.shape[1])
    if actuators:
        log = actuators.relabel_transitions(log)
    translator, seconds = time_call(
        lambda: runner.align_without_raising(
            sources, log, seed=task.seed, policy=task.policy, **options
        )
    )
    row = {"seconds": seconds} | summarize_translator(translator, task, target, sensors, actuators)
    return row | metrics.summarize_sensor_errors(
        translator.report, translator, log.observations, states.observations
    )


def run_calibration(policy_file: str, robot: str, target: Target, context: RunContext) -> Row:
    """Calibrate in closed loop, given the logs that the source's environment would give."""
    task = make_task(policy_file, robot, context)
    behaviors = [*target.source_behaviors, *["noiseless policy"] * target.has_noiseless_log]
    sources = [task.get_states("source", behavior) for behavior in behaviors]
    sensors = SensorModel(target.sensors, sources[0].observations, task.seed)
    actuators, options = make_actuators(task, target, sources[0].actions.shape[1])
    convert_action = actuators.convert_to_source if actuators else None
    env = TargetEnv(RobotEnv(robot, target.physics), sensors, convert_action)
    translator, row = time_calibration(
        sources, env, task.policy, MAX_CALIBRATION_STEPS, task.seed, **options
    )
    row |= summarize_translator(translator, task, target, sensors, actuators)
    return row | metrics.summarize_visited_errors(translator, env)


def compute_true_map_baseline(
    policy_file: str, robot: str, target: Target, context: RunContext
) -> Row:
    """Return the policy's return on the true states, under the target's physics."""
    task = make_task(policy_file, robot, context)
    return {"true_map_return": task.get_true_map_return(target.physics, target.map_actions)}


def compute_linear_baselines(
    policy_file: str, robot: str, target: Target, context: RunContext
) -> Row:
    """Return the policy's returns behind three affine maps that need no alignment."""
    task = make_task(policy_file, robot, context)
    log, states, sensors = make_target_log(task, target)
    readings = log.observations
    source = task.get_states("source", target.behavior).observations
    maps = {
        "paired_baseline": linear_baselines.fit_paired_baseline(readings, states.observations),
        "moment_baseline": linear_baselines.fit_moment_matching_baseline(readings, source),
        "unadapted_baseline": lambda observation: observation[: source.shape[1]],
    }
    key = target.sensors, target.behavior, target.step_count
    return {
        name: task.get_baseline_return((name, *key), translate, sensors)
        for name, translate in maps.items()
    }
