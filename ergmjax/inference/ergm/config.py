"""The tuning of the estimators. ESS is the effective sample size, and SD a standard deviation of the statistics."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.runtime.validation import validate_integer, validate_positive


@dataclass(frozen=True)
class _PositiveFields:
    def __post_init__(self) -> None:
        for item in fields(self):
            if item.type is int:
                validate_integer(item.name, getattr(self, item.name), 1)
            else:
                validate_positive(item.name, getattr(self, item.name))


@dataclass(frozen=True, kw_only=True)
class SamplingConfig(_PositiveFields):
    """The length of the chains. A sample always reaches the ESS that `precision` requires.

    Lengths are counted in dyad updates over all chains (see `count_sweep_updates`), as R's ergm counts proposals.

    Attributes:
        target_ess, optional_update_count: A sample continues to this ESS, but not beyond this many updates.
        max_update_count: The length up to which a sample is extended for the sake of the standard errors alone.
        max_autocorrelation_time, max_updates_per_draw: Chains mix too slowly if their autocorrelation time exceeds
            both limits, times `effort`. The first is in sweeps.
        burn_in_factor: The burn-in after a change of θ, in autocorrelation times.
        divergence_factor: A chain has diverged if it has this many times the observed number of ties,
        max_outlier_distance: or if its tie count is this many SD from that of the median chain.
        max_path_draw_factor: The maximum number of draws in path sampling, times `precision`².
    """

    target_ess: float = 8192
    optional_update_count: float = 1.05e7
    max_update_count: float = 1.5e9
    max_autocorrelation_time: float = 300
    max_updates_per_draw: float = 2**21
    burn_in_factor: float = 1.5
    divergence_factor: float = 4
    max_outlier_distance: float = 8
    max_path_draw_factor: float = 12


@dataclass(frozen=True, kw_only=True)
class MleConfig(_PositiveFields):
    """Monte Carlo maximum likelihood.

    Attributes:
        max_iteration_count, max_divergence_count: The limits, times `effort`, on all steps and on diverging ones.
        initial_radius: The initial trust radius, in SD.
        max_noise_decrease, min_divergence_decrease: The decrease of the log-likelihood that Monte Carlo noise can
            explain, and the one that indicates divergence.
        max_reweighting_distance, min_effective_fraction: The range of importance sampling: in SD, and as the ESS of
            the weights divided by the number of draws.
        boundary_variance, boundary_autocorrelation_time: Chains are at the boundary of the convex hull below this
            variance, in squared toggles, or above this many sweeps.
    """

    max_iteration_count: int = 80
    max_divergence_count: int = 10
    initial_radius: float = 3
    max_noise_decrease: float = 0.5
    min_divergence_decrease: float = 5
    max_reweighting_distance: float = 0.6
    min_effective_fraction: float = 0.5
    boundary_variance: float = 0.3
    boundary_autocorrelation_time: float = 100


@dataclass(frozen=True, kw_only=True)
class RareEventConfig(_PositiveFields):
    """The correction of standard errors for graphs with an extreme degree.

    Attributes:
        max_graph_count, max_graph_fraction: The limits on one network's graphs: absolute, and relative to its draws.
        max_correction_factor: The factor on a standard error above which the information changes too quickly with θ
            for the correction to be reliable.
        max_ess, max_recoverable_factor: The MLE then extends its sample up to this ESS, times `effort`, unless the
            correction exceeds this factor, as it does for a competing mode.
    """

    max_graph_count: int = 2048
    max_graph_fraction: float = 0.25
    max_correction_factor: float = 1.15
    max_ess: float = 2**20
    max_recoverable_factor: float = 5


@dataclass(frozen=True, kw_only=True)
class ModeSearchConfig(_PositiveFields):
    """The search for competing modes.

    Attributes:
        min_variance_increase: A mode is reported if it would add this fraction to the variance in some direction.
        dominant_log_z_excess: A mode whose log Z exceeds that of the sampled mode by this much counts as unsampled,
            even if some draws are close to it.
        probe_round_count: The number of rounds for which a probe chain must stay away from the sampled mode.
    """

    min_variance_increase: float = 0.3
    dominant_log_z_excess: float = 6
    probe_round_count: int = 5


@dataclass(frozen=True, kw_only=True)
class ContrastiveConfig(_PositiveFields):
    """Contrastive divergence. A window is a sequence of gradient steps whose iterates are averaged.

    Attributes:
        learning_rate: The fraction of a Newton step that a gradient step takes, if the chains mix within one step.
        max_window_count, max_divergence_count: The limits, times `effort`, on all windows and on diverging ones.
        max_correction_distance: A linear correction reaches the root if a window's mean is within this many SD of it.
        warm_start_step_count, warm_start_sweep_count: The length of the run that initializes the MLE if chains
            diverge at the MPLE.
    """

    learning_rate: float = 0.5
    max_window_count: int = 40
    max_divergence_count: int = 4
    max_correction_distance: float = 0.3
    warm_start_step_count: int = 16
    warm_start_sweep_count: int = 4


@dataclass(frozen=True, kw_only=True)
class MpleConfig(_PositiveFields):
    """The imputation of missing ties in the pseudo-likelihood.

    Attributes:
        sweeps_per_round: The number of sweeps between two estimates.
        max_round_count: The limit, times `effort`, on the rounds.
        max_drift, max_drift_z_score: The estimates may drift by this fraction of their standard error, or by this
            many Monte Carlo errors.
        max_relative_error: The maximum Monte Carlo error, as a fraction of the standard error.
    """

    sweeps_per_round: int = 10
    max_round_count: int = 15
    max_drift: float = 0.05
    max_drift_z_score: float = 2.8
    max_relative_error: float = 0.15


@dataclass(frozen=True, kw_only=True)
class EstimatorConfig:
    """The argument `config` of `fit`, as in EstimatorConfig(mle=MleConfig(initial_radius=1))."""

    sampling: SamplingConfig = field(default_factory=SamplingConfig)
    mle: MleConfig = field(default_factory=MleConfig)
    contrastive: ContrastiveConfig = field(default_factory=ContrastiveConfig)
    mple: MpleConfig = field(default_factory=MpleConfig)
    rare_events: RareEventConfig = field(default_factory=RareEventConfig)
    mode_search: ModeSearchConfig = field(default_factory=ModeSearchConfig)

    def __post_init__(self) -> None:
        for name, expected in EstimatorConfig.__annotations__.items():
            if not isinstance(value := getattr(self, name), expected):
                raise ValueError(f"{name} must be a {expected.__name__}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class FitConfig(EstimatorConfig):
    """Everything that an estimator receives besides its data. The first three fields are arguments of `fit`."""

    seed: int
    precision: float
    effort: float
    context: ExecutionContext
    report_progress: Callable[[str], None]
