"""Policies that are moved to a new camera."""

from typing import NamedTuple

import gymnasium

import dynaae_np as dynaae
from dynaae_np import gym
from harness import metrics, runner
from harness.measurement import time_calibration, time_call
from harness.result_cache import Row
from suites import RunContext
from tasks import cameras, simulation
from tasks.cameras import CameraTask
from tasks.control import CONTROLLERS
from tasks.rendering import StateHistory, extract_state
from tasks.target_env import TargetEnv

MAX_CALIBRATION_STEPS = 40_000


class Views(NamedTuple):
    """Each domain's key in `cameras.VIEWS`, and the kind of policy behind a source's camera."""

    source: str
    target: str
    reads_differences: bool = False


def make_task(env_id: str, views: Views, context: RunContext) -> CameraTask:
    """Return the environment and its policy in the source's view."""
    return CameraTask(
        env_id, views.source, context.seed, context.cache_directory, views.reads_differences
    )


def run_alignment(env_id: str, views: Views, context: RunContext) -> Row:
    """Align the two random logs, and evaluate the source's policy behind the translator."""
    task = make_task(env_id, views, context)
    source = task.get_transitions("source", views.source)
    target = task.get_transitions("target", views.target)
    translator, seconds = time_call(
        lambda: runner.align_without_raising(source, target, seed=task.seed)
    )
    row = {"seconds": seconds} | metrics.summarize_report(translator.report)
    return row | {"normalized_return": task.compute_translated_return(translator, views.target)}


def run_calibration(env_id: str, views: Views, context: RunContext) -> Row:
    """Calibrate a controller that reads the state to a camera, given the source's environment."""
    task = make_task(env_id, views, context)
    env = TargetEnv(StateHistory(env_id), cameras.VIEWS[views.target])
    translator, row = time_calibration(
        gymnasium.make(env_id), env, task.policy, MAX_CALIBRATION_STEPS, task.seed
    )
    row["normalized_return"] = task.compute_translated_return(translator, views.target)
    return row | metrics.summarize_report(translator.report)


def compute_baselines(env_id: str, views: Views, context: RunContext) -> Row:
    """Return the returns of a map regressed on true pairs, and of a clone's `poster` preset."""
    task = make_task(env_id, views, context)
    expert_log = gym.collect(
        StateHistory(env_id),
        cameras.TRANSITION_COUNT,
        lambda history: CONTROLLERS[env_id](extract_state(history)),
        task.seed + simulation.SOURCE_POLICY_SEED_OFFSET,
    )
    demonstrations = cameras.VIEWS[views.source](expert_log.observations), expert_log.actions
    source = task.get_transitions("source", views.source)
    config = dynaae.Config.preset("poster")
    agent = dynaae.train(source, demonstrations, seed=task.seed, config=config)
    target = task.get_transitions("target", views.target)
    adapted = runner.adapt_without_raising(agent, target, seed=task.seed)
    return {
        "supervised_baseline": task.get_supervised_return(views.target),
        "poster_baseline": task.compute_normalized_return(adapted.act, views.target),
    }
