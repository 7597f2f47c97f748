"""Diagnostic figures. Each function returns a Matplotlib figure, and `save_all` writes them."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Rectangle

from dynaae_np.agents.agent import Agent, Domain
from dynaae_np.figures.columns import actuators, sensors
from dynaae_np.figures.traces import signals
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
from dynaae_np.report import Report, replace_unprintable
from dynaae_np.translator import Translator
from dynaae_np.types import Array

FIGURE_NAMES = (
    "sensors",
    "signals",
    "actuators",
    "latents",
    "curves",
    "reconstructions",
    "translations",
)
SCATTER_POINT_COUNT = 1000
MAX_CHANNEL_COUNT = 4  # a longer axis of an image is its height or width
VERDICT_STYLES = {  # the heading and the colour for each value of `Report.aligned`
    True: ("ALIGNED", "#1b6e3c"),
    False: ("REFUSED: DO NOT DEPLOY", "#b3261e"),
    None: ("NOT VALIDATED", "#555555"),
}
MAX_VERDICT_LINES = 5
VERDICT_LINE_HEIGHT = 0.2  # in inches, for a 10-point font
VERDICT_CHARACTER_WIDTH = 0.085  # likewise


def save_all(
    result: Agent | Translator,
    target: Transitions,
    prefix: str,
    source: Transitions | Sequence[Transitions] = (),
) -> list[str]:
    """Write each figure that applies to `result`, under its verdict, to `prefix` + name + ".png".

    Args:
        result: An adapted agent, or a translator.
        target: The target's transitions.
        prefix: The start of each path, such as "run/".
        source: The source's log, or one for each behaviour. The figure `signals` needs it.

    Returns:
        The paths written.

    Raises:
        OSError: A write failed. That path keeps its previous content, if it had any.
    """
    figures = {}
    if result.report.sensors:
        figures["sensors"] = sensors(result.report)
        if source:
            translator = result.translate if isinstance(result, Agent) else result
            figures["signals"] = signals(translator, target, source)
    if result.report.actuators:
        figures["actuators"] = actuators(result.report)
    if isinstance(result, Agent):
        figures["latents"] = latents(result, target)
        figures["curves"] = curves(result)
        figures["reconstructions"] = reconstructions(result, target)
    elif not result.is_stateful:  # a stateful translator reads no images
        figures["translations"] = translations(result, target)

    paths = []
    for name, figure in figures.items():
        if figure.axes:  # an image grid is empty unless the observations are images
            add_verdict(figure, result.report)
            path = f"{prefix}{name}.png"
            with open_atomically(path) as file:
                figure.savefig(file, format="png", dpi=DPI, pil_kwargs={"compress_level": 3})
            paths.append(path)
    return paths


def add_verdict(figure: Figure, report: Report) -> None:
    """Extend `figure` upwards by a banner with the verdict. A refused result also gets a frame."""
    heading, color = VERDICT_STYLES[report.aligned]
    width, content_height = figure.get_size_inches()
    line_length = int(width / VERDICT_CHARACTER_WIDTH)
    verdict = replace_unprintable(report.verdict)
    lines = textwrap.wrap(verdict, line_length, max_lines=MAX_VERDICT_LINES, placeholder=" …")
    height = content_height + VERDICT_LINE_HEIGHT * (len(lines) + 2)
    figure.set_size_inches(width, height)

    fraction = content_height / height
    if isinstance(engine := figure.get_layout_engine(), ConstrainedLayoutEngine):
        engine.set(rect=(0, 0, 1, fraction))
    else:
        for axes in figure.axes:
            left, bottom, axes_width, axes_height = axes.get_position(original=True).bounds
            axes.set_position((left, bottom * fraction, axes_width, axes_height * fraction))

    figure.add_artist(Rectangle((0, fraction), 1, 1 - fraction, color=color))
    if report.aligned is not None and not report.aligned:
        figure.add_artist(Rectangle((0, 0), 1, 1, fill=False, edgecolor=color, linewidth=5))
    style: Any = {"color": "white", "va": "top", "parse_math": False}
    style["transform"] = figure.dpi_scale_trans  # positions are in inches
    figure.text(0.1, height - 0.1, heading, fontsize=12, fontweight="bold", **style)
    figure.text(0.1, height - 0.15 - VERDICT_LINE_HEIGHT, "\n".join(lines), fontsize=10, **style)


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
    axes_row[-1].legend(
        handles, labels, title=legend_title, loc="upper left", bbox_to_anchor=(1, 1)
    )
    return figure


def curves(agent: Agent) -> Figure:
    """Plot the loss history, with a panel for each domain and one colour for each loss term."""
    return plot_loss_curves(agent.report.curves)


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
