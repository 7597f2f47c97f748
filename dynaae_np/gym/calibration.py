"""Calibrate a policy onto a target in closed loop, with no working policy there and no reward.

Random actions give a rough translator. The policy behind it visits states near its own, and a log
of those gives a better translator.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.settings import AlignmentSettings, CalibrationSettings
from dynaae_np.alignment.validation.behavior import (
    compute_initial_state_offset,
)
from dynaae_np.alignment.validation.diagnoses import DiagnosisCode
from dynaae_np.files import validate_array_size
from dynaae_np.gym.exploration import ComposedPolicy, NoisyPolicy
from dynaae_np.gym.recorder import Recorder, open_recorder
from dynaae_np.gym.rollouts import collect, open_single_environment
from dynaae_np.logs import (
    Transitions,
    fit_shared_action_encoder,
    prepare_datasets,
    select_columns_by_name,
)
from dynaae_np.mappings import ColumnMap
from dynaae_np.policies import Policy, make_flat_policy, validate_callable
from dynaae_np.report import Report
from dynaae_np.translation.align import Alignment, require_aligned, run_alignment
from dynaae_np.translation.options import AlignOptions, validate_integer
from dynaae_np.translation.revalidation import assess_translator
from dynaae_np.translation.runs import (
    MAX_POLICY_NOISE,
    SourceRuns,
    measure_action_noise,
    measure_change,
    translate_log,
)
from dynaae_np.translator import Translator
from dynaae_np.types import Generator

MIN_STEPS = 1000  # each round then has a few episodes' worth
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

        runs = SourceRuns.from_logs(_get_source_logs(source, policy, settings, rng), options)
        options.order_target_columns(runs.domain, [recorder.make_template_log()])
        policy = make_flat_policy(policy, runs.logs)
        encoder = runs.domain.action_encoder
        noises = [measure_action_noise(policy, log, encoder, rng) for log in runs.logs]
        if min(noises) > MAX_POLICY_NOISE:
            raise ValueError(
                f"source: no log follows `policy` (noise={min(noises):.2f}, threshold "
                f"{MAX_POLICY_NOISE}); add one, or pass the source's environment"
            )
        noisy_policy = NoisyPolicy(policy, encoder, min(noises), rng)
        policy_log = runs.logs[int(np.argmin(noises))]

        recorder.record(exploration_policy, exploration_steps, _draw_seed(rng))
        loop = _ClosedLoop(recorder, runs, options, noisy_policy, policy_log, round_steps, rng)
        return require_aligned(loop.find_best_translator())


class _ClosedLoop:
    """Lets translators compete by the return that the policy earns behind them.

    Args:
        recorder: Runs policies in the target, and already holds the log of the exploration.
        source: The source's logs.
        options: Those of each alignment, apart from `initial`.
        policy: The source's policy, with the noise of `policy_log`.
        policy_log: The source's log of the policy.
        round_steps: The number of steps in each run.
        rng: The source of the environment's seeds.
    """

    def __init__(
        self,
        recorder: Recorder,
        source: SourceRuns,
        options: AlignOptions,
        policy: Policy,
        policy_log: Transitions,
        round_steps: int,
        rng: Generator,
    ) -> None:
        self.recorder = recorder
        self.source = source
        self.options = options
        self.policy = policy
        self.policy_log = policy_log
        self.round_steps = round_steps
        self.rng = rng

    def find_best_translator(self) -> Translator:
        """Run a map and align again, until the interval decides or no round is left.

        A new map that barely differs from the one that ran takes over its runs. Any other must
        run itself, so no translator is returned unmeasured.
        """
        options = self.source.settings.calibration
        alignment = run_alignment(self.source, self.recorder.logs, self.options)
        translator = alignment.attach_report()
        rounds_left = options.max_rounds
        measured: list[Translator] = []
        runs: list[Transitions] = []
        is_settled = False
        while rounds_left:
            rounds_left -= 1
            runs.append(self._run_policy(translator))
            if not is_settled:
                refit = run_alignment(
                    self.source, self.recorder.logs, replace(self.options, initial=translator)
                )
                translations = (
                    translate_log(each, runs[-1]) for each in (translator, refit.translator)
                )
                is_settled = measure_change(*translations) < options.settled_change
                alignment = refit if is_settled else alignment
            # An affine map is more precise for each log, and so reads the run's rewards better.
            reader = alignment if alignment.result.map_type is MapType.NONLINEAR else refit
            translator = self._judge_runs(alignment, reader.translator, runs)
            if not measured and rounds_left and _may_be_worse_than_none(alignment, translator):
                rounds_left -= 1
                measured.append(self._measure_identity(translator))
            if _is_decided(translator.report, is_settled, self.source.settings):
                break
            if not is_settled and rounds_left:
                measured.append(translator)
                alignment, translator, runs = refit, refit.attach_report(), []
        return _select_best([*measured, translator])

    def _run_policy(self, translator: Translator) -> Transitions:
        """Record the policy behind a translator, and return that log without its outliers."""
        dtype = np.result_type(self.policy_log.observations, np.float32)
        controller = translator.make_controller(
            ComposedPolicy(self.policy, partial(np.asarray, dtype=dtype))
        )
        log = self.recorder.record(controller, self.round_steps, _draw_seed(self.rng))
        (screened_log,), _ = prepare_datasets("target", log)
        return screened_log

    def _judge_runs(
        self, alignment: Alignment, reader: Translator, runs: list[Transitions]
    ) -> Translator:
        """Attach a report to the alignment's translator, with what `reader` sees in its runs."""
        source = self.source
        run = translate_log(reader, Transitions.concatenate(runs))
        metrics = source.measure_run(run, self.policy_log)
        if alignment.result.map_type is MapType.LINEAR and source.domain.is_vector:
            first_log = translate_log(alignment.translator, alignment.target_logs[0])
            first = source.domain.encode_log(first_log)
            offset = compute_initial_state_offset(source.domain.datasets, first)
            metrics["initial_state_offset"] = offset
        return alignment.attach_report(**metrics)

    def _measure_identity(self, fitted: Translator) -> Translator:
        """Run the policy with no translator at all, and read that run through `fitted`."""
        is_named = set(fitted.names or ()) == set(fitted.source_names or ())
        identity = Translator(
            ColumnMap.make_identity(fitted.observation_map.input_shape),
            fitted.source_names if is_named else fitted.names,
            fitted.source_names,
        )
        alignment = assess_translator(identity, self.source, self.recorder.logs[0])
        return self._judge_runs(alignment, fitted, [self._run_policy(identity)])


