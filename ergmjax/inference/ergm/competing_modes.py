"""The search for modes that chains started at the observed network do not reach, but that may dominate the model.

The log Z of a mode is the log of its partial partition function: the sum of the weights of the graphs in that mode.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ergmjax.equilibrium.annealing.patterns import BlockPattern
from ergmjax.graphs import bitset
from ergmjax.graphs.adjacency import get_dyad_indices
from ergmjax.graphs.random import sample_random_graph
from ergmjax.inference.chains import Chains
from ergmjax.inference.ergm.design import compute_dyad_changes_jit
from ergmjax.inference.ergm.sample import compute_mahalanobis_norm
from ergmjax.model.parameter_map import GraphStatistics, NaturalParameters
from ergmjax.runtime.execution_context import ExecutionContext
from ergmjax.terms.term_set import TermSet

CANDIDATE_DENSITIES = (0.1, 0.3, 0.5, 0.7, 0.9)
CLIQUE_FRACTIONS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7)
# A mode is reported if it would increase the variance of the statistics by this fraction in some direction.
MIN_VARIANCE_INCREASE = 0.3
# A mode whose log Z exceeds that of the sampled mode by this much is reported even if some draws are close to it.
DOMINANT_LOG_Z_EXCESS = 6
PROBE_ROUND_COUNT = 5


@dataclass(frozen=True)
class CompetingMode:
    """The statistics of one graph in a mode, and an approximation of the mode's log Z."""

    statistics: GraphStatistics
    log_z: float


