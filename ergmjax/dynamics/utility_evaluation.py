"""Evaluates controllers' gains in double precision, and generates the test cases of `check_potential`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ergmjax.backends import Backend, get_backend
from ergmjax.dynamics.segment import ProcessSegment
from ergmjax.dynamics.utilities import Utilities, make_change_function
from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import WORD_BITS
from ergmjax.graphs.random import sample_random_graph
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.model.norms.control import NO_AGENT
from ergmjax.runtime.program_cache import bounded_jit
from ergmjax.terms.term_set import TermSet

# These limits count adjacency matrix entries: per call, for an exhaustive check, and for a sampled check.
MAX_BATCH_ENTRIES, MAX_EXHAUSTIVE_ENTRIES, MAX_SAMPLED_ENTRIES = 2**22, 2**29, 2**27
MAX_LANE_COUNT, MAX_SAMPLED_CASES = 2**13, 2**16


class Cases(NamedTuple):
    """A packed graph per lane, and two node pairs of shape (2, lane_count) that are untied in it."""

    rows: np.ndarray
    first: np.ndarray
    second: np.ndarray


@dataclass(frozen=True)
class UtilityEvaluator:
    segment: ProcessSegment

    @property
    def terms(self) -> TermSet:
        return self.segment.resolver.terms

    @cached_property
    def free_pairs(self) -> np.ndarray:
        """The endpoints of the free dyads, with shape (2, free_dyad_count)."""
        free = self.terms.space.get_free_dyads()
        return np.array(np.nonzero(free if self.terms.directed else np.triu(free)))

    def find_pivotal_agents(self, pairs: np.ndarray) -> np.ndarray:
        """Returns the pivotal controllers of `pairs`, whose choice can decide the tie, as (slot_count, lane_count).

        The first pivotal controller fills every other slot.
        """
        rule, lists, n = self.segment.rule, self.segment.control.lists, self.terms.n
        pivotal_slots = np.zeros((lists.shape[-1] + 1, lists.shape[-1]), bool)
        for length in rule.outcomes:
            pivotal_slots[length, :length] = rule.is_pivotal(length)
        agents = np.broadcast_to(lists, (n, n, lists.shape[-1]))[*pairs]
        is_pivotal = pivotal_slots[(agents != NO_AGENT).sum(1)]
        return np.where(is_pivotal, agents, np.take_along_axis(agents, is_pivotal.argmax(1)[:, None], 1)).T

    def compute_gains(self, rows: np.ndarray, pairs: np.ndarray, agents: np.ndarray) -> list[np.ndarray]:
        """Returns the gains of `agents` from the ties `pairs`, the utilities' magnitudes, and the change statistics.

        The first two have shape (slot_count, lane_count). The magnitudes set the scale of the rounding error.
        """
        utilities = replace(self.segment.utilities, theta=np.asarray(self.segment.utilities.theta, float)[..., None])
        with jax.enable_x64():
            results = _compute_gains(
                get_backend(), self.terms, utilities, rows, pairs.astype(np.uint32), agents.astype(np.uint32)
            )
        if not np.isfinite(np.asarray(results[0])).all():
            raise ValueError("A utility was NaN or infinite. It must be a finite number for every graph.")
        return list(map(np.asarray, results))

    def set_ties(self, rows: np.ndarray, pairs: np.ndarray, is_tied: np.ndarray | bool = True) -> np.ndarray:
        """Returns a copy of the packed graphs `rows` with each lane's dyad in `pairs` set to `is_tied`."""
        rows, lane, incoming_offset = (
            rows.copy(),
            np.arange(rows.shape[-1]),
            len(rows) - bitset.count_words(self.terms.n),
        )
        for offset, (node, neighbor) in ((0, pairs), (incoming_offset, pairs[::-1])):
            index, bit = (offset + neighbor // WORD_BITS, node, lane), bitset.get_bit_mask(neighbor.astype(np.uint32))
            rows[index] = np.where(is_tied, rows[index] | bit, rows[index] & ~bit)
        return rows

    def make_minimal_graphs(self, lane_count: int) -> np.ndarray:
        """Returns `lane_count` copies of the packed graph that has only the fixed ties."""
        return self.terms.space.apply_fixed_dyads(
            np.zeros((self.terms.word_count, self.terms.n, lane_count), np.uint32)
        )

    @cached_property
    def lane_count(self) -> int:
        return int(np.clip(MAX_BATCH_ENTRIES // self.terms.n**2, 2, MAX_LANE_COUNT))

    @property
    def is_exhaustive(self) -> bool:
        dyad_count = self.free_pairs.shape[1]
        return 2**dyad_count * dyad_count**2 // 8 * self._entries_per_case <= MAX_EXHAUSTIVE_ENTRIES

    def generate_cases(self, seed: int) -> Iterator[Cases]:
        """Yields batches of cases: all of them if `is_exhaustive`, and otherwise a random sample."""
        for rows, *pair in (
            self._enumerate_cases() if self.is_exhaustive else self._sample_cases(np.random.default_rng(seed))
        ):
            yield Cases(self.set_ties(self.set_ties(rows, pair[0], False), pair[1], False), *pair)

    @property
    def _entries_per_case(self) -> int:
        return 4 * self.segment.resolver.slot_count * self.terms.n**2

    def _enumerate_cases(self) -> Iterator[Cases]:
        dyad_count = self.free_pairs.shape[1]
        codes, graphs = np.arange(2**dyad_count), self.make_minimal_graphs(2**dyad_count)
        for k in range(dyad_count):
            graphs = self.set_ties(graphs, self.free_pairs[:, [k]], codes >> k & 1 == 1)
        dyad_pairs = np.array(
            [(d, e) for d, e in combinations_with_replacement(range(dyad_count), 2) if d < e or dyad_count == 1]
        )
        # Sparse graphs come first, so that the simplest counterexample is found.
        codes = codes[np.bitwise_count(codes).argsort(kind="stable")]
        graph, pair = np.nonzero(codes[:, None] & (1 << dyad_pairs[:, 0] | 1 << dyad_pairs[:, 1]) == 0)
        for start in range(0, len(graph), self.lane_count):
            indices = np.arange(start, start + min(self.lane_count, len(graph))) % len(graph)
            yield Cases(
                graphs[..., codes[graph[indices]]],
                *(self.free_pairs[:, dyad_indices] for dyad_indices in dyad_pairs[pair[indices]].T),
            )

    def _sample_cases(self, rng: np.random.Generator) -> Iterator[Cases]:
        """Yields random cases. The first dyads cover every agent, and none repeats until all have been used."""
        terms, lane_count, free = self.terms, self.lane_count, self.terms.space.get_free_dyads()
        order = rng.permutation(self.free_pairs.shape[1])
        # Linear utilities are evaluated on packed graphs, which is faster and allows a larger sample.
        budget = MAX_SAMPLED_ENTRIES * (1 if self.segment.utilities.function else 16)
        lists = np.broadcast_to(self.segment.control.lists, (terms.n, terms.n, self.segment.resolver.slot_count))
        if self.segment.control.lists.shape[:2] != (1, 1):
            covering_indices = np.unique(
                np.unique(lists[*self.free_pairs[:, order]], return_index=True)[1] // lists.shape[-1]
            )
        else:
            covering_indices = np.array([0])
        order = np.r_[order[covering_indices], np.delete(order, covering_indices)]
        for start in range(
            0, max(len(covering_indices), min(MAX_SAMPLED_CASES, budget // self._entries_per_case)), lane_count
        ):
            first = self.free_pairs[:, order[np.arange(start, start + lane_count) % len(order)]]
            # Dyads that share a node are the most likely to be dependent.
            adjacent = rng.permuted(
                np.stack([rng.permuted(first, axis=0)[0], rng.integers(terms.n, size=lane_count)]), axis=0
            )
            adjacent = np.where(rng.random(lane_count) < 0.4 * terms.directed, first[::-1], adjacent)
            adjacent = adjacent if terms.directed else np.sort(adjacent, axis=0)
            second = np.where(
                free[*adjacent] & (rng.random(lane_count) < 0.7),
                adjacent,
                self.free_pairs[:, rng.choice(order, lane_count)],
            )
            # Clipping makes some graphs empty or complete, which a continuous density would never do on many nodes.
            densities = np.clip(rng.uniform(-0.1, 1.1, min(lane_count, 64)), 0, 1)
            densities *= rng.choice([1, 1, min(1, 6 / terms.n)], len(densities))
            graphs = np.stack([sample_random_graph(rng, terms.n, terms.directed, density) for density in densities])
            rows = terms.space.apply_fixed_dyads(bitset.pack_on_host(graphs, terms.directed))
            yield Cases(rows[..., np.arange(lane_count) % len(graphs)], first, second)


@bounded_jit
def _compute_gains(
    backend: Backend, terms: TermSet, utilities: Utilities, rows: Array, pairs: Array, agents: Array
) -> tuple[Array, ...]:
    graph, (i, j) = Graph(rows, terms.directed), pairs
    dyad = Dyad.from_rows(graph, i, j, graph.get_row(i), graph.get_row(j))

    def evaluate_slot(agent: Array) -> tuple[Array, Array]:
        if utilities.function is None:
            return (gain := utilities.make_gain_function(backend, terms)(dyad, agent)), abs(gain)
        tied, untied = utilities.evaluate_with_and_without_tie(dyad, agent)
        return tied - untied, jnp.maximum(abs(tied), abs(untied))

    return *jax.lax.map(evaluate_slot, agents), make_change_function(backend, terms, jnp.float64)(dyad)
