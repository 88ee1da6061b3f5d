"""The distribution of the statistics at one θ, from which importance sampling gives the likelihood nearby.

A network's log-likelihood is log Z over its completions minus log Z over all graphs. Each of those two sets of graphs
is an *ensemble*, and its *sign* is that of its log Z in this difference.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ergmjax.inference.ergm.problem import Problem
from ergmjax.mcmc.diagnostics import estimate_autocorrelation_time
from ergmjax.model.parameter_map import GraphStatistics

# The signs of the two ensembles.
COMPLETIONS, ALL_GRAPHS = 1, -1


class EnsembleSample(NamedTuple):
    """The statistics of one ensemble.

    An enumerated ensemble has one leading axis, and unnormalized `log_weights`. A sampled one has the leading axes
    (draw_count, chain_count), and each of its chains spans `sweep_count` sweeps.
    """

    sign: int
    statistics: GraphStatistics
    log_weights: np.ndarray | None = None
    sweep_count: int = 0


class Moments(NamedTuple):
    """The derivatives of the penalized log-likelihood in the estimated coefficients, with their Monte Carlo noise."""

    gradient: np.ndarray
    information: np.ndarray
    # The complete-data information, which equals `information` if no dyad is missing.
    complete_information: np.ndarray
    # Each chain's gradient minus the mean, as rows. There are no rows if every ensemble is enumerated.
    chain_deviations: np.ndarray
    # The effective sample size of the importance weights as a fraction of the draws, minimized over the ensembles.
    effective_fraction: float

    def compute_covariance(self) -> np.ndarray:
        return solve_positive_definite(self.information, np.eye(len(self.gradient)))

    def compute_monte_carlo_errors(self) -> np.ndarray:
        chain_count, deviations = len(self.chain_deviations), self.chain_deviations @ self.compute_covariance()
        return np.sqrt((deviations**2).sum(0) / max(1, chain_count * (chain_count - 1)))

    def compute_relative_error(self) -> float:
        """Returns the maximum ratio of a coefficient's Monte Carlo error to its standard error."""
        return float((self.compute_monte_carlo_errors() / np.sqrt(self.compute_covariance().diagonal())).max())


@dataclass(frozen=True)
class Sample:
    """The statistics of all ensembles of `problem` at `theta`, with one part for each ensemble."""

    problem: Problem
    theta: np.ndarray
    parts: list[EnsembleSample]

    @cached_property
    def moments(self) -> Moments:
        return self.compute_moments(self.theta)

    @property
    def mcmc_parts(self) -> list[EnsembleSample]:
        return [part for part in self.parts if part.log_weights is None]

    @property
    def chain_count(self) -> int:
        return self.mcmc_parts[0].statistics.tie_counts.shape[1] if self.mcmc_parts else 0

    @cached_property
    def autocorrelation_times(self) -> np.ndarray:
        """Each sampled ensemble's maximum, in sweeps, over the estimated coefficients' statistics and the tie count."""
        times = []
        for _, (values, tie_counts), _, sweep_count in self.mcmc_parts:
            monitored = GraphStatistics(self.problem.project_statistics(values), tie_counts).stack_columns()
            times.append(estimate_autocorrelation_time(monitored).max() * sweep_count / len(values))
        return np.array(times)

    @property
    def ess(self) -> float:
        """The effective sample size, minimized over the sampled ensembles and their statistics."""
        return self.chain_count * min([part.sweep_count for part in self.mcmc_parts] / self.autocorrelation_times)

    def compute_moments(self, theta: np.ndarray) -> Moments:
        """Returns the moments at `theta`, by importance sampling from `self.theta`."""
        problem, chain_count = self.problem, self.chain_count
        step = problem.parameter_map(theta).add_scaled(problem.parameter_map(self.theta), -1)
        gradient = problem.compute_penalty_gradient(theta)
        information = complete_information = problem.penalty_hessian
        deviations, effective_fraction = np.zeros((chain_count, len(theta))), 1.0
        for part in self.parts:
            values = problem.project_statistics(part.statistics.values).reshape(-1, len(theta))
            log_weights = step.compute_log_weights(part.statistics).ravel()
            log_weights += 0 if part.log_weights is None else part.log_weights
            weights = np.exp(log_weights - log_weights.max())
            weights /= weights.sum()
            mean = weights @ values
            weighted = weights[:, None] * (values - mean)
            covariance = weighted.T @ (values - mean)
            gradient, information = gradient + part.sign * mean, information - part.sign * covariance
            complete_information = complete_information + (part.sign == ALL_GRAPHS) * covariance
            if part.log_weights is None:
                deviations += part.sign * chain_count * weighted.reshape(-1, *deviations.shape).sum(0)
                effective_fraction = min(effective_fraction, 1 / (weights @ weights * len(weights)))
        return Moments(gradient, information, complete_information, deviations, effective_fraction)

    def compute_trace(self) -> np.ndarray:
        """Returns the simulated minus the observed statistics (draw_count, chain_count, estimated_count).

        They are summed over the networks.
        """
        total = sum(-part.sign * self.problem.project_statistics(part.statistics.values) for part in self.mcmc_parts)
        score = self.moments.gradient - self.problem.compute_penalty_gradient(self.theta)
        return total - np.mean(total, (0, 1)) - score


def solve_positive_definite(matrix: np.ndarray, right_side: np.ndarray) -> np.ndarray:
    """Solves by Cholesky factorization, whose accuracy is independent of units. Other matrices raise LinAlgError."""
    return cho_solve(cho_factor(matrix, check_finite=False), right_side, check_finite=False)


def compute_mahalanobis_norm(vectors: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Returns the Mahalanobis norm of `vectors` along their last axis."""
    return np.sqrt(np.maximum((vectors * solve_positive_definite(covariance, vectors.T).T).sum(-1), 0))
