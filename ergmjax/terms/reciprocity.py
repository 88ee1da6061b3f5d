"""Terms that give each pair of nodes in a directed graph a value by its number of ties."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.views import Dyad, Graph, count_dyads
from ergmjax.terms.base import ChangeBounds, Statistic, term
from ergmjax.terms.context import TermContext
from ergmjax.terms.lookup_table import LookupTable
from ergmjax.terms.within import restrict_to_matching_levels


@register_static
@dataclass(frozen=True)
class Reciprocity(Statistic):
    """The sum over the pairs of values[0, 1 or 2 ties]."""

    name: str
    table: LookupTable

    @classmethod
    def of(cls, net: TermContext, name: str, values: Sequence[float]) -> Self:
        """Returns the statistic with `values` for null, asymmetric and mutual pairs."""
        if not net.directed or len(values) != 3:
            raise ValueError("reciprocity needs a directed graph, and values for null, asymmetric and mutual pairs.")
        return cls(name, LookupTable.from_function(values.__getitem__, size=3, summand_count=count_dyads(net.n)))

    def compute_value(self, graph: Graph) -> Any:
        mutual = graph.sum_over_nodes(lambda _, row: bitset.popcount(graph.get_neighborhood(row).mutual)) >> 1
        asymmetric = graph.count_ties() - 2 * mutual
        counts = count_dyads(graph.n) - asymmetric - mutual, asymmetric, mutual
        return sum(
            value * count.astype(self.table.dtype) for value, count in zip(self.table.values, counts, strict=True)
        )

    def get_change_bounds(self, directed: bool) -> ChangeBounds | None:
        first_increment, second_increment = self.table.compute_differences().values
        return ChangeBounds((first_increment, first_increment), if_reverse=(second_increment - first_increment,) * 2)

    def compute_change(self, dyad: Dyad) -> Array:
        return self.table.compute_differences()(dyad.has_reverse_tie.astype(jnp.int32))


@term("mutual", directed=True, instead="edges", examples=["", 'same="group"'])
def mutual(net: TermContext, same: Any = None) -> Statistic:
    """The pairs that are tied both ways."""
    return restrict_to_matching_levels(net, Reciprocity.of(net, "mutual", (0, 0, 1)), same)


@term("asymmetric", directed=True, instead="edges")
def asymmetric(net: TermContext, attr: Any = None) -> Statistic:
    """The pairs that are tied one way only."""
    return restrict_to_matching_levels(net, Reciprocity.of(net, "asymmetric", (0, 1, 0)), attr)
