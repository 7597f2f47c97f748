"""The ablation's rows, caches, tables and figure, on short schedules."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import ablation
from dynaae_np.poster import digits, objectives, stages
from dynaae_np.poster.settings import Settings
from harness import result_tables

SEED = 101
TINY_SETTINGS = Settings(
    width=8, encoder_width=8, source_steps=5, policy_steps=5, target_steps=5, max_restart_count=2
)


@pytest.fixture(scope="module")
def train():
    images, _ = digits.load_mnist()
    return images.select_rows(slice(12_000))


@pytest.fixture
def open_ablation(train, tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "FINGERPRINT_STEP_COUNT", 3)
    return lambda settings: ablation.Ablation.open(train, train, settings, tmp_path)


@pytest.mark.slow
def test_model_beats_each_ablated_row_and_the_constant(open_ablation):
    """The seed is fixed, since on some seeds Model ends in a poor local minimum."""
    settings = Settings(source_steps=400, policy_steps=100, target_steps=260)
    published_rows = list(result_tables.PUBLISHED_REWARDS)
    rows = ablation.run_job(open_ablation(settings), SEED, published_rows, ["random"])
    rewards = {row["variant"]: row["reward"] for row in rows}
    model_reward = rewards.pop("Model")
    assert list(rewards) == ["Const", "VAE", "Adversarial", "Dynamics"]
    assert model_reward > max(rewards.values()) + 0.15


def test_every_row_is_tabulated_and_model_is_the_first_restart(open_ablation, monkeypatch):
    monkeypatch.setattr(stages, "NEAR_CHANCE_LOSS", 10.0)  # so that every restart runs
    inputs = open_ablation(TINY_SETTINGS)
    rows = ablation.run_job(inputs, SEED, ablation.ROWS, ablation.ACTIONS)
    *_, model, restarts = rows
    separate_run = ablation.Trial(inputs, SEED).run_stage_3("Model", "random")
    assert separate_run["rewards"] == [model["reward"]]
    assert restarts["restart_losses"].split()[0] == f"{separate_run['losses'][0]:.4f}"

    path = inputs.row_cache.directory / "ablation.csv"
    path.write_text("variant,target_actions,seed,reward\nConst,random,1,0.9\n")  # to be replaced
    ablation.write_results(rows, path)
    results = result_tables.read_results(path)
    constant = f"{rows[0]['reward']:.3f} ± 0.000"
    table = result_tables.format_ablation_table(results)
    assert f"| Const | 0.40 ± 0 | {constant} | {constant} |" in table
    assert result_tables.format_restarts_table(results).count("| 0 of 1 | 2.0 | 2 |") == 2
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_only_a_change_to_stage_1_or_2_retrains_the_source(open_ablation, monkeypatch):
    expected = open_ablation(TINY_SETTINGS).source_cache
    monkeypatch.setattr(stages, "compute_target_loss", None)
    assert open_ablation(replace(TINY_SETTINGS, dynamics_weight=9)).source_cache == expected
    assert open_ablation(replace(TINY_SETTINGS, policy_steps=6)).source_cache != expected
    monkeypatch.setattr(objectives, "compute_mae", objectives.compute_mse)
    assert open_ablation(TINY_SETTINGS).source_cache != expected


def test_ablation_imports_only_the_poster():
    script_directory = str(Path(ablation.__file__).parent)
    program = (
        f"import sys; sys.path += [{script_directory!r}]; import ablation; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in modules if name.startswith("dynaae_np.")} == {"poster"}
