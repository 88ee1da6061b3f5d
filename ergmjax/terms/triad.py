"""Terms that give each triple of nodes a value by its type."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, reduce
from itertools import permutations, product
from operator import add
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_static

from ergmjax.graphs import bitset
from ergmjax.graphs.bitset import Node, Row
from ergmjax.graphs.views import Dyad, Graph, Neighborhood
from ergmjax.runtime.validation import validate_choice
from ergmjax.terms.arguments import to_r_vector, validate_integers
from ergmjax.terms.base import ChangeBounds, Statistic, get_range_with_zero, term
from ergmjax.terms.context import TermContext
from ergmjax.terms.degree import Degree
from ergmjax.terms.lookup_table import LookupTable
from ergmjax.terms.within import Within, restrict_to_matching_levels

# Davis and Leinhardt's types in R's order, each with the ties of one example on the nodes a, b and c.
DIRECTED_TYPES = {
    "003": "",
    "012": "ab",
    "102": "ab ba",
    "021D": "ba bc",
    "021U": "ab cb",
    "021C": "ab bc",
    "111D": "ab ba cb",
    "111U": "ab ba bc",
    "030T": "ab bc ac",
    "030C": "ab bc ca",
    "201": "ab ba bc cb",
    "120D": "ba bc ac ca",
    "120U": "ab cb ac ca",
    "120C": "ab bc ac ca",
    "210": "ab bc cb ac ca",
    "300": "ab ba bc cb ac ca",
}
UNDIRECTED_TYPES = ("0", "1", "2", "3")
# The ties of a labelled triad, in the order of a table's axes. An undirected triad has every second one.
_ARCS = ("ij", "ji", "ik", "ki", "jk", "kj")


@register_static
@dataclass(frozen=True)
class Triad(Statistic):
    """The sum over the triples of nodes of a table that is indexed by the triple's ties."""

    name: str
    table: LookupTable

    @classmethod
    def of(cls, net: TermContext, name: str, values: Mapping[Any, float]) -> Self:
        """Returns the statistic with `values` by triad type, and 0 for the other types.

        The types are "0" to "3" ties, or in a directed graph "003" to "300".
        """
        by_type = {
            validate_choice("triad type", str(triad_type), _get_triad_types(net)): value
            for triad_type, value in values.items()
        }
        labelled_types = _list_labelled_types(net.directed)
        return cls(
            name,
            LookupTable.from_function(
                lambda k: by_type.get(labelled_types[k], 0), size=len(labelled_types), summand_count=math.comb(net.n, 3)
            ),
        )

    def count_change_monomials(self) -> int:
        """Returns the number of monomials in the change statistic, as a polynomial in a third node's ties."""
        increments = np.diff(self._get_value_tensor(), axis=0)
        return int(np.count_nonzero(_compute_monomial_coefficients(increments[0])))

    def compute_value(self, graph: Graph) -> Array:
        def sum_earlier_triads(i: Node, j: Node, neighbors_i: Neighborhood, neighbors_j: Neighborhood) -> Array:
            pair = [bitset.test_bit(row, j) for row in _get_direction_rows(graph, neighbors_i)]
            earlier = bitset.make_prefix_set(j, bitset.count_words(graph.n))
            rows = [
                bitset.intersect(row, earlier)
                for row in (*_get_direction_rows(graph, neighbors_i), *_get_direction_rows(graph, neighbors_j))
            ]
            return _sum_over_third_nodes(
                self._get_value_tensor(), pair, rows, jnp.asarray(j, jnp.int32), self.table.dtype
            )

        return graph.sum_over_pairs(sum_earlier_triads)

    def compute_change(self, dyad: Dyad) -> Array:
        graph, increments = dyad.graph, np.diff(self._get_value_tensor(), axis=0)[0]
        rows = [*_get_direction_rows(graph, dyad.neighbors_i), *_get_direction_rows(graph, dyad.neighbors_j)]
        dtype = LookupTable(self.table.values, summand_count=graph.n).dtype
        return _sum_over_third_nodes(
            increments, [dyad.has_reverse_tie] * graph.directed, rows, jnp.int32(graph.n - 2), dtype
        )

    def get_change_bounds(self, directed: bool) -> ChangeBounds | None:
        # The axes are the reverse tie, a third node's ties with i, and its ties with j.
        increments = np.diff(self._get_value_tensor(), axis=0).reshape((2, 4, 4) if directed else (1, 2, 2))
        return (
            None
            if increments[:, 0].any() or increments[..., 0].any()
            else ChangeBounds((0, 0), get_range_with_zero(*increments.ravel().tolist()))
        )

    def _get_value_tensor(self) -> np.ndarray:
        return np.reshape(self.table.values, (2,) * int(math.log2(len(self.table.values))))


def _get_direction_rows(graph: Graph, neighbors: Neighborhood) -> list[Row]:
    return [neighbors.outgoing, neighbors.incoming][: 1 + graph.directed]


def _compute_monomial_coefficients(values: np.ndarray) -> np.ndarray:
    """Returns the coefficients of `values`, which has one binary axis per tie, as a polynomial in the ties."""
    return reduce(lambda values, axis: np.diff(values, axis=axis, prepend=0), range(values.ndim), values)


