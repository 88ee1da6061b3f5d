"""The ensembles whose partition functions make up a likelihood. Small ones are enumerated, and the others sampled."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ergmjax.equilibrium.enumerated import ExactMethod
from ergmjax.equilibrium.enumeration import Enumeration, is_enumerable
from ergmjax.graphs import bitset
from ergmjax.inference.chains import ChainRun, Chains, run_schedules
from ergmjax.inference.ergm.config import FitConfig
from ergmjax.inference.ergm.problem import Observation, Problem
from ergmjax.inference.ergm.sample import ALL_GRAPHS, COMPLETIONS, EnsembleSample, Sample
from ergmjax.inference.kernel_selection import configure_sampler
from ergmjax.model.observables import DENSITY, ObservableSet
from ergmjax.model.parameter_map import GraphStatistics
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.terms.term_set import TermSet

# An ensemble within the first limit is always enumerated. Larger ones are if their total is within the second.
MAX_SMALL_GRAPH_COUNT, MAX_TOTAL_GRAPH_COUNT = 2**16, 2**23
# Every chain needs its own burn-in, so more chains run only if a sweep has at most MAX_SHORT_SWEEP_LENGTH updates.
MAX_CHAIN_COUNT, MIN_CHAIN_COUNT, MAX_SHORT_SWEEP_LENGTH = 128, 32, 3500
# The overhead of compiled calls dominates such short sweeps, so this many draws are evaluated together.
SHORT_SWEEP_DRAW_BATCH_SIZE = 4


class EnumeratedEnsemble(NamedTuple):
    """An exact density of states: the distinct `statistics`, and the log graph count of each."""

    sign: int
    observation: Observation
    statistics: GraphStatistics
    log_counts: np.ndarray

    def build_sample(self, theta: np.ndarray) -> EnsembleSample:
        log_weights = self.observation.model.parameter_map(theta).compute_log_weights(self.statistics)
        return EnsembleSample(self.sign, self.statistics, self.log_counts + log_weights)


class SampledEnsemble(NamedTuple):
    sign: int
    observation: Observation
    # The tie count above which a chain has diverged.
    max_tie_count: float
    # The number of dyad updates in one sweep.
    sweep_length: int


class Ensembles:
    """The two ensembles of each network of a problem: all graphs, and the completions of the observed graph.

    `chains` has the current chains of each ensemble in `sampled`. Only the methods of this class advance them. Chains
    that are restarted for each draw (`is_restarted`) use the Gibbs scan on all graphs, whichever kernel is faster.
    """

    def __init__(
        self, problem: Problem, config: FitConfig, *, allow_enumeration: bool = True, is_restarted: bool = False
    ) -> None:
        self.problem, self.config, context = problem, config, config.context
        spaces = [(ALL_GRAPHS, item, item.model.terms) for item in problem.observations]
        spaces += [(COMPLETIONS, item, item.completion_terms) for item in problem.observations if item.is_missing.any()]
        mask = select_enumerable([terms for *_, terms in spaces]) if allow_enumeration else [False] * len(spaces)
        # The limit on ties follows the densest network, because one of several may be far sparser than their model.
        density = max(item.ties.sum() / max(item.is_known.sum(), 1) for item in problem.observations)

        self.enumerated: list[EnumeratedEnsemble] = []
        self.sampled: list[SampledEnsemble] = []
        chain_arguments = []
        for (sign, item, terms), is_enumerated in zip(spaces, mask, strict=True):
            if is_enumerated:
                self.enumerated.append(EnumeratedEnsemble(sign, item, *enumerate_statistics(terms, context)))
                continue
            max_tie_count = config.sampling.divergence_factor * max(density * terms.dyad_count, terms.n, 50)
            self.sampled.append(SampledEnsemble(sign, item, max_tie_count, count_sweep_updates(terms)))
            sampler = configure_sampler(terms, item.ties, allow_metropolis=not is_restarted or sign == COMPLETIONS)
            chain_arguments.append((terms, item.ties, sampler))
        is_short = sum(ensemble.sweep_length for ensemble in self.sampled) <= MAX_SHORT_SWEEP_LENGTH
        self.chain_count = MAX_CHAIN_COUNT if is_short else MIN_CHAIN_COUNT
        batch_size = SHORT_SWEEP_DRAW_BATCH_SIZE if is_short and not is_restarted else 1
        self.chains = [
            Chains.from_graph(
                terms, y, sampler._replace(draws_per_evaluation=batch_size), self.chain_count, config.seed, index
            )
            for index, (terms, y, sampler) in enumerate(chain_arguments)
        ]
        for chains in self.chains:
            chains.compile_programs(context)
        self._observed_rows = [chains.state.rows for chains in self.chains]
        # A network without missing dyads has one completion. Its chains, if any, have compiled an evaluator already.
        chains_by_observation = dict(zip((item.observation for item in self.sampled), self.chains, strict=True))
        for item in problem.observations:
            if not item.is_missing.any():
                observed = (
                    own.evaluate_statistics(own.state.rows[..., :1])
                    if (own := chains_by_observation.get(item))
                    else evaluate_graph(item.model.terms, item.ties)
                )
                self.enumerated.append(EnumeratedEnsemble(COMPLETIONS, item, observed, np.zeros(1)))

    def advance_chains(
        self, theta: np.ndarray, sweep_counts: np.ndarray, stop_if_diverged: bool = True
    ) -> list[GraphStatistics]:
        """Returns each sampled ensemble's draws. `sweep_counts` (ensemble_count, draw_count) precede each draw."""
        runs = []
        for ensemble, chains, counts in zip(self.sampled, self.chains, sweep_counts.tolist(), strict=True):
            parameters = ensemble.observation.model.parameter_map(theta)
            schedule = [(parameters, count) for count in counts]
            runs.append(ChainRun(chains, schedule, ensemble.max_tie_count if stop_if_diverged else math.inf))
        self.chains, draws = run_schedules(runs, self.config.context)
        return draws

    def restart_chains(self, keep_imputation: bool) -> None:
        """Moves the chains to the observed graphs, with the missing dyads untied or as they are currently imputed."""
        imputed_rows = {
            ensemble.observation: chains.state.rows
            for ensemble, chains in zip(self.sampled, self.chains, strict=True)
            if keep_imputation and ensemble.sign == COMPLETIONS
        }
        self.chains = [
            chains.restart_from(imputed_rows.get(ensemble.observation, rows))
            for ensemble, chains, rows in zip(self.sampled, self.chains, self._observed_rows, strict=True)
        ]

    def draw_sample(self, theta: np.ndarray, target_ess: float, pilot: Sample | None, extend: bool = False) -> Sample:
        """Returns a sample at `theta` with an ESS of about `target_ess`, if the chains mix as they did in `pilot`.

        With `extend`, `pilot` must be the latest sample and at `theta`, and the new draws are appended to it.
        """
        times = np.ones(len(self.sampled)) if pilot is None else pilot.autocorrelation_times
        # Evaluating a draw costs at least as much as a sweep, so there are two draws in each autocorrelation time.
        intervals = np.maximum(np.rint(times / 2), 1).astype(int)
        draw_count = math.ceil(np.max(max(target_ess / self.chain_count, 2) * times / intervals, initial=4))
        burn_in = np.ceil(self.config.sampling.burn_in_factor * times * (not extend)).astype(int)
        draws = self.advance_chains(theta, intervals[:, None] + np.outer(burn_in, np.arange(draw_count) == 0))
        sweep_counts = draw_count * intervals
        if extend and pilot:
            pairs = zip(pilot.mcmc_parts, draws, strict=True)
            draws = [GraphStatistics.concatenate([old.statistics, new]) for old, new in pairs]
            sweep_counts += [part.sweep_count for part in pilot.mcmc_parts]
        return self.build_sample(theta, draws, sweep_counts.tolist())

    def build_sample(self, theta: np.ndarray, draws: Sequence[GraphStatistics], sweep_counts: Sequence[int]) -> Sample:
        """Combines the enumerated ensembles at `theta` with each sampled one's `draws`, which span `sweep_counts`."""
        mcmc_parts = [
            EnsembleSample(ensemble.sign, statistics, sweep_count=sweep_count)
            for ensemble, statistics, sweep_count in zip(self.sampled, draws, sweep_counts, strict=True)
        ]
        return Sample(self.problem, theta, [ensemble.build_sample(theta) for ensemble in self.enumerated] + mcmc_parts)

    def compute_enumerated_log_likelihood(self, theta: np.ndarray) -> float:
        """Returns the contribution of the enumerated ensembles to the log-likelihood at `theta`."""
        return float(sum(item.sign * logsumexp(item.build_sample(theta).log_weights) for item in self.enumerated))


