"""The package's one training loop."""

import math

import numpy as np
from autograd import grad
from autograd.tracer import getval
from tqdm import trange

from dynaae_np.poster.engine.fast import Adam, unflatten_parameters
from dynaae_np.poster.engine.optimizers import compute_learning_rate
from dynaae_np.poster.types import Array, LossHistory, Objective, TrainingResult

MAX_CURVE_POINTS = 200  # enough for a plot, and it keeps a saved report small


def minimize_adam(
    optimizer: Adam,
    objective: Objective,
    label: str,
    step_count: int,
    peak_learning_rate: float,
    decay_fraction: float = 1,
) -> TrainingResult:
    """Minimise the sum of an objective's terms by stochastic gradient steps.

    Args:
        optimizer: Holds the networks, which are updated in place.
        objective: Maps (networks, step index) to named scalar losses on a new minibatch.
        label: The title of the progress bar, which is shown only on a terminal.
        step_count: The number of gradient steps.
        peak_learning_rate: See `compute_learning_rate`.
        decay_fraction: See `compute_learning_rate`.

    Returns:
        The trained networks, and the history of each term.

    Raises:
        FloatingPointError: A term or a parameter is not finite.
    """
    history: LossHistory = {}
    advice = f"lower the learning rate from {peak_learning_rate:g}"

    def compute_total_loss(parameter_vector: Array, step: int) -> Array:
        terms = objective(unflatten_parameters(parameter_vector, optimizer.networks), step)
        for name, term in terms.items():
            value = float(getval(term))
            if not math.isfinite(value):
                message = f"the {name} loss is not finite ({value} at step {step}); {advice}"
                raise FloatingPointError(message)
            history.setdefault(name, []).append(value)
        first_term, *other_terms = terms.values()
        return sum(other_terms, start=first_term)

    with np.errstate(all="ignore"):  # an overflow is reported once, as FloatingPointError
        for step in trange(step_count, desc=label, disable=None, leave=False):
            gradient = grad(compute_total_loss)(optimizer.parameter_vector, step)
            rate = compute_learning_rate(step, step_count, peak_learning_rate, decay_fraction)
            optimizer.apply_gradient(gradient, rate)
    if not np.isfinite(optimizer.parameter_vector).all():
        raise FloatingPointError(f"the weights are not finite after {step_count} steps; {advice}")
    return optimizer.networks, history


def downsample_loss_history(stage: str, history: LossHistory) -> LossHistory:
    """Average each loss term over at most `MAX_CURVE_POINTS` contiguous blocks of steps.

    Args:
        stage: The prefix of the result's keys, `source` or `target`.
        history: The value of each term at each step.

    Returns:
        The block means of each term, under the key `stage/term`.
    """
    curves = {}
    for term, losses in history.items():
        blocks = np.array_split(losses, min(MAX_CURVE_POINTS, len(losses)))
        curves[f"{stage}/{term}"] = [float(block.mean()) for block in blocks]
    return curves
