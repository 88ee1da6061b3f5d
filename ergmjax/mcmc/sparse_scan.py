"""Early rejection for the systematic scan on a CPU, for as long as the graphs prove sparse. It changes no draw.

Most pairs in a sparse graph have few shared partners. An upper bound on their log-odds shows that nearly all will be
untied after their update; the others are candidates. One word of a row at a time, each lane then draws its few
candidates exactly, and removes its other ties in the order of the scan.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.backends import Backend
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import ONE, WORD_BITS, ZERO, PackedAdjacency, Row
from ergmjax.graphs.views import Dyad, Graph, gather
from ergmjax.mcmc import prng
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.prng import ChainKeys
from ergmjax.terms.term_set import TermSet

# On fewer nodes, few graphs are sparse enough.
MIN_SPARSE_SCAN_NODES = 80
# The dense scan is faster once the candidates per lane exceed this fraction of the dyads, plus this margin.
MAX_CANDIDATE_FRACTION, CANDIDATE_COUNT_MARGIN = 0.15, 16

# The graphs, and the number of candidates so far in all lanes together.
type State = tuple[PackedAdjacency, Array]


def supports_sparse_scan(backend: Backend, terms: TermSet) -> bool:
    is_bounded = all(term.get_change_bounds(terms.directed) for term in terms.statistics_by_index.values())
    return backend.has_looped_neighbor_sums(terms) and terms.n >= MIN_SPARSE_SCAN_NODES and is_bounded


def generate_dyad_word(chain_keys: ChainKeys, time: Array, i: Array, j: Array) -> Array:
    """Returns the random word of the dyad (i, j). Four consecutive dyads of a row share one counter."""
    return lax.select_n(jnp.int32(j % 4), *prng.generate_words(chain_keys, [time, i, j - j % 4], 4))


@dataclass(frozen=True)
class SparseScan:
    """The first rows of the sweep at `time`, up to the row where the candidates become too many."""

    conditional: FullConditional
    chain_keys: ChainKeys
    time: Array

    def __call__(self, rows: PackedAdjacency) -> tuple[PackedAdjacency, Array]:
        """Returns the updated graphs, and the index of the first row that is still to be updated."""
        n, directed = self.conditional.terms.n, self.conditional.terms.directed

        def should_continue(carry: tuple[Array, State]) -> Array:
            i, (_, candidate_count) = carry
            scanned_count = i * n if directed else i * (i - 1) // 2
            return (i < n) & (
                candidate_count < rows.shape[-1] * (MAX_CANDIDATE_FRACTION * scanned_count + CANDIDATE_COUNT_MARGIN)
            )

        def update_row(carry: tuple[Array, State]) -> tuple[Array, State]:
            i, state = carry
            stop = np.uint32(bitset.count_words(n)) if directed else (i + WORD_BITS - 1) // WORD_BITS
            return i + 1, lax.fori_loop(
                ZERO, stop, lambda word_index, state: self._update_word(state, i, jnp.uint32(word_index)), state
            )

        i, (rows, _) = lax.while_loop(should_continue, update_row, (jnp.uint32(not directed), (rows, jnp.uint32(0))))
        return rows, i

    def _update_word(self, state: State, i: Array, word_index: Array) -> State:
        graph = Graph(state[0], self.conditional.terms.directed)
        candidates = self._find_candidates(graph, i, word_index)
        pending = candidates | graph.get_word(word_index, i) & graph.get_dyad_mask(i, word_index)

        def update_lane(lane: Array, state: State) -> State:
            def update_dyad(carry: tuple[Array, Array, State]) -> tuple[Array, Array, State]:
                return self._update_first_pending(*carry, jnp.uint32(lane), i, word_index)

            return lax.while_loop(lambda carry: carry[0] != 0, update_dyad, (pending[lane], candidates[lane], state))[2]

        return lax.fori_loop(0, len(candidates), update_lane, state)

    def _find_candidates(self, graph: Graph, i: Array, word_index: Array) -> Array:
        """Returns each lane's bit mask of the dyads in one word of row `i` that may be tied after their update."""
        neighbors = _merge_directions(graph, graph.get_row_without(i, i))
        incoming = _get_incoming_word(graph, word_index, i)
        base_bound, per_partner_bound, reverse_tie_bound = self.conditional.compute_upper_bounds()
        dyad_mask = graph.get_dyad_mask(i, word_index)
        # The word's nodes are read together, because reading a large graph's rows singly would miss the cache.
        first_node = jnp.minimum(WORD_BITS * word_index, np.uint32(graph.n - WORD_BITS))
        rows = lax.dynamic_slice_in_dim(graph.get_packed_rows(), first_node, WORD_BITS, axis=1)
        max_partner_counts = bitset.bound_intersection_count(neighbors, _merge_directions(graph, rows))

        def test_four_dyads(group_index: Array, candidates: Array) -> Array:
            first_j = WORD_BITS * word_index + 4 * jnp.uint32(group_index)
            for index, random_word in enumerate(prng.generate_words(self.chain_keys, [self.time, i, first_j], 4)):
                j = first_j + np.uint32(index)
                bound = base_bound + per_partner_bound * gather(max_partner_counts, j - first_node).astype(jnp.float32)
                if graph.directed:
                    bound = jnp.where(incoming & bitset.get_bit_mask(j) != 0, bound + reverse_tie_bound, bound)
                dyad = Dyad.from_rows(graph, i, j, graph.get_row(i), graph.get_row(j))
                threshold = self.conditional.compute_threshold(dyad, prng.compute_logistic_lower_bound(random_word))
                # If the bound overflows to NaN, the comparison is false and the dyad becomes a candidate.
                candidates |= jnp.where(bound <= threshold, ZERO, bitset.get_bit_mask(j))
            return candidates

        group_count = (WORD_BITS + 3 - jnp.int32(lax.clz(dyad_mask))) // 4
        return lax.fori_loop(np.int32(0), group_count, test_four_dyads, jnp.zeros_like(incoming)) & dyad_mask

    def _update_first_pending(
        self, pending: Array, candidates: Array, state: State, lane: Array, i: Array, word_index: Array
    ) -> tuple[Array, Array, State]:
        """Updates the lowest dyad in `pending`, a lane's bit mask of candidates and ties that are still to be updated.

        Returns the new values of `pending`, `candidates` and `state`.
        """
        (rows, candidate_count), lowest_bit = state, pending & -pending
        graph = Graph(rows, self.conditional.terms.directed, lane=lane)
        j = WORD_BITS * word_index + lax.population_count(lowest_bit - ONE)
        is_candidate = candidates & lowest_bit != 0
        tie = lax.cond(is_candidate, lambda: self._draw_tie(graph, i, j), lambda: False)
        is_flipped = tie != (graph.get_word(word_index, i) & lowest_bit != 0)[0]
        # A new neighbor j is a new shared partner of i and each neighbor of j, which invalidates those dyads' bounds.
        invalidated = jnp.where(
            tie & is_flipped, graph.get_word(word_index, j) | _get_incoming_word(graph, word_index, j), ZERO
        )[0] & graph.get_dyad_mask(i, word_index)
        # Without the barrier, XLA would copy the rows in order to read them after they are written.
        is_flipped, invalidated = lax.optimization_barrier((is_flipped, invalidated))
        state = bitset.toggle_tie(rows, i, j, lane, is_flipped), candidate_count + is_candidate
        return (pending | invalidated) & ~(lowest_bit | lowest_bit - ONE), candidates | invalidated, state

    def _draw_tie(self, graph: Graph, i: Array, j: Array) -> Array:
        """Returns the exact Gibbs draw for the dyad (i, j), in the one lane that `graph` selects."""
        conditional = replace(self.conditional, theta=graph.select_lane(self.conditional.theta))
        dyad = Dyad.from_graph(graph, i, j)
        random_word = generate_dyad_word(graph.select_lane(self.chain_keys), graph.select_lane(self.time), i, j)
        threshold = conditional.compute_threshold(dyad, prng.compute_logistic_variate(random_word))
        return conditional.exceeds_threshold_exactly(dyad, threshold)[0]


def _merge_directions(graph: Graph, row: Row) -> Row:
    """Returns the union of the outgoing and the incoming neighbors in `row`."""
    return bitset.union(*bitset.split_directions(row, graph.n)) if graph.directed else row


def _get_incoming_word(graph: Graph, word_index: Array, node: Array) -> Array:
    """Returns one word of the bitset of the nodes that have a tie to `node`."""
    return graph.get_word(word_index + bitset.count_words(graph.n) * graph.directed, node)
