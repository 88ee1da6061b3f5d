"""An observed network: ties, node labels, node attributes and dyadic covariates."""

import copy
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.sparse

from ergmjax.data.joining import build_matrix, check_known_labels, describe_pair
from ergmjax.data.ties import build_adjacency
from ergmjax.io.cells import find_first_cell, normalize_dtype
from ergmjax.io.limits import FIXED_DYADS
from ergmjax.io.node_tables import NodeLabelSet, NodeTable
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Relation, make_numeric_labels
from ergmjax.io.sources import to_relation, unwrap_source
from ergmjax.io.two_mode import check_mode_attributes
from ergmjax.runtime.argument_format import format_argument
from ergmjax.runtime.validation import validate_choice

if TYPE_CHECKING:
    import networkx


class Network:
    """An immutable network: ties among labelled nodes, with node attributes and dyadic covariates.

    Args:
        ties: a NumPy, JAX or SciPy matrix, a data frame (a matrix, an edge list or nominations), or a networkx graph.
        nodes: a data frame, a mapping from attribute names to values, or a list of labels. It sets the nodes' order.
        directed: by default False, unless `ties` declares a direction, as a networkx graph does.
        covariates: a mapping from names to anything that `ties` can be.
        symmetrize: make directed ties undirected, keeping the "mutual" ones or those that go "either" way.
        threshold: the minimum value that counts as a tie.
        missing: the number, or numbers, that mark a missing tie. In nominations, the codes for no nominee.
        self_ties: "drop" removes self-ties.
        duplicates: "merge" counts a repeated edge once.
        layout: "matrix", "edges" or "nominations" (each row is a node and its alters), for an ambiguous table.
        value_column: the column or edge attribute that holds the edges' values, or False for none.
        label_column: the column of `nodes` that holds the labels, or False to match its rows by position.
        relation: the name of the relation to read, where there are several; or a list of nominee columns.
        wave: the wave or time to read, where there are several.
        structural: whether the values 10 and 11 are SIENA's structural zeros and ones, where that is unclear.
        bipartite: False reads as one-mode what seems to be two-mode. Two-mode networks are otherwise an error.

    >>> net = Network([[0, 1, 0], [1, 0, 0], [0, 0, 0]], nodes={"age": [31, 45, 28]})
    >>> net
    <Network: 3 nodes, 1 undirected tie; attributes: age>
    >>> net.labels
    ('1', '2', '3')
    """

    __slots__ = ("_adjacency", "_attributes", "_covariates", "_directed", "_labels")

    def __init__(
        self,
        ties: Any,
        *,
        nodes: Any = None,
        directed: bool | None = None,
        covariates: Mapping[str, Any] | None = None,
        symmetrize: str | None = None,
        threshold: float | None = None,
        missing: float | str | Sequence[float | str] = (),
        self_ties: str | None = None,
        duplicates: str | None = None,
        layout: str | None = None,
        value_column: str | bool | None = None,
        label_column: str | bool | None = None,
        relation: Any = None,
        wave: Any = None,
        structural: bool | None = None,
        bipartite: bool | None = None,
    ) -> None:
        options = ParseOptions(
            directed,
            symmetrize,
            threshold,
            missing,
            self_ties,
            duplicates,
            layout,
            value_column,
            relation,
            wave,
            structural,
            bipartite,
        )
        if nodes is None and isinstance(ties, pd.DataFrame):
            nodes = ties.attrs.get("nodes")
        if nodes is None and label_column:
            raise ValueError(
                f"label_column names a column of the node table, but there is none. Pass {format_argument('nodes')}."
            )
        with unwrap_source(nodes, "nodes") as content:
            table = (
                None
                if content is None or (isinstance(content, Mapping) and not content)
                else NodeTable(content, label_column)
            )
        with unwrap_source(ties, "ties") as content:
            parsed = _to_relation(content, options, table.known_nodes if table else None)
        with unwrap_source(nodes, "nodes"):
            self._attributes = _join_attributes(parsed, table)
        self._labels: tuple[str, ...] = tuple(self._attributes.index)
        self._directed = bool(parsed.directed and not symmetrize if directed is None else directed)
        with unwrap_source(ties, "ties"):
            if table and not set(parsed.labels or ()) <= set(self._labels):
                check_known_labels(parsed, self._labels, table.format_label_hint(parsed.labels))
            if not self._labels:
                raise ValueError(f"There are no nodes. Pass {format_argument('nodes')} for a network without ties.")
            adjacency, is_fixed = build_adjacency(parsed, self._labels, options, self._directed)
            if bipartite is None and not isinstance(ties, Network):
                check_mode_attributes(adjacency, self._attributes)
        self._adjacency = _make_read_only(adjacency)
        has_node_order = table is not None or parsed.ordered or list(self._labels) == make_numeric_labels(self.n)
        covariate_sources = {**parsed.covariates, **validate_covariates(covariates)}
        self._covariates = {
            name: self._join_covariate(name, source, has_node_order) for name, source in covariate_sources.items()
        }
        if is_fixed.any():
            self._covariates[FIXED_DYADS] = _make_read_only(
                np.maximum(is_fixed, self._covariates.get(FIXED_DYADS, 0.0))
            )

    @property
    def n(self) -> int:
        return len(self._labels)

    @property
    def directed(self) -> bool:
        return self._directed

    @property
    def labels(self) -> tuple[str, ...]:
        return self._labels

    @property
    def adjacency(self) -> np.ndarray:
        """The read-only (n, n) matrix: 1 for a tie, 0 for none and on the diagonal, and NaN for a missing tie."""
        return _make_read_only(self._adjacency.view())

    @property
    def attributes(self) -> pd.DataFrame:
        """A copy of the node table, indexed by label."""
        return self._attributes.copy()

    @property
    def covariates(self) -> Mapping[str, np.ndarray]:
        return MappingProxyType({name: _make_read_only(matrix.view()) for name, matrix in self._covariates.items()})

    def attribute(self, name: str) -> pd.Series:
        """Returns the node attribute `name`, indexed by label. Raises ValueError if any value is missing."""
        if self._attributes.columns.empty:
            raise ValueError(
                f"Unknown node attribute {name!r}: the network has none. Pass them with {format_argument('nodes')}."
            )
        values = self._attributes[validate_choice("node attribute", name, self._attributes.columns)]
        if values.hasnans:
            missing_labels = values.index[values.isna()]
            others = f" and {len(missing_labels) - 1:,} more" if len(missing_labels) > 1 else ""
            raise ValueError(
                f"The attribute {name!r} is missing for the node {missing_labels[0]!r}{others}. "
                "Fill it in, or leave out the terms that use it."
            )
        return values.copy()

    def covariate(self, name: str) -> np.ndarray:
        """Returns the (n, n) covariate `name` with a zero diagonal. Raises ValueError if any value is not finite."""
        if not self._covariates:
            raise ValueError(
                f"Unknown covariate {name!r}: the network has none. Pass them with {format_argument('covariates')}."
            )
        matrix = self._covariates[validate_choice("covariate", name, self._covariates)].copy()
        np.fill_diagonal(matrix, 0)
        if not np.isfinite(matrix).all():
            source, target = find_first_cell(~np.isfinite(matrix))
            error_text = "missing" if np.isnan(matrix[source, target]) else "infinite"
            raise ValueError(
                f"The covariate {name!r} is {error_text} for the pair {describe_pair(self._labels, source, target)}. "
                "Give it a finite value, or leave out the terms that use it."
            )
        return matrix

    def with_ties(self, ties: Any) -> "Network":
        """Returns a network with the same nodes, attributes and covariates but other `ties`, such as simulated ones."""
        other = copy.copy(self)
        with unwrap_source(ties, "ties"):
            options = ParseOptions(structural=False, bipartite=False)
            relation = _to_relation(ties, options, self._known_nodes)
            check_known_labels(relation, self._labels)
            other._adjacency = _make_read_only(build_adjacency(relation, self._labels, options, self._directed)[0])
        return other

    def to_numpy(self) -> np.ndarray:
        """Returns a writable copy of the adjacency matrix."""
        return self._adjacency.copy()

    def to_scipy(self) -> scipy.sparse.csr_array:
        """Returns a sparse adjacency matrix, which stores a missing tie as NaN."""
        return scipy.sparse.csr_array(self._adjacency)

    def to_matrix(self) -> pd.DataFrame:
        """Returns the adjacency matrix as a data frame, with the labels on both axes."""
        frame = pd.DataFrame(self._adjacency, self._attributes.index.copy(), list(self._labels), copy=True)
        frame.attrs["directed"] = self._directed
        return frame

    def to_edge_list(self) -> pd.DataFrame:
        """Returns a data frame with columns `source` and `target`. Missing ties have NaN in an extra column `tie`."""
        sources, targets = np.nonzero(self._adjacency if self._directed else np.triu(self._adjacency))
        labels, ties = self._attributes.index.array, self._adjacency[sources, targets]
        frame = pd.DataFrame({"source": labels.take(sources), "target": labels.take(targets)})
        if np.isnan(ties).any():
            frame["tie"] = ties
        frame.attrs = {"nodes": self._labels, "directed": self._directed}
        return frame

    def to_networkx(self) -> "networkx.Graph":
        """Returns a Graph or DiGraph that converts back losslessly. Missing ties are recorded in `graph.graph`."""
        from ergmjax.io.graphs import to_graph

        return to_graph(self._adjacency, self._attributes, self._covariates, self._directed)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.adjacency, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        entries_per_tie = 1 if self._directed else 2
        ties = int(np.nansum(self._adjacency)) // entries_per_tie
        missing = np.isnan(self._adjacency).sum() // entries_per_tie
        kind = "directed" if self._directed else "undirected"
        parts = [f"{self.n:,} nodes, {ties:,} {kind} tie{'s' * (ties != 1)}" + f", {missing:,} missing" * bool(missing)]
        for title, names in (("attributes", list(self._attributes)), ("covariates", list(self._covariates))):
            if names:
                parts.append(f"{title}: {', '.join(names)}")
        return f"<Network: {'; '.join(parts)}>"

    @property
    def _known_nodes(self) -> NodeLabelSet:
        return NodeLabelSet(self.n, frozenset(self._labels))

    def _join_covariate(self, name: str, source: Any, has_node_order: bool) -> np.ndarray:
        options = ParseOptions(bipartite=False, covariate=name)
        with unwrap_source(source, f"covariate {name!r}") as content:
            relation = _to_relation(content, options, self._known_nodes)
            if relation.labels is None and not has_node_order:
                raise ValueError(
                    "The matrix has no labels, and an edge list gives the nodes no order. "
                    f"Label the matrix, or pass a node table in its order as {format_argument('nodes')}."
                )
            directed = self._directed if relation.directed is None else relation.directed
            return _make_read_only(build_matrix(relation, self._labels, options, undirected=not directed))


