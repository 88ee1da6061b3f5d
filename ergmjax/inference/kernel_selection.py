"""The choice of a kernel for chains that stay near an observed network, by a count of scalar operations."""

from typing import NamedTuple

import numpy as np

from ergmjax.backends import CPU
from ergmjax.backends.base import SIMD_LANE_COUNT
from ergmjax.inference.graph_distributions import count_shared_partners
from ergmjax.mcmc.kernel import Kernel
from ergmjax.mcmc.sparse_metropolis import PIVOT_PROPOSAL_COUNT, SparseMetropolisKernel
from ergmjax.mcmc.sparse_scan import MAX_CANDIDATE_FRACTION
from ergmjax.mcmc.systematic_scan import SystematicScanKernel
from ergmjax.terms.term_set import TermSet

MAX_TILE_SIZE = 64
# Between two compiled calls, a run can be interrupted, or stopped because its chains have diverged.
MAX_OPERATIONS_PER_CALL = 10**7
# Each call of the Metropolis kernel first computes the odds of every dyad, which this many sweeps amortize.
METROPOLIS_SWEEPS_PER_CALL = 8


class SamplerConfig(NamedTuple):
    """A kernel, and the limits of one compiled call: on its chains, and on the sum of their sweeps."""

    kernel: Kernel
    tile_size: int
    max_chain_sweeps_per_call: int
    # The number of a tile's consecutive draws whose statistics one compiled call evaluates.
    draws_per_evaluation: int = 1


def configure_sampler(terms: TermSet, y: np.ndarray, allow_metropolis: bool = True) -> SamplerConfig:
    """Returns the Gibbs scan or the sparse Metropolis kernel, whichever mixes faster on graphs that resemble `y`."""
    words, degree = terms.word_count, y.sum() / terms.n
    tile_size = min(1 << CPU.choose_tile_size(terms).bit_length() - 1, MAX_TILE_SIZE)
    kernel = SystematicScanKernel.from_terms(CPU, terms)
    if kernel.uses_sparse_scan and (fraction := _estimate_evaluated_fraction(y)) < MAX_CANDIDATE_FRACTION:
        update_cost = (0.7 + 0.15 * words) * (1 + 6 / tile_size) + (60 + 17 * words) * fraction
    else:
        kernel = SystematicScanKernel.from_terms(CPU, terms, allow_sparse_scan=False)
        update_cost = (6 + 1.6 * words) * (1 + 4 / tile_size) if terms.non_markov_names else 2 + 0.4 * words
    # A whole-graph term reads the whole adjacency matrix in each update.
    gibbs_cost = terms.dyad_count * max(update_cost, terms.n**2 * bool(terms.whole_graph_statistics))
    # A node's Metropolis proposals are divided among its ties, whereas a Gibbs sweep updates every tie.
    metropolis_cost = terms.n * (PIVOT_PROPOSAL_COUNT + 1.5 * degree) * (110 + 5 * words) * max(2, degree / 1.5)
    if allow_metropolis and metropolis_cost < gibbs_cost and terms.n > 2 * PIVOT_PROPOSAL_COUNT * (1 + degree):
        metropolis = SparseMetropolisKernel(terms.n, terms.directed)
        return SamplerConfig(metropolis, SIMD_LANE_COUNT, METROPOLIS_SWEEPS_PER_CALL * SIMD_LANE_COUNT)
    return SamplerConfig(kernel, tile_size, int(MAX_OPERATIONS_PER_CALL / gibbs_cost))


def _estimate_evaluated_fraction(y: np.ndarray) -> float:
    """Estimates the fraction of dyads that a sparse scan does not reject early. It increases with clustering."""
    histogram = count_shared_partners((y | y.T)[None])[0]
    mean_partner_count = histogram @ np.arange(len(histogram)) / max(1, histogram.sum())
    return float(y.mean() * (1 + 2 * mean_partner_count))
