"""Published walking policies on their robots, with the faults of real deployments.

An observation is a dictionary of terms, in the layout of MuJoCo Playground: the base's motion, the
joints, the last action and a velocity command, and for a biped a gait clock. An action offsets the
position targets of the joints' servos from the standing pose.
"""

from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import gymnasium
import mujoco
import numpy as np

import dynaae_np as dynaae
from dynaae_np import gym
from dynaae_np.types import Array
from harness.result_cache import TASKS_DIRECTORY, ResultCache
from tasks import simulation
from tasks.simulation import Policy

SOURCE_STEP_COUNT = 20_000
TARGET_STEP_COUNT = 5000
EPISODE_COUNT = 10

JOINT_COUNT = 12
TIME_LIMIT = 250  # steps
STEP_SECONDS = 0.02
RADIANS_PER_ACTION = 0.5
GAIT_RADIANS_PER_STEP = 2 * np.pi * 1.5 * STEP_SECONDS  # 1.5 Hz
COMMAND_LIMITS = np.array([1.0, 0.5, 1.0])  # forward and sideways in m/s, and yaw in rad/s
INITIAL_ANGLE_RANGE = 0.05  # radians on either side of the standing pose
TRACKING_VARIANCE = 0.25  # a squared velocity error of this size scales its reward by 1 / e
YAW_REWARD_WEIGHT = 0.5
MIN_UPRIGHTNESS = 0.5  # the cosine of the tilt at which the robot has fallen
MIN_HEIGHT_FRACTION = 0.4  # of the standing height


class Fault(StrEnum):
    """A difference between the deployed robot and the policy's simulator."""

    JOINT_ORDER = "joint_order"  # sensors and motors are listed by joint type, not leg by leg
    JOINT_SIGN = "joint_sign"  # one joint's sensors and motor are reversed
    UNITS = "units"  # absolute angles in degrees, and prescaled rates
    IMU = "imu"  # the gyro and the gravity sensor are upside down and pitched
    NO_VELOCITY = "no_velocity"  # the term `velocity` is absent
    NOISE = "noise"  # uniform noise on every physical sensor
    FILTER = "filter"  # a low-pass filter on the joints' rates
    DELAY = "delay"  # actions take effect late
    PHYSICS = "physics"  # a heavier trunk and softer servos


REVERSED_JOINT = 4  # in the target's order
UNIT_GAINS = {"gyro": 0.25, "angle": 180 / np.pi, "rate": 0.05}
IMU_TERMS = ("gyro", "gravity")
IMU_PITCH = np.radians(10)
IMU_ROTATION = np.array(
    [
        [np.cos(IMU_PITCH), 0, np.sin(IMU_PITCH)],
        [0, -1, 0],
        [np.sin(IMU_PITCH), 0, -np.cos(IMU_PITCH)],
    ]
)
# Half of the amplitudes with which the policies were trained.
NOISE_LIMITS = {"velocity": 0.05, "gyro": 0.1, "gravity": 0.025, "angle": 0.015, "rate": 0.75}
FILTER_MEMORY = 0.6
DELAY_STEP_COUNT = 2
TRUNK_MASS_FACTOR = 1.2
SERVO_STIFFNESS_FACTOR = 0.85


class Robot(NamedTuple):
    """The number of legs, and the observation's terms in the policy's order."""

    leg_count: int
    terms: tuple[str, ...]


ROBOTS = {
    "go1": Robot(4, ("velocity", "gyro", "gravity", "angle", "rate", "last_action", "command")),
    "berkeley_humanoid": Robot(
        2, ("velocity", "gyro", "gravity", "command", "angle", "rate", "last_action", "phase")
    ),
}


def get_joint_wiring(robot: str, faults: Collection[Fault]) -> tuple[Array, Array]:
    """Return, for each of the target's joints, the index of the source's joint and its sign."""
    indices = np.arange(JOINT_COUNT)
    if Fault.JOINT_ORDER in faults:
        indices = indices.reshape(ROBOTS[robot].leg_count, -1).ravel(order="F")
    signs = np.ones(JOINT_COUNT)
    if Fault.JOINT_SIGN in faults:
        signs[REVERSED_JOINT] = -1
    return indices, signs


