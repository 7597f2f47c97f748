"""The rounds of a calibration: improve a map under action noise, then measure the best one."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.problem import MapType
from dynaae_np.alignment.validation.behavior import compute_initial_state_offset
from dynaae_np.alignment.validation.diagnoses import DiagnosisCode
from dynaae_np.gym.exploration import ComposedPolicy
from dynaae_np.gym.recorder import Recorder
from dynaae_np.gym.rollouts import draw_seed
from dynaae_np.logs import Transitions, prepare_datasets
from dynaae_np.mappings import ColumnMap
from dynaae_np.policies import Policy
from dynaae_np.report import Report
from dynaae_np.translation.align import Alignment, run_alignment
from dynaae_np.translation.options import AlignOptions
from dynaae_np.translation.revalidation import assess_translator
from dynaae_np.translation.runs import SourceRuns, measure_change, translate_log
from dynaae_np.translator import Translator
from dynaae_np.types import Generator

MEASURED_EPISODE_COUNT = 16  # one fall then changes an estimate by about 0.03


class Behavior(NamedTuple):
    """The source's policy with some action noise, and the source's log under that noise."""

    policy: Policy
    log: Transitions


class Trial(NamedTuple):
    """A map that has run in the target.

    Attributes:
        alignment: The map.
        reader: The translator that reads the rewards of its runs.
        runs: The target's logs behind the map, all of one behavior.
        translator: The map with a report, which judges those runs.
    """

    alignment: Alignment
    reader: Translator
    runs: list[Transitions]
    translator: Translator


@dataclass
class ClosedLoop:
    """Lets translators compete by the return that the policy earns behind them.

    Attributes:
        recorder: Runs policies in the target, and already holds the log of the exploration.
        source: The source's logs.
        options: Those of each alignment, apart from `initial`.
        exploration: The behavior whose logs fit maps. Noise shows the effect of each action.
        deployment: The behavior of the least noise, whose return the user asks for.
        round_steps: The number of steps in each run.
        rounds_left: The number of runs that `max_steps` still allows.
        rng: The source of the environment's seeds.
    """

    recorder: Recorder
    source: SourceRuns
    options: AlignOptions
    exploration: Behavior
    deployment: Behavior
    round_steps: int
    rounds_left: int
    rng: Generator

    def find_best_translator(self) -> Translator:
        """Select a map, and run it as it will be deployed until its interval decides."""
        alignment, reader, runs, translator = _select_best(self._improve_map())
        if translator.report.estimated_return is None:  # its behavior has decided
            return translator
        if self.deployment is not self.exploration:
            runs = []
        while self.rounds_left and not (runs and self._is_decided(translator.report)):
            runs.append(self._run_policy(translator, self.deployment))
            translator = self._judge_runs(alignment, reader, runs, self.deployment).translator
        return translator

    def _improve_map(self) -> list[Trial]:
        """Run a map and align again, until the map settles or the other rounds must measure it.

        A new map that barely differs from the one that ran takes over its run. Any other must run
        itself, so no translator is returned unmeasured.
        """
        settings = self.source.settings.calibration
        alignment = run_alignment(self.source, self.recorder.logs, self.options)
        trials: list[Trial] = []
        while True:
            translator = alignment.attach_report()
            run = self._run_policy(translator, self.exploration)
            options = replace(self.options, initial=translator)
            refit = run_alignment(self.source, self.recorder.logs, options)
            translations = (translate_log(each, run) for each in (translator, refit.translator))
            is_settled = measure_change(*translations) < settings.settled_change
            alignment = refit if is_settled else alignment
            # An affine map is more precise for each log, and so reads the run's rewards better.
            reader = alignment if alignment.result.map_type is MapType.NONLINEAR else refit
            trial = self._judge_runs(alignment, reader.translator, [run], self.exploration)
            report = trial.translator.report
            if not trials and self.rounds_left > 1 and _may_be_worse_than_none(trial):
                trials.append(self._measure_identity(trial.translator))
            trials.append(trial)
            # A failure shows at once, whereas it takes many episodes to rule out a rare fall.
            reserved_rounds = 1 if _has_lost_return(report) else self._count_measuring_rounds()
            if is_settled or self._is_sufficient(report) or self.rounds_left <= reserved_rounds:
                return trials
            alignment = refit

    def _count_measuring_rounds(self) -> int:
        """Count the rounds that hold `MEASURED_EPISODE_COUNT` episodes, up to half of all."""
        log = self.deployment.log
        step_count = MEASURED_EPISODE_COUNT * len(log) / max(log.is_initial.sum(), 1)
        max_count = self.source.settings.calibration.max_rounds // 2
        return min(math.ceil(step_count / self.round_steps), max_count)

    def _run_policy(self, translator: Translator, behavior: Behavior) -> Transitions:
        """Record one round behind a translator, and return that log without its outliers."""
        self.rounds_left -= 1
        dtype = np.result_type(behavior.log.observations, np.float32)
        controller = translator.make_controller(
            ComposedPolicy(behavior.policy, partial(np.asarray, dtype=dtype))
        )
        log = self.recorder.record(controller, self.round_steps, draw_seed(self.rng))
        (screened_log,), _ = prepare_datasets("target", log)
        return screened_log

    def _judge_runs(
        self, alignment: Alignment, reader: Translator, runs: list[Transitions], behavior: Behavior
    ) -> Trial:
        """Attach a report to the alignment's translator, with what `reader` sees in its runs."""
        source = self.source
        run = translate_log(reader, Transitions.concatenate(runs))
        metrics = source.measure_run(run, behavior.log)
        if alignment.result.map_type is MapType.LINEAR and source.domain.is_vector:
            first_log = translate_log(alignment.translator, alignment.target_logs[0])
            first = source.domain.encode_log(first_log)
            offset = compute_initial_state_offset(source.domain.datasets, first)
            metrics["initial_state_offset"] = offset
        return Trial(alignment, reader, runs, alignment.attach_report(**metrics))

    def _measure_identity(self, fitted: Translator) -> Trial:
        """Run the policy with no translator at all, and read that run through `fitted`."""
        is_named = set(fitted.names or ()) == set(fitted.source_names or ())
        identity = Translator(
            ColumnMap.make_identity(fitted.observation_map.input_shape),
            fitted.source_names if is_named else fitted.names,
            fitted.source_names,
        )
        alignment = assess_translator(identity, self.source, self.recorder.logs[0])
        run = self._run_policy(identity, self.exploration)
        return self._judge_runs(alignment, fitted, [run], self.exploration)

    def _is_sufficient(self, report: Report) -> bool:
        """Test whether no other map could keep much more of the return."""
        low, _ = report.estimated_return_interval or (0, 0)
        return bool(report.aligned) and low > self.source.settings.calibration.sufficient_return

    def _is_decided(self, report: Report) -> bool:
        """Test whether more runs of the same map cannot change its verdict."""
        _, high = report.estimated_return_interval or (0, 0)
        return self._is_sufficient(report) or high < self.source.settings.thresholds.min_return


def _has_lost_return(report: Report) -> bool:
    return any(each["code"] == DiagnosisCode.BEHAVIOR_MISMATCH for each in report.diagnoses)


def _may_be_worse_than_none(trial: Trial) -> bool:
    """Test whether a map has failed that changes some columns of a layout that was kept."""
    report = trial.translator.report
    mapping = trial.translator.observation_map
    model = trial.alignment.result.sensor_model
    return (
        model is not None
        and model.is_layout_kept
        and mapping.input_shape == mapping.output_shape
        and any(row["status"] == "changed" for row in report.sensors + report.actuators)
        and _has_lost_return(report)
    )


def _select_best(trials: list[Trial]) -> Trial:
    """Return the last, which had the most data, unless another has done clearly better."""
    latest = trials[-1].translator.report
    _, high = latest.estimated_return_interval or (0, np.inf)
    has_failed = not latest.aligned and not latest.measures.get("uniqueness", 0) > 1

    def get_return(trial: Trial) -> float:
        return trial.translator.report.estimated_return or 0

    better = [
        each
        for each in trials
        if get_return(each) > high or (has_failed and each.translator.report.aligned)
    ]
    return max(reversed(better), key=get_return, default=trials[-1])
