"""A camera's log as principal components and as slow features."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dynaae_np.alignment.sampling import BLOCK_COUNT, VALIDATION_INTERVAL
from dynaae_np.alignment.settings import FrameSettings
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.logs import ActionEncoder, ObservationScaler, Transitions
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import compute_pca_whitening, compute_second_moment
from dynaae_np.types import Array, Generator, TransitionBatch

MAX_PCA_ROWS = 6000  # more rows barely change the subspace
MAX_PCA_ELEMENT_COUNT = 2**25  # bounds the memory of a sample of large frames
SLOWNESS_RIDGE = 1e-4  # components of less variance would be slow by chance
CHUNK_ROWS = 128  # frames converted to floats at a time, which bounds the memory

type BatchFunction = Callable[[Array], Array]


@dataclass(frozen=True)
class FrameRows:
    """Some rows of a log, whose frames are not copied.

    Attributes:
        log: The raw transitions.
        indices: The rows of `log`, shuffled, shape (n,).
        actions: Each row's encoded action and then its previous one, shape (n, 2 k). Under
            explicit Euler integration, only the previous action has moved anything visible.
        blocks: Each row's block of consecutive steps, shape (n,).
    """

    log: Transitions
    indices: Array
    actions: Array
    blocks: Array

    def __len__(self) -> int:
        return len(self.indices)

    def select_rows(self, rows: Array | slice) -> FrameRows:
        """Select rows by indices, a mask or a slice."""
        return FrameRows(self.log, self.indices[rows], self.actions[rows], self.blocks[rows])

    def read_frames(self) -> TransitionBatch:
        """Copy the rows' raw observations and next observations, each (n, *shape)."""
        observations = self.log.observations[self.indices]
        return TransitionBatch(observations, self.actions, self.log.next_observations[self.indices])

    def encode_frames(self, encode: BatchFunction) -> MidpointTransitions:
        """Return the rows as transitions between the outputs of `encode`, grouped by block."""
        chunks = np.array_split(self.indices, 1 + len(self) // CHUNK_ROWS)
        features, next_features = (
            np.concatenate([encode(frames[chunk]) for chunk in chunks])
            for frames in (self.log.observations, self.log.next_observations)
        )
        batch = TransitionBatch(features, self.actions, next_features)
        return replace(MidpointTransitions.from_batch(batch), group_indices=self.blocks)


@dataclass(frozen=True)
class FrameDataset:
    """The training rows of one camera.

    Attributes:
        rows: The raw rows.
        scaler: From frames to p principal components.
        components: The rows' observations as principal components, shape (n, p).
        slow_map: From principal components to whitened slow features, slowest first.
        states: The rows as transitions between slow features.
    """

    rows: FrameRows
    scaler: ObservationScaler
    components: Array
    slow_map: AffineMap
    states: MidpointTransitions


def sample_frame_rows(
    logs: list[Transitions], action_encoder: ActionEncoder, settings: FrameSettings, rng: Generator
) -> FrameRows:
    """Return at most `max_rows` random rows of `logs`. An unknown previous action is the mean."""
    log = logs[0] if len(logs) == 1 else Transitions.concatenate(logs)
    order = log.get_time_order()
    actions = action_encoder.encode(log.actions[order])
    previous_actions = np.roll(actions, 1, axis=0)
    previous_actions[np.diff(log.episode_index[order], prepend=-np.inf) != 0] = actions.mean(axis=0)
    blocks = np.arange(len(log)) * min(BLOCK_COUNT, len(log)) // len(log)
    rows = FrameRows(log, order, np.hstack([actions, previous_actions]), blocks)
    return rows.select_rows(rng.permutation(len(log))[: settings.max_rows])


def split_frame_rows(rows: FrameRows, rng: Generator) -> tuple[FrameRows, FrameRows]:
    """Return the training rows, and the rows of the random blocks that are held out."""
    is_held_out = rng.permutation(rows.blocks.max() + 1)[rows.blocks] % VALIDATION_INTERVAL == 0
    return rows.select_rows(~is_held_out), rows.select_rows(is_held_out)


def fit_frame_scaler(
    parts: list[FrameRows], settings: FrameSettings, rng: Generator
) -> ObservationScaler:
    """Fit PCA to equally many observations of each part, with one gain for all pixels."""
    pixel_count = parts[0].log.observations[0].size
    row_count = min(MAX_PCA_ELEMENT_COUNT // pixel_count, MAX_PCA_ROWS)
    row_count = max(row_count, settings.rank) // len(parts)
    frames = np.concatenate([part.log.observations[part.indices[:row_count]] for part in parts])

    # The scaler divides each pixel by its own range, which would amplify the background's noise
    # above the motion. A uniformly darkest and a uniformly brightest frame equalize the ranges.
    extremes = [np.full_like(frames[:1], value) for value in (frames.min(), frames.max())]
    frames = np.concatenate([frames, *extremes])
    return ObservationScaler.fit([frames], settings.rank, rng, sample_element_count=frames.size)


def fit_frame_dataset(rows: FrameRows, scaler: ObservationScaler, dimension: int) -> FrameDataset:
    """Reduce the frames of `rows` by `scaler`, and then to `dimension` slow features."""
    components = rows.encode_frames(scaler.transform)
    slow_map = fit_slow_features(components, dimension)
    states = components.apply_map(slow_map)
    return FrameDataset(rows, scaler, components.observations, slow_map, states)


def fit_slow_features(transitions: MidpointTransitions, dimension: int) -> AffineMap:
    """Find the `dimension` whitened directions that change least in one step, slowest first.

    This is linear slow feature analysis. Each direction w minimizes `w^T E[delta^T delta] w`,
    subject to a variance of 1 and no correlation with the earlier ones. Unlike principal
    components, these are the same functions of the state under any invertible linear map of
    the pixels.
    """
    whitening = compute_pca_whitening(transitions.covariance)
    delta_moment = compute_second_moment(transitions.deltas)
    delta_moment += SLOWNESS_RIDGE * np.eye(transitions.dimension)
    _, rotation = np.linalg.eigh(whitening.T @ delta_moment @ whitening)
    return transitions.make_centering_map(whitening @ rotation[:, :dimension])
