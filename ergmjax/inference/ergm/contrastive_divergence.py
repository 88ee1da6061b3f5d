"""Contrastive divergence (Hinton 2002) and its persistent form (Tieleman 2008).

Both average their iterates (Polyak and Juditsky 1992), and end with one Newton step, as in Snijders (2002).
"""

from dataclasses import replace

import numpy as np

from ergmjax.inference.ergm.config import FitConfig
from ergmjax.inference.ergm.convergence import (
    DIVERGENCE_MESSAGE,
    check_autocorrelation_time,
    compute_optional_ess,
    compute_required_ess,
    has_diverged,
    make_degeneracy_error,
)
from ergmjax.inference.ergm.design import Design
from ergmjax.inference.ergm.ensembles import Ensembles
from ergmjax.inference.ergm.finalization import finalize_estimate
from ergmjax.inference.ergm.rare_events import add_rare_events
from ergmjax.inference.ergm.sample import Moments, Sample, compute_mahalanobis_norm
from ergmjax.inference.errors import ConvergenceError, format_names
from ergmjax.inference.result import Estimate
from ergmjax.inference.stochastic_approximation import run_gradient_steps
from ergmjax.model.parameter_map import GraphStatistics
from ergmjax.runtime.argument_format import format_argument, format_argument_name

DEFAULT_SWEEP_COUNT = 8
# Each step of a window gives one draw, and R-hat needs several in each half.
MIN_STEP_COUNT = 6


def fit_contrastive_divergence(design: Design, config: FitConfig, sweep_count: int, persistent: bool) -> Estimate:
    """Returns the θ at which the mean statistics, `sweep_count` sweeps from the observed graphs, equal the observed.

    With `persistent`, the chains continue from one step to the next, and the result approximates the MLE.
    """
    problem, tuning = design.problem, config.contrastive
    ensembles = Ensembles(problem, config, allow_enumeration=False, is_restarted=not persistent)
    theta = design.compute_initial_estimate(problem.l2)
    metric, max_window_count = design.compute_metric(theta), int(tuning.max_window_count * config.effort)
    # Persistent chains can diverge at the MPLE, so they start from the estimate of non-persistent ones.
    is_restarted, step_count, divergence_count, autocorrelation_time = True, MIN_STEP_COUNT, 0, float(sweep_count)
    for window in range(1, max_window_count + 1):
        mixing_steps = 1 if is_restarted else autocorrelation_time / sweep_count
        iterates, sample = _run_window(ensembles, theta, metric, step_count, sweep_count, is_restarted, mixing_steps)
        theta = iterates[-1]
        if not is_restarted and has_diverged(ensembles, sample):
            if (divergence_count := divergence_count + 1) > tuning.max_divergence_count * config.effort:
                evidence = DIVERGENCE_MESSAGE.format(divergence_count)
                raise make_degeneracy_error(problem, theta, -sample.moments.gradient, evidence)
            ensembles.restart_chains(keep_imputation=False)
            continue
        moments, autocorrelation_time = _compute_detrended_moments(sample), sample.autocorrelation_times.max()
        metric = moments.complete_information + design.information_floor
        distance = float(compute_mahalanobis_norm(moments.gradient, metric))
        config.report_progress(f"window {window}, {distance:.2f} SD from the observed statistics")
        if not is_restarted:
            check_autocorrelation_time(ensembles, sample)
        if distance**2 > tuning.max_correction_distance**2 + 2 * len(metric) / sample.ess:
            step_count = max(step_count, int(4 * mixing_steps))
        elif is_restarted and persistent:
            is_restarted = False
        elif (ess_ratio := _compute_ess_ratio(ensembles, sample, moments)) > 1:
            step_count = int(step_count * np.clip(1.3 * ess_ratio, 2, 6))
        else:
            theta = sample.theta + moments.compute_covariance() @ moments.gradient
            if persistent:
                corrected = add_rare_events(ensembles, sample, theta, moments)
                references = design.fit_independent_model(problem.l2)
                return finalize_estimate(ensembles, sample, theta, moments, corrected, references)
            errors = moments.compute_monte_carlo_errors()
            return Estimate(theta, moments.compute_covariance(), errors, "Monte Carlo", draws=sample.compute_trace())
    is_unconverged = abs(sample.moments.gradient) >= np.sqrt(metric.diagonal()) * tuning.max_correction_distance
    names = problem.get_names(is_unconverged) or problem.get_names()
    raise ConvergenceError(
        f"Contrastive divergence did not converge for {format_names(names)} in {max_window_count:,} averaging "
        f"windows, the limit at {format_argument('effort', config.effort)}. Increase {format_argument_name('effort')}, "
        f"decrease {format_argument_name('sweeps')} from {sweep_count:,}, or add a penalty with "
        f"{format_argument_name('l2')}.",
        names,
    )


