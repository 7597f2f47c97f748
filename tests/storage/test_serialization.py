"""Model files: released formats, the agent's pair of files, and damaged files."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import dynaae_np as dynaae
from stateful_maps import SEEDS, StatefulCase, make_stateful_case

# Written by earlier releases. The files released-outputs*.npz have those releases' outputs.
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def released_outputs():
    with np.load(FIXTURES / "released-outputs.npz") as file:
        return dict(file)


@pytest.fixture
def old_agent():
    return dynaae.Agent.load(FIXTURES / "agent-format-2-default.npz")


@pytest.fixture
def new_agent():
    """Its samples differ from those of `old_agent`."""
    return dynaae.Agent.load(FIXTURES / "agent-format-2-poster.npz")


def assert_matches_release(actual, expected):
    """Another BLAS may round differently, so equality is up to float32's precision."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def assert_same_samples(actual, expected):
    np.testing.assert_equal(actual.samples, expected.samples)
    np.testing.assert_array_equal(actual.visited, expected.visited)


def list_files(directory):
    return sorted(path.name for path in directory.iterdir())


def read_entries(path):
    with np.load(path) as file:
        return {
            key: json.loads(array.item()) if array.dtype.kind == "U" else array
            for key, array in file.items()
        }


def alter_key(path, key, value):
    """Replace one array of an .npz file, or delete it if `value` is None."""
    with np.load(path) as file:
        arrays = {**file, key: value}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


@pytest.mark.parametrize(
    ("name", "sample_sizes", "names"),
    [
        ("agent-format-2-default", [300, 400], ("q0", "q1", "v0", "v1")),
        ("agent-format-2-poster", [300], None),
        ("agent-format-2-adapted", [300, 400], tuple("abcdef")),
    ],
)
def test_format_2_agents_load_whole_and_survive_saving(
    released_outputs, tmp_path, name, sample_sizes, names
):
    released_agent = dynaae.Agent.load(FIXTURES / f"{name}.npz")
    released_agent.save(tmp_path / "agent.npz")
    saved_agent = dynaae.Agent.load(tmp_path / "agent.npz")
    assert_same_samples(saved_agent, released_agent)
    assert saved_agent.report == released_agent.report

    observations = released_outputs[f"{name}/observations"]
    for agent in (released_agent, saved_agent):
        assert [len(batch.actions) for batch in agent.samples] == sample_sizes
        assert len(agent.visited) == sample_sizes[-1]
        assert agent.domain.names == names
        assert agent.config.latent_size == 6
        assert agent.config.matching == ("poster" not in name)
        outputs = {
            "act": agent.act(observations),
            "encode": agent.encode(observations),
            "decode": agent.decode(agent.encode(observations)),
            "translate": agent.translate(observations),
            "predict_next": agent.predict_next(observations, agent.act(observations)),
        }
        for method, actual in outputs.items():
            assert_matches_release(actual, released_outputs[f"{name}/{method}"])


@pytest.mark.parametrize("kind", ["linear", "spline", "network"])
def test_format_1_translators_load_and_survive_saving(released_outputs, tmp_path, kind):
    name = f"translator-format-1-{kind}"
    released_translator = dynaae.Translator.load(FIXTURES / f"{name}.npz")
    released_translator.save(tmp_path / "translator.npz")
    for translator in (released_translator, dynaae.Translator.load(tmp_path / "translator.npz")):
        actual = translator(released_outputs[f"{name}/observations"])
        assert_matches_release(actual, released_outputs[f"{name}/translate"])
        assert (len(translator.observation_map.network) == 1) == (kind == "linear")
        assert translator.action_map is None


def test_a_released_report_gains_the_new_fields():
    translator = dynaae.Translator.load(FIXTURES / "translator-format-1-linear.npz")
    report = translator.report
    assert translator.names == tuple("abcdef")
    assert (report.aligned, report.actuators, report.diagnoses) == (True, [], [])
    assert [row["is_assignment_certain"] for row in report.sensors] == [None] * 4
    assert "q0" in str(report) and "uncertain" not in str(report)


