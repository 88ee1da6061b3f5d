"""The views through which terms read a batch of graphs: the whole `Graph`, or one `Dyad` of it.

Terms use only these views, so the same code runs in every sampler and in the enumerator.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import ZERO, Node, PackedAdjacency, Row
from ergmjax.runtime.devices import MAX_SINGLE_THREAD_BYTES

# Up to these sizes a loop is unrolled, and XLA fuses it into one pass over the lanes.
MAX_UNROLLED_NODES = 32
MAX_UNROLLED_PAIRS = 66
MAX_SEPARATELY_READ_WORDS = 2


def count_dyads(n: int, directed: bool = False) -> int:
    """Returns the number of dyads: pairs of distinct nodes, which are ordered in a directed graph."""
    return n * (n - 1) // (1 if directed else 2)


def list_dyads(n: int, directed: bool = False) -> list[tuple[int, int]]:
    """Returns the dyads (i, j) in row-major order. Undirected ones have j < i, so a smaller graph's come first."""
    return [(i, j) for i in range(n) for j in range(n if directed else i) if j != i]


def gather(array: Array, *indices: Node) -> Array:
    """Returns `array[indices]` for each lane.

    The last axis of `array`, and of each index that is an array, has size lane_count or 1.
    """
    if all(isinstance(index, int) for index in indices):
        return array[indices]
    if any(np.shape(index)[-1:] > (1,) for index in indices):
        return jnp.ravel(array).at[compute_flat_index(array.shape, *indices)].get(mode="promise_in_bounds")
    if any(np.ndim(index) for index in indices):
        return (
            jnp.asarray(array)
            .at[tuple(index[..., 0] if np.ndim(index) else index for index in indices)]
            .get(mode="clip")
        )
    return lax.dynamic_slice(
        array, [jnp.uint32(index) for index in (*indices, 0)], (*[1] * len(indices), array.shape[-1])
    )[(0,) * len(indices)]


def compute_flat_index(shape: tuple[int, ...], *indices: Node) -> Array:
    """Returns the index of each lane's element in the flattened array of `shape`, whose last axis is the lanes."""
    flat_index: Any = 0
    for size, index in zip(shape, (*indices, np.arange(shape[-1], dtype=np.uint32)), strict=True):
        flat_index = flat_index * size + index if size > 1 else flat_index
    return jnp.asarray(flat_index, jnp.uint32)


@dataclass(frozen=True)
class Neighborhood:
    """One node's neighbors by direction. In an undirected graph, `outgoing`, `incoming` and `mutual` are equal."""

    outgoing: Row
    incoming: Row

    @property
    def mutual(self) -> Row:
        return self.outgoing if self.outgoing is self.incoming else bitset.intersect(self.outgoing, self.incoming)

    def map_rows(self, transform: Callable[[Row], Row]) -> Self:
        """Returns the neighborhood with `transform` applied to each direction, once if the graph is undirected."""
        outgoing = transform(self.outgoing)
        return type(self)(outgoing, outgoing if self.outgoing is self.incoming else transform(self.incoming))


