"""Selection of columns by names or glob patterns, as in `sensors=` and `actions=`."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from dynaae_np.logs.names import format_names, normalize_name

type NamePatterns = str | Sequence[str] | None  # names or globs; a string is comma-separated


def split_patterns(patterns: NamePatterns, names: Sequence[str]) -> list[str]:
    """Split a string at its commas, unless it is one of `names` or they are within brackets."""
    if not isinstance(patterns, str):
        return list(patterns or ())
    if patterns and patterns in names:
        return [patterns]
    return [part.strip() for part in re.split(r",(?![^\[(]*[\])])", patterns) if part.strip()]


def match_pattern(pattern: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the names that a name or a glob pattern selects.

    The most literal interpretation that selects anything is used. So `T` does not also select
    `t`, `joints` selects `joints[0]` and `joints[1]`, and so does `joints[*]`.
    """
    normalized_pattern = normalize_name(pattern)
    folded_pattern = pattern.casefold()
    interpretations = (
        lambda name: name == pattern,
        lambda name: normalize_name(name) == normalized_pattern,
        lambda name: name.startswith(f"{pattern}["),
        lambda name: fnmatchcase(name.casefold(), folded_pattern.replace("[", "[[]")),
        lambda name: fnmatchcase(name.casefold(), folded_pattern),
    )
    for is_match in interpretations:
        indices = [index for index, name in enumerate(names) if is_match(name)]
        if indices:
            return indices
    return []


def match_patterns(
    argument: str, patterns: NamePatterns, names: Sequence[str], group_names: Sequence[str] = ()
) -> list[list[int]]:
    """Return, for each pattern, the indices of the columns that it selects.

    Args:
        argument: Starts the message of the ValueError for a pattern that selects nothing.
        patterns: Names or glob patterns.
        names: The columns' names.
        group_names: For each column, another name that selects it, such as that of its array.
    """
    matches = []
    for pattern in split_patterns(patterns, names):
        indices = {*match_pattern(pattern, names), *match_pattern(pattern, group_names)}
        if not indices:
            raise ValueError(
                f"{argument}: no column matches {pattern!r}; found {format_names(names)}"
            )
        matches.append(sorted(indices))
    return matches


def is_selected(patterns: NamePatterns, names: Sequence[str]) -> bool:
    """Whether any pattern selects one of `names`, or an element such as `NAME[0]` of one."""
    return any(
        match_pattern(pattern, names) or match_pattern(pattern.partition("[")[0], names)
        for pattern in split_patterns(patterns, names)
    )
