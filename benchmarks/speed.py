"""Time every public call and command on one thread. T is the time of 10^12 float32 operations."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

import dynaae_np as dynaae
import reference_implementations as reference
from dynaae_np import figures, gym
from dynaae_np.experiments import digits
from dynaae_np.experiments.shifts import edges, invert
from dynaae_np.poster import networks, stages
from dynaae_np.poster.settings import Settings
from dynaae_np.types import Array, NetworkParameters, TransitionBatch
from harness import runner
from harness.measurement import (
    measure_cpu_time,
    measure_matmul_time,
    measure_peak_memory,
    measure_subprocess,
    time_calibration,
    time_call,
)
from harness.result_tables import format_markdown_table
from tasks import cameras
from tasks.coupled_pendulums import EPISODE_LENGTH, CoupledPendulums
from tasks.rendering import StateHistory
from tasks.sensors import SensorKind, SensorModel
from tasks.simulation import observe_transitions
from tasks.target_env import TargetEnv

TIMED_STEP_COUNT = 20  # steps of stage 3 in one timing
COMPARED_STEP_COUNT = 3  # over more steps, the implementations' rounding errors diverge
MAX_RELATIVE_DIFFERENCE = 0.03  # between two implementations' parameter updates
DIGITS_PER_DOMAIN = 30_000


class Measurement(NamedTuple):
    """The elapsed time and peak memory of a command, or the CPU time of a call."""

    label: str
    seconds: float
    megabytes: float | None = None


type Measurements = Iterator[Measurement]


def measure_call(
    label: str, call: Callable[[], Any], repeat_count: int = 2, call_count: int = 1
) -> Measurement:
    """Measure a call's CPU time, as `measure_cpu_time` does."""
    return Measurement(label, measure_cpu_time(call, repeat_count, call_count))


def measure_command(label: str, *arguments: Any) -> Measurement:
    """Measure `dynaae *arguments` in a new process."""
    return Measurement(label, *measure_subprocess("-m", "dynaae_np", *arguments))


def time_figure(directory: Path, plot: Callable, *arguments: Any) -> Measurement:
    """Measure the time to draw and save the figure `plot(*arguments)`."""
    path = directory / "figure.png"
    label = f"`figures.{plot.__name__}`"
    return measure_call(label, lambda: plot(*arguments).savefig(path, dpi=figures.DPI))


def format_outcome(translator: dynaae.Translator) -> str:
    """Return whether `translator` passed validation, which can affect the time taken."""
    return "aligned" if translator.report.aligned else "rejected"


def make_digit_datasets(
    row_count: int = DIGITS_PER_DOMAIN, shift: Callable = invert
) -> tuple[digits.DomainDataset, digits.DomainDataset]:
    """Return a source and a target. Beyond `DIGITS_PER_DOMAIN` rows, images repeat."""
    train, test = digits.load_mnist()
    rows = np.arange(row_count) % DIGITS_PER_DOMAIN
    source_images, target_images = (half.select_rows(rows) for half in digits.halves(train, 0))
    source = digits.make_world(source_images, test, 0)
    return source, digits.make_world(target_images, test, 0, shift)


def make_robot_datasets(
    kind: SensorKind, state_size: int, row_count: int
) -> tuple[dynaae.Transitions, dynaae.Transitions]:
    """Return a source and a target. No two argument lists share a source, whose model is cached."""
    is_mixed = kind is SensorKind.MIXED
    system = CoupledPendulums(state_size, seed=0 if is_mixed else 1)
    source = system.collect_states(row_count)
    sensors = system.observe_mixture if is_mixed else SensorModel(kind, source.observations, 0)
    return source, observe_transitions(system.collect_states(row_count), sensors)


