"""The report of `train`, `align` or `adapt`, and its text form."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from dynaae_np.types import LossHistory

MAX_PRINTED_TERMS = 3  # keeps a table row on one terminal line
STATUSES = ("changed", "estimated", "rebuilt", "assumed", "unchanged")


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
            `is_assignment_certain`; `status`, one of `STATUSES`; `noise`, the standard deviation
            of the target's added noise, in the sensor's standard deviations; and `filter_memory`,
            that of the target's low-pass filter, from 0 for none to under 1. An estimated row has
            no terms, and a rebuilt one may have none. A key that a file predates is None.
        unused: The target's sensors that appear in no term.
        actuators: One row for each source actuator, with the keys of `sensors` except `noise` and
            `filter_memory`.
        diagnoses: Dictionaries with the keys `code`, `column` and `message`, likeliest first.
        estimated_return: The policy's return in the target, as a fraction of that in the source.
            None if it was not measured.
        estimated_return_interval: Its 95% interval, or None.
        delay: The number of steps by which the target's actions take effect later.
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
    estimated_return: float | None = None
    estimated_return_interval: tuple[float, float] | None = None
    delay: int = 0

    def __post_init__(self) -> None:
        if self.estimated_return_interval is not None:  # a file holds it as a list
            low, high = self.estimated_return_interval
            object.__setattr__(self, "estimated_return_interval", (float(low), float(high)))

    def __str__(self) -> str:
        lines = [self.verdict]
        for diagnosis in self.diagnoses:
            if diagnosis["message"] not in self.verdict:
                lines.append(f"{diagnosis['code']}: {diagnosis['message']}")
        lines += _format_table("sensor", self.sensors)
        if self.unused:
            lines.append(f"Unused: {', '.join(self.unused)}")
        lines += _format_table("actuator", self.actuators)
        if any(map(is_notable, self.sensors + self.actuators)):
            lines.append("Errors and noise are in standard deviations of their column.")
        return "\n".join(replace_unprintable(line) for line in lines)


def replace_unprintable(text: str) -> str:
    """Replace control characters by `?`, so that a name from a file cannot control a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def format_error(error: float | None) -> str:
    """Format the `error` of a row of `Report.sensors` or `Report.actuators`, without its unit."""
    return "not determined" if error is None else f"{error:.3f}"


def is_notable(row: dict[str, Any]) -> bool:
    """Return whether a row of a report is listed, and not only counted. One without a status is."""
    is_degraded = bool(row.get("noise") or row.get("filter_memory"))
    return is_degraded or row.get("status") in ("changed", "estimated", None)


def format_status_counts(rows: list[dict[str, Any]]) -> str:
    """Count the rows of each status, as in `12 rebuilt, 33 unchanged`."""
    counts = Counter(row.get("status") for row in rows)
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])


def list_remarks(row: dict[str, Any]) -> list[str]:
    """Describe a row's noise, filter and uncertain assignment, where it has them."""
    remarks = []
    if row.get("noise"):
        remarks.append(f"noise {row['noise']:.2g}")
    if row.get("filter_memory"):
        remarks.append(f"filter memory {row['filter_memory']:.2g}")
    is_certain = row.get("is_assignment_certain")
    if is_certain is not None and not is_certain:
        remarks.append("assignment uncertain")
    return remarks


def format_formula(row: dict[str, Any], max_term_count: int = MAX_PRINTED_TERMS) -> str:
    """Return a row's affine formula, such as `+2 * a -0.5 * b +1`, or `history` if it has none."""
    terms = row["terms"]
    if not terms and row.get("status") in ("estimated", "rebuilt"):
        return "history"
    parts = [f"{gain:+.4g} * {name}" for name, gain, _ in terms[:max_term_count]]
    if len(terms) > max_term_count:
        parts.append(f"+ {len(terms) - max_term_count} more")
    return " ".join([*parts, f"{row['offset']:+.4g}"])


def _format_cells(row: dict[str, Any]) -> tuple[str, ...]:
    """Return a row's name, status, error, and formula with any remarks."""
    remarks = ", ".join(list_remarks(row))
    formula = format_formula(row) + (f"  ({remarks})" if remarks else "")
    return row["name"], row.get("status") or "", format_error(row["error"]), formula


def _format_table(kind: str, rows: list[dict[str, Any]]) -> list[str]:
    """Return a table of the notable rows, and a count of the others. `kind` is what a row is."""
    notable_rows = [row for row in rows if is_notable(row)]
    other_rows = [row for row in rows if not is_notable(row)]
    lines = []
    if notable_rows:
        header = (f"Source {kind}", "Status", "Error", "From the target's")
        table = [header, *map(_format_cells, notable_rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            f"{name:<{widths[0]}}  {status:<{widths[1]}}  {error:>{widths[2]}}  {formula}"
            for name, status, error, formula in table
        ]
    if other_rows:
        title = f"Other {kind}s" if notable_rows else f"{kind.capitalize()}s"
        lines.append(f"{title}: {format_status_counts(other_rows)}")
    return lines