class LeggedEnv(gymnasium.Env):
    """A robot that is rewarded for tracking a velocity command, drawn anew for each episode.

    Args:
        directory: Holds the model `robot`.xml, with a site `imu` and a keyframe `home`.
        robot: A key of `ROBOTS`.
        faults: Empty for the source.
    """

    def __init__(self, directory: Path, robot: str, faults: Collection[Fault] = ()) -> None:
        self.faults = faults
        self.joint_indices, self.joint_signs = get_joint_wiring(robot, faults)
        self.terms = list(ROBOTS[robot].terms)
        if Fault.NO_VELOCITY in faults:
            self.terms.remove("velocity")

        self.model = mujoco.MjModel.from_xml_path(str(directory / f"{robot}.xml"))
        self.model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_SENSOR  # unread, and costly
        if Fault.PHYSICS in faults:
            self.model.body_mass[1] *= TRUNK_MASS_FACTOR  # body 0 is the world
            self.model.actuator_gainprm[:, 0] *= SERVO_STIFFNESS_FACTOR
            self.model.actuator_biasprm[:, 1] *= SERVO_STIFFNESS_FACTOR
        self.data = mujoco.MjData(self.model)
        self.imu_index = self.model.site("imu").id
        self.standing_pose = self.model.key("home").qpos
        self.standing_angles = self.standing_pose[-JOINT_COUNT:]

        observation, _ = self.reset(seed=0)
        self.observation_space = gymnasium.spaces.Dict(
            [  # a list of pairs keeps its order, whereas a dictionary would be sorted
                (term, gymnasium.spaces.Box(-np.inf, np.inf, values.shape, np.float64))
                for term, values in observation.items()
            ]
        )
        self.action_space = gymnasium.spaces.Box(-1, 1, (JOINT_COUNT,), np.float64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Stand near the home pose, with a new command and zero actions in the delay queue."""
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos = self.standing_pose
        self.data.qpos[-JOINT_COUNT:] += self._draw_uniform(INITIAL_ANGLE_RANGE, JOINT_COUNT)
        self.command = self._draw_uniform(COMMAND_LIMITS, len(COMMAND_LIMITS))
        self.step_count = 0
        self.last_action = np.zeros(JOINT_COUNT)
        delay = DELAY_STEP_COUNT if Fault.DELAY in self.faults else 0
        self.action_queue = [self.last_action] * delay
        self.filtered_rates = np.zeros(JOINT_COUNT)
        return self._apply_sensor_faults(self._measure_terms()), {}

    def step(self, action: Array) -> tuple:
        """Clip and enqueue `action`, and hold the oldest action in the queue for one step."""
        self.last_action = np.clip(action, -1, 1)
        self.action_queue.append(self.last_action)
        offsets = RADIANS_PER_ACTION * self.joint_signs * self.action_queue.pop(0)
        self.data.ctrl[self.joint_indices] = self.standing_angles[self.joint_indices] + offsets
        mujoco.mj_step(self.model, self.data, round(STEP_SECONDS / self.model.opt.timestep))
        self.step_count += 1

        terms = self._measure_terms()
        planar_error = np.sum((terms["velocity"][:2] - self.command[:2]) ** 2)
        yaw_error = (terms["gyro"][2] - self.command[2]) ** 2
        reward = np.exp(-planar_error / TRACKING_VARIANCE)
        reward += YAW_REWARD_WEIGHT * np.exp(-yaw_error / TRACKING_VARIANCE)
        is_tilted = -terms["gravity"][2] < MIN_UPRIGHTNESS
        is_low = self.data.qpos[2] < MIN_HEIGHT_FRACTION * self.standing_pose[2]
        truncated = self.step_count >= TIME_LIMIT
        return self._apply_sensor_faults(terms), reward, bool(is_tilted or is_low), truncated, {}

    def _draw_uniform(self, limit: Array | float, size: int) -> Array:
        return self.np_random.uniform(-limit, limit, size)

    def _measure_terms(self) -> dict[str, Array]:
        """Return every term without faults. The base's terms are in the frame of the IMU."""
        # mj_step leaves these stale, and mj_forward would also solve the contacts again.
        mujoco.mj_kinematics(self.model, self.data)
        mujoco.mj_comPos(self.model, self.data)
        mujoco.mj_comVel(self.model, self.data)
        twist = np.empty(6)
        site_type = mujoco.mjtObj.mjOBJ_SITE
        mujoco.mj_objectVelocity(self.model, self.data, site_type, self.imu_index, twist, True)
        leg_phases = GAIT_RADIANS_PER_STEP * self.step_count + np.array([0, np.pi])
        return {
            "velocity": twist[3:],
            "gyro": twist[:3],
            "gravity": -self.data.site_xmat[self.imu_index].reshape(3, 3)[2],
            "angle": self.data.qpos[-JOINT_COUNT:] - self.standing_angles,
            "rate": self.data.qvel[-JOINT_COUNT:].copy(),
            "last_action": self.last_action.copy(),
            "command": self.command.copy(),
            "phase": np.concatenate([np.cos(leg_phases), np.sin(leg_phases)]),
        }

    def _apply_sensor_faults(self, true_terms: dict[str, Array]) -> dict[str, Array]:
        """Return the observation. It advances the filter, so call it once for each step."""
        terms = dict(true_terms)
        if Fault.FILTER in self.faults:
            self.filtered_rates += (1 - FILTER_MEMORY) * (terms["rate"] - self.filtered_rates)
            terms["rate"] = self.filtered_rates
        if Fault.NOISE in self.faults:
            for term, limit in NOISE_LIMITS.items():
                terms[term] = terms[term] + self._draw_uniform(limit, len(terms[term]))
        if Fault.UNITS in self.faults:
            terms["angle"] = terms["angle"] + self.standing_angles
            terms |= {term: gain * terms[term] for term, gain in UNIT_GAINS.items()}
        if Fault.IMU in self.faults:
            terms |= {term: IMU_ROTATION @ terms[term] for term in IMU_TERMS}
        for term in ("angle", "rate"):
            terms[term] = self.joint_signs * terms[term][self.joint_indices]
        return {term: terms[term] for term in self.terms}


class WalkingPolicy:
    """A policy from an .npz file: normalization, SiLU layers, then a tanh layer.

    The file has the keys `mean`, `scale`, `weights_K` and `bias_K`.
    """

    def __init__(self, path: Path) -> None:
        with np.load(path) as file:
            self.mean = file["mean"]
            self.scale = file["scale"]
            layer_count = sum(key.startswith("weights") for key in file)
            self.layers = [(file[f"weights_{k}"], file[f"bias_{k}"]) for k in range(layer_count)]

    def __call__(self, observations: Array) -> Array:
        """Map flat observations (..., sensors) to actions (..., JOINT_COUNT)."""
        activations = (np.asarray(observations, np.float32) - self.mean) * self.scale
        for weights, bias in self.layers[:-1]:
            activations = activations @ weights + bias
            activations *= 0.5 + 0.5 * np.tanh(0.5 * activations)  # a sigmoid that cannot overflow
        weights, bias = self.layers[-1]
        return np.tanh(activations @ weights + bias)


class LeggedTask:
    """The logs and returns of one robot and seed. The `get_` methods cache on disk.

    Args:
        directory: Holds the model `robot`.xml and the policy `robot`.npz.
        robot: A key of `ROBOTS`.
        seed: The run's seed.
        cache_directory: The parent directory of the cache.
    """

    def __init__(self, directory: Path, robot: str, seed: int, cache_directory: Path) -> None:
        self.directory = directory
        self.robot = robot
        self.seed = seed
        self.policy = WalkingPolicy(directory / f"{robot}.npz")
        code = Path(__file__), TASKS_DIRECTORY / "simulation.py", mujoco.__version__
        files = directory / f"{robot}.xml", directory / f"{robot}.npz"
        self.cache = ResultCache.open(cache_directory, "legged-baselines", *code, *files)

    def make_env(self, faults: Collection[Fault] = ()) -> LeggedEnv:
        """Return the robot with `faults`."""
        return LeggedEnv(self.directory, self.robot, faults)

    def get_source_logs(self) -> list[dynaae.Transitions]:
        """Return the source's random log, and its log of the policy with action noise."""
        policy_seed = self.seed + simulation.SOURCE_POLICY_SEED_OFFSET
        policy = simulation.add_action_noise(self._run_policy_on_terms, policy_seed)
        return [
            self._get_log((), SOURCE_STEP_COUNT, None, self.seed),
            self._get_log((), SOURCE_STEP_COUNT, policy, policy_seed),
        ]

    def get_noiseless_log(self) -> dynaae.Transitions:
        """Return the source's log of the policy without action noise."""
        seed = self.seed + simulation.NOISELESS_POLICY_SEED_OFFSET
        return self._get_log((), SOURCE_STEP_COUNT, self._run_policy_on_terms, seed)

    def get_target_log(self, faults: Collection[Fault]) -> dynaae.Transitions:
        """Return the target's random log, without rewards."""
        seed = self.seed + simulation.TARGET_SEED_OFFSET
        return self._get_log(faults, TARGET_STEP_COUNT, None, seed).replace(rewards=None)

    def get_untranslated_return(self, faults: Collection[Fault]) -> float:
        """Return the normalized return of the policy on the target's own observations."""
        return self._normalize_return(self._get_mean_return(faults, self._run_policy_on_terms))

    def compute_translated_return(
        self, translator: dynaae.Translator, faults: Collection[Fault]
    ) -> float:
        """Return the normalized return of the policy in the target, behind `translator`."""
        controller = translator.make_controller(self.policy)
        return self._normalize_return(self._compute_mean_return(faults, controller))

    def _run_policy_on_terms(self, observation: dict[str, Array]) -> Array:
        """Apply the policy to an environment's observation. An absent velocity reads zero."""
        terms = {"velocity": np.zeros(3)} | observation
        return self.policy(np.concatenate([terms[term] for term in ROBOTS[self.robot].terms]))

    def _get_log(
        self, faults: Collection[Fault], step_count: int, policy: Policy | None, seed: int
    ) -> dynaae.Transitions:
        return self.cache.get_or_collect_transitions(
            ("log", "policy" if policy else "random", seed, step_count, *faults),
            lambda: gym.collect(self.make_env(faults), step_count, policy, seed),
        )

    def _normalize_return(self, mean_return: float) -> float:
        random_return = self._get_mean_return((), None)
        source_return = self._get_mean_return((), self._run_policy_on_terms)
        return simulation.normalize_return(mean_return, random_return, source_return)

    def _get_mean_return(self, faults: Collection[Fault], policy: Policy | None) -> float:
        return self.cache.get_or_compute_value(
            ("return", "policy" if policy else "random", self.seed, *faults),
            lambda: self._compute_mean_return(faults, policy),
        )

    def _compute_mean_return(self, faults: Collection[Fault], policy: Policy | None) -> float:
        env = self.make_env(faults)
        return simulation.compute_mean_return(env, policy, EPISODE_COUNT, self.seed)
