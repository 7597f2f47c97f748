"""The digit task's agent, adapted to shifted digits, to another dataset, or to a broken log."""

from collections.abc import Callable
from functools import cache

import numpy as np

import dynaae_np as dynaae
from dynaae_np.experiments import digits
from harness import metrics, runner
from harness.measurement import time_call
from harness.result_cache import Row
from suites import RunContext
from tasks.digit_source import DigitSource
from tasks.mnist_io import load_digits
from tasks.validation_cases import DigitCase, make_digit_target

EXTERNAL_FILE = "usps/usps.npz"

type TargetFactory = Callable[[RunContext], digits.DomainDataset]


@cache
def get_source(context: RunContext) -> DigitSource:
    """Return the source, which all runs of a process share."""
    return DigitSource(context.seed, context.cache_directory)


def make_shifted_target(shift: Callable, context: RunContext) -> digits.DomainDataset:
    """Return the digits that the source does not contain, under `shift`."""
    source = get_source(context)
    return digits.make_world(source.target_images, source.test_images, context.seed, shift)


def make_validation_target(case: DigitCase, context: RunContext) -> digits.DomainDataset:
    """Return the difficult or broken target of `case`."""
    return make_digit_target(case, get_source(context))


def load_external_target(context: RunContext) -> digits.DomainDataset:
    """Return the digits in `EXTERNAL_FILE`. Tuning seeds never see its test split."""
    train, test = load_digits(context.data_directory / EXTERNAL_FILE)
    if context.seed >= runner.FIRST_TUNING_SEED:
        train_count = len(train.labels) * 5 // 6
        test = train.select_rows(slice(train_count, None))
        train = train.select_rows(slice(train_count))
    return digits.make_world(train, test, context.seed)


def run_adaptation(make_target: TargetFactory, context: RunContext) -> Row:
    """Adapt the source's agent, and return its rewards before and after."""
    source = get_source(context)
    agent = source.get_agent()
    target = make_target(context)
    adapted, seconds = time_call(
        lambda: runner.adapt_without_raising(agent, target.log, seed=context.seed)
    )
    row = {"seconds": seconds, "reward": target.reward(adapted)}
    row["normalized_return"] = source.normalize_reward(row["reward"], target)
    if target.test_observations.shape[1:] == source.dataset.test_observations.shape[1:]:
        row["unadapted_baseline"] = target.reward(agent)
    # The source's agent behind the translator, without the refinement of the adapted agent.
    actions = agent.act(adapted.translate(target.test_observations))
    row["translated"] = float(np.mean(actions == target.test_actions))
    return row | metrics.summarize_report(adapted.report)


def compute_baselines(make_target: TargetFactory, context: RunContext) -> Row:
    """Return the reward of `train` on the target with its labels."""
    target = make_target(context)
    agent = dynaae.train(target.log, target.demonstrations, seed=context.seed)
    return {"supervised_baseline": target.reward(agent)}
