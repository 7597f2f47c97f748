"""LeRobot datasets, formats 2 and 3: `meta/info.json`, and Parquet files under `data/`."""

import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any

from dynaae_np.logs.names import NamePatterns
from dynaae_np.logs.readers.parquet import convert_arrow_table, read_parquet_files
from dynaae_np.logs.recording import Recording
from dynaae_np.logs.tables import Column, convert_table

logger = logging.getLogger("dynaae_np")


def read_lerobot(
    directory: Path, actions: NamePatterns, sensors: NamePatterns, paired: bool
) -> Recording:
    """Read a dataset's numeric features, and pair consecutive frames within each episode.

    By default the sensors are the features named `observation...`, and the actions are `action`.
    """
    info_path = directory / "meta" / "info.json"
    data_paths = sorted(directory.glob("data/**/*.parquet"))
    if not info_path.is_file() or not data_paths:
        raise ValueError(
            "expected a file, or a LeRobot dataset: meta/info.json and data/*/*.parquet"
        )
    features = json.loads(info_path.read_text(encoding="utf-8"))["features"]

    visual_keys = [key for key in features if features[key].get("dtype") in ("video", "image")]
    # `next.done` may mark success and `timestamp` may jitter; the two indices say all that matters.
    keys = [
        key
        for key in features
        if key not in (*visual_keys, "timestamp", "index") and not key.startswith("next.")
    ]
    observation_keys = [key for key in keys if key.startswith("observation")]
    if not observation_keys and not sensors:
        raise ValueError(
            f"found no numeric observation feature; video and image features are not read: "
            f"{visual_keys}"
        )
    if visual_keys:
        logger.warning("%s: video and image features are not read: %s", directory, visual_keys)

    column_names = list(dict.fromkeys([*keys, "episode_index", "frame_index"]))
    columns = convert_arrow_table(read_parquet_files(data_paths, column_names))
    _name_elements(columns, features, observation_keys)
    _name_elements(columns, features, [key for key in keys if key.startswith("action")])
    if not actions and "action" in keys:
        actions = ["action"]
    return convert_table(columns, actions, sensors or ["observation*"], paired)


def _name_elements(columns: list[Column], features: dict[str, Any], keys: list[str]) -> None:
    """Rename, in place, the elements of the features `keys` as `info.json` names them.

    A name that two features share, such as a joint's position and effort, gets the feature's key
    as a prefix. Names that cannot identify the elements are ignored.
    """
    new_names: dict[Column, tuple[str, str]] = {}
    for key in keys:
        elements = [column for column in columns if (column.list_name or column.name) == key]
        names = features[key].get("names") or []
        if isinstance(names, dict):  # {"motors": [...]}, or an index for each name
            groups = list(names.values())
            is_nested = all(isinstance(group, list) for group in groups)
            names = sum(groups, []) if is_nested else sorted(names, key=names.__getitem__)
        names = [str(name) for name in names]
        if len(set(names)) == len(names) == len(elements):
            new_names |= {column: (key, name) for column, name in zip(elements, names, strict=True)}
    name_counts = Counter(name for _, name in new_names.values())
    for column, (key, name) in new_names.items():
        column.list_name = key
        column.name = name if name_counts[name] == 1 else f"{key}.{name}"
