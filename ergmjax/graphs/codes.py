"""Encoding of a small graph in one 32-bit word."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import or_

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import WORD_BITS, Row
from ergmjax.graphs.views import Graph


@register_static
@dataclass(frozen=True)
class GraphCodec:
    """Converts between packed rows and codes, in which bit k is the tie of `dyads[k]`."""

    n: int
    directed: bool
    dyads: tuple[tuple[int, int], ...]

    def encode(self, graph: Graph) -> Array:
        """Returns the code of each lane of `graph`."""
        groups = self._group_bits_by_shift(both_endpoints=False)
        return reduce(
            or_, (_shift_left(graph.get_row(i)[word_index] & mask, -shift) for i, word_index, shift, mask in groups)
        )

    def decode(self, codes: Array) -> list[Row]:
        """Returns the n rows of the graphs `codes`. Dyads that are not in `dyads` are untied."""
        rows = [[jnp.zeros_like(codes)] * bitset.count_words(self.n, self.directed) for _ in range(self.n)]
        for i, word_index, shift, mask in self._group_bits_by_shift(both_endpoints=True):
            rows[i][word_index] |= _shift_left(codes, shift) & mask
        return [tuple(row) for row in rows]

    def _group_bits_by_shift(self, both_endpoints: bool) -> Iterator[tuple[int, int, int, np.uint32]]:
        """Yields (node, word_index, shift, mask) for the bits of a word that are at one offset from their code bits."""
        masks: dict[tuple[int, int, int], int] = defaultdict(int)
        incoming_offset = bitset.count_words(self.n) * self.directed
        for dyad_index, (i, j) in enumerate(self.dyads):
            for node, partner, first_word in [(i, j, 0), (j, i, incoming_offset)][: 1 + both_endpoints]:
                word, bit = divmod(partner, WORD_BITS)
                masks[node, first_word + word, bit - dyad_index] |= 1 << bit
        return ((*group, np.uint32(mask)) for group, mask in masks.items())


def _shift_left(word: Array, shift: int) -> Array:
    return word << np.uint32(shift) if shift > 0 else word >> np.uint32(-shift)
