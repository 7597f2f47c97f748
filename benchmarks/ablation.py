"""The poster's reward ablation on inverted digits, and this project's restarts beside it."""

import multiprocessing
from argparse import Namespace
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from dynaae_np.poster import digits, stages
from dynaae_np.poster.engine.fast import flatten_parameters, unflatten_parameters
from dynaae_np.poster.networks import init_autoencoder, init_shared_networks
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.types import Array, NetworkParameters
from harness import result_tables, runner
from harness.result_cache import PACKAGE_DIRECTORY, ResultCache, Row
from plots import plot_ablation

DEFAULT_SEEDS = list(range(10))
RESTARTS_ROW = "Model + restarts"  # the only row that is not the poster's
ROW_OVERRIDES = {
    "VAE": {"max_restart_count": 1, "adversarial_weight": 0.0, "dynamics_weight": 0.0},
    "Adversarial": {"max_restart_count": 1, "dynamics_weight": 0.0},
    "Dynamics": {"max_restart_count": 1, "adversarial_weight": 0.0},
    "Model": {"max_restart_count": 1},
    RESTARTS_ROW: {},
}
ROWS = ("Const", *ROW_OVERRIDES)
ACTIONS = ("expert", "random")  # of the target's log. The expert's actions are the labels.
PACKAGED_IMAGE_SIZE = 14
FINGERPRINT_STEP_COUNT = 120  # past the learning rate's warm-up


@dataclass(frozen=True)
class Ablation:
    """The inputs that all seeds share."""

    train: digits.LabeledImages
    test: digits.LabeledImages
    settings: Settings
    source_cache: ResultCache
    row_cache: ResultCache

    @classmethod
    def open(
        cls,
        train: digits.LabeledImages,
        test: digits.LabeledImages,
        settings: Settings,
        directory: Path,
    ) -> Ablation:
        """Open the caches in `directory` that belong to these inputs and to the current code."""
        fingerprint = compute_source_fingerprint(train, settings)
        step_counts = settings.source_steps, settings.policy_steps
        source_cache = ResultCache.open(
            directory, "ablation-source", *train, fingerprint, step_counts
        )
        code = PACKAGE_DIRECTORY / "poster", Path(__file__)
        row_cache = ResultCache.open(directory, "ablation", *code, *train, *test, settings)
        return cls(train, test, settings, source_cache, row_cache)


def train_source(source: digits.DigitDomain, settings: Settings, seed: int) -> Array:
    """Run stages 1 and 2 as `python -m dynaae_np.poster` does, and return the parameter vector."""
    rng, _ = np.random.default_rng(seed).spawn(2)
    networks, _ = stages.fit_source_and_policy(
        source.transitions, source.demonstrations, settings, rng
    )
    return flatten_parameters(networks)


def compute_source_fingerprint(train: digits.LabeledImages, settings: Settings) -> Array:
    """Return the weights after a short run of stages 1 and 2.

    The three stages share their files, so a hash of those would change with stage 3 too.
    """
    source_images, target_images = digits.halves(train, seed=0)
    short = replace(
        settings, source_steps=FINGERPRINT_STEP_COUNT, policy_steps=FINGERPRINT_STEP_COUNT
    )
    return train_source(digits.make_domain(source_images, target_images, seed=0), short, seed=0)


class Trial:
    """One seed's domains and source networks, which all rows share."""

    def __init__(self, ablation: Ablation, seed: int) -> None:
        self.ablation = ablation
        self.seed = seed
        source_images, target_images, test = runner.split_dataset(
            ablation.train, ablation.test, seed
        )
        self.source = digits.make_domain(source_images, test, seed)
        self.targets = {
            actions: digits.make_domain(
                target_images, test, seed, digits.invert, expert=actions == "expert"
            )
            for actions in ACTIONS
        }

    @cached_property
    def source_networks(self) -> NetworkParameters:
        """The result of stages 1 and 2, which is trained once and cached on disk."""
        settings = self.ablation.settings
        (vector,) = self.ablation.source_cache.get_or_compute_arrays(
            [self.seed], lambda: [train_source(self.source, settings, self.seed)]
        )
        rng = np.random.default_rng(0)
        template = init_autoencoder(self.source.images[0].size, settings, rng)
        template |= init_shared_networks(len(digits.QUARTER_TURNS), settings, rng)
        return unflatten_parameters(vector, template)

    def run_stage_3(self, row: str, actions: str) -> Row:
        """Adapt, and then measure the reward of the selected restart and of every restart."""
        target = self.targets[actions]
        settings = replace(self.ablation.settings, **ROW_OVERRIDES[row])
        _, rng = np.random.default_rng(self.seed).spawn(2)
        observations = self.source.transitions.observations
        best, restarts = stages.fit_target_with_restarts(
            self.source_networks, observations, target.transitions, settings, rng
        )

        def compute_reward(restart: stages.Restart) -> float:
            return target.compute_reward(self.source_networks | restart.networks, target.scaler)

        return {
            "reward": compute_reward(best),
            "near_chance": best.is_near_chance,
            "rewards": [compute_reward(restart) for restart in restarts],
            "losses": [restart.discriminator_loss for restart in restarts],
        }

    def get_stage_3_result(self, row: str, actions: str) -> Row:
        """Return the cached result of `run_stage_3`."""
        if ROW_OVERRIDES[row].get("dynamics_weight") == 0:
            actions = "random"  # no other term reads the actions, so one run serves both columns
        run = partial(self.run_stage_3, row, actions)
        return self.ablation.row_cache.get_or_compute_value((row, actions, self.seed), run)

    def measure_row(self, row: str, actions: str, has_restarts_row: bool) -> Row:
        """Return the measured columns of one row of the CSV file."""
        source_reward = self.source.compute_reward(self.source_networks, self.source.scaler)
        columns = {"source_reward": source_reward}
        if row == "Const":
            return columns | {"reward": self.targets[actions].constant_reward}
        if row == "Model" and has_restarts_row:  # the first restart is the same run
            first_reward = self.get_stage_3_result(RESTARTS_ROW, actions)["rewards"][0]
            return columns | {"reward": first_reward}
        result = self.get_stage_3_result(row, actions)
        columns["reward"] = result["reward"]
        if row == RESTARTS_ROW:
            columns["near_chance"] = result["near_chance"]
            columns["restart_rewards"] = " ".join(f"{value:.4f}" for value in result["rewards"])
            columns["restart_losses"] = " ".join(f"{value:.4f}" for value in result["losses"])
        return columns


