"""Each command's function, from the parsed options to an exit status."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace
from enum import IntEnum
from pathlib import Path

import numpy as np

import dynaae_np as dynaae
from dynaae_np.agents.samples import get_samples_path
from dynaae_np.cli.advice import advise_target_flags, format_advice
from dynaae_np.cli.known_columns import parse_known_columns
from dynaae_np.cli.output_paths import validate_figure_outputs, validate_output
from dynaae_np.config import Config
from dynaae_np.files import prefix_errors
from dynaae_np.logs import Transitions, validate_row_shape
from dynaae_np.report import replace_unprintable
from dynaae_np.storage.serialization import AGENT_FILE, SAMPLES_FILE, TRANSLATOR_FILE

MIN_ACTION_VARIANCE = 1e-12  # keeps R^2 finite if the logged actions are constant


class ExitCode(IntEnum):
    """The exit status of a command."""

    SUCCESS = 0
    INVALID_INPUT = 2
    NOT_ALIGNED = 3
    INTERRUPTED = 130


# The commands.


def run_align(options: Namespace) -> ExitCode:
    """Align the target's logs to the source's, and save the translator and its figures."""
    # `--initial` is not listed, so that a round of calibration may replace its predecessor.
    log_paths = [*options.source, options.target, *options.target_log]
    for path in (options.output, get_unaligned_path(options.output)):
        validate_output(path, TRANSLATOR_FILE, log_paths)
        validate_figure_outputs(get_figure_prefix(path))
    config = build_config(options, Config())
    initial = dynaae.Translator.load(options.initial) if options.initial else None
    sources = [load_log(path, options) for path in options.source]
    targets = load_target_logs(options)
    known_columns = parse_known_columns(options.known, targets)
    try:
        translator = dynaae.align(
            sources,
            targets,
            seed=options.seed,
            map_type=options.map_type,
            map_actions=options.map_actions,
            known_columns=known_columns,
            initial=initial,
            config=config,
        )
    except dynaae.AlignmentError as error:
        translator = error.translator
    return save_result(translator, targets[0], options, sources)


def run_validate(options: Namespace) -> ExitCode:
    """Print the report of a saved translator on new logs of the target. Nothing is written."""
    translator = dynaae.Translator.load(options.translator)
    sources = [load_log(path, options) for path in options.source]
    report = translator.validate(sources, load_target_logs(options), seed=options.seed)
    print(format_advice(str(report), options.command))
    return ExitCode.SUCCESS if report.aligned else ExitCode.NOT_ALIGNED


def run_train(options: Namespace) -> ExitCode:
    """Clone a policy from the source's logs, and save the agent."""
    input_paths = list(options.source)
    if options.demonstrations:
        input_paths.append(options.demonstrations)
    validate_agent_output(options.output, input_paths)
    config = build_config(options, Config())
    sources = [load_log(path, options) for path in options.source]
    demonstrations = None
    if options.demonstrations:
        # `train` orders all columns as the first source log that names them does.
        names = next((log.names for log in sources if log.names), None)
        action_names = next((log.action_names for log in sources if log.action_names), None)
        log = load_labeled_observations(options.demonstrations, options, names, action_names)
        demonstrations = (log.observations, log.actions)
    agent = dynaae.train(sources, demonstrations, seed=options.seed, config=config)
    print(agent.report)
    save_model(agent, options.output)
    return ExitCode.SUCCESS


def run_adapt(options: Namespace) -> ExitCode:
    """Adapt an agent to a target's log, and save the new agent and its figures."""
    for path in (options.output, get_unaligned_path(options.output)):
        validate_agent_output(path, [options.agent, options.target])
        validate_figure_outputs(get_figure_prefix(path))
    agent = dynaae.Agent.load(options.agent)
    config = build_config(options, agent.config)
    target = load_log(options.target, options)
    try:
        adapted_agent = dynaae.adapt(agent, target, seed=options.seed, config=config)
    except dynaae.AlignmentError as error:
        assert error.agent is not None
        adapted_agent = error.agent
    return save_result(adapted_agent, target, options)


def run_evaluate(options: Namespace) -> ExitCode:
    """Print an agent's agreement with logged actions, its mean return, or both."""
    if not (options.file or options.env):
        raise ValueError("found nothing to evaluate on; expected FILE or --env ID")
    agent = dynaae.Agent.load(options.agent)
    if options.file:
        names = agent.domain.names
        log = load_labeled_observations(options.file, options, names, agent.action_names)
        with prefix_errors(options.file):
            print(describe_agreement(agent, log))
    if options.env:
        from dynaae_np import gym

        if ":" in options.env:  # as under `python -m`, the user's module may be in this directory
            sys.path.append(str(Path.cwd()))
        mean_return = gym.mean_return(options.env, agent.act, options.episodes, options.seed)
        print(f"Mean return: {mean_return:.4f} over {options.episodes} episodes")
    return ExitCode.SUCCESS


