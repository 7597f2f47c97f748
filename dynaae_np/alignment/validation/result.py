"""The result of an alignment."""

from dataclasses import dataclass, replace
from typing import Any

from dynaae_np.alignment.maps.entries import Entry
from dynaae_np.alignment.problem import CandidateMap, MapType
from dynaae_np.alignment.sensors.model import SensorModel
from dynaae_np.alignment.sensors.state_estimator import TrainedEstimator
from dynaae_np.alignment.validation.metrics import ValidationMetrics
from dynaae_np.types import Array


@dataclass(frozen=True)
class AlignmentResult:
    """A map to the source's q features and k actions, with its validation, passed or not.

    Attributes:
        map_type: The family of the map.
        candidate: The map to the source's features, and the estimated map to its actions.
        metrics: What was measured of it.
        errors: A sample of its errors on the target's rows, shape (n, q + k).
        ties: For each other map that fits as well, the columns that it reads differently, as
            booleans of shape (count, q + k).
        unchanged: The entries of the map that have exactly their unchanged value.
        sensor_model: For a map that reads each sensor from a few, the rest of its model.
        is_assumed: Then also, whether only its name or order settled each column, (q + k,).
        estimator: Then also, the state estimator, if the model needs one.
        faulty_column: The target's column that `jump_size` or `clock_speed_error` refuses.
        uncompensated_feature: A feature that is missing or filtered, and that nothing estimates.
    """

    map_type: MapType
    candidate: CandidateMap
    metrics: ValidationMetrics
    errors: Array
    ties: Array
    unchanged: tuple[Entry, ...] = ()
    sensor_model: SensorModel | None = None
    is_assumed: Array | None = None
    estimator: TrainedEstimator | None = None
    faulty_column: int | None = None
    uncompensated_feature: int | None = None

    def with_metrics(self, **changes: Any) -> AlignmentResult:
        """Return a copy with some of its metrics replaced."""
        return replace(self, metrics=replace(self.metrics, **changes))
