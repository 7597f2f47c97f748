"""Tuned values of the alignment, each with its reason: one frozen dataclass for each algorithm.

Pass only what differs from the defaults:

    settings = AlignmentSettings(mlp=MLPSettings(restart_count=10))
    translator = dynaae.align(source, target, settings=settings)

Features are standardized and states are whitened, so most values are fractions of a unit variance.
"""

from dataclasses import dataclass

from dynaae_np.alignment.frames.settings import FrameSettings
from dynaae_np.numerics.factor_analysis import FactorAnalysisSettings
from dynaae_np.numerics.graduated_assignment import GraduatedAssignmentSettings
from dynaae_np.numerics.robust import StudentTSettings


@dataclass(frozen=True)
class SamplingSettings:
    """Which rows are fitted, held out and evaluated (`sampling.py`)."""

    max_rows: int = 30_000  # of each dataset; more gain less than the dynamics model's own error
    max_revalidation_rows: int = 5000  # `Translator.validate` needs only to notice a change
    validation_interval: int = 5  # one row in this many is held out: enough, at little cost
    selection_interval: int = 10  # one row in this many selects: families differ clearly or not
    block_count: int = 100  # rows are held out in blocks, since adjacent rows are near copies
    sampled_block_count: int = 30  # from a longer log; long blocks split few episodes
    min_group_count: int = 12  # fewer episodes give no usable variance, so long ones are split
    max_group_count: int = 100  # more give little better, so short episodes are merged
    action_range_tolerance: float = 0.05  # of the range; an estimated gain is inexact
    min_rows_in_action_range: int = 400  # fewer cannot estimate a residual covariance
    max_evaluation_states: int = 2000  # of each dataset; enough to estimate a mean error
    min_policy_r_squared: float = 0.1  # random actions stay below this, even in a short dataset
    stationary_radius_fraction: float = 0.1  # of the mean squared radius; nearer rows are thinned
    stationary_keep_probability: float = 0.01  # a few rows suffice to describe a state of rest


@dataclass(frozen=True)
class WhiteningSettings:
    """Whitening and the choice of signal dimensions (`whitening.py`)."""

    significance_factor: float = 2  # over the noise bound, which assumes independent rows
    covariance_regularization: float = 1e-3  # ZCA must not amplify constant directions
    partial_exponent: float = 0.25  # for images: fine detail counts, but less than the outline


@dataclass(frozen=True)
class TrainingSettings:
    """Adam training of all the alignment's networks (`networks.py`)."""

    hidden_size: int = 96  # in equal time, narrow and deep fits contacts better than wide
    batch_size: int = 256  # with fewer rows, the interpreter's overhead dominates
    learning_rate: float = 0.016  # lower rates underfit, and stop in shallow local minima
    steps_per_sqrt_row: float = 14  # a short dataset is overfitted sooner


@dataclass(frozen=True)
class DynamicsSettings:
    """The source's dynamics model (`dynamics.py`)."""

    hidden_layer_count: int = 3  # contacts need depth
    relative_variance_floor: float = 1e-5  # of the mean squared delta; keeps likelihoods finite
    min_relative_variance: float = 1e-3  # its inverse is the maximum; prevents overflow in exp
    synthetic_row_fraction: float = 0.1  # enough to shape extrapolation without biasing the fit


@dataclass(frozen=True)
class SourceModelSettings:
    """The source's state space and datasets (`source_model.py`)."""

    max_state_dimension: int = 64  # more are treated as an image: BFGS's setup costs O(d^6)
    max_validation_rows: int = 2000  # of each dataset; enough to estimate a residual covariance


@dataclass(frozen=True)
class MomentMatchingSettings:
    """Initialization by moment matching (`moment_matching.py`)."""

    variance_floor: float = 1e-5  # keeps logarithms finite where a direction never moves
    std_epsilon: float = 1e-3  # a standardized statistic may be constant
    log_covariance_weight: float = 0.25  # brings log variances to the scale of the other moments
    initial_proximal_weight: float = 1e-3  # below the sampling noise of a moment
    final_proximal_weight: float = 1  # the magnitude of a moment
    proximal_iterations: int = 48  # the weight must grow slowly for weak moments to take effect
    cg_iterations: int = 12  # few suffice, since each solve starts from the previous solution
    reflection_skip_fraction: float = 0.5  # at lower weights, sampling noise undoes a reflection
    min_reflection_distance: float = 1  # in spectral norm; a reflected axis gives 2


