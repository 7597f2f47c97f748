"""Small synthetic systems whose true states and optimal actions are known."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import dynaae_np as dynaae
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import TransitionBatch

SHORT_TRAINING_CONFIG = dynaae.Config(
    source_steps=250, width=48, encoder_width=48, cloning_batch=64
)
MIXING = np.random.default_rng(5).standard_normal((3, 8))
EPISODE_LENGTH = 50
SENSOR_ORDER = [2, 0, 3, 1]
SENSOR_GAINS = np.array([2, -3, 0.1, 50])
SENSOR_OFFSETS = np.array([1, 0, 100, -7])


def make_skewed_system(seed, observe=np.asarray, count=3000, continuous=False):
    """Return transitions of a skewed 3-d state, and the optimal actions, from -90 to 90."""
    rng = np.random.default_rng(seed)
    states = rng.gamma([1, 2, 3], size=(count, 3))
    if continuous:
        actions = rng.uniform(-1, 1, count)
        optimal_actions = np.tanh(states[:, 0] - 1)
    else:
        actions = rng.integers(-1, 2, count)
        optimal_actions = np.where(states[:, 0] > 0.7, 1, -1)
    next_states = states + 0.06 * np.roll(states, 1, axis=1) - 0.04 * states
    next_states += 0.02 * np.sin(3 * states)
    next_states[:, 0] += 0.2 * actions
    transitions = dynaae.Transitions(observe(states), 90 * actions, observe(next_states))
    return transitions, 90 * optimal_actions


def make_mass_spring_system(seed, mean=(0, 0), std=1.0, spring=0.1, count=3000, discrete=False):
    """Return transitions of a forced mass on a spring, and the optimal actions."""
    rng = np.random.default_rng(seed)
    states = mean + std * rng.standard_normal((count, 2))
    actions = rng.choice([-1, 1], count) if discrete else rng.uniform(-1, 1, count)
    positions, velocities = states.T
    deltas = np.column_stack([0.1 * velocities, 0.1 * actions - spring * np.sin(positions / 2)])
    optimal_actions = np.tanh(-states.sum(axis=1) / 2)
    if discrete:
        optimal_actions = np.sign(optimal_actions)
    return dynaae.Transitions(states, actions, states + deltas), optimal_actions


def make_symmetric_system(seed, count=3000):
    """Return quarter turns of an isotropic Gaussian, whose orientation no transitions determine."""
    rng = np.random.default_rng(seed)
    states = rng.standard_normal((count, 2))
    actions = rng.integers(3, size=count)
    rotated = states @ [1, 1j] * np.exp(0.5j * np.pi * (actions - 1))
    transitions = dynaae.Transitions(states, actions, np.column_stack([rotated.real, rotated.imag]))
    return transitions, (states[:, 0] > 0).astype(int)


class SensorInput(NamedTuple):
    """What the sensors of `simulate_arm` can read, with one row for each episode."""

    state: np.ndarray
    previous_state: np.ndarray
    previous_action: np.ndarray
    time_step: np.ndarray
    rng: np.random.Generator


def observe_state(inputs):
    """Read the state itself."""
    return inputs.state


def observe_linear_mixture(inputs):
    """Read fixed random combinations of the state, two more than it has dimensions."""
    dimension = inputs.state.shape[1]
    mixing = np.random.default_rng(dimension).standard_normal((dimension, dimension + 2))
    return inputs.state @ mixing


def observe_scaled_permutation(inputs):
    """Read the four state dimensions in another order, with other signs, units and origins."""
    return inputs.state[:, SENSOR_ORDER] * SENSOR_GAINS + SENSOR_OFFSETS


@dataclass(frozen=True)
class ArmPhysics:
    """The parameters in which a target's arm may differ from the source's."""

    motor_strength: float = 3
    damping_scale: float = 1
    gravity_asymmetry: float = 0.3  # at 0, negating a joint's state and action is a symmetry
    action_delay: int = 0
    substep_count: int = 1  # integration steps for each action


SOURCE_PHYSICS = ArmPhysics()


def simulate_arm(
    seed: int,
    observe: Callable = observe_state,
    *,
    joint_count: int = 2,
    has_goal: bool = False,
    is_expert: bool = False,
    row_count: int = 4000,
    physics: ArmPhysics = SOURCE_PHYSICS,
) -> dynaae.Transitions:
    """Simulate joints of different weights and damping, under an asymmetric gravity torque.

    The state is the angles, the velocities and, with `has_goal`, constant goal angles. The actions
    are random or, with `is_expert`, those of a noisy controller that tracks the goal.
    """
    rng = np.random.default_rng(seed)
    episode_count = row_count // EPISODE_LENGTH
    weights = np.linspace(1.2, 2.8, joint_count)
    damping = physics.damping_scale * np.linspace(1.0, 0.4, joint_count)
    state = rng.uniform(-1, 1, (episode_count, joint_count * (3 if has_goal else 2)))
    previous_state = state
    action = np.zeros((episode_count, joint_count))
    observations = []
    actions = []
    pending_actions = [action] * physics.action_delay
    for time_step in range(EPISODE_LENGTH + 1):
        time_steps = np.full(episode_count, time_step)
        observations.append(observe(SensorInput(state, previous_state, action, time_steps, rng)))
        angles, velocities, goals = np.hsplit(state, [joint_count, 2 * joint_count])
        action = rng.uniform(-1, 1, (episode_count, joint_count))
        if is_expert:
            control = (2.2 * goals - 1.5 * angles - 0.7 * velocities).clip(-1, 1)
            action = (control + action / 3).clip(-1, 1)
        actions.append(action)
        pending_actions.append(action)
        torques = physics.motor_strength * pending_actions.pop(0)
        for _ in range(physics.substep_count):
            asymmetry = physics.gravity_asymmetry * (np.cos(2 * angles) - 1)
            gravity = weights * (np.sin(angles) + asymmetry)
            velocities = velocities + 0.1 * (torques - gravity - damping * velocities)
            angles = angles + 0.1 * velocities
        previous_state = state
        state = np.hstack([angles, velocities, goals])
    episodes = zip(np.stack(observations, axis=1), np.stack(actions[:-1], axis=1), strict=True)
    return dynaae.Transitions.from_episodes(episodes)


def make_arm_transitions(seed, observe=observe_state):
    """Return 3000 shuffled rows of `simulate_arm` in float32, as the alignment takes them."""
    arrays = get_arrays(simulate_arm(seed, observe, row_count=3000))
    batch = TransitionBatch(*(array.astype(np.float32) for array in arrays))
    rows = np.random.default_rng(seed).permutation(3000)
    return MidpointTransitions.from_batch(batch).select_rows(rows)


def transform_observations(transitions, observe):
    """Apply `observe` to the observations and the next observations."""
    observations, actions, next_observations = get_arrays(transitions)
    return dynaae.Transitions(observe(observations), actions, observe(next_observations))


def transform_episodes(transitions, observe):
    """Apply `observe` to the N + 1 observations of each episode of `simulate_arm`."""
    observations, actions, next_observations = (
        array.reshape(-1, EPISODE_LENGTH, array.shape[1]) for array in get_arrays(transitions)
    )
    sequences = np.concatenate([observations, next_observations[:, -1:]], axis=1)
    return dynaae.Transitions.from_episodes(zip(map(observe, sequences), actions, strict=True))


def transform_actions(transitions, matrix, offset=0):
    """Log each action as `action @ matrix + offset`, without changing its effect."""
    observations, actions, next_observations = get_arrays(transitions)
    return dynaae.Transitions(observations, actions @ matrix + offset, next_observations)


def align_without_raising(source, target, **options):
    """Return the translator of `align`, whether or not it passes validation."""
    try:
        return dynaae.align(source, target, **options)
    except dynaae.AlignmentError as error:
        return error.translator


def compute_arm_errors(translator, observe, **arm_options):
    """Return the RMS error of each state dimension on a new log of `simulate_arm`."""

    def observe_with_state(inputs):
        return np.c_[inputs.state, observe(inputs)]

    log = simulate_arm(102, observe_with_state, row_count=1000, **arm_options)
    states, readings = np.hsplit(log.observations, translator.observation_map.output_shape)
    return np.mean((translator(readings) - states) ** 2, axis=0) ** 0.5


def compute_central_differences(function, point, step_size=1e-3):
    """Return the derivative of `function` in each entry of `point`, along the first axis."""
    steps = step_size * np.eye(len(point), dtype=point.dtype)
    differences = [function(point + step) - function(point - step) for step in steps]
    return np.array(differences) / (2 * step_size)


def get_codes(report):
    """Return the code of each diagnosis, likeliest first."""
    return [diagnosis["code"] for diagnosis in report.diagnoses]


def get_arrays(transitions):
    """Return the observations, the actions and the next observations."""
    return transitions.observations, transitions.actions, transitions.next_observations
