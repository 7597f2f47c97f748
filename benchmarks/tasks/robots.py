"""Gymnasium's MuJoCo robots with modified physics, and published policies for them."""

import hashlib
import math
from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import mujoco
import numpy as np

import dynaae_np as dynaae
from dynaae_np import gym
from dynaae_np.types import Array
from harness.result_cache import TASKS_DIRECTORY, ResultCache
from tasks import simulation
from tasks.sensors import ActuatorModel
from tasks.simulation import Policy, Sensors

TRANSITION_COUNT = 20_000
# Evaluation episodes: more where the policy sometimes falls, or where an episode is 50 steps.
EPISODE_COUNTS = {
    "Swimmer": 3,
    "Hopper": 3,
    "HalfCheetah": 12,
    "Walker2d": 20,
    "Ant": 8,
    "Reacher": 30,
}
ROBOTS = tuple(EPISODE_COUNTS)
LEGGED_ROBOTS = ("Hopper", "HalfCheetah", "Walker2d", "Ant")
# Source actuators whose positions break a symmetry: one leg's hip, and two adjacent legs' hips.
KNOWN_ACTUATORS = {"Walker2d": (0,), "Ant": (0, 2)}
# The observation's entries that hold the linear velocity of the trunk.
BASE_VELOCITY_INDICES = {
    "Hopper": (5, 6),
    "HalfCheetah": (8, 9),
    "Walker2d": (8, 9),
    "Ant": (13, 14, 15),
}
LOG_SEED_OFFSETS = {
    ("source", "random"): 0,
    ("source", "policy"): 1000,
    ("target", "random"): 2000,
    ("target", "policy"): 3000,
    ("source", "noiseless policy"): simulation.NOISELESS_POLICY_SEED_OFFSET,
}


@dataclass(frozen=True)
class Physics:
    """A target's physics, as factors on the source's parameters, and its lags."""

    mass: float = 1.0
    gear: float = 1.0
    damping: float = 1.0
    time_step: float = 1.0
    action_delay: int = 0  # in steps
    velocity_memory: float = 0.0  # of a low-pass filter on every observed velocity


SOURCE_PHYSICS = Physics()


