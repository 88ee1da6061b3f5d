"""Conversion to and from networkx graphs."""

import json
from collections.abc import Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ergmjax.io.cells import normalize_dtype, to_text
from ergmjax.io.edge_lists import read_values, select_rows
from ergmjax.io.limits import check_size
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Pairs, Relation
from ergmjax.io.table import Table

# What a networkx graph cannot represent is kept under this key of `graph.graph`, as JSON, which files can store.
_METADATA_KEY = "ergmjax"


def read_graph(graph: nx.Graph, options: ParseOptions) -> Relation:
    """Returns the ties and node attributes of `graph`, with any metadata that `to_graph` stored."""
    check_size(len(graph))
    labels = [to_text(node) for node in graph]
    metadata = json.loads(graph.graph.get(_METADATA_KEY, "{}"))
    attributes = _collect_node_attributes(graph)
    for name, (levels, ordered) in metadata.get("levels", {}).items():
        if name in attributes and attributes[name].dropna().isin(levels).all():
            attributes[name] = pd.Categorical(attributes[name], levels, ordered)
    covariates = {
        name: Relation(np.array(matrix, float), metadata["labels"])
        for name, matrix in metadata.get("covariates", {}).items()
    }
    pairs = _add_missing_ties(_collect_pairs(graph, options), graph, labels, metadata)
    return Relation(pairs, labels, graph.is_directed(), attributes=attributes, covariates=covariates)


def _collect_node_attributes(graph: nx.Graph) -> pd.DataFrame:
    rows = [graph.graph.get("node_default", {}) | data for _, data in graph.nodes(data=True)]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {str(name): normalize_dtype(pd.Series([row.get(name) for row in rows], dtype=object)) for name in names}
    return pd.DataFrame(columns, index=range(len(rows)))


def _collect_pairs(graph: nx.Graph, options: ParseOptions) -> Pairs:
    node_indices = {node: index for index, node in enumerate(graph)}
    sources, targets, data = [], [], []
    for source, target, attributes in graph.edges(data=True):
        sources.append(node_indices[source])
        targets.append(node_indices[target])
        data.append(attributes)
    defaults = graph.graph.get("edge_default", {})
    names = list(dict.fromkeys([*defaults, *(name for attributes in data for name in attributes)]))
    # As in networkx itself, an edge without a weight has the weight 1.
    defaults = {"weight": 1} | defaults
    columns = [np.fromiter((attributes.get(name, defaults.get(name)) for attributes in data), object) for name in names]
    cells = pd.DataFrame({column: values for column, values in enumerate(columns)}, index=range(len(data)))
    edge_table = select_rows(
        Table(cells.set_axis(range(1, len(data) + 1)), [str(name) for name in names], "edge"), options
    )
    selected = edge_table.cells.index.to_numpy(int) - 1
    return Pairs(np.array(sources, int)[selected], np.array(targets, int)[selected], read_values(edge_table, options))


def _add_missing_ties(pairs: Pairs, graph: nx.Graph, labels: list[str], metadata: dict[str, Any]) -> Pairs:
    """Adds the missing ties that `to_graph` recorded, unless a node has been removed or the edge added since."""
    if not metadata.get("missing"):
        return pairs
    if not set(labels) <= set(metadata["labels"]):
        raise ValueError(
            f"The graph's missing ties are noted by label, but {min(set(labels) - set(metadata['labels']))!r} is a new "
            f"one. Restore the labels, or delete graph.graph[{_METADATA_KEY!r}] and add those pairs with weight NaN."
        )
    node_indices = pd.Index(labels).get_indexer(metadata["labels"])
    endpoints = node_indices[np.array(metadata["missing"])]
    missing = np.zeros((len(labels), len(labels)), bool)
    missing[*endpoints[(endpoints >= 0).all(axis=1)].T] = True
    missing[pairs.sources, pairs.targets] = False
    if not graph.is_directed():
        missing[pairs.targets, pairs.sources] = False
        missing = np.triu(missing | missing.T)
    sources, targets = np.nonzero(missing)
    values = np.append(pairs.values, np.full(len(sources), np.nan))
    return Pairs(np.append(pairs.sources, sources), np.append(pairs.targets, targets), values)


def to_graph(
    adjacency: np.ndarray, attributes: pd.DataFrame, covariates: Mapping[str, np.ndarray], directed: bool
) -> nx.Graph:
    """Returns a networkx graph. Covariates, factor levels and missing ties are stored as metadata in `graph.graph`."""
    graph = nx.DiGraph() if directed else nx.Graph()
    for label, row in attributes.astype(object).to_dict("index").items():
        graph.add_nodes_from([(label, {name: value for name, value in row.items() if not pd.isna(value)})])
    ties = np.argwhere((adjacency if directed else np.triu(adjacency)) == 1)
    graph.add_edges_from(attributes.index.to_numpy()[ties].tolist())
    missing = np.argwhere(np.isnan(adjacency)).tolist()
    levels = {
        name: [column.cat.categories.tolist(), bool(column.cat.ordered)]
        for name, column in attributes.select_dtypes("category").items()
    }
    if covariates or levels or missing:
        matrices = {name: matrix.tolist() for name, matrix in covariates.items()}
        metadata = {"labels": list(attributes.index), "covariates": matrices, "levels": levels, "missing": missing}
        graph.graph[_METADATA_KEY] = json.dumps(metadata, default=str, separators=(",", ":"))
    return graph
