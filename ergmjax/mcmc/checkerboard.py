"""The checkerboard schedule: a step updates all dyads of one round-robin matching at once.

A directed graph runs each matching once in each direction, so that a pair's two ties are never updated together.
As in the systematic scan, a step's flips pass through the loop's state and are written by the next step.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import WORD_BITS, ZERO, PackedAdjacency
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.mcmc import prng
from ergmjax.mcmc.conditional import FullConditional
from ergmjax.mcmc.prng import ChainKeys

# The graphs, and the pending flips (n // 2, chain_count) of the previous matching.
type State = tuple[PackedAdjacency, Array]


def build_matchings(n: int, directed: bool = False) -> np.ndarray:
    """Returns round-robin matchings (matching_count, 2, n // 2) that contain each dyad once, by the circle method.

    If `n` is odd, each matching leaves one node unmatched.
    """
    circle_size = n if n % 2 else n - 1
    center, distance = np.arange(circle_size)[:, None], np.arange(n % 2, (circle_size + 1) // 2)
    left, right = (center + distance) % circle_size, (center - distance) % circle_size
    pairs = np.stack([left, np.where(left == right, n - 1, right)], axis=1).astype(np.uint32)
    return np.concatenate([pairs, pairs[:, ::-1]]) if directed else pairs


@register_static
@dataclass(frozen=True)
class CheckerboardKernel:
    """A `Kernel` that is valid only if dyads without a common node are conditionally independent."""

    n: int
    directed: bool = False
    is_gibbs = True

    def init(self, rows: PackedAdjacency, conditional: FullConditional) -> State:
        return rows, jnp.zeros_like(rows[0, : self.n // 2])

    def step(
        self, chain_keys: ChainKeys, time: Array, state: State, conditional: FullConditional
    ) -> tuple[State, None]:
        def update_matching(state: State, inputs: tuple[Any, Any]) -> tuple[State, None]:
            (left, right), previous_addresses = inputs
            rows = conditional.backend.constrain_layout(self._apply_flips(*state, previous_addresses))
            row_i, row_j = (tuple(word.at[nodes].get(mode="promise_in_bounds") for word in rows) for nodes in inputs[0])
            i, j = left[:, None], right[:, None]
            random_word = next(prng.generate_words(chain_keys, [time, i, j], 1))
            tie = conditional.draw_tie(Dyad.from_rows(Graph(rows, self.directed), i, j, row_i, row_j), random_word)
            return (
                rows,
                (tie != bitset.test_bit(bitset.split_directions(row_i, self.n)[0], j)).astype(jnp.uint32),
            ), None

        inputs = build_matchings(self.n, self.directed), np.roll(self._build_flip_addresses(), 1, axis=0)
        return lax.scan(update_matching, state, inputs)

    def extract_graphs(self, state: State) -> PackedAdjacency:
        return self._apply_flips(*state, jnp.asarray(self._build_flip_addresses()[-1]))

    def _build_flip_addresses(self) -> np.ndarray:
        """Returns (matching_count, 3, n): each node's pair index, and its partner's word index and bit mask.

        The bit mask of an unmatched node is 0.
        """
        pairs = build_matchings(self.n, self.directed)
        addresses = np.zeros((len(pairs), 3, self.n), np.uint32)
        matching_indices = np.arange(len(pairs))[:, None]
        incoming_offset = bitset.count_words(self.n) * self.directed
        for node, partner, word_offset in ((pairs[:, 0], pairs[:, 1], 0), (pairs[:, 1], pairs[:, 0], incoming_offset)):
            values = np.arange(self.n // 2), word_offset + partner // WORD_BITS, bitset.get_bit_mask(partner)
            for index, value in enumerate(values):
                addresses[matching_indices, index, node] = value
        return addresses

    def _apply_flips(self, rows: PackedAdjacency, flips: Array, addresses: Array) -> PackedAdjacency:
        pair_index, word_index, bit_mask = addresses
        masks = jnp.where(word_index == np.arange(len(rows), dtype=np.uint32)[:, None], bit_mask, ZERO)
        return rows ^ jnp.where(flips.at[pair_index].get(mode="promise_in_bounds") != 0, masks[..., None], ZERO)
