"""One column of a table."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from dynaae_np.logs.tables.name_hints import (
    ROW_NUMBER_WORDS,
    UNNAMED_PATTERN,
    NameHint,
    Role,
    Strength,
    infer_name_hint,
    split_words,
)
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
        """The role that the name suggests. Dates and times are a clock under any name."""
        hint = infer_name_hint(self.list_name or self.name)
        if self.type is ColumnType.DATETIME and hint.role not in (Role.EPISODE, Role.UNUSED):
            return NameHint(Role.CLOCK, Strength.STRONG)
        return hint

    @cached_property
    def is_whole(self) -> bool:
        """Whether every value that is not missing is a whole number."""
        parts = (self.get_head(), self.values) if self.values.dtype.kind == "f" else ()
        return not any((np.floor(values) < values).any() for values in parts)

    @cached_property
    def phrase(self) -> str:
        """The name's words, in lower case and joined by underscores."""
        return "_".join(split_words(self.name))

    @property
    def is_unnamed(self) -> bool:
        """Whether the column has no name of its own, and so is no sensor."""
        return bool(re.fullmatch(UNNAMED_PATTERN, self.phrase))

    @property
    def is_row_number(self) -> bool:
        """Whether the column may number the rows. The angle of an `index` finger does not."""
        is_named_so = bool(re.fullmatch(ROW_NUMBER_WORDS, self.phrase))
        return self.is_unnamed or (is_named_so and self.is_whole)

    @property
    def is_constant_in_runs(self) -> bool:
        """Whether at least half of the rows repeat the value of the row above."""
        return bool(np.count_nonzero(self.values[1:] != self.values[:-1]) <= len(self.values) / 2)

    @property
    def is_empty(self) -> bool:
        """Whether every value is missing."""
        return bool(np.isnan(self.values[0]) and np.isnan(self.values).all()) and not self.error

    def get_head(self) -> Array:
        """Return the first values, as floats."""
        return self.values[:HEAD_ROW_COUNT].astype(np.float64)
