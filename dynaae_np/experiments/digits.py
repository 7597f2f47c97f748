"""The poster's digit task, as the inputs of `train` and `adapt`."""

from typing import NamedTuple

import numpy as np

from dynaae_np.agents.agent import Agent
from dynaae_np.logs import Transitions
from dynaae_np.poster.digits import (  # noqa: F401 (the task's whole interface is in this module)
    OPTIMAL_ACTIONS,
    LabeledImages,
    Shift,
    halves,
    load_mnist,
    make_domain,
    rotate_images,
)
from dynaae_np.types import Array


class DomainDataset(NamedTuple):
    """One domain's training data, and its labelled test set."""

    log: Transitions  # all that adaptation receives of this domain
    demonstrations: tuple[Array, Array]  # the log's observations, and their optimal actions
    test_observations: Array  # (n, size, size)
    test_actions: Array  # (n,), optimal
    constant_reward: float  # of always taking the most frequent optimal action

    def reward(self, agent: Agent) -> float:
        """Return the fraction of test observations on which `agent` takes the optimal action."""
        return float(np.mean(agent.act(self.test_observations) == self.test_actions))


def make_world(
    train: LabeledImages,
    test: LabeledImages,
    seed: int,
    shift: Shift | None = None,
    expert: bool = False,
) -> DomainDataset:
    """Build one domain by `make_domain`, with its log as `Transitions`."""
    domain = make_domain(train, test, seed, shift, expert)
    return DomainDataset(
        log=Transitions(domain.images, domain.actions, domain.next_images),
        demonstrations=(domain.images, domain.optimal_actions),
        test_observations=domain.test_images,
        test_actions=domain.test_actions,
        constant_reward=domain.constant_reward,
    )
