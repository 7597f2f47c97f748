"""Ways in which a target's images differ from the source's. Each is a `poster.digits.Shift`."""

import numpy as np

from dynaae_np.poster.digits import Shift, invert
from dynaae_np.types import Array, Generator

BLOCKS_PER_SIDE = 4
BLOCK_NOISE_STD = 0.35
PIXEL_NOISE_STD = 0.25


def permute_pixels(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """Reorder the pixels by one fixed random permutation."""
    pixels = frames.reshape(*frames.shape[:2], -1)
    permutation = domain_rng.permutation(pixels.shape[2])
    return pixels.take(permutation, axis=2).reshape(frames.shape)


def mix_pixels(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """Compute tanh((2x - 1) Q), with Q a fixed random orthogonal matrix."""
    pixels = frames.reshape(*frames.shape[:2], -1)
    pixel_count = pixels.shape[2]
    orthogonal, _ = np.linalg.qr(domain_rng.standard_normal((pixel_count, pixel_count), np.float32))
    return np.tanh((2 * pixels - 1) @ orthogonal).reshape(frames.shape)


def add_block_noise(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """Add a grid of uniform blocks with Gaussian intensities, drawn anew for every frame."""
    size = frames.shape[2]
    block_indices = np.arange(size) * BLOCKS_PER_SIDE // size
    grid_shape = (*frames.shape[:2], BLOCKS_PER_SIDE, BLOCKS_PER_SIDE)
    blocks = BLOCK_NOISE_STD * rng.standard_normal(grid_shape, np.float32)
    return frames + blocks.take(block_indices, axis=2).take(block_indices, axis=3)


def add_static_background(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """Add block noise that is drawn once for each transition, and does not rotate."""
    return frames + add_block_noise(np.zeros_like(frames[:1]), domain_rng, rng)


def add_pixel_noise(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """Add independent Gaussian noise to every pixel."""
    return frames + PIXEL_NOISE_STD * rng.standard_normal(frames.shape, np.float32)


def edges(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """Replace each image by the magnitude of its spatial gradient."""
    return np.stack([np.hypot(*np.gradient(frame, axis=(1, 2))) for frame in frames])


# The keys are the values of `dynaae demo --shift`, and are stored in the benchmarks' results.
SHIFTS: dict[str, Shift] = {
    "invert": invert,
    "permute": permute_pixels,
    "mix": mix_pixels,
    "flicker": add_block_noise,
    "backdrop": add_static_background,
    "noise": add_pixel_noise,
    "edges": edges,
}
