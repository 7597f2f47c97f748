"""Packaging metadata."""

from pathlib import Path

from setuptools import find_packages, setup

EXTRAS = {
    "gym": ["gymnasium>=1.4"],
    "hdf5": ["h5py>=3.16"],
    "parquet": ["pyarrow>=27"],
    "onnx": ["onnx>=1.24"],
}
TEST_REQUIREMENTS = [
    "pytest>=9.2",
    "pytest-xdist>=3.9",
    "minari>=0.6",
    "onnxruntime>=1.32",
    "pandas>=3.1",
    "pillow>=13.1",
    "scipy>=1.18",
]
OPTIONAL_REQUIREMENTS = [requirement for extra in EXTRAS.values() for requirement in extra]

setup(
    name="dynaae-np",
    version="0.8.0",
    description="Move a trained policy to a new domain from unlabelled, unpaired transitions",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=find_packages(include=["dynaae_np*"]),
    package_data={"dynaae_np": ["py.typed"], "dynaae_np.poster": ["mnist14.*"]},
    install_requires=[
        "numpy>=2.6",
        "autograd>=1.9.1",
        "matplotlib>=3.11",
        "tqdm>=4.70",
        "threadpoolctl>=3.8",
    ],
    extras_require=EXTRAS | {"test": TEST_REQUIREMENTS + OPTIONAL_REQUIREMENTS},
    entry_points={"console_scripts": ["dynaae = dynaae_np.cli:main"]},
)
