"""Deploy a walking policy on a robot with a delay and no velocity sensor. Needs the `gym` extra.

The robot is a simplified biped, so that the example needs no other simulator: forwards and
sideways, its body is an inverted pendulum on legs whose stride speed a servo sets. As on real
walking robots, the observation also holds the last action and a velocity command.
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TimeLimit

import dynaae_np as dynaae
from dynaae_np import gym

TERMS = ["velocity", "tilt", "tilt_rate", "stride_speed", "last_action", "command"]
TIME_STEP = 0.04
EPISODE_LENGTH = 200
MAX_STRIDE_SPEED = 2.0  # m/s
SERVO_RATE = 12.0  # 1/s, at which the stride speed approaches its target
TRACTION = np.array([8.0, 6.0])  # 1/s, at which the velocity approaches the stride speed
GRAVITY = 9.8
LEG_LENGTH = 0.9
PUSH_STD = 0.01  # rad/s, added to the tilt rate in each step
MAX_TILT = 0.6
MAX_COMMAND = 0.6  # m/s
TARGET_DELAY = 2  # steps
ACTION_NOISE_STD = 0.1
# A linear-quadratic regulator, designed without the delay: one gain for each of TERMS.
POLICY_GAINS = np.array([1.08, 5.03, 1.43, -0.16, 0.35, -0.59])


class WalkerEnv(gymnasium.Env):
    """Track a random velocity command without falling. Each term is (forwards, sideways)."""

    def __init__(self, delay: int = 0, measures_velocity: bool = True) -> None:
        self.delay = delay
        measured_terms = [term for term in TERMS if measures_velocity or term != "velocity"]
        term_space = Box(-np.inf, np.inf, (2,), np.float64)
        self.observation_space = Dict([(term, term_space) for term in measured_terms])
        self.action_space = Box(-1, 1, (2,), np.float64)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        """Stand almost still, and draw a command."""
        super().reset(seed=seed)
        self.terms = {term: self.np_random.normal(0, 0.02, 2) for term in TERMS}
        self.terms["last_action"] = np.zeros(2)
        self.terms["command"] = self.np_random.uniform(-MAX_COMMAND, MAX_COMMAND, 2)
        self.action_queue = [np.zeros(2)] * self.delay
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        """Enqueue `action`, and apply the oldest action in the queue for one time step."""
        self.action_queue.append(action)
        velocity, tilt, tilt_rate, stride_speed, _, command = self.terms.values()
        servo_error = MAX_STRIDE_SPEED * self.action_queue.pop(0) - stride_speed
        stride_speed = stride_speed + TIME_STEP * SERVO_RATE * servo_error
        acceleration = TRACTION * (stride_speed - velocity)
        velocity = velocity + TIME_STEP * acceleration
        tilt_acceleration = (GRAVITY * np.sin(tilt) - acceleration * np.cos(tilt)) / LEG_LENGTH
        push = self.np_random.normal(0, PUSH_STD, 2)
        tilt_rate = tilt_rate + TIME_STEP * tilt_acceleration + push
        tilt = tilt + TIME_STEP * tilt_rate

        values = velocity, tilt, tilt_rate, stride_speed, action, command
        self.terms = dict(zip(TERMS, values, strict=True))
        reward = np.exp(-4 * np.sum((velocity - command) ** 2))
        return self._observe(), reward, bool(np.abs(tilt).max() > MAX_TILT), False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        return {term: self.terms[term] for term in self.observation_space}


def walk(observation: np.ndarray) -> np.ndarray:
    """Return the policy's action for a flat observation, whose terms are in the order of TERMS."""
    return (POLICY_GAINS @ observation.reshape(len(TERMS), 2)).clip(-1, 1)


def walk_on_terms(terms: dict[str, np.ndarray]) -> np.ndarray:
    """Run the policy without a translator. A term that is not measured reads zero."""
    return walk(np.concatenate([terms.get(term, np.zeros(2)) for term in TERMS]))


def main(source_steps: int = 20_000, target_steps: int = 5000) -> None:
    """Align from `target_steps` random steps of the target, and print the returns."""
    source_env = TimeLimit(WalkerEnv(), EPISODE_LENGTH)
    target_env = TimeLimit(WalkerEnv(TARGET_DELAY, measures_velocity=False), EPISODE_LENGTH)
    rng = np.random.default_rng(0)

    def walk_with_noise(terms: dict[str, np.ndarray]) -> np.ndarray:
        return walk_on_terms(terms) + rng.normal(0, ACTION_NOISE_STD, 2)

    source_logs = [
        gym.collect(source_env, source_steps, seed=1),
        gym.collect(source_env, source_steps, walk_with_noise, seed=2),
    ]
    target_log = gym.collect(target_env, target_steps, seed=3)
    translator = dynaae.align(source_logs, target_log, policy=walk)
    print(translator.report)

    # A controller remembers its episode. `mean_return` calls `controller.reset()` before each one.
    controller = translator.make_controller(walk)
    print(f"source:        {gym.mean_return(source_env, walk_on_terms):.1f}")
    print(f"no translator: {gym.mean_return(target_env, walk_on_terms):.1f}")
    print(f"translated:    {gym.mean_return(target_env, controller):.1f}")


if __name__ == "__main__":
    main()
