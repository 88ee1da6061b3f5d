"""Monte Carlo maximum likelihood (Geyer and Thompson 1992; Hunter and Handcock 2006).

Trust-region steps bring the sample within reach of the maximum, which importance sampling then locates. Missing ties
are treated as by Handcock and Gile (2010).
"""

import numpy as np

from ergmjax.inference.ergm.config import FitConfig
from ergmjax.inference.ergm.contrastive_divergence import compute_warm_start
from ergmjax.inference.ergm.convergence import (
    DIVERGENCE_MESSAGE,
    check_autocorrelation_time,
    compute_optional_ess,
    compute_required_ess,
    has_diverged,
    make_degeneracy_error,
    predict_ess,
)
from ergmjax.inference.ergm.design import Design
from ergmjax.inference.ergm.ensembles import Ensembles
from ergmjax.inference.ergm.finalization import finalize_estimate
from ergmjax.inference.ergm.rare_events import MAX_CORRECTION_FACTOR, add_rare_events, compute_correction_factors
from ergmjax.inference.ergm.sample import Moments, Sample
from ergmjax.inference.ergm.trust_region import TrustRegionOptimizer
from ergmjax.inference.errors import ConvergenceError, InfiniteEstimateError, format_names
from ergmjax.inference.result import Estimate
from ergmjax.mcmc.diagnostics import is_stationary
from ergmjax.runtime.argument_format import format_argument, format_argument_name


def fit_mle(design: Design, config: FitConfig, suspected_error: InfiniteEstimateError | None = None) -> Estimate:
    """Returns the penalized MLE. Raises `suspected_error` if the iterates follow its direction of recession."""
    problem, tuning, ensembles = design.problem, config.mle, Ensembles(design.problem, config)
    references = design.fit_independent_model(problem.l2)
    optimizer, divergence_count = TrustRegionOptimizer(design, tuning), 0
    # Chains often diverge at the MPLE, so the first step goes there from a dyad-independent model, where they cannot.
    accepted = ensembles.draw_sample(references[problem.observations[0]].coefficients[problem.is_estimated], 0, None)
    step = design.compute_initial_estimate(problem.l2) - accepted.theta
    # With a suspected direction of recession, the MPLE is already far along it.
    step = optimizer.propose_step(accepted.moments) if suspected_error else step
    for iteration in range(1, int(tuning.max_iteration_count * config.effort) + 1):
        target_ess = max(3 * len(step), 0.05 * compute_optional_ess(ensembles, accepted))
        sample = ensembles.draw_sample(accepted.theta + np.nan_to_num(step), target_ess, accepted)
        distance = optimizer.compute_distance(sample.moments)
        config.report_progress(f"step {iteration}, {distance:.1f} SD from the observed statistics")
        sample, maximum = _refine_maximum(ensembles, optimizer, sample)
        if maximum is not None:
            return finalize_estimate(ensembles, sample, *maximum, references)
        if suspected_error and _is_recession_direction(suspected_error.direction, design, sample, config):
            raise suspected_error
        improvement = -np.inf if has_diverged(ensembles, sample) else optimizer.evaluate_step(accepted, sample)
        if improvement > (-tuning.max_noise_decrease if ensembles.sampled else -1e-9):
            check_autocorrelation_time(ensembles, sample)
            accepted, step = sample, optimizer.propose_step(sample.moments)
            continue
        divergence_count += bool(ensembles.sampled) and improvement < -tuning.min_divergence_decrease
        if divergence_count > tuning.max_divergence_count * config.effort:
            evidence = DIVERGENCE_MESSAGE.format(divergence_count)
            raise make_degeneracy_error(problem, sample.theta, -sample.moments.gradient, evidence)
        ensembles.restart_chains(keep_imputation=False)
        step = optimizer.shrink_step(accepted, step)
        if iteration == divergence_count == 1 and not suspected_error:
            config.report_progress("contrastive divergence, for a better initial estimate")
            step = compute_warm_start(design, ensembles) - accepted.theta
    if suspected_error:
        raise suspected_error
    # The error names the coefficients with the largest remaining Newton steps.
    step = abs(optimizer.compute_newton_step(accepted.moments, False)) * np.sqrt(design.information_floor.diagonal())
    names = problem.get_names(step >= step.max() / 3)
    raise ConvergenceError(
        f"The MLE did not converge for {format_names(names)} in {iteration:,} iterations, the limit at "
        f"{format_argument('effort', config.effort)}. Such a coefficient may be only weakly identified by the data. "
        f"Increase {format_argument_name('effort')}, add a penalty with {format_argument_name('l2')}, or remove the "
        "term.",
        names,
    )


def _refine_maximum(
    ensembles: Ensembles, optimizer: TrustRegionOptimizer, sample: Sample
) -> tuple[Sample, tuple[np.ndarray, Moments, Moments] | None]:
    """Extends `sample` until its importance-sampling maximum has the required precision.

    Returns the extended sample, and the maximum with the moments there, without and with the rare events. The second
    result is None if the maximum leaves the range of importance sampling, or if the chains are not stationary.
    """
    config = ensembles.config
    while (
        not has_diverged(ensembles, sample) and (theta := optimizer.maximize_importance_likelihood(sample)) is not None
    ):
        moments = sample.compute_moments(theta)
        if not ensembles.sampled:
            return sample, (theta, moments, moments)
        error = moments.compute_relative_error()
        target_ess = max(compute_required_ess(ensembles, sample, moments), compute_optional_ess(ensembles, sample))
        if error <= config.precision and sample.ess > 0.8 * target_ess:
            if not is_stationary(sample.compute_trace()).all():
                return sample, None
            corrected = add_rare_events(ensembles, sample, theta, moments)
            factor, target_ess = compute_correction_factors(moments, corrected).max(), 8 * sample.ess
            max_ess = min(
                config.mle.max_rare_event_ess, predict_ess(ensembles, sample, config.sampling.max_update_count)
            )
            is_recoverable = factor < config.mle.max_recoverable_factor and target_ess <= config.effort * max_ess
            if factor <= MAX_CORRECTION_FACTOR or not is_recoverable:
                return sample, (theta, moments, corrected)
        check_autocorrelation_time(ensembles, sample)
        config.report_progress(f"Monte Carlo error {error:.0%} of the standard error")
        target_ess = max(target_ess, max(1.15 * sample.ess * error**2, 1) / config.precision**2)
        sample = ensembles.draw_sample(sample.theta, min(target_ess, 8 * sample.ess) - sample.ess, sample, extend=True)
    return sample, None


def _is_recession_direction(direction: np.ndarray, design: Design, sample: Sample, config: FitConfig) -> bool:
    """Returns whether the likelihood still increases along `direction` when almost all graphs are at the boundary."""
    unit = direction / (abs(design.toggle_changes @ direction).max() or abs(direction).max())
    is_slow = (sample.autocorrelation_times > config.mle.boundary_autocorrelation_time).any()
    max_variance = config.mle.boundary_variance if sample.mcmc_parts else 1e-4
    is_constant = unit @ sample.moments.complete_information @ unit < max_variance
    return bool(sample.moments.gradient @ unit >= 0 and (is_constant or is_slow))