def _may_be_worse_than_none(alignment: Alignment, translator: Translator) -> bool:
    """Test whether a map has failed that changes some columns of a layout that was kept."""
    rows = translator.report.sensors + translator.report.actuators
    mapping = translator.observation_map
    model = alignment.result.sensor_model
    has_changes = (
        model is not None
        and model.is_layout_kept
        and mapping.input_shape == mapping.output_shape
        and any(row["status"] == "changed" for row in rows)
    )
    codes = [diagnosis["code"] for diagnosis in translator.report.diagnoses]
    return has_changes and DiagnosisCode.BEHAVIOR_MISMATCH in codes


def _is_decided(report: Report, is_settled: bool, settings: AlignmentSettings) -> bool:
    """Test whether more steps can neither improve the map much nor change its verdict."""
    if report.estimated_return_interval is None:
        return is_settled
    low, high = report.estimated_return_interval
    is_sufficient = bool(report.aligned) and low > settings.calibration.sufficient_return
    return is_sufficient or (is_settled and high < settings.thresholds.min_return)


def _select_best(translators: list[Translator]) -> Translator:
    """Return the last, which had the most data, unless another has done clearly better."""
    latest = translators[-1].report
    _, high = latest.estimated_return_interval or (0, np.inf)
    better = [
        each
        for each in translators
        if (each.report.estimated_return or 0) > high
        or (
            each.report.aligned
            and not latest.aligned
            and not latest.measures.get("uniqueness", 0) > 1
        )
    ]
    return max(
        reversed(better),
        key=lambda each: each.report.estimated_return or 0,
        default=translators[-1],
    )


def _draw_seed(rng: Generator) -> int:
    return int(rng.integers(SEED_LIMIT))


def _get_source_logs(
    source: Any, policy: Policy, settings: CalibrationSettings, rng: Generator
) -> Any:
    """Return the given logs, or collect a random log and one of the policy with noise."""
    if not isinstance(source, gymnasium.Env | VectorEnv | str):
        return source
    with open_single_environment("source", source) as env:
        random_log = collect(env, settings.source_steps, None, _draw_seed(rng))
        encoder = fit_shared_action_encoder([random_log])
        flat_policy = make_flat_policy(policy, [random_log])
        noisy_policy = NoisyPolicy(flat_policy, encoder, settings.action_noise, rng)
        flatten = partial(select_columns_by_name, names=random_log.names)
        source_policy = ComposedPolicy(noisy_policy, flatten)
        policy_log = collect(env, settings.source_steps, source_policy, _draw_seed(rng))
        return [random_log, policy_log]
