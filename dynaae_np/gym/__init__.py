"""Collect transitions, measure returns and translate environments. Registers DigitRotation-v0."""

import gymnasium

from dynaae_np.gym.calibration import calibrate_translator
from dynaae_np.gym.rollouts import collect, mean_return
from dynaae_np.gym.wrappers import Translated
from dynaae_np.policies import Policy

__all__ = ["Policy", "Translated", "calibrate_translator", "collect", "mean_return"]

gymnasium.register(
    "DigitRotation-v0", entry_point="dynaae_np.gym.digit_environment:DigitRotationEnv"
)
