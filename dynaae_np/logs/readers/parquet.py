"""Parquet files, and tables in memory: Arrow tables and DataFrames."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dynaae_np.files import validate_array_size
from dynaae_np.logs.names import format_element_names
from dynaae_np.logs.patterns import NamePatterns, is_selected
from dynaae_np.logs.readers.cells import ColumnParser
from dynaae_np.logs.recording import Recording
from dynaae_np.logs.tables import Column, ColumnType, Role, convert_table, infer_name_hint


def read_parquet(
    path: Path, actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> Recording:
    """Read one Parquet file as a table."""
    schema = _import_pyarrow().parquet.read_schema(path)
    unneeded_names = _find_unneeded_columns(schema, actions, sensors)
    column_names = [name for name in schema.names if name not in unneeded_names]
    columns = convert_arrow_table(read_parquet_files([path], column_names))
    return convert_table(columns, actions, sensors, paired)


def read_arrow_table(
    table: Any, actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> Recording:
    """Read an Arrow table, a DataFrame or a dictionary of columns."""
    try:
        arrow_table = _import_pyarrow().table(table)
    except TypeError as error:
        raise ValueError(f"expected a path or a table ({error})") from None
    arrow_table = arrow_table.drop_columns(
        _find_unneeded_columns(arrow_table.schema, actions, sensors)
    )
    return convert_table(convert_arrow_table(arrow_table), actions, sensors, paired)


def read_parquet_files(paths: Sequence[Path], column_names: list[str]) -> Any:
    """Read some columns of files into one Arrow table, after validating its size from metadata."""
    pyarrow = _import_pyarrow()
    prefixes = tuple(f"{name}." for name in column_names)
    all_metadata = [pyarrow.parquet.read_metadata(path) for path in paths]
    value_counts: Counter[str] = Counter()
    byte_count = 0
    text_names = set()
    for metadata in all_metadata:
        for row_group in map(metadata.row_group, range(metadata.num_row_groups)):
            for chunk in map(row_group.column, range(row_group.num_columns)):
                if f"{chunk.path_in_schema}.".startswith(prefixes):
                    value_counts[chunk.path_in_schema] += chunk.num_values
                    byte_count += max(8 * chunk.num_values, chunk.total_uncompressed_size)
                    if chunk.physical_type == "BYTE_ARRAY":
                        text_names.add(chunk.path_in_schema)
    row_count = sum(metadata.num_rows for metadata in all_metadata)
    row_size = max(value_counts.values(), default=0) // max(row_count, 1)
    validate_array_size("table", row_count, row_size, byte_count)

    tables = []
    for path in paths:
        # As a dictionary, a string that repeats in every row takes the memory of one.
        with pyarrow.parquet.ParquetFile(
            path, read_dictionary=text_names, pre_buffer=False
        ) as file:
            tables.append(file.read(column_names))
    return pyarrow.concat_tables(tables, promote_options="permissive")


def convert_arrow_table(table: Any) -> list[Column]:
    """Convert an Arrow table to columns. A list or a struct gives one for each element."""
    return [
        column
        for name, array in zip(table.column_names, table.columns, strict=True)
        for column in _convert_array(name, array)
    ]


def _import_pyarrow() -> Any:
    try:
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError as error:
        raise ValueError(f"this format needs the parquet extra, or pyarrow ({error})") from None
    return pyarrow


def _find_unneeded_columns(schema: Any, actions: NamePatterns, sensors: NamePatterns) -> list[str]:
    """Return the lists of lists, such as images, that `sensors` omits."""
    return [
        field.name
        for field in schema
        if sensors and hasattr(getattr(field.type, "value_type", None), "value_field")
        if infer_name_hint(field.name).role is Role.SENSOR
        if not is_selected(sensors, [field.name]) and not is_selected(actions, [field.name])
    ]


def _convert_array(name: str, array: Any) -> Iterator[Column]:
    """Convert one Arrow column. Nulls become NaN."""
    pyarrow = _import_pyarrow()
    types = pyarrow.types
    if isinstance(array.type, pyarrow.BaseExtensionType):
        yield from _convert_array(name, array.cast(array.type.storage_type))
    elif types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _convert_array(f"{name}.{field.name}", child)
    elif hasattr(array.type, "value_field"):
        yield from _convert_list_array(name, array)
    elif types.is_boolean(array.type):
        yield Column(name, array.cast("uint8").to_numpy(), ColumnType.BOOLEAN)
    elif types.is_integer(array.type):
        yield Column(name, array.to_numpy(), ColumnType.INTEGER)
    elif types.is_floating(array.type):
        yield Column(name, array.to_numpy(), ColumnType.FLOAT)
    elif types.is_temporal(array.type):
        yield Column(name, array.cast(f"int{array.type.bit_width}").to_numpy(), ColumnType.DATETIME)
    elif types.is_null(array.type) or "binary" in str(array.type):  # such as an encoded image
        error = f"column {name!r}: found {array.type} values; expected numbers"
        yield Column(name, np.zeros(len(array)), ColumnType.TEXT, error=error)
    else:
        yield _convert_text_array(name, array)


def _convert_list_array(name: str, array: Any) -> Iterator[Column]:
    """Convert a column of equally long lists to the columns `name[0]`, `name[1]` and so on."""
    compute = _import_pyarrow().compute
    is_present = array.is_valid().to_numpy()
    shape = []
    while hasattr(array.type, "value_field"):
        lengths = compute.unique(compute.list_value_length(array)).drop_null().to_pylist()
        if len(lengths) != 1:
            error = (
                f"column {name!r}: found lists of the lengths {lengths[:5]}; expected one length"
            )
            yield Column(name, np.zeros(len(is_present)), ColumnType.FLOAT, error=error)
            return
        shape += lengths
        array = compute.list_flatten(array)

    for elements in _convert_array(name, array):
        names = format_element_names(elements.name, tuple(shape))
        values = elements.values.reshape(is_present.sum(), len(names))
        if not is_present.all():
            present_values = values
            values = np.full((len(is_present), len(names)), np.nan)
            values[is_present] = present_values
        for element_name, element_values in zip(names, values.T, strict=True):
            yield Column(element_name, element_values, elements.type, name, elements.error)


def _convert_text_array(name: str, array: Any) -> Column:
    """Parse strings, categories and decimals as the cells of a text table."""
    encoded = array.dictionary_encode().unify_dictionaries().combine_chunks()
    levels = [str(level) for level in encoded.dictionary.to_pylist()]
    indices = encoded.indices.cast("int64").fill_null(len(levels)).to_numpy()
    parser = ColumnParser(name, has_decimal_comma=False)
    cells = np.array([*levels, ""], object)[indices]
    values = parser.parse(cells, np.arange(1, len(cells) + 1))
    return parser.build_column(values, has_integer_cells="." not in "".join(levels))
