"""A linear map to the source's states: a search from many starts, and then a precise estimate."""

from dataclasses import replace
from itertools import product

import numpy as np

from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.maps.actuators import list_action_maps
from dynaae_np.alignment.maps.fitting import (
    FittedMap,
    MapEstimation,
    improve_rough_map,
    is_adequate,
    rank_candidates,
)
from dynaae_np.alignment.maps.linear_search import (
    find_local_minima,
    generate_initial_maps,
    optimize_candidate,
)
from dynaae_np.alignment.maps.reflection_search import try_reflected_sensors
from dynaae_np.alignment.maps.search import Candidate
from dynaae_np.alignment.networks import compose_networks
from dynaae_np.alignment.problem import AlignmentProblem, CandidateMap, MapType
from dynaae_np.alignment.source_model import SourceModel
from dynaae_np.alignment.validation.metrics import compute_known_column_error
from dynaae_np.alignment.whitening import estimate_signal_subspace
from dynaae_np.numerics.affine import AffineMap
from dynaae_np.numerics.regression import fit_ridge_regression
from dynaae_np.types import Generator, MLPParameters


def fit_mixed_sensors(source: SourceModel, problem: AlignmentProblem, rng: Generator) -> FittedMap:
    """Fit a linear map of the sensors: from the initial map if that suffices, or by a search."""
    initial = problem.initial
    refitted = None
    if initial and initial.map_type is MapType.LINEAR and not initial.is_ambiguous:
        space = CorrectionSpace.for_states(source)
        network = compose_networks(initial.candidate.network, [space.from_features])
        start = improve_rough_map(
            source, problem, space, initial.candidate._replace(network=network), rng
        )
        refitted = MapEstimation(
            source, problem, MapType.LINEAR, space, start, rng
        ).keep_unchanged()
        if is_adequate(refitted, problem):
            return refitted

    fit = fit_linear_map(source, problem, rng, guess=refitted)
    if problem.actuators and not (problem.map_actions or is_adequate(fit, problem)):
        # If another order or sign of the actuators explains all, no sensor takes their blame.
        likeliest, *_ = list_action_maps(source, problem, rng)
        if np.any(np.diag(likeliest.weights) <= 0):
            rewired = fit_linear_map(source, replace(problem, map_actions=True), rng)
            return rewired if is_adequate(rewired, problem) else fit
    return fit


def fit_linear_map(
    source: SourceModel,
    problem: AlignmentProblem,
    rng: Generator,
    nonlinear_map: CandidateMap | None = None,
    guess: FittedMap | None = None,
) -> FittedMap:
    """Find the affine map to the source's states that has the least prediction error.

    Args:
        source: The source's model, with states of dimension d.
        problem: The target's transitions and the user's constraints.
        rng: The source of the random restarts and the added noise.
        nonlinear_map: A fixed network that precedes the affine map, and the action map to use.
        guess: An earlier map, as one more start.

    Returns:
        The map from the target's features to d states, including `nonlinear_map`.
    """
    target = problem.split.train
    dimension = source.state_dimension
    guesses = []
    if nonlinear_map:
        map_type = MapType.NONLINEAR
        preprocessor = nonlinear_map.network
        action_maps = [nonlinear_map.action_map]
        if len(preprocessor[-1][1]) == dimension:
            guesses.append(nonlinear_map)
    else:
        map_type = MapType.LINEAR
        preprocessor = [estimate_signal_subspace(target, dimension)]
        action_maps = [problem.identity_action_map]
        if problem.map_actions:
            action_maps = list_action_maps(source, problem, rng)
        if target.dimension == source.pooled_features.dimension:
            guesses.append(CandidateMap([source.state_encoder], action_maps[0]))
    if guess:
        network = compose_networks(guess.candidate.network, [guess.space.to_states])
        action_map = guess.candidate.action_map if problem.map_actions else action_maps[0]
        guesses.append(CandidateMap(network, action_map))

    candidates = _search_linear_maps(source, problem, preprocessor, action_maps, guesses, rng)
    space = CorrectionSpace.for_states(source)
    candidates = _keep_consistent_maps(source, problem, candidates) or candidates
    finalists = rank_candidates(source, problem, space, candidates)
    best = finalists[0]
    if problem.map_actions:  # the search kept the actuators' gains at their first estimates
        best = improve_rough_map(source, problem, space, best, rng)
    fit = MapEstimation(source, problem, map_type, space, best, rng).keep_unchanged()
    return replace(fit, finalists=finalists)


def _search_linear_maps(
    source: SourceModel,
    problem: AlignmentProblem,
    preprocessor: MLPParameters,
    action_maps: list[AffineMap],
    guesses: list[CandidateMap],
    rng: Generator,
) -> list[CandidateMap]:
    """Find the local minima among the affine maps that follow `preprocessor`.

    Args:
        source: The source's model.
        problem: The target's transitions.
        preprocessor: The fixed first part of the map.
        action_maps: The maps of the actions that compete.
        guesses: Maps to the states that may be nearly correct, as further starts.
        rng: The source of the random restarts and the added noise.
    """
    inputs = problem.split.train.apply_network(preprocessor)

    # Moments depend on the behavior, so each pair of datasets gives its own initial maps.
    moment_rows = inputs
    if len(problem.target_datasets) > 1:
        moment_rows = max(problem.split.train_datasets, key=len).apply_network(preprocessor)
    candidates = []
    for action_map, (index, dataset) in product(action_maps, enumerate(source.train_datasets)):
        rows = moment_rows.apply_action_map(action_map)
        initial_maps = generate_initial_maps(dataset, rows, rng)
        candidates += [Candidate(each, 0, action_map, index) for each in initial_maps]
    for guess, index in product(guesses, range(len(source.train_datasets))):
        states = guess.apply(problem.split.train).midpoints
        initial_map = fit_ridge_regression(inputs.midpoints, states)
        candidates.append(Candidate(initial_map, 0, guess.action_map, index))

    candidates = find_local_minima(source, inputs, candidates, rng)
    if source.pooled_features.dimension == source.state_dimension:
        candidates = try_reflected_sensors(source, inputs, candidates, rng)
    if inputs.dimension > source.state_dimension:  # later corrections cannot reweigh the sensors
        candidates = [optimize_candidate(source, inputs, each, rng) for each in candidates]
    return [
        CandidateMap(compose_networks(preprocessor, [each.affine_map]), each.action_map)
        for each in candidates
    ]


def _keep_consistent_maps(
    source: SourceModel, problem: AlignmentProblem, candidates: list[CandidateMap]
) -> list[CandidateMap]:
    """Keep the maps to states that agree with the known sensors."""
    if problem.sensors is None or not problem.sensors.known_features:
        return candidates
    known = problem.sensors.known_features
    readings = problem.split.train.midpoints

    def is_consistent(candidate: CandidateMap) -> bool:
        network = compose_networks(candidate.network, [source.state_decoder])
        features = problem.split.train.apply_network(network).midpoints
        error = compute_known_column_error(readings, features, known)
        return error <= problem.settings.thresholds.max_known_column_error

    return [candidate for candidate in candidates if is_consistent(candidate)]
