"""Neighbor sums as CPU loops: a scan of all nodes in all lanes, or a loop over each lane's own neighbors."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, reduce
from itertools import chain
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import WORD_BITS, Row
from ergmjax.graphs.views import Graph
from ergmjax.runtime.devices import has_vector_popcount
from ergmjax.terms.lookup_table import LookupTable
from ergmjax.terms.sums import NeighborSumTerm

# The speedup of the scan on a CPU with a vector population count.
VECTOR_POPCOUNT_SPEEDUP = 2
# XLA splits a longer reduction, and then no longer compiles the loops around it as one function.
MAX_FUSED_REDUCTION_LENGTH = 32


# Builds the terms of each neighbor sum from a view of the graph, and a function that selects the view's lanes from an
# array.
type SumBuilder = Callable[[Graph, Callable[[Any], Any]], list[list[NeighborSumTerm]]]


def compute_node_increments(graph: Graph, neighbor_sums: list[list[NeighborSumTerm]], k: Any, row: Row) -> list[Array]:
    """Returns the contribution of node k, whose row is `row`, to each of `neighbor_sums`."""

    def compute_increment(term: NeighborSumTerm) -> Array:
        return jnp.where(bitset.test_bit(term.nodes, k), term.increments(term.count_shared_partners(graph, row)), 0)

    return [_sum_values(map(compute_increment, terms)) for terms in neighbor_sums]


def _stack_words(term: NeighborSumTerm) -> NeighborSumTerm:
    """Returns `term` with each row as one array, since a loop would compile a kernel for each separate word."""
    return replace(term, nodes=jnp.stack(term.nodes), endpoint_row=jnp.stack(term.endpoint_row))


def _sum_values(values: Iterable[Any]) -> Any:
    return reduce(add, list(values) or [0])


def sum_in_loops(
    graph: Graph, neighbor_sums: list[list[NeighborSumTerm]], build_sums: SumBuilder, is_needed: Any = True
) -> list[Array]:
    """Returns the total of each of `neighbor_sums` in the lanes where `is_needed`. `graph` must be up to date.

    With several lanes, each branch calls `build_sums` itself, so that neither pays for the operands of the other. Both
    iterate from the last node down, with one total per direction, so that they round identically.
    """
    counts = [
        jnp.where(is_needed, bitset.popcount(_union_node_sets(group)), 0)
        for group in _group_by_direction(neighbor_sums)
    ]
    if (node_counts := reduce(add, counts)).size == 1:
        return [
            total.reshape(node_counts.shape)
            for total in sum_in_one_lane(graph, neighbor_sums, node_counts.reshape(()) > 0)
        ]
    zeros = jax.tree.map(
        jnp.zeros_like, jax.eval_shape(lambda: compute_node_increments(graph, neighbor_sums, 0, graph.get_row(0)))
    )
    return lax.cond(
        _is_lane_loop_faster(graph, neighbor_sums, counts),
        lambda: _loop_over_lanes(graph, build_sums, node_counts, zeros),
        lambda: _scan_all_nodes(graph, build_sums(graph, _select_all_lanes), zeros),
    )


def _group_by_direction(neighbor_sums: list[list[NeighborSumTerm]]) -> list[list[list[NeighborSumTerm]]]:
    """Returns the terms of `neighbor_sums` by direction.

    Each direction reads different words, and mostly other nodes.
    """
    directions = dict.fromkeys(term.direction for term in chain(*neighbor_sums))
    return [
        [[term for term in terms if term.direction == direction] for terms in neighbor_sums] for direction in directions
    ]


def _add_directions(totals_by_direction: list[list[Array]]) -> list[Array]:
    return [reduce(add, sums) for sums in zip(*totals_by_direction, strict=True)]


def _is_lane_loop_faster(graph: Graph, neighbor_sums: list[list[NeighborSumTerm]], counts: list[Array]) -> Array:
    """Returns whether `_loop_over_lanes` is faster than `_scan_all_nodes`. Costs are in units of 0.05 ns, on AVX2."""
    word_counts = [
        sum(len(term.endpoint_row) for term in chain(*group)) for group in _group_by_direction(neighbor_sums)
    ]
    scan_cost = graph.n * (6 * sum(word_counts) + sum(term.increments.cost for term in chain(*neighbor_sums)))
    neighbor_cost = sum((70.0 + 13 * size) * count for size, count in zip(word_counts, counts, strict=True))
    lane_cost = jnp.where(neighbor_cost > 0, neighbor_cost + 300 + 60 * sum(word_counts), 0)
    return lane_cost.sum() < scan_cost * lane_cost.size / (VECTOR_POPCOUNT_SPEEDUP if has_vector_popcount() else 1)


def _scan_all_nodes(graph: Graph, neighbor_sums: list[list[NeighborSumTerm]], zeros: list[Array]) -> list[Array]:
    """Returns the totals of `neighbor_sums`, from a loop over all nodes that is vectorized across the lanes."""
    directions = _group_by_direction([[_stack_words(term) for term in terms] for terms in neighbor_sums])

    # A reduction could become a library call, which would keep XLA from compiling a Gibbs sweep as one function.
    def add_node(step: Array, totals: list[list[Array]]) -> list[list[Array]]:
        k = np.uint32(graph.n - 1) - step
        # If a single kernel reads a large graph, XLA does not distribute the step over threads.
        row = graph.get_row_without(k, k) if graph.is_large else graph.get_row(k)
        return jax.tree.map(add, totals, [compute_node_increments(graph, group, k, row) for group in directions])

    return _add_directions(lax.fori_loop(np.uint32(0), np.uint32(graph.n), add_node, [zeros] * len(directions)))


def _loop_over_lanes(graph: Graph, build_sums: SumBuilder, counts: Array, zeros: list[Array]) -> list[Array]:
    """Returns the totals, one lane at a time, skipping those with no neighbors. Indices are into `counts.ravel()`."""

    def find_nonempty_lane(index: Array) -> Array:
        return lax.while_loop(
            lambda candidate: (candidate < counts.size) & (_get_at_index(counts.ravel(), candidate) == 0),
            lambda candidate: candidate + 1,
            index,
        )

    def process_lane(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        index, totals = state
        view = replace(graph, lane=index % counts.shape[-1])
        sums = sum_in_one_lane(view, build_sums(view, lambda values: _get_element(values, counts, index)))
        totals = jax.tree.map(
            lambda total, value: lax.dynamic_update_index_in_dim(total, value, index, 0), totals, sums
        )
        return find_nonempty_lane(index + 1), totals

    initial_state = find_nonempty_lane(jnp.uint32(0)), [total.ravel() for total in zeros]
    _, totals = lax.while_loop(lambda state: state[0] < counts.size, process_lane, initial_state)
    return [total.reshape(counts.shape) for total in totals]


def sum_in_one_lane(graph: Graph, neighbor_sums: list[list[NeighborSumTerm]], is_needed: Any = True) -> list[Array]:
    """Returns the same totals as `sum_in_loops`, for a view of a single lane."""
    zeros = [jnp.zeros((), jnp.result_type(*(term.increments.dtype for term in terms))) for terms in neighbor_sums]
    return _add_directions(
        [_loop_over_neighbors(graph, group, is_needed, zeros) for group in _group_by_direction(neighbor_sums)]
    )


def _loop_over_neighbors(
    graph: Graph, neighbor_sums: list[list[NeighborSumTerm]], is_needed: Any, zeros: list[Array]
) -> list[Array]:
    """Returns the totals from a scalar loop. The next node and its increment are looked up, to avoid branches."""
    words = jnp.stack(_union_node_sets(neighbor_sums)).ravel()
    previous_nodes = _compute_running_maximum(bitset.find_highest_bit(words, np.arange(len(words))))
    neighbor_sums = [[_stack_words(term) for term in terms] for terms in neighbor_sums]

    def add_neighbor(_: Array, state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        k, totals = state
        word_index, row = k // WORD_BITS, graph.get_row(k)

        def compute_increment(term: NeighborSumTerm) -> Array:
            table = _tabulate_with_leading_zero(term.increments, graph.n, term.increments.dtype)
            index = term.count_shared_partners(graph, row)[0] + 1
            return _get_at_index(
                table, index * (_get_at_index(term.nodes, word_index)[0] & bitset.get_bit_mask(k) != 0)
            )

        increments = [_sum_values(map(compute_increment, terms)) for terms in neighbor_sums]
        next_node = jnp.maximum(
            bitset.find_highest_bit(_get_at_index(words, word_index) & bitset.get_bit_mask(k) - 1, word_index),
            _get_at_index(previous_nodes, word_index),
        )
        return next_node.astype(jnp.uint32), jax.tree.map(add, totals, increments)

    node_count = jnp.where(is_needed, bitset.popcount(words), 0)
    return lax.fori_loop(np.int32(0), node_count, add_neighbor, (previous_nodes[-1].astype(jnp.uint32), zeros))[1]


def _compute_running_maximum(values: Array) -> Array:
    """Returns the array whose element k is the maximum of -1 and the first k of `values`."""
    if len(values) <= MAX_FUSED_REDUCTION_LENGTH:
        return jnp.where(np.tri(len(values) + 1, len(values), -1, bool).T, values[:, None], -1).max(0)
    last, before = lax.scan(lambda maximum, value: (jnp.maximum(maximum, value), maximum), jnp.int32(-1), values)
    return jnp.append(before, last)


@lru_cache(maxsize=256)
def _tabulate_with_leading_zero(increments: LookupTable, size: int, dtype: Any) -> np.ndarray:
    """Returns 0 followed by the first `size` values of `increments`, rounded as `_scan_all_nodes` rounds them."""
    with jax.ensure_compile_time_eval():
        # JAX caches a program while its function is alive, and `increments` outlives this call, hence the lambda.
        compiled = jax.jit(lambda counts: increments(counts)).lower(jax.ShapeDtypeStruct((size,), jnp.int32)).compile()
        return np.r_[0, compiled(np.arange(size, dtype=np.int32))].astype(dtype)


def _union_node_sets(neighbor_sums: list[list[NeighborSumTerm]]) -> Row:
    return reduce(bitset.union, (term.nodes for term in chain(*neighbor_sums)))


def _select_all_lanes(values: Any) -> Any:
    return values


def _get_element(values: Any, template: Array, index: Any) -> Any:
    return _get_at_index(jnp.broadcast_to(values, template.shape).ravel(), index) if np.ndim(values) else values


def _get_at_index(values: Any, index: Any) -> Array:
    return lax.dynamic_index_in_dim(values, jnp.uint32(index), keepdims=False)
