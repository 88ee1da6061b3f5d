"""A Metropolis-Hastings kernel for sparse graphs, whose proposals concentrate on ties. It runs one chain at a time.

Each node in turn is the pivot. First come closure proposals, which toggle a tie between two of its neighbors, about
once for each pair. They do not change the pivot's row, so they are symmetric, and their number may depend on that row.
Then come a fixed number of pivot proposals, which remove one of its d outgoing ties or add one, in the ratio d : d + 1.
"""

from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import WORD_BITS, ZERO, PackedAdjacency, Row
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.mcmc import prng
from ergmjax.mcmc.categorical import CategoricalTable
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.prng import ChainKeys
from ergmjax.runtime.jax_internals import compile_as_single_call

PIVOT_PROPOSAL_COUNT = 8
MAX_CLOSURES_PER_NEIGHBOR = 3
# New ties are proposed in proportion to their dyad-independent odds, mixed with this fraction of a uniform choice.
UNIFORM_FRACTION = 0.2

# The dyad's endpoints, which are equal for a null move, and the log of the ratio of the probabilities of proposing to
# remove its tie and to add it.
type Proposal = tuple[Array, Array, Array]
# The graphs (chain_count, word_count, n), and the proposal distribution for new ties, which is None if it is uniform.
type State = tuple[Array, CategoricalTable | None]


def _build_target_table(log_odds: Array) -> CategoricalTable:
    """Returns each node's proposal distribution for the receiver of a new tie. `log_odds` has shape (n, n)."""
    is_free = jnp.isfinite(log_odds) & ~jnp.eye(len(log_odds), dtype=bool)
    odds = jnp.where(is_free, jnp.exp(log_odds - jnp.where(is_free, log_odds, -jnp.inf).max(1, keepdims=True)), 0)
    weighted, uniform = (weights / jnp.maximum(weights.sum(1, keepdims=True), 1) for weights in (odds, is_free))
    return CategoricalTable.from_probabilities((1 - UNIFORM_FRACTION) * weighted + UNIFORM_FRACTION * uniform)


