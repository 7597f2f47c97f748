"""Published walking policies on a quadruped and a humanoid, with the faults of real deployments."""

import numpy as np
from gymnasium.wrappers import TransformReward

import dynaae_np as dynaae
from harness import metrics, runner
from harness.measurement import time_calibration, time_call
from harness.result_cache import Row
from suites import RunContext
from tasks.legged import Fault, LeggedTask
from tasks.legged_findings import summarize_findings

MAX_CALIBRATION_STEPS = 15_000
# No fault moves the first joint. Its actuator and sign tell the robot from its mirror image.
KNOWN_ACTUATOR = {"action[0]": ("action[0]", 1.0)}


def make_task(robot: str, context: RunContext) -> LeggedTask:
    """Return the robot and its policy."""
    directory = context.data_directory / "legged"
    return LeggedTask(directory, robot, context.seed, context.cache_directory)


def has_actuator_fault(faults: tuple[Fault, ...]) -> bool:
    """Return whether `faults` require a map of the actions."""
    return Fault.JOINT_ORDER in faults or Fault.JOINT_SIGN in faults


def summarize_translator(
    translator: dynaae.Translator, task: LeggedTask, faults: tuple[Fault, ...]
) -> Row:
    """Compare the translator and its report with the ground truth."""
    row = {
        "normalized_return": task.compute_translated_return(translator, faults),
        "unadapted_baseline": task.get_untranslated_return(faults),
        "identity": metrics.is_identity(translator, task.get_source_logs()[0]),
        "stateful": translator.is_stateful,
    }
    row |= summarize_findings(translator.report, task.robot, faults)
    return row | metrics.summarize_report(translator.report)


def run_alignment(robot: str, faults: tuple[Fault, ...], context: RunContext) -> Row:
    """Align the target's random log, with no known column."""
    task = make_task(robot, context)
    logs = task.get_source_logs(), task.get_target_log(faults)
    translator, seconds = time_call(
        lambda: runner.align_without_raising(
            *logs, seed=task.seed, policy=task.policy, map_actions=has_actuator_fault(faults)
        )
    )
    return {"seconds": seconds} | summarize_translator(translator, task, faults)


def run_calibration(robot: str, faults: tuple[Fault, ...], context: RunContext) -> Row:
    """Calibrate in closed loop, with one known actuator if the actuators have changed."""
    task = make_task(robot, context)
    env = TransformReward(task.make_env(faults), lambda reward: np.nan)
    options = {}
    if has_actuator_fault(faults):
        options = {"map_actions": True, "known_columns": KNOWN_ACTUATOR}
    sources = [*task.get_source_logs(), task.get_noiseless_log()]
    translator, row = time_calibration(
        sources, env, task.policy, MAX_CALIBRATION_STEPS, task.seed, **options
    )
    return row | summarize_translator(translator, task, faults)
