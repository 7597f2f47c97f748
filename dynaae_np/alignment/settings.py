"""The values of the alignment that a user might change, each with its reason.

Pass only what differs from the defaults:

    settings = AlignmentSettings(mlp=MLPSettings(restart_count=10))
    translator = dynaae.align(source, target, settings=settings)

Every other tuned value is a constant in the module that uses it.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class SamplingSettings:
    """How many rows of a long log are used (`sampling.py`)."""

    max_rows: int = 30_000  # of each dataset; more gain less than the dynamics model's own error
    max_revalidation_rows: int = 5000  # `Translator.validate` needs only to notice a change


@dataclass(frozen=True)
class TrainingSettings:
    """Adam training of all the alignment's networks (`networks.py`)."""

    hidden_size: int = 96  # in equal time, narrow and deep fits contacts better than wide
    batch_size: int = 256  # with fewer rows, the interpreter's overhead dominates
    learning_rate: float = 0.016  # lower rates underfit, and stop in shallow local minima
    steps_per_sqrt_row: float = 14  # a short dataset is overfitted sooner


@dataclass(frozen=True)
class MLPSettings:
    """An MLP as the map, for image targets (`maps/mlp.py`)."""

    restart_count: int = 5  # about two restarts in three reach the correct basin of attraction


@dataclass(frozen=True)
class RefinementSettings:
    """Fine-tuning an agent's encoder on matched latents (`refinement.py`)."""

    step_fraction: float = 1.4  # of a full training; the pairs improve slowly


@dataclass(frozen=True)
class FrameSettings:
    """The map between two cameras (`frames/`)."""

    max_rows: int = 20_000  # of each log; the search for the final pairs is quadratic in this
    rank: int = 256  # principal components of a frame stack; 96 blur the edges that move


@dataclass(frozen=True)
class CalibrationSettings:
    """The closed loop of `gym.calibrate_translator` (`gym/calibration.py`)."""

    exploration_fraction: float = 1 / 3  # of the steps; the first map must find the assignment
    max_rounds: int = 6  # the map settles within two or three, and the others measure it
    settled_change: float = 0.02  # in standard deviations; a round leaves about what it changes
    sufficient_return: float = 0.92  # once the interval is above this, no further step is taken
    source_steps: int = 20_000  # of each behavior, if the source is an environment
    action_noise: float = 0.2  # separates the actions' effect from the state, and a gait survives


@dataclass(frozen=True)
class Thresholds:
    """The limits within which a map is reported as aligned (`validation/checks.py`)."""

    min_validation_rows: int = 40  # fewer rows pass or fail by chance
    max_time_step_factor: float = 1.5  # other masses and motors change the estimate by less
    max_residual_ratio: float = 3  # correct maps give about 1, and up to twice that from pixels
    max_stretch_ratio: float = 3  # a robot that lies on its back for a stretch stays below this
    max_jump_size: float = 0.6  # of a sensor's range; an impact moves a velocity by less
    max_clock_speed_error: float = 0.1  # a gait tolerates less
    max_estimator_error: float = 0.3  # its errors change in every step, so they average out
    min_return: float = 0.83  # midway between a policy that has failed and one that has not
    min_return_bound: float = 0.7  # of the interval; a policy that may keep less has failed
    min_actuator_difference: float = 0.1  # in standard deviations; another mass gives less
    max_discrepancy: float = 0.05  # in nats; equal physics stay below this
    max_known_column_error: float = 0.25  # in standard deviations; a wrong column gives about 1
    min_matching_score: float = 0.3  # other handwriting scores above this, other content below
    max_policy_error: float = 0.18  # most policies tolerate less, if it is mostly noise
    max_policy_bias: float = 0.1  # it does not average out over steps, and a walker falls beyond it
    max_policy_disagreement: float = 0.25  # between an agent and its map; a wrong basin exceeds it
    max_tail_growth: float = 0.1  # a bounded distribution stays below this
    max_frame_error_ratio: float = 2  # correct maps stay below 1.4; a half-pixel shift is 2.4
    max_difference_gain_error: float = 0.15  # a policy would misread a speed by this fraction
    max_implied_action_bias: float = 0.3  # a camera that is rolled by 0.1 radians over a pendulum
    max_implied_action_noise: float = 0.8  # a mirrored camera's bias of 2 must stand out
    max_behavior_divergence: float = 0.08  # in nats a dimension; a falling policy exceeds it
    max_initial_state_offset: float = 0.5  # in standard deviations; far above a good map's error
    max_termination_ratio: float = 1.5  # after allowing for chance; a falling policy exceeds it


@dataclass(frozen=True)
class AlignmentSettings:
    """All settings of `align`, and of the alignment within `adapt`."""

    sampling: SamplingSettings = SamplingSettings()
    training: TrainingSettings = TrainingSettings()
    mlp: MLPSettings = MLPSettings()
    refinement: RefinementSettings = RefinementSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    frames: FrameSettings = FrameSettings()
    thresholds: Thresholds = Thresholds()
