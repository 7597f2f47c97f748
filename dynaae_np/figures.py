"""Diagnostic figures. Each function returns a Matplotlib figure, and `save_all` writes them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure

from dynaae_np.agent import Agent, Domain
from dynaae_np.files import open_atomically
from dynaae_np.logs import Transitions
from dynaae_np.poster.figures import (
    CATEGORY_COLORS,
    DPI,
    GALLERY_COLUMN_COUNT,
    DomainSample,
    ImageRow,
    compute_cross_reconstructions,
    create_subplots,
    plot_image_rows,
    plot_loss_curves,
)
from dynaae_np.report import Report, format_error, replace_unprintable
from dynaae_np.translator import Translator
from dynaae_np.types import Array

SCATTER_POINT_COUNT = 1000
MAX_FORMULA_TERMS = 2  # longer formulas would not fit beside the heat map
MAX_NAME_LENGTH = 40  # in characters; the figure grows with its longest label
MAX_HEAT_MAP_SIZE = 128  # rows, and columns; the figure grows with both
MAX_CHANNEL_COUNT = 4  # a longer axis of an image is its height or width


def save_all(result: Agent | Translator, target: Transitions, prefix: str) -> list[str]:
    """Write each figure that applies to `result` to `prefix` + its name + ".png".

    Args:
        result: An adapted agent, or a translator.
        target: The target's transitions.
        prefix: The start of each path, such as "run/".

    Returns:
        The paths written.

    Raises:
        OSError: A write failed. That path keeps its previous content, if it had any.
    """
    figures = {}
    if result.report.sensors:
        figures["sensors"] = sensors(result.report)
    if isinstance(result, Agent):
        figures["latents"] = latents(result, target)
        figures["curves"] = curves(result)
        figures["reconstructions"] = reconstructions(result, target)
    else:
        figures["translations"] = translations(result, target)

    paths = []
    for name, figure in figures.items():
        if figure.axes:  # an image grid is empty unless the observations are images
            path = f"{prefix}{name}.png"
            with open_atomically(path) as file:
                figure.savefig(file, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
            paths.append(path)
    return paths


def sensors(report: Report) -> Figure:
    """Plot each source sensor's coefficients on the target's sensors, beside its formula.

    The target's sensors are sorted so that a permutation appears as a diagonal. The title says so
    if rows or columns beyond `MAX_HEAT_MAP_SIZE` are omitted.
    """
    # A term is [target sensor, gain, standardised coefficient].
    term_rows = [sorted(row["terms"], key=lambda term: -abs(term[2])) for row in report.sensors]
    dominant_names = [name for terms in term_rows for name, _, _ in terms[:1]]
    used_names = [name for terms in term_rows for name, _, _ in terms]
    target_names = list(dict.fromkeys(dominant_names + used_names + report.unused))
    column_indices = {name: index for index, name in enumerate(target_names)}

    coefficients = np.zeros((len(term_rows), len(target_names)))
    for row_index, terms in enumerate(term_rows):
        for name, _, coefficient in terms:
            coefficients[row_index, column_indices[name]] = coefficient

    title = "Standardised coefficient (blue +, red −)"
    if max(coefficients.shape) > MAX_HEAT_MAP_SIZE:
        title += f"\nAt most {MAX_HEAT_MAP_SIZE} sensors of each domain"
    shown = slice(MAX_HEAT_MAP_SIZE)
    coefficients = coefficients[shown, shown]
    row_labels = [_format_name(row["name"]) for row in report.sensors[shown]]
    formulas = list(map(_format_formula, report.sensors[shown], term_rows[shown], strict=True))
    column_labels = [
        _format_name(name) + (" (unused)" if name in report.unused else "")
        for name in target_names[shown]
    ]

    # In inches: a cell of the heat map is 0.17 wide, and the titles take the constant margins.
    width = max(0.17 * len(column_labels), 3.5) + 0.7
    width += _estimate_text_width(row_labels) + _estimate_text_width(formulas)
    height = max(0.17 * len(row_labels), 1) + 1 + _estimate_text_width(column_labels)
    figure, (axes,) = create_subplots(1, width, height)

    text_style: Any = {"parse_math": False, "fontsize": 9}  # a name may contain $
    axes.imshow(coefficients, cmap="RdBu", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    axes.set_xticks(range(len(column_labels)), column_labels, rotation=90, **text_style)
    axes.set_yticks(range(len(row_labels)), row_labels, **text_style)
    axes.secondary_yaxis("right").set_yticks(range(len(formulas)), formulas, **text_style)
    axes.grid(axis="y", alpha=0.3)
    axes.set(xlabel="target sensor", ylabel="source sensor")
    axes.set_title(title)
    return figure


def translations(translate: Callable[[Array], Array], target: Transitions) -> Figure:
    """Plot target images above their translations. Observations that are no images are omitted."""
    observations = np.random.default_rng(0).choice(target.observations, GALLERY_COLUMN_COUNT)
    translated = translate(observations)
    return _plot_image_grid(
        [
            ImageRow("target input", observations, observations),
            ImageRow("its translation", translated, translated),
        ]
    )


def reconstructions(agent: Agent, target: Transitions) -> Figure:
    """Plot the poster's cross-reconstructions: each domain's latents, decoded by both domains."""
    source, adapted = _sample_domains(agent, target, GALLERY_COLUMN_COUNT)
    return _plot_image_grid(compute_cross_reconstructions(source, adapted))


def latents(agent: Agent, target: Transitions) -> Figure:
    """Plot latents on the source's first two principal components.

    A point's colour is the action that the adapted agent takes on that observation.
    """
    source, adapted = _sample_domains(agent, target, SCATTER_POINT_COUNT)
    source_latents = agent.source.encode(source.observations)
    source_actions = agent.source.act(source.observations).reshape(len(source_latents), -1)
    target_actions = agent.act(adapted.observations).reshape(len(adapted.observations), -1)

    panels = {"Source": (source_latents, source_actions)}
    if adapted.observations.shape[1:] == source.observations.shape[1:]:
        unadapted_latents = agent.source.encode(adapted.observations)
        panels["Target, before adaptation"] = (unadapted_latents, target_actions)
    panels["Target, after adaptation"] = (agent.encode(adapted.observations), target_actions)

    _, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(source_latents.T)))
    components = eigenvectors.take([-1, -2], axis=1, mode="wrap")  # wraps if latent_size is 1
    action_values = np.union1d(source_actions[:, 0], target_actions[:, 0]).astype(float)
    is_categorical = len(action_values) <= len(CATEGORY_COLORS)
    style: dict[str, Any]
    if is_categorical:
        boundaries = np.append(action_values, action_values[-1] + 1)
        colormap = ListedColormap(CATEGORY_COLORS[: len(action_values)])
        style = {"cmap": colormap, "norm": BoundaryNorm(boundaries, colormap.N)}
    else:
        style = {"cmap": "viridis", "vmin": action_values[0], "vmax": action_values[-1]}

    figure, axes_row = create_subplots(len(panels), 3.6, 3.6, sharex=True, sharey=True)
    for axes, (title, (points, actions)) in zip(axes_row, panels.items(), strict=True):
        axes.scatter(*(points @ components).T, c=actions[:, 0], s=3, **style)
        axes.set(title=title, xlabel="first principal component")
    axes_row[0].set_ylabel("second principal component")

    label_count = None if is_categorical else "auto"  # None labels every value
    handles, labels = axes_row[0].collections[0].legend_elements(num=label_count, fmt="{x:g}")
    legend_title = "action[0]" if source_actions.shape[1] > 1 else "action"
    figure.legend(handles, labels, title=legend_title, loc="outside right upper")
    return figure


def curves(agent: Agent) -> Figure:
    """Plot the loss history, with a panel for each domain and one colour for each loss term."""
    return plot_loss_curves(agent.report.curves)


def _format_formula(sensor: dict[str, Any], terms: list) -> str:
    """Format a row of `Report.sensors`, given its sorted terms, as "= gain × name + offset"."""
    if len(terms) > MAX_FORMULA_TERMS:
        formula = f"a sum of {len(terms)} terms"
    else:
        products = [f"{gain:+.3g} × {_format_name(name)}" for name, gain, _ in terms]
        formula = " ".join([*products, f"{sensor['offset']:+.3g}"])
    return f"= {formula}   (error {format_error(sensor['error'])})"


def _format_name(name: str) -> str:
    """Return a column's name on one line. A long one keeps its ends, where names usually differ."""
    if len(name) > MAX_NAME_LENGTH:
        end_length = (MAX_NAME_LENGTH - 1) // 2
        name = f"{name[:end_length]}…{name[-end_length:]}"
    return replace_unprintable(name)


