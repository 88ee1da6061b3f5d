"""The design matrix of a problem's pseudo-likelihood, in NumPy and double precision, with duplicate rows merged."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jax import Array
from jaxtyping import Float

from ergmjax.backends import get_backend
from ergmjax.backends.evaluation import compute_change_matrices
from ergmjax.equilibrium.enumeration import factorize_rows
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import select_dyads
from ergmjax.inference.ergm.problem import Observation, Problem
from ergmjax.inference.newton import maximize_likelihood_on_host
from ergmjax.inference.regression import Regression
from ergmjax.model.parameter_map import NaturalParameters
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.runtime.resources import check_memory
from ergmjax.terms.term_set import TermSet

# The ridge penalty of an initial estimate, as a fraction of the information in one typical dyad.
INITIAL_RIDGE_FRACTION = 0.02


def compute_dyad_changes(terms: TermSet, y: Array, dtype: Any) -> Float[Array, "dyads p"]:
    """Returns the change statistics of every dyad in the graph `y` (n, n)."""
    changes = compute_change_matrices(get_backend(), terms, bitset.pack(y[None], terms.directed), dtype)
    return select_dyads(changes[0], terms.directed)


compute_dyad_changes_jit = bounded_jit(compute_dyad_changes, static_argnums=(2,))


@dataclass(frozen=True)
class Design:
    """The change statistics of the observed free dyads, in each completion of the networks' missing dyads.

    Attributes:
        x, offset: The distinct rows (row_count, p) of change statistics, and the tie offset of each.
        row_indices: The row of `x` for each dyad in each completion, (completion_count, dyad_count).
        is_tied: The observed state of each dyad, (dyad_count,).
    """

    problem: Problem
    x: np.ndarray
    offset: np.ndarray
    row_indices: np.ndarray
    is_tied: np.ndarray

    @classmethod
    def from_problem(cls, problem: Problem, completions: Sequence[np.ndarray] | None = None) -> Self:
        """`completions` holds the same number of graphs for each network. By default, missing ties count as absent."""
        statistic_count, max_n = len(problem.terms.names), max(item.model.n for item in problem.observations)
        byte_count = 8 * (statistic_count + 1) * (3 * max_n**2 + 4 * problem.dyad_count)
        description = f"A fit of {statistic_count:,} coefficients to {problem.dyad_count:,} dyads"
        check_memory(description, byte_count, "Use fewer terms.")
        blocks: list[np.ndarray] = []
        indices_by_network, ties = [], []
        for network_index, observation in enumerate(problem.observations):
            model, indices_by_completion = observation.model, []
            is_known = select_dyads(observation.is_known, model.directed)
            for y in [observation.ties] if completions is None else completions[network_index]:
                changes = np.asarray(compute_dyad_changes_jit(model.terms, y, float))[is_known]
                inverse, unique = factorize_rows(list(changes.T))
                indices_by_completion.append(inverse + sum(map(len, blocks)))
                blocks.append(np.c_[changes[unique], np.full(len(unique), model.offset)])
            indices_by_network.append(indices_by_completion)
            ties.append(select_dyads(observation.ties, model.directed)[is_known])
        table, row_indices = np.vstack(blocks), np.hstack(indices_by_network)
        if len(blocks) > 1:
            inverse, unique = factorize_rows(list(table.T))
            table, row_indices = table[unique], inverse[row_indices]
        return cls(problem, table[:, :-1], table[:, -1], row_indices, np.concatenate(ties))

    def build_regression(self, weights: Any = 1.0) -> Regression:
        """Returns the regression with the given `weights` (dyad_count,), averaged over the completions."""
        indices = self.row_indices
        tied, untied = (
            np.bincount(indices.ravel(), np.broadcast_to(weights * mask, indices.shape).ravel(), len(self.x))
            for mask in (self.is_tied, ~self.is_tied)
        )
        return Regression(self.x, self.offset, tied / len(indices), untied / len(indices))

    @cached_property
    def regression(self) -> Regression:
        return self.build_regression()

    def replace_penalty(self, l2: float) -> Self:
        return replace(self, problem=replace(self.problem, l2=l2))

    def select_completion(self, index: int) -> Self:
        return replace(self, row_indices=self.row_indices[[index]])

    @cached_property
    def toggle_changes(self) -> np.ndarray:
        """The distinct changes in the estimated statistics that toggling one observed free dyad causes, as rows."""
        x = self.problem.project_statistics(self.x)
        return np.vstack([-x[self.regression.successes > 0], x[self.regression.failures > 0]])

    @cached_property
    def information_floor(self) -> np.ndarray:
        """A fraction of a toggle's mean outer product. It keeps Newton steps finite if a statistic has no variance."""
        x = self.problem.project_statistics(self.x)
        products = x.T * (self.regression.successes + self.regression.failures) @ x / len(self.is_tied)
        return 0.05 * (products + np.diag(np.where(products.diagonal() > 0, 1e-10 * products.diagonal(), 1)))

    def compute_metric(self, theta: np.ndarray) -> np.ndarray:
        """Returns `compute_information(theta)`, made positive definite."""
        return self.compute_information(theta) + self.information_floor

    def compute_information(self, theta: np.ndarray) -> np.ndarray:
        """Returns the negative Hessian of the penalized log pseudo-likelihood in the estimated coefficients."""
        problem = self.problem
        information = self.regression.compute_derivatives(problem.parameter_map(theta).coefficients)[1]
        return problem.project_statistics(problem.project_statistics(information).T) + problem.penalty_hessian

    def solve_mple(self, l2: Any, regression: Regression | None = None) -> np.ndarray:
        """Returns the MPLE of θ under the penalty `l2`, or NaN if it does not exist."""
        problem, fixed_values = self.problem, self.problem.parameter_map.fixed_values
        return maximize_likelihood_on_host(
            regression or self.regression, l2, problem.penalty_centre, problem.is_estimated, fixed_values
        )[problem.is_estimated]

    @cached_property
    def mple(self) -> np.ndarray:
        return self.solve_mple(self.problem.l2)

    def compute_initial_estimate(self, l2: float) -> np.ndarray:
        """Returns the MPLE with a small ridge added to `l2`, so that it is always finite."""
        return self.solve_mple(l2 + self._ridge)

    def fit_independent_model(
        self, l2: float, regression: Regression | None = None
    ) -> dict[Observation, NaturalParameters]:
        """Returns each network's parameters in a fit of the dyad-independent terms, with a small ridge added to `l2`.

        If edges is not estimated, an intercept in the tie offset takes its role.
        """
        problem, regression, mask = (
            self.problem,
            regression or self.regression,
            self.problem.terms.dyad_independent_mask,
        )
        *coefficients, intercept = maximize_likelihood_on_host(
            regression._replace(x=np.c_[regression.x, np.ones(len(regression.x))]),
            l2 + np.append(self._ridge, INITIAL_RIDGE_FRACTION),
            np.append(problem.penalty_centre, 0),
            np.append(problem.is_estimated & mask, "edges" not in problem.get_names()),
            np.append(problem.parameter_map.fixed_values * mask, 0),
        )
        return {
            item: NaturalParameters(np.array(coefficients), item.model.offset + intercept)
            for item in problem.observations
        }

    @cached_property
    def _ridge(self) -> np.ndarray:
        mean_squares = (self.regression.successes + self.regression.failures) @ self.x**2 / len(self.is_tied)
        return INITIAL_RIDGE_FRACTION * np.where(mean_squares > 0, mean_squares, 1)
