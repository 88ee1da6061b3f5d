"""The sequential schedule for up to 32 dyads. The graph is one word, and a sweep is one or two XLA fusions."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.graphs.codes import GraphCodec
from ergmjax.graphs.views import Dyad, Graph, list_dyads
from ergmjax.mcmc import prng
from ergmjax.mcmc.checkerboard import build_matchings
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.prng import ChainKeys


@register_static
@dataclass(frozen=True)
class SingleWordKernel:
    """A `Kernel` whose state has one bit per dyad, and whose sweep is unrolled into `fusion_count` blocks."""

    n: int
    directed: bool = False
    fusion_count: int = 1
    is_gibbs = True

    @property
    def encoding(self) -> GraphCodec:
        return GraphCodec(self.n, self.directed, tuple(list_dyads(self.n, self.directed)))

    def init(self, rows: PackedAdjacency, conditional: FullConditional) -> Array:
        return self.encoding.encode(Graph(rows, self.directed))

    def step(
        self, chain_keys: ChainKeys, time: Array, state: Array, conditional: FullConditional
    ) -> tuple[Array, None]:
        # In the order of the matchings, consecutive updates share no row, so a core can overlap several of them.
        order = build_matchings(self.n, self.directed).swapaxes(1, 2).reshape(-1, 2).tolist()
        block_size = -(-len(order) // self.fusion_count)
        for index in range(self.fusion_count):
            block = order[index * block_size : (index + 1) * block_size]
            random_words = prng.generate_words(chain_keys, [time, index], block_size)
            state = lax.optimization_barrier(state) if index else state
            state = self._update_block(state, conditional, block, random_words)
        return state, None

    def _update_block(
        self, state: Array, conditional: FullConditional, block: list[list[int]], random_words: Iterator[Array]
    ) -> Array:
        rows = self.encoding.decode(state)
        for i, j in block:
            dyad = Dyad.from_rows(Graph(rows, self.directed), i, j, rows[i], rows[j])
            tie = conditional.draw_tie(dyad, next(random_words))
            (outgoing_i,), (incoming_j,) = dyad.neighbors_i.outgoing, dyad.neighbors_j.incoming
            rows[i] = (jnp.where(tie, outgoing_i | bitset.get_bit_mask(j), outgoing_i), *rows[i][1:])
            rows[j] = (*rows[j][:-1], jnp.where(tie, incoming_j | bitset.get_bit_mask(i), incoming_j))
        return self.encoding.encode(Graph(rows, self.directed))

    def extract_graphs(self, state: Array) -> PackedAdjacency:
        return Graph(self.encoding.decode(state), self.directed).get_packed_rows()