def test_a_format_2_translator_loads_and_survives_saving(tmp_path):
    released_translator = dynaae.Translator.load(FIXTURES / "translator-format-2.npz")
    released_translator.save(tmp_path / "translator.npz")
    for translator in (released_translator, dynaae.Translator.load(tmp_path / "translator.npz")):
        assert translator({"b": 3, "a": 4}).tolist() == [7, -4]
        assert translator.translate_action({"p": 1}).tolist() == [-2]
        report = translator.report
        assert report.estimated_return is report.estimated_return_interval is None
        assert report.delay == 0 and report.actuators[0]["status"] is None
        assert [report.sensors[0][key] for key in ("status", "noise", "filter_memory")] == [
            None
        ] * 3
        assert "+2 * b +1" in str(report)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stateful_translator_survives_saving(tmp_path, seed):
    case = make_stateful_case(seed)
    report = dynaae.Report(
        "Aligned.", estimated_return=0.97, estimated_return_interval=(0.93, 1.0), delay=2
    )
    replace(case.translator, report=report).save(tmp_path / "translator.npz")
    loaded = dynaae.Translator.load(tmp_path / "translator.npz")
    assert loaded.report == report and loaded.report.estimated_return_interval == (0.93, 1.0)
    actual = case._replace(translator=loaded).translate_rows()
    np.testing.assert_array_equal(actual, case.translate_rows())


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("estimator/delay", "7"),
        ("estimator/network/1/weights", np.zeros((2, 2))),
        ("past_columns/origins", np.array([0, 99, 1])),
        ("past_columns/lags", np.array([1, 1, 10**12])),
        ("past_columns/gains", None),
    ],
)
def test_an_altered_stateful_translator_is_rejected(tmp_path, key, value):
    make_stateful_case(0).translator.save(tmp_path / "translator.npz")
    alter_key(tmp_path / "translator.npz", key, value)
    with pytest.raises(ValueError, match="translator.npz: damaged"):
        dynaae.Translator.load(tmp_path / "translator.npz")


def test_a_format_1_agent_loads():
    agent = dynaae.Agent.load(FIXTURES / "agent-format-1.npz")
    assert agent.report.aligned and len(agent.samples) == 1
    assert agent.act([[-0.1, -2, -3], [-2, -2, -3]]).tolist() == [-90, 90]
    assert agent.source.act([[0.1, 2, 3], [2, 2, 3]]).tolist() == [-90, 90]


def test_a_format_3_agent_loads_with_its_samples(released_outputs):
    agent = dynaae.Agent.load(FIXTURES / "agent-format-3.npz")
    original = dynaae.Agent.load(FIXTURES / "agent-format-2-adapted.npz")  # it was saved from this
    assert_same_samples(agent, original)
    assert (agent.config, agent.report) == (original.config, original.report)
    actions = agent.act(released_outputs["agent-format-2-adapted/observations"])
    assert_matches_release(actions, released_outputs["agent-format-2-adapted/act"])


@pytest.mark.parametrize("kind", ["continuous", "discrete"])
def test_format_3_translators_load(kind):
    name = f"translator-format-3-{kind}"
    translator = dynaae.Translator.load(FIXTURES / f"{name}.npz")
    with np.load(FIXTURES / "released-outputs-format-3.npz") as file:
        case = StatefulCase(
            translator, *(file[f"{name}/{key}"] for key in StatefulCase._fields[1:])
        )
        assert_matches_release(case.translate_rows(), file[f"{name}/translate_rows"])
        actions = translator.translate_action(case.actions)
        assert_matches_release(actions, file[f"{name}/translate_action"])