def _estimate_text_width(labels: list[str]) -> float:
    """Estimate the width in inches of the longest label, in a 9-point font."""
    return 0.08 * max(map(len, labels))


def _sample_domains(
    agent: Agent, target: Transitions, row_count: int
) -> tuple[DomainSample, DomainSample]:
    """Select up to `row_count` rows of the source data stored in `agent`, and of `target`."""
    agent.require_samples()
    stored = agent.samples[0].select_rows(slice(row_count))
    rows = np.random.default_rng(0).permutation(len(target))[:row_count]

    def make_sample(name: str, domain: Domain, observations: Array, actions: Array) -> DomainSample:
        networks = domain.networks | agent.shared
        return DomainSample(name, networks, domain.space, observations, actions)

    source_observations = agent.source_domain.space.inverse_transform(stored.observations)
    target_actions = agent.actions.encode(target.actions[rows])
    return (
        make_sample("source", agent.source_domain, source_observations, stored.actions),
        make_sample("target", agent.domain, target.observations[rows], target_actions),
    )


def _is_image_batch(array: Array) -> bool:
    """Whether rows are height x width, with or without a channel axis before or after those."""
    is_spatial = [length > MAX_CHANNEL_COUNT for length in array.shape[1:]]
    return is_spatial in ([True, True], [True, True, False], [False, True, True])


def _convert_to_rgb(images: Array) -> Array:
    """Convert an image batch to (n, height, width, 3)."""
    images = images.astype(float)
    if images.ndim == 3:
        images = images[..., None]
    elif images.shape[1] <= MAX_CHANNEL_COUNT:
        images = np.moveaxis(images, 1, -1)
    return images if images.shape[-1] == 3 else images[..., [0, 0, 0]]  # the first channel, in grey


def _plot_image_grid(rows: list[ImageRow]) -> Figure:
    """Plot the rows that hold images, in any channel layout."""
    rows = [row for row in rows if _is_image_batch(row.images)]
    return plot_image_rows([row._replace(images=_convert_to_rgb(row.images)) for row in rows])
