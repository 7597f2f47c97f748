"""Validation of `Config`."""

import json
from dataclasses import asdict, dataclass, field

import numpy as np
import pytest

from dynaae_np import Config
from dynaae_np.poster.settings import Settings


def test_numpy_scalars_become_json_serializable():
    config = Config(width=np.int64(8), source_rate=np.float32(0.5), matching=np.True_)
    assert Config(**json.loads(json.dumps(asdict(config)))) == config


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"width": np.float64(8.5)}, "width: found .*8.5.*expected int of 1 or more"),
        ({"width": 0}, "width: found 0"),
        ({"source_rate": float("nan")}, "source_rate: found nan"),
        ({"matching": "no"}, "matching: found 'no'; expected True or False"),
        ({"momentum": 1}, "momentum: found 1.0; expected less than 1"),
    ],
)
def test_invalid_settings_raise_value_error(changes, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Config(**changes)


def test_unknown_preset_raises_value_error():
    with pytest.raises(ValueError, match="preset: found 'paper'.*poster"):
        Config.preset("paper")


@pytest.mark.parametrize(
    ("changes", "expected_field"),
    [
        ({"target_rate": 0.1}, "target_rate"),
        ({"target_steps": 50}, "target_steps"),
        ({"matching": False}, "matching"),
        ({"dynamics_weight": 1, "target_steps": 0}, "dynamics_weight"),
    ],
)
def test_ineffective_settings_raise_value_error(changes, expected_field):
    for valid in (Config(target_steps=0), Config(dynamics_weight=1), Config.preset("poster")):
        valid.validate_adaptation_settings()
    with pytest.raises(ValueError, match=f"^{expected_field}: "):
        Config(**changes).validate_adaptation_settings()


def test_a_new_weight_counts_as_a_target_loss():
    @dataclass(frozen=True)
    class ExtendedConfig(Config):
        shrinkage_weight: float = field(default=0.0, metadata={"stage": "adapt", "minimum": 0})

    assert not ExtendedConfig().has_target_loss
    assert ExtendedConfig(shrinkage_weight=0.1).has_target_loss


def test_poster_preset_is_the_posters_recipe_with_a_longer_stage_3():
    expected = Settings(target_steps=6000, target_rate=3e-3)
    assert Config.preset("poster").poster_settings == expected
    assert Config(width=7).poster_settings.width == 7
