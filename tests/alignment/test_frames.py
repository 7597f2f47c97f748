"""Camera to camera, on a pendulum that is rendered as two stacked frames."""

from functools import cache

import numpy as np
import pytest

import dynaae_np as dynaae
from dynaae_np.alignment.frames.dataset import fit_slow_features, sample_frame_rows
from dynaae_np.alignment.settings import FrameSettings, Thresholds
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.logs import fit_action_encoder
from dynaae_np.mappings import ColumnMap
from dynaae_np.types import TransitionBatch
from synthetic_systems import SHORT_TRAINING_CONFIG, align_without_raising

IMAGE_SIZE = 10
TIME_STEP = 0.05
EPISODE_COUNT = 300
EPISODE_LENGTH = 20
SHORT_ROW_COUNT = 3000
CORNER_MASK = np.pad(np.ones((1, 1), np.uint8), (0, IMAGE_SIZE - 1))
LIMITS = Thresholds()


@cache
def simulate_pendulum(seed, is_hanging=False):
    """Return each transition's three consecutive angles from upright, (n, 3), and its torque."""
    rng = np.random.default_rng(seed)
    angles = [rng.uniform(-np.pi, np.pi, EPISODE_COUNT)]
    velocities = rng.uniform(-3, 3, EPISODE_COUNT)
    if is_hanging:
        angles = [rng.normal(np.pi, 0.4, EPISODE_COUNT)]
        velocities = rng.normal(0, 1.5, EPISODE_COUNT)
    torques = rng.uniform(-2, 2, (EPISODE_LENGTH + 1, EPISODE_COUNT))
    for torque in torques:
        velocities = velocities + TIME_STEP * (15 * np.sin(angles[-1]) + 4 * torque)
        angles.append(angles[-1] + TIME_STEP * velocities)
    windows = np.lib.stride_tricks.sliding_window_view(np.transpose(angles), 3, axis=1)
    return windows.reshape(-1, 3), torques[1:].T.reshape(-1, 1)


def render_frames(angles, roll=0.0, shift=0j):
    axis = np.linspace(-1.2, 1.2, IMAGE_SIZE)
    tips = 1j * np.exp(1j * (angles + roll))
    points = (axis - 1j * axis[:, None] - shift) / tips[..., None, None]
    distances = np.abs(points - points.real.clip(0, 1))
    return np.uint8(255 * np.clip(1.2 - 3 * distances, 0, 1))


def render_moved_frames(angles):
    """Roll, shift, mirror and invert the view."""
    return 255 - render_frames(angles, roll=0.8, shift=0.1 - 0.05j)[..., ::-1]


def make_log(seed, render=render_frames, is_hanging=False):
    angles, torques = simulate_pendulum(seed, is_hanging)
    return dynaae.Transitions(render(angles[:, :2]), torques, render(angles[:, 1:]))


def align_to_source(target, **options):
    """Align a short log of each domain, which is enough for any map but a linear one."""
    logs = (log.take(slice(SHORT_ROW_COUNT)) for log in (make_log(100), target))
    return dynaae.align(*logs, **options)


@pytest.fixture(scope="module")
def moved_translator():
    return dynaae.align(make_log(100), make_log(101, render_moved_frames))


@pytest.fixture(scope="module")
def camera_agent(tmp_path_factory):
    """The clone of a policy that reads both the angle and the speed, after saving and loading."""
    log = make_log(100)
    previous_angles, angles, _ = simulate_pendulum(100)[0].T
    torques = np.tanh(np.sin(angles) + 3 * (angles - previous_angles))[:, None]
    path = tmp_path_factory.mktemp("agent") / "agent.npz"
    dynaae.train(log, (log.observations, torques), config=SHORT_TRAINING_CONFIG).save(path)
    return dynaae.Agent.load(path)


def test_same_camera_gives_the_identity():
    target = make_log(101)
    translator = align_to_source(target)
    assert isinstance(translator.observation_map, ColumnMap)
    assert "map_type=identity" in translator.report.verdict
    np.testing.assert_array_equal(translator(target.observations), target.observations)


@pytest.mark.parametrize(
    ("render", "metric"),
    [
        (lambda angles: render_frames(angles)[..., ::-1], "implied_action_bias"),
        (lambda angles: render_frames(angles, roll=0.35), "implied_action_bias"),
        (lambda angles: render_frames(angles, shift=0.15), "frame_error_ratio"),
        (lambda angles: render_frames(angles)[:, ::-1], "implied_action_bias"),
        (lambda angles: render_frames(angles) | 255 * CORNER_MASK, "frame_error_ratio"),
    ],
    ids=["mirrored", "rolled", "shifted", "reversed stack", "occluded"],
)
def test_similar_view_is_not_the_identity(render, metric):
    with pytest.raises(dynaae.AlignmentError) as caught:
        align_to_source(make_log(101, render), map_type="identity")
    limit = getattr(LIMITS, f"max_{metric}")
    assert caught.value.translator.report.measures[metric] > limit


