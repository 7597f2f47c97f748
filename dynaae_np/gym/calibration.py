"""Calibrate a policy onto a target in closed loop, with no working policy there and no reward.

Random actions give a rough translator. The policy behind it visits states near its own, and a log
of those gives a better translator.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from tqdm import trange

from dynaae_np.align_options import validate_align_options, validate_integer, validate_optional_type
from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.sampling import compute_extreme_action_fraction
from dynaae_np.alignment.settings import AlignmentSettings, CalibrationSettings
from dynaae_np.alignment.validation.behavior import (
    compute_behavior_divergence,
    compute_initial_state_offset,
    compute_termination_ratio,
)
from dynaae_np.alignment.validation.diagnoses import MISMATCH_CODES
from dynaae_np.files import validate_array_size
from dynaae_np.gym.exploration import ComposedPolicy, NoisyPolicy, make_reduced_random_policy
from dynaae_np.gym.recorder import Recorder, open_recorder
from dynaae_np.gym.rollouts import collect, open_single_environment
from dynaae_np.gym.wrappers import Translated
from dynaae_np.logs import (
    Transitions,
    fit_shared_action_encoder,
    prepare_datasets,
    select_columns_by_name,
)
from dynaae_np.policies import Policy, make_flat_policy, validate_callable
from dynaae_np.report import Report
from dynaae_np.translation import Alignment, require_aligned, run_alignment, translate_log
from dynaae_np.translator import Translator
from dynaae_np.types import Generator

SEED_LIMIT = 2**31  # every environment accepts a seed below this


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
        source: The source's environment or its id; or its logs, one of them under `policy`.
        target_env: The target's environment or its id. Its rewards are not read.
        policy: From one source observation to an action.
        max_steps: The limit on all steps in the target together.
        exploration_policy: Acts on the target's observations for the first log. None is random.
        seed: The seed of all randomness.
        **align_options: Passed to `align`, such as `map_actions` and `known_columns`.

    Returns:
        A translator that passed validation, which includes a comparison of the policy's behavior.

    Raises:
        AlignmentError: If the last translator fails validation.
        ValueError: If an argument is invalid.
        BaseException: Any exception, an interrupt too, has the target's logs so far as `logs`.
    """
    with open_recorder(target_env) as recorder:
        validate_optional_type("settings", align_options.get("settings"), AlignmentSettings)
        settings = align_options.get("settings") or AlignmentSettings()
        options = settings.calibration
        validate_integer("max_steps", max_steps, minimum=options.min_steps)
        validate_array_size("max_steps", max_steps, 0)
        validate_integer("seed", seed, minimum=0)
        if exploration_policy is not None:
            validate_callable("exploration_policy", exploration_policy)
        rng = np.random.default_rng(seed)
        exploration_steps = int(options.exploration_fraction * max_steps)
        round_steps = (max_steps - exploration_steps) // options.max_rounds

        source_logs = _get_source_logs(source, policy, options, rng)
        policy = make_flat_policy(policy, source_logs)
        align_options |= {"seed": seed, "policy": policy}
        validate_align_options(source_logs, [recorder.make_template_log()], **align_options)
        noisy_policy, policy_log = NoisyPolicy.imitate_log(
            policy, source_logs, options.policy_rows, rng
        )
        if noisy_policy.noise > options.max_logged_noise:
            raise ValueError(
                f"source: no log follows `policy` (noise={noisy_policy.noise:.2f}, threshold "
                f"{options.max_logged_noise}); add one, or pass the source's environment"
            )
        align_logs = partial(run_alignment, source_logs, **align_options)
        first_log = recorder.record(exploration_policy, exploration_steps, _draw_seed(rng))
        loop = _ClosedLoop(recorder, align_logs, first_log, policy_log, round_steps, rng)

        # A wrong map would make the policy's logs useless, so one round may explore again.
        if options.max_rounds > 1:
            has_misfit = _get_misfit(loop.alignment) > settings.thresholds.max_discrepancy
            may_be_too_strong = align_options.get("map_actions") and exploration_policy is None
            if may_be_too_strong and has_misfit:  # sensor gains can hide stronger motors
                reduced = make_reduced_random_policy(first_log, options.reduced_amplitude, rng)
                loop.try_other_first_log(recorder.record(reduced, round_steps, _draw_seed(rng)))
            elif may_be_too_strong and _has_extreme_actions(loop.alignment):
                loop.run_exploration_round(noisy_policy.sample_random_action)
            elif has_misfit:  # a few long episodes can mislead the search
                recorder.record(exploration_policy, round_steps, _draw_seed(rng))
                loop.try_other_first_log(Transitions.concatenate(recorder.logs))
        return require_aligned(loop.run_policy_rounds(noisy_policy))


