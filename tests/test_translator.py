"""The translator, its stateless maps, and its export to ONNX."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from dynaae_np import Report, Translator
from dynaae_np.logs import ObservationScaler
from dynaae_np.mappings import ColumnMap, LinearMap, NetworkMap
from stateful_maps import SEEDS, make_stateful_case

LARGE_OFFSET = 1e9  # float32 resolves only multiples of 64 here

# source = (2 * target[1] + 1, -target[2], target[0] / 4 - 3)
ACTION_MAP = ColumnMap([1, 2, 0], [2, -1, 0.25], [1, 0, -3], (3,), (3,))


def make_network_map(rng, observations, hidden_sizes=(), output_offset=0.0):
    input_scaler = ObservationScaler.fit([observations], 5, rng)
    output_scaler = ObservationScaler.fit([rng.random((50, 2, 2)) + output_offset], 4, rng)
    sizes = [len(input_scaler.inverse_projection), *hidden_sizes, 4]
    network = [
        (rng.standard_normal(shape, np.float32) / 2, rng.standard_normal(shape[1], np.float32))
        for shape in zip(sizes[:-1], sizes[1:], strict=True)
    ]
    return NetworkMap(network, input_scaler, output_scaler)


def make_observation_map(kind, rng, observations, offset=0.0):
    """Return a map from (2, 3) to (2, 2), for `observations` that have this `offset`."""
    if kind == "column":
        gains = np.array([2, -0.5, 0, 1])
        return ColumnMap(
            [5, 0, 0, 2], gains, [1, 2, 3, 4 + offset] - gains * offset, (2, 3), (2, 2)
        )
    if kind == "exact_linear":
        weights = rng.standard_normal((6, 4)) * (np.arange(6) != 2)[:, None]
        return LinearMap(weights, offset * (1 - weights.sum(axis=0)), (2, 3), (2, 2))
    return make_network_map(rng, observations, (8, 8) if kind == "nonlinear" else (), offset)


def make_actuator_translator(**changes):
    identity = ColumnMap([0, 1], [1, 1], [0, 0], (2,), (2,))
    translator = Translator(
        identity, ("a", "b"), ("x", "y"), Report("Aligned", 1.0, True), ACTION_MAP
    )
    return replace(
        translator, action_names=tuple("uvw"), source_action_names=tuple("pqr"), **changes
    )


def test_a_column_map_follows_its_formula_in_float64():
    mapping = ColumnMap([2, 0, 0], [2, -1, 0], [1, LARGE_OFFSET, 7], (3,), (3,))
    actual = mapping(np.float32([[0.25, 9, 3], [1, 9, 4]]))
    expected = np.array([[7, LARGE_OFFSET - 0.25, 7], [9, LARGE_OFFSET - 1, 7]])
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_linear_map_passes_a_column_exactly_and_ignores_an_unused_one():
    weights = [[1, 0, 0], [0, 0, 0], [0, 0.5, 2], [0, -2, 0.5]]
    mapping = LinearMap(weights, [0, 1, 0], (4,), (3,))
    actual = mapping(np.array([[LARGE_OFFSET + 0.1, np.nan, 2, 4]]))
    np.testing.assert_array_equal(actual, np.array([[LARGE_OFFSET + 0.1, -6, 6]]), strict=True)
    with pytest.raises(ValueError, match=r"weights: found shape \(4, 3\); expected \(3, 3\)"):
        replace(mapping, input_shape=(3,))


def test_a_column_map_flips_an_image_and_has_a_small_file(rng, tmp_path):
    shape = (64, 64, 3)
    indices = np.arange(64 * 64 * 3).reshape(shape)[:, ::-1].ravel()
    mapping = ColumnMap(
        indices, np.full(indices.size, -1), np.full(indices.size, 255), shape, shape
    )
    Translator(mapping).save(tmp_path / "translator.npz")
    images = rng.integers(256, size=(5, *shape), dtype=np.uint8)
    actual = Translator.load(tmp_path / "translator.npz")(images)
    np.testing.assert_array_equal(actual, 255 - images[:, :, ::-1])
    assert (tmp_path / "translator.npz").stat().st_size < 400_000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": [0, 1, 3]}, "indices: found 0 to 3; expected 0 to 2"),
        ({"indices": [0, 1, -1]}, "indices: found -1"),
        ({"gains": [1, 1]}, r"gains: found shape \(2,\)"),
    ],
)
def test_an_inconsistent_column_map_is_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        replace(ACTION_MAP, **changes)


@pytest.mark.parametrize("changes", [{"indices": [0, 0, 1]}, {"gains": [1, 0, 1]}])
def test_only_a_bijection_is_inverted(changes):
    with pytest.raises(ValueError, match="invertible"):
        replace(ACTION_MAP, **changes).invert()


def test_translate_action_inverts_the_action_map(rng):
    translator = make_actuator_translator()
    target_actions = rng.standard_normal((3, 3))
    source_actions = ACTION_MAP(target_actions)
    np.testing.assert_allclose(translator.translate_action(source_actions), target_actions)
    np.testing.assert_allclose(translator.translate_action(source_actions[0]), target_actions[0])
    assert translator.translate_action({"r": -2, "q": 5, "p": 2}).tolist() == [4, 0.5, -5]
    with pytest.raises(ValueError, match=r"actions: found shape \(2,\); expected \(3,\)"):
        translator.translate_action([1.0, 2.0])


@pytest.mark.parametrize(
    ("dtype", "expected_dtype"),
    [(np.float32, np.float32), (np.float64, np.float64), (np.int64, np.float64)],
)
def test_translate_action_returns_floats(dtype, expected_dtype):
    actual = make_actuator_translator().translate_action(np.array([2, 5, -2], dtype))
    np.testing.assert_array_equal(actual, np.array([4, 0.5, -5], expected_dtype), strict=True)


def test_without_an_action_map_actions_are_unchanged():
    action = {"gripper": 1}
    assert make_actuator_translator(action_map=None).translate_action(action) is action


@pytest.mark.parametrize("kind", ["column", "exact_linear", "linear"])
@pytest.mark.parametrize("offset", [0.0, LARGE_OFFSET])
def test_the_affine_map_reproduces_the_translator(rng, kind, offset):
    observations = rng.standard_normal((50, 2, 3)) + offset
    translator = Translator(make_observation_map(kind, rng, observations, offset))
    weights, bias = translator.get_affine_map()
    assert weights.dtype == bias.dtype == np.float64
    actual = observations.reshape(50, 6) @ weights + bias
    np.testing.assert_allclose(actual, translator(observations).reshape(50, 4), rtol=0, atol=1e-5)


def test_a_nonlinear_map_has_no_affine_form(rng):
    translator = Translator(make_observation_map("nonlinear", rng, rng.random((50, 2, 3))))
    with pytest.raises(ValueError, match="nonlinear"):
        translator.get_affine_map()


@pytest.mark.parametrize("kind", ["column", "exact_linear", "linear", "nonlinear"])
def test_a_translator_is_saved_whole(rng, tmp_path, kind):
    observations = rng.random((50, 2, 3))
    row = {"name": "p", "terms": [], "offset": np.float32(1), "error": None}
    report = Report(
        "Not aligned",
        actuators=[row | {"is_assignment_certain": np.False_}],
        diagnoses=[{"code": "ambiguous", "column": None, "message": "Another map fits."}],
    )
    translator = make_actuator_translator(
        observation_map=make_observation_map(kind, rng, observations),
        names=tuple("abcdef"),
        source_names=tuple("wxyz"),
        report=report,
    )
    translator.save(tmp_path / "translator.npz")
    loaded = Translator.load(tmp_path / "translator.npz")
    for name in ("names", "source_names", "action_names", "source_action_names", "report"):
        assert getattr(loaded, name) == getattr(translator, name)
    np.testing.assert_array_equal(loaded(observations), translator(observations))
    assert loaded.translate_action([2, 5, -2]).tolist() == [4, 0.5, -5]


@pytest.mark.parametrize("kind", ["column", "exact_linear", "linear", "nonlinear"])
@pytest.mark.parametrize("offset", [0.0, LARGE_OFFSET])
def test_onnxruntime_reproduces_the_translator(rng, tmp_path, kind, offset):
    observations = rng.standard_normal((50, 2, 3)) + offset
    translator = Translator(make_observation_map(kind, rng, observations, offset))
    path = tmp_path / "translator.onnx"
    translator.export_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    model = onnx.load(path)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)

    (actual,) = onnxruntime.InferenceSession(path).run(None, {"observation": observations})
    expected = translator(observations)
    assert np.ptp(expected, axis=0).max() > 0.1
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5, strict=True)


@pytest.mark.parametrize("kind", ["column", "nonlinear"])
def test_the_onnx_model_has_the_action_map_and_the_names(rng, tmp_path, kind):
    observations = rng.random((50, 2, 3))
    observation_map = make_observation_map(kind, rng, observations)
    translator = make_actuator_translator(observation_map=observation_map, names=tuple("abcdef"))
    translator.export_onnx(tmp_path / "translator.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "translator.onnx")

    # Each branch runs with an empty batch for the other.
    inputs = {"observation": observations[:0], "source_action": np.array([[2.0, 5, -2]])}
    assert session.run(["action"], inputs)[0].tolist() == [[4, 0.5, -5]]
    inputs = {"observation": observations, "source_action": np.empty((0, 3))}
    (actual,) = session.run(["source_observation"], inputs)
    np.testing.assert_allclose(actual, translator(observations), atol=1e-5)

    metadata = session.get_modelmeta().custom_metadata_map
    assert {key: json.loads(text) for key, text in metadata.items()} == {
        "names": list("abcdef"),
        "source_names": list("xy"),
        "action_names": list("uvw"),
        "source_action_names": list("pqr"),
        "aligned": True,
    }


@pytest.mark.parametrize("seed", range(2 * len(SEEDS)))
def test_onnxruntime_reproduces_a_stateful_translator_over_episodes(tmp_path, seed):
    case = make_stateful_case(seed)
    assert case.is_first.sum() > 1
    path = tmp_path / "translator.onnx"
    case.translator.export_onnx(path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    memory_size = session.get_inputs()[-1].shape[1]

    # A batch of two environments, of which the second replays the log backwards.
    cases = [case, case._replace(observations=case.observations[::-1], actions=case.actions[::-1])]
    expected = np.stack([each.translate_rows() for each in cases], axis=1)
    for index, is_first in enumerate(case.is_first):
        if is_first:
            memory = np.zeros((2, memory_size))
        actions = np.float64([each.actions[index] for each in cases])
        inputs = {
            "observation": np.array([each.observations[index] for each in cases]),
            "source_action": np.zeros_like(actions),
            "memory": memory,
        }
        (actual,) = session.run(["source_observation"], inputs)
        np.testing.assert_allclose(actual, expected[index], atol=2e-5, strict=True)
        *outputs, memory = session.run(None, inputs | {"source_action": actions})
        if case.translator.action_map:
            np.testing.assert_allclose(outputs[1], case.translator.translate_action(actions))
