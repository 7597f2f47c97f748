"""Random stateful translators, and logs to run them on."""

from typing import NamedTuple

import numpy as np

from dynaae_np import Report, Translator
from dynaae_np.logs import fit_action_encoder
from dynaae_np.mappings import ColumnMap, LinearMap
from dynaae_np.mappings.stateful import PastColumns, StateEstimator, StatefulMap
from dynaae_np.poster import init_mlp

TARGET_SIZE = 5
SOURCE_SIZE = 8  # columns 0 to 3 are estimated, 4 is passed on, and 5 to 7 repeat the past
ACTION_SIZE = 2
ROW_COUNT = 40
SEEDS = range(12)  # every combination of the three choices in `make_stateful_case`


class StatefulCase(NamedTuple):
    """A translator, and a log of the target with the source's actions."""

    translator: Translator
    observations: np.ndarray
    actions: np.ndarray
    is_first: np.ndarray

    def translate_rows(self):
        mapping = self.translator.observation_map
        return mapping.translate_rows(self.observations, self.actions, self.is_first)


def make_estimator(rng, encoder, encoded_size):
    decays = np.array([0, 0.5, 0.93])
    delay = int(rng.integers(3))
    input_indices = np.array([2, 0, 3])
    feature_count = len(decays) * len(input_indices) + delay * encoded_size
    return StateEstimator(
        input_indices=input_indices,
        output_indices=np.array([3, 1, 0, 2]),
        mean=rng.normal(size=SOURCE_SIZE),
        scale=rng.uniform(0.5, 2, SOURCE_SIZE),
        decays=decays,
        delay=delay,
        action_encoder=encoder,
        linear=init_mlp([feature_count, 4], rng),
        network=init_mlp([feature_count, 8, 8, 4], rng),
    )


def make_past_columns(rng):
    return PastColumns(
        indices=[7, 5, 6],
        origins=[1, SOURCE_SIZE, 4],
        lags=rng.integers(1, 5, size=3),
        gains=rng.normal(size=3),
        offsets=rng.normal(size=3),
        repeats_first=[True, False, False],
        paddings=rng.normal(size=3),
    )


def make_stateful_case(seed):
    """The seed chooses the kind of actions, the kind of base map and the stateful parts."""
    rng = np.random.default_rng(seed)
    is_discrete, is_linear, parts = np.unravel_index(seed % len(SEEDS), (2, 2, 3))
    action_map = None
    if is_discrete:
        actions = rng.choice([-1, 2, 5], ROW_COUNT)
        encoder = fit_action_encoder(actions)
    else:
        actions = rng.normal(size=(ROW_COUNT, ACTION_SIZE))
        encoder = fit_action_encoder(actions.clip(-1, 1))
        if is_linear:
            action_map = ColumnMap([1, 0], [-2, 1], [0, 0.5], (ACTION_SIZE,), (ACTION_SIZE,))

    shapes = (TARGET_SIZE,), (SOURCE_SIZE,)
    offsets = rng.normal(size=SOURCE_SIZE)
    if is_linear:
        base = LinearMap(rng.normal(size=(TARGET_SIZE, SOURCE_SIZE)), offsets, *shapes)
    else:
        indices = rng.integers(TARGET_SIZE, size=SOURCE_SIZE)
        base = ColumnMap(indices, rng.normal(size=SOURCE_SIZE), offsets, *shapes)
    encoded_size = encoder.encode(actions).shape[1]
    estimator = make_estimator(rng, encoder, encoded_size) if parts != 1 else None
    past_columns = make_past_columns(rng) if parts != 2 else None
    translator = Translator(
        StatefulMap(base, estimator, past_columns, encoder),
        names=tuple("abcde"),
        report=Report("Aligned.", 1.0, True),
        action_map=action_map,
    )
    is_first = rng.random(ROW_COUNT) < 0.15
    is_first[0] = True
    return StatefulCase(translator, rng.normal(size=(ROW_COUNT, TARGET_SIZE)), actions, is_first)
