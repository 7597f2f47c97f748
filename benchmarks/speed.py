"""Time the main calls and commands on one thread. T is the time of 10^12 float32 operations."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import dynaae_np as dynaae
import reference_implementations as reference
from dynaae_np.experiments import digits
from dynaae_np.experiments.shifts import invert
from dynaae_np.poster import networks, stages
from dynaae_np.poster.settings import Settings
from dynaae_np.types import Array, NetworkParameters, TransitionBatch
from harness import result_tables, runner
from harness.measurement import (
    measure_cpu_time,
    measure_matmul_time,
    measure_subprocess,
    time_calibration,
    time_call,
)
from tasks.coupled_pendulums import CoupledPendulums
from tasks.sensors import SensorKind, SensorModel
from tasks.simulation import observe_transitions
from tasks.target_env import TargetEnv

SEED = runner.FIRST_TUNING_SEED
STATE_SIZE = 17
ROW_COUNT = 20_000
MAX_CALIBRATION_STEPS = 15_000
TIMED_STEP_COUNT = 20  # steps of stage 3 in one timing
COMPARED_STEP_COUNT = 3  # over more steps, the implementations' rounding errors diverge
MAX_RELATIVE_DIFFERENCE = 0.03  # between two implementations' parameter updates


class Measurement(NamedTuple):
    """The elapsed time and peak memory of a command, or the CPU time of a call."""

    label: str
    seconds: float
    megabytes: float | None = None


type Measurements = Iterator[Measurement]


def format_label(label: str, translator: dynaae.Translator) -> str:
    """Return `label` with a note if `translator` failed validation, which affects the time."""
    return label if translator.report.aligned else f"{label} (refused)"


def format_number(value: float) -> str:
    """Format two significant digits, without an exponent."""
    return np.format_float_positional(value, 2, fractional=False, trim="-")


def make_logs(kind: SensorKind, source_seed: int, target_seed: int) -> list[dynaae.Transitions]:
    """Return a source and a target, whose physics differ if their seeds do."""
    source = CoupledPendulums(STATE_SIZE, source_seed).collect_states(ROW_COUNT)
    system = CoupledPendulums(STATE_SIZE, target_seed)
    system.collect_states(ROW_COUNT)  # with equal seeds, these are the source's episodes
    is_mixed = kind is SensorKind.MIXED
    sensors = system.observe_mixture if is_mixed else SensorModel(kind, source.observations, 0)
    return [source, observe_transitions(system.collect_states(ROW_COUNT), sensors)]


def time_alignment() -> Measurements:
    """Measure `align`. Each call has its own source, so it includes the fit of that model."""
    for label, logs in {
        f"`align`, {STATE_SIZE} scrambled sensors": make_logs(SensorKind.SCRAMBLED, 1, 1),
        f"`align`, {STATE_SIZE} mixed states": make_logs(SensorKind.MIXED, 0, 0),
        "`align`, another machine's log": make_logs(SensorKind.SCRAMBLED, 3, 4),
    }.items():
        translator, seconds = time_call(partial(runner.align_without_raising, *logs))
        yield Measurement(format_label(label, translator), seconds)


def time_closed_loop() -> Measurements:
    """Measure a calibration that maps the actuators too, and then its controller's step."""
    source = CoupledPendulums(STATE_SIZE, seed=2)
    system = CoupledPendulums(STATE_SIZE, seed=2)
    sensors = SensorModel(SensorKind.SCRAMBLED, system.collect_states(2000).observations, 0)
    target = TargetEnv(system, sensors, convert_action=np.flip)
    translator, cost = time_calibration(
        source, target, system.select_action, MAX_CALIBRATION_STEPS, SEED, map_actions=True
    )
    label = format_label("`calibrate_translator`, outside the simulator", translator)
    yield Measurement(label, cost["seconds"])
    action = np.zeros(system.action_space.shape)
    controller = translator.make_controller(lambda observation: action)
    seconds = measure_cpu_time(partial(controller, target.reset()[0]), 9, 500)
    yield Measurement("A controller's step, without the policy", seconds)


def time_digits() -> Measurements:
    """Measure training on the digits, and adaptation to inverted ones."""
    source_images, target_images, test = runner.split_dataset(*digits.load_mnist(), SEED)
    source = digits.make_world(source_images, test, SEED)
    target = digits.make_world(target_images, test, SEED, invert)
    agent, seconds = time_call(lambda: dynaae.train(source.log, source.demonstrations))
    yield Measurement("`train`, digits", seconds)
    _, seconds = time_call(lambda: runner.adapt_without_raising(agent, target.log))
    yield Measurement("`adapt`, inverted digits", seconds)


