"""The published method, complete. It imports nothing else of the package.

Read digits, engine, settings, networks, objectives, stages and __main__, in that order.
"""

from dynaae_np.poster.engine import (
    Adam,
    apply_dense_layer,
    compute_mse,
    forward,
    init_mlp,
    minimize_adam,
)