def time_digit_commands(directory: Path) -> Measurements:
    """Measure the start-up, the demos, and the commands for agents."""
    yield Measurement("`import dynaae_np`", *measure_subprocess("-c", "import dynaae_np"))
    yield measure_command("`dynaae --help`", "--help")
    demo = "demo", "--out", directory
    yield measure_command("`dynaae demo`", *demo)
    yield measure_command("`dynaae demo --preset poster`", *demo, "--preset", "poster")

    names = "source", "target", "demonstrations", "agent", "adapted"
    source, target, demonstrations, agent, adapted = (directory / f"{name}.npz" for name in names)
    source_dataset, target_dataset = make_digit_datasets()
    source_dataset.log.save(source)
    target_dataset.log.save(target)
    observations, actions = source_dataset.demonstrations
    np.savez(demonstrations, observations=observations, actions=actions)
    yield measure_command(
        "`dynaae train`", "train", source, "--demonstrations", demonstrations, "-o", agent
    )
    yield measure_command("`dynaae adapt`", "adapt", agent, target, "-o", adapted)
    yield measure_command("`dynaae evaluate`", "evaluate", agent, demonstrations)


def time_translator_commands(directory: Path) -> Measurements:
    """Measure the commands for translators, on 20,000 rows."""
    source, target = directory / "source.npz", directory / "target.npz"
    for kind, state_size in (
        (SensorKind.SCRAMBLED, 17),
        (SensorKind.SCRAMBLED, 60),
        (SensorKind.MIXED, 17),
    ):
        source_log, target_log = make_robot_datasets(kind, state_size, 20_000)
        source_log.save(source)
        target_log.save(target)
        label = f"{state_size} states, {kind}"
        translator = directory / f"{kind}-{state_size}.npz"
        measurement = measure_command(
            f"`dynaae align`, {label}", "align", source, target, "-o", translator
        )
        if not translator.exists():
            yield measurement._replace(label=f"{measurement.label} (rejected)")
            continue
        yield measurement
        yield measure_command(f"`dynaae validate`, {label}", "validate", translator, source, target)
        if find_spec("onnx"):
            model = directory / "translator.onnx"
            yield measure_command(f"`dynaae export`, {label}", "export", translator, "-o", model)


def time_camera_command(directory: Path) -> Measurements:
    """Measure the slowest and largest alignment of the camera benchmark."""
    paths = [directory / "source.npz", directory / "target.npz"]
    for seed, view in enumerate(["front", "moved, in color"]):
        histories = gym.collect(StateHistory("Pendulum-v1"), cameras.TRANSITION_COUNT, seed=seed)
        cameras.render_transitions(histories, view).save(paths[seed])
    output = directory / "translator.npz"
    yield measure_command("`dynaae align`, camera to camera", "align", *paths, "-o", output)


def time_agent_calls(directory: Path) -> Measurements:
    """Measure training, adaptation, an agent's methods and its figures, on the digits."""
    source, target = make_digit_datasets()
    agent, seconds = time_call(lambda: dynaae.train(source.log, source.demonstrations))
    yield Measurement("`train`", seconds)
    adapted, seconds = time_call(lambda: runner.adapt_without_raising(agent, target.log))
    yield Measurement("`adapt`, inverted", seconds)
    _, edge_target = make_digit_datasets(shift=edges)
    adapt_to_edges = partial(runner.adapt_without_raising, agent, edge_target.log)
    yield measure_call("`adapt`, edges", adapt_to_edges, repeat_count=1)

    batch = np.tile(target.test_observations, (10, 1, 1))
    latents = adapted.encode(batch)
    actions = np.ones(len(batch), int)
    path = directory / "agent.npz"
    yield measure_call("`act`, one observation", partial(adapted.act, batch[0]), 9, 500)
    yield measure_call("`act`, 100,000", lambda: adapted.act(batch))
    yield measure_call("`encode`, 100,000", lambda: adapted.encode(batch))
    yield measure_call("`decode`, 100,000", lambda: adapted.decode(latents))
    yield measure_call("`predict_next`, 100,000", lambda: adapted.predict_next(batch, actions))
    yield measure_call("`Agent.save`", lambda: adapted.save(path))
    yield measure_call("`Agent.load`", lambda: dynaae.Agent.load(path))
    yield time_figure(directory, figures.reconstructions, adapted, target.log)
    yield time_figure(directory, figures.translations, adapted.translate, target.log)
    yield time_figure(directory, figures.latents, adapted, target.log)
    yield time_figure(directory, figures.curves, adapted)


