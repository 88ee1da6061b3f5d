"""The part of the Fisher information that comes from graphs too rare for the chains to sample.

A statistic such as gwidegree on a dense network varies mostly through single nodes with an extreme degree. Those
graphs are integrated over by Rao-Blackwellization (Gelfand and Smith 1990): order a node's m dyads at random, its ties
first. Given that order and the rest of the graph, the node has the first k ties with a probability proportional to
C(m, k) times the weight of that graph, so one path of m + 1 graphs covers every degree.
"""

from itertools import batched
from typing import Any

import numpy as np
from scipy.special import gammaln, softmax

from ergmjax.graphs import bitset
from ergmjax.inference.chains import Chains
from ergmjax.inference.ergm.ensembles import Ensembles
from ergmjax.inference.ergm.sample import Moments, Sample, compute_mahalanobis_norm
from ergmjax.model.parameter_map import NaturalParameters
from ergmjax.runtime.execution_context import ExecutionContext

MIN_PATH_COUNT = 4
# Paths are packed in batches of about this many entries of adjacency matrices.
ENTRY_BATCH_SIZE = 2**20


def add_rare_events(ensembles: Ensembles, sample: Sample, theta: np.ndarray, moments: Moments) -> Moments:
    """Returns `moments` with the information of the graphs that lie beyond every draw of `sample`."""
    project, config, information = ensembles.problem.project_statistics, ensembles.config, moments.information
    rng = np.random.default_rng(config.seed)
    for ensemble, chains, part in zip(ensembles.sampled, ensembles.chains, sample.mcmc_parts, strict=True):
        # The Metropolis kernel runs on large sparse networks, where a path would take longer than the fit.
        if not chains.sampler.kernel.is_gibbs:
            continue
        draws = project(part.statistics.values).reshape(-1, len(theta))
        mean = draws.mean(0)
        distances = compute_mahalanobis_norm(draws - mean, moments.complete_information)
        # From a typical graph, only the node that causes a rare event reaches it, so no event is counted twice.
        last_distances = distances[-chains.chain_count :]
        typical_indices = np.flatnonzero(last_distances <= np.median(last_distances))
        graph_count = min(config.rare_events.max_graph_count, config.rare_events.max_graph_fraction * len(draws))
        path_count = max(MIN_PATH_COUNT, int(graph_count) // chains.terms.n)
        parameters = ensemble.observation.model.parameter_map(theta)
        values, weights = _sample_degree_paths(chains, typical_indices, path_count, parameters, rng, config.context)
        deviations = project(values) - mean
        weights = weights * (compute_mahalanobis_norm(deviations, moments.complete_information) > distances.max())
        information = information - part.sign * (deviations.T * weights) @ deviations
    return moments._replace(information=information)


def compute_correction_factors(moments: Moments, corrected: Moments) -> np.ndarray:
    """Returns the factor, at least 1, by which rare events change each standard error."""
    try:
        ratios = np.sqrt(moments.compute_covariance().diagonal() / corrected.compute_covariance().diagonal())
    except np.linalg.LinAlgError:
        return np.full(len(moments.gradient), np.inf)
    return np.maximum(ratios, 1 / ratios)


def _sample_degree_paths(
    chains: Chains,
    chain_indices: np.ndarray,
    path_count: int,
    parameters: NaturalParameters,
    rng: np.random.Generator,
    context: ExecutionContext,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the statistics (graph_count, p) on the paths, and weights that estimate a sum over all nodes."""
    terms, n = chains.terms, chains.terms.n
    # A block is a row of the adjacency matrix or, from n on, a column of a directed one.
    free = terms.space.get_free_dyads()
    free_by_block = np.vstack([free, free.T] if terms.directed else [free])
    free_blocks = rng.permutation(np.flatnonzero(free_by_block.any(1)))
    graphs, blocks = chains.unpack_graphs(), np.resize(free_blocks, path_count)

    def build_path(block: Any, chain_index: Any) -> np.ndarray:
        node, partners = block % n, rng.permutation(np.flatnonzero(free_by_block[block]))
        path = np.repeat(graphs[[chain_index]], len(partners) + 1, axis=0)
        rows = path if block < n else path.swapaxes(1, 2)
        partners = partners[np.argsort(~rows[0, node, partners], kind="stable")]
        rows[:, node, partners] = np.tri(len(path), len(partners), -1, bool)
        if not terms.directed:
            rows[:, partners, node] = rows[:, node, partners]
        return path

    paths = map(build_path, blocks, rng.choice(chain_indices, path_count))
    batches = (np.concatenate(batch) for batch in batched(paths, max(1, ENTRY_BATCH_SIZE // n**3)))
    rows = np.concatenate([bitset.pack_on_host(batch, terms.directed) for batch in batches], axis=-1)
    statistics = chains.evaluate_statistics(rows, context)
    # Entry (path, k) is the graph with k ties in the path's block.
    degrees, dyad_counts = np.arange(n), free_by_block[blocks].sum(1, keepdims=True)
    log_weights, is_on_path = np.full((path_count, n), -np.inf), degrees <= dyad_counts
    log_weights[is_on_path] = parameters.compute_log_weights(statistics)
    weights = softmax(log_weights - gammaln(degrees + 1) - gammaln(abs(dyad_counts - degrees) + 1), axis=1)
    return statistics.values, weights[is_on_path] * len(free_blocks) / path_count
