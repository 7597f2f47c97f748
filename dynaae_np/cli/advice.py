"""The library's messages with the command line's flags in place of Python's arguments."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

COLUMN_FLAGS = {
    "actions=": "--actions",
    "sensors=": "--sensors",
    "discrete_actions=False": "--no-discrete-actions",
    "discrete_actions=True": "--discrete-actions",
    "config.features": "--features",
}
TARGET_COLUMN_FLAGS = {"actions=": "--target-actions", "sensors=": "--target-sensors"}
MAP_FLAGS = {
    "map_actions=True": "--map-actions",
    "map_actions": "--map-actions",
    "known_columns": "--known",
}
QUOTED_NAME = r"(?<!\w)'[^']*'"


def format_advice(message: str, command: str | None) -> str:
    """Name the flags in a message of `command`. Those that only `align` has are given with it."""
    prefix = "" if command == "align" else "dynaae align "
    map_flags = {argument: prefix + flag for argument, flag in MAP_FLAGS.items()}
    return _replace_arguments(message, COLUMN_FLAGS | map_flags)


@contextmanager
def advise_target_flags() -> Iterator[None]:
    """Name the target's own flags in a ValueError of the block, which loads a target's log."""
    try:
        yield
    except ValueError as error:
        raise ValueError(_replace_arguments(str(error), TARGET_COLUMN_FLAGS)) from None


def _replace_arguments(message: str, flags: Mapping[str, str]) -> str:
    """Replace each key of `flags`, and a flag in parentheses after it, except in a name or path."""
    arguments = "|".join(map(re.escape, flags))
    pattern = rf"{QUOTED_NAME}|(?<![\w/.])({arguments})(?![\w/]|\.\w)(?: \(--[\w-]+\))?"
    return re.sub(pattern, lambda match: flags.get(match[1], match[0]), message)
