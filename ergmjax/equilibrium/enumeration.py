"""Exact results for small graphs, from a density of states that is computed once for all coefficient vectors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from scipy.special import softmax

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import PackedAdjacency
from ergmjax.graphs.codes import GraphCodec
from ergmjax.graphs.views import Graph, count_dyads, list_dyads
from ergmjax.model.observables import DENSITY, ObservableSet
from ergmjax.runtime.compilation import shard_over_devices
from ergmjax.runtime.devices import check_device_memory, list_devices
from ergmjax.terms.term_set import TermSet

MAX_EXACT_NODES = 8
# The limits for a model in which every labelled graph must be evaluated.
MAX_LABELLED_DYADS, MAX_LABELLED_NODES = 21, 16
# In an undirected permutation-invariant model, one graph represents each isomorphism class on the first few nodes.
MAX_CORE_NODES = 6
GRAPHS_PER_BLOCK = 2**16


def is_enumerable(terms: TermSet) -> bool:
    if _is_unlabelled(terms):
        return terms.n <= MAX_EXACT_NODES
    return terms.n <= MAX_LABELLED_NODES and len(make_graph_code(terms).dyads) <= MAX_LABELLED_DYADS


@dataclass(frozen=True)
class Enumeration:
    """All the graphs of a model, in blocks.

    A *density of states* is a table with one row for each distinct combination of density and statistics. A row has
    the number of graphs with those values, followed by the means of their observables. The graphs of one row are
    equally likely under every coefficient vector and norm.
    """

    observable_set: ObservableSet

    def __post_init__(self) -> None:
        if not is_enumerable(terms := self.observable_set.terms):
            labelled_limit = f"{MAX_LABELLED_DYADS} free dyads and {MAX_LABELLED_NODES} nodes for this model"
            limit = f"{MAX_EXACT_NODES} nodes" if _is_unlabelled(terms) else labelled_limit
            raise ValueError(
                f"Exact enumeration supports at most {limit}, but n = {terms.n} gives "
                f"2^{terms.space.count_free_dyads()} graphs."
            )

    @property
    def block_count(self) -> int:
        return -(-self.graph_count // GRAPHS_PER_BLOCK)

    @property
    def graph_count(self) -> int:
        """The number of graphs that are evaluated, each of which may represent several isomorphic graphs."""
        other_dyad_count = len(make_graph_code(self.observable_set.terms).dyads) - count_dyads(self._core_size)
        return len(_find_isomorphism_classes(self._core_size)[0]) << other_dyad_count

    def list_graphs(self, block_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the integer codes of one block's graphs, and the number of graphs that each represents."""
        core_codes, class_sizes = _find_isomorphism_classes(self._core_size)
        start = block_index * GRAPHS_PER_BLOCK
        index = np.arange(start, min(start + GRAPHS_PER_BLOCK, self.graph_count), dtype=np.uint32)
        other_bits, class_index = np.divmod(index, np.uint32(len(core_codes)))
        return core_codes[class_index] | other_bits << np.uint32(count_dyads(self._core_size)), class_sizes[class_index]

    def measure_graphs(self, codes: np.ndarray) -> np.ndarray:
        """Returns the observables of encoded graphs, with shape (observable_count, len(codes))."""
        with jax.enable_x64():
            padded_codes = np.pad(codes, (0, -len(codes) % len(list_devices())))
            program = self.observable_set, make_graph_code(self.observable_set.terms)
            values = _measure_graphs(program, padded_codes)[:, : len(codes)]
        self.observable_set.check_finite(values)
        return values

    def tabulate_block(self, block_index: int) -> np.ndarray:
        """Returns the density of states of one block."""
        codes, counts = self.list_graphs(block_index)
        return self.merge_tables([np.vstack([counts, self.measure_graphs(codes)]).T])

    def merge_tables(self, tables: Iterable[np.ndarray]) -> np.ndarray:
        """Returns the density of states of the union of the graphs in `tables`."""
        columns = np.hstack([table.T for table in tables])
        counts, values = columns[0], columns[1:]
        # Each mean is computed relative to one graph of its row, so that the density and statistics stay exact.
        row, representatives = factorize_rows([values[DENSITY], *values[self.observable_set.statistic_slice]])
        totals = np.bincount(row, counts)
        centres = np.nan_to_num(values[:, representatives], posinf=0, neginf=0)
        shifts = [np.bincount(row, counts * (x - centre[row])) for x, centre in zip(values, centres, strict=True)]
        return np.vstack([totals, centres + shifts / totals]).T

    @property
    def _core_size(self) -> int:
        terms = self.observable_set.terms
        return min(terms.n, MAX_CORE_NODES) if _is_unlabelled(terms) and not self.observable_set.observables else 1