def time_commands() -> Measurements:
    """Measure the commands, each in a new process."""
    with tempfile.TemporaryDirectory() as directory:
        source, target, output = (Path(directory, f"{name}.npz") for name in ("old", "new", "map"))
        for log, path in zip(make_logs(SensorKind.SCRAMBLED, 1, 1), (source, target), strict=True):
            log.save(path)
        for command, *arguments in (
            ("align", source, target, "-o", output),
            ("demo", "--out", directory),
        ):
            cost = measure_subprocess("-m", "dynaae_np", command, *arguments)
            yield Measurement(f"`dynaae {command}`", *cost)


def make_step_calls(batch_size: int, width: int) -> dict[str, Callable]:
    """Return calls that run `TIMED_STEP_COUNT` steps of stage 3, one for each implementation.

    Raises:
        AssertionError: If a reference implementation's parameter updates are not the package's.
    """
    sizes = {"target_batch": batch_size, "width": width, "encoder_width": width}
    config = Settings(target_steps=TIMED_STEP_COUNT, **sizes)
    rng = np.random.default_rng(0)
    batch = TransitionBatch(*(rng.standard_normal((4096, n), np.float32) for n in (196, 3, 196)))
    gaussians = rng.random((4096, 2 * config.latent_size), np.float32) - 1
    autoencoder = networks.init_autoencoder(196, config, rng)
    shared = networks.init_shared_networks(3, config, rng)

    def run_package(config: Settings) -> NetworkParameters:
        rng = np.random.default_rng(1)
        return stages.fit_target(autoencoder, shared, batch, gaussians, config, rng)[0]

    def run_reference(trainer: type, config: Settings) -> NetworkParameters:
        rng = np.random.default_rng(1)
        return trainer(autoencoder | shared, batch, gaussians, config, rng).fit()

    def flatten_parameters(parameters: NetworkParameters) -> Array:
        arrays = [array for name in autoencoder for layer in parameters[name] for array in layer]
        return np.concatenate([array.tolist() for array in arrays], axis=None)

    trainers = {"plain autograd": reference.AutogradTrainer}
    if find_spec("torch"):
        trainers["PyTorch"] = reference.TorchTrainer
    short_config = replace(config, target_steps=COMPARED_STEP_COUNT)
    expected = flatten_parameters(run_package(short_config))
    update_norm = np.linalg.norm(expected - flatten_parameters(autoencoder))
    calls = {"package": partial(run_package, config)}
    for name, trainer in trainers.items():
        actual = flatten_parameters(run_reference(trainer, short_config))
        difference = np.linalg.norm(actual - expected) / update_norm
        if difference > MAX_RELATIVE_DIFFERENCE:
            raise AssertionError(f"{name}: updates differ from the package's by {difference:.0%}")
        calls[name] = partial(run_reference, trainer, config)
    return calls


def time_poster_step() -> Measurements:
    """Measure a step of stage 3 at its default size, in the package and in the references."""
    settings = Settings()
    calls = make_step_calls(settings.target_batch, settings.width)
    # Interleave the implementations, so that changes in the machine's load affect them alike.
    rounds = [{name: measure_cpu_time(call) for name, call in calls.items()} for _ in range(5)]
    for name in calls:
        seconds = min(times[name] for times in rounds) / TIMED_STEP_COUNT
        yield Measurement(f"A step of the poster's stage 3, {name}", seconds)


CASES = {
    "alignment": time_alignment,
    "closed-loop": time_closed_loop,
    "digits": time_digits,
    "commands": time_commands,
    "poster-step": time_poster_step,
}


def main() -> None:
    """Print each measurement, and optionally record them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="default: all")
    parser.add_argument("--record", action="store_true", help="replace results/speed.csv")
    options = parser.parse_args()
    rows = []
    with threadpool_limits(1):
        matmul_time = measure_matmul_time()
        print(f"T = {matmul_time:.1f} s")
        for name in options.cases:
            for label, seconds, megabytes in CASES[name]():
                row = {"Call or command": label, "Seconds": format_number(seconds)}
                row["In T"] = format_number(seconds / matmul_time)
                row["Peak MB"] = round(megabytes) if megabytes else ""
                print(*row.values(), sep="\t", flush=True)
                rows.append(row)
    if options.record:
        result_tables.write_results(result_tables.RESULTS_DIRECTORY / "speed.csv", rows)


if __name__ == "__main__":
    runner.run_main(main)
