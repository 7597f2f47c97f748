"""Targets for the validation benchmark: difficult but valid logs, and broken ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import dynaae_np as dynaae
from dynaae_np.experiments import digits
from dynaae_np.experiments.shifts import invert
from dynaae_np.types import Array, Generator
from tasks.digit_source import DigitSource
from tasks.plants import Plant, make_arm_plant, make_linear_plant, make_tracking_plant


class PlantCase(NamedTuple):
    """A plant, and how its target's log is recorded."""

    plant: Plant
    sensors: str = "mixed"  # a key of plants.SENSORS
    is_expert: bool = False  # the target's log is the expert's, and the source has such a log too
    transform_actions: Callable[[Array], Array] = np.asarray  # must be its own inverse
    has_resets: bool = False  # an episode's last row leads to the next episode's first state
    step_count: int = 20_000


ARM = make_arm_plant(2)
PLANT_CASES = {
    "stacked frames": PlantCase(ARM, "stacked frames"),
    "last action among the sensors": PlantCase(ARM, "last action"),
    "a clock and a noise sensor": PlantCase(ARM, "clock and noise"),
    "resets as steps, large offsets": PlantCase(ARM, "large offsets", has_resets=True),
    "400 steps": PlantCase(ARM, step_count=400),
    "seven joints": PlantCase(make_arm_plant(7), "reversed"),
    "30 dimensions, process noise": PlantCase(make_linear_plant()),
    "a fixed goal, the expert's log": PlantCase(make_tracking_plant(0), is_expert=True),
    "broken: a fixed goal, a random log": PlantCase(make_tracking_plant(0)),
    "broken: a rotating goal, a random log": PlantCase(make_tracking_plant(0.05)),
    "broken: swapped actions": PlantCase(ARM, transform_actions=np.fliplr),
    "broken: a negated action": PlantCase(ARM, transform_actions=lambda actions: actions * [1, -1]),
    "broken: a constant sensor": PlantCase(ARM, "constant"),
    "broken: a sensor replaced by noise": PlantCase(ARM, "noise"),
    "broken: a delayed sensor": PlantCase(ARM, "delayed"),
    "broken: a wrap-around in 1% of the rows": PlantCase(ARM, "wrapped"),
}


def drop_first_action(log: dynaae.Transitions, rng: Generator) -> dynaae.Transitions:
    """Remove the rows whose action is 0."""
    return log.take(log.actions != 0)


def replace_with_noise(log: dynaae.Transitions, rng: Generator) -> dynaae.Transitions:
    """Replace every frame by independent Gaussian noise."""
    observations, next_observations = rng.standard_normal((2, *log.observations.shape), np.float32)
    return dynaae.Transitions(observations, log.actions, next_observations)


def recompute_rotations(log: dynaae.Transitions, rng: Generator) -> dynaae.Transitions:
    """Make each next observation the rotation of the observation that its action selects."""
    next_observations = digits.rotate_images(log.observations, log.actions)
    return dynaae.Transitions(log.observations, log.actions, next_observations)


def replace_with_translations(log: dynaae.Transitions, rng: Generator) -> dynaae.Transitions:
    """Make the actions translate the image by -3, 0 or 3 pixels instead of rotating it."""
    outcomes = np.stack([np.roll(log.observations, offset, axis=2) for offset in (-3, 0, 3)])
    next_observations = outcomes[log.actions, np.arange(len(log))]
    return dynaae.Transitions(log.observations, log.actions, next_observations)


def shuffle_actions(log: dynaae.Transitions, rng: Generator) -> dynaae.Transitions:
    """Permute the actions among the rows."""
    return dynaae.Transitions(log.observations, rng.permutation(log.actions), log.next_observations)


def shuffle_next_observations(log: dynaae.Transitions, rng: Generator) -> dynaae.Transitions:
    """Permute the next observations among the rows."""
    return dynaae.Transitions(log.observations, log.actions, rng.permutation(log.next_observations))


def generate_smooth_noise(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """A shift that replaces each frame by blurred noise under a central Gaussian window."""
    size = frames.shape[2]
    positions = np.arange(size) - size / 2 + 0.5
    window = np.exp(-(positions**2) / 30)
    kernel = np.exp(-((positions[:, None] - positions) ** 2) / 3) * window
    return np.clip(kernel @ rng.standard_normal(frames.shape) @ kernel.T, 0, 1).astype(np.float32)


class DigitCase(NamedTuple):
    """A shift of the digits, and a change to the resulting log."""

    corrupt_transitions: Callable[[dynaae.Transitions, Generator], dynaae.Transitions] | None = None
    shift: Callable = invert
    is_expert: bool = False
    step_count: int | None = None  # None keeps every row


DIGIT_CASES = {
    "1,000 steps": DigitCase(step_count=1000),
    "expert log": DigitCase(is_expert=True),
    "absent action": DigitCase(drop_first_action),
    "broken: pure noise": DigitCase(replace_with_noise),
    "broken: unrelated data": DigitCase(recompute_rotations, generate_smooth_noise),
    "broken: other dynamics": DigitCase(replace_with_translations),
    "broken: 60 steps": DigitCase(step_count=60),
    "broken: shuffled actions": DigitCase(shuffle_actions),
    "broken: shuffled next": DigitCase(shuffle_next_observations),
}


def make_digit_target(case: DigitCase, source: DigitSource) -> digits.DomainDataset:
    """Return the target of `case`, made from images that `source` does not contain."""
    target = digits.make_world(
        source.target_images, source.test_images, source.seed, case.shift, expert=case.is_expert
    )
    log = target.log.take(slice(case.step_count))
    if case.corrupt_transitions:
        log = case.corrupt_transitions(log, np.random.default_rng([source.seed, 4]))
    return target._replace(log=log)
