"""The layout of a text table, from its first lines: delimiter, header and number format."""

import csv
import re
from dataclasses import dataclass
from statistics import median_low
from typing import NamedTuple

from dynaae_np.logs.patterns import NamePatterns, match_pattern, split_patterns
from dynaae_np.logs.readers.cells import CellType, parse_cell
from dynaae_np.logs.tables import Role, infer_name_hint

DELIMITERS = "\t;,| "  # each is less likely to occur within a cell than the next
NON_DATA_ROLES = (Role.UNUSED, Role.REWARD)  # their cells may hold anything
WIDTH_SAMPLE_ROW_COUNT = 7  # outvotes a short footer
DECIMAL_COMMA_PATTERN = re.compile(r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?\d*,\d+(e.*)?", re.IGNORECASE)
COMMENT_PREFIX_PATTERN = re.compile(r"^[#%] +")  # as NumPy and MATLAB write before a header


class Row(NamedTuple):
    """The cells of one record, and the number of lines up to its end."""

    cells: list[str]
    end_line: int


@dataclass(frozen=True)
class TextLayout:
    """How a text table is written.

    Attributes:
        delimiter: Separates cells. A space stands for any run of spaces.
        names: The header's cells.
        skipped_line_count: The lines above the first data row: titles, the header and units.
        sample_rows: The cells of the first data rows.
        has_decimal_comma: Whether a cell proves that commas are decimal, as 1,234 does not.
    """

    delimiter: str
    names: list[str]
    skipped_line_count: int
    sample_rows: list[list[str]]
    has_decimal_comma: bool


def infer_layout(lines: list[str], actions: NamePatterns) -> TextLayout:
    """Infer the layout from a file's first lines, and the patterns of the action columns."""
    lines = [COMMENT_PREFIX_PATTERN.sub("", line) for line in lines]
    for delimiter in DELIMITERS:
        rows = _split_rows(lines, delimiter)
        # The last rows are data, however long the preamble is.
        data_width = median_low([len(row.cells) for row in rows[-WIDTH_SAMPLE_ROW_COUNT:]] or [0])
        if data_width < 2:
            continue
        header = max(rows, key=lambda row: _score_header(row.cells, data_width, actions))
        if len(header.cells) >= 2 and _count_names(header.cells):
            break
    else:
        raise ValueError("found no header; expected a row of column names above rows of numbers")

    last_skipped_row, *data_rows = rows[rows.index(header) :]
    while len(data_rows) > 1 and _is_unit_row(data_rows[0].cells, data_rows[-1].cells):
        last_skipped_row = data_rows.pop(0)
    sample_rows = [row.cells for row in data_rows]
    is_data_column = [infer_name_hint(name).role not in NON_DATA_ROLES for name in header.cells]
    has_decimal_comma = any(
        is_data and "," in cell and DECIMAL_COMMA_PATTERN.fullmatch(cell)
        for cells in sample_rows
        for is_data, cell in zip(is_data_column, cells, strict=False)
    )
    return TextLayout(
        delimiter, header.cells, last_skipped_row.end_line, sample_rows, has_decimal_comma
    )


def _split_rows(lines: list[str], delimiter: str) -> list[Row]:
    """Split lines into rows, without the empty ones."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row([cell.strip() for cell in cells], reader.line_num) for cells in reader]
    except csv.Error:  # with the wrong delimiter, a long line exceeds the largest cell
        return []
    return [row for row in rows if any(row.cells)]


def _count_names(cells: list[str]) -> int:
    """Count the cells that start with a letter, after any punctuation."""
    return sum(bool(re.match(r"[\W_]*[^\W\d_]", cell)) for cell in cells)


def _score_header(cells: list[str], data_width: int, actions: NamePatterns) -> tuple:
    """Rank a row as the header. A title may mention actions too, but has fewer names."""
    name_count = _count_names(cells)
    if not name_count:
        return ()
    if actions:
        has_action = any(
            match_pattern(pattern, cells) for pattern in split_patterns(actions, cells)
        )
    else:
        has_action = any(cell.casefold().startswith("action") for cell in cells)
    has_data_width = abs(len(cells) - data_width) <= 1  # either may have a trailing separator
    is_mostly_names = name_count > len(cells) / 2
    return has_data_width and is_mostly_names, has_action, has_data_width, name_count


def _is_unit_row(cells: list[str], data_cells: list[str]) -> bool:
    """Whether a row has more text than numbers in the columns in which a data row has numbers."""
    cell_types = [
        parse_cell(cell.replace(",", "."))[1]
        for cell, data_cell in zip(cells, data_cells, strict=False)
        if parse_cell(data_cell.replace(",", "."))[1] is CellType.NUMBER and cell != "1"
    ]
    return cell_types.count(CellType.TEXT) > cell_types.count(CellType.NUMBER)