def build_candidate_graphs(terms: TermSet, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns packed graphs with diverse structures, and the log of the number of similar graphs for each."""
    n, rng, rank = terms.n, np.random.default_rng(0), np.argsort(-y.sum(0) - y.sum(1), kind="stable").argsort()
    free, graphs, log_multiplicities = terms.space.get_free_dyads(), [], []

    def add_candidate(graph: np.ndarray, log_multiplicity: float = 0) -> None:
        graphs.append(terms.space.apply_fixed_dyads(bitset.pack_on_host(graph[None] & free, terms.directed)))
        log_multiplicities.append(log_multiplicity)

    add_candidate(free)
    add_candidate(~free)
    for density in CANDIDATE_DENSITIES:
        graph = sample_random_graph(rng, n, terms.directed, density)
        add_candidate(graph, -np.log(np.where(graph, density, 1 - density)[free]).sum() / (2 - terms.directed))
    for fraction in CLIQUE_FRACTIONS:
        add_candidate(y | np.outer(*[rank < fraction * n] * 2))
    for pattern, log_labelling_count in _list_block_patterns(n):
        add_candidate(pattern.build_graph()[np.ix_(rank, rank)], log_labelling_count * terms.is_permutation_invariant)
    if terms.directed:
        add_candidate(rank[:, None] > rank)
    return np.concatenate(graphs, axis=-1), np.array(log_multiplicities)


@lru_cache(maxsize=64)
def _list_block_patterns(n: int) -> list[tuple[BlockPattern, float]]:
    """Returns core-periphery and partition patterns on `n` nodes, each with the log of its number of labellings."""
    core_peripheries = [
        BlockPattern(n, core_size, 1, (is_core_clique, True, False, False))
        for core_size in (1, 2, n // 8, n // 4)
        for is_core_clique in (False, True)
    ]
    partitions = [
        BlockPattern(n, 0, block_count, (False, False, is_clique, not is_clique))
        for block_count in (2, 3, 4, 8)
        for is_clique in (False, True)
    ]
    return [(pattern, pattern.log_labelling_count) for pattern in core_peripheries + partitions]


def find_competing_mode(
    chains: Chains,
    y: np.ndarray,
    parameters: NaturalParameters,
    draws: GraphStatistics,
    autocorrelation_time: float,
    log_z: float,
    context: ExecutionContext,
) -> CompetingMode | None:
    """Returns the unsampled mode that would add the most variance to the statistics, or None if all are negligible.

    `draws` are the statistics that `chains` sampled at `parameters`, and `log_z` is that of their mode.
    """
    points = draws.stack_columns().reshape(draws.tie_counts.size, -1)
    # A statistic that is constant in the sample is treated as a count that rarely changes.
    mean, covariance = (
        points.mean(0),
        np.cov(points.T) + np.diag(np.where(points.var(0) > 0, 1e-6 * points.var(0), 0.1)),
    )
    sampled_radius = 1.5 * compute_mahalanobis_norm(points - mean, covariance).max() + 3

    def compute_distances(statistics: GraphStatistics) -> np.ndarray:
        return compute_mahalanobis_norm(statistics.stack_columns() - mean, covariance)

    def select_mode(statistics: GraphStatistics, mode_log_z: np.ndarray) -> CompetingMode | None:
        distances = compute_distances(statistics)
        log_variance_increases = np.where(
            (distances > sampled_radius) | (mode_log_z > log_z + DOMINANT_LOG_Z_EXCESS),
            mode_log_z - log_z + 2 * np.log(np.maximum(distances, 1)),
            -np.inf,
        )
        best = log_variance_increases.argmax()
        is_significant = log_variance_increases[best] > np.log(MIN_VARIANCE_INCREASE)
        return CompetingMode(statistics.select_graphs(best), mode_log_z[best]) if is_significant else None

    rows, log_multiplicities = build_candidate_graphs(chains.terms, y)
    hub_rows, hub_log_factors = _build_hub_graphs(chains, parameters)
    statistics = chains.evaluate_statistics(np.concatenate([chains.state.rows[..., :1], hub_rows, rows], -1), context)
    log_weights = parameters.compute_log_weights(statistics)
    log_factors = np.r_[log_z - log_weights[0] + hub_log_factors, log_multiplicities]
    mode = select_mode(statistics.select_graphs(slice(1, None)), log_weights[1:] + log_factors)
    if mode or not chains.sampler.kernel.is_gibbs:
        return mode
    # Probe chains started at the candidates find the modes near them. Most soon return to the sampled mode.
    probes, schedule = chains.restart_from(rows), [(parameters, 10 + 3 * int(autocorrelation_time))]
    indices, bounds = np.arange(min(rows.shape[-1], chains.chain_count)), np.zeros(chains.chain_count)
    # The bound from one graph is noisy, and invalid while its chain is returning, so a probe must stay distant.
    for _ in range(PROBE_ROUND_COUNT):
        probes, statistics = probes.run_schedule(schedule, context)
        indices = indices[compute_distances(statistics.select_graphs((0, indices))) > sampled_radius]
        if not indices.size:
            return None
        bounds[indices] += compute_log_z_bounds(probes, indices.tolist(), parameters) / PROBE_ROUND_COUNT
    # The bounds underestimate log Z in every mode, so they are corrected by their bias in the sampled mode.
    bias = log_z - np.mean(compute_log_z_bounds(chains, range(16), parameters))
    return select_mode(statistics.select_graphs((0, indices)), bounds[indices] + bias)


def compute_log_z_bounds(chains: Chains, chain_indices: Sequence[int], parameters: NaturalParameters) -> np.ndarray:
    """Returns the unnormalized log-probability minus the log pseudo-likelihood of each selected chain's graph.

    The expectation of this difference is a lower bound on the log Z of the chain's mode.
    """
    terms, statistics = chains.terms, chains.evaluate_statistics(chains.state.rows[..., chain_indices])
    losses = [_compute_log_losses(terms, y, parameters).sum() for y in chains.unpack_graphs(chain_indices)]
    return parameters.compute_log_weights(statistics) + np.divide(losses, 2 - terms.directed)


def _build_hub_graphs(chains: Chains, parameters: NaturalParameters) -> tuple[np.ndarray, np.ndarray]:
    """Returns packed copies of the first chain's graph with one node tied to all others, and a log factor for each.

    The factor converts the ratio of the two graphs' weights to the ratio of their modes' Z. It assumes that all dyads
    except the hub's contribute as they do in the sampled mode.
    """
    terms, y = chains.terms, chains.unpack_graphs([0])[0]
    log_losses = _compute_log_losses(terms, y, parameters)
    nodes_by_degree, graphs, log_factors = np.argsort(y.sum(0) + y.sum(1)), [], []
    for node, multiplicity in ((nodes_by_degree[-1], 1), (nodes_by_degree[terms.n // 2], terms.n / 2)):
        out_star = np.outer(np.arange(terms.n) == node, np.ones(terms.n, bool))
        for star in [out_star | out_star.T, out_star, out_star.T][: 1 + 2 * terms.directed]:
            graphs.append(y | star & terms.space.get_free_dyads())
            log_factors.append(np.log(multiplicity) - log_losses[star].sum() / (2 - terms.directed))
    return bitset.pack_on_host(np.stack(graphs), terms.directed), np.array(log_factors)


def _compute_log_losses(terms: TermSet, y: np.ndarray, parameters: NaturalParameters) -> np.ndarray:
    """Returns the negative log conditional probability (n, n) of each free dyad's state in the graph `y`."""
    log_odds = parameters.compute_log_odds(np.asarray(compute_dyad_changes_jit(terms, y, float)))
    indices, log_losses = get_dyad_indices(terms.n, terms.directed), np.zeros(y.shape)
    toggle_log_odds: np.ndarray = np.where(y[indices], -log_odds, log_odds)
    log_losses[indices] = np.logaddexp(0, toggle_log_odds)
    return (log_losses if terms.directed else log_losses + log_losses.T) * terms.space.get_free_dyads()
