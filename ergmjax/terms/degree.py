"""Terms that sum a function of each node's degree."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import eq
from typing import Any, Self

from jax import Array
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.views import Dyad, Graph, Neighborhood
from ergmjax.runtime.validation import validate_choice
from ergmjax.terms.arguments import make_geometric_weight, validate_integers
from ergmjax.terms.base import ChangeBounds, Statistic, term
from ergmjax.terms.context import TermContext
from ergmjax.terms.lookup_table import LookupTable
from ergmjax.terms.within import restrict_to_matching_levels

MODES = ("total", "in", "out", "joint")

# Wider bounds on the change statistic would reject too few dyads early to be useful.
MAX_BOUND_WIDTH = 4


@register_static
@dataclass(frozen=True)
class Degree(Statistic):
    """The sum over the nodes of table(a · in-degree + b · out-degree), where (a, b) are the strides."""

    name: str
    table: LookupTable
    strides: tuple[int, int]

    @classmethod
    def of(cls, net: TermContext, name: str, f: Callable[..., float], mode: str = "total") -> Self:
        """Returns the sum of `f` over the nodes.

        `f` takes a node's degree, which in a directed graph is the "total", "in" or "out" degree by `mode`. With
        "joint", it takes the in-degree and the out-degree.
        """
        n = net.n
        if validate_choice("mode", mode, MODES) != "total" and not net.directed:
            raise ValueError(f'the mode "{mode}" needs a directed graph.')
        strides = {"total": (int(net.directed), 1), "in": (1, 0), "out": (0, 1), "joint": (n, 1)}[mode]
        function = (lambda index: f(*divmod(index, n))) if mode == "joint" else f
        return cls(name, LookupTable.from_function(function, size=sum(strides) * (n - 1) + 1, summand_count=n), strides)

    def compute_value(self, graph: Graph) -> Array:
        return graph.sum_over_nodes(lambda _, row: self.table(self._get_index(graph.get_neighborhood(row))))

    def compute_change(self, dyad: Dyad) -> Any:
        in_stride, out_stride = self.strides
        if not dyad.graph.directed:
            increments = self.table.compute_differences()
            if 2 * dyad.graph.n <= bitset.WORD_BITS and (table_of_sum := increments.get_table_of_sum()):
                # Both rows fit in one word, which saves a population count: a tenth of an update without AVX-512.
                return table_of_sum(
                    bitset.popcount((dyad.neighbors_i.outgoing[0] << dyad.graph.n | dyad.neighbors_j.outgoing[0],))
                )
            return increments(self._get_index(dyad.neighbors_i)) + increments(self._get_index(dyad.neighbors_j))
        endpoints = (dyad.neighbors_i, out_stride, in_stride), (dyad.neighbors_j, in_stride, out_stride)
        return sum(
            self.table.compute_differences(stride)(
                self._get_index(neighbors) + (reverse_stride * dyad.has_reverse_tie if reverse_stride else 0)
            )
            for neighbors, stride, reverse_stride in endpoints
            if stride
        )

    def get_change_bounds(self, directed: bool) -> ChangeBounds | None:
        steps = [step for step in self.strides if step] * (1 if directed else 2)
        increments = [self.table.compute_differences(step).values for step in steps]
        minimum, maximum = sum(map(min, increments)), sum(map(max, increments))
        return ChangeBounds((minimum, maximum)) if maximum - minimum <= MAX_BOUND_WIDTH else None

    def _get_index(self, neighbors: Neighborhood) -> Any:
        directions = zip(self.strides, (neighbors.incoming, neighbors.outgoing), strict=True)
        return sum(stride * bitset.popcount(row) for stride, row in directions if stride)


def _build_star_statistics(net: TermContext, name: str, k: Any, attr: Any, mode: str) -> list[Statistic]:
    sizes = validate_integers("k", k, minimum=1)
    stars = [Degree.of(net, f"{name}{size}", partial(_count_stars, size), mode) for size in sizes]
    return [restrict_to_matching_levels(net, star, attr) for star in stars]


def _count_stars(size: int, degree: int) -> int:
    return math.comb(degree, size)


@term("kstar", directed=False, instead="istar, ostar or twopath", examples=["2:3", '2, attr="group"'])
def kstar(net: TermContext, k: Any, attr: Any = None) -> list[Statistic]:
    """The k-stars: a node with k of its partners."""
    return _build_star_statistics(net, "kstar", k, attr, "total")


@term("istar", directed=True, instead="kstar", examples=["2:3"])
def istar(net: TermContext, k: Any, attr: Any = None) -> list[Statistic]:
    """The in-stars: a node with k of the ties that it receives."""
    return _build_star_statistics(net, "istar", k, attr, "in")


@term("ostar", directed=True, instead="kstar", examples=["2:3"])
def ostar(net: TermContext, k: Any, attr: Any = None) -> list[Statistic]:
    """The out-stars: a node with k of the ties that it sends."""
    return _build_star_statistics(net, "ostar", k, attr, "out")


def _build_degree_counts(net: TermContext, name: str, d: Any, mode: str) -> list[Degree]:
    return [
        Degree.of(net, f"{name}{count}", partial(eq, count), mode) for count in validate_integers("d", d, minimum=0)
    ]


@term("degree", directed=False, instead="idegree or odegree", examples=["1:2"])
def degree(net: TermContext, d: Any) -> list[Degree]:
    """The nodes of degree d."""
    return _build_degree_counts(net, "degree", d, "total")


@term("idegree", directed=True, instead="degree", examples=["1:2"])
def idegree(net: TermContext, d: Any) -> list[Degree]:
    """The nodes of in-degree d."""
    return _build_degree_counts(net, "idegree", d, "in")


@term("odegree", directed=True, instead="degree", examples=["1:2"])
def odegree(net: TermContext, d: Any) -> list[Degree]:
    """The nodes of out-degree d."""
    return _build_degree_counts(net, "odegree", d, "out")


@term("isolates")
def isolates(net: TermContext) -> Degree:
    """The nodes with no tie."""
    return Degree.of(net, "isolates", partial(eq, 0))


@term("concurrent", directed=False, instead="idegree(0:1) or odegree(0:1)")
def concurrent(net: TermContext) -> Degree:
    """The nodes with two ties or more."""
    return Degree.of(net, "concurrent", lambda degree: degree >= 2)


def _build_weighted_degree(net: TermContext, name: str, mode: str, *arguments: Any) -> Degree:
    suffix, weight = make_geometric_weight(*arguments)
    return Degree.of(net, f"{name}.{suffix}", weight, mode)


@term("gwdegree", directed=False, instead="gwidegree or gwodegree", examples=["0.5, fixed=TRUE"])
def gwdegree(net: TermContext, decay: Any = None, fixed: Any = False, *, cutoff: Any = 30) -> Degree:
    """The nodes, each with the geometric weight of its degree."""
    return _build_weighted_degree(net, "gwdeg", "total", decay, fixed, cutoff)


@term("gwidegree", directed=True, instead="gwdegree", examples=["0.5, fixed=TRUE"])
def gwidegree(net: TermContext, decay: Any = None, fixed: Any = False, *, cutoff: Any = 30) -> Degree:
    """The nodes, each with the geometric weight of its in-degree."""
    return _build_weighted_degree(net, "gwideg", "in", decay, fixed, cutoff)


@term("gwodegree", directed=True, instead="gwdegree", examples=["0.5, fixed=TRUE"])
def gwodegree(net: TermContext, decay: Any = None, fixed: Any = False, *, cutoff: Any = 30) -> Degree:
    """The nodes, each with the geometric weight of its out-degree."""
    return _build_weighted_degree(net, "gwodeg", "out", decay, fixed, cutoff)
