"""The poster's task: rotate a digit by -90, 0 or +90 degrees. One action is optimal for a class."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dynaae_np.poster.engine import forward
from dynaae_np.poster.networks import encode_observations
from dynaae_np.poster.types import Array, Generator, NetworkParameters, TransitionBatch

# A shift maps (frames, domain_rng, rng) to new frames. Frames are (frame_count, n, size, size) in
# [0, 1], and frames[:, i] belongs to one transition. `domain_rng` is in the same state at every
# call, and draws the domain's fixed parameters. `rng` draws whatever varies between images.
type Shift = Callable[[Array, Generator, Generator], Array]

QUARTER_TURNS = (-1, 0, 1)  # anticlockwise, for the actions 0, 1 and 2
OPTIMAL_ACTIONS = np.array([1, 2, 0, 1, 2, 0, 1, 0, 2, 1])  # for the digits 0 to 9
ONE_HOT_ACTIONS = np.eye(len(QUARTER_TURNS), dtype=np.float32)


class LabeledImages(NamedTuple):
    """A set of digit images with their classes."""

    images: Array  # (n, size, size), uint8
    labels: Array  # (n,), 0 to 9

    def select_rows(self, rows: Array | slice) -> LabeledImages:
        """Index the images and the labels by `rows`."""
        return LabeledImages(self.images[rows], self.labels[rows])


class ImageScaler(NamedTuple):
    """Converts between images (n, size, size) and the networks' features (n, size * size)."""

    mean: Array  # (size, size)
    std: float  # one for all pixels, so that those that are rarely nonzero are not amplified

    def transform(self, images: Array) -> Array:
        """Centre, scale and flatten images."""
        features = (images - self.mean) / self.std
        return features.reshape(len(images), -1).astype(np.float32, copy=False)

    def inverse_transform(self, features: Array) -> Array:
        """Convert features to images."""
        return features.reshape(-1, *self.mean.shape) * self.std + self.mean


@dataclass(frozen=True)
class DigitDomain:
    """One domain's data. Of a target, adaptation receives only `transitions`."""

    images: Array  # (n, size, size)
    actions: Array  # (n,), logged
    next_images: Array  # (n, size, size)
    optimal_actions: Array  # (n,)
    test_images: Array  # (m, size, size)
    test_actions: Array  # (m,), optimal

    @cached_property
    def scaler(self) -> ImageScaler:
        """The scaling that gives the features of `images` a mean of 0 and a mean variance of 1."""
        return ImageScaler(self.images.mean(axis=0), float(self.images.var(axis=0).mean()) ** 0.5)

    @cached_property
    def transitions(self) -> TransitionBatch:
        """The logged transitions, as network inputs."""
        return TransitionBatch(
            self.scaler.transform(self.images),
            ONE_HOT_ACTIONS[self.actions],
            self.scaler.transform(self.next_images),
        )

    @property
    def demonstrations(self) -> tuple[Array, Array]:
        """The features of `images`, and the expert's one-hot actions."""
        return self.transitions.observations, ONE_HOT_ACTIONS[self.optimal_actions]

    @property
    def constant_reward(self) -> float:
        """The test reward of always taking the most frequent optimal action."""
        return float(np.mean(self.test_actions == np.bincount(self.optimal_actions).argmax()))

    def compute_reward(self, networks: NetworkParameters, scaler: ImageScaler) -> float:
        """Compute the test reward of an encoder and a policy, trained on features of `scaler`."""
        latents, _ = encode_observations(networks, scaler.transform(self.test_images))
        actions = forward(networks["policy"], latents).argmax(axis=1)
        return float(np.mean(actions == self.test_actions))


def load_mnist() -> tuple[LabeledImages, LabeledImages]:
    """Load the training and test splits of the 14 x 14 MNIST that ships with the package."""
    with np.load(Path(__file__).with_name("mnist14.npz")) as arrays:
        train = LabeledImages(arrays["x_train"], arrays["y_train"])
        test = LabeledImages(arrays["x_test"], arrays["y_test"])
    return train, test


def halves(train: LabeledImages, seed: int) -> tuple[LabeledImages, LabeledImages]:
    """Split images at random into disjoint halves, so that no image pairs the two domains."""
    order = np.random.default_rng([seed, 2]).permutation(len(train.labels))
    source_rows, target_rows = np.array_split(order, 2)
    return train.select_rows(source_rows), train.select_rows(target_rows)


def rotate_images(images: Array, actions: Array) -> Array:
    """Rotate each of (n, size, size) images by its action in the (n,) `actions`."""
    rotations = np.array([np.rot90(images, count, axes=(1, 2)) for count in QUARTER_TURNS])
    return rotations[actions, np.arange(len(images))]


def invert(frames: Array, domain_rng: Generator, rng: Generator) -> Array:
    """Swap black and white, as in the poster."""
    return 1 - frames


def make_domain(
    train: LabeledImages,
    test: LabeledImages,
    seed: int,
    shift: Shift | None = None,
    expert: bool = False,
) -> DigitDomain:
    """Build one domain, with one transition for each training image.

    Args:
        train: The images of the log and the demonstrations.
        test: The images on which rewards are measured.
        seed: Seeds the actions and the shift.
        shift: Changes the observations, as in a target. None leaves them in [0, 1].
        expert: Log the optimal actions, which leaks the labels, in place of random actions.

    Returns:
        The domain's data.
    """
    # The labels are part of the seed, so that two domains with one `seed` draw different actions.
    rng = np.random.default_rng([seed, *train.labels[:8]])

    def apply_shift(*image_arrays: Array) -> Array:
        frames = np.stack(image_arrays) / np.float32(255)
        domain_rng = np.random.default_rng([seed, 1])
        return shift(frames, domain_rng, rng) if shift else frames

    optimal_actions = OPTIMAL_ACTIONS[train.labels]
    actions = (
        optimal_actions if expert else rng.integers(len(QUARTER_TURNS), size=len(train.labels))
    )
    rotated_images = rotate_images(train.images, actions)
    images, next_images = apply_shift(train.images, rotated_images)

    (test_images,) = apply_shift(test.images)
    test_actions = OPTIMAL_ACTIONS[test.labels]
    return DigitDomain(images, actions, next_images, optimal_actions, test_images, test_actions)
