"""Descriptions of the change statistics that read other nodes' rows. A backend decides how to evaluate them."""

from dataclasses import dataclass
from typing import Any

from jax import Array

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import Row
from ergmjax.graphs.views import Dyad, Graph
from ergmjax.terms.base import Statistic
from ergmjax.terms.lookup_table import LookupTable


@dataclass(frozen=True)
class NeighborSumTerm:
    """The sum over k in `nodes` of increments(the size of `endpoint_row` ∩ k's neighbors in `direction`)."""

    nodes: Row
    endpoint_row: Row
    direction: str
    increments: LookupTable

    def count_shared_partners(self, graph: Graph, row: Row) -> Array:
        return bitset.count_intersection(self.endpoint_row, getattr(graph.get_neighborhood(row), self.direction))


@dataclass(frozen=True)
class NeighborSum:
    """An unevaluated change statistic: `base` plus the total of `terms`."""

    base: Any
    terms: list[NeighborSumTerm]


@dataclass(frozen=True)
class RestrictedChange:
    """An unevaluated change statistic: that of `statistic` for `dyad` where `is_inside` is true, and 0 elsewhere."""

    statistic: Statistic
    dyad: Dyad
    is_inside: Array
