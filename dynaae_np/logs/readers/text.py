"""Text tables, as programs and spreadsheets write them: a header, then one row for each step."""

import csv
import gzip
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from dynaae_np.files import validate_array_size
from dynaae_np.logs.patterns import NamePatterns
from dynaae_np.logs.readers.cells import CellType, ColumnParser, parse_cell
from dynaae_np.logs.readers.text_layout import TextLayout, infer_layout
from dynaae_np.logs.recording import Recording
from dynaae_np.logs.tables import Column, convert_table
from dynaae_np.types import Array

MAX_LINE_BYTES = 2**24  # room for the largest observation and its next value
HEAD_LENGTH = 2**16  # characters from which the layout is inferred: longer than any preamble
COUNTING_BLOCK_BYTES = 2**18  # few calls, and the block stays in the cache
DTYPE_SAMPLE_ROW_COUNT = 20  # a wrong dtype only selects the slower parser
MIN_HEAD_LINE_COUNT = 5  # a title, a header, units and data, however long they are
CHUNK_CELL_COUNT = 100_000  # parsed at a time, so that one empty cell slows only its own chunk
MIN_CHUNK_LINE_COUNT = 50  # amortises the cost for each column of a very wide table

type Chunk = tuple[Sequence, Array]  # the cells of each column, and the number of each row


def read_text_table(
    path: Path, actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> Recording:
    """Read a delimited UTF-8 table, which may be compressed with gzip."""
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rb") as binary_file:
        line_count = _count_lines(binary_file)
    with open_file(path, "rt", encoding="utf-8") as file:
        head = [file.readline().removeprefix("\ufeff")]  # quicker than the codec utf-8-sig
        head += file.readlines(HEAD_LENGTH) + list(islice(file, MIN_HEAD_LINE_COUNT))
        layout = infer_layout(head, actions)
        row_count = max(line_count - layout.skipped_line_count, 0)
        validate_array_size("table", row_count - 1, 0, 8 * row_count * len(layout.names))
        lines = chain(head[layout.skipped_line_count :], file)
        columns, row_numbers = _read_columns(lines, layout, row_count)
    return convert_table(columns, actions, sensors, paired, row_numbers)


def _count_lines(file: BinaryIO) -> int:
    """Count lines without decoding them, and stop as soon as they exceed a limit."""
    line_count = 1
    line_length = 0
    while block := file.read(COUNTING_BLOCK_BYTES):
        break_count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if b"\r" in block:
            break_count += len(re.findall(rb"\r(?![\r\n])", block))
        line_count += break_count
        line_length = 0 if break_count else line_length + len(block)
        if line_length > MAX_LINE_BYTES:
            raise ValueError(f"row {line_count}: too long; the limit is {MAX_LINE_BYTES:,} bytes")
        # The head holds the lines that are no data rows, at most one for each character.
        validate_array_size("table", line_count - HEAD_LENGTH, 0, file.tell())
    return line_count


def _read_columns(
    lines: Iterator[str], layout: TextLayout, max_row_count: int
) -> tuple[list[Column], Array]:
    """Parse the data rows. Return the columns, and each row's line number in the file."""
    parsers = [ColumnParser(name, layout.has_decimal_comma) for name in layout.names]
    values = np.empty((len(parsers), max_row_count))
    row_numbers = np.empty(max_row_count, np.int64)
    row_count = 0
    for cell_columns, chunk_row_numbers in _iterate_chunks(lines, layout):
        rows = slice(row_count, row_count + len(chunk_row_numbers))
        for index, (parser, cells) in enumerate(zip(parsers, cell_columns, strict=False)):
            values[index, rows] = parser.parse(cells, chunk_row_numbers)
        row_numbers[rows] = chunk_row_numbers
        row_count = rows.stop

    columns = []
    for index, parser in enumerate(parsers):
        sample = "".join(cells[index] for cells in layout.sample_rows if index < len(cells))
        has_integer_cells = not re.search(r"[.,]|\d[eE]", sample)
        columns.append(parser.build_column(values[index, :row_count], has_integer_cells))
    return columns, row_numbers[:row_count]


def _iterate_chunks(lines: Iterator[str], layout: TextLayout) -> Iterator[Chunk]:
    """Split lines into cells: with NumPy's fast parser where it can, else with the csv module."""
    line_count = layout.skipped_line_count
    chunk_size = max(CHUNK_CELL_COUNT // len(layout.names), MIN_CHUNK_LINE_COUNT)
    row_dtype = _infer_row_dtype(layout)
    while chunk := list(islice(lines, chunk_size)):
        cell_columns = _split_regular_lines(chunk, layout, row_dtype)
        if cell_columns is not None:
            yield cell_columns, line_count + 1 + np.arange(len(chunk))
            line_count += len(chunk)
            continue

        # A quoted line break may continue beyond the chunk. The last line marks an unclosed quote.
        reader = csv.reader(
            chain(chunk, lines, ['\0"']), delimiter=layout.delimiter, skipinitialspace=True
        )
        rows = {}
        while reader.line_num < len(chunk):
            row_number = line_count + reader.line_num + 1
            cells = next(reader)
            is_comment = len(cells) < len(layout.names) and "".join(cells).startswith("#")
            if "".join(cells).strip() and not is_comment:
                rows[row_number] = _fit_to_header(cells, layout.names, row_number)
        line_count += reader.line_num
        yield list(zip(*rows.values(), strict=True)), np.array(list(rows), np.int64)


def _infer_row_dtype(layout: TextLayout) -> np.dtype:
    """Return a structured dtype: floats for columns of plain numbers, and strings for the rest."""
    field_types = []
    for cells in zip(*layout.sample_rows[:DTYPE_SAMPLE_ROW_COUNT], strict=False):
        is_plain = all(parse_cell(cell)[1] is CellType.NUMBER for cell in cells)
        field_types.append("f8" if is_plain and not layout.has_decimal_comma else "O")
    if layout.delimiter == " ":
        del field_types[len(layout.names) :]  # trailing spaces
    return np.dtype([("", field_type) for field_type in field_types])


def _split_regular_lines(lines: list[str], layout: TextLayout, row_dtype: np.dtype) -> list | None:
    """Return the cells of each column, or None unless each line is one row like the first."""
    if len(row_dtype) < len(layout.names) or not lines[0].strip() or lines[-1].count('"') % 2:
        return None
    delimiter = None if layout.delimiter == " " else layout.delimiter
    try:
        rows = np.loadtxt(lines, row_dtype, None, delimiter, quotechar='"', ndmin=1)
    except ValueError:
        return None
    cell_columns = [rows[field] for field in row_dtype.names or ()]
    has_surplus = any((cells != "").any() for cells in cell_columns[len(layout.names) :])
    return None if has_surplus or len(rows) != len(lines) else cell_columns


def _fit_to_header(cells: list[str], names: list[str], row_number: int) -> list[str]:
    """Remove or add trailing separators. Any other difference from the header is an error."""
    if cells[-1].endswith("\0"):
        raise ValueError(f"row {row_number}: found a quotation mark that is never closed")
    if "".join(cells[len(names) :]).strip() or any(names[len(cells) :]):
        raise ValueError(f"row {row_number}: found {len(cells)} cells; the header has {len(names)}")
    return cells[: len(names)] + [""] * (len(names) - len(cells))
