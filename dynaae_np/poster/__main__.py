"""Run the poster's experiment: train on MNIST digits, and adapt to inverted digits."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from dynaae_np.poster import digits, figures, stages
from dynaae_np.poster.engine.training import downsample_loss_history
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.types import NetworkParameters

NOT_ALIGNED_STATUS = 3


def run_experiment(seed: int, settings: Settings, output_directory: Path) -> bool:
    """Train, print the rewards, and draw. Return whether the discriminator ended near chance."""
    train, test = digits.load_mnist()
    source_images, target_images = digits.halves(train, seed)
    source = digits.make_domain(source_images, test, seed)
    target = digits.make_domain(target_images, test, seed, digits.invert)
    source_rng, target_rng = np.random.default_rng(seed).spawn(2)

    networks, source_history = stages.fit_source_and_policy(
        source.transitions, source.demonstrations, settings, source_rng
    )
    print(f"Reward on the test digits (a constant action earns {target.constant_reward:.3f})")
    print(f"  source             {source.compute_reward(networks, source.scaler):.3f}")
    print(f"  target, unadapted  {target.compute_reward(networks, source.scaler):.3f}", flush=True)

    best, restarts = stages.fit_target_with_restarts(
        networks, source.transitions.observations, target.transitions, settings, target_rng
    )
    adapted_networks = networks | best.networks
    print(f"  target, adapted    {target.compute_reward(adapted_networks, target.scaler):.3f}")
    print(stages.format_verdict(best, len(restarts)))

    rows = figures.compute_cross_reconstructions(
        sample_domain("source", source, networks), sample_domain("target", target, adapted_networks)
    )
    curves = downsample_loss_history("source", source_history)
    curves |= downsample_loss_history("target", best.history)
    for path, figure in (
        (output_directory / "reconstructions.png", figures.plot_image_rows(rows)),
        (output_directory / "curves.png", figures.plot_loss_curves(curves)),
    ):
        figure.savefig(path, dpi=figures.DPI)
        print(f"Wrote {path}")
    return best.is_near_chance


def sample_domain(
    name: str, domain: digits.DigitDomain, networks: NetworkParameters
) -> figures.DomainSample:
    """Select the first transitions of `domain`, for the figure."""
    rows = slice(figures.GALLERY_COLUMN_COUNT)
    actions = domain.transitions.actions[rows]
    return figures.DomainSample(name, networks, domain.scaler, domain.images[rows], actions)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, or with `sys.argv`, and return its exit status."""
    parser = ArgumentParser(prog="python -m dynaae_np.poster", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="random seed (default: %(default)s)")
    parser.add_argument(
        "--restarts",
        type=int,
        default=Settings.max_restart_count,
        help="the most runs of stage 3; 1 is the published method (default: %(default)s)",
    )
    parser.add_argument(
        "--out", type=Path, default="dynaae-poster", help="output directory (default: %(default)s)"
    )
    options = parser.parse_args(arguments)
    if options.seed < 0:
        parser.error(f"--seed: found {options.seed}; expected 0 or more")
    if options.restarts < 1:
        parser.error(f"--restarts: found {options.restarts}; expected 1 or more")

    settings = Settings(max_restart_count=options.restarts)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        with threadpool_limits(1):  # at these sizes, more BLAS threads gain nothing
            is_near_chance = run_experiment(options.seed, settings, options.out)
    except OSError as error:
        parser.error(str(error))
    return 0 if is_near_chance else NOT_ALIGNED_STATUS


if __name__ == "__main__":
    raise SystemExit(main())
