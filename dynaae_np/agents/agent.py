"""The agent: a cloned policy and its latent model, behind the user's own shapes and units."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from dynaae_np.agents.samples import get_samples_path, read_samples, stage_samples
from dynaae_np.config import Config
from dynaae_np.files import prefix_errors
from dynaae_np.logs import (
    ActionEncoder,
    ObservationScaler,
    SensorNames,
    select_columns_by_name,
    validate_numeric_array,
    validate_row_shape,
)
from dynaae_np.mappings import NetworkMap
from dynaae_np.poster.engine import forward
from dynaae_np.poster.networks import predict_next_observations
from dynaae_np.report import Report
from dynaae_np.storage.serialization import (
    AGENT_FILE,
    Entry,
    deserialize_action_encoder,
    deserialize_names,
    deserialize_network,
    deserialize_record,
    deserialize_report,
    open_model_file,
    serialize_as_json,
    serialize_network,
    serialize_record,
    write_model_file,
)
from dynaae_np.translator import Translator, apply_in_batches
from dynaae_np.types import Array, FilePath, MLPParameters, NetworkParameters, TransitionBatch


class Domain(NamedTuple):
    """The parts of an agent that belong to one domain.

    Attributes:
        space: Scales the domain's observations to features.
        networks: Its `encoder`, its `decoder` and, unless tied, its `next_decoder`. Also the
            aligned map, as `translator`, unless stage 3 has run.
        names: The names of its sensors.
    """

    space: ObservationScaler
    networks: NetworkParameters
    names: SensorNames | None = None


@dataclass(frozen=True, eq=False)
class Agent:
    """Made by `train`, `adapt` or `Agent.load`. Methods take one item or a batch of them.

    Attributes:
        config: The settings that it was trained and adapted with.
        report: The result of cloning or, after `adapt`, of validation.
        actions: Converts between the user's actions and the networks'.
        shared: The `dynamics` and the `policy`, which serve every domain.
        domain: The domain that it acts in.
        source_domain: The domain that it was trained in.
        samples: Scaled transitions of each source log, which `adapt` aligns to. Empty if the agent
            was loaded without its samples file.
        visited: (n, feature_count), scaled observations from the demonstrations.
        action_names: The names of an action's columns.
        missing_samples_path: The samples file that `load` did not find, if any.
    """

    config: Config
    report: Report
    actions: ActionEncoder = field(repr=False)
    shared: NetworkParameters = field(repr=False)
    domain: Domain = field(repr=False)
    source_domain: Domain = field(repr=False)
    samples: list[TransitionBatch] = field(repr=False)
    visited: Array = field(repr=False)
    action_names: tuple[str, ...] | None = field(default=None, repr=False)
    missing_samples_path: Path | None = field(default=None, repr=False)

    @property
    def source(self) -> Self:
        """The same agent, acting in the source. The two share their latent space."""
        return replace(self, domain=self.source_domain)

    @property
    def sample_observations(self) -> Array:
        """The observations of all `samples`, (m, feature_count)."""
        return np.vstack([sample.observations for sample in self.samples])

    @property
    def source_curves(self) -> dict[str, Any]:
        """The report's loss curves of stages 1 and 2."""
        return {
            key: curve for key, curve in self.report.curves.items() if key.startswith("source/")
        }

    @cached_property
    def translate(self) -> Translator:
        """The translator to the source: the aligned map, or else the encoder and source decoder."""
        network = self.domain.networks.get("translator") or self._join_encoder_and_source_decoder()
        return Translator(
            NetworkMap(network, self.domain.space, self.source_domain.space),
            self.domain.names,
            self.source_domain.names,
            self.report,
            action_names=self.action_names,
            source_action_names=self.action_names,
        )

    def act(self, observations: Any) -> Any:
        """Return the policy's action for each observation, in the units of the source's logs."""

        def choose_actions(latents: Array) -> Array:
            return self.actions.decode(forward(self.shared["policy"], latents))

        return self._apply_to_latents(observations, choose_actions)

    def encode(self, observations: Any) -> Array:
        """Return each observation's posterior mean, (latent_size,) or (n, latent_size)."""
        return self._apply_to_latents(observations, np.asarray)

    def decode(self, codes: Any) -> Array:
        """Return the observation of each latent in `codes`, (latent_size,) or (n, latent_size)."""

        def decode_batch(latents: Array) -> Array:
            features = forward(self.domain.networks["decoder"], latents.astype(np.float32))
            return self.domain.space.inverse_transform(features)

        return apply_in_batches(decode_batch, "codes", codes, (self.config.latent_size,))

    def predict_next(self, observations: Any, actions: Any) -> Array:
        """Return the observation that the dynamics model predicts after each action."""
        return self.imagine(self.encode(observations), actions)

    def imagine(self, codes: Any, actions: Any) -> Array:
        """Predict next observations from latents, which may come from another domain's encoder.

        Args:
            codes: (latent_size,) or (n, latent_size).
            actions: One action, or n of them.

        Returns:
            One observation of this agent's domain, or n of them.
        """
        codes = apply_in_batches(np.asarray, "codes", codes, (self.config.latent_size,))
        actions = select_columns_by_name(actions, self.action_names)
        actions = validate_numeric_array("actions", actions)
        if codes.ndim == 1:
            return self.imagine(codes[None], actions[None])[0]
        actions = np.atleast_1d(actions)
        if len(actions) != len(codes):
            raise ValueError(f"actions: found {len(actions)}; expected {len(codes)}, one a row")
        networks = self.domain.networks | self.shared
        features = predict_next_observations(networks, codes, self.actions.encode(actions))
        return self.domain.space.inverse_transform(features)

    def require_samples(self) -> None:
        """Raise a ValueError that names the missing file if the agent has no source samples."""
        if not self.samples:
            raise ValueError(
                "agent: it has no source samples, because it was loaded without "
                f"{self.missing_samples_path or 'its samples file'}. Put that file, which `save` "
                "wrote, beside the agent's file and load it again"
            )

    def save(self, path: FilePath) -> None:
        """Write the agent to `path`, and its logged rows beside it, as `NAME.samples.npz`.

        After any failure the two files hold a complete agent, the old one or the new one.
        """
        entry = {
            "config": serialize_as_json(self.config),
            "report": serialize_as_json(self.report),
            "actions": serialize_record(self.actions),
            "action_names": self.action_names,
            "shared": _serialize_networks(self.shared),
            **_serialize_domain(self.source_domain, "source"),
        }
        if self.domain is not self.source_domain:
            entry |= _serialize_domain(self.domain, "domain")
        if not self.samples:
            write_model_file(path, AGENT_FILE, entry)
            return
        with stage_samples(path, self.samples, self.visited) as digest:
            write_model_file(path, AGENT_FILE, entry | {"samples_digest": json.dumps(digest)})

    @classmethod
    def load(cls, path: FilePath) -> Self:
        """Read an agent of this release or an earlier one, with its samples file if that exists."""
        with open_model_file(path, AGENT_FILE) as entry:
            if entry["format_version"] == 1:
                entry = _upgrade_format_1(entry)
            source_domain = _deserialize_domain(entry, "source")
            is_adapted = "domain_space" in entry
            agent = cls(
                deserialize_record(Config, entry["config"]),
                deserialize_report(entry["report"]),
                deserialize_action_encoder(entry["actions"]),
                _deserialize_networks(entry["shared"]),
                _deserialize_domain(entry, "domain") if is_adapted else source_domain,
                source_domain,
                samples=[],
                visited=np.empty((0, len(source_domain.space.inverse_projection)), np.float32),
                action_names=deserialize_names(entry.get("action_names")),
            )
            agent._validate_networks()
            if entry["format_version"] < 3:  # the samples are in the agent's own file
                return agent._attach_samples(entry)

        if "samples_digest" not in entry:
            return agent
        samples_path = get_samples_path(path)
        if not samples_path.exists():
            return replace(agent, missing_samples_path=samples_path)
        samples_entry = read_samples(samples_path, entry["samples_digest"])
        with prefix_errors(samples_path):
            return agent._attach_samples(samples_entry)

    def _apply_to_latents(self, observations: Any, function: Callable[[Array], Array]) -> Any:
        """Encode one observation or a batch, and apply `function` to the posterior means."""
        scaler, networks, names = self.domain

        def process_batch(batch: Array) -> Array:
            posterior_parameters = forward(networks["encoder"], scaler.transform(batch))
            return function(posterior_parameters[:, : self.config.latent_size])

        observations = select_columns_by_name(observations, names)
        return apply_in_batches(process_batch, "observations", observations, scaler.shape)

    def _join_encoder_and_source_decoder(self) -> MLPParameters:
        """Return one network that decodes the posterior mean as the source's features.

        No activation separates the encoder's last layer (W1, b1) from the decoder's first layer
        (W2, b2), so they merge into the layer (W1 W2, b1 W2 + b2).
        """
        *encoder_layers, (encoder_weights, encoder_bias) = self.domain.networks["encoder"]
        (decoder_weights, decoder_bias), *decoder_layers = self.source_domain.networks["decoder"]
        mean_columns = slice(self.config.latent_size)
        weights = encoder_weights[:, mean_columns] @ decoder_weights
        bias = encoder_bias[mean_columns] @ decoder_weights + decoder_bias
        return [*encoder_layers, (weights, bias), *decoder_layers]

    def _validate_networks(self) -> None:
        """Run every network once, so that inconsistent arrays fail on loading and not in use."""
        for agent in (self, self.source):
            observation = agent.domain.space.mean
            agent.decode(agent.encode(observation))
            agent.predict_next(observation, agent.act(observation))
            agent.translate(observation)

    def _attach_samples(self, entry: Entry) -> Self:
        """Return a copy with the `samples` and `visited` of `entry`, if they fit its networks."""
        feature_shape = (len(self.source_domain.space.inverse_projection),)
        _, policy_bias = self.shared["policy"][-1]
        samples = [deserialize_record(TransitionBatch, item) for item in entry["samples"].values()]
        for batch in samples:
            expected_shapes = [
                (len(batch.observations), *row_shape)
                for row_shape in (feature_shape, policy_bias.shape, feature_shape)
            ]
            shapes = [array.shape for array in batch]
            if shapes != expected_shapes:
                raise ValueError(f"samples: found shapes {shapes}; expected {expected_shapes}")
        validate_row_shape("visited", entry["visited"], feature_shape)
        return replace(self, samples=samples, visited=entry["visited"])