def test_moved_camera_keeps_pixels_and_frame_differences(moved_translator):
    angles = simulate_pendulum(102)[0][:, :2]
    expected = render_frames(angles).astype(float)
    frames = moved_translator(render_moved_frames(angles))
    assert "map_type=linear" in moved_translator.report.verdict
    assert np.mean((frames - expected) ** 2) < 0.25**2 * expected.var(axis=0).mean()
    difference_gain = np.diff(frames, axis=1).std() / np.diff(expected, axis=1).std()
    assert difference_gain == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(
    "render", [render_frames, pytest.param(render_moved_frames, marks=pytest.mark.slow)]
)
def test_adapt_keeps_the_actions_of_a_loaded_agent(camera_agent, render):
    angles = simulate_pendulum(102)[0][:, :2]
    adapted = dynaae.adapt(camera_agent, make_log(101, render))
    expected = camera_agent.act(render_frames(angles))
    tolerance = 1e-5 if render is render_frames else 0.1
    assert np.abs(adapted.act(render(angles)) - expected).mean() < tolerance * expected.std()


def test_saved_map_validates_until_the_camera_moves_again(moved_translator, tmp_path):
    moved_translator.save(tmp_path / "translator.npz")
    translator = dynaae.Translator.load(tmp_path / "translator.npz")
    source = make_log(100)
    report = translator.validate(source, make_log(102, render_moved_frames))
    assert report.aligned
    assert report.measures["coverage_error_ratio"] < 1
    rolled = make_log(102, lambda angles: render_moved_frames(angles + 0.35))
    assert not translator.validate(source, rolled).aligned


def test_map_of_a_hanging_pendulum_is_refused_for_the_states_that_it_cannot_draw():
    source = make_log(100, is_hanging=True).take(slice(1500))
    target = make_log(101, render_moved_frames, is_hanging=True).take(slice(1500))
    translator = align_without_raising(source, target)
    assert translator.report.measures["tail_growth"] > LIMITS.max_tail_growth
    report = translator.validate(make_log(100), target)
    assert report.measures["coverage_error_ratio"] > LIMITS.max_frame_error_ratio


def test_blurred_frames_fail_in_their_differences_and_in_the_policy():
    def render_blurred_frames(angles):
        return np.mean([render_frames(angles, roll) for roll in (-0.35, 0, 0.35)], axis=0)

    def read_speed(frames):
        assert frames.dtype == np.uint8
        return [np.abs(np.diff(frames.astype(float), axis=0)).max() / 255]

    with pytest.raises(dynaae.AlignmentError) as caught:
        align_to_source(
            make_log(101, render_blurred_frames), map_type="identity", policy=read_speed
        )
    measures = caught.value.translator.report.measures
    assert measures["difference_gain_error"] > LIMITS.max_difference_gain_error
    assert measures["policy_error"] > LIMITS.max_policy_error


def test_actions_without_visible_effect_cannot_confirm_the_identity():
    source, target = (make_log(seed).take(slice(SHORT_ROW_COUNT)) for seed in (100, 101))
    for log in (source, target):
        log.actions = np.random.default_rng(100).permutation(log.actions)
    with pytest.raises(dynaae.AlignmentError, match="insufficient_data: implied_action_noise"):
        dynaae.align(source, target, map_type="identity")


@pytest.mark.parametrize("options", [{"map_type": "nonlinear"}, {"map_actions": True}])
def test_options_for_state_sensors_are_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        align_to_source(make_log(101).take(slice(100)), **options)


def test_slow_features_do_not_depend_on_the_mixing():
    rng = np.random.default_rng(100)
    signals = np.sin(np.arange(2000)[:, None] * [0.5, 0.03, 1.3])
    mixed = signals @ rng.standard_normal((3, 3))
    batch = TransitionBatch(mixed[:-1], np.zeros((len(mixed) - 1, 1)), mixed[1:])
    features = fit_slow_features(MidpointTransitions.from_batch(batch), 3)(mixed)
    correlations = np.corrcoef(features, signals[:, [1, 0, 2]], rowvar=False)[:3, 3:]
    np.testing.assert_allclose(np.abs(correlations), np.eye(3), atol=0.02)


def test_previous_actions_follow_interleaved_environments():
    frames = np.array([0.0, 10, 1, 11, 2, 12])[:, None]
    log = dynaae.Transitions(frames, frames + 0.5, frames + 1)
    encoder = fit_action_encoder(log.actions)
    rows = sample_frame_rows([log], encoder, FrameSettings(), np.random.default_rng(100))
    actions, previous_actions = rows.actions[np.argsort(rows.indices)].T
    np.testing.assert_allclose(previous_actions, [0, 0, *actions[:4]], atol=1e-6)