@dataclass(frozen=True)
class PredictionErrorSettings:
    """The likelihood of a map, and its minimization (`likelihood.py`, `prediction_error.py`)."""

    kl_weight: float = 0.1  # small, because the two domains' behaviors may differ
    noise_penalty_weight: float = 0.25  # half the Jacobian term's, so it cannot cancel that term
    noise_penalty_threshold: float = 0.1  # the penalty starts at 1 / this times the source's noise
    covariance_regularization: float = 1e-3  # a state distribution may be degenerate
    noise_estimation_rows: int = 2000  # enough to choose among the grid's values
    min_noise_variance: float = 1e-3  # the grid spans the variances that the model can predict
    max_noise_variance: float = 1e3
    noise_grid_size: int = 12  # a factor of 3.5 apart; the refitted scatter absorbs the rest
    gradient_block_size: int = 2000  # the activations of one block fit the cache
    fisher_sample_size: int = 2000  # BFGS corrects a rough initial Hessian
    fisher_rows_per_parameter: int = 2  # additional rows, so that the estimate has full rank
    max_bfgs_iterations: int = 12  # after these, a restart with new noise estimates gains more
    line_search_trials: int = 4  # each costs one gradient
    min_line_search_step: float = 0.01  # a direction that needs a shorter step is unreliable


@dataclass(frozen=True)
class LinearSearchSettings:
    """The multi-start search for a linear map (`maps/linear_search.py`)."""

    random_restart_parameter_budget: int = 200  # only small states profit from random restarts
    max_rounds: int = 11  # the added noise is negligible long before the last
    min_rounds: int = 5  # until then, the added noise changes the cost in every round
    reflection_round: int = 4  # late enough for the best candidate to be near its minimum
    row_increment: int = 256  # more in each round: early rounds have many candidates to pay for
    noise_variance_decay: float = 0.1  # in each round; the noise smooths away local minima
    pruning_margin: float = 0.1  # per dimension; a candidate further behind does not recover
    cost_tolerance: float = 0.1  # a smaller change between rounds is sampling noise
    max_candidates: int = 5  # enough to retain the competitors of an ambiguous map
    min_candidate_distance: float = 1  # in spectral norm; nearer maps share a local minimum
    reflected_mode_count: int = 2  # after screening; a tilt has two axes, and either may be wrong
    max_mode_reflections: int = 3  # one for each axis of a body's orientation
    mode_reflection_rows: int = 2000  # a reflected mode costs a nat or more
    reflected_sensor_count: int = 2  # the axes of a plane that the dynamics barely feel
    covariate_ridge: float = 1e-3  # a position's delta is nearly its velocity
    reflection_rounds: int = 2  # of BFGS, for the other weights to adapt
    reflection_rows: int = 4000  # the evidence against a reflected plane is weak
    reflection_margin: float = 0.2  # per dimension; the other weights have not adapted to it yet
    reflection_screening_rows: int = 500  # enough to tell a large cost from a small one


@dataclass(frozen=True)
class PermutationSettings:
    """The assignment of columns (`maps/column_statistics.py`)."""

    outlier_clip: float = 5  # in standard deviations, so that a few impacts do not set a moment
    precision_ridge: float = 0.01  # partial correlations of nearly redundant columns are noise
    min_relative_speed: float = 1e-3  # a goal never moves within an episode
    min_column_weight: float = 0.3  # a goal still has one sample in each episode
    correlation_scale: float = 0.3  # stronger ones saturate, or each limb freezes on its own
    pair_weight: float = 0.5  # balances the saturated correlations against single-column statistics
    max_cost_ratio: float = 2  # the cost is mostly sampling noise, which varies within this factor
    max_action_maps: int = 4  # for mixed sensors, each needs a search of its own