def run_job(ablation: Ablation, seed: int, rows: list[str], all_actions: list[str]) -> list[Row]:
    """Measure `rows` under each of `all_actions`, for one seed."""
    trial = Trial(ablation, seed)
    return [
        ablation.row_cache.get_or_compute_row(
            {"variant": row, "target_actions": actions, "seed": seed},
            partial(trial.measure_row, row, actions, RESTARTS_ROW in rows),
        )
        for actions in all_actions
        for row in rows
    ]


def load_splits(options: Namespace) -> tuple[digits.LabeledImages, ...]:
    """Load the training and test images that `--digits` and `--size` select."""
    if not options.digits and options.size == PACKAGED_IMAGE_SIZE:
        return digits.load_mnist()
    from tasks import mnist_io  # it imports the package's readers

    splits = mnist_io.load_digits(options.digits) if options.digits else digits.load_mnist()
    return tuple(mnist_io.resize_images(split, options.size) for split in splits)


def write_results(rows: list[Row], path: Path) -> None:
    """Write the CSV file and its figure, and print its tables.

    The rows already in `path` stay, unless `rows` has their variant and actions.
    """

    def get_indices(row: Row) -> tuple[int, int]:
        return ROWS.index(row["variant"]), ACTIONS.index(row["target_actions"])

    new_indices = set(map(get_indices, rows))
    old_rows = result_tables.read_results(path)
    rows = rows + [row for row in old_rows if get_indices(row) not in new_indices]
    rows.sort(key=lambda row: (get_indices(row), int(row["seed"])))
    results = result_tables.write_results(path, rows)
    print(f"\n{result_tables.format_ablation_table(results)}")
    print(f"\n{result_tables.format_restarts_table(results)}")
    plot_ablation(results, path.with_suffix(".png"))


def main() -> None:
    """Run the ablation, print its tables, and write its CSV file and figure."""
    parser = runner.build_parser(__doc__, DEFAULT_SEEDS)
    parser.add_argument(
        "--rows", dest="cases", nargs="*", choices=ROWS, default=ROWS, help="default: all"
    )
    parser.add_argument(
        "--actions", nargs="+", choices=ACTIONS, default=ACTIONS, help="the target's; default: both"
    )
    parser.add_argument("--quick", action="store_true", help="one seed and short schedules")
    parser.add_argument("--digits", type=Path, help="a directory of IDX files, or a Keras .npz")
    parser.add_argument(
        "--size", type=int, default=PACKAGED_IMAGE_SIZE, help="image width (default: %(default)s)"
    )
    options = parser.parse_args()

    settings = Settings()
    seeds = DEFAULT_SEEDS
    if options.quick:
        settings = Settings(
            source_steps=1000, policy_steps=300, target_steps=600, max_restart_count=3
        )
        seeds = seeds[:1]
    options.seeds = options.seeds or seeds
    runner.validate_seeds(options.seeds, options.record)
    with threadpool_limits(1):  # as in the workers, so that the fingerprint is reproducible
        ablation = Ablation.open(*load_splits(options), settings, options.out)

    job = partial(run_job, ablation, rows=options.cases, all_actions=options.actions)
    worker_count = min(options.workers, len(options.seeds))
    with multiprocessing.get_context("spawn").Pool(worker_count, runner.initialize_worker) as pool:
        list(tqdm(pool.imap(job, options.seeds), total=len(options.seeds), disable=None))
        pool.close()
        pool.join()
    cache = ablation.row_cache
    directory = result_tables.RESULTS_DIRECTORY if options.record else cache.directory
    write_results(runner.read_finished_rows(cache, options.seeds), directory / "ablation.csv")


if __name__ == "__main__":
    runner.run_main(main)
