"""The `--known` flags, as the option `known_columns`."""

from collections.abc import Collection, Iterable
from typing import Any

from dynaae_np.logs import Transitions
from dynaae_np.translation.domains import KnownColumns


def parse_known_columns(texts: Iterable[str], targets: Iterable[Transitions]) -> KnownColumns:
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
    source_name, _, target_text = text.partition("=")
    if not (source_name and target_text):
        raise ValueError(f"--known: found {text!r}; expected SOURCE=TARGET[:GAIN[:OFFSET]]")
    prefix, last_number = _split_number(target_text)
    if last_number is None:
        return source_name, target_text
    target_name, gain = _split_number(prefix)
    if gain is None or prefix in target_names:
        return source_name, (prefix, last_number)
    return source_name, (target_name, gain, last_number)


def _split_number(text: str) -> tuple[str, float | None]:
    """Split `PREFIX:NUMBER`. Any other text is returned whole, with None."""
    try:
        prefix, number_text = text.rsplit(":", maxsplit=1)
        return prefix, float(number_text)
    except ValueError:  # there is no colon, or no number after it
        return text, None
