"""Directed candidate modes that consist of layers of nodes with one-way ties between them: hierarchies and rings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from ergmjax.equilibrium.annealing.templates import select_excitations
from ergmjax.graphs import bitset


@dataclass(frozen=True)
class Ranking:
    """A hierarchy in which each node sends a tie to every node of every later layer."""

    layer_sizes: tuple[int, ...]
    # Whether each layer is a clique.
    is_clique: tuple[bool, ...]

    @property
    def node_layers(self) -> np.ndarray:
        return np.repeat(range(len(self.layer_sizes)), self.layer_sizes)

    def build_graph(self) -> np.ndarray:
        layer = self.node_layers
        clique_ties = (layer[:, None] == layer) & np.array(self.is_clique)[layer] & ~np.eye(len(layer), dtype=bool)
        return clique_ties | (layer[:, None] < layer)

    @property
    def log_labelling_count(self) -> float:
        return math.lgamma(sum(self.layer_sizes) + 1) - sum(math.lgamma(size + 1) for size in self.layer_sizes)

    @property
    def radius(self) -> float:
        return sum(self.layer_sizes) / 2

    @cached_property
    def excitations(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        layer = self.node_layers
        endpoints = np.nonzero(~np.eye(len(layer), dtype=bool))
        return select_excitations(self.build_graph(), endpoints, layer - layer[:, None])

    def is_in_basin(
        self, rows: np.ndarray, labels: np.ndarray, competing_modes: Sequence[Self], rng: np.random.Generator
    ) -> np.ndarray:
        """Returns whether each packed graph belongs to this ranking under its row of `labels`, and to no other.

        The nodes are sorted by out-degree minus in-degree, with equal values in random order. That order must put every
        node in its layer, and in that order this ranking must be the nearest of `competing_modes`.
        """
        y, graph_index = bitset.unpack_on_host(rows), np.arange(len(labels))[:, None]
        order = np.argsort(y.sum(1) - y.sum(2) + rng.random(labels.shape), axis=1)
        sorted_y = y[graph_index[..., None], order[:, :, None], order[:, None]]
        nearest_index = np.argmin([(sorted_y != mode.build_graph()).sum((1, 2)) for mode in competing_modes], axis=0)
        has_same_layers = (self.node_layers[labels[graph_index, order]] == self.node_layers).all(1)
        return has_same_layers & (nearest_index == competing_modes.index(self))


class Ring(Ranking):
    """A cycle of layers: each sends ties to the next layer only, and the last sends ties to the first."""

    def build_graph(self) -> np.ndarray:
        return (self.node_layers - self.node_layers[:, None]) % len(self.layer_sizes) == 1

    @property
    def log_labelling_count(self) -> float:
        sizes = self.layer_sizes
        symmetry_count = sum(sizes[k:] + sizes[:k] == sizes for k in range(len(sizes)))
        return super().log_labelling_count - math.log(symmetry_count)

    @property
    def radius(self) -> float:
        # Moving a node to another layer toggles more than twice this many dyads.
        return min(self.layer_sizes) - 1

    def is_in_basin(
        self, rows: np.ndarray, labels: np.ndarray, competing_modes: Sequence[Self], rng: np.random.Generator
    ) -> np.ndarray:
        labelled_graphs = self.build_graph()[labels[:, :, None], labels[:, None]]
        return (bitset.unpack_on_host(rows) != labelled_graphs).sum((1, 2)) <= self.radius


def list_rankings(n: int) -> list[Ranking]:
    """Returns the hierarchies with two layers or with nearly equal layers, and rings of three or four layers."""

    def split_evenly(layer_count: int) -> tuple[int, ...]:
        return tuple(n // layer_count + (k < n % layer_count) for k in range(layer_count))

    def generate_hierarchies() -> Iterator[Ranking]:
        for top_size, clique_flags in product(range(1, n), product((False, True), repeat=2)):
            yield Ranking((top_size, n - top_size), clique_flags)
        for layer_count, is_clique in product(range(3, n + 1), (False, True)):
            yield Ranking(split_evenly(layer_count), (is_clique,) * layer_count)

    ring_sizes = {(a, b, n - a - b) for a, b in product(range(n // 3 - 1, n // 3 + 3), repeat=2)} | {split_evenly(4)}
    # The lexicographically smallest rotation represents all the rotations of a ring.
    canonical = {min(sizes[k:] + sizes[:k] for k in range(len(sizes))) for sizes in ring_sizes if min(sizes) >= 2}
    distinct = {ranking.build_graph().tobytes(): ranking for ranking in generate_hierarchies()}
    return [*distinct.values(), *(Ring(sizes, (False,) * len(sizes)) for sizes in sorted(canonical))]
