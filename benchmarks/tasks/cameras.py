"""Control problems seen through cameras: their logs, their source policies and their returns."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched
from pathlib import Path

import gymnasium
import numpy as np

import dynaae_np as dynaae
from dynaae_np import gym
from dynaae_np.poster.engine import forward
from dynaae_np.types import Array
from harness.result_cache import TASKS_DIRECTORY, ResultCache
from tasks import rendering, simulation
from tasks.control import CONTROLLERS
from tasks.rendering import Camera, StateHistory, extract_state
from tasks.simulation import Policy, Sensors
from tasks.supervised_map import RegressionSettings, fit_supervised_map

TRANSITION_COUNT = 20_000
EPISODE_COUNT = 10
FRONT_CAMERA = Camera(rendering.compute_pendulum_joints)
VIEWS: dict[str, Sensors] = {
    "state": extract_state,
    "front": FRONT_CAMERA,
    "moved": FRONT_CAMERA.change_viewpoint(),
    "moved the other way": replace(FRONT_CAMERA, roll=-1.1, shift=0.08j - 0.05, tilt=0.1j - 0.2),
    "moved, in color": FRONT_CAMERA.change_viewpoint().change_colors(),
    "gymnasium": rendering.GymnasiumFrames(),
    "acrobot": Camera(rendering.compute_acrobot_joints, 32).change_viewpoint(),
    "mountain car": Camera(rendering.compute_mountain_car_joints, 32).change_viewpoint(),
    "cartpole": Camera(rendering.compute_cartpole_joints, 32).change_viewpoint(),
}
LOG_SEED_OFFSETS = {"source": 0, "target": simulation.TARGET_SEED_OFFSET}


def render_transitions(histories: dynaae.Transitions, view: str) -> dynaae.Transitions:
    """Return a log of `histories` as `VIEWS[view]` shows it."""
    render = VIEWS[view]
    return histories.replace(
        observations=render(histories.observations),
        next_observations=render(histories.next_observations),
    )


def compute_difference_norms(frames: Array) -> Array:
    """Return the Euclidean norm of each difference of two `frames` (..., 2, size, size, 1)."""
    differences = np.diff(frames.astype(np.float32), axis=-4)
    return np.sqrt(np.sum(differences**2, axis=(-4, -3, -2, -1)))


def estimate_pendulum_state(frames: Array, speed_scale: float) -> Array:
    """Estimate (cosine, sine, angular velocity) from two frames of `FRONT_CAMERA`.

    The angle is that of the intensity's centroid. The speed is `speed_scale` times the norm of
    the frames' difference, so it is underestimated in blurred frames.
    """
    points, _ = rendering.compute_pixel_grid(FRONT_CAMERA)
    previous_centroid, centroid = np.sum(frames[..., 0] * points, axis=(1, 2)) / 1j
    angle = np.angle(centroid)
    direction = np.sign(np.angle(centroid * np.conj(previous_centroid)))
    speed = speed_scale * compute_difference_norms(frames)
    return np.array([np.cos(angle), np.sin(angle), direction * speed])


class CameraTask:
    """One environment, source view, source policy and seed. The `get_` methods cache on disk.

    Args:
        env_id: A key of `CONTROLLERS`.
        source_view: A key of `VIEWS`.
        seed: The run's seed.
        cache_directory: The parent directory of the cache.
        reads_differences: Whether a policy behind a camera uses `estimate_pendulum_state`,
            instead of an MLP that is regressed on the pixels.
    """

    def __init__(
        self,
        env_id: str,
        source_view: str,
        seed: int,
        cache_directory: Path,
        reads_differences: bool = False,
    ) -> None:
        self.env_id = env_id
        self.source_view = source_view
        self.seed = seed
        self.reads_differences = reads_differences
        modules = "cameras.py", "control.py", "rendering.py", "simulation.py", "supervised_map.py"
        code = [TASKS_DIRECTORY / module for module in modules]
        self.cache = ResultCache.open(
            cache_directory, "camera-baselines", *code, gymnasium.__version__
        )

    def get_transitions(self, domain: str, view: str) -> dynaae.Transitions:
        """Return the random log of the `domain` "source" or "target", as `view` shows it.

        The target's has no rewards.
        """
        seed = self.seed + LOG_SEED_OFFSETS[domain]

        def render_log() -> dynaae.Transitions:
            histories = self.cache.get_or_collect_transitions(
                (self.env_id, seed),
                lambda: gym.collect(StateHistory(self.env_id), TRANSITION_COUNT, seed=seed),
            )
            return render_transitions(histories, view)

        log = self.cache.get_or_collect_transitions((self.env_id, seed, view), render_log)
        return log if domain == "source" else log.replace(rewards=None)

    def get_supervised_map(self, domain: str, input_view: str, output_view: str) -> Callable:
        """Return a map of one observation between two views, regressed on the log of `domain`."""

        def fit_arrays() -> list[Array]:
            inputs = self.get_transitions(domain, input_view).observations
            outputs = self.get_transitions(domain, output_view).observations
            network = fit_supervised_map(inputs, outputs, self.seed, RegressionSettings())
            parameters = [array.astype(np.float32) for layer in network for array in layer]
            return [np.array(outputs.shape[1:]), *parameters]

        key = self.env_id, self.seed, domain, input_view, output_view
        output_shape, *parameters = self.cache.get_or_compute_arrays(key, fit_arrays)
        network = list(batched(parameters, 2, strict=True))
        return lambda x: forward(network, x.reshape(1, -1).astype(np.float32)).reshape(output_shape)

    @cached_property
    def policy(self) -> Policy:
        """The controller. Behind a camera, it acts on a state that is estimated from the frames."""
        controller = CONTROLLERS[self.env_id]
        if self.source_view == "state":
            return controller
        if self.reads_differences:
            key = self.env_id, self.seed, "speed scale"
            speed_scale = self.cache.get_or_compute_value(key, self._fit_speed_scale)
            estimate_state = partial(estimate_pendulum_state, speed_scale=speed_scale)
        else:
            estimate_state = self.get_supervised_map("source", self.source_view, "state")
        return lambda frames: controller(estimate_state(frames))

    def get_reference_returns(self) -> list[float]:
        """Return the mean returns in the source of random actions and of the policy."""
        return self.cache.get_or_compute_value(
            self._make_key("reference"),
            lambda: [self._compute_mean_return(x, self.source_view) for x in (None, self.policy)],
        )

    def get_supervised_return(self, view: str) -> float:
        """Return the normalized return in `view`, behind a map that is regressed on true pairs."""

        def compute_return() -> float:
            translate = self.get_supervised_map("target", view, self.source_view)
            return self.compute_normalized_return(
                lambda frames: self.policy(translate(frames)), view
            )

        return self.cache.get_or_compute_value(self._make_key("supervised", view), compute_return)

    def compute_translated_return(self, translator: dynaae.Translator, view: str) -> float:
        """Return the normalized return in `view` of the source's policy behind `translator`."""
        return self.compute_normalized_return(translator.make_controller(self.policy), view)

    def compute_normalized_return(self, policy: Policy, view: str) -> float:
        """Return the normalized return of a `policy` that reads `view`."""
        mean_return = self._compute_mean_return(policy, view)
        return simulation.normalize_return(mean_return, *self.get_reference_returns())

    def _fit_speed_scale(self) -> float:
        """Regress the speed on the norm of the frames' difference, through the origin."""
        norms = compute_difference_norms(self.get_transitions("source", "front").observations)
        speeds = np.abs(self.get_transitions("source", "state").observations[:, 2])
        return float(norms @ speeds / (norms @ norms))

    def _compute_mean_return(self, policy: Policy | None, view: str) -> float:
        env = StateHistory(self.env_id)
        return simulation.compute_mean_return(env, policy, EPISODE_COUNT, self.seed, VIEWS[view])

    def _make_key(self, *parts: str) -> tuple:
        return self.env_id, self.source_view, self.reads_differences, self.seed, *parts
