"""The report of `train`, `align` or `adapt`, and its text form."""

from dataclasses import dataclass, field
from typing import Any

from dynaae_np.types import LossHistory

MAX_PRINTED_TERMS = 3  # keeps a table row on one terminal line


@dataclass(frozen=True)
class Report:
    """The result of validation, and the estimated relation between the two domains' columns.

    Attributes:
        verdict: A summary of the result.
        score: From 0 to 1, where 0.5 passes. None before adaptation.
        aligned: Whether validation passed. None before adaptation.
        measures: Each validation metric, by name.
        curves: The loss history of each term, with keys such as `source/cloning`.
        sensors: One row for each source sensor, as source = sum(gain * target) + offset. The keys
            are `name`; `terms`, a list of [target column, gain, standardised coefficient];
            `offset`; `error`, in standard deviations, or None if the logs do not determine it;
            and `is_assignment_certain`, which is None in a file that predates it.
        unused: The target's sensors that appear in no term.
        actuators: One row for each source actuator, with the keys of `sensors`.
        diagnoses: Dictionaries with the keys `code`, `column` and `message`, likeliest first.
    """

    verdict: str
    score: float | None = None
    aligned: bool | None = None
    measures: dict[str, float] = field(default_factory=dict)
    curves: LossHistory = field(default_factory=dict, repr=False)
    sensors: list[dict[str, Any]] = field(default_factory=list, repr=False)
    unused: list[str] = field(default_factory=list, repr=False)
    actuators: list[dict[str, Any]] = field(default_factory=list, repr=False)
    diagnoses: list[dict[str, Any]] = field(default_factory=list, repr=False)

    def __str__(self) -> str:
        lines = [self.verdict]
        for diagnosis in self.diagnoses:
            if diagnosis["message"] not in self.verdict:
                lines.append(f"{diagnosis['code']}: {diagnosis['message']}")
        lines += _format_table("Source sensor", self.sensors)
        if self.unused:
            lines.append(f"Unused: {', '.join(self.unused)}")
        lines += _format_table("Source actuator", self.actuators)
        return "\n".join(replace_unprintable(line) for line in lines)


def replace_unprintable(text: str) -> str:
    """Replace control characters by `?`, so that a name from a file cannot control a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_error(error: float | None) -> str:
    """Format the `error` of a row of `Report.sensors` or `Report.actuators`."""
    return "not determined" if error is None else f"{error:.1%}"


def _format_table(title: str, rows: list[dict[str, Any]]) -> list[str]:
    """Return a header and one aligned line for each row, or no lines if there are no rows."""
    if not rows:
        return []
    table = [(title, "Error", "From the target's")]
    table += [(row["name"], format_error(row["error"]), _format_formula(row)) for row in rows]
    name_width = max(len(name) for name, _, _ in table)
    error_width = max(len(error) for _, error, _ in table)
    return [
        f"{name:<{name_width}}  {error:>{error_width}}  {formula}" for name, error, formula in table
    ]


def _format_formula(row: dict[str, Any]) -> str:
    """Return a row's affine formula, such as `+2 * a -0.5 * b +1`."""
    parts = [f"{gain:+.4g} * {name}" for name, gain, _ in row["terms"][:MAX_PRINTED_TERMS]]
    omitted_count = len(row["terms"]) - len(parts)
    if omitted_count:
        parts.append(f"+ {omitted_count} more")
    parts.append(f"{row['offset']:+.4g}")
    is_certain = row.get("is_assignment_certain")
    if is_certain is not None and not is_certain:
        parts.append(" (assignment uncertain)")
    return " ".join(parts)
