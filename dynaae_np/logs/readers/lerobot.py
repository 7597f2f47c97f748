"""LeRobot datasets, formats 2 and 3: `meta/info.json`, and Parquet files under `data/`."""

import json
import logging
import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from dynaae_np.logs.names import (
    LEROBOT_STATE_KEYS,
    SensorNames,
    format_element_names,
    select_columns_by_name,
)
from dynaae_np.logs.patterns import NamePatterns, is_selected
from dynaae_np.logs.readers.parquet import convert_arrow_table, read_parquet_files
from dynaae_np.logs.recording import Recording
from dynaae_np.logs.tables import Role, convert_table, infer_name_hint

MAX_MATRIX_SIZE = 256  # a feature with several axes and more numbers is an image, such as depth

logger = logging.getLogger("dynaae_np")


def read_lerobot(
    directory: Path, actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> Recording:
    """Read the selected features of a dataset, and pair consecutive frames within each episode.

    By default the sensors are the features `observation...` or `state`, except images, and the
    actions are `action` or `actions`.
    """
    info_path = directory / "meta" / "info.json"
    data_paths = sorted(directory.glob("data/**/*.parquet"))
    if not info_path.is_file() or not data_paths:
        found = "found Lance files, which are not read; " if any(directory.rglob("*.lance")) else ""
        raise ValueError(
            f"{found}expected a file, or a LeRobot dataset: meta/info.json and data/*/*.parquet"
        )
    features = json.loads(info_path.read_text(encoding="utf-8"))["features"]

    image_keys = [key for key in features if _is_image(features[key])]
    keys = [key for key in features if features[key].get("dtype") not in ("video", "image")]
    action_keys = [key for key in keys if key.startswith("action")]
    state_keys = [
        key
        for key in keys
        if key.startswith("observation") or key in LEROBOT_STATE_KEYS
        if key not in image_keys and features[key].get("dtype") != "string"
    ]
    if not sensors and not state_keys:
        raise ValueError(
            f"found no numeric observation feature; video and image features are not read: "
            f"{image_keys}. Name other features in sensors= (--sensors)"
        )
    if not sensors and image_keys:
        logger.warning("%s: video and image features are not read: %s", directory, image_keys)
    sensors = sensors or state_keys
    actions = actions or [key for key in action_keys if key in ("action", "actions")] or action_keys

    element_names = _name_elements(features, state_keys) | _name_elements(features, action_keys)
    # `next.done` may mark success and `timestamp` may jitter; the two indices say all that matters.
    column_names = ["episode_index", "frame_index"]
    for key in keys:
        names = [key, *element_names.get(key, ())]
        is_needed = is_selected(sensors, names) or is_selected(actions, names)
        if (is_needed or infer_name_hint(key).role is Role.REWARD) and key not in column_names:
            column_names.append(key)
    columns = convert_arrow_table(read_parquet_files(data_paths, column_names))
    for key, names in element_names.items():
        elements = [column for column in columns if (column.list_name or column.name) == key]
        if len(elements) == len(names):
            for column, name in zip(elements, names, strict=True):
                column.list_name = key
                column.name = name

    recording = convert_table(columns, actions, sensors, paired)
    frame = {key: format_element_names(key, (_get_size(features[key]),)) for key in state_keys}
    frame |= element_names
    if _misreads_frame(frame, recording.sensor_names or ()):
        logger.warning(
            "%s: sensors= differs from the order of a frame's vectors, so pass a translator the "
            "selected sensors and not a frame",
            directory,
        )
    return recording


def _get_size(feature: dict[str, Any]) -> int:
    return math.prod(feature.get("shape", ()))


def _is_image(feature: dict[str, Any]) -> bool:
    is_large_matrix = len(feature.get("shape", ())) > 1 and _get_size(feature) > MAX_MATRIX_SIZE
    return is_large_matrix or feature.get("dtype") in ("video", "image")


def _name_elements(features: dict[str, Any], keys: list[str]) -> dict[str, list[str]]:
    """Return the names that `info.json` gives the elements of the features `keys`, if unique.

    A name that two features share, such as a joint's position and effort, gets the feature's key
    as a prefix.
    """
    all_names = {key: _flatten_names(features[key].get("names") or []) for key in keys}
    all_names = {
        key: names for key, names in all_names.items() if len(set(names)) == len(names) > 0
    }
    counts = Counter(name for names in all_names.values() for name in names)
    return {
        key: [name if counts[name] == 1 else f"{key}.{name}" for name in names]
        for key, names in all_names.items()
    }


def _flatten_names(names: Any) -> list[str]:
    """Flatten nested lists, `{"motors": [...]}`, or a dictionary with an index for each name."""
    if isinstance(names, dict):
        is_indexed = all(isinstance(index, int) for index in names.values())
        names = sorted(names, key=names.__getitem__) if is_indexed else list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flatten_names(part)]
    return [str(names)]


def _misreads_frame(frame: dict[str, list[str]], sensor_names: SensorNames) -> bool:
    """Whether a translator would take other elements than the sensors from a frame of names."""
    try:
        return tuple(np.ravel(select_columns_by_name(frame, sensor_names))) != sensor_names
    except ValueError:  # the translator raises it too
        return False
