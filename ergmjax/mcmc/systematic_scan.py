"""The sequential schedule at any size. A step updates a block of dyads (i, j), (i, j + 1), ... in one XLA fusion.

A step's only result is one word per lane: the ties that it flipped. They are written at the start of the next step.
Passing them through the loop's state keeps XLA from recomputing them in each write, and from copying the rows to do so.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_static

from ergmjax.backends import Backend
from ergmjax.backends.costs import estimate_update_cost
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import WORD_BITS, ZERO, PackedAdjacency
from ergmjax.graphs.views import MAX_UNROLLED_NODES, Dyad, Graph, Neighborhood
from ergmjax.mcmc import prng
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.prng import ChainKeys
from ergmjax.mcmc.sparse_scan import SparseScan, generate_dyad_word, supports_sparse_scan
from ergmjax.runtime.jax_internals import compile_as_single_call
from ergmjax.terms.term_set import TermSet

# The fixed cost of a step, in vector operations.
STEP_COST = 150
# LLVM does not vectorize a fusion with many more operations than this, which then takes ten times as long.
MAX_FUSION_COST = 1500

# The graphs, and the pending flips (chain_count,) of the previous block.
type State = tuple[PackedAdjacency, Array]
# Maps (graph, i, j, cache) to the flips in the block that starts at the dyad (i, j), and the next step's cache.
type BlockSampler = Callable[[Graph, Array, Array, Any], tuple[Array, Any]]


@register_static
@dataclass(frozen=True)
class SystematicScanKernel:
    """A `Kernel` that updates the dyads row by row, `block_size` of them in each step."""

    n: int
    block_size: int
    directed: bool = False
    uses_sparse_scan: bool = False
    is_gibbs = True

    @classmethod
    def from_terms(cls, backend: Backend, terms: TermSet, allow_sparse_scan: bool = True) -> Self:
        """Returns the kernel with the lowest estimated cost per sweep.

        Large blocks amortize a step's fixed cost, but waste work where they overrun the end of a row.
        """
        n, update_cost = terms.n, estimate_update_cost(terms)
        if backend.has_looped_neighbor_sums(terms) or (terms.non_markov_names and n > MAX_UNROLLED_NODES):
            return cls(n, 1, terms.directed, allow_sparse_scan and supports_sparse_scan(backend, terms))
        sizes = range(1, n + terms.directed) if n <= WORD_BITS else (1, 2, 4, 8, 16)
        row_lengths = _get_row_lengths(n, terms.directed)
        valid_sizes = [size for size in sizes if size == 1 or size * update_cost <= MAX_FUSION_COST]
        best_size = min(
            valid_sizes, key=lambda size: (-(-row_lengths // size)).sum() * (STEP_COST + size * update_cost)
        )
        return cls(n, best_size, terms.directed)

    def init(self, rows: PackedAdjacency, conditional: FullConditional) -> State:
        return rows, jnp.zeros_like(rows[0, 0])

    def step(
        self, chain_keys: ChainKeys, time: Array, state: State, conditional: FullConditional
    ) -> tuple[State, None]:
        if not conditional.backend.has_looped_neighbor_sums(conditional.terms):

            def draw_flips(graph: Graph, i: Array, j: Array, _: Any) -> tuple[Array, None]:
                generator = prng.generate_words(chain_keys, [time, i, j], self.block_size)
                random_words = [next(generator) for _ in range(self.block_size)]
                return self._draw_block_flips(graph, conditional, i, j, random_words), None

            return self._scan_rows(conditional.backend, state, draw_flips, first_row=int(not self.directed)), None
        run_sweep = partial(self._run_looped_sweep, conditional=conditional, chain_keys=chain_keys, time=time)
        return (compile_as_single_call(run_sweep) if Graph(state[0], self.directed).is_large else run_sweep)(
            state
        ), None

    def extract_graphs(self, state: State) -> PackedAdjacency:
        return self._apply_flips(*state, *jnp.asarray(self._last_block_start, jnp.uint32))

    def _run_looped_sweep(
        self, state: State, conditional: FullConditional, chain_keys: ChainKeys, time: Array
    ) -> State:
        """Runs a sweep for terms whose neighbor sums are loops. Each block is then a single dyad."""

        def draw_flips(graph: Graph, i: Array, j: Array, min_degree: Any) -> tuple[Array, Any]:
            if min_degree is not None:
                # While one row is updated, every other node loses at most one neighbor.
                min_degree = lax.cond(j == 0, lambda: _compute_min_degree(graph) - 1, lambda: min_degree)
            tie = conditional.draw_tie(
                Dyad.from_graph(graph, i, j, min_degree), generate_dyad_word(chain_keys, time, i, j)
            )
            was_tied = graph.get_word(j // WORD_BITS, i) & bitset.get_bit_mask(j) != 0
            return jnp.where((tie != was_tied) & (i != j), bitset.get_bit_mask(j), ZERO), min_degree

        first_row: Any = int(not self.directed)
        if self.uses_sparse_scan:
            rows, first_row = SparseScan(conditional, chain_keys, time)(self.extract_graphs(state))
            state = self.init(rows, conditional)
        min_degree = None if Graph(state[0], self.directed).is_large else jnp.zeros(state[1].shape, jnp.int32)
        return self._scan_rows(conditional.backend, state, draw_flips, first_row, min_degree)

    def _scan_rows(
        self, backend: Backend, state: State, draw_flips: BlockSampler, first_row: Any, cache: Any = None
    ) -> State:
        """Returns the state after updating every block from the start of `first_row` to the end of the graph."""

        def run_step(_: Array, carry: tuple[State, Array, Any]) -> tuple[State, Array, Any]:
            state, (i, j, previous_i, previous_j), cache = carry
            rows = backend.constrain_layout(self._apply_flips(*state, previous_i, previous_j))
            flips, cache = draw_flips(Graph(rows, self.directed), i, j, cache)
            return (rows, flips), jnp.stack([*self._get_next_block_start(i, j), i, j]), cache

        carry = state, jnp.array([first_row, 0, *self._last_block_start], jnp.uint32), cache
        return lax.fori_loop(self._count_steps_before(first_row), self._count_steps_before(self.n), run_step, carry)[0]

    @property
    def _last_block_start(self) -> tuple[int, int]:
        return self.n - 1, (self.n - 2 + self.directed) // self.block_size * self.block_size

    def _count_steps_before(self, row_index: Any) -> Any:
        counts = np.cumsum([0, *-(-_get_row_lengths(self.n, self.directed) // self.block_size)], dtype=np.int32)
        return counts[row_index] if isinstance(row_index, int) else jnp.asarray(counts)[row_index]

    def _get_next_block_start(self, i: Array, j: Array) -> tuple[Array, Array]:
        # A lookup table would be a large array that every step reads: see `MAX_SINGLE_THREAD_BYTES`.
        is_same_row = j + self.block_size < (self.n if self.directed else i)
        return jnp.where(is_same_row, i, i + 1), jnp.where(is_same_row, j + self.block_size, 0)

    def _draw_block_flips(
        self, graph: Graph, conditional: FullConditional, i: Array, first_j: Array, random_words: list[Array]
    ) -> Array:
        """Returns each lane's bit mask of the flips from updating (i, first_j), (i, first_j + 1), ... in turn."""
        word_index, (outgoing, incoming) = first_j // WORD_BITS, bitset.split_directions(graph.get_row(i), self.n)
        old_word = new_word = graph.get_word(word_index, i)
        for index, random_word in enumerate(random_words):
            j = first_j + np.uint32(index) if index else first_j
            bit_j = jnp.where((j != i) & (j < self.n) if self.directed else j < i, bitset.get_bit_mask(j), ZERO)
            new_word &= ~bit_j
            updated_words = (jnp.where(word_index == k, new_word, word) for k, word in enumerate(outgoing))
            outgoing_i = tuple(updated_words) if outgoing[1:] else (new_word,)
            if self.directed:
                neighbors_i = Neighborhood(outgoing_i, bitset.clear_bit(incoming, j))
                has_reverse_tie = bitset.test_bit(incoming, j)
            else:
                neighbors_i, has_reverse_tie = Neighborhood(outgoing_i, outgoing_i), jnp.array(False)
            neighbors_j = graph.get_neighborhood(graph.get_row(j)).map_rows(lambda row: bitset.clear_bit(row, i))
            tie = conditional.draw_tie(Dyad(graph, i, j, neighbors_i, neighbors_j, has_reverse_tie), random_word)
            new_word = jnp.where(tie, new_word | bit_j, new_word)
        return new_word ^ old_word

    def _apply_flips(self, rows: PackedAdjacency, flips: Array, i: Array, first_j: Array) -> PackedAdjacency:
        """Returns `rows` with the `flips` of the block at (i, first_j) applied to the rows of both endpoints."""

        def toggle_bits(rows: PackedAdjacency, mask: Array, word_index: Array, node: Array) -> PackedAdjacency:
            old_words = lax.dynamic_slice(rows, (word_index, node, ZERO), mask.shape)
            return lax.dynamic_update_slice(rows, old_words ^ mask, (word_index, node, ZERO))

        # The slice of a row's last block is shifted so that it ends at the last node.
        first_node = jnp.minimum(first_j, np.uint32(self.n - self.block_size))
        nodes = first_node + np.arange(self.block_size, dtype=np.uint32)[:, None]
        is_flipped = flips & jnp.where(nodes >= first_j, bitset.get_bit_mask(nodes), ZERO) != 0
        incoming_offset = np.uint32(len(rows) - bitset.count_words(self.n))
        incoming_mask = jnp.where(is_flipped, bitset.get_bit_mask(i), ZERO)[None]
        rows = toggle_bits(rows, incoming_mask, incoming_offset + i // WORD_BITS, first_node)
        return toggle_bits(rows, flips[None, None], first_j // WORD_BITS, i)


def _get_row_lengths(n: int, directed: bool) -> np.ndarray:
    return np.full(n, n) if directed else np.arange(n)


def _compute_min_degree(graph: Graph) -> Array:
    """Returns each lane's minimum degree. In a directed graph, only mutual ties count."""

    def update_minimum(node: Array, minimum: Array) -> Array:
        return jnp.minimum(minimum, bitset.popcount(graph.get_neighborhood(graph.get_row(node)).mutual))

    initial = jnp.full(graph.get_packed_rows().shape[-1], graph.n, jnp.int32)
    return lax.fori_loop(ZERO, np.uint32(graph.n), update_minimum, initial)