@pytest.mark.parametrize(
    "name", ["agent-format-3", "translator-format-3-continuous", "translator-format-3-discrete"]
)
def test_saving_a_format_3_file_reproduces_every_key_and_value(tmp_path, name):
    """Keys are the names of fields, so this fails if a field is renamed."""
    model_type = dynaae.Agent if name.startswith("agent") else dynaae.Translator
    model_type.load(FIXTURES / f"{name}.npz").save(tmp_path / f"{name}.npz")
    for path in tmp_path.iterdir():
        np.testing.assert_equal(read_entries(path), read_entries(FIXTURES / path.name))


def test_an_agent_file_holds_no_logged_rows(old_agent, tmp_path):
    old_agent.save(tmp_path / "agent.npz")
    assert list_files(tmp_path) == ["agent.npz", "agent.samples.npz"]
    with np.load(tmp_path / "agent.npz") as file:
        assert max(len(np.atleast_1d(array)) for array in file.values()) < 300
    assert old_agent.visited[0].tobytes() not in (tmp_path / "agent.npz").read_bytes()


def test_without_its_samples_an_agent_acts_and_adapt_names_the_file(old_agent, tmp_path, rng):
    old_agent.save(tmp_path / "agent.npz")
    (tmp_path / "agent.samples.npz").unlink()
    agent = dynaae.Agent.load(tmp_path / "agent.npz")
    observations = rng.random((20, 4))
    np.testing.assert_array_equal(agent.act(observations), old_agent.act(observations))
    log = dynaae.Transitions(observations, agent.act(observations), observations)
    with pytest.raises(ValueError, match=r"agent\.samples\.npz"):
        dynaae.adapt(agent, log)


def test_saving_an_agent_without_samples_neither_deletes_nor_adopts_others(
    old_agent, new_agent, tmp_path
):
    old_agent.save(tmp_path / "agent.npz")
    content = (tmp_path / "agent.samples.npz").read_bytes()
    replace(new_agent, samples=[]).save(tmp_path / "agent.npz")
    assert dynaae.Agent.load(tmp_path / "agent.npz").samples == []
    assert (tmp_path / "agent.samples.npz").read_bytes() == content


def test_a_mismatched_pair_is_rejected(old_agent, tmp_path):
    old_agent.save(tmp_path / "first.npz")
    replace(old_agent, visited=old_agent.visited + 1).save(tmp_path / "second.npz")
    (tmp_path / "second.samples.npz").replace(tmp_path / "first.samples.npz")
    with pytest.raises(ValueError, match=r"first\.samples\.npz: belongs to another agent"):
        dynaae.Agent.load(tmp_path / "first.npz")


def test_a_symbolic_link_finds_the_samples_of_its_target(old_agent, tmp_path):
    old_agent.save(tmp_path / "agent.npz")
    (tmp_path / "latest.npz").symlink_to("agent.npz")
    assert_same_samples(dynaae.Agent.load(tmp_path / "latest.npz"), old_agent)


def test_saving_over_a_pair_removes_the_old_samples(old_agent, new_agent, tmp_path):
    old_agent.save(tmp_path / "agent.npz")
    new_agent.save(tmp_path / "agent.npz")
    assert_same_samples(dynaae.Agent.load(tmp_path / "agent.npz"), new_agent)
    assert old_agent.visited[0].tobytes() not in (tmp_path / "agent.samples.npz").read_bytes()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize("successful_write_count", [0, 1, 2])
def test_a_failure_at_any_write_leaves_a_complete_pair(
    old_agent, new_agent, tmp_path, monkeypatch, failure, successful_write_count
):
    outcomes = iter([None] * successful_write_count)

    def sync_or_fail(descriptor):
        if next(outcomes, failure):
            raise failure

    old_agent.save(tmp_path / "agent.npz")
    monkeypatch.setattr(os, "fsync", sync_or_fail)
    with pytest.raises(type(failure)):
        new_agent.save(tmp_path / "agent.npz")
    actual = dynaae.Agent.load(tmp_path / "agent.npz")
    expected = new_agent if successful_write_count == 2 else old_agent
    assert actual.config == expected.config
    assert_same_samples(actual, expected)
    assert list_files(tmp_path) == ["agent.npz", "agent.samples.npz"]


