"""Cycles of up to four nodes."""

import math
from dataclasses import dataclass
from typing import Any

from jax import Array
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import Node
from ergmjax.graphs.views import Dyad, Graph, Neighborhood
from ergmjax.terms.arguments import validate_integers
from ergmjax.terms.base import Statistic, term
from ergmjax.terms.context import TermContext
from ergmjax.terms.lookup_table import LookupTable, get_count_dtype
from ergmjax.terms.reciprocity import Reciprocity
from ergmjax.terms.sums import NeighborSum, NeighborSumTerm
from ergmjax.terms.triad import CYCLIC, build_triangle_statistic


@register_static
@dataclass(frozen=True)
class FourCycles(Statistic):
    name: str = "cycle4"

    @property
    def is_markov_dependent(self) -> bool:
        return False

    def compute_value(self, graph: Graph) -> Array:
        def count_cycles_on_diagonal(i: Node, j: Node, neighbors_i: Neighborhood, neighbors_j: Neighborhood) -> Array:
            forward, backward, degenerate = (
                bitset.count_intersection(a, b)
                for a, b in (
                    (neighbors_i.outgoing, neighbors_j.incoming),
                    (neighbors_i.incoming, neighbors_j.outgoing),
                    (neighbors_i.mutual, neighbors_j.mutual),
                )
            )
            return (forward * backward - degenerate).astype(get_count_dtype(12 * math.comb(graph.n, 4)))

        # A cycle is counted once for each of its two diagonals, and an undirected one also in both directions.
        return graph.sum_over_pairs(count_cycles_on_diagonal) // (2 if graph.directed else 4)

    def compute_change(self, dyad: Dyad) -> NeighborSum:
        """Returns the number of paths of three ties from j to i."""
        path_counts = LookupTable(tuple(range(dyad.graph.n)), summand_count=dyad.graph.n)
        return NeighborSum(
            0, [NeighborSumTerm(dyad.neighbors_j.outgoing, dyad.neighbors_i.incoming, "outgoing", path_counts)]
        )


@term("cycle", examples=["3:4"])
def cycle(net: TermContext, k: Any) -> list[Statistic]:
    """The cycles of k nodes, for k up to 4."""

    def build_cycle_statistic(length: int) -> Statistic:
        if length == 2:
            return Reciprocity.of(net, "cycle2", (0, 0, 1))
        return build_triangle_statistic(net, "cycle3", CYCLIC) if length == 3 else FourCycles()

    return [
        build_cycle_statistic(length)
        for length in validate_integers("k", k, minimum=2 if net.directed else 3, maximum=4)
    ]
