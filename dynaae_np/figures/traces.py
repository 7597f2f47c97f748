"""The figure of the target's translated signals over the source's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from dynaae_np.figures.columns import (
    HEADER_HEIGHT,
    add_header,
    format_name,
    get_status_color,
    select_shown_rows,
)
from dynaae_np.logs import Transitions
from dynaae_np.logs.outliers import detect_outlier_rows
from dynaae_np.translation.runs import translate_log
from dynaae_np.translator import Translator
from dynaae_np.types import EPSILON, Array

MAX_ROW_COUNT = 5000  # of each log, for its histograms
TRACE_STEP_COUNT = 150
BIN_COUNT = 24
RANGE_QUANTILES = (0.005, 0.995)  # values beyond them are drawn at a panel's edge
MAX_TITLE_NAME_LENGTH = 22  # in characters
SOURCE_COLOR = "#9ca3af"
TARGET_COLOR = "#1d4ed8"

# The layout, in inches. A panel is a trace, and to its right a histogram of the same values.
CELL_WIDTH = 3.0
CELL_HEIGHT = 0.9
TRACE_LEFT = 0.6
TRACE_WIDTH = 1.8
HISTOGRAM_WIDTH = 0.45
PANEL_HEIGHT = 0.58
MIN_PANEL_COLUMNS = 3  # wide enough for the header


def signals(
    translator: Translator, target: Transitions, source: Transitions | Sequence[Transitions]
) -> Figure:
    """Plot each source sensor's first steps and histogram, under those of the translated target.

    All panels share one `Axes`, since one for each would take seconds to lay out.

    Args:
        translator: Its report has a row for each source sensor.
        target: The target's log.
        source: The source's log. Of several, the one whose actions are most like the target's.
    """
    source_logs = [source] if isinstance(source, Transitions) else source
    source_logs = [
        _take_first_steps(log, translator.source_names, translator.source_action_names)
        for log in source_logs
    ]
    target = _take_first_steps(target, translator.names, translator.action_names)
    target = translate_log(translator, target)
    source_log = min(source_logs, key=lambda log: _compare_actions(log.actions, target.actions))
    source_rows = source_log.observations.reshape(len(source_log), -1)
    target_rows = target.observations.reshape(len(target), -1)

    rows = translator.report.sensors
    indices = select_shown_rows(rows)
    column_count = max(math.isqrt(len(indices) // 3), MIN_PANEL_COLUMNS)
    width = CELL_WIDTH * column_count
    grid_height = CELL_HEIGHT * math.ceil(len(indices) / column_count)
    figure = Figure(figsize=(width, grid_height + HEADER_HEIGHT))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(-grid_height, HEADER_HEIGHT))
    axes.set_axis_off()

    source_name = "the source's most similar log" if len(source_logs) > 1 else "the source"
    header = (
        f"The translated target (blue) over {source_name} (grey), for {len(indices)} of "
        f"{len(rows)} sensors.\n"
        f"Each panel has the first {TRACE_STEP_COUNT} steps, and a histogram.\n"
        "The logs are separate runs, so compare ranges and shapes, not single steps."
    )
    add_header(figure, header)

    source_lines, target_lines = [], []
    for panel_index, index in enumerate(indices):
        grid_row, grid_column = divmod(panel_index, column_count)
        corner = (CELL_WIDTH * grid_column + TRACE_LEFT, 0.1 - CELL_HEIGHT * (grid_row + 1))
        value_range = _find_value_range(source_rows[:, index], target_rows[:, index])
        source_lines += _make_panel_lines(source_rows[:, index], value_range, corner)
        target_lines += _make_panel_lines(target_rows[:, index], value_range, corner)
        _label_panel(axes, rows[index], value_range, corner)
    axes.add_collection(LineCollection(source_lines, color=SOURCE_COLOR, linewidth=1.5))
    axes.add_collection(LineCollection(target_lines, color=TARGET_COLOR, linewidth=0.6))
    return figure


def _take_first_steps(
    log: Transitions, names: Sequence[str] | None, action_names: Sequence[str] | None
) -> Transitions:
    """Return up to `MAX_ROW_COUNT` rows in time order, without outliers, with these columns."""
    log = log.take(log.get_time_order()[:MAX_ROW_COUNT])
    log = log.reorder_sensors(names).reorder_actions(action_names)
    return log.take(~detect_outlier_rows(log.observations))


def _compare_actions(actions: Array, other_actions: Array) -> float:
    """Return the distance between two logs' means and spreads of actions and of their changes."""
    statistics = []
    for values in (actions, other_actions):
        values = values.reshape(len(values), -1).astype(np.float64)
        changes = np.diff(values, axis=0, prepend=values[:1])
        statistics.append(np.stack([values.mean(axis=0), values.std(axis=0), changes.std(axis=0)]))
    return float(np.linalg.norm(statistics[0] - statistics[1]))


def _find_value_range(*columns: Array) -> tuple[float, float]:
    """Return an interval of positive length that holds nearly all values of each column."""
    quantiles = np.array([np.quantile(column.astype(float), RANGE_QUANTILES) for column in columns])
    low, high = quantiles.min(), quantiles.max()
    is_constant = high - low <= EPSILON * abs(high)
    margin = max(abs(high), 1) if is_constant else 0
    return low - margin, high + margin


def _make_panel_lines(
    values: Array, value_range: tuple[float, float], corner: tuple[float, float]
) -> list[Array]:
    """Return the points (m, 2) of a trace and a histogram, in a panel with this lower left."""
    heights = np.interp(values, value_range, (0, PANEL_HEIGHT))
    trace_heights = heights[:TRACE_STEP_COUNT]
    times = np.arange(len(trace_heights)) * TRACE_WIDTH / TRACE_STEP_COUNT
    counts, edges = np.histogram(heights, BIN_COUNT, (0, PANEL_HEIGHT))
    lengths = TRACE_WIDTH + 0.05 + HISTOGRAM_WIDTH * counts / counts.max()
    histogram = np.column_stack([lengths.repeat(2), edges.repeat(2)[1:-1]])
    return [np.column_stack([times, trace_heights]) + corner, histogram + corner]


def _label_panel(
    axes: Axes, row: dict[str, Any], value_range: tuple[float, float], corner: tuple[float, float]
) -> None:
    """Write a sensor's name and status above its panel, and the panel's range to its left."""
    left, bottom = corner
    top = bottom + PANEL_HEIGHT
    title = f"{format_name(row['name'], MAX_TITLE_NAME_LENGTH)}  {row.get('status') or ''}".strip()
    axes.text(left, top + 0.05, title, color=get_status_color(row), fontsize=9, parse_math=False)
    low, high = value_range
    axes.text(left - 0.04, top, f"{high:.3g}", ha="right", va="top", fontsize=7)
    axes.text(left - 0.04, bottom, f"{low:.3g}", ha="right", va="bottom", fontsize=7)