def _sum_over_third_nodes(
    values: np.ndarray, pair: list[Array], rows: list[Row], third_node_count: Array, dtype: Any
) -> Array:
    """Returns the sum over third nodes k of values[*pair, bit k of each of `rows`].

    The sum of each monomial is one population count.
    """
    coefficients, parts = _compute_monomial_coefficients(values), []
    for pair_monomial in product((0, 1), repeat=len(pair)):
        counts = []
        for row_monomial in np.argwhere(coefficients[pair_monomial]):
            factors = [row for row, is_factor in zip(rows, row_monomial, strict=True) if is_factor]
            count = bitset.popcount(reduce(bitset.intersect, factors)) if factors else third_node_count
            coefficient: Any = np.asarray(coefficients[pair_monomial][*row_monomial], dtype)
            counts.append(count.astype(dtype) * coefficient)
        if counts:
            required_ties = [tie for tie, is_factor in zip(pair, pair_monomial, strict=True) if is_factor]
            parts.append(reduce(lambda total, tie: jnp.where(tie, total, 0), required_ties, reduce(add, counts)))
    return reduce(add, parts, jnp.zeros(np.broadcast_shapes(*(row[0].shape for row in rows)), dtype))


def _get_triad_types(net: TermContext) -> tuple[str, ...]:
    return tuple(DIRECTED_TYPES) if net.directed else UNDIRECTED_TYPES


@cache
def _list_labelled_types(directed: bool) -> list[str]:
    """Returns the triad type at each index of a table."""
    if not directed:
        return [str(sum(ties)) for ties in product((0, 1), repeat=3)]
    types = {}
    for (triad_type, ties), nodes in product(DIRECTED_TYPES.items(), permutations("ijk")):
        arcs = ties.translate(str.maketrans("abc", "".join(nodes))).split()
        types[tuple(arc in arcs for arc in _ARCS)] = triad_type
    return [types[ties] for ties in product((False, True), repeat=len(_ARCS))]


def _count_subgraphs(*subgraphs: str) -> dict[str, int]:
    """Returns the number of copies of `subgraphs` that each directed triad type contains."""

    def list_labelled_copies(subgraph: str) -> set[frozenset[str]]:
        renamings = (str.maketrans("abc", "".join(nodes)) for nodes in permutations("abc"))
        return {frozenset(subgraph.translate(renaming).split()) for renaming in renamings}

    labelled = [copy for subgraph in subgraphs for copy in list_labelled_copies(subgraph)]
    return {
        triad_type: sum(copy <= set(ties.split()) for copy in labelled) for triad_type, ties in DIRECTED_TYPES.items()
    }


TRANSITIVE, CYCLIC, PATH = (DIRECTED_TYPES[triad_type] for triad_type in ("030T", "030C", "021C"))


def build_triangle_statistic(net: TermContext, name: str, *subgraphs: str) -> Triad:
    """Returns the number of triangles, or in a directed graph that of the copies of `subgraphs`."""
    return Triad.of(net, name, _count_subgraphs(*subgraphs) if net.directed else {3: 1})


@term("triangle", "triangles", examples=["", '"group"'])
def triangle(net: TermContext, attr: Any = None) -> Statistic:
    """The triangles; in a directed graph, the transitive and the cyclic triples."""
    return restrict_to_matching_levels(net, build_triangle_statistic(net, "triangle", TRANSITIVE, CYCLIC), attr)


@term("localtriangle", examples=['"near"'])
def localtriangle(net: TermContext, x: Any) -> Within:
    """The triangles, as above, whose three pairs all have the symmetric covariate x equal to 1."""
    return Within.of(net, build_triangle_statistic(net, f"localtriangle.{x}", TRANSITIVE, CYCLIC), net.covariate(x))


@term("ttriple", "ttriad", directed=True, instead="triangle")
def ttriple(net: TermContext, attr: Any = None) -> Statistic:
    """The transitive triples: i → j → k with i → k."""
    return restrict_to_matching_levels(net, build_triangle_statistic(net, "ttriple", TRANSITIVE), attr)


@term("ctriple", "ctriad", directed=True, instead="triangle")
def ctriple(net: TermContext, attr: Any = None) -> Statistic:
    """The cyclic triples: i → j → k → i."""
    return restrict_to_matching_levels(net, build_triangle_statistic(net, "ctriple", CYCLIC), attr)


@term("twopath")
def twopath(net: TermContext) -> Statistic:
    """The paths i → j → k between different nodes i and k."""
    if net.directed:
        return Triad.of(net, "twopath", _count_subgraphs(PATH))
    return Degree.of(net, "twopath", lambda degree: math.comb(degree, 2))


@term("balance")
def balance(net: TermContext) -> Triad:
    """The triads with one or three ties; in a directed graph, those of the types 102 and 300."""
    return Triad.of(net, "balance", dict.fromkeys(("102", "300") if net.directed else (1, 3), 1))


@term("triadcensus")
def triadcensus(net: TermContext, levels: Any = None) -> list[Triad]:
    """The triads of each type except the empty one. levels selects types by name, or by position from 0."""
    types = _get_triad_types(net)
    if levels is None or levels is True:
        selected = types[levels is None :]
    elif all(isinstance(level, str) for level in to_r_vector(levels)):
        selected = to_r_vector(levels)
    elif max(indices := validate_integers("levels", levels, 0)) >= len(types):
        raise ValueError(f"levels counts the types from 0 to {len(types) - 1}. Put a type's name in quotes.")
    else:
        selected = tuple(types[index] for index in indices)
    return [Triad.of(net, f"triadcensus.{triad_type}", {triad_type: 1}) for triad_type in selected]
