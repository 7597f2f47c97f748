"""The settings of `train` and `adapt`, and their presets. `dataclasses.replace` changes some."""

from dataclasses import asdict, dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from dynaae_np.poster.settings import Settings

ACCEPTED_TYPES: dict[type, Any] = {bool: (bool, np.bool_), int: Integral, float: Real}


def _define_field(
    default: Any, stage: Literal["networks", "train", "adapt"], help_text: str, minimum: int = 0
) -> Any:
    """Make a dataclass field whose metadata drives validation and the command line's flags."""
    return field(default=default, metadata={"stage": stage, "help": help_text, "minimum": minimum})


@dataclass(frozen=True)
class Config:
    """Network sizes and training settings. A field's name is also its flag and its file key."""

    # The networks. `train` fixes these, and `adapt` takes them from the agent.
    features: int = _define_field(96, "networks", "PCA reduces larger observations to this", 1)
    latent_size: int = _define_field(24, "networks", "dimensions of the latent state", 1)
    width: int = _define_field(128, "networks", "units in a hidden layer", 1)
    encoder_width: int = _define_field(256, "networks", "units in the encoder's first layer", 1)
    tie_decoders: bool = _define_field(True, "networks", "one decoder serves both observations")
    absolute_loss: bool = _define_field(False, "networks", "decode under L1 loss, not squared loss")

    # Source training (stage 1) and behaviour cloning (stage 2).
    source_steps: int = _define_field(1700, "train", "gradient steps of stage 1", 1)
    source_batch: int = _define_field(64, "train", "transitions in a minibatch of stage 1", 1)
    source_rate: float = _define_field(9e-3, "train", "Adam's peak learning rate on the source")
    prior_weight: float = _define_field(1e-4, "train", "weight of the KL divergence from N(0, I)")
    cloning_weight: float = _define_field(5.0, "train", "weight of the cloning loss in stage 1")
    cloning_batch: int = _define_field(256, "train", "demonstrations in a minibatch", 1)
    policy_steps: int = _define_field(0, "train", "gradient steps of stage 2, on frozen latents")

    # Target adaptation (stage 3). The default learning rate is low, to fine-tune an alignment.
    matching: bool = _define_field(True, "adapt", "initialise from `align`, not from scratch")
    target_steps: int = _define_field(2000, "adapt", "steps of stage 3, if a loss weight is set")
    target_batch: int = _define_field(64, "adapt", "transitions in a minibatch of stage 3", 1)
    target_rate: float = _define_field(2e-4, "adapt", "Adam's peak learning rate on the target")
    momentum: float = _define_field(0.9, "adapt", "Adam's beta1 on the target")
    reconstruction_weight: float = _define_field(0.0, "adapt", "weight of the reconstruction loss")
    adversarial_weight: float = _define_field(0.0, "adapt", "weight of the adversarial loss")
    dynamics_weight: float = _define_field(0.0, "adapt", "weight of the next-observation loss")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            minimum = setting.metadata["minimum"]
            value_type: Any = type(setting.default)
            if not isinstance(value, ACCEPTED_TYPES[value_type]) or not minimum <= value < np.inf:
                if value_type is bool:
                    expected = "True or False"
                else:
                    expected = f"{value_type.__name__} of {minimum} or more"
                raise ValueError(f"{setting.name}: found {value!r}; expected {expected}")
            # Convert NumPy scalars, which JSON cannot hold.
            object.__setattr__(self, setting.name, value_type(value))
        if self.momentum >= 1:
            raise ValueError(f"momentum: found {self.momentum}; expected less than 1")

    @staticmethod
    def preset(name: str) -> Config:
        """Return the "default" settings, or those of the published method, "poster"."""
        if name not in PRESETS:
            raise ValueError(f"preset: found {name!r}; expected one of {list(PRESETS)}")
        return PRESETS[name]

    @property
    def has_target_loss(self) -> bool:
        """Whether any term of stage 3's loss has a nonzero weight."""
        return any(
            getattr(self, setting.name)
            for setting in fields(self)
            if setting.metadata["stage"] == "adapt" and setting.name.endswith("_weight")
        )

    @property
    def poster_settings(self) -> Settings:
        """The values that the poster's stages read. A field that `Config` lacks is the recipe's."""
        return Settings(**_select_fields(self, Settings))

    def replace_adaptation_settings(self, other: Config) -> Config:
        """Return a copy with the "adapt" fields of `other`. The network sizes stay the source's."""
        names = [setting.name for setting in fields(self) if setting.metadata["stage"] == "adapt"]
        return replace(self, **{name: getattr(other, name) for name in names})

    def validate_adaptation_settings(self) -> None:
        """Raise ValueError if an "adapt" field is changed although stage 3 would not run."""
        if self.has_target_loss and self.target_steps and self.target_rate:
            return
        for setting in fields(self):
            value = getattr(self, setting.name)
            is_changed = setting.metadata["stage"] == "adapt" and value != setting.default
            skips_refinement = setting.name == "target_steps" and value == 0
            if is_changed and not skips_refinement:
                raise ValueError(
                    f"{setting.name}: found {value}, which has no effect: stage 3 needs "
                    "target_steps, target_rate and one of its loss weights above 0"
                )


def _select_fields(record: Config | Settings, record_type: type) -> dict[str, Any]:
    """Return the values of `record` whose names are also fields of the dataclass `record_type`."""
    names = {setting.name for setting in fields(record_type)}
    return {name: value for name, value in asdict(record).items() if name in names}


POSTER_CONFIG = replace(
    Config(**_select_fields(Settings(), Config)),
    # This project's PCA, joint cloning and alignment are switched off.
    features=1024,
    cloning_weight=0.0,
    matching=False,
    # `adapt` does not restart, and a longer stage 3 more often leaves a poor local minimum.
    target_steps=6000,
    target_rate=3e-3,
)
PRESETS = {"default": Config(), "poster": POSTER_CONFIG}
