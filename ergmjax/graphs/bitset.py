"""Rows of an adjacency matrix as bitsets: node k is bit k % 32 of word k // 32.

A batch of graphs is one array (word_count, n, lane_count), with one graph per SIMD lane. The lane axis is last, so that
one vector instruction processes many graphs. A single row is a tuple of words, because XLA's CPU reductions over a
short axis are slow. Only a row that is materialized in memory is one array (word_count, lane_count).

A directed graph has twice as many words: each node's outgoing ties, and then its incoming ties.
"""

from collections.abc import Callable
from functools import reduce
from operator import add, and_, or_, xor
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Shaped, UInt32

WORD_BITS = 32
ZERO, ONE = np.uint32(0), np.uint32(1)

type PackedAdjacency = UInt32[Array, "word_count n lane_count"]
type Row = tuple[Array, ...] | Array
# A node index: a Python int where the program is unrolled, and otherwise a uint32 array.
type Node = Any


def count_words(n: int, directed: bool = False) -> int:
    """Returns the number of words in one row of a graph on n nodes."""
    return -(-n // WORD_BITS) * (1 + directed)


def split_directions(row: Any, n: int) -> tuple[Any, Any]:
    """Returns the outgoing and the incoming words of `row`, which are the same in an undirected graph."""
    return row[: count_words(n)], row[-count_words(n) :]


def get_bit_mask(k: Node) -> Any:
    """Returns the mask of node k's bit within its word."""
    return np.uint32(1 << k % WORD_BITS) if isinstance(k, int) else ONE << (k & np.uint32(WORD_BITS - 1))


def make_singleton(k: Node, word_count: int) -> Row:
    """Returns the row that contains only node k."""
    if word_count == 1:
        return (get_bit_mask(k),)
    where: Any = np.where if isinstance(k, int) else jnp.where
    return tuple(where(k // WORD_BITS == word_index, get_bit_mask(k), ZERO) for word_index in range(word_count))


def make_full_set(n: int) -> tuple[Any, ...]:
    """Returns the row that contains all n nodes."""
    return tuple(np.uint32((1 << min(n - first_node, WORD_BITS)) - 1) for first_node in range(0, n, WORD_BITS))


def map_words(operation: Callable[..., Array], *rows: Row) -> Row:
    """Applies `operation` to corresponding words of `rows`.

    If every row is one array, so is the result, because restacking the words would compile a kernel for each.
    """
    if all(isinstance(row, Array) for row in rows):
        return operation(*rows)
    return tuple(operation(*words) for words in zip(*rows, strict=True))


def intersect(a: Row, b: Row) -> Row:
    return map_words(and_, a, b)


def union(a: Row, b: Row) -> Row:
    return map_words(or_, a, b)


def symmetric_difference(a: Row, b: Row) -> Row:
    return map_words(xor, a, b)


def subtract(a: Row, b: Row) -> Row:
    return map_words(lambda x, y: x & ~y, a, b)


def keep_where(condition: Array, row: Row) -> Row:
    """Returns `row` in the lanes where `condition` is true, and the empty set in the others."""
    return map_words(lambda word: jnp.where(condition, word, ZERO), row)


def clear_bit(row: Row, k: Node) -> Row:
    return subtract(row, make_singleton(k, len(row)))


def test_bit(row: Row, k: Node) -> Array:
    """Returns whether `row` contains node k."""
    if isinstance(k, int):
        return row[k // WORD_BITS] & get_bit_mask(k) != 0
    return intersects(row, make_singleton(k, len(row)))


def intersects(a: Row, b: Row) -> Array:
    """Returns whether the rows a and b have a node in common."""
    return reduce(or_, intersect(a, b)) != 0


def make_prefix_set(k: Node, word_count: int) -> tuple[Any, ...]:
    """Returns the row that contains the nodes 0, ..., k - 1."""
    if isinstance(k, int):
        return tuple(
            np.uint32((1 << min(max(k - WORD_BITS * word_index, 0), WORD_BITS)) - 1) for word_index in range(word_count)
        )
    return tuple(make_prefix_word(k, word_index) for word_index in range(word_count))


def make_prefix_word(k: Any, word_index: Any) -> Array:
    """Returns the word at `word_index` of `make_prefix_set(k, ...)`."""
    # XLA defines a shift by 32 bits or more to give 0.
    return ~ZERO >> jnp.maximum(WORD_BITS * (word_index + 1), k) - k


def keep_prefix(row: Row, k: Array) -> Row:
    """Returns the nodes of `row` whose index is less than k."""
    return intersect(row, make_prefix_word(k, np.arange(len(row), dtype=np.uint32)[:, None]))


def find_highest_bit(word: Array, word_index: Any) -> Array:
    """Returns the highest node index in `word`, which is at `word_index` of its row, or -1 if `word` is 0."""
    return jnp.where(word != 0, WORD_BITS * (jnp.int32(word_index) + 1) - 1 - lax.clz(word).astype(jnp.int32), -1)


def popcount(row: Row) -> Array:
    """Returns the number of nodes in `row`, as int32."""
    return reduce(add, map(lax.population_count, row)).astype(jnp.int32)


def count_intersection(a: Row, b: Row) -> Array:
    # A tuple of words keeps XLA from materializing the intersection.
    return popcount(intersect(tuple(a), b))


def bound_intersection_count(a: Row, b: Row) -> Array:
    """Returns an upper bound on `count_intersection(a, b)`, with one population count.

    The bound is exact unless two words of the intersection have the same bit set, which is rare if it is small.
    """
    seen_bits: Any = ZERO
    repeated_bits = seen_bits
    for word in intersect(tuple(a), b):
        seen_bits, repeated_bits = seen_bits | word, repeated_bits | seen_bits & word
    return jnp.where(repeated_bits != 0, WORD_BITS * len(b), popcount((seen_bits,)))


def toggle_tie(rows: PackedAdjacency, i: Array, j: Array, lane: Any, should_toggle: Array) -> PackedAdjacency:
    """Returns `rows` with the tie from i to j toggled in `lane`, if `should_toggle` is true."""
    incoming_offset = np.uint32(len(rows) - count_words(rows.shape[1]))
    for word_index, node, other in ((j // WORD_BITS, i, j), (incoming_offset + i // WORD_BITS, j, i)):
        old_word = lax.dynamic_slice(rows, (word_index, node, lane), (1, 1, 1))
        rows = lax.dynamic_update_slice(rows, old_word ^ get_bit_mask(other) * should_toggle, (word_index, node, lane))
    return rows


def toggle_ties(rows: PackedAdjacency, i: Array, partners: Row) -> PackedAdjacency:
    """Returns `rows` with the ties between node i and `partners` toggled. Both may differ between lanes."""
    word_count, n, _ = rows.shape
    nodes, singleton = np.arange(n, dtype=np.uint32)[:, None], jnp.stack(make_singleton(i, count_words(n)))[:, None]
    # An outgoing tie of i is an incoming tie of its partner, so the directions are reversed.
    columns = [
        jnp.where(test_bit(direction, nodes), singleton, ZERO) for direction in reversed(split_directions(partners, n))
    ]
    return rows ^ jnp.where(nodes == i, jnp.stack(partners)[:, None], jnp.concatenate(columns)[:word_count])


def pack(y: Shaped[Array, "lane_count n n"], directed: bool = False) -> PackedAdjacency:
    """Returns the adjacency matrices `y` in packed form."""
    if directed:
        return jnp.concatenate([pack(y), pack(y.swapaxes(1, 2))])
    lane_count, n, _ = y.shape
    ties = jnp.pad(y != 0, ((0, 0), (0, 0), (0, -n % WORD_BITS if n > WORD_BITS else 0)))
    ties = ties.reshape(lane_count, n, count_words(n), min(n, WORD_BITS))
    weights = ONE << np.arange(ties.shape[-1], dtype=np.uint32)
    return jnp.where(ties, weights, ZERO).sum(-1, dtype=jnp.uint32).T


def unpack(rows: PackedAdjacency, dtype: DTypeLike) -> Shaped[Array, "lane_count n n"]:
    """Returns the adjacency matrices of the packed graphs `rows`."""
    _, n, lane_count = rows.shape
    shifts = np.arange(min(n, WORD_BITS), dtype=np.uint32)
    ties = (rows[: count_words(n)].T[..., None] >> shifts) & ONE
    return ties.reshape(lane_count, n, count_words(n) * len(shifts))[..., :n].astype(dtype)


def unpack_lanes_last(rows: PackedAdjacency, dtype: DTypeLike) -> Shaped[Array, "n n lane_count"]:
    """Returns `unpack(rows, dtype)` with the lane axis last, several times faster than a transposition would."""
    _, n, lane_count = rows.shape
    shifts = np.arange(min(n, WORD_BITS), dtype=np.uint32)[:, None]
    ties = (rows[: count_words(n)].swapaxes(0, 1)[:, :, None] >> shifts) & ONE
    return ties.reshape(n, count_words(n) * len(shifts), lane_count)[:, :n].astype(dtype)


def pack_on_host(y: np.ndarray, directed: bool = False) -> np.ndarray:
    """Returns `pack(y, directed)`, computed in NumPy, since JAX would recompile for each batch size."""
    if directed:
        return np.concatenate([pack_on_host(y), pack_on_host(y.swapaxes(1, 2))])
    packed_bytes = np.packbits(y, axis=-1, bitorder="little")
    padded = np.pad(packed_bytes, ((0, 0), (0, 0), (0, -packed_bytes.shape[-1] % 4)))
    return np.ascontiguousarray(padded).view("<u4").T


def unpack_on_host(rows: np.ndarray) -> np.ndarray:
    """Returns `unpack(rows, bool)`, computed in NumPy."""
    packed_bytes = np.ascontiguousarray(rows.T, "<u4").view(np.uint8)
    return np.unpackbits(packed_bytes, axis=-1, count=rows.shape[1], bitorder="little").view(bool)
