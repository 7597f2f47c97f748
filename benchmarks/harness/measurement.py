"""Measurements of CPU time and memory."""

import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import dynaae_np as dynaae
from dynaae_np import gym
from harness.result_cache import Row
from tasks.simulation import CALIBRATION_SEED_OFFSET

# A child's peak memory starts at its parent's, so a small intermediate process does the measuring.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
if status not in (0, 3):  # 3 means not aligned
    sys.exit(status)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def measure_cpu_time(call: Callable[[], Any], repeat_count: int = 1, call_count: int = 1) -> float:
    """Return one call's CPU seconds: the best of `repeat_count` means of `call_count` calls."""
    totals = timeit.repeat(call, timer=time.process_time, repeat=repeat_count, number=call_count)
    return min(totals) / call_count


def time_call[T](call: Callable[[], T]) -> tuple[T, float]:
    """Return the result of `call()` and its CPU seconds."""
    start_time = time.process_time()
    result = call()
    return result, time.process_time() - start_time


def measure_matmul_time() -> float:
    """Return T: the CPU seconds of 10^12 float32 operations in a large matrix product."""
    size = 2048
    matrix = np.ones((size, size), np.float32)
    return measure_cpu_time(lambda: matrix @ matrix, 5) * 1e12 / (2 * size**3)


def measure_subprocess(*arguments: Any) -> tuple[float, float]:
    """Return the elapsed seconds and peak megabytes of `python *arguments`, on Linux or macOS."""
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, sys.executable, *map(str, arguments)]
    seconds, peak_memory = map(float, subprocess.check_output(command).split())
    units_per_megabyte = 1e6 if sys.platform == "darwin" else 1e3
    return seconds, peak_memory / units_per_megabyte


class TimedEnv(gymnasium.Wrapper):
    """Counts the steps of `env`, and sums the CPU seconds of its steps and resets."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        self.step_count = 0
        self.seconds = 0.0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Reset `env`, and add its time."""
        result, seconds = time_call(lambda: self.env.reset(seed=seed, options=options))
        self.seconds += seconds
        return result

    def step(self, action: Any) -> tuple:
        """Step `env`, and add its time."""
        result, seconds = time_call(lambda: self.env.step(action))
        self.seconds += seconds
        self.step_count += 1
        return result


def time_calibration(
    source: list[dynaae.Transitions] | gymnasium.Env,
    target: gymnasium.Env,
    policy: Callable,
    max_steps: int,
    run_seed: int,
    **options: Any,
) -> tuple[dynaae.Translator, Row]:
    """Calibrate, on a seed that no log or evaluation of `run_seed` uses.

    Returns:
        The translator, even if it fails validation, and the columns of its cost: the target's
        step count, and the CPU seconds outside the simulators.
    """
    timed_target = TimedEnv(target)
    timed_envs = [timed_target]
    if isinstance(source, gymnasium.Env):
        source = TimedEnv(source)
        timed_envs.append(source)
    seed = run_seed + CALIBRATION_SEED_OFFSET
    start_time = time.process_time()
    try:
        translator = gym.calibrate_translator(
            source, timed_target, policy, max_steps=max_steps, seed=seed, **options
        )
    except dynaae.AlignmentError as error:
        translator = error.translator
    seconds = time.process_time() - start_time - sum(env.seconds for env in timed_envs)
    return translator, {"step_count": timed_target.step_count, "seconds": seconds}
