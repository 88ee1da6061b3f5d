"""The search for graphs with statistics beyond the observed ones, which prove that the MLE is finite in a direction."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ergmjax.inference.chains import Chains
from ergmjax.inference.ergm.competing_modes import build_candidate_graphs
from ergmjax.inference.ergm.design import Design
from ergmjax.inference.ergm.ensembles import enumerate_statistics, evaluate_graph, select_enumerable
from ergmjax.inference.ergm.existence import check_estimate_exists
from ergmjax.inference.ergm.problem import Observation, Problem
from ergmjax.inference.errors import CollinearityError, InfiniteEstimateError
from ergmjax.inference.kernel_selection import configure_sampler
from ergmjax.model.parameter_map import GraphStatistics, NaturalParameters
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.terms.term_set import TermSet

# Each value is the log-odds of the largest change that one toggle makes along the search direction.
INVERSE_TEMPERATURES = np.geomspace(0.25, 256, 11)
SWEEPS_PER_TEMPERATURE, CHAIN_COUNT, RETAINED_GRAPH_COUNT = 3, 32, 16
IMPUTATION_COUNT = 2


def check_unpenalized_estimate(
    design: Design, context: ExecutionContext, is_mple: bool
) -> InfiniteEstimateError | None:
    """Raises a FitError if the unpenalized estimate does not exist.

    If missing ties leave the existence of the MLE undecided, returns the suspected error instead.
    """
    problem = design.problem

    def find_recession(design: Design) -> InfiniteEstimateError | None:
        try:
            check_estimate_exists(design, None if is_mple else ExtremeGraphSearch(design, context))
        except InfiniteEstimateError as error:
            return error
        return None

    error = find_recession(design)
    if problem.has_missing and not problem.terms.is_dyad_independent:
        # The statistics may be extreme only after imputation, as when every fully observed tie is mutual.
        for _ in range(IMPUTATION_COUNT):
            with suppress(CollinearityError):
                error = error or find_recession(design := Design.from_problem(_impute_missing_ties(problem, design)))
        if error and not problem.is_dyad_independent[error.direction != 0].all():
            error.args = (f"{error} The data are consistent with this extreme once the missing ties are imputed.",)
            if not is_mple:
                return error
    if error:
        raise error
    return None


def _impute_missing_ties(problem: Problem, previous_design: Design) -> Problem:
    """Returns `problem` with each missing dyad in its more probable state, given the previous imputation."""
    theta, observations = previous_design.compute_initial_estimate(0), []
    for observation, previous in zip(problem.observations, previous_design.problem.observations, strict=True):
        model, is_missing = observation.model, observation.is_missing
        log_odds = model.parameter_map(theta).compute_log_odds(np.asarray(model.change_statistics(previous.ties)))
        observations.append(
            Observation(model, observation.ties | is_missing & (log_odds > 0), np.zeros_like(is_missing))
        )
    return replace(problem, observations=tuple(observations))


class ExtremeGraphSearch:
    """Maximizes a linear combination of the statistics over the states of the observed free dyads."""

    def __init__(self, design: Design, context: ExecutionContext) -> None:
        self.design, self.problem, self.context = design, design.problem, context
        self.spaces = [
            item.model.terms.restrict_dyads(item.is_known, item.ties) if item.is_missing.any() else item.model.terms
            for item in self.problem.observations
        ]

    def __call__(self, direction: np.ndarray) -> np.ndarray:
        """Returns, as rows, the statistics minus the observed ones of the graphs found farthest along `direction`."""
        problem, blocks = self.problem, [np.zeros((0, len(direction)))]
        # Single toggles already show whether a dyad-independent statistic can increase.
        if problem.is_dyad_independent[direction != 0].all():
            return blocks[0]
        mask = select_enumerable(self.spaces)
        for observation, terms, is_enumerated in zip(problem.observations, self.spaces, mask, strict=True):
            observed = evaluate_graph(terms, observation.ties).values
            for statistics in (
                [enumerate_statistics(terms, self.context)[0]]
                if is_enumerated
                else self._anneal_statistics(observation, terms, direction)
            ):
                differences = problem.project_statistics(statistics.values - observed)
                blocks.append(differences[np.argsort(-differences @ direction)[:RETAINED_GRAPH_COUNT]])
                if blocks[-1][0] @ direction > 1e-3:
                    return np.vstack(blocks)
        return np.vstack(blocks)

    def _anneal_statistics(
        self, observation: Observation, terms: TermSet, direction: np.ndarray
    ) -> Iterator[GraphStatistics]:
        """Yields the statistics of the candidate graphs, and then of the chains at each inverse temperature."""
        y, parameter_map = observation.ties, observation.model.parameter_map
        chains = Chains.from_graph(terms, y, configure_sampler(terms, y), CHAIN_COUNT, seed=0)
        yield chains.evaluate_statistics(build_candidate_graphs(terms, y)[0], self.context)
        step = parameter_map(direction).add_scaled(parameter_map(0 * direction), -1)
        for inverse_temperature in INVERSE_TEMPERATURES:
            parameters = self._independent_model[observation].add_scaled(step, inverse_temperature)
            chains, draws = chains.run_schedule([(parameters, SWEEPS_PER_TEMPERATURE)], self.context)
            yield draws.select_graphs(0)

    @cached_property
    def _independent_model(self) -> dict[Observation, NaturalParameters]:
        return self.design.fit_independent_model(0)