def time_alignment_calls(directory: Path) -> Measurements:
    """Measure `align` with the fit of the source's model, and then `validate` with that model."""
    for kind, state_size, row_count in (
        (SensorKind.SCRAMBLED, 17, 2000),
        (SensorKind.SCRAMBLED, 17, 20_000),
        (SensorKind.SCRAMBLED, 60, 20_000),
        (SensorKind.MIXED, 17, 2000),
        (SensorKind.MIXED, 17, 20_000),
        (SensorKind.MIXED, 17, 200_000),
    ):
        source, target = make_robot_datasets(kind, state_size, row_count)
        label = f"{row_count:,} rows of {state_size} states, {kind}"
        translator, seconds = time_call(partial(runner.align_without_raising, source, target))
        yield Measurement(f"`align`, {label} ({format_outcome(translator)})", seconds)
        yield measure_call(f"`validate`, {label}", partial(translator.validate, source, target), 1)
    yield from time_translator_calls(directory, translator, target.observations)


def time_translator_calls(
    directory: Path, translator: dynaae.Translator, observations: Array
) -> Measurements:
    """Measure a translator's methods and its figure."""
    path = directory / "translator.npz"
    yield measure_call(
        "`translator`, one observation", partial(translator, observations[0]), 9, 500
    )
    yield measure_call(f"`translator`, {len(observations):,}", lambda: translator(observations))
    yield measure_call("`Translator.save`", lambda: translator.save(path))
    yield measure_call("`Translator.load`", lambda: dynaae.Translator.load(path))
    yield measure_call("`get_affine_map`", translator.get_affine_map)
    if find_spec("onnx"):
        yield measure_call(
            "`export_onnx`", lambda: translator.export_onnx(directory / "model.onnx")
        )
    yield time_figure(directory, figures.sensors, translator.report)


def time_calibration_calls(directory: Path) -> Measurements:
    """Measure the closed loop outside the simulator, with the actuators mapped too."""
    for state_size, max_steps in ((5, 3000), (17, 15_000)):
        source = CoupledPendulums(state_size, seed=2)
        system = CoupledPendulums(state_size, seed=2)
        sensors = SensorModel(SensorKind.SCRAMBLED, system.collect_states(2000).observations, 0)
        target = TargetEnv(system, sensors, convert_action=np.flip)
        translator, cost = time_calibration(
            source, target, system.select_action, max_steps=max_steps, map_actions=True
        )
        label = f"{state_size} states, {cost['step_count']:,} steps ({format_outcome(translator)})"
        yield Measurement(f"`gym.calibrate_translator`, {label}", cost["seconds"])
    action = np.zeros(system.action_space.shape)
    controller = translator.make_controller(lambda observation: action)
    step_controller = partial(controller, target.reset()[0])
    yield measure_call("a controller's step, without the policy", step_controller, 9, 500)


def write_log_files(directory: Path, arrays: dict[str, Array]) -> list[Path]:
    """Write a log's `arrays` in each format whose library is installed, and return the paths."""
    sensor_names = [f"x{i}" for i in range(arrays["observations"].shape[1])]
    action_names = [f"action{i}" for i in range(arrays["actions"].shape[1])]
    header = sensor_names + action_names + [f"next_{name}" for name in sensor_names]
    table = np.hstack(list(arrays.values()))
    paths = [directory / "log.csv"]
    np.savetxt(paths[-1], table, "%.7g", ",", header=",".join(header), comments="")
    if find_spec("h5py"):
        import h5py

        paths.append(directory / "log.h5")
        with h5py.File(paths[-1], "w") as file:
            file.update(arrays)
    if find_spec("pyarrow"):
        import pyarrow.parquet

        paths.append(directory / "log.parquet")
        pyarrow.parquet.write_table(pyarrow.table(list(table.T), header), paths[-1])
    return paths