@dataclass(frozen=True)
class EstimationSettings:
    """The precise estimate of a map, and its error (`estimation/estimator.py`)."""

    rough_start_rows: int = 2000  # enough to find the basin
    rough_delta_noise: float = 0.1  # of the RMS delta; about the residual of a rough map
    rough_moment_variance: float = 0.1  # weak motors change the moments, which must then give way
    rough_model_error_fraction: float = 0.3  # the added noise is the rest of the residuals
    max_rough_steps: int = 5  # a start with wrong motor gains has a long valley to follow
    rough_step_tolerance: float = 3  # in standard errors; the precise steps do the rest
    delta_noise: float = 0.005  # above the model's variance floor; more would cost precision
    max_steps: int = 3  # the weights settle quickly
    step_tolerance: float = 0.6  # in standard errors; a shorter step leaves the weights as they are
    min_rows: int = 6000  # of a dataset, for the dynamics; beyond these the model's errors dominate
    rows_per_parameter: int = 40  # a linear map has more parameters, and gains from more rows
    max_solver_iterations: int = 6  # the next step linearizes again anyway
    solver_tolerance: float = 0.3  # in standard errors of a typical parameter
    proximal_weight: float = 0.5  # the model's own errors give a curvature of this order
    spurious_slope: float = 0.3  # the norm of that gradient, in nats for each standard deviation
    spurious_curvature: float = 5  # the norm of the curvature that those errors give
    min_spurious_scale: float = 0.01  # for an actuator, which may have no effect at all
    prior_variance: float = 1  # features are standardized, so a correction is of order 1 at most
    reference_rows: int = 6000  # of the source, to measure the model's bias
    uncancelled_bias_fraction: float = 0.25  # the bias differs a little between two datasets
    overfit_noise_factor: float = 2  # sampling noise stays within this factor of its expectation
    absorbed_misfit_ratio: float = 2  # a map absorbs more of other physics than it leaves
    untrusted_discrepancy: float = 0.5  # in nats; at this misfit the moments are as credible


@dataclass(frozen=True)
class MomentConditionSettings:
    """The conditions that both domains have equal moments (`estimation/moment_conditions.py`)."""

    covariance_regularization: float = 1e-3  # of each pooled variance; resets may be deterministic
    sampling_tolerance: float = 2  # a variance from few episodes is known within this factor
    max_standardized_residual: float = 2  # a condition that fails by more is down-weighted
    min_episode_count: int = 10  # fewer first observations give no usable variance
    max_initial_fraction: float = 0.5  # if more rows start an episode, the rows are not episodes


@dataclass(frozen=True)
class DiscrepancySettings:
    """The regression that finds systematic residuals (`estimation/discrepancy.py`)."""

    tolerance: float = 0.015  # of each dimension's variance; the model errs so on any new episode
    regressor_clip: float = 4  # in standard deviations; it must not extrapolate
    ridge: float = 0.01  # the expected deltas are nearly linear in the other regressors


@dataclass(frozen=True)
class ICPSettings:
    """Iterative closest point, for action-switched dynamics (`maps/icp.py`)."""

    max_action_groups: int = 8  # further actions share groups, which would have too few rows
    min_switching_gain: float = 0.1  # of the state variance; sampling noise stays below this
    resampling_weight_quantile: float = 0.9  # one rare action must not discard most of the source
    component_count: int = 64  # later principal components add time and no accuracy
    max_initial_rank: int = 64  # moments of later components are mostly sampling noise
    initial_rank_divisors: tuple[int, ...] = (2, 3, 4, 5)  # a severe shift preserves fewer axes
    iterations: int = 12  # enough for the correct candidate to take the lead
    sample_size: int = 2000  # matching is quadratic in this
    hubness_discount: float = 0.5  # shares the correction equally between both ends of a pair
    ridge: float = 0.01  # directions of less variance would be fitted to wrong pairs
    deduplication_rows: int = 256  # enough to tell two maps apart
    min_candidate_distance: float = 0.1  # of the state variance; nearer maps converge together
    survival_fraction: float = 0.5  # successive halving spends the time on the best candidates
    min_candidates: int = 5  # enough to retain the competitors of an ambiguous map
    refinement_iterations: int = 4  # of the best candidate, with `sample_size` more rows in each


@dataclass(frozen=True)
class MLPSettings:
    """An MLP as the map, for image targets (`maps/mlp.py`)."""

    restart_count: int = 5  # about two restarts in three reach the correct basin of attraction
    restart_step_fraction: float = 0.25  # of a full training; enough to rank the restarts
    final_step_fraction: float = 1  # the best restart gets a full training
    rest_speed_quantile: float = 0.01  # restarts begin near a fixed point of the dynamics
    ramp_fraction: float = 0.5  # of a restart's steps, in which the dynamics lead
    action_correlation_decay: float = 0.5  # two joints need a high weight, coarse frames a low one
    restart_prior_weight: float = 1  # keeps the outputs in the range of the whitened states
    restart_wasserstein_weight: float = 5  # the distributions select the basin of attraction
    final_wasserstein_weight: float = 1  # within the basin, the dynamics are more precise
    covariance_regularization: float = 1e-3  # the outputs are constant at first


@dataclass(frozen=True)
class SplineSettings:
    """A linear spline of each sensor, for saturating sensors (`maps/spline.py`)."""

    knot_count: int = 12  # enough to invert a saturation, and too few to invent a state
    step_fraction: float = 0.25  # of a full training; it starts from a fitted linear map
    wasserstein_weight: float = 5  # sensor noise can dominate the dynamics term
    covariance_regularization: float = 1e-3  # redundant sensors have a singular covariance
    linearization_ridge: float = 1e-5  # a basis function may have no rows beyond its knot
    linearization_rows: int = 6000  # many times the basis functions of all sensors


