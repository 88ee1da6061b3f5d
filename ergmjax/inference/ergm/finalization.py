"""The last steps of a Monte Carlo estimate: its log-likelihood, and the checks for graphs that its chains missed."""

from collections.abc import Mapping

import numpy as np

from ergmjax.inference.ergm.competing_modes import find_competing_mode
from ergmjax.inference.ergm.convergence import compute_optional_ess, make_degeneracy_error
from ergmjax.inference.ergm.ensembles import Ensembles
from ergmjax.inference.ergm.path_sampling import Path, estimate_log_z
from ergmjax.inference.ergm.problem import Observation
from ergmjax.inference.ergm.rare_events import MAX_CORRECTION_FACTOR, compute_correction_factors
from ergmjax.inference.ergm.sample import ALL_GRAPHS, Moments, Sample
from ergmjax.inference.errors import ConvergenceError, format_names
from ergmjax.inference.result import Estimate
from ergmjax.model.parameter_map import NaturalParameters
from ergmjax.runtime.argument_format import format_argument_name

# About this many draws along the path are equivalent to one independent draw at θ.
PATH_VARIANCE_INFLATION = 1.5


def finalize_estimate(
    ensembles: Ensembles,
    sample: Sample,
    theta: np.ndarray,
    moments: Moments,
    corrected: Moments,
    references: Mapping[Observation, NaturalParameters],
) -> Estimate:
    """Returns the estimate `theta` with its errors and log-likelihood, after checking for modes that `sample` misses.

    `moments` are those at `theta`, and `corrected` adds the rare events to them. `references` has each network's
    dyad-independent model for path sampling.
    """
    problem, config, loglik = ensembles.problem, ensembles.config, ensembles.compute_enumerated_log_likelihood(theta)
    if not ensembles.sampled:
        return Estimate(theta, moments.compute_covariance(), moments.compute_monte_carlo_errors(), "exact", loglik, 0)
    config.report_progress("estimating the log-likelihood")
    paths = [
        Path(chains, references[item.observation], item.observation.model.parameter_map(theta), time)
        for item, chains, time in zip(ensembles.sampled, ensembles.chains, sample.autocorrelation_times, strict=True)
    ]
    paths, log_z, log_z_errors = _estimate_log_z_to_precision(ensembles, sample, paths)
    config.report_progress("searching for competing modes")
    for ensemble, path, part, sampled_log_z in zip(ensembles.sampled, paths, sample.mcmc_parts, log_z, strict=True):
        y, draws = ensemble.observation.ties, part.statistics
        if part.sign == ALL_GRAPHS and (
            mode := find_competing_mode(
                path.chains, y, path.target, draws, path.autocorrelation_time, sampled_log_z, config.context
            )
        ):
            raise make_degeneracy_error(
                problem,
                theta,
                problem.project_statistics(mode.statistics.values - draws.values.mean((0, 1))),
                f"at the estimate, it has {'a more probable' if mode.log_z > sampled_log_z else 'a second'} mode of "
                f"graphs with {mode.statistics.tie_counts:,.0f} ties, which chains started at the observed network "
                f"({y.sum() // (2 - problem.terms.directed):,} ties) do not reach",
            )
    if (is_unreliable := (factors := compute_correction_factors(moments, corrected)) > MAX_CORRECTION_FACTOR).any():
        names = problem.get_names(is_unreliable)
        raise ConvergenceError(
            f"The standard error of {format_names(names)} did not converge: graphs with an extreme degree, which are "
            f"too rare to sample, change it by a factor of {factors[is_unreliable].max():.2f}, above the limit of "
            f"{MAX_CORRECTION_FACTOR}. Increase {format_argument_name('effort')}, add a penalty with "
            f"{format_argument_name('l2')}, increase the term's decay if it has one, or remove the term.",
            names,
        )
    return Estimate(
        theta,
        corrected.compute_covariance(),
        corrected.compute_monte_carlo_errors(),
        "Monte Carlo",
        loglik + [ensemble.sign for ensemble in ensembles.sampled] @ log_z,
        float(np.linalg.norm(log_z_errors)),
        draws=sample.compute_trace(),
    )


def _estimate_log_z_to_precision(
    ensembles: Ensembles, sample: Sample, paths: list[Path]
) -> tuple[list[Path], np.ndarray, np.ndarray]:
    """Returns the result of `estimate_log_z`, with a target error of `precision` / 2 in the log-likelihood."""
    config, pairs = ensembles.config, zip(paths, sample.mcmc_parts, strict=True)
    variance = sum(path.direction.compute_log_weights(part.statistics).var() for path, part in pairs)
    max_draw_count = config.sampling.max_path_draw_factor / config.precision**2
    required_count = min(PATH_VARIANCE_INFLATION * variance / (config.precision / 2) ** 2, max_draw_count)
    # The path is traversed twice, and each traversal has the optional ESS.
    draw_count = max(required_count, 2 * PATH_VARIANCE_INFLATION * compute_optional_ess(ensembles, sample))
    paths, log_z, errors = estimate_log_z(paths, draw_count, config.context)
    # The variance along the path can exceed the variance at θ, from which the draw count was predicted.
    if draw_count < max_draw_count and np.linalg.norm(errors) > config.precision:
        return estimate_log_z(paths, max_draw_count, config.context)
    return paths, log_z, errors
