"""The maximum pseudo-likelihood estimate (Strauss and Ikeda 1990). In a dyad-independent model, it is the MLE.

With missing ties it is found by Monte Carlo EM (Wei and Tanner 1990).
"""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ergmjax.inference.chains import ChainRun, Chains, run_schedules
from ergmjax.inference.ergm.config import FitConfig
from ergmjax.inference.ergm.design import Design
from ergmjax.inference.ergm.problem import Observation, Problem
from ergmjax.inference.ergm.sample import solve_positive_definite
from ergmjax.inference.errors import ConvergenceError, format_names
from ergmjax.inference.kernel_selection import configure_sampler
from ergmjax.inference.result import Estimate
from ergmjax.mcmc.diagnostics import CONSTANT_TOLERANCE, is_stationary
from ergmjax.model.parameter_map import NaturalParameters
from ergmjax.runtime.argument_format import format_argument, format_argument_name

# The number of completions is reduced until they have at most MAX_TOTAL_DYAD_COUNT dyads together.
MAX_COMPLETION_COUNT, MIN_COMPLETION_COUNT, MAX_TOTAL_DYAD_COUNT = 64, 8, 2**22
# The estimate is the mean over this many rounds, which are compared with as many earlier ones.
AVERAGED_ROUND_COUNT = 3


def fit_mple(design: Design, config: FitConfig) -> Estimate:
    """Returns the penalized MPLE. Missing ties that enter other dyads' change statistics are imputed repeatedly."""
    problem, tuning = design.problem, config.mple
    if not problem.has_missing or problem.terms.is_dyad_independent:
        return _build_estimate(design)
    imputer, parameters = Imputer(problem, config), design.fit_independent_model(problem.l2)
    # For each of the latest rounds, these are the estimates (completion_count, p) that single completions imply.
    rounds: deque[np.ndarray] = deque(maxlen=2 * AVERAGED_ROUND_COUNT)
    is_converged = np.array(False)
    for round_count in range(1, int(tuning.max_round_count * config.effort) + 1):
        config.report_progress(f"imputing missing ties, round {round_count}")
        latest = _build_estimate(design := imputer.draw_design(parameters))
        parameters = {item: item.model.parameter_map(latest.coef) for item in problem.observations}
        coefficients, indices = problem.parameter_map(latest.coef).coefficients, range(imputer.completion_count)
        regressions = (design.select_completion(index).regression for index in indices)
        scores = np.array([regression.compute_derivatives(coefficients)[0] for regression in regressions])
        rounds.append(latest.coef + problem.project_statistics(scores - scores.mean(0)) @ latest.covariance)
        if len(rounds) < 2 * AVERAGED_ROUND_COUNT:
            continue
        draws, se = np.array(rounds), np.sqrt(latest.covariance.diagonal())
        deviation = np.sqrt(draws.var(1, ddof=1).mean(0))
        mc_se = deviation / np.sqrt(AVERAGED_ROUND_COUNT * imputer.completion_count)
        tolerance = tuning.max_drift * se / np.maximum(deviation, CONSTANT_TOLERANCE * se)
        is_converged = is_stationary(draws, tuning.max_drift_z_score, tolerance) & (
            mc_se <= tuning.max_relative_error * se
        )
        if is_converged.all():
            coef = draws[AVERAGED_ROUND_COUNT:].mean((0, 1))
            return replace(latest, coef=coef, monte_carlo_se=mc_se, computation="Monte Carlo")
    names = problem.get_names(~is_converged)
    raise ConvergenceError(
        f"The MPLE did not converge for {format_names(names)} in {round_count:,} imputation rounds, the limit at "
        f"{format_argument('effort', config.effort)}: it depends too strongly on the missing ties. Use "
        f"{format_argument('method', 'mle')}, or increase {format_argument_name('effort')}.",
        names,
    )


class Imputer:
    """Persistent chains that draw the missing dyads of each network, conditional on the observed ones."""

    def __init__(self, problem: Problem, config: FitConfig) -> None:
        self.problem, self.config = problem, config
        count = MAX_COMPLETION_COUNT
        while count > MIN_COMPLETION_COUNT and count * problem.dyad_count > MAX_TOTAL_DYAD_COUNT:
            count //= 2
        self.completion_count = count
        self.chains = {}
        for index, item in enumerate(problem.observations):
            if item.is_missing.any():
                sampler = configure_sampler(terms := item.completion_terms, item.ties)
                self.chains[item] = Chains.from_graph(terms, item.ties, sampler, count, config.seed, index)

    def draw_design(self, parameters: Mapping[Observation, NaturalParameters]) -> Design:
        """Advances each network's chains at its `parameters`, and returns the design of the resulting completions."""
        sweep_count = self.config.mple.sweeps_per_round
        runs = [ChainRun(chains, [(parameters[item], sweep_count)]) for item, chains in self.chains.items()]
        self.chains = dict(zip(self.chains, run_schedules(runs, self.config.context)[0], strict=True))
        completions = [
            self.chains[item].unpack_graphs()
            if item in self.chains
            else np.broadcast_to(item.ties, (self.completion_count, *item.ties.shape))
            for item in self.problem.observations
        ]
        return Design.from_problem(self.problem, completions)


def _build_estimate(design: Design) -> Estimate:
    """Returns the MPLE of `design`, with its completions taken as exact."""
    problem, theta, covariance = design.problem, design.mple, np.array(np.nan)
    with suppress(np.linalg.LinAlgError):
        if np.isfinite(theta).all():
            covariance = solve_positive_definite(design.compute_information(theta), np.eye(len(theta)))
    if not np.isfinite(covariance).all():
        raise ConvergenceError(
            f"The estimate did not converge for {format_names(problem.get_names())}: the information matrix is "
            "singular in double precision, because terms are nearly collinear or a coefficient is nearly infinite. "
            f"Standardize the covariates, remove a term, or increase {format_argument_name('l2')} from {problem.l2:g}.",
            problem.get_names(),
        )
    pseudo_loglik = design.regression.compute_log_likelihood(problem.parameter_map(theta).coefficients)
    loglik, loglik_se = (pseudo_loglik, 0.0) if problem.terms.is_dyad_independent else (np.nan, np.nan)
    return Estimate(theta, covariance, np.zeros(len(theta)), "exact", loglik, loglik_se, pseudo_loglik)
