"""The sizes and schedules of the three stages."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The published recipe. docs/reproduction.md compares these values with the authors'."""

    # The networks.
    latent_size: int = 12
    width: int = 128  # of a hidden layer; half of it in the dynamics, policy and discriminator
    encoder_width: int = 128  # of the encoder's first layer
    tie_decoders: bool = False  # whether one decoder serves both x and x'
    absolute_loss: bool = True  # whether observations are compared by L1 loss, not squared loss

    # Source training (stage 1) and behaviour cloning (stage 2).
    source_steps: int = 3000
    source_batch: int = 64
    source_rate: float = 3e-3  # Adam's peak learning rate, in both stages
    prior_weight: float = 5e-4  # of the KL divergence from N(0, I)
    policy_steps: int = 2000
    cloning_batch: int = 128

    # Target adaptation (stage 3).
    target_steps: int = 1200  # by then a run has selected its local minimum
    target_batch: int = 64
    target_rate: float = 5e-3  # Adam's peak learning rate
    momentum: float = 0.5  # Adam's beta1
    reconstruction_weight: float = 1.0
    adversarial_weight: float = 0.04
    dynamics_weight: float = 3.0  # of the next-observation loss

    # This project's addition. The poster runs stage 3 once.
    max_restart_count: int = 16
