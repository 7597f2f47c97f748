"""Speed baselines for stage 3: plain autograd and PyTorch."""

from abc import ABC, abstractmethod
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.tracer import getval as stop_gradient

from dynaae_np.poster.engine.layers import LEAKY_RELU_SLOPE, apply_plain_dense_layer
from dynaae_np.poster.engine.optimizers import compute_adam_step, compute_learning_rate
from dynaae_np.poster.networks import ACTION_INPUT_SCALE, init_discriminator
from dynaae_np.poster.settings import Settings
from dynaae_np.poster.stages import TARGET_BETA2, TARGET_DECAY_FRACTION
from dynaae_np.types import Array, Generator, NetworkParameters, TransitionBatch

type Tensor = Any  # an array of the trainer's library

TRAINABLE_NETWORKS = ("encoder", "decoder", "next_decoder")


class ReferenceTrainer(ABC):
    """Stage 3 under the poster's preset, with the same random draws as `stages.fit_target`.

    Args:
        networks: The target's initial encoder and decoders, and the frozen dynamics.
        transitions: The target's transitions.
        source_gaussians: (m, 2 * latent_size) outputs of the source's encoder.
        config: The settings of stage 3.
        rng: Draws the discriminator, minibatches and latents.
    """

    library: Any  # a module with exp, abs, mean and concatenate

    def __init__(
        self,
        networks: NetworkParameters,
        transitions: TransitionBatch,
        source_gaussians: Array,
        config: Settings,
        rng: Generator,
    ) -> None:
        self.transitions = transitions
        self.source_gaussians = source_gaussians
        self.config = config
        self.rng = rng
        self.networks = {
            name: [[self.convert_array(array.copy()) for array in layer] for layer in network]
            for name, network in (networks | init_discriminator(config, rng)).items()
        }

    @abstractmethod
    def convert_array(self, array: Array) -> Tensor:
        """Convert a NumPy array to the library's type."""

    @abstractmethod
    def apply_mlp(self, network: list, inputs: Tensor) -> Tensor:
        """Apply leaky ReLU layers, then a linear layer."""

    @abstractmethod
    def apply_softplus(self, inputs: Tensor) -> Tensor:
        """Compute log(1 + exp(inputs))."""

    @abstractmethod
    def run_step(self, step: int, learning_rate: float) -> None:
        """Update the target's networks and the discriminator once."""

    def fit(self) -> dict[str, list]:
        """Run all steps, and return the target's networks."""
        step_count = self.config.target_steps
        peak_rate = self.config.target_rate
        for step in range(step_count):
            rate = compute_learning_rate(step, step_count, peak_rate, TARGET_DECAY_FRACTION)
            self.run_step(step, rate)
        return {name: self.networks[name] for name in TRAINABLE_NETWORKS}

    def sample_rows(self, *arrays: Array) -> list[Tensor]:
        """Draw the same minibatch of rows from each array."""
        rows = self.rng.integers(len(arrays[0]), size=self.config.target_batch)
        return [self.convert_array(array[rows]) for array in arrays]

    def sample_latents(self, gaussians: Tensor) -> Tensor:
        """Draw (n, latent_size) latents from (n, 2 * latent_size) means and log stds."""
        size = self.config.latent_size
        noise = self.convert_array(self.rng.standard_normal((len(gaussians), size), np.float32))
        return gaussians[:, :size] + self.library.exp(gaussians[:, size:]) * noise

    def compute_loss(self, networks: dict[str, list]) -> tuple[Tensor, Tensor]:
        """Return the target's loss on a new minibatch, and that minibatch's latents."""
        library = self.library
        observations, actions, next_observations = self.sample_rows(*self.transitions)
        latents = self.sample_latents(self.apply_mlp(networks["encoder"], observations))
        dynamics_inputs = library.concatenate([latents, ACTION_INPUT_SCALE * actions], axis=1)
        next_latents = self.apply_mlp(networks["dynamics"], dynamics_inputs)
        logits = self.apply_mlp(networks["discriminator"], latents)
        residuals = self.apply_mlp(networks["decoder"], latents) - observations
        next_residuals = self.apply_mlp(networks["next_decoder"], next_latents) - next_observations
        loss = (
            self.config.reconstruction_weight * library.mean(library.abs(residuals))
            + self.config.adversarial_weight * library.mean(self.apply_softplus(-logits))
            + self.config.dynamics_weight * library.mean(library.abs(next_residuals))
        )
        return loss, latents

    def compute_discriminator_loss(self, discriminator: list, target_latents: Tensor) -> Tensor:
        """Return the logistic loss of classifying new source latents against `target_latents`."""
        source_latents = self.sample_latents(*self.sample_rows(self.source_gaussians))
        latents = self.library.concatenate([source_latents, target_latents], axis=0)
        signs = self.convert_array(np.repeat(np.float32([[1], [-1]]), len(target_latents), axis=0))
        logits = self.apply_mlp(discriminator, latents)
        return self.library.mean(self.apply_softplus(-signs * logits))


