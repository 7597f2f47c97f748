"""The `dynaae` command, from files to exit statuses."""

import json
import logging
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import Mock

import numpy as np
import onnxruntime
import pytest
from matplotlib.image import imread

import dynaae_np as dynaae
from dynaae_np import cli
from dynaae_np.cli.advice import format_advice
from dynaae_np.cli.known_columns import parse_known_column
from dynaae_np.experiments import digits
from dynaae_np.mappings import ColumnMap
from stateful_maps import SOURCE_SIZE, make_stateful_case
from synthetic_systems import MIXING, make_skewed_system, transform_observations


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys, small_agent):
    """Runs a command line in a directory that has an agent, a translator, logs and labels."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("dynaae_np"), "handlers", [])
    small_agent.save("agent.npz")
    small_agent.translate.save("translator.npz")
    for name, seed, observe in (("source", 6, np.asarray), ("target", 7, lambda x: x @ MIXING)):
        log, expert_actions = make_skewed_system(seed, observe, 600)
        log.save(f"{name}.npz")
        np.savez(f"{name}-labels.npz", obs=log.observations, acts=expert_actions)
    return lambda line: Result(cli.main(line.split()), *capsys.readouterr())


def write_table(path, columns):
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, delimiter=",", header=",".join(columns), comments="")


def get_columns(log, names):
    """Return the columns of a table of `log`, whose action is named `force`."""
    next_names = [f"next_{name}" for name in names]
    rows = np.c_[log.observations, log.actions, log.next_observations]
    return dict(zip([*names, "force", *next_names], rows.T, strict=True))


def reverse_columns(columns):
    return dict(reversed(columns.items()))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_train_adapt_evaluate(run_command, tmp_path, monkeypatch):
    result = run_command(
        "train source.npz --demonstrations source-labels.npz -o a.npz --source-steps 150"
    )
    assert (result.status, result.stderr) == (0, "") and "a.samples.npz" in result.stdout
    agent = dynaae.Agent.load("a.npz")
    assert agent.config.source_steps == 150

    # `test_demo` runs the real `adapt`.
    adapt = Mock(return_value=replace(agent, report=replace(agent.report, aligned=True)))
    monkeypatch.setattr(dynaae, "adapt", adapt)
    assert run_command("adapt a.npz source.npz -o b.npz --target-steps 0 --seed 100").status == 0
    assert adapt.call_args.kwargs == {"seed": 100, "config": replace(agent.config, target_steps=0)}
    expected = {"b.npz", "b.samples.npz", "b.latents.png", "b.curves.png"}
    assert {path.name for path in tmp_path.glob("b.*")} == expected
    assert float(run_command("evaluate b.npz source-labels.npz").stdout.split()[1]) > 0.95


def test_align_reads_tables_by_name_and_pattern(run_command, tmp_path):
    first, _ = make_skewed_system(0, count=600)
    second, _ = make_skewed_system(2, count=600)
    target, _ = make_skewed_system(1, lambda x: 10 * x[:, [1, 2, 0]], 600)
    battery = {"battery": np.linspace(1, 0, 600) ** 2}
    write_table("one.csv", get_columns(first, ["q1", "q2", "q3"]) | battery)
    write_table("two.csv", reverse_columns(get_columns(second, ["q1", "q2", "q3"])))
    write_table("target.csv", get_columns(target, "abc") | battery)

    result = run_command(
        "align one.csv two.csv target.csv -o translator.npz "
        "--actions for* --sensors q* --target-sensors a,b,c"
    )
    assert (result.status, result.stderr) == (0, "") and "q3" in result.stdout
    translator = dynaae.Translator.load("translator.npz")
    assert (translator.source_names, translator.names) == (("q1", "q2", "q3"), tuple("abc"))
    state = make_skewed_system(3)[0].observations[0]
    observation = dict(zip("cab", 10 * state, strict=True))
    np.testing.assert_allclose(translator(observation), state, atol=0.15)
    assert str(translator.report) in result.stdout and list(tmp_path.glob("translator.*.png"))

    write_table("drifted.csv", get_columns(transform_observations(target, lambda x: 2 * x), "abc"))
    expected_files = read_files(tmp_path)
    line = "validate translator.npz one.csv two.csv {} --actions for* --sensors q*"
    result = run_command(line.format("target.csv --target-sensors c,b,a"))
    assert (result.status, result.stderr) == (0, "") and ". Aligned: " in result.stdout
    result = run_command(line.format("drifted.csv --target-sensors c,b,a"))
    assert result.status == 3 and ". Not aligned: " in result.stdout
    assert read_files(tmp_path) == expected_files


def test_a_stateful_translator_is_saved_drawn_and_exported(run_command, tmp_path, monkeypatch):
    case = make_stateful_case(0)
    row = {"name": "x", "terms": [], "offset": 0, "error": None, "status": "estimated"}
    report = dynaae.Report("Aligned.", 1.0, True, sensors=[row] * SOURCE_SIZE, actuators=[row])
    translator = replace(case.translator, report=report)
    monkeypatch.setattr(dynaae, "align", lambda *_logs, **_options: translator)
    for name, rows in (("source", case.translate_rows()), ("target", case.observations)):
        dynaae.Transitions(rows[:-1], case.actions[:-1], rows[1:]).save(f"{name}.npz")

    assert run_command("align source.npz target.npz -o t.npz").status == 0
    expected = {"t.npz", "t.sensors.png", "t.actuators.png", "t.signals.png"}
    assert {path.name for path in tmp_path.glob("t.*")} == expected
    assert run_command("export t.npz -o t.onnx").status == 0
    assert onnxruntime.InferenceSession("t.onnx").get_outputs()[-1].name == "next_memory"


def test_the_flags_of_align_become_its_options(run_command, monkeypatch):
    report = dynaae.Report("Aligned.", 1.0, True)
    align = Mock(
        return_value=dynaae.Translator(ColumnMap.make_identity(MIXING.shape[1:]), report=report)
    )
    monkeypatch.setattr(dynaae, "align", align)
    make_skewed_system(8, lambda x: x @ MIXING, 50)[0].save("second.npz")
    result = run_command(
        "align source.npz target.npz --target-log second.npz -o translator.npz --seed 100 "
        "--initial translator.npz --map-actions --map-type linear --features 7 "
        "--known hip=imu:b --known knee=imu:d:0.02"
    )
    assert result.status == 0 and dynaae.Translator.load("translator.npz").report == report
    (sources, targets), options = align.call_args
    assert [len(log) for log in sources + targets] == [600, 600, 50]
    assert options.pop("initial").observation_map.input_shape == (3,)
    assert options == {
        "seed": 100,
        "map_type": "linear",
        "map_actions": True,
        "known_columns": {"hip": "imu:b", "knee": ("imu:d", 0.02)},
        "config": dynaae.Config(features=7),
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hip=q3", ("hip", "q3")),
        ("knee=q1:-1.7e-2", ("knee", ("q1", -0.017))),
        ("arm:hip=imu:x", ("arm:hip", "imu:x")),
        ("hip=joint:1:2", ("hip", ("joint:1", 2))),
        ("hip=3", ("hip", "3")),
        ("knee=q1:-1.7e-2:0.9", ("knee", ("q1", -0.017, 0.9))),
        ("hip=joint:1:2:-3", ("hip", ("joint:1", 2, -3))),
    ],
)
def test_numbers_after_a_known_name_are_its_gain_and_offset(text, expected):
    assert parse_known_column(text, ["joint:1", "q1"]) == expected


@pytest.mark.parametrize(("flag", "is_discrete"), [("", True), ("--no-discrete-actions", False)])
def test_demonstrations_and_labels_are_read_by_name(run_command, flag, is_discrete):
    log, expert_actions = make_skewed_system(0)
    columns = get_columns(log, "xyz")
    write_table("source.csv", columns)
    write_table("expert.csv", reverse_columns(columns | {"force": expert_actions}))
    result = run_command(
        "train source.csv source.csv --demonstrations expert.csv -o agent.npz "
        f"--source-steps 60 --actions force {flag}"
    )
    assert result.status == 0
    agent = dynaae.Agent.load("agent.npz")
    assert agent.actions.is_discrete == is_discrete
    assert np.mean(np.sign(agent.act(log.observations).ravel()) == np.sign(expert_actions)) > 0.9
    stdout = run_command("evaluate agent.npz expert.csv --actions force").stdout
    assert float(re.search(r"Agreement.*?: ([\d.]+)", stdout)[1]) > 0.8


def test_named_actions_are_matched_in_any_order(run_command, rng):
    x, y = rng.uniform(-1, 1, (2, 1000))
    columns = {"x": x, "y": y, "left": x + y, "right": x - y, "next_x": y, "next_y": x}
    write_table("source.csv", columns)
    write_table("expert.csv", reverse_columns(columns))
    line = "train source.csv --demonstrations expert.csv -o a.npz --source-steps 100"
    assert run_command(f"{line} --actions [lr]*t").status == 0
    np.testing.assert_allclose(dynaae.Agent.load("a.npz").act([0, 0.5]), [0.5, -0.5], atol=0.2)
    stdout = run_command("evaluate a.npz expert.csv --actions right,left").stdout
    assert float(re.search(r"R\^2\): ([-\d.]+)", stdout)[1]) > 0.9


def test_float16_actions_score_as_float64_ones_do(run_command, rng):
    observations = rng.uniform(-1, 1, (20_000, 2))
    log = dynaae.Transitions(observations, 3 + observations, observations)
    dynaae.train(log, config=dynaae.Config(source_steps=100)).save("a.npz")
    noise = rng.normal(0, 12**-0.5, observations.shape)  # a fifth of the actions' variance
    np.savez("half.npz", obs=observations, acts=(log.actions + noise).astype(np.float16))
    r_squared = run_command("evaluate a.npz half.npz").stdout.split()[2].rstrip(";")
    assert float(r_squared) == pytest.approx(0.8, abs=0.03)


def test_an_environment_from_the_users_own_module(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (tmp_path / "own_tasks.py").write_text(
        "import gymnasium\n"
        "class Own(gymnasium.Env):\n"
        "    observation_space = gymnasium.spaces.Box(0, 1, (3,))\n"
        "    action_space = gymnasium.spaces.Discrete(181, start=-90)\n"
        "    def reset(self, seed=None, options=None):\n"
        "        return self.observation_space.high.copy(), {}\n"
        "    def step(self, action):\n"
        "        return self.observation_space.low.copy(), -1, False, False, {}\n"
        "gymnasium.register('Own-v0', Own, max_episode_steps=3)\n"
    )
    result = run_command("evaluate agent.npz --env own_tasks:Own-v0 --episodes 2")
    assert result == (0, "Mean return: -3.0000 over 2 episodes\n", "")


def test_an_unaligned_result_does_not_replace_the_output(run_command, small_agent, monkeypatch):
    report = replace(small_agent.report, verdict="Not aligned: noise", score=0.0, aligned=False)
    rejected = replace(small_agent, report=report)
    error = dynaae.AlignmentError(rejected.translate, rejected)
    monkeypatch.setattr(dynaae, "adapt", Mock(side_effect=error))
    small_agent.save("b.npz")
    content = Path("b.npz").read_bytes()
    result = run_command("adapt agent.npz source.npz -o b.npz")
    assert result.status == 3 and "Not aligned: noise" in result.stdout
    assert Path("b.npz").read_bytes() == content
    assert dynaae.Agent.load("b.unaligned.npz").report.aligned is False
    assert Path("b.unaligned.latents.png").exists()


def test_export_replaces_its_own_output(run_command, small_agent, rng):
    for _ in range(2):
        assert run_command("export translator.npz -o model.onnx") == (0, "Wrote model.onnx\n", "")
    observations = rng.random((5, 3))
    (actual,) = onnxruntime.InferenceSession("model.onnx").run(None, {"observation": observations})
    np.testing.assert_allclose(actual, small_agent.translate(observations), atol=1e-4)


def test_exporting_an_unaligned_translator_keeps_the_existing_model(run_command):
    run_command("export translator.npz -o model.onnx")
    expected = Path("model.onnx").read_bytes()
    report = dynaae.Report("Not aligned: noise", 0.0, False)
    dynaae.Translator(ColumnMap([0], [1], [0], (1,), (1,)), report=report).save("t.npz")
    result = run_command("export t.npz -o model.onnx")
    assert result.status == 3 and "Not aligned: noise" in result.stdout
    assert Path("model.onnx").read_bytes() == expected and Path("model.unaligned.onnx").exists()


@pytest.mark.parametrize(
    ("logs", "flag"),
    [("source.npz log.csv", " --target-actions"), ("log.csv target.npz", " --actions")],
)
def test_advice_names_the_flag_of_the_log(run_command, logs, flag):
    write_table("log.csv", get_columns(dynaae.Transitions.load("source.npz"), "abc"))
    error = run_command(f"align {logs} -o t.npz").stderr
    assert flag in error and error.count("--") == 1 and "actions=" not in error


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("align", "Pass map_actions=True.", "Pass --map-actions."),
        ("validate", "Use known_columns", "Use dynaae align --known"),
        ("train", "pass discrete_actions=False", "pass --no-discrete-actions"),
        ("align", "map_actions.csv: 'known_columns'", "map_actions.csv: 'known_columns'"),
    ],
)
def test_advice_replaces_arguments_but_no_name_or_path(command, message, expected):
    assert format_advice(message, command) == expected


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("train source.npz -o target.npz", "target.npz"),
        ("train source.npz -o translator.npz", "translator.npz"),
        ("train source.npz -o agent.samples.npz", "agent.samples.npz"),
        ("train source.npz -o a.npz", "a.samples.npz"),
        ("align source.npz target.npz -o agent.npz", "agent.npz"),
        ("align source.npz target.npz -o notes.csv", "notes.csv"),
        ("align source.npz target.npz -o t.npz", "t.unaligned.npz"),
        ("align source.npz target.npz -o t.npz", "t.sensors.png"),
        ("adapt agent.npz target.npz -o source.npz", "source.npz"),
        ("adapt agent.npz target.npz -o b.npz", "b.unaligned.samples.npz"),
        ("export translator.npz -o translator.npz", "translator.npz"),
        ("export translator.npz -o policy.onnx", "policy.onnx"),
        ("demo --out .", "metrics.json"),
        ("demo --out .", "curves.png"),
    ],
)
def test_an_output_replaces_only_a_file_of_its_kind(run_command, tmp_path, line, path):
    if not Path(path).exists():
        Path(path).write_text('{"accuracy": 1}')
    expected_files = read_files(tmp_path)
    result = run_command(line)
    assert (result.status, result.stdout) == (2, "")
    assert f"{path}: exists and is not" in result.stderr
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train absent.npz -o a.npz", "absent.npz: No such file"),
        ("train source-labels.npz -o a.npz", "next_observations"),
        ("train source.npz -o absent/a.npz", "cannot be written"),
        ("train source.npz -o .", "cannot be written"),
        ("train source.npz -o source.npz", "would overwrite"),
        ("train source.npz -o a.npz --width 0", "width"),
        ("train source.npz -o a.npz --seed -1", "--seed: found '-1'"),
        ("train source.npz", "required: -o"),
        ("adapt agent.npz target.npz -o agent.npz", "would overwrite"),
        ("adapt source.npz target.npz -o a.npz", "not an agent file"),
        ("align source.npz target.npz -o source.npz", "would overwrite"),
        ("align source.npz target.npz -o .", "cannot be written"),
        ("align source.npz absent.csv -o t.npz", "absent.csv: No such file"),
        ("align source.npz -o t.npz", "required: target"),
        ("align source.npz target.npz -o t.npz --map-type affine", "--map-type: invalid choice"),
        ("align source.npz target.npz -o t.npz --known hip", "expected SOURCE=TARGET"),
        ("align source.npz target.npz -o t.npz --known a=b --known a=c", "'a' more than once"),
        ("align source.npz target.npz -o t.npz --initial agent.npz", "not a translator file"),
        ("align source.npz target.npz -o t.npz --target-log absent.npz", "absent.npz: No such"),
        ("align source.npz source.npz -o target.npz --target-log target.npz", "would overwrite"),
        ("validate agent.npz source.npz target.npz", "not a translator file"),
        ("validate translator.npz source.npz target.npz", "expected (3,)"),
        ("validate translator.npz source.npz", "required: target"),
        ("evaluate agent.npz --env absent_module:Thing-v0", "absent_module"),
        ("evaluate agent.npz target-labels.npz", "expected (3,)"),
        ("evaluate agent.npz", "FILE or --env"),
        ("evaluate agent.npz --env Nothing-v0", "Nothing"),
        ("evaluate agent.npz --env CartPole-v1", "expected (3,)"),
        ("evaluate agent.npz --env CartPole-v1 --seed -1", "--seed: found '-1'"),
        ("export agent.npz -o model.onnx", "not a translator file"),
        ("demo --shift sepia", "sepia"),
        ("", "required: COMMAND"),
    ],
)
def test_invalid_input_gets_one_line_before_any_training(run_command, monkeypatch, line, message):
    for name in ("train", "adapt", "align"):
        monkeypatch.setattr(dynaae, name, lambda *_, **__: pytest.fail("training started"))
    result = run_command(line)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_demo(run_command, tmp_path, monkeypatch):
    train, test = digits.load_mnist()
    monkeypatch.setattr(digits, "load_mnist", lambda: (train.select_rows(slice(6000)), test))
    (tmp_path / "demo").mkdir()
    (tmp_path / "demo/metrics.json").write_text('{"adapted_reward": 0}')  # of an earlier run
    result = run_command("demo --seed 100 --shift permute --source-steps 300 --out demo")
    metrics = json.loads((tmp_path / "demo/metrics.json").read_text())
    assert result.status == 0 and f"{metrics['adapted_reward']:.3f}" in result.stdout
    assert metrics["unadapted_reward"] < 0.6 < 0.94 < metrics["adapted_reward"]
    for name in ("reconstructions", "latents", "curves"):
        assert imread(tmp_path / f"demo/{name}.png").std() > 0.05


def test_help_lists_settings_without_importing_optional_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "dynaae_np", "adapt", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target-steps" in process.stdout and "numpy" in process.stderr
    assert not re.search("matplotlib|gymnasium|onnx", process.stderr)
