"""The `--known` flags, as the option `known_columns`."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from dynaae_np.logs import Transitions


def parse_known_columns(texts: Iterable[str], targets: Iterable[Transitions]) -> dict[str, Any]:
    """Collect the flags' `texts`, of which no two may have the same source column."""
    target_names = {
        name for log in targets for name in (*(log.names or ()), *(log.action_names or ()))
    }
    known_columns = {}
    for text in texts:
        source_name, target_column = parse_known_column(text, target_names)
        if source_name in known_columns:
            raise ValueError(f"--known: found the source's column {source_name!r} more than once")
        known_columns[source_name] = target_column
    return known_columns


def parse_known_column(text: str, target_names: Collection[str] = ()) -> tuple[str, Any]:
    """Convert `SOURCE=TARGET[:GAIN[:OFFSET]]` to an item of `known_columns`.

    Names may contain colons, so a colon ends one only if a number follows it. `joint:1:2` is a
    name and a gain if `joint:1` is among `target_names`, and else a name, a gain and an offset.
    """
    source_name, _, target_name = text.partition("=")
    if not (source_name and target_name):
        raise ValueError(f"--known: found {text!r}; expected SOURCE=TARGET[:GAIN[:OFFSET]]")
    numbers: list[float] = []
    with suppress(ValueError):  # there is no further colon, or no number after it
        while len(numbers) < 2:
            prefix, number_text = target_name.rsplit(":", maxsplit=1)
            numbers.insert(0, float(number_text))
            target_name = prefix
            if target_name in target_names:
                break
    return source_name, (target_name, *numbers) if numbers else target_name