class AutogradTrainer(ReferenceTrainer):
    """The package's plain dense layer and plain Adam step, on parameters in nested containers."""

    library = anp

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.parameters = _list_arrays(self.networks, (*TRAINABLE_NETWORKS, "discriminator"))
        self.moments = [(np.zeros_like(array), np.zeros_like(array)) for array in self.parameters]

    def convert_array(self, array: Array) -> Tensor:
        """Return `array`, since autograd works on NumPy arrays."""
        return array

    def apply_mlp(self, network: list, inputs: Tensor) -> Tensor:
        """Apply unfused dense layers."""
        for weights, bias in network[:-1]:
            inputs = apply_plain_dense_layer(inputs, weights, bias, True)
        return apply_plain_dense_layer(inputs, *network[-1], False)

    def apply_softplus(self, inputs: Tensor) -> Tensor:
        """Compute softplus by `logaddexp`."""
        return anp.logaddexp(0, inputs)

    def compute_gradients(self) -> list[Array]:
        """Return the gradient for each array of `parameters`, on a new minibatch."""
        latents = None

        def compute_target_loss(trainable: dict[str, list]) -> Tensor:
            nonlocal latents
            loss, latents = self.compute_loss(self.networks | dict(trainable.items()))
            return loss

        trainable = {name: self.networks[name] for name in TRAINABLE_NETWORKS}
        gradients = grad(compute_target_loss)(trainable)
        gradients["discriminator"] = grad(self.compute_discriminator_loss)(
            self.networks["discriminator"], stop_gradient(latents)
        )
        return _list_arrays(gradients, (*TRAINABLE_NETWORKS, "discriminator"))

    def run_step(self, step: int, learning_rate: float) -> None:
        """Apply `compute_adam_step` to each array in turn."""
        for index, gradient in enumerate(self.compute_gradients()):
            theta = self.parameters[index]
            m, v = self.moments[index]
            theta[...], m, v = compute_adam_step(
                theta, gradient, m, v, step + 1, learning_rate, self.config.momentum, TARGET_BETA2
            )
            self.moments[index] = (m, v)


class TorchTrainer(ReferenceTrainer):
    """Eager PyTorch on one thread, with its default implementation of Adam."""

    def __init__(self, *arguments: Any) -> None:
        import torch  # optional, so imported only if this baseline runs

        torch.set_num_threads(1)
        self.library = torch
        super().__init__(*arguments)
        self.target_parameters = _list_arrays(self.networks, TRAINABLE_NETWORKS)
        parameters = self.target_parameters + _list_arrays(self.networks, ("discriminator",))
        for parameter in parameters:
            parameter.requires_grad_()
        self.optimizer = torch.optim.Adam(parameters, betas=(self.config.momentum, TARGET_BETA2))

    def convert_array(self, array: Array) -> Tensor:
        """Wrap `array` as a tensor, without copying."""
        return self.library.from_numpy(array)

    def apply_mlp(self, network: list, inputs: Tensor) -> Tensor:
        """Apply layers by `addmm`, as torch.nn.Linear does."""
        torch = self.library
        for weights, bias in network[:-1]:
            outputs = torch.addmm(bias, inputs, weights)
            inputs = torch.nn.functional.leaky_relu(outputs, LEAKY_RELU_SLOPE)
        weights, bias = network[-1]
        return torch.addmm(bias, inputs, weights)

    def apply_softplus(self, inputs: Tensor) -> Tensor:
        """Apply PyTorch's softplus."""
        return self.library.nn.functional.softplus(inputs)

    def run_step(self, step: int, learning_rate: float) -> None:
        """Backpropagate each loss into its own parameters, then step the optimiser."""
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.zero_grad()
        loss, latents = self.compute_loss(self.networks)
        loss.backward(inputs=self.target_parameters)
        self.compute_discriminator_loss(self.networks["discriminator"], latents.detach()).backward()
        self.optimizer.step()


def _list_arrays(networks: dict[str, list], names: tuple[str, ...]) -> list[Tensor]:
    """List every weight matrix and bias of the named networks, in order."""
    return [array for name in names for layer in networks[name] for array in layer]
