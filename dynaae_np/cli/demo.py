"""The `demo` command: the digit task, by the alignment or by the poster's method."""

import json
from argparse import Namespace
from time import perf_counter

import dynaae_np as dynaae
from dynaae_np import output_paths
from dynaae_np.cli.commands import ExitCode, build_config
from dynaae_np.config import Config
from dynaae_np.experiments import digits, shifts
from dynaae_np.files import open_atomically


def run_demo(options: Namespace) -> ExitCode:
    """Train on digits, adapt to shifted digits, and write the metrics and the figures."""
    from dynaae_np import figures

    config = build_config(options, Config())
    config.validate_adaptation_settings()
    output_directory = options.out
    output_directory.mkdir(parents=True, exist_ok=True)
    output_paths.validate_metrics_output(output_directory / "metrics.json")
    output_paths.validate_figure_outputs(f"{output_directory}/")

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
    try:
        adapted_agent = dynaae.adapt(agent, target.log, seed=seed)
    except dynaae.AlignmentError as error:
        adapted_agent = error.agent or agent
    adapt_end = perf_counter()

    report = adapted_agent.report
    metrics = {
        "method": method,
        "shift": options.shift,
        "seed": seed,
        "score": report.score,
        "aligned": report.aligned,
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
    return ExitCode.SUCCESS if report.aligned else ExitCode.NOT_ALIGNED


def describe_method(config: Config) -> str:
    """Return the name of the adaptation method that `config` selects."""
    if not config.matching:
        return "the poster's three stages"
    if config.has_target_loss:
        return "this project's alignment, then the poster's stage 3"
    return "this project's alignment"
