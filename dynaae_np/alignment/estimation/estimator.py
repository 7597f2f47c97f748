"""Combine the dynamics and the moments into one estimate of a correction, with its error.

Neither kind of evidence always wins. The dynamics cannot see a position's origin, and other physics
mislead them. Moments are noisy, and another behavior misleads them. So both become linear
conditions on the correction x, weighted by inverse variances as in the generalized method of
moments:

    gradient + fisher @ x = 0      for the likelihood of each dataset
    residuals + jacobian @ x = 0   for its moments, and those of its episodes' first rows

The variances come from resampling whole episodes of both domains, plus a bias: the dynamics
model's on the source's own rows, and the moments' excess misfit. The error follows from the same
variances.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dynaae_np.alignment.dynamics import DynamicsModel
from dynaae_np.alignment.estimation.corrections import CorrectionSpace
from dynaae_np.alignment.estimation.discrepancy import DiscrepancyTest
from dynaae_np.alignment.estimation.dynamics_term import DynamicsTerm
from dynaae_np.alignment.estimation.evidence import (
    Evidence,
    combine_evidence,
    compute_design_effect,
)
from dynaae_np.alignment.estimation.moment_conditions import (
    MomentConditions,
    compare_all_rows,
    compare_initial_rows,
)
from dynaae_np.alignment.prediction_error import find_nearest_dataset
from dynaae_np.alignment.sampling import (
    drop_extreme_actions,
    is_random_behavior,
    thin_stationary_rows,
)
from dynaae_np.alignment.transitions import MidpointTransitions
from dynaae_np.numerics.solvers import minimize_bfgs
from dynaae_np.types import EPSILON, Array, Generator

ROUGH_START_ROWS = 2000  # enough to find the basin
ROUGH_DELTA_NOISE = 0.1  # of the RMS delta; about the residual of a rough map
ROUGH_MOMENT_VARIANCE = 0.1  # weak motors change the moments, which must then give way
MAX_ROUGH_STEPS = 5  # a start with wrong motor gains has a long valley to follow
ROUGH_STEP_TOLERANCE = 3  # in standard errors; the precise steps do the rest
MAX_STEPS = 3  # the weights settle quickly
STEP_TOLERANCE = 0.6  # in standard errors; a shorter step leaves the weights as they are
MIN_ROWS = 6000  # of a dataset, for the dynamics; beyond these the model's errors dominate
ROWS_PER_PARAMETER = 40  # a linear map has more parameters, and gains from more rows
MAX_SOLVER_ITERATIONS = 6  # the next step linearizes again anyway
SOLVER_TOLERANCE = 0.3  # in standard errors of a typical parameter
PROXIMAL_WEIGHT = 0.5  # the model's own errors give a curvature of this order
PRIOR_VARIANCE = 1  # features are standardized, so a correction is of order 1 at most
UNCANCELLED_BIAS_FRACTION = 0.5  # the model's bias differs between two datasets
ROUGH_MODEL_ERROR_FRACTION = 0.3  # the added noise is the rest of the residuals
SPURIOUS_SLOPE = 0.3  # the norm of that gradient, in nats for each standard deviation
SPURIOUS_CURVATURE = 5  # the norm of the curvature that those errors give
MIN_SPURIOUS_SCALE = 0.01  # for an actuator, which may have no effect at all
REFERENCE_ROWS = 6000  # of the source, to measure the model's bias
UNTRUSTED_DISCREPANCY = 0.5  # in nats; at this misfit the moments are as credible


class Estimate(NamedTuple):
    """The result of `Estimator.estimate`.

    Attributes:
        matrix: The correction I + D, shape (m, m).
        covariance: That of its error, as the q parameters of a correction to apply after it.
        discrepancy: The result of `DiscrepancyTest.measure`.
    """

    matrix: Array
    covariance: Array
    discrepancy: float


class _Reference(NamedTuple):
    """The fit on a source dataset, where the correct parameters are 0.

    Attributes:
        bias: The parameters that the model prefers, shape (q,).
        sampling_errors: A factor of its covariance when episodes are resampled, shape (G, q).
        term: That of its rows, corrected by `bias`.
        discrepancy_test: Compares a target's residuals with those of these rows.
    """

    bias: Array
    sampling_errors: Array
    term: DynamicsTerm
    discrepancy_test: DiscrepancyTest


class _DynamicsFit(NamedTuple):
    """The evidence of one dataset's dynamics, and the misfit that its own best map leaves."""

    evidence: Evidence
    discrepancy: float


