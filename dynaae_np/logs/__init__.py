"""Users' arrays and files: reading, validating, screening and scaling them."""

from dynaae_np.logs.actions import (
    ActionEncoder,
    ContinuousActionScaler,
    DiscreteActionEncoder,
    fit_action_encoder,
)
from dynaae_np.logs.arrays import validate_equal_lengths, validate_numeric_array, validate_row_shape
from dynaae_np.logs.datasets import (
    encode_logs,
    fit_shared_action_encoder,
    prepare_datasets,
)
from dynaae_np.logs.names import SensorNames, convert_tuple_to_mapping, select_columns_by_name
from dynaae_np.logs.scaling import ObservationScaler
from dynaae_np.logs.transitions import Transitions, get_action_names, get_sensor_names
