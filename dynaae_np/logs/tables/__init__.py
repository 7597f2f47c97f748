"""From named columns to a recording, whatever file format the columns came from."""

from dynaae_np.logs.tables.columns import Column, ColumnType
from dynaae_np.logs.tables.conversion import convert_table
from dynaae_np.logs.tables.name_hints import Role, infer_name_hint