def run_export(options: Namespace) -> ExitCode:
    """Write a saved translator as an ONNX model: under another name if it failed validation."""
    from dynaae_np.storage.onnx_export import ONNX_FILE

    translator = dynaae.Translator.load(options.translator)
    is_rejected = translator.report.aligned is False
    path = get_unaligned_path(options.output) if is_rejected else options.output
    validate_output(path, ONNX_FILE)
    translator.export_onnx(path)
    print(f"Wrote {path}")
    if is_rejected:
        print(format_advice(replace_unprintable(translator.report.verdict), options.command))
        return ExitCode.NOT_ALIGNED
    return ExitCode.SUCCESS


# Their inputs and outputs.


def build_config(options: Namespace, default: Config) -> Config:
    """Return the `--preset`, or else `default`, with the settings that have flags replaced."""
    preset = Config.preset(options.preset) if "preset" in options else default
    names = [setting.name for setting in fields(Config) if setting.name in options]
    return replace(preset, **{name: getattr(options, name) for name in names})


def load_log(path: str, options: Namespace, paired: bool = True) -> Transitions:
    """Load a log with the columns that the flags select."""
    return Transitions.load(
        path,
        options.actions,
        options.sensors,
        paired=paired,
        discrete_actions=options.discrete_actions,
    )


def load_target_logs(options: Namespace) -> list[Transitions]:
    """Load TARGET and each `--target-log`, whose columns may have flags of their own."""
    actions = options.target_actions or options.actions
    sensors = options.target_sensors or options.sensors
    with advise_target_flags():
        return [
            Transitions.load(path, actions, sensors, discrete_actions=options.discrete_actions)
            for path in (options.target, *options.target_log)
        ]


def load_labeled_observations(
    path: str, options: Namespace, names: Sequence[str] | None, action_names: Sequence[str] | None
) -> Transitions:
    """Load observations with an expert's actions, in the order of `names` and `action_names`."""
    log = load_log(path, options, paired=False)
    with prefix_errors(path):
        return log.reorder_sensors(names).reorder_actions(action_names)


def validate_agent_output(path: Path, input_paths: Sequence[str]) -> None:
    """Raise a ValueError unless an agent may be saved at `path`, with its samples beside it."""
    validate_output(path, AGENT_FILE, input_paths)
    validate_output(get_samples_path(path), SAMPLES_FILE)


def get_unaligned_path(output_path: Path) -> Path:
    """Return the path of a result that failed validation, such as `NAME.unaligned.npz`."""
    return output_path.parent / f"{output_path.stem}.unaligned{output_path.suffix}"


def get_figure_prefix(output_path: Path) -> str:
    """Return `NAME.` for `NAME.npz`, so that a figure is `NAME.sensors.png`."""
    return f"{str(output_path).removesuffix('.npz')}."


def save_model(model: dynaae.Agent | dynaae.Translator, path: Path) -> None:
    """Save an agent or a translator, and print the paths that were written."""
    model.save(path)
    print(f"Wrote {path}")
    if isinstance(model, dynaae.Agent):
        print(f"Wrote {get_samples_path(path)} (rows of the source's logs; `adapt` needs them)")


def save_result(
    result: dynaae.Agent | dynaae.Translator,
    target: Transitions,
    options: Namespace,
    sources: Sequence[Transitions] = (),
) -> ExitCode:
    """Print the report, and save the result and its figures: under another name if unaligned."""
    from dynaae_np import figures

    print(format_advice(str(result.report), options.command))
    path = options.output if result.report.aligned else get_unaligned_path(options.output)
    save_model(result, path)
    for figure_path in figures.save_all(result, target, get_figure_prefix(path), sources):
        print(f"Wrote {figure_path}")
    return ExitCode.SUCCESS if result.report.aligned else ExitCode.NOT_ALIGNED


def describe_agreement(agent: dynaae.Agent, log: Transitions) -> str:
    """Compare the agent's actions with the log's: by accuracy if discrete, and else by R^2."""
    actual = agent.act(log.observations).reshape(len(log), -1)
    expected = log.actions.reshape(len(log), -1).astype(np.float64)  # float16 cannot hold the sums
    validate_row_shape("actions", expected, actual.shape[1:])
    if agent.actions.is_discrete:
        accuracy = np.mean((actual == expected).all(axis=1))
        return f"Agreement: {accuracy:.4f} over {len(log)} steps"
    mean_squared_error = float(np.mean((actual - expected) ** 2))
    variance = max(float(expected.var(axis=0).mean()), MIN_ACTION_VARIANCE)
    r_squared = 1 - mean_squared_error / variance
    return (
        f"Agreement (R^2): {r_squared:.4f}; root mean squared error: {mean_squared_error**0.5:.4g}"
    )