@dataclass(frozen=True)
class AutoencoderSettings:
    """The state of a source that is observed as images (`maps/autoencoder.py`)."""

    state_dimension: int = 6  # room to embed a pendulum's cylinder of states smoothly
    step_fraction: float = 1  # of a full training, for each of the two phases
    reconstruction_weight: float = 0.5  # at 1, the state encodes position and omits velocity
    action_correlation_weight: float = 0.5  # rewards velocity without outweighing the dynamics
    prior_weight: float = 1  # fixes the scale of the state, which the other terms leave free
    covariance_regularization: float = 1e-3  # a state dimension may collapse


@dataclass(frozen=True)
class RefinementSettings:
    """Fine-tuning an agent's encoder on matched latents (`refinement.py`)."""

    max_skip_test_rows: int = 2000  # enough to estimate a mean distance
    skip_tolerance: float = 0.1  # a smaller excess over the source's own distance is noise
    rematching_sample_size: int = 2000  # matching is quadratic in this
    back_translation_start_fraction: float = 0.4  # of the steps; earlier, the map's bias persists
    back_translation_ratio: float = 0.25  # per matched pair; real observations must dominate
    back_translation_ridge: float = 1e-3  # the map's outputs may be collinear
    step_fraction: float = 1.4  # of a full training; the pairs improve slowly
    learning_rate_scale: float = 0.5  # the encoder is already trained
    perturbation_strength: float = 0.8  # the encoder must generalize from inexact pairs


@dataclass(frozen=True)
class DecoderSettings:
    """Refitting the source's decoders to the target (`adaptation.py`)."""

    refit_rows: int = 2000  # many times the inputs of an output layer
    ridge: float = 1e-4  # hidden units may be inactive or collinear


@dataclass(frozen=True)
class SelectionSettings:
    """The choice between families of maps (`model_selection.py`)."""

    min_image_dimension: int = 64  # a linear map is always tried on this many signal dimensions
    image_dimension_ratio: float = 2  # or on this many per state dimension, as in stacked frames
    max_residual_variance_fraction: float = 0.1  # beyond d components, if the sensors only saturate
    min_linearization_gain: float = 2  # curves reduce the residuals of linear sensors by far less
    significance_level: float = 3  # in standard errors; there is one test for each column
    max_ranking_rows: int = 4000  # to rank the local minima of one family
    min_cost_margin: float = 0.05  # in nats; the model's own errors separate equal maps by less


@dataclass(frozen=True)
class CalibrationSettings:
    """The closed loop of `gym.calibrate_translator` (`gym/calibration.py`)."""

    min_steps: int = 1000  # each round then has a few episodes' worth
    exploration_fraction: float = 1 / 3  # of the steps; the first map must find the assignment
    max_rounds: int = 5  # the map settles within two or three, and must then run itself
    settled_change: float = 0.02  # in standard deviations; a round leaves about what it changes
    sufficient_return: float = 0.92  # once the interval is above this, no further step is taken
    source_steps: int = 20_000  # of each behavior, if the source is an environment
    action_noise: float = 0.2  # separates the actions' effect from the state, and a gait survives
    termination_significance_level: float = 2  # in standard deviations of each count


@dataclass(frozen=True)
class MetricSettings:
    """How the validation metrics are computed (`validation/`)."""

    fine_tune_step_fraction: float = 0.25  # of a full training; it starts from the source's model
    fine_tune_learning_rate_scale: float = 0.25  # for the same reason
    residual_variance_tolerance: float = 2  # correlated rows give a variance within this factor
    max_predicted_variance: float = 100  # an uncertain model must not excuse every residual
    extrapolation_tolerance: float = 1e-3  # of the squared delta, times the squared radius
    residual_clip: float = 10  # on a row's standardized norm, so that one fall does not decide
    action_regression_ridge: float = 1e-3  # a policy's actions are nearly a function of the state
    action_residual_weight: float = 2  # sensor noise cannot explain residuals that follow actions
    support_distance_quantile: float = 0.99  # of held-out rows; farther states are extrapolated
    min_matching_margin: float = 0.1  # sampling alone separates two ICP solutions by less
    min_column_disagreement: float = 0.5  # in standard deviations; the same column differs by less
    ambiguity_noise: float = 0.05  # of the RMS delta; the model's asymmetric errors are smaller
    min_correlation_margin: float = 0.005  # in nats; rounding separates equal maps by less
    max_policy_states: int = 500  # a user's policy is called once for each, and may be slow
    max_candidate_disagreement: float = 0.25  # competitors that disagree less are equivalent
    policy_error_gain: float = 1.8  # without a policy: how much a walker's amplifies an error
    max_matching_rows: int = 2000  # matching is quadratic in this
    log_distance_offset: float = 0.01  # the matches of discrete states are exact
    min_reference_contrast: float = 0.01  # a corruption may have no effect on the source
    inner_radius_quantile: float = 0.99  # a bounded distribution has reached its edge by here
    outer_radius_quantile: float = 0.999  # the most extreme quantile that is still stable


