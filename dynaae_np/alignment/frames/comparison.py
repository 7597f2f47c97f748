"""Translated frames beside their nearest neighbors among the source's, in raw pixels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dynaae_np.alignment.frames.dataset import FrameDataset, FrameRows, truncate_features
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.neighbors import find_nearest_neighbors
from dynaae_np.types import EPSILON, Array, TransitionBatch

STATE_DIMENSION = 12  # slow features; fewer resolve no action, later ones are unstable
CHUNK_ELEMENT_COUNT = 2**21  # pixels translated at a time, which bounds the memory

type BatchFunction = Callable[[Array], Array]


@dataclass(frozen=True)
class FrameComparison:
    """Transitions (x, x') in the source's units, each beside the source's (y, y') with y nearest x.

    Attributes:
        components: Each x as the source's principal components, shape (n, p).
        states: The transitions as the source's states, grouped by blocks of contiguous rows.
        neighbors: The index of each y among the source's training rows, shape (n,).
        pixel_error: `sum |x - y|^2 / sum |y - mean|^2`.
        difference_error: `sum |(x' - x) - (y' - y)|^2 / sum |y' - y|^2`.
        difference_gain: `sqrt(sum |x' - x|^2 / sum |y' - y|^2)`. Blur reduces it, even where it
            brings a frame nearer to its neighbor.
    """

    components: Array
    states: MidpointTransitions
    neighbors: Array
    pixel_error: float
    difference_error: float
    difference_gain: float


def compare_frames(
    source: FrameDataset, rows: FrameRows, translate: BatchFunction
) -> FrameComparison:
    """Translate `rows` in chunks, and compare their raw pixels with the source's."""
    scaler = source.scaler
    mean_frame = scaler.mean.astype(np.float32)
    chunk_size = max(1, CHUNK_ELEMENT_COUNT // mean_frame.size)
    chunks = []
    squared_norms = np.full(5, EPSILON**2)
    for start in range(0, len(rows), chunk_size):
        batch = rows.select_rows(slice(start, start + chunk_size)).read_frames()
        frames = translate(batch.observations).astype(np.float32)
        next_frames = translate(batch.next_observations).astype(np.float32)
        components = scaler.transform(frames)
        neighbors, _ = find_nearest_neighbors(components, source.components)
        chunks.append((components, scaler.transform(next_frames), neighbors))

        matched = source.rows.select_rows(neighbors).read_frames()
        differences = next_frames - frames
        matched_differences = matched.next_observations.astype(np.float32) - matched.observations
        terms = (
            frames - matched.observations,
            matched.observations - mean_frame,
            differences - matched_differences,
            differences,
            matched_differences,
        )
        squared_norms += [np.vdot(term, term) for term in terms]

    components, next_components, neighbors = map(np.concatenate, zip(*chunks, strict=True))
    batch = TransitionBatch(components, rows.actions, next_components)
    slow_features = MidpointTransitions.from_batch(batch).apply_map(source.slow_map)
    slow_features = replace(slow_features, group_indices=rows.blocks)
    pixel_error, variance, difference_error, energy, matched_energy = squared_norms.tolist()
    return FrameComparison(
        components=components,
        states=truncate_features(slow_features, STATE_DIMENSION),
        neighbors=neighbors,
        pixel_error=pixel_error / variance,
        difference_error=difference_error / matched_energy,
        difference_gain=(energy / matched_energy) ** 0.5,
    )
