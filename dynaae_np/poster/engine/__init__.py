"""A small neural-network library on autograd: layers, losses and an optimiser."""

from dynaae_np.poster.engine.fast import Adam, apply_dense_layer
from dynaae_np.poster.engine.losses import compute_mse
from dynaae_np.poster.engine.mlp import forward, init_mlp
from dynaae_np.poster.engine.training import minimize_adam