class RobotEnv(gymnasium.Env):
    """`robot`-v5 under `physics`, with its time limit and without Gymnasium's other wrappers."""

    def __init__(self, robot: str, physics: Physics = SOURCE_PHYSICS) -> None:
        options = {"include_cfrc_ext_in_observation": False} if robot == "Ant" else {}
        env = gymnasium.make(f"{robot}-v5", **options)
        self.simulator = env.unwrapped
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.max_episode_steps = env.spec.max_episode_steps
        self.action_delay = physics.action_delay
        self.velocity_memory = physics.velocity_memory

        model = self.simulator.model
        model.body_mass[:] *= physics.mass
        model.body_inertia[:] *= physics.mass
        model.actuator_gear[:] *= physics.gear
        model.dof_damping[:] *= physics.damping
        # Change the control period without lengthening the integrator's step.
        frame_count = self.simulator.frame_skip * physics.time_step
        self.simulator.frame_skip = math.ceil(frame_count)
        model.opt.timestep *= frame_count / self.simulator.frame_skip
        mujoco.mj_setConst(model, self.simulator.data)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Start an episode, with zero actions in the delay queue."""
        self.step_count = 0
        self.action_queue = deque(np.zeros((self.action_delay, *self.action_space.shape)))
        state, info = self.simulator.reset(seed=seed, options=options)
        self.last_observation = state.copy()
        return state, info

    def step(self, action: Array) -> tuple:
        """Clip and enqueue `action`, and apply the oldest action in the queue."""
        self.action_queue.append(np.clip(action, -1, 1))
        state, reward, terminated, _, _ = self.simulator.step(self.action_queue.popleft())
        if self.velocity_memory:
            velocities = slice(-self.simulator.model.nv, None)
            state[velocities] += self.velocity_memory * (self.last_observation - state)[velocities]
            self.last_observation = state.copy()
        self.step_count += 1
        return state, reward, terminated, self.step_count >= self.max_episode_steps, {}


class PublishedPolicy:
    """A policy from an .npz file: tanh layers, then a linear layer whose output is clipped to ±1.

    A linear policy has the keys `weights` and `bias`, and an MLP `weights_K` and `bias_K`.
    """

    def __init__(self, path: Path) -> None:
        self.digest = hashlib.sha256(path.read_bytes()).hexdigest()[:10]
        with np.load(path) as file:
            keys = sorted(key for key in file if key.startswith("weights"))
            self.layers = [(file[key], file[key.replace("weights", "bias")]) for key in keys]
        if not self.layers:
            raise ValueError(f"{path}: expected the key 'weights' or 'weights_0'")

    def __call__(self, observations: Array) -> Array:
        """Map observations (..., sensors) to actions (..., actuators)."""
        activations = observations
        for weights, bias in self.layers[:-1]:
            activations = np.tanh(activations @ weights + bias)
        weights, bias = self.layers[-1]
        return (activations @ weights + bias).clip(-1, 1)


class RobotTask:
    """The logs and returns of one robot, policy and seed. The `get_` methods cache on disk.

    Args:
        robot: One of `ROBOTS`.
        policy: The source's policy. If None, only random logs are available.
        seed: The run's seed.
        cache_directory: The parent directory of the cache.
    """

    def __init__(
        self, robot: str, policy: PublishedPolicy | None, seed: int, cache_directory: Path
    ) -> None:
        self.robot = robot
        self.policy = policy
        self.seed = seed
        modules = "robots.py", "sensors.py", "simulation.py", "linear_baselines.py"
        code = [TASKS_DIRECTORY / module for module in modules]
        versions = gymnasium.__version__, mujoco.__version__
        self.cache = ResultCache.open(cache_directory, "robot-baselines", *code, versions)

    def get_states(
        self,
        domain: str,
        behavior: str,
        physics: Physics = SOURCE_PHYSICS,
        step_count: int = TRANSITION_COUNT,
    ) -> dynaae.Transitions:
        """Return a log of true states. `LOG_SEED_OFFSETS` lists each `domain` and `behavior`."""
        seed = self.seed + LOG_SEED_OFFSETS[domain, behavior]
        policy = None if behavior == "random" else self.policy
        if behavior == "policy":
            policy = simulation.add_action_noise(policy, seed)
        actor = self.policy.digest if policy else "random"
        return self.cache.get_or_collect_transitions(
            (self.robot, actor, seed, step_count, *astuple(physics)),
            lambda: gym.collect(RobotEnv(self.robot, physics), step_count, policy, seed),
        )

    def get_reference_returns(self) -> tuple[float, float]:
        """Return the mean returns in the source of random actions and of the policy."""
        random_return = self.cache.get_or_compute_value(
            (self.robot, "random", self.seed), partial(self._compute_mean_return, None)
        )
        source_return = self.cache.get_or_compute_value(
            self._make_key("source"), partial(self._compute_mean_return, self.policy)
        )
        return random_return, source_return

    def get_true_map_return(self, physics: Physics, map_actions: bool) -> float:
        """Return the normalized return on true states. `map_actions` divides out the gear."""
        gain = 1 / physics.gear if map_actions else 1.0
        mean_return = self.cache.get_or_compute_value(
            self._make_key("true-map", gain, *astuple(physics)),
            lambda: self._compute_mean_return(lambda state: gain * self.policy(state), physics),
        )
        return simulation.normalize_return(mean_return, *self.get_reference_returns())

    def get_baseline_return(self, key: tuple, translate: Callable, sensors: Sensors) -> float:
        """Return the normalized return behind the map `translate`, which `key` identifies."""
        mean_return = self.cache.get_or_compute_value(
            self._make_key(*key),
            lambda: self._compute_mean_return(lambda x: self.policy(translate(x)), sensors=sensors),
        )
        return simulation.normalize_return(mean_return, *self.get_reference_returns())

    def compute_translated_return(
        self,
        translator: dynaae.Translator,
        sensors: Sensors,
        actuators: ActuatorModel | None,
        physics: Physics,
    ) -> float:
        """Return the normalized return of the policy in the target, behind both of the maps."""
        controller = translator.make_controller(self.policy)
        mean_return = self._compute_mean_return(controller, physics, sensors, actuators)
        return simulation.normalize_return(mean_return, *self.get_reference_returns())

    def _compute_mean_return(
        self,
        policy: Policy | None,
        physics: Physics = SOURCE_PHYSICS,
        sensors: Sensors = simulation.observe_state,
        actuators: ActuatorModel | None = None,
    ) -> float:
        env = RobotEnv(self.robot, physics)
        if actuators:
            env = gymnasium.wrappers.TransformAction(env, actuators.convert_to_source, None)
        sensors = deepcopy(sensors)  # so that the noise does not depend on what was cached
        episode_count = EPISODE_COUNTS[self.robot]
        return simulation.compute_mean_return(env, policy, episode_count, self.seed, sensors)

    def _make_key(self, *parts: Any) -> tuple:
        return self.robot, self.policy.digest, self.seed, *parts
