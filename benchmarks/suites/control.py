"""Controllers of CartPole and Pendulum, moved to 16 randomly mixed sensors."""

import gymnasium

from harness import metrics, runner
from harness.measurement import time_calibration, time_call
from harness.result_cache import Row
from suites import RunContext
from tasks import simulation
from tasks.control import ControlTask
from tasks.target_env import TargetEnv

MAX_CALIBRATION_STEPS = 20_000


def run_adaptation(
    env_id: str,
    source_behavior: str,
    target_behavior: str,
    is_saturating: bool,
    context: RunContext,
) -> Row:
    """Adapt a clone of the controller, and return its return relative to that in the source."""
    task = ControlTask(env_id, context.seed, context.cache_directory)
    agent = task.get_source_agent(source_behavior)
    agent_return = task.get_agent_return(source_behavior)
    random_return, controller_return = task.get_reference_returns()
    states = task.get_states(target_behavior, simulation.TARGET_SEED_OFFSET)
    sensors = task.make_sensors(is_saturating)
    log = simulation.observe_transitions(states, sensors)
    adapted, seconds = time_call(lambda: runner.adapt_without_raising(agent, log, seed=task.seed))
    mean_return = task.compute_mean_return(adapted.act, sensors)
    cloning_ratio = simulation.normalize_return(agent_return, random_return, controller_return)
    row = {"seconds": seconds, "cloning_return_ratio": cloning_ratio}
    row["normalized_return"] = simulation.normalize_return(mean_return, random_return, agent_return)
    row |= metrics.summarize_report(adapted.report)
    return row | metrics.summarize_sensor_errors(
        adapted.report, adapted.translate, log.observations, states.observations
    )


def run_calibration(env_id: str, context: RunContext) -> Row:
    """Calibrate the controller to saturating, noisy sensors, given the source's environment."""
    task = ControlTask(env_id, context.seed, context.cache_directory)
    sensors = task.make_sensors(is_saturating=True)
    env = TargetEnv(gymnasium.make(env_id), sensors)
    translator, row = time_calibration(
        gymnasium.make(env_id), env, task.controller, MAX_CALIBRATION_STEPS, task.seed
    )
    mean_return = task.compute_mean_return(translator.make_controller(task.controller), sensors)
    reference_returns = task.get_reference_returns()
    row["normalized_return"] = simulation.normalize_return(mean_return, *reference_returns)
    row |= metrics.summarize_report(translator.report)
    return row | metrics.summarize_visited_errors(translator, env)
