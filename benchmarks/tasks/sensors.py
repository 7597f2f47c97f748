"""Random changes to a machine's sensors and actuators."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

import dynaae_np as dynaae
from dynaae_np.types import Array


class SensorKind(StrEnum):
    """How the target's sensors depend on the state."""

    SCRAMBLED = "scrambled"  # reordered, negated, rescaled by 0.1 to 10, and offset
    NOISY_SCRAMBLED = "noisy scrambled"  # scrambled, with 2% noise
    UNITS = "units"  # only rescaled by 0.1 to 10
    MIXED = "mixed"  # twice as many sensors, each a random affine function of the state
    EXTRAS = "extras"  # mixed, with a clock, a battery voltage and a sensor of pure noise
    NOISY = "noisy"  # mixed, with 2% noise
    SATURATING = "saturating"  # mixed with no offset, then tanh, with 1% noise


# The kinds in which each sensor measures one state variable.
PERMUTATION_KINDS = (SensorKind.SCRAMBLED, SensorKind.NOISY_SCRAMBLED, SensorKind.UNITS)


class SensorModel:
    """Sensors that read (state - mean) @ matrix + offset, modified according to `kind`.

    Args:
        kind: The family of sensors.
        states: Typical states, of shape (rows, state size), which set the sensors' scale.
        seed: Determines the matrix, the offset and the noise.
        missing_indices: The state variables whose sensors are removed.
    """

    def __init__(
        self, kind: SensorKind, states: Array, seed: int, missing_indices: Sequence[int] = ()
    ) -> None:
        self.kind = kind
        self.rng = np.random.default_rng([seed, 3])
        self.mean = states.mean(axis=0)
        size = len(self.mean)
        if kind is SensorKind.UNITS:
            matrix = np.diag(10 ** self.rng.uniform(-1, 1, size))
        elif kind in PERMUTATION_KINDS:
            order = self.rng.permutation(size)
            gains = self.rng.choice([-1, 1], size) * 10 ** self.rng.uniform(-1, 1, size)
            matrix = np.eye(size)[:, order] * gains
        else:
            weights = self.rng.standard_normal((size, 2 * size))
            matrix = weights / states.std(axis=0)[:, None] / size**0.5
        self.matrix = matrix[:, ~matrix[list(missing_indices)].any(axis=0)]
        self.offset = self.rng.standard_normal(self.matrix.shape[1])
        self.signal_std = (states @ self.matrix).std(axis=0)

    def __call__(self, states: Array, time_steps: Any) -> Array:
        """Map `states` (..., state size) at `time_steps` (...) to readings (..., sensors)."""
        signal = (states - self.mean) @ self.matrix
        match self.kind:
            case SensorKind.SATURATING:
                return np.tanh(signal) + self.rng.normal(0, 0.01, signal.shape)
            case SensorKind.NOISY:
                return signal + self.offset + self.rng.normal(0, 0.02, signal.shape)
            case SensorKind.NOISY_SCRAMBLED:
                noise = self.signal_std * self.rng.normal(0, 0.02, signal.shape)
                return signal + self.offset + noise
            case SensorKind.UNITS:
                return states @ self.matrix
            case SensorKind.EXTRAS:
                clock = 0.01 * time_steps
                voltage = 12.6 * np.exp(-time_steps / 3000)
                noise = self.rng.standard_normal(np.shape(time_steps))
                extras = np.stack([clock, voltage, noise], axis=-1)
                return np.concatenate([signal + self.offset, extras], axis=-1)
            case _:
                return signal + self.offset


class ActuatorModel:
    """Reordered and negated actuators: target action = source action @ matrix.

    Args:
        size: The number of actuators.
        seed: Determines the signed permutation.
    """

    def __init__(self, size: int, seed: int) -> None:
        rng = np.random.default_rng([seed, 6])
        signs = rng.choice([-1, 1], size)
        signs[0] = -1  # so that no seed draws the identity
        self.matrix = np.eye(size)[:, rng.permutation(size)] * signs

    def convert_to_source(self, target_actions: Array) -> Array:
        """Return the source actions that have the same effect as `target_actions`."""
        return target_actions @ self.matrix.T

    def relabel_transitions(self, transitions: dynaae.Transitions) -> dynaae.Transitions:
        """Return `transitions` with its source actions converted to the target's."""
        return transitions.replace(actions=transitions.actions @ self.matrix)

    def get_known_columns(self, source_indices: Iterable[int]) -> dict[str, str]:
        """Return the `known_columns` that locate these source actuators, without their signs."""
        target_indices = np.abs(self.matrix).argmax(axis=1)
        return {f"action[{i}]": f"action[{target_indices[i]}]" for i in source_indices}
