"""Fixtures that several test files share."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import dynaae_np as dynaae
from dynaae_np.alignment import source_model
from dynaae_np.experiments import digits
from dynaae_np.experiments.shifts import invert
from synthetic_systems import SHORT_TRAINING_CONFIG, make_skewed_system


@pytest.fixture(scope="session", autouse=True)
def single_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session", autouse=True)
def unbounded_source_model_cache():
    """Many tests share a source, whose model the package's small cache would evict."""
    fit_model = cache(source_model._fit_cached_source_model.__wrapped__)
    with patch.object(source_model, "_fit_cached_source_model", fit_model):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def splits():
    """Source, target and test images, all from the training split."""
    train, _ = digits.load_mnist()
    row_ranges = [slice(0, 10_000), slice(10_000, 15_000), slice(58_000, None)]
    return [train.select_rows(rows) for rows in row_ranges]


@pytest.fixture(scope="session")
def source(splits):
    return digits.make_world(splits[0], splits[2], 100)


@pytest.fixture(scope="session")
def target(splits):
    return digits.make_world(splits[1], splits[2], 100, invert)


@pytest.fixture(scope="session")
def agent(source):
    return dynaae.train(source.log, source.demonstrations, config=dynaae.Config(source_steps=900))


@pytest.fixture(scope="session")
def adapted(agent, target):
    return dynaae.adapt(agent, target.log)


@pytest.fixture(scope="session")
def small_agent():
    """An agent for `make_skewed_system`."""
    transitions, expected_actions = make_skewed_system(0)
    demonstrations = (transitions.observations, expected_actions)
    return dynaae.train(transitions, demonstrations, config=SHORT_TRAINING_CONFIG)
