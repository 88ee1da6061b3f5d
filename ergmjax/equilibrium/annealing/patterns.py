"""Graphs that consist of a few blocks of interchangeable nodes: multipartite graphs, cliques, and hubs over cliques.

A model can concentrate nearly all its mass near one such graph, although no annealing path comes close to it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from ergmjax.graphs import bitset
from ergmjax.graphs.views import count_dyads

# A core and two part sizes give three node types. Each type has one class of dyads inside its blocks, and there are
# six unordered pairs of types.
MAX_DYAD_CLASSES = 9
MAX_MULTIPART_CORE_SIZE = 2
# If fewer ties distinguish two blocks, an excitation resembles another labelling, and Gibbs sweeps reach the mode.
MIN_BLOCK_DISTANCE = 3


@dataclass(frozen=True)
class BlockPattern:
    """A graph with a core of nodes, whose other nodes are divided into parts of nearly equal size."""

    n: int
    core_size: int
    part_count: int
    # Whether there are ties inside the core, between the core and the parts, inside a part, and between parts.
    has_ties: tuple[bool, ...]

    def build_graph(self) -> np.ndarray:
        node = np.arange(self.n)
        is_core, part_index = node < self.core_size, node % self.part_count
        conditions = [is_core[:, None] & is_core, is_core[:, None] | is_core, part_index[:, None] == part_index]
        return np.array(self.has_ties)[np.select(conditions, [0, 1, 2], 3)] & (node[:, None] != node)

    @cached_property
    def node_features(self) -> np.ndarray:
        """An array (4, n): each node's block of twins, the block's size, the degree, and whether it is in a clique."""
        y = self.build_graph()
        open_twin_class, closed_twin_class = (
            pd.factorize(np.array([row.tobytes() for row in np.packbits(rows, axis=1)], object))[0]
            for rows in (y, y | np.eye(self.n, dtype=bool))
        )
        is_clique = np.bincount(closed_twin_class)[closed_twin_class] > 1
        block = np.where(is_clique, closed_twin_class + self.n, open_twin_class)
        return np.stack([block, np.bincount(block)[block], y.sum(1), is_clique]).astype(np.int16)

    @cached_property
    def node_type_counts(self) -> Counter[tuple[int, ...]]:
        """The number of nodes of each type (block size, degree, is_clique). Blocks of one type are interchangeable."""
        return Counter(map(tuple, self.node_features[1:].T.tolist()))

    @property
    def log_labelling_count(self) -> float:
        blocks = [(size, node_count // size) for (size, *_), node_count in self.node_type_counts.items()]
        return math.lgamma(self.n + 1) - sum(k * math.lgamma(size + 1) + math.lgamma(k + 1) for size, k in blocks)

    @property
    def tie_count(self) -> int:
        return int(self.node_features[2].sum()) // 2

    @cached_property
    def block_distance(self) -> int:
        """The minimum number of dyads that a node must toggle to join another block, or 0 if there is one block."""
        representatives = np.unique(self.node_features[0], return_index=True)[1]
        rows, degrees = self.build_graph()[representatives].astype(np.float32), self.node_features[2, representatives]
        distances = degrees[:, None] + degrees - 2 * (rows @ rows.T + rows[:, representatives])
        return int(distances[np.tril_indices(len(rows), -1)].min(initial=self.n * (len(rows) > 1)))

    @property
    def radius(self) -> float:
        """The maximum number of excitations in the basin, far below the distance between two random labellings."""
        return min(2 * self.tie_count * (1 - self.tie_count / count_dyads(self.n)) / 3, self.block_distance - 1)

    def classify_dyads(self) -> np.ndarray:
        """Returns a class index for each dyad j < i. The classes are the orbits under the pattern's automorphisms."""
        (i, j), node_types, block = np.tril_indices(self.n, -1), list(self.node_type_counts), self.node_features[0]
        type_index = np.array([node_types.index(tuple(node)) for node in self.node_features[1:].T.tolist()])
        return pd.factorize(2 * (2 ** type_index[i] + 2 ** type_index[j]) + (block[i] == block[j]))[0]

    @property
    def excitations(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The endpoints i and j of one dyad of each class, and the class sizes."""
        _, representatives, sizes = np.unique(self.classify_dyads(), return_index=True, return_counts=True)
        i, j = np.tril_indices(self.n, -1)
        # Toggling the only dyad of a class gives another pattern, so it does not count as an excitation.
        return i[representatives], j[representatives], sizes * (sizes > 1)

    def is_in_basin(self, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Returns whether each packed graph belongs to this pattern under its row of `labels`, and to no other.

        The graph must be within `radius` of the pattern. Most dyads of each class must match the pattern, and each node
        must be clearly more similar to its own block than to any other. In a directed graph, only mutual ties count.
        """
        pattern, (i, j), dyad_class = self.build_graph(), np.tril_indices(self.n, -1), self.classify_dyads()
        order = labels.argsort(1)
        y = bitset.unpack_on_host(rows)[np.arange(len(labels))[:, None, None], order[:, :, None], order[:, None]]
        y &= y.swapaxes(1, 2)
        is_toggled = y[:, i, j] != pattern[i, j]
        # If exactly half the dyads of a class are tied, the graph belongs to the pattern that has those ties.
        votes = (2 * is_toggled.astype(np.float32) - 1) @ np.eye(dyad_class.max() + 1, dtype=np.float32)[dyad_class]
        has_flipped_class = ((votes[:, dyad_class] > 0) | (votes[:, dyad_class] == 0) & ~pattern[i, j]).any(1)

        signs = (2 * y.astype(np.float32) - 1) * ~np.eye(self.n, dtype=bool)
        similarity = signs @ pattern.astype(np.float32)
        margin = np.einsum("lkk->lk", similarity)[..., None] - signs * pattern - similarity
        is_same_block = self.node_features[0, :, None] == self.node_features[0]
        is_unambiguous = ((margin > self.block_distance / 3) | is_same_block).all((1, 2))
        return (is_toggled.sum(1) <= self.radius) & ~has_flipped_class & is_unambiguous


def list_block_patterns(n: int) -> list[BlockPattern]:
    """Returns the non-isomorphic patterns, except the empty, complete and star graphs, which have their own paths."""

    def generate_patterns() -> Iterator[BlockPattern]:
        for core_size, has_ties in product(range(n // 2 + 1), product((False, True), repeat=4)):
            if has_ties[2] != has_ties[3]:
                yield BlockPattern(n, core_size, 1, has_ties)
                is_canonical = (core_size > 1 or not has_ties[0]) and (core_size or not has_ties[1])
                if core_size <= MAX_MULTIPART_CORE_SIZE and is_canonical:
                    yield from (BlockPattern(n, core_size, count, has_ties) for count in range(2, n - core_size))

    distinct = {frozenset(pattern.node_type_counts.items()): pattern for pattern in generate_patterns()}
    star_degrees = [1] * (n - 1) + [n - 1]
    return [
        pattern
        for pattern in distinct.values()
        if pattern.block_distance >= MIN_BLOCK_DISTANCE and sorted(pattern.node_features[2]) != star_degrees
    ]