@dataclass(frozen=True)
class Thresholds:
    """The limits within which a map is reported as aligned (`validation/checks.py`)."""

    min_validation_rows: int = 40  # fewer rows pass or fail by chance
    max_time_step_factor: float = 1.5  # other masses and motors change the estimate by less
    max_residual_ratio: float = 3  # correct maps give about 1, and up to twice that from pixels
    max_stretch_ratio: float = 3  # a robot that lies on its back for a stretch stays below this
    max_jump_size: float = 0.6  # of a sensor's range; an impact moves a velocity by less
    max_clock_speed_error: float = 0.1  # a gait tolerates less
    max_estimator_error: float = 0.3  # its errors change in every step, so they average out
    min_return: float = 0.83  # midway between a policy that has failed and one that has not
    min_return_bound: float = 0.7  # of the interval; a policy that may keep less has failed
    min_actuator_difference: float = 0.1  # in standard deviations; another mass gives less
    max_discrepancy: float = 0.05  # in nats; equal physics stay below this
    max_known_column_error: float = 0.25  # in standard deviations; a wrong column gives about 1
    min_matching_score: float = 0.3  # other handwriting scores above this, other content below
    max_policy_error: float = 0.18  # most policies tolerate less, if it is mostly noise
    max_policy_bias: float = 0.1  # it does not average out over steps, and a walker falls beyond it
    max_policy_disagreement: float = 0.25  # between an agent and its map; a wrong basin exceeds it
    max_tail_growth: float = 0.1  # a bounded distribution stays below this
    max_frame_error_ratio: float = 2  # correct maps stay below 1.4; a half-pixel shift is 2.4
    max_difference_gain_error: float = 0.15  # a policy would misread a speed by this fraction
    max_implied_action_bias: float = 0.3  # a camera that is rolled by 0.1 radians over a pendulum
    max_implied_action_noise: float = 0.8  # a mirrored camera's bias of 2 must stand out
    max_behavior_divergence: float = 0.08  # in nats a dimension; a falling policy exceeds it
    max_initial_state_offset: float = 0.5  # in standard deviations; far above a good map's error
    max_termination_ratio: float = 1.5  # after allowing for chance; a falling policy exceeds it


@dataclass(frozen=True)
class AlignmentSettings:
    """All settings of `align`, and of the alignment within `adapt`."""

    sampling: SamplingSettings = SamplingSettings()
    whitening: WhiteningSettings = WhiteningSettings()
    student_t: StudentTSettings = StudentTSettings()
    training: TrainingSettings = TrainingSettings()
    dynamics: DynamicsSettings = DynamicsSettings()
    source_model: SourceModelSettings = SourceModelSettings()
    moment_matching: MomentMatchingSettings = MomentMatchingSettings()
    prediction_error: PredictionErrorSettings = PredictionErrorSettings()
    linear_search: LinearSearchSettings = LinearSearchSettings()
    permutation: PermutationSettings = PermutationSettings()
    graduated_assignment: GraduatedAssignmentSettings = GraduatedAssignmentSettings()
    estimation: EstimationSettings = EstimationSettings()
    moment_conditions: MomentConditionSettings = MomentConditionSettings()
    discrepancy: DiscrepancySettings = DiscrepancySettings()
    icp: ICPSettings = ICPSettings()
    mlp: MLPSettings = MLPSettings()
    spline: SplineSettings = SplineSettings()
    factor_analysis: FactorAnalysisSettings = FactorAnalysisSettings()
    autoencoder: AutoencoderSettings = AutoencoderSettings()
    refinement: RefinementSettings = RefinementSettings()
    decoder: DecoderSettings = DecoderSettings()
    selection: SelectionSettings = SelectionSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    metrics: MetricSettings = MetricSettings()
    frames: FrameSettings = FrameSettings()
    thresholds: Thresholds = Thresholds()
    neighbor_chunk_size: int = 256  # queries whose distances fit the cache
