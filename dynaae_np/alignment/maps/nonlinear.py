"""The choice of a network that precedes the linear map."""

from dynaae_np.alignment.maps.fitting import FittedMap
from dynaae_np.alignment.maps.linear import fit_linear_map
from dynaae_np.alignment.maps.mlp import fit_mlp_map
from dynaae_np.alignment.maps.spline import fit_sensor_linearization, fit_spline_map
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.linalg import compute_covariance, compute_eigendecomposition
from dynaae_np.types import Generator

MAX_RESIDUAL_VARIANCE_FRACTION = 0.1  # beyond d components, if the sensors only saturate
MIN_LINEARIZATION_GAIN = 2  # curves reduce the residuals of linear sensors by far less


def fit_nonlinear_sensor_map(
    source: SourceModel, problem: AlignmentProblem, affine_fit: FittedMap, rng: Generator
) -> FittedMap:
    """Fit a spline to each sensor if they are only mildly nonlinear, and otherwise an MLP.

    Args:
        source: The source's model, with states of dimension d.
        problem: The target's transitions, of d or more sensors.
        affine_fit: The best permutation or linear map, which also gives the action map.
        rng: The source of all randomness.
    """
    action_map = _get_action_map(problem, affine_fit)
    if not _is_near_subspace(source, problem):
        return fit_network_map(source, problem, action_map, rng)
    target = problem.split.train.apply_action_map(action_map)
    initial_map = compose_networks(affine_fit.candidate.network, [affine_fit.space.to_states])
    network = fit_spline_map(
        source.pooled_states, source.dynamics, target, initial_map, problem.settings.training, rng
    )
    return fit_linear_map(source, problem, rng, CandidateMap(network, action_map))


def fit_linearized_map(
    source: SourceModel, problem: AlignmentProblem, affine_fit: FittedMap, rng: Generator
) -> FittedMap | None:
    """Fit splines if redundant sensors show that they are nonlinear, and otherwise return None.

    The dynamics may hide such a nonlinearity in sensor noise, although it makes a linear map err.
    The arguments are those of `fit_nonlinear_sensor_map`.
    """
    if not _is_near_subspace(source, problem):
        return None
    train = problem.split.train
    rough_states = affine_fit.map_to_states(train).observations
    network, gain = fit_sensor_linearization(train.observations, rough_states)
    if gain < MIN_LINEARIZATION_GAIN:
        return None
    nonlinear_map = CandidateMap(network, _get_action_map(problem, affine_fit))
    return fit_linear_map(source, problem, rng, nonlinear_map, affine_fit)


def fit_network_map(
    source: SourceModel, problem: AlignmentProblem, action_map: AffineMap, rng: Generator
) -> FittedMap:
    """Train an MLP, and run the linear search on its outputs, which finds its competitors."""
    target = problem.split.train.apply_action_map(action_map)
    initial = problem.initial
    initial_states = None
    if initial and initial.map_type is MapType.NONLINEAR and initial.follows_dynamics:
        network = compose_networks(initial.candidate.network, [source.state_encoder])
        initial_states = target.apply_network(network).midpoints
    network = fit_mlp_map(
        source.pooled_states, source.dynamics, target, problem.settings, rng, initial_states
    )
    return fit_linear_map(source, problem, rng, CandidateMap(network, action_map))


def _is_near_subspace(source: SourceModel, problem: AlignmentProblem) -> bool:
    """Test whether d principal components hold most variance, as if the sensors only saturate."""
    variances, _ = compute_eigendecomposition(compute_covariance(problem.split.train.observations))
    residual_fraction = variances[source.state_dimension :].sum() / variances.sum()
    return bool(residual_fraction < MAX_RESIDUAL_VARIANCE_FRACTION)


def _get_action_map(problem: AlignmentProblem, affine_fit: FittedMap) -> AffineMap:
    return affine_fit.candidate.action_map if problem.map_actions else problem.identity_action_map