def make_replay_buffer(system: CoupledPendulums, arrays: dict[str, Array]) -> SimpleNamespace:
    """Return a log's `arrays` with the attributes of a Stable-Baselines3 replay buffer."""
    return SimpleNamespace(
        **{key: array[:, None] for key, array in arrays.items()},
        pos=0,
        full=True,
        optimize_memory_usage=False,
        dones=np.zeros((len(arrays["actions"]), 1)),
        observation_space=system.observation_space,
        action_space=system.action_space,
    )


def time_log_calls(directory: Path) -> Measurements:
    """Measure the ways to make, save and load a log, on a short one and on a long one."""
    system = CoupledPendulums(17)
    for row_count in (2000, 200_000):
        log = system.collect_states(row_count)
        keys = "observations", "actions", "next_observations"
        arrays = {key: getattr(log, key) for key in keys}
        parts = [np.split(array, row_count // EPISODE_LENGTH) for array in arrays.values()]
        episodes = [
            (np.vstack([observations, next_observations[-1:]]), actions)
            for observations, actions, next_observations in zip(*parts, strict=True)
        ]
        buffer = make_replay_buffer(system, arrays)
        calls = {
            "`Transitions`": partial(dynaae.Transitions, **arrays),
            "`Transitions.from_episodes`": partial(dynaae.Transitions.from_episodes, episodes),
            "`Transitions.from_buffer`": partial(dynaae.Transitions.from_buffer, buffer),
            "`Transitions.save`": partial(log.save, directory / "log.npz"),
        }
        for path in [directory / "log.npz", *write_log_files(directory, arrays)]:
            calls[f"`Transitions.load`, {path.suffix}"] = partial(dynaae.Transitions.load, path)
        for label, call in calls.items():
            yield measure_call(f"{label}, {row_count:,} rows", call)


def time_gym_calls(directory: Path) -> Measurements:
    """Measure logging and evaluation on Pendulum."""
    env_id = "Pendulum-v1"
    log, seconds = time_call(lambda: gym.collect(env_id, 20_000))
    yield Measurement("`gym.collect`, 20,000 steps", seconds)
    translator = runner.align_without_raising(log, gym.collect(env_id, 2000, seed=1))
    env = gym.Translated(gymnasium.make(env_id), translator)
    yield measure_call("the same through `gym.Translated`", lambda: gym.collect(env, 20_000), 1)
    yield measure_call("`gym.mean_return`, 20 episodes", lambda: gym.mean_return(env_id), 1)


def format_measurement_table(measure: Callable[[Path], Measurements], matmul_time: float) -> str:
    """Run `measure` in a temporary directory, and format its measurements."""
    lines = []
    with tempfile.TemporaryDirectory() as directory:
        for label, seconds, megabytes in measure(Path(directory)):
            memory = "" if megabytes is None else f"{megabytes:.0f}"
            lines.append([label, f"{seconds:.3g}", f"{seconds / matmul_time:.2g}", memory])
    return format_markdown_table(["Call or command", "Seconds", "In T", "Peak MB"], lines)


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

    all_networks = autoencoder | shared | networks.init_discriminator(config, rng)
    multiply_matrices = reference.make_matmul_baseline(all_networks, config, rng)
    calls["matrix products"] = lambda: [multiply_matrices() for _ in range(TIMED_STEP_COUNT)]
    return calls


def format_step_table(matmul_time: float) -> str:
    """Compare a step of stage 3 with its matrix products alone, and with two references."""
    baselines = "matrix products", "plain autograd", "PyTorch"
    lines = []
    for batch_size, width in ((64, 128), (256, 128), (64, 512), (256, 512)):
        calls = make_step_calls(batch_size, width)
        # Interleave the implementations, so that changes in the machine's load affect them alike.
        rounds = [{name: measure_cpu_time(call) for name, call in calls.items()} for _ in range(5)]
        seconds = {name: min(times[name] for times in rounds) for name in calls}
        ratios = [
            f"{seconds['package'] / seconds[name]:.2f}" if name in seconds else "not installed"
            for name in baselines
        ]
        step_milliseconds = 1000 * seconds["package"] / TIMED_STEP_COUNT
        lines.append([batch_size, width, f"{step_milliseconds:.2f}", *ratios])
    header = ["Batch", "Width", "Step, ms", *(f"÷ {name}" for name in baselines)]
    return format_markdown_table(header, lines)


def upsample_to_rgb(images: Array) -> Array:
    """Convert images (n, 14, 14) in [0, 1] to bytes of shape (n, 64, 64, 3)."""
    indices = np.arange(64) * 14 // 64
    gray = (255 * images).astype(np.uint8).take(indices, axis=1).take(indices, axis=2)
    return np.stack([gray, gray // 2, 255 - gray], axis=-1)


def format_scale_table(matmul_time: float) -> str:
    """Format the time and the added memory of longer logs, and of larger observations."""
    short_config = dynaae.Config(source_steps=200)  # more steps take no more memory
    lines = []
    for row_count, observe in (
        (3000, np.asarray),
        (300_000, np.asarray),
        (10_000, upsample_to_rgb),
    ):
        source, target = make_digit_datasets(row_count)
        source_log, target_log = (
            dynaae.Transitions(
                observe(log.observations), log.actions, observe(log.next_observations)
            )
            for log in (source.log, target.log)
        )
        _, expert_actions = source.demonstrations
        train = partial(dynaae.train, source_log, (source_log.observations, expert_actions))
        agent, training_seconds = time_call(train)
        adapt = partial(runner.adapt_without_raising, agent, target_log)
        adapted, adaptation_seconds = time_call(adapt)
        reward = np.mean(adapted.act(observe(target.test_observations)) == target.test_actions)
        lines.append(
            [
                f"{row_count:,}",
                "×".join(map(str, source_log.observations.shape[1:])),
                f"{training_seconds / matmul_time:.2f}",
                f"{measure_peak_memory(partial(train, config=short_config)):.0f}",
                f"{adaptation_seconds / matmul_time:.2f}",
                f"{measure_peak_memory(adapt):.0f}",
                f"{reward:.3f}",
            ]
        )
    header = ["Transitions", "Shape", "`train`, T", "MB", "`adapt`, T", "MB", "Reward"]
    return format_markdown_table(header, lines)


TABLES = {
    "digit-commands": partial(format_measurement_table, time_digit_commands),
    "translator-commands": partial(format_measurement_table, time_translator_commands),
    "camera-command": partial(format_measurement_table, time_camera_command),
    "agent": partial(format_measurement_table, time_agent_calls),
    "alignment": partial(format_measurement_table, time_alignment_calls),
    "calibration": partial(format_measurement_table, time_calibration_calls),
    "logs": partial(format_measurement_table, time_log_calls),
    "gym": partial(format_measurement_table, time_gym_calls),
    "step": format_step_table,
    "scale": format_scale_table,
}


def main() -> None:
    """Print the selected tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=TABLES, default=TABLES, help="default: all")
    options = parser.parse_args()
    with threadpool_limits(1):
        matmul_time = measure_matmul_time()
        print(f"T = {matmul_time:.2f} s ({1000 / matmul_time:.0f} GFLOP/s)")
        for name in options.cases:
            print(f"\n{name}\n{TABLES[name](matmul_time)}", flush=True)


if __name__ == "__main__":
    runner.run_main(main)
