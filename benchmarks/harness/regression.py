"""The comparison of runs with their recorded reference."""

from harness.result_cache import Row
from harness.result_tables import Rows

# A run is judged by the first of these columns that its reference has. For each, the sign of an
# improvement, and the tolerance. Only digits have a reward, and only hardware has no return.
CRITERIA = {"reward": (1, 0.003), "normalized_return": (1, 0.02), "max_true_error": (-1, 0.02)}


def list_regressions(rows: list[Row], reference_rows: Rows) -> list[str]:
    """Return one line for each run that is worse than its case's reference, or that has none."""
    references = {row["case"]: row for row in reference_rows}
    descriptions = {
        row["case"]: describe_regression(row, references.get(row["case"])) for row in rows
    }
    return [f"{case}: {description}" for case, description in descriptions.items() if description]


def describe_regression(row: Row, reference: dict[str, str] | None) -> str | None:
    """Return how `row` is worse than `reference`, or None. Any change of verdict counts."""
    if "error" in row:
        return f"crashed with {row['error']}"
    if reference is None:
        return "has no reference; write it with --regression --record"
    if str(row["aligned"]) != reference["aligned"]:
        return f"aligned is {row['aligned']}; expected {reference['aligned']}"
    column = next(column for column in CRITERIA if reference.get(column))
    sign, tolerance = CRITERIA[column]
    value = row.get(column, float("nan"))
    if sign * (value - float(reference[column])) >= -tolerance:  # false for NaN
        return None
    return f"{column} is {value:.4f}; expected {reference[column]} within {tolerance}"