def test_saving_does_not_overwrite_an_unrelated_file_at_the_samples_path(old_agent, tmp_path):
    np.savez(tmp_path / "agent.samples.npz", observations=np.ones(3))
    with pytest.raises(ValueError, match=r"agent\.samples\.npz: exists and is not"):
        old_agent.save(tmp_path / "agent.npz")
    assert list_files(tmp_path) == ["agent.samples.npz"]
    with np.load(tmp_path / "agent.samples.npz") as file:
        assert list(file) == ["observations"]


def test_saving_over_a_private_file_keeps_both_files_private(old_agent, tmp_path):
    path = tmp_path / "agent.npz"
    path.touch(mode=0o600)
    expected_mode = path.stat().st_mode
    old_agent.save(path)
    assert path.stat().st_size > 0
    assert [file.stat().st_mode for file in tmp_path.iterdir()] == [expected_mode] * 2


def test_a_file_of_another_kind_is_rejected_by_name(old_agent, tmp_path):
    old_agent.save(tmp_path / "agent.npz")
    old_agent.translate.save(tmp_path / "translator.npz")
    with pytest.raises(ValueError, match="agent.npz: not a translator file"):
        dynaae.Translator.load(tmp_path / "agent.npz")
    for name in ("translator.npz", "agent.samples.npz"):
        with pytest.raises(ValueError, match=f"{name}: not an agent file"):
            dynaae.Agent.load(tmp_path / name)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("format_version", 4, "format version 4"),
        ("format_version", None, "not an agent file"),
        ("shared/policy/0/bias", None, "damaged"),
        ("shared/policy/2/bias", None, "damaged"),
        ("shared/policy/1/weights", np.zeros((2, 2)), "damaged"),
        ("source_networks/encoder/0/bias", np.full(16, np.nan), "NaN"),
        ("config", "{", "damaged"),
        ("config", np.array([{}]), "pickled"),
    ],
)
def test_an_altered_agent_file_is_rejected(old_agent, tmp_path, key, value, message):
    old_agent.save(tmp_path / "agent.npz")
    alter_key(tmp_path / "agent.npz", key, value)
    with pytest.raises(ValueError, match=f"agent.npz: .*{message}"):
        dynaae.Agent.load(tmp_path / "agent.npz")


@pytest.mark.parametrize("suffix", ["samples/0/observations", "samples/0/actions", "visited"])
def test_samples_that_do_not_fit_the_networks_are_rejected(old_agent, tmp_path, suffix):
    old_agent.save(tmp_path / "agent.npz")
    with np.load(tmp_path / "agent.samples.npz") as file:
        (key,) = (key for key in file if key.endswith(suffix))
    alter_key(tmp_path / "agent.samples.npz", key, np.zeros((300, 3), np.float32))
    with pytest.raises(ValueError, match=r"agent\.samples\.npz: .*expected"):
        dynaae.Agent.load(tmp_path / "agent.npz")


def test_truncated_or_flipped_bytes_never_change_an_agent(old_agent, tmp_path, rng):
    path = tmp_path / "agent.npz"
    old_agent.save(path)
    content = path.read_bytes()
    observations = rng.random((20, 4))
    indices = [*rng.integers(len(content), size=30), *range(0, 200, 7), *range(-3000, 0, 61)]
    rejected_count = 0
    for index in indices:
        flipped_content = bytearray(content)
        flipped_content[index] ^= 0x55
        for damaged_content in (content[:index], flipped_content):
            path.write_bytes(damaged_content)
            try:
                latents = dynaae.Agent.load(path).encode(observations)
            except ValueError as error:
                assert str(error).startswith(str(path))
                rejected_count += 1
            else:
                np.testing.assert_array_equal(latents, old_agent.encode(observations))
    assert rejected_count > len(indices)
