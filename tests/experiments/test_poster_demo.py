"""`dynaae demo --preset poster`."""

import json

import pytest

import dynaae_np as dynaae
from dynaae_np.cli import demo, main
from dynaae_np.experiments import digits


def test_poster_demo_is_judged_by_the_discriminator_alone(tmp_path, monkeypatch, capsys):
    splits = [split.select_rows(slice(2000)) for split in digits.load_mnist()]
    monkeypatch.setattr(digits, "load_mnist", lambda: splits)
    monkeypatch.setattr(dynaae, "adapt", lambda *_, **__: pytest.fail("the alignment ran"))
    monkeypatch.setattr(demo, "NEAR_CHANCE_LOSS", 10.0)  # unreachable
    schedules = ["--source-steps", "200", "--policy-steps", "200", "--target-steps", "5"]
    status = main(["demo", "--preset", "poster", "--out", str(tmp_path), *schedules])

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (status, metrics["aligned"], metrics["score"]) == (3, False, None)
    assert "the discriminator's loss is" in capsys.readouterr().out
    assert (tmp_path / "reconstructions.png").exists()
