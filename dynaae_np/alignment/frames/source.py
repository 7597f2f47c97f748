"""Everything that is fitted to the source's frames alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from dynaae_np.alignment.frames.dataset import (
    FrameDataset,
    FrameRows,
    fit_frame_dataset,
    fit_frame_scaler,
    sample_frame_rows,
    split_frame_rows,
)
from dynaae_np.alignment.frames.inverse_dynamics import InverseDynamicsModel, fit_inverse_dynamics
from dynaae_np.alignment.settings import FrameSettings
from dynaae_np.logs import ActionEncoder, Transitions
from dynaae_np.types import Generator

STATE_DIMENSION = 12  # slow features; fewer resolve no action, later ones are unstable


@dataclass(frozen=True)
class FrameSource:
    """A model of the source's frames under one behavior, or under all of them.

    Attributes:
        dataset: The training rows.
        model: The inverse dynamics of their states.
        validation_rows: The held-out rows.
        behaviors: The training and the held-out rows of each of the source's logs.
    """

    dataset: FrameDataset
    model: InverseDynamicsModel
    validation_rows: FrameRows
    behaviors: list[tuple[FrameRows, FrameRows]]


def generate_frame_sources(
    logs: list[Transitions], action_encoder: ActionEncoder, settings: FrameSettings, rng: Generator
) -> Iterator[FrameSource]:
    """Fit a model to each log on demand, and last to their union if there are several.

    Slow features depend on the behavior, so a target is best matched with a log like its own.
    """

    def split_logs(logs: list[Transitions]) -> tuple[FrameRows, FrameRows]:
        return split_frame_rows(sample_frame_rows(logs, action_encoder, settings, rng), rng)

    behaviors = [split_logs([log]) for log in logs]
    scaler = fit_frame_scaler([train_rows for train_rows, _ in behaviors], settings, rng)

    def fit_source(train_rows: FrameRows, validation_rows: FrameRows) -> FrameSource:
        dataset = fit_frame_dataset(train_rows, scaler, STATE_DIMENSION)
        return FrameSource(
            dataset, fit_inverse_dynamics(dataset.states), validation_rows, behaviors
        )

    for train_rows, validation_rows in behaviors:
        yield fit_source(train_rows, validation_rows)
    if len(logs) > 1:
        yield fit_source(*split_logs(logs))