@register_static
@dataclass(frozen=True)
class SparseMetropolisKernel:
    """A `Kernel` whose step makes each node the pivot once. All chains share one `theta` (p, 1) and one `time`."""

    n: int
    directed: bool = False
    is_gibbs = False

    def init(self, rows: PackedAdjacency, conditional: FullConditional) -> State:
        log_odds = conditional.independent_log_odds
        return jnp.moveaxis(rows, -1, 0), None if log_odds is None else _build_target_table(log_odds[..., 0])

    def step(
        self, chain_keys: ChainKeys, time: Array, state: State, conditional: FullConditional
    ) -> tuple[State, None]:
        graphs, targets = state

        def run_chain(rows_and_key: tuple[Array, Array]) -> Array:
            rows, key = (array[..., None] for array in rows_and_key)
            return self._run_sweep(rows, conditional, targets, key, time)[..., 0]

        return (lax.map(run_chain, (graphs, chain_keys.T)), targets), None

    def extract_graphs(self, state: State) -> PackedAdjacency:
        return jnp.moveaxis(state[0], 0, -1)

    def _run_sweep(
        self,
        rows: PackedAdjacency,
        conditional: FullConditional,
        targets: CategoricalTable | None,
        key: ChainKeys,
        time: Array,
    ) -> PackedAdjacency:
        def update_pivot(pivot: Array, rows: PackedAdjacency) -> PackedAdjacency:
            pivot = pivot.astype(jnp.uint32)
            degree = bitset.popcount(self._get_neighbors(Graph(rows, self.directed), pivot))[0].astype(jnp.uint32)
            pair_count = degree * (degree - 1) // (2 - self.directed)
            closure_count = jnp.minimum(pair_count, MAX_CLOSURES_PER_NEIGHBOR * degree)

            def run_step(step_index: Array, rows: PackedAdjacency) -> PackedAdjacency:
                graph = Graph(rows, self.directed)
                random_words = jnp.concatenate(list(prng.generate_words(key, [time, pivot, step_index], 4)))
                i, j, log_ratio = lax.cond(
                    step_index < closure_count,
                    lambda: self._propose_closure(graph, pivot, degree, random_words),
                    lambda: self._propose_pivot_tie(graph, conditional.terms.space.free, targets, pivot, random_words),
                )
                is_accepted = partial(self._is_accepted, graph, conditional, (i, j, log_ratio), random_words[3])
                return bitset.toggle_tie(rows, i, j, ZERO, lax.cond(i != j, is_accepted, lambda: False))

            return lax.fori_loop(ZERO, closure_count + PIVOT_PROPOSAL_COUNT, run_step, rows)

        def update_all_pivots(rows: PackedAdjacency) -> PackedAdjacency:
            return lax.fori_loop(ZERO, np.uint32(self.n), update_pivot, rows)

        return compile_as_single_call(update_all_pivots)(rows)

    def _get_neighbors(self, graph: Graph, node: Array) -> Row:
        """Returns the bitset of the nodes that are tied to `node` in either direction."""
        neighborhood = graph.get_neighborhood(graph.get_row(node))
        return bitset.union(neighborhood.outgoing, neighborhood.incoming) if self.directed else neighborhood.outgoing

    def _propose_closure(self, graph: Graph, pivot: Array, degree: Array, random_words: Array) -> Proposal:
        """Returns a uniformly random pair of distinct nodes among the `degree` neighbors of `pivot`."""
        neighbors = self._get_neighbors(graph, pivot)
        rank_i, rank_j = random_words[0] % degree, random_words[1] % (degree - 1)
        i = _select_set_bit(neighbors, rank_i)
        return i, _select_set_bit(neighbors, rank_j + (rank_j >= rank_i).astype(jnp.uint32)), jnp.float32(0)

    def _propose_pivot_tie(
        self,
        graph: Graph,
        free: PackedAdjacency | None,
        targets: CategoricalTable | None,
        pivot: Array,
        random_words: Array,
    ) -> Proposal:
        """Returns a proposal to remove one of the free outgoing ties of `pivot`, or to add one."""
        free_graph = Graph(graph.rows, self.directed, free)
        out_degree = bitset.popcount(free_graph.get_neighborhood(free_graph.get_row(pivot)).outgoing)[0].astype(
            jnp.uint32
        )
        rank = random_words[0] % (2 * out_degree + 1)

        def select_removal() -> Array:
            return _select_set_bit(free_graph.get_neighborhood(free_graph.get_row(pivot)).outgoing, rank)

        def draw_addition() -> Array:
            if targets is None:
                j = (pivot + 1 + random_words[1] % (self.n - 1)) % self.n
            else:
                j = targets.draw_category(pivot, random_words[1])
            return jnp.where(
                (j < self.n) & (graph.get_word(j // WORD_BITS, pivot)[0] & bitset.get_bit_mask(j) == 0), j, pivot
            )

        j = lax.cond(rank < out_degree, select_removal, draw_addition)
        # This is the pivot's out-degree without the tie to j.
        d = (out_degree - (rank < out_degree)).astype(jnp.float32)
        probability = np.float32(1 / (self.n - 1)) if targets is None else targets.get_probability(pivot, j)[0]
        return pivot, j, jnp.log((2 * d + 1) / ((2 * d + 3) * (d + 1) * probability))

    def _is_accepted(self, graph: Graph, conditional: FullConditional, proposal: Proposal, random_word: Array) -> Array:
        i, j, log_ratio = proposal
        is_tied = graph.get_word(j // WORD_BITS, i) & bitset.get_bit_mask(j) != 0
        log_uniform = prng.compute_log_uniform(random_word)
        # Most proposals need no neighbor sum, and so no materialized rows. A large graph's rows are materialized
        # anyway, because XLA would spread the fusions that read the graph over threads.
        dyad = (
            Dyad.from_graph(graph, i, j)
            if graph.is_large
            else Dyad.from_rows(graph, i, j, graph.get_row(i), graph.get_row(j))
        )
        variate = jnp.where(is_tied, -log_uniform, log_uniform) - log_ratio
        return (conditional.exceeds_variate(dyad, variate) != is_tied)[0]


def _select_set_bit(row: Row, rank: Array) -> Array:
    """Returns the index of the set bit in `row` that has `rank` set bits below it."""
    word, preceding_count, word_start = row[0][0], jnp.uint32(0), jnp.uint32(0)
    cumulative_counts = accumulate(lax.population_count(row_word[0]) for row_word in row[:-1])
    for word_index, count in enumerate(cumulative_counts, start=1):
        is_reached = count <= rank
        word = jnp.where(is_reached, row[word_index][0], word)
        preceding_count = jnp.where(is_reached, count, preceding_count)
        word_start = jnp.where(is_reached, np.uint32(WORD_BITS * word_index), word_start)
    bit_index = jnp.uint32(0)
    for width in (16, 8, 4, 2, 1):
        candidate = bit_index + np.uint32(width)
        count = preceding_count + lax.population_count(word & (bitset.get_bit_mask(candidate) - 1))
        bit_index = jnp.where(count <= rank, candidate, bit_index)
    return word_start + bit_index