def count_sweep_updates(terms: TermSet) -> int:
    """Returns the length of one sweep in dyad updates.

    An update counts three times if it also reads other nodes' rows, and once per dyad if it reads the whole graph.
    """
    return terms.dyad_count * (terms.dyad_count if terms.whole_graph_statistics else 3 if terms.non_markov_names else 1)


def evaluate_graph(terms: TermSet, y: np.ndarray) -> GraphStatistics:
    """Returns the statistics of the adjacency matrix `y`, as a batch of one graph."""
    return ObservableSet(terms).tabulate_weights().evaluate_statistics(bitset.pack_on_host(y[None], terms.directed))


def enumerate_statistics(terms: TermSet, context: ExecutionContext) -> tuple[GraphStatistics, np.ndarray]:
    """Returns the distinct statistics in the sample space of `terms`, and the log graph count of each."""
    method = ExactMethod(observables := ObservableSet(terms), 0)
    method.prepare_shared_data(context.copy_without_state())
    counts, values = method.density_of_states[:, 0], method.density_of_states[:, 1:]
    tie_counts = np.rint(values[:, DENSITY] * terms.dyad_count)
    return GraphStatistics(values[:, observables.statistic_slice], tie_counts), np.log(counts)


def select_enumerable(spaces: list[TermSet]) -> list[bool]:
    """Returns whether to enumerate each sample space. Identical ones count once towards MAX_TOTAL_GRAPH_COUNT."""
    counts = [Enumeration(ObservableSet(terms)).graph_count if is_enumerable(terms) else math.inf for terms in spaces]
    large_counts = {
        terms.compute_fingerprint(): count
        for terms, count in zip(spaces, counts, strict=True)
        if MAX_SMALL_GRAPH_COUNT < count < math.inf
    }
    limit = MAX_TOTAL_GRAPH_COUNT if sum(large_counts.values()) <= MAX_TOTAL_GRAPH_COUNT else MAX_SMALL_GRAPH_COUNT
    return [count <= limit for count in counts]