def _serialize_networks(networks: NetworkParameters) -> Entry:
    return {name: serialize_network(network) for name, network in networks.items()}


def _deserialize_networks(entry: Entry) -> NetworkParameters:
    return {name: deserialize_network(network) for name, network in entry.items()}


def _serialize_domain(domain: Domain, prefix: str) -> Entry:
    return {
        f"{prefix}_space": serialize_record(domain.space),
        f"{prefix}_networks": _serialize_networks(domain.networks),
        f"{prefix}_names": domain.names,
    }


def _deserialize_domain(entry: Entry, prefix: str) -> Domain:
    return Domain(
        deserialize_record(ObservationScaler, entry[f"{prefix}_space"]),
        _deserialize_networks(entry[f"{prefix}_networks"]),
        deserialize_names(entry.get(f"{prefix}_names")),
    )


def _upgrade_format_1(entry: Entry) -> Entry:
    """Return an entry of format 1, which has one sample and no `visited`, with format 2's keys."""
    config = deserialize_record(Config, entry["config"])
    if not (config.target_steps and config.has_target_loss):
        # Its adaptation settings served a loss that no longer exists.
        config = config.replace_adaptation_settings(Config())
    return entry | {
        "config": serialize_record(config),
        "samples": {"0": entry["sample"]},
        "visited": entry["sample"]["observations"],
    }