def compute_expectations(
    observable_set: ObservableSet, density_of_states: np.ndarray, theta: np.ndarray, offset: float
) -> tuple[np.ndarray, ...]:
    """Returns the observables' means, log Z, entropy and the statistics' covariances at `theta` (p, point_count)."""
    counts, values, row_count = density_of_states[:, 0], density_of_states[:, 1:].T, len(density_of_states)
    byte_count = 24 * row_count * (len(values) + len(theta) ** 2 / 2)
    check_device_memory(f"The density of states with {row_count:,} rows", byte_count, 'Use the method "annealing".')
    summands = counts * np.vstack([np.ones_like(counts), values, observable_set.compute_products(values)])
    # The probabilities of a batch fit in a core's cache, or in a small part of an accelerator's memory.
    min_batch_size, max_entries = 64 if row_count < 2**18 else 16, observable_set.backend.max_batch_entries
    batch_size = int(np.clip(max_entries // row_count // 64 * 64, min_batch_size, 2**15)) * len(list_devices())
    padded_theta = np.pad(theta, ((0, 0), (0, -theta.shape[1] % batch_size)))
    with jax.enable_x64():
        shared = jnp.asarray(values), jnp.asarray(summands), jnp.asarray(offset, float)
        batches = np.split(padded_theta, padded_theta.shape[1] // batch_size, axis=1)
        batch_sums = [_compute_weighted_sums(observable_set, batch, shared) for batch in batches]
    (max_log_probability, total), sums = np.split(np.hstack(batch_sums)[:, : theta.shape[1]], [2])
    means, products = np.split(sums / total, [len(values)])
    log_z = max_log_probability + np.log(total)
    entropy = np.maximum(log_z - observable_set.compute_unnormalized_log_probability(means, theta, offset), 0)
    return means, log_z, entropy, observable_set.compute_covariance(means, products)


def draw_exact_graphs(
    observable_set: ObservableSet, theta: np.ndarray, offset: float, seed: int, draw_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns independent packed graphs from the model at `theta` (p,), and their equal probabilities."""
    terms = observable_set.terms
    enumeration, rng = Enumeration(ObservableSet(terms)), np.random.default_rng(seed)
    blocks = [enumeration.list_graphs(block_index) for block_index in range(enumeration.block_count)]
    log_masses = [
        np.log(counts)
        + observable_set.compute_unnormalized_log_probability(enumeration.measure_graphs(codes), theta, offset)
        for codes, counts in blocks
    ]
    draws = rng.choice(
        np.concatenate([codes for codes, _ in blocks]), draw_count, p=softmax(np.concatenate(log_masses))
    )
    y = np.asarray(bitset.unpack(decode_graphs(terms, make_graph_code(terms), jnp.asarray(draws)), bool))
    if _is_unlabelled(terms):
        # Each draw is the representative of an isomorphism class, so its nodes are permuted at random.
        labels = rng.permuted(np.tile(np.arange(terms.n), (draw_count, 1)), axis=1)
        y = y[np.arange(draw_count)[:, None, None], labels[:, :, None], labels[:, None]]
    return np.asarray(bitset.pack(jnp.asarray(y), terms.directed)), np.full(draw_count, 1 / draw_count)


def factorize_rows(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns a class index for each row of a table, shared by equal rows, and the index of one row of each class."""
    class_index = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        level_index, levels = pd.factorize(column)
        class_index = pd.factorize(class_index * len(levels) + level_index)[0]
    representatives = np.empty(class_index.max() + 1, np.int64)
    representatives[class_index] = np.arange(len(class_index))
    return class_index, representatives


def _is_unlabelled(terms: TermSet) -> bool:
    return terms.is_permutation_invariant and not terms.directed


def make_graph_code(terms: TermSet) -> GraphCodec:
    """Returns the encoding of a graph as an integer with one bit for each free dyad."""
    free = terms.space.get_free_dyads()
    return GraphCodec(
        terms.n, terms.directed, tuple(dyad for dyad in list_dyads(terms.n, terms.directed) if free[dyad])
    )


def decode_graphs(terms: TermSet, code: GraphCodec, codes: Array) -> PackedAdjacency:
    """Returns the packed graphs whose free dyads are the bits of `codes`, with the model's fixed ties."""
    return terms.space.apply_fixed_dyads(Graph(code.decode(codes), terms.directed).get_packed_rows())


@shard_over_devices
def _measure_graphs(program: tuple[ObservableSet, GraphCodec], codes: Array, _: Any) -> Array:
    observable_set, code = program
    return observable_set(decode_graphs(observable_set.terms, code, codes))


@shard_over_devices
def _compute_weighted_sums(observable_set: ObservableSet, theta: Array, shared: tuple[Array, ...]) -> Array:
    """Returns the maximum log-probability at each point, followed by sums weighted relative to that maximum."""
    values, summands, offset = shared
    log_probability = observable_set.compute_unnormalized_log_probability(values[..., None], theta, offset)
    maximum = log_probability.max(0)
    return jnp.vstack([maximum, summands @ jnp.exp(log_probability - maximum)])


@cache
def _find_isomorphism_classes(n: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the minimum code in each isomorphism class of undirected graphs on n nodes, and the class sizes."""
    min_codes = codes = np.arange(2 ** count_dyads(n), dtype=np.uint32)

    def swap_adjacent_nodes(a: int) -> np.ndarray:
        swap = {a: a + 1, a + 1: a}
        pairs = (sorted((swap.get(i, i), swap.get(j, j))) for i, j in list_dyads(n))
        return sum(((codes >> d & 1) << count_dyads(i) + j for d, (j, i) in enumerate(pairs)), np.zeros_like(codes))

    # Every permutation is a product of at most one adjacent transposition for each dyad.
    transpositions = [swap_adjacent_nodes(a) for a in range(n - 1)]
    for transposition in transpositions * count_dyads(n):
        min_codes = np.minimum(min_codes, min_codes[transposition])
    return np.unique(min_codes, return_counts=True)
