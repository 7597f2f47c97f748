"""Heat maps of a report's sensors and actuators, and how any figure labels a row of it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynaae_np.report import (
    Report,
    format_error,
    format_formula,
    format_status_counts,
    is_notable,
    list_remarks,
    replace_unprintable,
)

MAX_FORMULA_TERMS = 2  # longer formulas would not fit beside the heat map
MAX_NAME_LENGTH = 40  # in characters; the figure grows with its longest label
MAX_SHOWN_COLUMNS = 128  # of each domain; a figure grows with both
# Labels are monospaced, so the layout needs no measurement of text, which would take seconds.
LABEL_STYLE: dict[str, Any] = {"family": "monospace", "fontsize": 8, "parse_math": False}
CHARACTER_WIDTH = 0.072  # in inches, like the next four
CELL_SIZE = 0.15
MIN_HEAT_MAP_WIDTH = 3.5
MIN_FIGURE_WIDTH = 7.5  # a header fits in it
HEADER_HEIGHT = 0.7
STATUS_COLORS = {
    "changed": "#b45309",
    "estimated": "#7e22ce",
    "rebuilt": "#0e7490",
    "assumed": "#6b7280",
}


def sensors(report: Report) -> Figure:
    """Plot each source sensor's coefficients on the target's, beside its status and formula."""
    return _plot_heat_map("sensor", report.sensors, report.unused)


def actuators(report: Report) -> Figure:
    """Plot each source actuator's coefficients on the target's, beside its status and formula."""
    return _plot_heat_map("actuator", report.actuators, [])


def select_shown_rows(rows: list[dict[str, Any]]) -> list[int]:
    """Return the sorted indices of up to `MAX_SHOWN_COLUMNS` rows. Copies are dropped first."""
    ranks = [(not is_notable(row), row.get("status") == "rebuilt") for row in rows]
    return sorted(sorted(range(len(rows)), key=ranks.__getitem__)[:MAX_SHOWN_COLUMNS])


def get_status_color(row: dict[str, Any]) -> str:
    """Return the colour of a row's labels."""
    return STATUS_COLORS.get(row.get("status", ""), "black")


def format_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return a column's name on one line. A long one keeps its ends, where names usually differ."""
    if len(name) > max_length:
        end_length = (max_length - 1) // 2
        name = f"{name[:end_length]}…{name[-end_length:]}"
    return replace_unprintable(name)


def add_header(figure: Figure, text: str) -> None:
    """Write up to three lines in the top `HEADER_HEIGHT` inches of `figure`."""
    top = figure.get_figheight() - 0.1
    figure.text(0.1, top, text, va="top", fontsize=9, transform=figure.dpi_scale_trans)


def _plot_heat_map(kind: str, all_rows: list[dict[str, Any]], unused: list[str]) -> Figure:
    """Plot rows of a report, with the target's columns sorted so that a permutation is diagonal."""
    rows = [all_rows[index] for index in select_shown_rows(all_rows)]
    # A term is [target column, gain, standardised coefficient], and a row's largest is first.
    term_rows = [row["terms"] for row in rows]
    dominant_names = [name for terms in term_rows for name, _, _ in terms[:1]]
    used_names = [name for terms in term_rows for name, _, _ in terms]
    target_names = list(dict.fromkeys(dominant_names + used_names + unused))
    column_indices = {name: index for index, name in enumerate(target_names)}

    coefficients = np.zeros((len(rows), max(len(target_names), 1)))
    for row_index, terms in enumerate(term_rows):
        for name, _, coefficient in terms:
            coefficients[row_index, column_indices[name]] = coefficient

    row_labels = [format_name(row["name"]) + " " for row in rows]
    formulas = [" " + _describe_row(row) for row in rows]
    column_labels = [
        format_name(name) + (" (unused) " if name in unused else " ")
        for name in target_names[:MAX_SHOWN_COLUMNS]
    ]
    figure, axes = _create_axes(row_labels, formulas, column_labels)
    axes.pcolormesh(coefficients[:, :MAX_SHOWN_COLUMNS], cmap="RdBu", vmin=-1, vmax=1)
    axes.hlines(range(len(rows)), *axes.get_xlim(), color="white", linewidth=1)
    _, right = axes.get_xlim()
    for index, (row, label, formula) in enumerate(zip(rows, row_labels, formulas, strict=True)):
        style: Any = LABEL_STYLE | {"color": get_status_color(row), "va": "center"}
        axes.text(0, index + 0.5, label, ha="right", **style)
        axes.text(right, index + 0.5, formula, **style)
    for index, label in enumerate(column_labels):
        axes.text(index + 0.5, len(rows), label, ha="center", va="top", rotation=90, **LABEL_STYLE)

    summary = format_status_counts(all_rows)
    if max(len(all_rows), len(target_names)) > MAX_SHOWN_COLUMNS:
        summary += f" (at most {MAX_SHOWN_COLUMNS} {kind}s of each domain are shown)"
    add_header(
        figure,
        f"The source's {kind}s (rows) from the target's (columns).\n"
        "Standardised coefficients: blue +, red −. Errors and noise: in standard deviations.\n"
        + summary.strip(),
    )
    return figure


def _create_axes(
    row_labels: list[str], formulas: list[str], column_labels: list[str]
) -> tuple[Figure, Axes]:
    """Create a heat map's axes, in units of cells, with margins that fit these labels."""
    left, right, bottom = (
        0.15 + CHARACTER_WIDTH * max(map(len, labels), default=0)
        for labels in (row_labels, formulas, column_labels)
    )
    map_width = max(CELL_SIZE * len(column_labels), MIN_HEAT_MAP_WIDTH)
    map_height = CELL_SIZE * len(row_labels)
    width = max(left + map_width + right, MIN_FIGURE_WIDTH)
    height = bottom + map_height + HEADER_HEIGHT
    figure = Figure(figsize=(width, height))
    axes = figure.add_axes((left / width, bottom / height, map_width / width, map_height / height))
    axes.set(xlim=(0, max(len(column_labels), 1)), ylim=(len(row_labels), 0), xticks=[], yticks=[])
    return figure, axes


def _describe_row(row: dict[str, Any]) -> str:
    """Return a row's status, its formula unless that changes nothing, and its error."""
    parts = [row.get("status")]
    if row.get("status") not in ("unchanged", "assumed"):
        terms = [(format_name(name), *numbers) for name, *numbers in row["terms"]]
        parts += ["=", format_formula(row | {"terms": terms}, MAX_FORMULA_TERMS)]
    remarks = ", ".join([f"error {format_error(row['error'])}", *list_remarks(row)])
    return " ".join(filter(None, [*parts, f"({remarks})"]))