@dataclass(frozen=True)
class Graph:
    """A batch of graphs. `rows` may be a list of separate rows only if every index is a Python int.

    `mask` is a symmetric packed graph with one lane. If it is given, the view contains only the ties inside it.
    """

    rows: PackedAdjacency | list[Row]
    directed: bool
    mask: PackedAdjacency | None = None
    # If it is not None, rows are read from this lane only.
    lane: Any = None

    @property
    def n(self) -> int:
        return len(self.rows) if isinstance(self.rows, list) else self.rows.shape[1]

    @property
    def word_count(self) -> int:
        return len(self.rows[0] if isinstance(self.rows, list) else self.rows)

    @property
    def is_large(self) -> bool:
        """Whether a single lane occupies more than `MAX_SINGLE_THREAD_BYTES`."""
        return 4 * self.n * self.word_count > MAX_SINGLE_THREAD_BYTES

    def get_packed_rows(self) -> PackedAdjacency:
        """Returns the rows as one array, with the mask applied."""
        rows = jnp.stack([jnp.stack(row) for row in self.rows], axis=1) if isinstance(self.rows, list) else self.rows
        return rows if self.mask is None else rows & self.mask

    def get_word(self, word_index: Any, k: Node) -> Array:
        """Returns the word at `word_index` of row k, without applying the mask."""
        if self.lane is not None:
            start_indices = [jnp.uint32(index) for index in (word_index, k, self.lane)]
            return lax.dynamic_slice(Graph(self.rows, self.directed).get_packed_rows(), start_indices, (1, 1, 1))[0, 0]
        return self.rows[k][word_index] if isinstance(self.rows, list) else gather(self.rows, word_index, k)

    def get_dyad_mask(self, i: Array, word_index: Array) -> Array:
        """Returns the bits of the word at `word_index` that are dyads of row i: j ≠ i, or j < i if undirected."""
        prefix = bitset.make_prefix_word(np.uint32(self.n) if self.directed else i, word_index)
        return prefix & ~jnp.where(i // bitset.WORD_BITS == word_index, bitset.get_bit_mask(i), ZERO)

    def get_row(self, k: Node) -> Row:
        """Returns row k as a tuple of words, with the mask applied."""
        row = tuple(self.get_word(word_index, k) for word_index in range(self.word_count))
        return row if self.mask is None else bitset.intersect(row, Graph(self.mask, self.directed).get_row(k))

    def get_row_without(self, k: Array, other: Array) -> Row:
        """Returns row k as one array, with the bits of node `other` cleared.

        One kernel reads all words. Without the barrier, each consumer would repeat the read, which is slow to compile.
        """
        rows, has_all_lanes = Graph(self.rows, self.directed).get_packed_rows(), self.lane is None
        start_indices = ZERO, jnp.uint32(k), ZERO if has_all_lanes else self.lane
        row = lax.dynamic_slice(rows, start_indices, (self.word_count, 1, rows.shape[-1] if has_all_lanes else 1))[:, 0]
        if self.mask is not None:
            row &= lax.dynamic_index_in_dim(self.mask, k, 1, keepdims=False)
        word_indices = np.arange(self.word_count, dtype=np.uint32)[:, None] % bitset.count_words(self.n)
        return lax.optimization_barrier(
            row & ~jnp.where(word_indices == other // bitset.WORD_BITS, bitset.get_bit_mask(other), ZERO)
        )

    def select_lane(self, values: Any) -> Any:
        """Returns the view's lanes of `values`, whose last axis has size lane_count or 1."""
        has_all_lanes = self.lane is None or not np.ndim(values)
        return values if has_all_lanes else lax.dynamic_slice_in_dim(values, self.lane, 1, axis=-1)

    def get_neighborhood(self, row: Row) -> Neighborhood:
        return Neighborhood(*bitset.split_directions(row, self.n)) if self.directed else Neighborhood(row, row)

    def count_ties(self) -> Array:
        """Returns the number of ties in each lane. Every tie sets two bits, one in the row of each endpoint."""
        return self.sum_over_nodes(lambda _, row: bitset.popcount(row)) >> 1

    def sum_over_nodes(self, function: Callable[[Node, Row], Any], skip: tuple[Node, ...] = ()) -> Any:
        """Returns the sum of `function(k, row k)`. An unrolled sum omits the nodes in `skip`, whose value must be 0."""
        if self.n <= MAX_UNROLLED_NODES:
            skipped = [k for k in skip if isinstance(k, int)]
            nodes = [k for k in range(self.n) if k not in skipped] or [0]
            return jax.tree.map(lambda *values: reduce(add, values), *(function(k, self.get_row(k)) for k in nodes))
        node_values = jax.vmap(function)(np.arange(self.n, dtype=np.uint32), tuple(self.get_packed_rows()))
        return jax.tree.map(lambda values: values.sum(0, dtype=values.dtype), node_values)

    def sum_over_pairs(self, function: Callable[[Node, Node, Neighborhood, Neighborhood], Array]) -> Array:
        """Returns the sum of `function(i, j, neighbors_i, neighbors_j)` over the pairs j < i."""
        if count_dyads(self.n) <= MAX_UNROLLED_PAIRS and not self.directed:
            return reduce(
                add,
                (
                    function(i, j, self.get_neighborhood(self.get_row(i)), self.get_neighborhood(self.get_row(j)))
                    for i, j in list_dyads(self.n)
                ),
            )
        rows, j = self.get_packed_rows(), np.arange(self.n, dtype=np.uint32)[:, None]

        def evaluate_row(i: Node) -> Array:
            return jnp.where(
                j < i,
                function(
                    i,
                    j,
                    self.get_neighborhood(Graph(rows, self.directed).get_row(i)),
                    self.get_neighborhood(tuple(rows)),
                ),
                0,
            )

        # The loop accumulates one total for each j, because XLA's CPU reductions are slow.
        zeros = jnp.zeros_like(jax.eval_shape(evaluate_row, j[0, 0]))
        totals = lax.scan(lambda totals, i: (totals + evaluate_row(i), None), zeros, j[1:, 0])[0]
        return totals.sum(0, dtype=totals.dtype)


@dataclass(frozen=True)
class Dyad:
    """The dyad from i to j. The neighborhood of each endpoint excludes the other endpoint.

    In the other nodes' rows of `graph`, the bit of node i may be stale, so read ties to i from `neighbors_i`.
    """

    graph: Graph
    i: Node
    j: Node
    neighbors_i: Neighborhood
    neighbors_j: Neighborhood
    # Whether a directed graph has the tie from j to i.
    has_reverse_tie: Any
    # A lower bound on the mutual degree of every node except i. Only single-precision samplers set it.
    min_degree: Any = None

    @classmethod
    def from_rows(cls, graph: Graph, i: Node, j: Node, row_i: Row, row_j: Row) -> Self:
        """Returns the dyad from i to j, given the current rows of its endpoints."""
        neighbors_i, neighbors_j = graph.get_neighborhood(row_i), graph.get_neighborhood(row_j)
        has_reverse_tie = graph.directed and bitset.test_bit(neighbors_i.incoming, j)
        neighbors_i = neighbors_i.map_rows(lambda row: bitset.clear_bit(row, j))
        neighbors_j = neighbors_j.map_rows(lambda row: bitset.clear_bit(row, i))
        return cls(graph, i, j, neighbors_i, neighbors_j, has_reverse_tie)

    @classmethod
    def from_graph(cls, graph: Graph, i: Node, j: Node, min_degree: Any = None) -> Self:
        """Returns the dyad from i to j of a graph whose rows are up to date."""
        if np.ndim(i) or np.ndim(j) or graph.word_count <= MAX_SEPARATELY_READ_WORDS:
            return replace(cls.from_rows(graph, i, j, graph.get_row(i), graph.get_row(j)), min_degree=min_degree)
        has_reverse_tie = graph.directed and graph.get_word(i // bitset.WORD_BITS, j) & bitset.get_bit_mask(i) != 0
        neighbors_i, neighbors_j = (
            graph.get_neighborhood(graph.get_row_without(*endpoints)) for endpoints in ((i, j), (j, i))
        )
        return cls(graph, i, j, neighbors_i, neighbors_j, has_reverse_tie, min_degree)

    def reload_rows(self) -> "Dyad":
        """Returns the dyad with its rows read again, unless they are materialized.

        A conditional branch that reads short rows itself needs no operands to be computed before it.
        """
        is_materialized = isinstance(self.neighbors_i.outgoing, Array)
        return self if is_materialized else Dyad.from_graph(self.graph, self.i, self.j, self.min_degree)

    def build_matrices(self, dtype: Any) -> tuple[Array, Array]:
        """Returns the matrices (lane_count, n, n) with the tie and without it. `graph` must be up to date."""
        y, nodes = bitset.unpack(self.graph.get_packed_rows(), dtype), np.arange(self.graph.n, dtype=np.uint32)
        i, j = (jnp.reshape(jnp.asarray(endpoint), (-1, 1, 1)) for endpoint in (self.i, self.j))
        is_dyad = (nodes[:, None] == i) & (nodes == j)
        is_dyad = is_dyad if self.graph.directed else is_dyad | is_dyad.swapaxes(1, 2)
        return jnp.where(is_dyad, 1, y), jnp.where(is_dyad, 0, y)

    def restrict_to_mask(self, mask: PackedAdjacency) -> Self:
        """Returns the same dyad in the subgraph of the ties inside the symmetric `mask`."""
        mask_i, mask_j = (
            bitset.split_directions(Graph(mask, self.graph.directed).get_row(endpoint), self.graph.n)[0]
            for endpoint in (self.i, self.j)
        )
        return replace(
            self,
            min_degree=None,
            graph=replace(self.graph, mask=mask if self.graph.mask is None else mask & self.graph.mask),
            neighbors_i=self.neighbors_i.map_rows(lambda row: bitset.intersect(row, mask_i)),
            neighbors_j=self.neighbors_j.map_rows(lambda row: bitset.intersect(row, mask_j)),
        )
