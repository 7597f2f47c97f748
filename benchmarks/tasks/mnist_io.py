"""Read and resize an MNIST-like dataset.

As a script, derive the package's 14 x 14 MNIST:

    python benchmarks/tasks/mnist_io.py MNIST_DIRECTORY dynaae_np/poster/mnist14.npz
"""

import argparse
import gzip
import math
import re
from pathlib import Path

import numpy as np

from dynaae_np.files import open_array_file, prefix_errors, read_arrays, validate_array_size
from dynaae_np.logs import validate_equal_lengths, validate_numeric_array
from dynaae_np.poster.digits import LabeledImages
from dynaae_np.types import Array

IDX_NAMES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}
IDX_UINT8_CODE = 8  # the third byte of an IDX file gives its data type
MIN_IMAGE_SIZE = 4


def load_digits(path: Path) -> tuple[LabeledImages, LabeledImages]:
    """Return the training and test splits, from a directory of IDX files or a Keras-style .npz."""
    if path.is_dir():
        arrays = {key: _read_idx(_find_file(path, name)) for key, name in IDX_NAMES.items()}
    else:
        arrays = _read_npz(path)
    with prefix_errors(path):
        train = _make_split(arrays, "x_train", "y_train")
        test = _make_split(arrays, "x_test", "y_test")
        if train.images.shape[1:] != test.images.shape[1:]:
            raise ValueError(
                f"x_test: found images of shape {test.images.shape[1:]}; "
                f"expected {train.images.shape[1:]}, as in x_train"
            )
    return train, test


def resize_images(split: LabeledImages, size: int) -> LabeledImages:
    """Reduce the images to `size` x `size`: each new pixel is the mean of the area it covers."""
    old_size = split.images.shape[1]
    if not MIN_IMAGE_SIZE <= size <= old_size:
        raise ValueError(f"size: found {size}; expected {MIN_IMAGE_SIZE} to {old_size}")
    upsampling = np.eye(old_size, dtype=np.float32).repeat(size, axis=0)
    weights = upsampling.reshape(size, old_size, old_size).mean(axis=1)
    images = np.rint(weights @ split.images @ weights.T).astype(np.uint8)
    return LabeledImages(images, split.labels)


def _find_file(directory: Path, name: str) -> Path:
    """Find the IDX file `name`, or Kaggle's spelling of it, up to two directories down."""
    pattern = re.compile(name.replace("-idx", "[-.]idx") + r"(\.gz)?")
    for depth_pattern in ("*", "*/*", "*/*/*"):
        for path in sorted(directory.glob(depth_pattern)):
            if path.is_file() and pattern.fullmatch(path.name):
                return path
    raise ValueError(f"{directory / name}: not found, gzipped or plain, here or in a subdirectory")


def _read_npz(path: Path) -> dict[str, Array]:
    with prefix_errors(path), open_array_file(path) as (headers, file):
        if not set(headers) >= set(IDX_NAMES):
            raise ValueError(f"found the keys {list(headers)}; expected {list(IDX_NAMES)}")
        return read_arrays({key: headers[key] for key in IDX_NAMES}, file)


def _read_idx(path: Path) -> Array:
    """Read an IDX file: a 4-byte magic number, each axis's big-endian length, then the data."""
    with prefix_errors(path):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        axis_count = 3 if "images" in path.name else 1
        header_size = 4 + 4 * axis_count
        if data[:4] != bytes([0, 0, IDX_UINT8_CODE, axis_count]) or len(data) < header_size:
            raise ValueError(f"not an IDX file of {'images' if axis_count == 3 else 'labels'}")
        shape = np.frombuffer(data, ">u4", count=axis_count, offset=4).tolist()
        if len(data) - header_size != math.prod(shape):
            raise ValueError(
                f"truncated or padded: found {len(data) - header_size} bytes of data; "
                f"expected {math.prod(shape)}"
            )
        return np.frombuffer(data, np.uint8, offset=header_size).reshape(shape)


def _make_split(arrays: dict[str, Array], image_key: str, label_key: str) -> LabeledImages:
    """Validate one split, and rescale its images to bytes."""
    images = validate_numeric_array(image_key, arrays[image_key])
    labels = validate_numeric_array(label_key, arrays[label_key])
    validate_equal_lengths({image_key: images, label_key: labels})
    validate_array_size(image_key, len(images), images[0].size)
    images = images.squeeze()
    labels = labels.squeeze()
    if images.ndim != 3 or images.shape[1] != images.shape[2]:
        raise ValueError(f"{image_key}: found shape {images.shape}; expected square gray images")
    if labels.ndim != 1 or not np.isin(labels, range(10)).all():
        raise ValueError(f"{label_key}: expected one label from 0 to 9 for each image")
    if images.dtype != np.uint8:
        images = np.rint(np.interp(images, (images.min(), images.max()), (0, 255)))
    return LabeledImages(images.astype(np.uint8), labels.astype(np.uint8))


def main() -> None:
    """Write the 14 x 14 copy of a dataset."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digits", type=Path)
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    train, test = (resize_images(split, 14) for split in load_digits(options.digits))
    np.savez_compressed(
        options.output,
        x_train=train.images,
        y_train=train.labels,
        x_test=test.images,
        y_test=test.labels,
    )


if __name__ == "__main__":
    main()
