"""The arguments and flags of each command."""

from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from collections.abc import Callable, Sequence
from dataclasses import Field, fields
from pathlib import Path
from typing import NoReturn

import dynaae_np as dynaae
from dynaae_np.alignment.problem import MapType
from dynaae_np.cli.commands import (
    run_adapt,
    run_align,
    run_evaluate,
    run_export,
    run_train,
    run_validate,
)
from dynaae_np.cli.demo import run_demo
from dynaae_np.config import PRESETS, Config
from dynaae_np.experiments import shifts

SOURCE_HELP = "the source's logs, one for each behaviour"
TARGET_HELP = "the target's log (.npz, a table, HDF5, Parquet or a LeRobot directory)"


class RaisingArgumentParser(ArgumentParser):
    """A parser whose errors are ValueErrors, so that `main` reports all bad input in one line."""

    def error(self, message: str) -> NoReturn:
        """Raise `message` in place of printing the usage and exiting."""
        raise ValueError(f"{message} (see {self.prog} --help)")


def build_parser() -> ArgumentParser:
    """Return the parser of all commands. The parsed options' `run` is the command's function."""
    parser = RaisingArgumentParser(
        prog="dynaae",
        description=dynaae.__doc__,
        epilog="Exit status: 0 done, 2 bad input, 3 not aligned.",
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, run: Callable[[Namespace], int], purpose: str) -> ArgumentParser:
        command = commands.add_parser(name, help=purpose, description=purpose)
        command.set_defaults(run=run)
        return command

    demo = add_command("demo", run_demo, "run the experiment on digits")
    demo.add_argument(
        "--shift",
        choices=shifts.SHIFTS,
        default="invert",
        help="the target's observation shift (default: %(default)s)",
    )
    demo.add_argument(
        "--out", type=Path, default="dynaae-demo", help="output directory (default: %(default)s)"
    )
    add_seed_argument(demo)
    add_config_arguments(demo, stages=("networks", "train", "adapt"))

    align = add_command("align", run_align, "map a target's sensors to a source's")
    add_domain_arguments(align)
    add_output_argument(align, "the translator's file (.npz); figures are written beside it")
    add_map_arguments(align)
    add_seed_argument(align)
    add_setting_argument(align, next(item for item in fields(Config) if item.name == "features"))

    validate = add_command("validate", run_validate, "test a translator on a new target log")
    validate.add_argument("translator", help="a translator's file, which is not changed")
    add_domain_arguments(validate)
    add_seed_argument(validate)

    train = add_command("train", run_train, "clone a policy")
    train.add_argument("source", nargs="+", help=SOURCE_HELP)
    add_output_argument(train, "the agent's file (.npz); its samples are written beside it")
    train.add_argument(
        "--demonstrations",
        metavar="FILE",
        help="an expert's observations and actions (default: clone the last source)",
    )
    add_column_arguments(train)
    add_seed_argument(train)
    add_config_arguments(train, stages=("networks", "train"))

    adapt = add_command("adapt", run_adapt, "move an agent to a target")
    adapt.add_argument("agent", help="an agent's file, with its samples file beside it")
    adapt.add_argument("target", help=TARGET_HELP)
    add_output_argument(adapt, "the new agent's file (.npz); samples and figures go beside it")
    add_column_arguments(adapt)
    add_seed_argument(adapt)
    add_config_arguments(adapt, stages=("adapt",))

    evaluate = add_command("evaluate", run_evaluate, "score an agent on a log or in an environment")
    evaluate.add_argument("agent", help="an agent's file")
    evaluate.add_argument("file", nargs="?", help="a log of observations and the expected actions")
    evaluate.add_argument("--env", metavar="ID", help="a Gymnasium id, such as CartPole-v1")
    evaluate.add_argument(
        "--episodes", type=int, default=20, help="episodes to run in it (default: %(default)s)"
    )
    add_column_arguments(evaluate)
    add_seed_argument(evaluate)

    export = add_command("export", run_export, "write a translator as an ONNX model")
    export.add_argument("translator", help="a translator's file")
    add_output_argument(export, "the model's file (.onnx)")
    return parser


def add_output_argument(parser: ArgumentParser, help_text: str) -> None:
    """Add the required flag `-o`."""
    parser.add_argument("-o", "--output", type=Path, required=True, help=help_text)


def add_seed_argument(parser: ArgumentParser) -> None:
    """Add the flag `--seed`."""
    parser.add_argument("--seed", type=parse_seed, default=0, help="random seed (default: 0)")


def add_column_arguments(parser: ArgumentParser) -> None:
    """Add the flags that `load_log` reads."""
    parser.add_argument(
        "--actions", metavar="NAME,NAME", help="a table's action columns: names or glob patterns"
    )
    parser.add_argument(
        "--sensors", metavar="NAME,NAME", help="a table's sensor columns: names or glob patterns"
    )
    parser.add_argument(
        "--discrete-actions",
        action=BooleanOptionalAction,
        help="whether actions are a finite set (default: inferred from their values)",
    )


def add_domain_arguments(parser: ArgumentParser) -> None:
    """Add the logs of both domains, and the flags that select their columns."""
    parser.add_argument("source", nargs="+", help=SOURCE_HELP)
    parser.add_argument("target", help=TARGET_HELP)
    parser.add_argument(
        "--target-log",
        action="append",
        default=[],
        metavar="PATH",
        help="a further log of the target, of another behaviour (repeatable)",
    )
    add_column_arguments(parser)
    parser.add_argument("--target-actions", metavar="NAME,NAME", help="--actions for the target")
    parser.add_argument("--target-sensors", metavar="NAME,NAME", help="--sensors for the target")


def add_map_arguments(parser: ArgumentParser) -> None:
    """Add the flags that constrain or initialize the map that `align` fits."""
    parser.add_argument(
        "--map-type",
        choices=["auto", *map(str, MapType)],
        default="auto",
        help="the family of maps (default: the simplest that fits)",
    )
    parser.add_argument(
        "--map-actions",
        action="store_true",
        help="also find the actuators' order, signs, gains and offsets",
    )
    parser.add_argument(
        "--known",
        action="append",
        default=[],
        metavar="SOURCE=TARGET[:GAIN[:OFFSET]]",
        help="a known sensor or actuator, with source = GAIN * target + OFFSET (repeatable)",
    )
    parser.add_argument(
        "--initial", metavar="TRANSLATOR", help="a translator to start from; it may be the output"
    )


def add_config_arguments(parser: ArgumentParser, stages: Sequence[str]) -> None:
    """Add `--preset`, and a flag for each field of `Config` that one of `stages` reads."""
    parser.add_argument(
        "--preset", choices=PRESETS, default=SUPPRESS, help="settings that the flags below change"
    )
    for setting in fields(Config):
        if setting.metadata["stage"] in stages:
            add_setting_argument(parser, setting)


def add_setting_argument(parser: ArgumentParser, setting: Field) -> None:
    """Add the flag of one field of `Config`. It is absent from the options unless it is given."""
    flag = "--" + setting.name.replace("_", "-")
    help_text = f"{setting.metadata['help']} (default: {setting.default})"
    if isinstance(setting.default, bool):
        parser.add_argument(flag, action=BooleanOptionalAction, default=SUPPRESS, help=help_text)
    else:
        parser.add_argument(flag, type=type(setting.default), default=SUPPRESS, help=help_text)


def parse_seed(text: str) -> int:
    """Convert the argument of `--seed` to a non-negative integer."""
    if not text.isdecimal():
        raise ArgumentTypeError(f"found {text!r}; expected an integer of 0 or more")
    return int(text)
