"""Every benchmark case, under the name SUITE/SUBJECT/TARGET.

The cases of one suite and subject share a source. They run in one process, in which the package
reuses the source's model.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, product
from typing import NamedTuple

from dynaae_np.experiments.shifts import SHIFTS
from harness.result_cache import Row
from suites import RunContext, cameras, control, digits, hardware, legged, plants, robots
from suites.cameras import Views
from suites.robots import Target
from tasks.digit_shifts import EXTRA_SHIFTS
from tasks.legged import ROBOTS as WALKING_ROBOTS
from tasks.legged import Fault
from tasks.robots import LEGGED_ROBOTS, SOURCE_PHYSICS, TRANSITION_COUNT, Physics
from tasks.sensors import SensorKind
from tasks.validation_cases import DIGIT_CASES, PLANT_CASES


class Case(NamedTuple):
    """One target, and the functions that measure it."""

    name: str
    table: str  # the table of docs/results.md that shows it
    run: Callable[[RunContext], Row]
    compute_baselines: Callable[[RunContext], Row] | None = None
    data_file: str = ""  # relative to the data directory
    is_data_optional: bool = False


WALKING_TARGETS = {"unchanged": (), **{fault.value: (fault,) for fault in Fault}}
WALKING_CALIBRATION_TARGETS = {
    "closed loop, unchanged": (),
    "closed loop, all but physics": tuple(fault for fault in Fault if fault is not Fault.PHYSICS),
    "closed loop, all nine": tuple(Fault),
}

MIXED = Target(SensorKind.MIXED, step_count=TRANSITION_COUNT)
ROBOT_TARGETS = {
    "sensors scrambled": Target(),
    "sensors and actuators scrambled": Target(map_actions=True),
    "sensors and actuators scrambled, no known column": Target(
        map_actions=True, has_known_columns=False, expected_codes=("ambiguous",)
    ),
    "sensors mixed, 20,000 steps": MIXED,
    "other units only": Target(SensorKind.UNITS),
    "delay of 1 step": Target(physics=Physics(action_delay=1)),
    "delay of 2 steps": Target(physics=Physics(action_delay=2)),
    "no base velocity": Target(has_base_velocity=False),
    "filtered velocities": Target(physics=Physics(velocity_memory=0.7)),
    "noise of 2%": Target(SensorKind.NOISY_SCRAMBLED),
}
# A heavier body moves as if its motors were weaker.
FORCE_CODES = ("dynamics_mismatch", "action_mismatch")
PHYSICS_TARGETS = {
    f"{parameter} × {factor}": Target(physics=Physics(**{parameter: factor}), expected_codes=codes)
    for parameter, factors, codes in (
        ("mass", (0.7, 1.2, 1.5), FORCE_CODES),
        ("gear", (0.7, 1.5), FORCE_CODES),
        ("damping", (0.7, 1.5), ("dynamics_mismatch",)),
    )
    for factor in factors
}
RATE_CODES = ("time_step_mismatch",)
TIMING_TARGETS = {
    "shifted rows": Target(row_shift=1, expected_codes=("action_delay",)),
    "control rate × 0.5": Target(physics=Physics(time_step=2.0), expected_codes=RATE_CODES),
    "control rate × 2": Target(physics=Physics(time_step=0.5), expected_codes=RATE_CODES),
}
HEAVIER = Target(physics=Physics(mass=1.2), expected_codes=(*FORCE_CODES, "behavior_mismatch"))
CALIBRATION_TARGETS = {
    "sensors scrambled": Target(),
    "sensors mixed": Target(SensorKind.MIXED),
    "actuators scrambled, gear × 0.7": Target(physics=Physics(gear=0.7), map_actions=True),
    "actuators scrambled, gear × 1.5": Target(physics=Physics(gear=1.5), map_actions=True),
    "mass × 1.2": HEAVIER,
    "mass × 1.2, only a noisy policy log": HEAVIER._replace(has_noiseless_log=False),
}

# Hopper's linear policy is omitted: sensor errors of 1.5% scale its return by 0.6 to 1.7.
LINEAR_POLICY_ROBOTS = ("Swimmer", "HalfCheetah", "Walker2d", "Ant")
POLICY_LOG = MIXED._replace(behavior="policy")
LINEAR_POLICY_TARGETS = {
    "policy's log, mixed": POLICY_LOG,
    "policy's log, mixed, with extras": POLICY_LOG._replace(sensors=SensorKind.EXTRAS),
    "policy's log, mixed, 2% noise": POLICY_LOG._replace(sensors=SensorKind.NOISY),
    "random log, scrambled": MIXED._replace(sensors=SensorKind.SCRAMBLED),
    "random log, mixed": MIXED,
    "policy's log, saturating": POLICY_LOG._replace(sensors=SensorKind.SATURATING),
    "policy's log of 2,000 steps, mixed": POLICY_LOG._replace(step_count=2000),
    "policy's log, mixed, random source only": POLICY_LOG._replace(source_behaviors=("random",)),
}
# The targets that do not apply to the default robots of their suite.
ROBOT_OVERRIDES = {
    ("robots", "sensors scrambled"): (*LEGGED_ROBOTS, "Reacher"),
    ("robots", "sensors and actuators scrambled, no known column"): ("Ant",),
    ("calibration", "mass × 1.2, only a noisy policy log"): ("Hopper",),
    ("linear", "policy's log, saturating"): ("Swimmer", "HalfCheetah"),
}

PENDULUM_VIEWS = {
    "state to a drawn camera": Views("state", "moved"),
    "state to Gymnasium's frames": Views("state", "gymnasium"),
    "one drawn camera to another": Views("front", "moved"),
    "colors and background": Views("front", "moved, in color"),
    "the same camera, frame differences": Views("front", "front", True),
    "a moved camera, frame differences": Views("front", "moved the other way", True),
}
# The policies of these environments leave the states of a random log.
CAMERA_ENVIRONMENTS = {
    "Acrobot": ("Acrobot-v1", Views("state", "acrobot")),
    "MountainCar": ("MountainCar-v0", Views("state", "mountain car")),
    "CartPole": ("CartPole-v1", Views("state", "cartpole")),
}
BEHAVIOR_PAIRS = [("random", "random"), ("random", "controller"), ("controller", "random")]

HARDWARE_FILES = {"arm": "hardware/schunk_arm.npz", "car": "hardware/f1tenth_car.npz"}
# The machine, the target, the split of the episodes, and whether the actuators are scrambled.
HARDWARE_TARGETS = [
    ("arm", "sensors scrambled", "random", False),
    ("arm", "sensors and actuators scrambled", "random", True),
    # Neighboring episodes are similar motions, so these halves cover the same states.
    ("arm", "sensors scrambled, alternate episodes", "alternate", False),
    # The arm's first 50 episodes cover other ranges than its last 50.
    ("arm", "sensors scrambled, split in time", "first", False),
    ("car", "sensors scrambled", "random", False),
    ("car", "sensors and actuators scrambled", "random", True),
]


def list_walking_cases() -> Iterator[Case]:
    """Yield the cases of the quadruped and the humanoid."""
    for table, targets, run in (
        ("legged", WALKING_TARGETS, legged.run_alignment),
        ("closed_loop_legged", WALKING_CALIBRATION_TARGETS, legged.run_calibration),
    ):
        for (name, faults), robot in product(targets.items(), WALKING_ROBOTS):
            run_case = partial(run, robot, faults)
            yield Case(f"legged/{robot}/{name}", table, run_case, data_file=f"legged/{robot}.npz")


def list_robot_cases(suite: str, table: str, targets: dict[str, Target]) -> Iterator[Case]:
    """Yield the cases of `targets` in the `suite` "robots", "calibration" or "linear"."""
    is_linear = suite == "linear"
    run = robots.run_calibration if suite == "calibration" else robots.run_alignment
    default_robots = LINEAR_POLICY_ROBOTS if is_linear else LEGGED_ROBOTS
    for name, target in targets.items():
        for robot in ROBOT_OVERRIDES.get((suite, name), default_robots):
            policy_file = f"policies/{robot}.npz" if is_linear else f"mlp_policies/{robot}.npz"
            arguments = policy_file, robot, target
            baselines = None
            if is_linear:
                baselines = partial(robots.compute_linear_baselines, *arguments)
            elif target.physics != SOURCE_PHYSICS and table != "robots":
                baselines = partial(robots.compute_true_map_baseline, *arguments)
            yield Case(
                f"{suite}/{robot}/{name}",
                table,
                partial(run, *arguments),
                baselines,
                policy_file,
                is_data_optional=suite == "robots",
            )


def list_camera_cases() -> Iterator[Case]:
    """Yield the cases whose target is a camera."""
    targets = {f"Pendulum/{name}": ("Pendulum-v1", views) for name, views in PENDULUM_VIEWS.items()}
    for subject, arguments in CAMERA_ENVIRONMENTS.items():
        targets[f"{subject}/state to a camera"] = arguments
        run = partial(cameras.run_calibration, *arguments)
        yield Case(f"calibration/{subject}/camera", "closed_loop_control", run)
    for name, arguments in targets.items():
        baselines = partial(cameras.compute_baselines, *arguments)
        run = partial(cameras.run_alignment, *arguments)
        yield Case(f"cameras/{name}", "cameras", run, baselines)


def list_control_cases() -> Iterator[Case]:
    """Yield the cases of the classic control problems behind mixed sensors."""
    run = partial(control.run_calibration, "CartPole-v1")
    yield Case("calibration/CartPole/saturating sensors", "closed_loop_control", run)
    for subject, (source, target), sensors in product(
        ("CartPole", "Pendulum"), BEHAVIOR_PAIRS, ("linear", "saturating")
    ):
        is_saturating = sensors == "saturating"
        run = partial(control.run_adaptation, f"{subject}-v1", source, target, is_saturating)
        yield Case(f"control/{subject}/{source} to {target}, {sensors}", "control", run)


def list_hardware_cases() -> Iterator[Case]:
    """Yield the cases of the real recordings."""
    for machine, name, split, map_actions in HARDWARE_TARGETS:
        data_file = HARDWARE_FILES[machine]
        run = partial(hardware.run_alignment, data_file, split, map_actions)
        yield Case(f"hardware/{machine}/{name}", "hardware", run, data_file=data_file)


def list_shift_cases() -> Iterator[Case]:
    """Yield the cases of the shifted digits and of the external dataset."""
    targets = [
        (name, partial(digits.make_shifted_target, shift), "")
        for name, shift in (SHIFTS | EXTRA_SHIFTS).items()
    ]
    targets.append(("external dataset", digits.load_external_target, digits.EXTERNAL_FILE))
    for name, make_target, data_file in targets:
        run = partial(digits.run_adaptation, make_target)
        baselines = partial(digits.compute_baselines, make_target)
        yield Case(f"shifts/digits/{name}", "shifts", run, baselines, data_file)


def list_validation_cases() -> Iterator[Case]:
    """Yield the cases of difficult and of broken logs."""
    for name, digit_case in DIGIT_CASES.items():
        run = partial(digits.run_adaptation, partial(digits.make_validation_target, digit_case))
        yield Case(f"validation/digits/{name}", "validation", run)
    for name, plant_case in PLANT_CASES.items():
        run = partial(plants.run_alignment, plant_case)
        yield Case(f"validation/plants/{name}", "validation", run)


CASES = {
    case.name: case
    for case in chain(
        list_walking_cases(),
        list_robot_cases("robots", "robots", ROBOT_TARGETS),
        list_robot_cases("robots", "physics", PHYSICS_TARGETS | TIMING_TARGETS),
        list_robot_cases("linear", "linear", LINEAR_POLICY_TARGETS),
        list_robot_cases("calibration", "closed_loop_robots", CALIBRATION_TARGETS),
        list_camera_cases(),
        list_control_cases(),
        list_hardware_cases(),
        list_shift_cases(),
        list_validation_cases(),
    )
}

# One case for each kind of target, on its cheapest subject.
REGRESSION_CASES = (
    "legged/go1/unchanged",
    "legged/go1/joint_order",
    "legged/go1/imu",
    "legged/go1/no_velocity",
    "legged/go1/delay",
    "legged/go1/physics",
    "legged/go1/closed loop, all but physics",
    "legged/berkeley_humanoid/units",
    "robots/Hopper/sensors scrambled",
    "robots/Hopper/sensors and actuators scrambled",
    "robots/Hopper/delay of 2 steps",
    "robots/Hopper/filtered velocities",
    "robots/Hopper/noise of 2%",
    "robots/Hopper/mass × 1.2",
    "robots/Hopper/gear × 1.5",
    "robots/Hopper/shifted rows",
    "robots/Hopper/control rate × 2",
    "robots/HalfCheetah/sensors mixed, 20,000 steps",
    "robots/HalfCheetah/no base velocity",
    "linear/Swimmer/policy's log, mixed, with extras",
    "linear/Swimmer/random log, mixed",
    "linear/Swimmer/policy's log, saturating",
    "calibration/Hopper/sensors mixed",
    "calibration/Hopper/actuators scrambled, gear × 1.5",
    "calibration/Hopper/mass × 1.2",
    "calibration/MountainCar/camera",
    "calibration/CartPole/saturating sensors",
    "cameras/Pendulum/state to a drawn camera",
    "cameras/Pendulum/one drawn camera to another",
    "control/CartPole/random to random, saturating",
    "control/CartPole/random to controller, linear",
    "control/CartPole/controller to random, linear",
    "hardware/arm/sensors and actuators scrambled",
    "hardware/car/sensors scrambled",
    "shifts/digits/invert",
    "shifts/digits/flicker",
    "shifts/digits/edges",
    "shifts/digits/external dataset",
    "validation/digits/1,000 steps",
    "validation/digits/broken: shuffled actions",
    "validation/plants/stacked frames",
    "validation/plants/broken: a fixed goal, a random log",
    "validation/plants/broken: a delayed sensor",
)
