"""Statistics as scalar loops over the ties, which on a CPU are faster than passes over all dyads of a sparse graph."""

from functools import partial
from typing import TypeGuard

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.backends.base import Backend
from ergmjax.backends.neighbor_loops import sum_in_one_lane
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.graphs.views import Graph, gather
from ergmjax.runtime.jax_internals import compile_as_single_call
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.terms import SharedPartners
from ergmjax.terms.dyadic import DyadIndependentTerm
from ergmjax.terms.sums import NeighborSumTerm
from ergmjax.terms.term_set import TermSet

# Above this size, dyad-independent statistics can be summed over the ties instead of all dyads.
MAX_DENSE_NODE_COUNT = 32
# That needs a table of n² weights for each statistic, so a term with more statistics is still summed over all dyads.
MAX_TABLE_COUNT = 16


def build_tie_weights(backend: Backend, terms: TermSet) -> Array | None:
    """Returns the weights for `sum_tie_weights` in the caller's precision, or None if it would not be faster."""
    parts = list(filter(is_tabulated, terms.parts))
    is_faster = parts and terms.n > MAX_DENSE_NODE_COUNT and backend.has_dynamic_loops
    return _build_weight_tables(parts, terms.n) if is_faster else None


def sum_tie_weights(weights: Array, graph: Graph) -> Array:
    """Returns the statistics (k, lane_count) of the terms that are `is_tabulated`."""
    return compile_as_single_call(partial(_sum_weights, graph.directed))(weights, graph.get_packed_rows()).T


def sum_edgewise_partners(statistic: SharedPartners, graph: Graph) -> Array:
    """Returns the value in each lane of a statistic to which untied dyads contribute 0."""
    first_direction, second_direction = statistic.directions

    # With one lane at a time, the arrays are small enough for XLA to compile the loops as one function.
    def sum_graph(rows: Array) -> Array:
        lane = Graph(rows[..., None], graph.directed)

        def add_node(total: Array, i: Array) -> tuple[Array, None]:
            neighbors = lane.get_neighborhood(lane.get_row_without(i, i))
            nodes = neighbors.outgoing if lane.directed else bitset.keep_prefix(neighbors.outgoing, i)
            sum_term = NeighborSumTerm(nodes, getattr(neighbors, first_direction), second_direction, statistic.tied)
            return total + sum_in_one_lane(lane, [[sum_term]])[0], None

        return lax.scan(add_node, jnp.zeros((), statistic.tied.dtype), jnp.arange(lane.n, dtype=jnp.uint32))[0]

    return lax.map(sum_graph, jnp.moveaxis(graph.get_packed_rows(), -1, 0))


def is_tabulated(term: object) -> TypeGuard[DyadIndependentTerm]:
    return isinstance(term, DyadIndependentTerm) and len(term.names) <= MAX_TABLE_COUNT


@partial(bounded_jit, static_argnums=(1,))
def _build_weight_tables(tabulated_terms: list[DyadIndependentTerm], n: int) -> Array:
    """Returns the weight (n, n, k) of each dyad in each of the k statistics of `tabulated_terms`."""
    tables = (term.compute_log_odds(jnp.eye(len(term.names))) for term in tabulated_terms)
    return jnp.concatenate([jnp.broadcast_to(table, (n, n, table.shape[-1])) for table in tables], axis=-1)


def _sum_weights(directed: bool, weights: Array, rows: PackedAdjacency) -> Array:
    """Returns the sums (graph_count, k) of `weights` (n, n, k) over the ties of each graph."""
    (n, _, k), word_count = weights.shape, bitset.count_words(len(weights))

    def sum_graph(lane: Array) -> Array:
        graph = Graph(rows, directed, lane=lane)

        def add_word(totals: Array, flat_index: Array) -> tuple[Array, None]:
            i, w = jnp.divmod(flat_index, np.uint32(word_count))

            def add_last_tie(state: tuple[Array, Array]) -> tuple[Array, Array]:
                word, totals = state
                j = jnp.uint32(bitset.find_highest_bit(word, w))
                return word ^ bitset.get_bit_mask(j), totals + gather(weights, i, j)

            word = graph.get_word(w, i)[0] & graph.get_dyad_mask(i, w)
            return lax.while_loop(lambda state: state[0] != 0, add_last_tie, (word, totals))[1], None

        return lax.scan(add_word, jnp.zeros(k), jnp.arange(n * word_count, dtype=jnp.uint32))[0]

    return lax.map(sum_graph, jnp.arange(rows.shape[-1], dtype=jnp.uint32))
