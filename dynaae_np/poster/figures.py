"""The poster's cross-reconstructions, and the loss curves."""

from itertools import permutations
from typing import Any, NamedTuple, Protocol

import numpy as np
from matplotlib import color_sequences
from matplotlib.figure import Figure

from dynaae_np.poster.engine import forward
from dynaae_np.poster.networks import encode_observations, predict_next_observations
from dynaae_np.poster.types import Array, LossHistory, NetworkParameters

DPI = 140
GALLERY_COLUMN_COUNT = 12
INTENSITY_QUANTILES = (0.02, 0.995)  # shown as black and white, so that outliers set no contrast
CATEGORY_COLORS = color_sequences["petroff10"]  # distinguishable with colour-vision deficiencies
STAGE_TITLES = {"source": "Stages 1 and 2, on the source", "target": "Stage 3, on the target"}


class Scaler(Protocol):
    """Converts between a domain's images and its networks' features."""

    def transform(self, images: Array, /) -> Array:
        """Convert images to features."""

    def inverse_transform(self, features: Array, /) -> Array:
        """Convert features to images."""


class DomainSample(NamedTuple):
    """A few of one domain's observations, and the networks that read them."""

    name: str
    networks: NetworkParameters  # its encoder and decoders, and the shared dynamics
    scaler: Scaler
    observations: Array  # not scaled
    actions: Array  # (n, action_size), encoded


class ImageRow(NamedTuple):
    """One row of an image grid."""

    label: str
    images: Array
    reference_images: Array  # real observations, which set the intensity range


def compute_cross_reconstructions(source: DomainSample, target: DomainSample) -> list[ImageRow]:
    """Encode each domain's images, and decode the latents by both domains: four rows a domain."""
    rows = []
    for domain, other in permutations([source, target]):
        rows.append(ImageRow(f"{domain.name} input", domain.observations, domain.observations))
        inputs = domain.scaler.transform(domain.observations)
        latents, _ = encode_observations(domain.networks, inputs)
        predicted = predict_next_observations(other.networks, latents, domain.actions)
        for label, features, decoding_domain in (
            ("its reconstruction", forward(domain.networks["decoder"], latents), domain),
            (f"decoded as {other.name}", forward(other.networks["decoder"], latents), other),
            (f"next state, as {other.name}", predicted, other),
        ):
            images = decoding_domain.scaler.inverse_transform(features)
            rows.append(ImageRow(label, images, decoding_domain.observations))
    return rows


def plot_image_rows(rows: list[ImageRow]) -> Figure:
    """Plot rows of grey (n, height, width) or RGB (n, height, width, 3) images, with labels."""
    figure = Figure(figsize=(8, 0.55 * len(rows)))
    for index, row in enumerate(rows):
        bottom = 1 - (index + 0.95) / len(rows)
        axes = figure.add_axes((0.22, bottom, 0.77, 0.9 / len(rows)))
        axes.imshow(_tile_images(row), cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.text(-0.015, 0.5, row.label, ha="right", va="center", transform=axes.transAxes)
        axes.set_axis_off()
    return figure


def plot_loss_curves(curves: LossHistory) -> Figure:
    """Plot the results of `downsample_loss_history`: a panel a domain, and a colour a term."""
    panels: dict[str, LossHistory] = {}
    colors: dict[str, Any] = {}
    for key, values in curves.items():
        stage, _, term = key.partition("/")
        if stage in STAGE_TITLES:
            panels.setdefault(stage, {})[term] = values
            colors.setdefault(term, CATEGORY_COLORS[len(colors) % len(CATEGORY_COLORS)])

    figure, axes_row = create_subplots(len(panels), 4.4, 4.2)
    for axes, (stage, history) in zip(axes_row, panels.items(), strict=True):
        for term, values in history.items():
            progress = np.linspace(0, 1, len(values))
            axes.plot(progress, values, color=colors[term], label=term.replace("_", " "))
        axes.set(title=STAGE_TITLES[stage], xlabel="fraction of training steps")
        axes.set(ylabel="loss", ylim=(0, None))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2, frameon=False)
    return figure


def create_subplots(count: int, width: float, height: float, **options: Any) -> tuple[Figure, Any]:
    """Create a figure with one row of `count` axes, each `width` x `height` inches."""
    figure = Figure(figsize=(count * width, height), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False, **options)[0]


def _tile_images(row: ImageRow) -> Array:
    """Join a row's images side by side into one image with values in [0, 1]."""
    intensity_range = np.quantile(row.reference_images.astype(float), INTENSITY_QUANTILES)
    images = np.interp(row.images, intensity_range, [0, 1])
    gap = np.ones_like(images[:, :, : max(1, images.shape[2] // 14)])
    return np.hstack(list(np.concatenate([images, gap], axis=2)))
