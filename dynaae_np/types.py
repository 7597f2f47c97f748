"""The types that every part of the package shares. Those of training are the poster's."""

from os import PathLike

from dynaae_np.poster.types import (  # noqa: F401
    Array,
    Generator,
    LossHistory,
    LossTerms,
    MLPParameters,
    NetworkParameters,
    Objective,
    TrainingResult,
    TransitionBatch,
)

type FilePath = str | PathLike[str]

EPSILON = 1e-10  # float32's rounding error, as a fraction of a variance; it also guards divisions