class _ClosedLoop:
    """The target's logs so far, and the latest alignment and translator.

    Args:
        recorder: Runs policies in the target.
        align_logs: `run_alignment`, with all arguments but the target's logs and `initial`.
        first_log: The target's exploration log, which is aligned at once.
        policy_log: The source's log of the policy.
        round_steps: The number of steps in each later log.
        rng: The source of the environment's seeds.
    """

    def __init__(
        self,
        recorder: Recorder,
        align_logs: Callable[..., Alignment],
        first_log: Transitions,
        policy_log: Transitions,
        round_steps: int,
        rng: Generator,
    ) -> None:
        self.recorder = recorder
        self.align_logs = align_logs
        self.policy_log = policy_log
        self.round_steps = round_steps
        self.rng = rng
        self.logs = [first_log]
        self.alignment = align_logs(self.logs)
        self.translator = self.alignment.attach_report()
        self.settings = self.alignment.settings
        self.rounds_left = self.settings.calibration.max_rounds

    def try_other_first_log(self, log: Transitions) -> None:
        """Count `log` as a round, and start again from it alone if that leaves less misfit."""
        alignment = self.align_logs([log])
        if _get_misfit(alignment) < _get_misfit(self.alignment):
            self.logs = [log]
            self.alignment = alignment
            self.translator = alignment.attach_report()
        self.rounds_left -= 1

    def run_exploration_round(self, policy: Policy) -> None:
        """Run `policy` behind the translator, and align again without comparing its behavior."""
        self._log_translated_policy(policy)
        self.alignment = self.align_logs(self.logs, initial=self.translator)
        self.translator = self.alignment.attach_report()
        self.rounds_left -= 1

    def run_policy_rounds(self, policy: Policy) -> Translator:
        """Run the translated policy and align again, until the map settles or no round is left.

        Each round trains another network, of which its predecessor's run says little. So a network
        is judged by its own run, and has settled once two in succession pass.
        """
        has_passed = False
        for index in trange(self.rounds_left, desc="calibration rounds", disable=None, leave=False):
            log = self._log_translated_policy(policy)
            if self.alignment.result.map_type is MapType.NONLINEAR:
                tested = self._report_behavior(log)
                if (has_passed and tested.report.aligned) or index == self.rounds_left - 1:
                    return tested
                has_passed = bool(tested.report.aligned)

            previous = self.translator
            self.alignment = self.align_logs(self.logs, initial=previous)
            self.translator = self._report_behavior(log)
            change = _measure_change(previous, self.translator, log)
            is_settled = change < self.settings.calibration.settled_change
            is_network = self.alignment.result.map_type is MapType.NONLINEAR
            if is_settled and not is_network and _is_conclusive(self.translator.report):
                break
        return self.translator

    def _log_translated_policy(self, policy: Policy) -> Transitions:
        """Add a log of the source's `policy` behind the translator. Return it without outliers."""
        dtype = np.result_type(self.policy_log.observations, np.float32)
        wrapper = Translated(self.recorder.env, self.translator, dtype)
        controller = ComposedPolicy(policy, wrapper.translate_observation, wrapper.translate_action)
        self.logs.append(self.recorder.record(controller, self.round_steps, _draw_seed(self.rng)))
        return _drop_outliers(self.logs[-1])

    def _report_behavior(self, log: Transitions) -> Translator:
        """Attach a report that compares the target's `log` with the policy's source log."""
        alignment = self.alignment
        settings = self.settings
        source = alignment.source
        expected = source.encode_log(self.policy_log, settings.sampling)
        actual = translate_log(alignment.translator, log, source, settings.sampling)
        offset = None
        if alignment.result.map_type is MapType.LINEAR and source.scaler.is_vector:
            first_log = _drop_outliers(self.logs[0])
            first = translate_log(alignment.translator, first_log, source, settings.sampling)
            offset = compute_initial_state_offset(source.datasets, first, settings)
        return alignment.attach_report(
            initial_state_offset=offset,
            behavior_divergence=compute_behavior_divergence(expected, actual, settings),
            termination_ratio=compute_termination_ratio(
                self.policy_log.terminated, log.terminated, settings.calibration
            ),
        )


def _drop_outliers(log: Transitions) -> Transitions:
    """Return the rows of a target's log that the alignment uses."""
    (screened_log,), _ = prepare_datasets("target", log)
    return screened_log


def _get_misfit(alignment: Alignment) -> float:
    return alignment.result.metrics.discrepancy or 0


def _has_extreme_actions(alignment: Alignment) -> bool:
    """Test whether the first log's actions exceed the source's range, where its model errs."""
    mapped = alignment.target.datasets[0].apply_action_map(alignment.result.candidate.action_map)
    fraction = compute_extreme_action_fraction(mapped, alignment.source.datasets)
    return fraction > alignment.settings.sampling.max_extreme_action_fraction


def _is_conclusive(report: Report) -> bool:
    """Test whether a report passes, or fails only for reasons that more steps cannot remove."""
    return report.aligned or all(each["code"] in MISMATCH_CODES for each in report.diagnoses)


def _draw_seed(rng: Generator) -> int:
    return int(rng.integers(SEED_LIMIT))


def _get_source_logs(
    source: Any, policy: Policy, settings: CalibrationSettings, rng: Generator
) -> list[Transitions]:
    """Return the given logs, or collect a random log and one of the policy with noise."""
    if not isinstance(source, gymnasium.Env | VectorEnv | str):
        return prepare_datasets("source", source)[0]
    with open_single_environment("source", source) as env:
        random_log = collect(env, settings.source_steps, None, _draw_seed(rng))
        encoder = fit_shared_action_encoder([random_log])
        flat_policy = make_flat_policy(policy, [random_log])
        noisy_policy = NoisyPolicy(flat_policy, encoder, settings.action_noise, rng)
        flatten = partial(select_columns_by_name, names=random_log.names)
        source_policy = ComposedPolicy(noisy_policy, flatten)
        policy_log = collect(env, settings.source_steps, source_policy, _draw_seed(rng))
        return [random_log, policy_log]


def _measure_change(previous: Translator, translator: Translator, log: Transitions) -> float:
    """Compute the RMS difference of two translators on `log`, in standard deviations."""
    pairs = [(previous(log.observations), translator(log.observations))]
    if previous.action_map and translator.action_map:
        pairs.append((previous.action_map(log.actions), translator.action_map(log.actions)))
    old, new = (
        np.hstack([each.reshape(len(log), -1) for each in arrays])
        for arrays in zip(*pairs, strict=True)
    )
    variances = new.var(axis=0)
    is_varying = variances > 0
    return float(np.mean((new - old)[:, is_varying] ** 2 / variances[is_varying])) ** 0.5
