"""Calibrate a policy onto a target in closed loop, with no working policy there and no reward.

Random actions give a rough translator. The policy behind it visits states near its own, and a log
of those gives a better translator. `closed_loop.py` runs these rounds.
"""

from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from dynaae_np.alignment.settings import AlignmentSettings, CalibrationSettings
from dynaae_np.files import validate_array_size
from dynaae_np.gym.closed_loop import Behavior, ClosedLoop
from dynaae_np.gym.exploration import ComposedPolicy, NoisyPolicy
from dynaae_np.gym.recorder import open_recorder
from dynaae_np.gym.rollouts import collect, draw_seed, open_single_environment
from dynaae_np.logs import (
    Transitions,
    fit_shared_action_encoder,
    select_columns_by_name,
)
from dynaae_np.policies import Policy, make_flat_policy, validate_callable
from dynaae_np.translation.align import require_aligned
from dynaae_np.translation.options import AlignOptions, validate_integer
from dynaae_np.translation.runs import (
    MAX_POLICY_NOISE,
    NOISE_TOLERANCE,
    Logs,
    SourceRuns,
    measure_action_noise,
)
from dynaae_np.translator import Translator
from dynaae_np.types import Generator

MIN_STEPS = 1000  # each round then has a few episodes' worth


def calibrate_translator(
    source: Any,
    target_env: Any,
    policy: Policy,
    max_steps: int = 20_000,
    exploration_policy: Policy | None = None,
    seed: int = 0,
    **align_options: Any,
) -> Translator:
    """Explore the target, align, run the translated policy with noise, and align again.

    Args:
        source: The source's environment or its id; or its logs, one of them under `policy`
            with action noise. The return is estimated under the least noise of any of its logs.
        target_env: The target's environment or its id. Its rewards are not read.
        policy: From one source observation to an action.
        max_steps: The limit on all steps in the target together.
        exploration_policy: Acts on the target's observations for the first log. None is random.
        seed: The seed of all randomness.
        **align_options: Passed to `align`, such as `map_actions` and `known_columns`.

    Returns:
        A translator that passed validation, the best that it ran, with its estimated return.

    Raises:
        AlignmentError: If the best translator fails validation.
        ValueError: If an argument is invalid.
        BaseException: Any exception, an interrupt too, has the target's logs so far as `logs`.
    """
    with open_recorder(target_env) as recorder:
        options = AlignOptions(seed=seed, policy=policy, **align_options)
        settings = (options.settings or AlignmentSettings()).calibration
        validate_integer("max_steps", max_steps, minimum=MIN_STEPS)
        validate_array_size("max_steps", max_steps, 0)
        if exploration_policy is not None:
            validate_callable("exploration_policy", exploration_policy)
        rng = np.random.default_rng(seed)
        exploration_steps = int(settings.exploration_fraction * max_steps)
        round_steps = (max_steps - exploration_steps) // settings.max_rounds

        source_logs, noiseless_logs = _get_source_logs(source, policy, settings, rng)
        runs = SourceRuns.from_logs(source_logs, options)
        options.order_target_columns(runs.domain, [recorder.make_template_log()])
        exploration, deployment = _select_behaviors(runs, runs.logs + noiseless_logs, rng)
        if deployment is not exploration:  # a log without noise hides the actions' effects
            runs = runs.omit_log(deployment.log)
        recorder.record(exploration_policy, exploration_steps, draw_seed(rng))
        loop = ClosedLoop(
            recorder, runs, options, exploration, deployment, round_steps, settings.max_rounds, rng
        )
        return require_aligned(loop.find_best_translator())


def _get_source_logs(
    source: Any, policy: Policy, settings: CalibrationSettings, rng: Generator
) -> tuple[Logs, list[Transitions]]:
    """Return the logs to fit, and any that serve only to compare returns.

    An environment gives a random log and one of the policy with noise, and one without noise.
    """
    if not isinstance(source, gymnasium.Env | VectorEnv | str):
        return source, []
    with open_single_environment("source", source) as env:
        random_log = collect(env, settings.source_steps, None, draw_seed(rng))
        encoder = fit_shared_action_encoder([random_log])
        flat_policy = make_flat_policy(policy, [random_log])
        flatten = partial(select_columns_by_name, names=random_log.names)

        def collect_policy_log(noise: float) -> Transitions:
            source_policy = ComposedPolicy(NoisyPolicy(flat_policy, encoder, noise, rng), flatten)
            return collect(env, settings.source_steps, source_policy, draw_seed(rng))

        return [random_log, collect_policy_log(settings.action_noise)], [collect_policy_log(0)]


def _select_behaviors(
    source: SourceRuns, logs: list[Transitions], rng: Generator
) -> tuple[Behavior, Behavior]:
    """Return the policy's behavior nearest to the noise `action_noise`, and its least noisy one.

    They are one object if their noises are alike.

    Raises:
        ValueError: If no log follows the policy.
    """
    policy, encoder = source.policy, source.domain.action_encoder
    assert policy is not None
    noises = np.array([measure_action_noise(policy, log, encoder, rng) for log in logs])
    if noises.min() > MAX_POLICY_NOISE:
        raise ValueError(
            f"source: no log follows `policy` (noise={noises.min():.2f}, threshold "
            f"{MAX_POLICY_NOISE}); add one, or pass the source's environment"
        )

    def make_behavior(index: int) -> Behavior:
        return Behavior(NoisyPolicy(policy, encoder, noises[index], rng), logs[index])

    distances = np.abs(noises - source.settings.calibration.action_noise)
    index = int(np.where(noises > MAX_POLICY_NOISE, np.inf, distances).argmin())
    exploration = make_behavior(index)
    is_alike = noises[index] - noises.min() < NOISE_TOLERANCE
    return exploration, exploration if is_alike else make_behavior(int(noises.argmin()))