def compute_warm_start(design: Design, ensembles: Ensembles) -> np.ndarray:
    """Returns θ after a few steps of contrastive divergence from the MPLE, to initialize the MLE (Krivitsky 2017)."""
    theta, tuning = design.compute_initial_estimate(design.problem.l2), ensembles.config.contrastive
    metric, short_count = design.compute_metric(theta), max(1, tuning.warm_start_step_count // 4)
    for step_count in (short_count, tuning.warm_start_step_count):
        iterates, sample = _run_window(ensembles, theta, metric, step_count, tuning.warm_start_sweep_count)
        theta, metric = iterates[-1], sample.moments.complete_information + design.information_floor
    ensembles.restart_chains(keep_imputation=True)
    return iterates[-short_count:].mean(0)


def _run_window(
    ensembles: Ensembles,
    theta: np.ndarray,
    metric: np.ndarray,
    step_count: int,
    sweep_count: int,
    is_restarted: bool = True,
    mixing_steps: float = 1,
) -> tuple[np.ndarray, Sample]:
    """Returns the iterates of `step_count` gradient steps, and their draws as a sample at the mean iterate.

    Each step runs `sweep_count` sweeps, from the observed graphs if `is_restarted`. The learning rate is divided by
    `mixing_steps`, the number of steps in which the chains respond to a change of θ.
    """
    sweep_counts = [sweep_count] * len(ensembles.sampled)

    def estimate_gradient(theta: np.ndarray) -> tuple[np.ndarray, list[GraphStatistics]]:
        if is_restarted:
            ensembles.restart_chains(keep_imputation=True)
        draws = ensembles.advance_chains(theta, np.c_[sweep_counts], stop_if_diverged=not is_restarted)
        return ensembles.build_sample(theta, draws, sweep_counts).moments.gradient, draws

    learning_rate = float(ensembles.config.contrastive.learning_rate / mixing_steps)
    iterates, draws_by_step = run_gradient_steps(estimate_gradient, theta, metric, learning_rate, step_count)
    draws = [GraphStatistics.concatenate(steps) for steps in zip(*draws_by_step, strict=True)]
    return iterates, ensembles.build_sample(iterates[:-1].mean(0), draws, [step_count * sweep_count] * len(draws))


def _compute_detrended_moments(sample: Sample) -> Moments:
    """Returns the moments of `sample` without the drift that gradient steps cause in all chains together."""
    parts = []
    for part in sample.parts:
        if part.log_weights is None:
            values, scale = part.statistics.values, np.sqrt(sample.chain_count / (sample.chain_count - 1))
            detrended = values.mean((0, 1)) + scale * (values - values.mean(1, keepdims=True))
            part = part._replace(statistics=part.statistics._replace(values=detrended))
        parts.append(part)
    return replace(sample, parts=parts).moments


def _compute_ess_ratio(ensembles: Ensembles, sample: Sample, moments: Moments) -> float:
    """Returns the ESS that the configuration requires, divided by that of `sample`."""
    try:
        target_ess = max(
            compute_required_ess(ensembles, sample, moments), 0.3 * compute_optional_ess(ensembles, sample)
        )
        return max((moments.compute_relative_error() / ensembles.config.precision) ** 2, 0.7 * target_ess / sample.ess)
    except np.linalg.LinAlgError:
        return 2