def validate_covariates(covariates: Any) -> Mapping[str, Any]:
    if covariates is not None and not (isinstance(covariates, Mapping) and all(isinstance(k, str) for k in covariates)):
        raise ValueError('covariates must map names to matrices, as in {"distance": matrix}.')
    return covariates or {}


def _make_read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _to_relation(source: Any, options: ParseOptions, known_nodes: NodeLabelSet | None) -> Relation:
    if not isinstance(source, Network):
        return to_relation(source, options, known_nodes)
    options.reject_selection("relation", "wave")
    labels = list(source.labels)
    covariates = {name: Relation(matrix, labels) for name, matrix in source.covariates.items()}
    return Relation(source.adjacency, labels, source.directed, attributes=source.attributes, covariates=covariates)


def _join_attributes(relation: Relation, table: NodeTable | None) -> pd.DataFrame:
    """Returns the nodes and attributes of `table`, plus any attributes of `relation` that `table` lacks."""
    index = pd.Index(relation.labels or make_numeric_labels(relation.size), dtype="str", name="id")
    relation_attributes = (
        pd.DataFrame(index=index) if relation.attributes is None else relation.attributes.set_axis(index)
    )
    if table is None:
        return relation_attributes
    attributes = table.build_attributes(relation.labels)
    if relation.labels is not None and not table.has_labels(relation.labels) and relation.ordered:
        if len(attributes) != len(index):
            raise ValueError(f"The table has {len(attributes):,} rows, but the ties have {len(index):,} nodes.")
        attributes = attributes.set_axis(index)
    for name in relation_attributes.columns.difference(attributes.columns, sort=False):
        attributes[name] = normalize_dtype(relation_attributes[name].reindex(attributes.index))
    return attributes
