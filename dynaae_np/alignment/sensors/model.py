"""The model of the target's sensors, from the source's state.

    reading[i] = lowpass(weights[i] @ state + offset[i]) + noise[i]

The actions are permuted and delayed. Applied to the source's logs, the model makes them logs of the
target whose true states are known.
"""

from dataclasses import dataclass

import numpy as np

from dynaae_np.alignment.columns import KnownColumn
from dynaae_np.alignment.sensors.roles import ColumnRoles
from dynaae_np.alignment.sensors.spectra import add_sensor_noise, filter_sensors
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.types import Array, Generator


@dataclass(frozen=True)
class SensorModel:
    """All of the model but its weights and offsets, whose inverse is the fitted map.

    Attributes:
        source_roles: The roles of the source's q features.
        target_roles: Those of the target's.
        passed: The commands and clocks that are passed on, in the user's columns.
        measured: The source's features that the map reads from the target, in ascending order.
        missing: Those that are not measured, passed on or copies.
        delay: The steps by which the target's actions act later.
        memories: That of each source feature's low-pass filter in the target, or 0, shape (q,).
        noise: The standard deviation of each one's noise in the target, or 0, shape (q,).
        is_layout_kept: Whether the measured columns show that the columns' order can be trusted.
    """

    source_roles: ColumnRoles
    target_roles: ColumnRoles
    passed: list[KnownColumn]
    measured: Array
    missing: Array
    delay: int
    memories: Array
    noise: Array
    is_layout_kept: bool = False

    @property
    def needs_memory(self) -> bool:
        """Whether no map of a single observation inverts the model."""
        return bool(self.delay > 0 or len(self.missing) or self.memories.any())

    @property
    def has_spare_sensors(self) -> bool:
        """Whether the target has more physical sensors than the map reads."""
        return len(self.target_roles.physical) > len(self.measured)

    def degrade_log(self, log: MidpointTransitions, rng: Generator) -> MidpointTransitions:
        """Filter a time-ordered log of the source, and add noise, as the target's sensors do."""
        if self.memories.any():
            log = filter_sensors(log, self.memories.astype(np.float32))
        return add_sensor_noise(log, self.noise, rng) if self.noise.any() else log
