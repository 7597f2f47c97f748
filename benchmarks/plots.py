"""The benchmarks' figures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dynaae_np.poster import digits
from dynaae_np.poster.stages import CHANCE_LOSS, NEAR_CHANCE_LOSS

REWARD_LIMITS = (0.2, 1)  # the VAE row can fall below a random policy's 1/3
EXAMPLE_IMAGE_COUNT = 4


def plot_ablation(rows: list[dict], path: Path) -> None:
    """Plot the rows of ablation.csv to `path`, with a column for each kind of logged actions."""
    variants = list(dict.fromkeys(row["variant"] for row in rows))
    figure = Figure(figsize=(10, 7), layout="constrained")
    reward_axes, restart_axes = figure.subplots(2, 2, sharey="row", height_ratios=(1, 1))
    for column, actions in enumerate(("expert", "random")):
        runs = [row for row in rows if row["target_actions"] == actions]
        _plot_rewards(reward_axes[column], runs, variants)
        reward_axes[column].set_title(f"Target logged under {actions} actions")
        _plot_restarts(restart_axes[column], runs)
    restart_axes[0].set_ylabel("reward")
    _save_figure(figure, path)


def plot_shift_examples(shifts: Mapping[str, digits.Shift], path: Path) -> None:
    """Plot a few test digits to `path`: as in the source, then under each named shift."""
    _, test = digits.load_mnist()
    examples = test.select_rows(slice(EXAMPLE_IMAGE_COUNT))
    columns = {"source": None, **shifts}
    figure = Figure(figsize=(0.85 * len(columns), 3.6), layout="constrained")
    for axes, (name, shift) in zip(figure.subplots(1, len(columns)), columns.items(), strict=True):
        images = digits.make_domain(examples, examples, 0, shift).test_images
        axes.imshow(np.concatenate(images), cmap="gray", interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.set_title(name, fontsize="small")
    _save_figure(figure, path)


def _plot_rewards(axes: Axes, runs: list[dict], variants: list[str]) -> None:
    """Plot each run's final reward as a dot, with one row for each of `variants`."""
    for index, variant in enumerate(variants):
        rewards = [float(run["reward"]) for run in runs if run["variant"] == variant]
        if rewards:
            positions = index + np.linspace(-0.25, 0.25, len(rewards))
            axes.plot(rewards, positions, "o", color="C0", markersize=4, alpha=0.7)
            axes.plot(np.mean(rewards), index, "|", color="black", markersize=16)
    axes.set_yticks(range(len(variants)), variants)
    axes.set(xlim=REWARD_LIMITS, ylim=(len(variants), -1))
    axes.set_xlabel("reward (dot: a seed; bar: the mean)")
    axes.grid(axis="x", alpha=0.3)


def _plot_restarts(axes: Axes, runs: list[dict]) -> None:
    """Plot each restart's reward against its discriminator's final loss."""
    for run in runs:
        losses = np.array(run.get("restart_losses", "").split(), float)
        rewards = np.array(run.get("restart_rewards", "").split(), float)
        axes.plot(losses, rewards, "o", color="C0", markersize=4, alpha=0.7)
    axes.axvline(NEAR_CHANCE_LOSS, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.axvline(CHANCE_LOSS, color="black", linewidth=1, label="chance, log 2")
    axes.set(xlabel="discriminator's final loss (dot: a restart)", ylim=REWARD_LIMITS)
    axes.legend(loc="upper left")


def _save_figure(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=120)
    print(f"Wrote {path}")
