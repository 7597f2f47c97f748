"""`python -m dynaae_np.poster`."""

import re
import subprocess
import sys
from dataclasses import dataclass

import pytest
from matplotlib.image import imread

from dynaae_np.poster import __main__ as command
from dynaae_np.poster.settings import Settings


@dataclass(frozen=True)
class ShortSettings(Settings):
    source_steps: int = 300
    policy_steps: int = 300
    target_steps: int = 10


def test_command_imports_nothing_else_of_the_package():
    program = "import sys, dynaae_np.poster.__main__; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {name.split(".")[1] for name in modules if name.startswith("dynaae_np.")} == {"poster"}


def test_command_prints_the_rewards_and_the_verdict_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "Settings", ShortSettings)
    monkeypatch.setattr(command.stages, "NEAR_CHANCE_LOSS", 1.0)  # so that every restart runs
    output_directory = tmp_path / "new" / "directory"
    status = command.main(["--seed", "100", "--restarts", "2", "--out", str(output_directory)])

    output = capsys.readouterr().out
    rewards = dict(re.findall(r"^  (\S.*?) +([\d.]+)$", output, flags=re.MULTILINE))
    assert list(rewards) == ["source", "target, unadapted", "target, adapted"]
    assert float(rewards["source"]) > 0.75
    assert float(rewards["target, unadapted"]) < 0.45
    assert status == 3
    assert re.search("Not near chance.*restarts run: 2", output)
    for name in ("reconstructions", "curves"):
        assert imread(output_directory / f"{name}.png").std() > 0.05


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--seed", "-1"], "--seed: found -1"),
        (["--restarts", "0"], "--restarts: found 0"),
        (["--out", __file__], "File exists"),
    ],
)
def test_invalid_arguments_exit_before_training(capsys, arguments, expected_message):
    with pytest.raises(SystemExit, match="2"):
        command.main(arguments)
    output, errors = capsys.readouterr()
    assert output == ""
    assert expected_message in errors
