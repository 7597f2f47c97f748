"""examples/cartpole.py adapts its policy, on shorter logs and with less training."""

import runpy
from pathlib import Path

import pytest

import dynaae_np as dynaae


@pytest.mark.slow
def test_the_adapted_agent_balances_the_pole(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/cartpole.py"))
    example["main"](step_count=1500, config=dynaae.Config(source_steps=300))
    assert float(capsys.readouterr().out.split()[-1]) > 450
