"""One column of a table."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from dynaae_np.logs.tables import name_hints
from dynaae_np.logs.tables.name_hints import TIME_ROLES, NameHint, Role, Strength
from dynaae_np.types import Array

HEAD_ROW_COUNT = 1000  # enough to see that a column is a measurement


class ColumnType(Enum):
    """How a column's values were stored."""

    FLOAT = auto()
    INTEGER = auto()
    BOOLEAN = auto()
    DATETIME = auto()  # the values are times, in any one unit
    TEXT = auto()  # the values are codes, equal where the text is equal


@dataclass(eq=False)
class Column:
    """A named series of numbers.

    Attributes:
        name: As in the header.
        values: (n,), with NaN where a value is missing.
        type: How the values were stored.
        list_name: The name of the list column of which this is one element, if any.
        error: Describes the first invalid cell. It is raised only if the column is used.
    """

    name: str
    values: Array
    type: ColumnType
    list_name: str | None = None
    error: str | None = None

    @cached_property
    def hint(self) -> NameHint:
        """The role that the name suggests. Dates are a clock under any name, and text is none."""
        hint = name_hints.infer_name_hint(self.list_name or self.name)
        if self.type is ColumnType.DATETIME and hint.role not in (Role.EPISODE, Role.UNUSED):
            return NameHint(Role.CLOCK, Strength.STRONG)
        return name_hints.NO_HINT if self.is_text and hint.role in TIME_ROLES else hint

    @cached_property
    def is_whole(self) -> bool:
        """Whether every value that is not missing is a whole number."""
        parts = (self.values[:HEAD_ROW_COUNT], self.values) if self.values.dtype.kind == "f" else ()
        return not any((np.floor(values) < values).any() for values in parts)

    @property
    def is_text(self) -> bool:
        """Whether the values are codes of text, and so are no sensor's."""
        return self.type is ColumnType.TEXT

    @property
    def is_constant_in_runs(self) -> bool:
        """Whether at least half of the rows repeat the value of the row above."""
        return bool(np.count_nonzero(self.values[1:] != self.values[:-1]) <= len(self.values) / 2)

    def has_name(self, pattern: str) -> bool:
        """Whether the name's words, joined by underscores, match a regular expression."""
        return bool(re.fullmatch(pattern, name_hints.join_words(self.name)))

    def mark_episode_ends(self, role: Role) -> Array:
        """Mask the rows (n,) that end an episode if the column has `role`."""
        values = self.values
        if role is Role.EPISODE:
            return np.r_[values[1:] != values[:-1], False]
        if role in TIME_ROLES:
            return np.r_[values[1:] < values[:-1], False]
        # An empty cell of a flag is false if false is never written, and otherwise true.
        is_true = values != 0 if (values == 0).any() else ~np.isnan(values)
        return is_true if role is Role.END_FLAG else np.r_[is_true[1:], False]
