"""The `demo` command: the digit task, by the alignment or by the poster's method."""

import json
from argparse import Namespace
from time import perf_counter

import dynaae_np as dynaae
from dynaae_np.cli.commands import ExitCode, build_config
from dynaae_np.cli.output_paths import METRICS_FILE, validate_figure_outputs, validate_output
from dynaae_np.config import Config
from dynaae_np.experiments import digits, shifts
from dynaae_np.files import open_atomically
from dynaae_np.poster.stages import NEAR_CHANCE_LOSS
from dynaae_np.training import adapt_from_scratch

MAX_RESTART_COUNT = 4  # few, because the `poster` preset has a long stage 3


def run_demo(options: Namespace) -> ExitCode:
    """Train on digits, adapt to shifted digits, and write the metrics and the figures."""
    from dynaae_np import figures

    config = build_config(options, Config())
    config.validate_adaptation_settings()
    output_directory = options.out
    output_directory.mkdir(parents=True, exist_ok=True)
    validate_output(output_directory / "metrics.json", METRICS_FILE)
    validate_figure_outputs(f"{output_directory}/")

    seed = options.seed
    train_split, test_split = digits.load_mnist()
    source_split, target_split = digits.halves(train_split, seed)
    source = digits.make_world(source_split, test_split, seed)
    target = digits.make_world(target_split, test_split, seed, shifts.SHIFTS[options.shift])
    method = describe_method(config)
    print(f"Method: {method}", flush=True)

    train_start = perf_counter()
    agent = dynaae.train(source.log, source.demonstrations, seed=seed, config=config)
    adapt_start = perf_counter()
    adapted_agent, is_aligned = adapt_to_target(agent, target.log, seed)
    adapt_end = perf_counter()

    report = adapted_agent.report
    metrics = {
        "method": method,
        "shift": options.shift,
        "seed": seed,
        "score": report.score,
        "aligned": is_aligned,
        "source_reward": source.reward(agent),
        "unadapted_reward": target.reward(agent),
        "adapted_reward": target.reward(adapted_agent),
        "constant_reward": target.constant_reward,
        "train_seconds": adapt_start - train_start,
        "adapt_seconds": adapt_end - adapt_start,
    }
    print(f"Reward on the test digits   ({options.shift}, seed {seed})")
    print(f"  source                    {metrics['source_reward']:.3f}")
    print(f"  target, before adaptation {metrics['unadapted_reward']:.3f}")
    print(f"  target, after adaptation  {metrics['adapted_reward']:.3f}")
    print(f"  constant action           {metrics['constant_reward']:.3f}")
    print(report)
    with open_atomically(output_directory / "metrics.json") as file:
        file.write(f"{json.dumps(metrics, indent=2)}\n".encode())
    figures.save_all(adapted_agent, target.log, f"{output_directory}/")
    print(f"Figures and metrics.json are in {output_directory}")
    return ExitCode.SUCCESS if is_aligned else ExitCode.NOT_ALIGNED


def adapt_to_target(
    agent: dynaae.Agent, target: dynaae.Transitions, seed: int
) -> tuple[dynaae.Agent, bool]:
    """Return the adapted agent, and whether it passed its method's own label-free test."""
    if not agent.config.matching:
        adapted = adapt_from_scratch(agent, target, seed=seed, restarts=MAX_RESTART_COUNT)
        return adapted, adapted.report.measures.get("discriminator_loss", 0) >= NEAR_CHANCE_LOSS
    try:
        return dynaae.adapt(agent, target, seed=seed), True
    except dynaae.AlignmentError as error:
        return error.agent or agent, False


def describe_method(config: Config) -> str:
    """Return the name of the adaptation method that `config` selects."""
    if not config.matching:
        return "the poster's three stages"
    if config.has_target_loss:
        return "this project's alignment, then the poster's stage 3"
    return "this project's alignment"