class Estimator:
    """Estimates corrections within one space.

    Args:
        dynamics: The source's dynamics model.
        space: The corrections, with q parameters.
        rng: The source of the subsamples and of the Monte Carlo estimates.
        delta_noise: See `_add_noise`.
        uses_policy_moments: Whether the moments of a policy's dataset count as evidence.
    """

    def __init__(
        self,
        dynamics: DynamicsModel,
        space: CorrectionSpace,
        rng: Generator,
        delta_noise: float,
        uses_policy_moments: bool,
    ) -> None:
        self.dynamics = dynamics
        self.space = space
        self.rng = rng
        self.delta_noise = delta_noise
        self.uses_policy_moments = uses_policy_moments
        self._identity = np.eye(space.parameter_count)
        self._references: dict[int, _Reference] = {}

    def improve_rough_start(self, targets: list[MidpointTransitions]) -> Array:
        """Follow noisy dynamics from a rough map into its basin, with only weak moments.

        Args:
            targets: Shuffled datasets in the coordinates of the space.

        Returns:
            The correction I + D.
        """
        row_count = ROUGH_START_ROWS // len(targets)
        samples = [each.select_rows(slice(row_count)) for each in targets]
        samples = [self._add_noise(sample, ROUGH_DELTA_NOISE) for sample in samples]
        matrix = self.space.make_matrix(np.zeros(self.space.parameter_count))
        for _ in range(MAX_ROUGH_STEPS):
            parts = []
            for sample in samples:
                corrected = self.space.apply_matrix(sample, matrix)
                term = self._make_term(corrected)
                covariance = term.fisher_information / len(corrected)
                parts.append(
                    self._weigh_minimum(
                        term, self._minimize(term), covariance, ROUGH_MODEL_ERROR_FRACTION
                    )
                )
                moments = self._compare_moments(corrected)
                parts += [each.weigh(ROUGH_MOMENT_VARIANCE) for each in moments]
            evidence = combine_evidence(parts, PRIOR_VARIANCE)
            step = evidence.solve()
            matrix = matrix @ self.space.make_matrix(step)
            if _measure_step(step, evidence) < ROUGH_STEP_TOLERANCE:
                break
        return matrix

    def estimate(self, targets: list[MidpointTransitions]) -> Estimate:
        """Estimate the correction of shuffled datasets that are nearly correct, in coordinates."""
        targets = [self._add_noise(target, self.delta_noise) for target in targets]
        matrix = self.space.make_matrix(np.zeros(self.space.parameter_count))
        for _ in range(MAX_STEPS):
            corrected = [self.space.apply_matrix(target, matrix) for target in targets]
            fits = [self._fit_dynamics(dataset) for dataset in corrected]
            moments = [each for dataset in corrected for each in self._compare_moments(dataset)]
            parts = [fit.evidence for fit in fits] + [each.weigh() for each in moments]
            evidence = combine_evidence(parts, PRIOR_VARIANCE)
            step = evidence.solve()
            matrix = matrix @ self.space.make_matrix(step)
            if _measure_step(step, evidence) < STEP_TOLERANCE:
                break

        weights = [np.trace(fit.evidence.information) + EPSILON for fit in fits]
        discrepancy = float(np.average([fit.discrepancy for fit in fits], weights=weights))
        return Estimate(
            matrix, self._compute_covariance(evidence, moments, discrepancy), discrepancy
        )

    def score_terms(self, target: MidpointTransitions) -> Array:
        """Estimate the nats that each further weight between coordinates would gain, (c, c).

        This is Rao's score test, less the slope that the model has on the source's own rows.
        """
        reference, term = self._make_target_term(self._add_noise(target, self.delta_noise))
        slopes, variances = self._correct_term(term, reference.bias).compute_term_slopes()
        source_slopes, _ = reference.term.compute_term_slopes()
        return (slopes - source_slopes) ** 2 / (2 * variances + EPSILON)

    def _make_target_term(self, target: MidpointTransitions) -> tuple[_Reference, DynamicsTerm]:
        """Return the nearest source dataset's fit, and the term of enough of the target's rows."""
        source_index = find_nearest_dataset(self.space.references, target)
        row_count = max(MIN_ROWS, ROWS_PER_PARAMETER * self.space.parameter_count)
        sample = drop_extreme_actions(target, self.space.references)
        term = self._make_term(sample.select_rows(slice(row_count)))
        return self._get_reference(source_index), term

    def _compare_moments(self, target: MidpointTransitions) -> list[MomentConditions]:
        """Compare all rows, and if possible the initial ones, with the nearest source dataset's."""
        references = self.space.references
        source = references[find_nearest_dataset(references, target)]
        conditions = []
        if self.uses_policy_moments or is_random_behavior(target):
            conditions.append(compare_all_rows(target, source, self.space))
        if initial := compare_initial_rows(target, source, self.space):
            conditions.append(initial)
        return conditions

    def _fit_dynamics(self, target: MidpointTransitions) -> _DynamicsFit:
        """Minimize a dataset's likelihood cost, and find how far to trust the minimum."""
        reference, term = self._make_target_term(target)
        row_count = len(term.transitions)
        minimum = self._minimize(term)

        # Misfit is measured at this minimum, so that wrong moments cannot discredit the dynamics.
        term_at_minimum = self._correct_term(term, minimum)
        discrepancy = reference.discrepancy_test.measure(term_at_minimum)

        # Few episodes span few directions, so the others get the average design effect.
        fisher = term.fisher_information
        factor = np.vstack(
            [term_at_minimum.gradient_error_factor, reference.sampling_errors @ fisher]
        )
        design_effect = compute_design_effect(factor, np.diag(fisher) / row_count)
        covariance = factor.T @ factor + design_effect / row_count * fisher
        bias_gradient = UNCANCELLED_BIAS_FRACTION * self._compute_hessian(term) @ reference.bias
        covariance += np.outer(bias_gradient, bias_gradient)
        # The source's residuals are the model's errors. Any excess in the target is real noise.
        ratios = reference.term.residual_sizes / (term_at_minimum.residual_sizes + EPSILON)
        model_error_fraction = float(np.mean(np.minimum(ratios, 1) ** 2))
        evidence = self._weigh_minimum(
            term, minimum - reference.bias, covariance, model_error_fraction
        )
        return _DynamicsFit(evidence, discrepancy)

    def _weigh_minimum(
        self, term: DynamicsTerm, minimum: Array, covariance: Array, model_error_fraction: float
    ) -> Evidence:
        """Express a result of `_minimize` as evidence.

        Args:
            term: The term that was minimized.
            minimum: The parameters, less those that a correct map would give, shape (q,).
            covariance: That of the cost's gradient, shape (q, q).
            model_error_fraction: The part of the residual variance that is the model's own error.
        """
        gradient = -self._compute_hessian(term) @ minimum
        fisher = term.fisher_information
        # The model's own errors give the cost a slope and a curvature, even where the true dynamics
        # give none. So the sensors' directions of little curvature fade out.
        _, output_indices = self.space.parameter_indices
        scale = model_error_fraction / self.space.parameter_count**0.5
        scales = np.where(output_indices < self.space.dimension, scale, MIN_SPURIOUS_SCALE)
        covariance = covariance + np.diag(scales * SPURIOUS_SLOPE) ** 2
        fading = np.linalg.solve(fisher + np.diag(scales * SPURIOUS_CURVATURE), fisher).T
        return Evidence.from_conditions(fading @ gradient, fading @ fisher, covariance)

    def _compute_hessian(self, term: DynamicsTerm) -> Array:
        """Approximate the Hessian of a term's cost with the proximal penalty."""
        return term.fisher_information + PROXIMAL_WEIGHT * self._identity

    def _minimize(self, term: DynamicsTerm) -> Array:
        """Find the parameters (q,) that minimize a term's cost plus a proximal penalty, by BFGS."""

        def compute_value_and_gradient(parameters: Array) -> tuple[float, Array]:
            value, gradient = term.compute_value_and_gradient(parameters)
            penalty = PROXIMAL_WEIGHT * parameters @ parameters / 2
            return value + penalty, gradient + PROXIMAL_WEIGHT * parameters

        count = self.space.parameter_count
        return minimize_bfgs(
            compute_value_and_gradient,
            np.zeros(count),
            np.linalg.inv(self._compute_hessian(term)),
            tolerance=SOLVER_TOLERANCE**2 * count / len(term.transitions),
            max_iterations=MAX_SOLVER_ITERATIONS,
        ).point

    def _add_noise(self, transitions: MidpointTransitions, fraction: float) -> MidpointTransitions:
        """Add white noise to the deltas' states, of this fraction of the source's RMS delta.

        It smooths away local minima. It also keeps the residuals of exactly linear relations above
        the variance floor, at which a map would gain by shrinking.
        """
        to_states = self.space.to_states.weights
        deltas = np.vstack([each.deltas for each in self.space.references]) @ to_states
        noise = self.rng.standard_normal((len(transitions), to_states.shape[1]), np.float32)
        noise *= fraction * np.sqrt(np.mean(deltas**2))
        return replace(transitions, deltas=transitions.deltas + noise @ np.linalg.pinv(to_states))

    def _make_term(self, transitions: MidpointTransitions) -> DynamicsTerm:
        sample = thin_stationary_rows(transitions, self.rng)
        return DynamicsTerm(self.dynamics, sample, self.space, self.rng)

    def _correct_term(self, term: DynamicsTerm, parameters: Array) -> DynamicsTerm:
        """Return the term of the same rows after a correction."""
        corrected = self.space.apply_matrix(term.transitions, self.space.make_matrix(parameters))
        return DynamicsTerm(self.dynamics, corrected, self.space, self.rng)

    def _get_reference(self, source_index: int) -> _Reference:
        if source_index not in self._references:
            self._references[source_index] = self._fit_reference(source_index)
        return self._references[source_index]

    def _fit_reference(self, source_index: int) -> _Reference:
        """Fit the correction of a source dataset, which is the model's bias."""
        dataset = self.space.references[source_index].select_rows(slice(REFERENCE_ROWS))
        term = self._make_term(self._add_noise(dataset, self.delta_noise))
        bias = self._minimize(term)
        hessian = self._compute_hessian(term)
        term = self._correct_term(term, bias)
        sampling_errors = np.linalg.solve(hessian, term.gradient_error_factor.T).T
        return _Reference(bias, sampling_errors, term, DiscrepancyTest(term))

    def _compute_covariance(
        self, evidence: Evidence, moments: list[MomentConditions], discrepancy: float
    ) -> Array:
        """Compute the covariance of the parameters' errors, shape (q, q)."""
        # Rounding can take a direction of an ill-conditioned sum below the prior's information.
        eigenvalues, eigenvectors = np.linalg.eigh(evidence.information)
        variances = 1 / np.maximum(eigenvalues, 1 / PRIOR_VARIANCE)
        covariance = (eigenvectors * variances) @ eigenvectors.T

        # Where the dynamics misfit, they cannot overrule the moments, so disagreement is error.
        doubt = min(discrepancy / UNTRUSTED_DISCREPANCY, 1)
        for conditions in moments:
            unbiased = replace(conditions, bias_variances=np.zeros_like(conditions.residuals))
            disagreement = combine_evidence([unbiased.weigh()], PRIOR_VARIANCE).solve()
            covariance += doubt**2 / len(moments) * np.outer(disagreement, disagreement)
        return covariance


def _measure_step(step: Array, evidence: Evidence) -> float:
    """Return the root mean square of a step, shape (q,), in standard errors."""
    return float(np.mean(step * (evidence.information @ step))) ** 0.5
