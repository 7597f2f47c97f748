"""The search from several starts, which serves state sensors, cameras and digits alike."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tqdm import trange

from dynaae_np.numerics.affine import AffineMap

MAX_ROUNDS = 12  # enough for the correct candidate to take the lead
MIN_ROUNDS = 5  # earlier costs may agree by chance
NO_ACTION_MAP = AffineMap.make_identity(0)  # for a search that leaves the actions as they are


class Candidate(NamedTuple):
    """A map in a search.

    Attributes:
        affine_map: To the source's states.
        cost: At its last evaluation.
        action_map: To the source's actions. The search does not change it.
        source_index: The source's dataset that the map is compared with.
    """

    affine_map: AffineMap
    cost: float = 0
    action_map: AffineMap = NO_ACTION_MAP
    source_index: int = 0


class Pruning(NamedTuple):
    """Successive halving, which also drops the candidates that converge together or fall behind.

    Attributes:
        is_distinct: Whether two candidates are too far apart to share a local minimum.
        min_count: Halving stops at this count, to retain the competitors of an ambiguous map.
        max_excess_cost: Over the best candidate's; one that is further behind does not recover.
    """

    is_distinct: Callable[[Candidate, Candidate], bool]
    min_count: int
    max_excess_cost: float = np.inf

    def select_survivors(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the candidates that stay, best first."""
        best, *others = sorted(candidates, key=lambda candidate: candidate.cost)
        survivors = [best]
        for candidate in others:
            is_near = candidate.cost < best.cost + self.max_excess_cost
            if is_near and all(self.is_distinct(candidate, each) for each in survivors):
                survivors.append(candidate)
        return survivors[: max(self.min_count, len(survivors) // 2)]


def run_multistart(
    candidates: list[Candidate],
    improve: Callable[[list[Candidate], int], list[Candidate]],
    pruning: Pruning,
    tolerance: float = 0,
) -> list[Candidate]:
    """Improve and prune the candidates in rounds, and return the survivors, best first.

    Args:
        candidates: The starts.
        improve: From the candidates and the round's number, from 1, to better ones with costs.
        pruning: Selects the survivors of each round.
        tolerance: The search ends once the least cost changes by less than this in a round.
    """
    for round_number in trange(1, MAX_ROUNDS + 1, desc="linear maps", disable=None, leave=False):
        previous_cost = candidates[0].cost
        candidates = pruning.select_survivors(improve(candidates, round_number))
        if round_number >= MIN_ROUNDS and abs(previous_cost - candidates[0].cost) < tolerance:
            break
    return candidates
