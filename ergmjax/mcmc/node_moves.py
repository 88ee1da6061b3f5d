"""A Metropolis-Hastings kernel that replaces all the ties of one node.

Single-dyad updates cannot move a node into or out of a clique, because every intermediate graph is too unlikely. A
node move proposes one of 2n rows instead: that of another node, with or without a tie to that node, or the empty row,
or the full row. In a directed graph it replaces the outgoing ties, the incoming ties, or both.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import ZERO, Node, PackedAdjacency, Row
from ergmjax.graphs.sample_space import SampleSpace
from ergmjax.graphs.views import Graph
from ergmjax.mcmc import prng
from ergmjax.mcmc.prng import ChainKeys
from ergmjax.mcmc.tiling import compute_lane_dot

OUTGOING, INCOMING, BOTH_DIRECTIONS = range(3)


class NodeMove(NamedTuple):
    """In each lane, node i copies the row of k. If k equals i, the row is full if `is_tied`, and otherwise empty."""

    i: Array
    k: Array
    is_tied: Array
    direction: Array

    @classmethod
    def from_random_words(cls, n: int, first_word: Array, second_word: Array) -> Self:
        """Returns a uniformly random move. The modulo bias of 31 random bits is at most n / 2^31."""
        quotient, i = divmod(first_word >> np.uint32(1), np.uint32(n))
        k = (second_word >> np.uint32(1)) % np.uint32(n)
        return cls(i, k, second_word & 1 != 0, quotient % np.uint32(3))


class ExponentialFamily(NamedTuple):
    """The target of node moves, whose log-density is the dot product of `coefficients` and the statistics."""

    compute_statistics: Callable[[PackedAdjacency], Array]
    coefficients: Array  # (statistic_count, chain_count)


class NodeMoveState(NamedTuple):
    rows: PackedAdjacency
    statistics: Array
    proposal: PackedAdjacency
    log_hastings: Array


class NodeMoveInfo(NamedTuple):
    is_proposed: Array
    change: Array  # (statistic_count, chain_count): the proposal's statistics minus the previous graph's
    log_ratio: Array  # the log of the Metropolis-Hastings ratio


@dataclass(frozen=True)
class NodeMoveKernel:
    """A `Kernel` that makes `move_count` moves in each chain, at the times 1, 2, ..., `move_count`.

    A move is proposed in one step and accepted or rejected in the next, so that XLA computes it only once. The step at
    time 0 evaluates the initial graphs.
    """

    space: SampleSpace
    move_count: Any
    # The other words of the random number counter, which must differ between a chain's runs.
    run_index: Any
    tag: int
    is_gibbs = False

    def init(self, rows: PackedAdjacency, target: ExponentialFamily) -> NodeMoveState:
        statistics = jnp.zeros_like(jax.eval_shape(target.compute_statistics, rows))
        return NodeMoveState(rows, statistics, rows, jnp.zeros(rows.shape[-1], jnp.float32))

    def step(
        self, chain_keys: ChainKeys, time: Array, state: NodeMoveState, target: ExponentialFamily
    ) -> tuple[NodeMoveState, NodeMoveInfo]:
        new_statistics = target.compute_statistics(state.proposal)
        change, is_proposed = new_statistics - state.statistics, (time > 0) & (time <= self.move_count)
        log_ratio = compute_lane_dot(target.coefficients, change).astype(jnp.float32) + state.log_hastings
        *move_words, acceptance_word, _ = prng.generate_words(chain_keys, [self.run_index, time, 0, self.tag], 3)
        is_accepted = (time == 0) | is_proposed & (prng.compute_log_uniform(acceptance_word) <= log_ratio)
        rows = jnp.where(is_accepted, state.proposal, state.rows)
        statistics = jnp.where(is_accepted, new_statistics, state.statistics)

        move = NodeMove.from_random_words(self.space.n, *move_words)
        old_row, new_row, log_hastings = propose_row(self.space, rows, move)
        proposal = bitset.toggle_ties(rows, move.i, bitset.symmetric_difference(old_row, new_row))
        return NodeMoveState(rows, statistics, proposal, log_hastings), NodeMoveInfo(is_proposed, change, log_ratio)

    def extract_graphs(self, state: NodeMoveState) -> PackedAdjacency:
        return state.rows


def propose_row(space: SampleSpace, rows: PackedAdjacency, move: NodeMove) -> tuple[Row, Row, Array]:
    """Returns the row of i before and after `move`, and the log Hastings ratio, which is -inf for a forbidden move."""
    graph, (i, k, is_tied, direction) = Graph(rows, space.directed), move
    row_length, direction_count = bitset.count_words(graph.n), 1 + graph.directed
    move_mask = bitset.clear_bit(bitset.make_full_set(graph.n), i)
    if graph.directed:
        move_mask = tuple(
            jnp.where(direction == opposite, ZERO, word) for opposite in (INCOMING, OUTGOING) for word in move_mask
        )

    def count_proposals(row: Row) -> Array:
        """Returns the number of moves of i, in this direction, that result in `row`."""

        def is_twin(v: Node, other_row: Row) -> Array:
            mask = bitset.subtract(move_mask, bitset.make_singleton(v, row_length) * direction_count)
            is_match = _is_equal(row, other_row, mask) & (v != i)
            if graph.directed:
                has_outgoing, has_incoming = (
                    bitset.test_bit(each, v) for each in bitset.split_directions(row, graph.n)
                )
                is_match &= (direction != BOTH_DIRECTIONS) | (has_outgoing == has_incoming)
            return is_match.astype(jnp.int32)

        is_empty = reduce(or_, bitset.intersect(row, move_mask)) == 0
        extreme_count = is_empty.astype(jnp.int32) + _is_equal(row, move_mask, move_mask)
        return (graph.sum_over_nodes(is_twin) + extreme_count).astype(jnp.float32)

    old_row = select_row(graph, i)
    new_row = tuple(
        old & ~mask | mask & jnp.where(k == i, jnp.where(is_tied, mask, ZERO), copied | jnp.where(is_tied, tie, ZERO))
        for old, mask, copied, tie in zip(
            old_row,
            move_mask,
            select_row(graph, k),
            bitset.make_singleton(k, row_length) * direction_count,
            strict=True,
        )
    )
    log_hastings = jnp.log(count_proposals(old_row) / count_proposals(new_row))
    if space.has_fixed_dyads:
        fixed_mask = bitset.subtract(move_mask, select_row(Graph(space.free, space.directed), i))
        log_hastings = jnp.where(_is_equal(old_row, new_row, fixed_mask), log_hastings, -jnp.inf)
    return old_row, new_row, log_hastings


def select_row(graph: Graph, node: Array) -> Row:
    """Returns the row of `node` in each lane. It is a masked sum, because XLA would not fuse a gather."""
    return graph.sum_over_nodes(lambda v, row: bitset.keep_where(v == node, row))


def make_intermediate_row(old_row: Row, new_row: Row) -> Row:
    """Returns a row between two rows: their common ties, and about half the other ties of the one with more ties."""
    is_growing = bitset.popcount(new_row) > bitset.popcount(old_row)
    return tuple(
        a & b | jnp.where(is_growing, b, a) & np.uint32(0x55555555) for a, b in zip(old_row, new_row, strict=True)
    )


def _is_equal(a: Row, b: Row, mask: Row) -> Array:
    return reduce(and_, (word == 0 for word in bitset.intersect(bitset.symmetric_difference(a, b), mask)))
