"""Dispatch on the type of an object that holds ties or a covariate."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ergmjax.io.layouts import read_table
from ergmjax.io.matrices import read_array
from ergmjax.io.node_tables import NodeLabelSet
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Relation
from ergmjax.io.table import Table, convert_frame
from ergmjax.io.titles import find_endpoint_titles
from ergmjax.runtime.argument_format import format_argument


@dataclass(frozen=True)
class FileContent:
    """The parsed content of a file, with the name that error messages give it."""

    content: Any
    name: str


@contextmanager
def prefix_errors(name: str) -> Iterator[None]:
    """Prefixes the message of any ValueError in the block with `name`."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


@contextmanager
def unwrap_source(source: Any, role: str) -> Iterator[Any]:
    """Yields the content of `source`. Errors in the block name its file, or else its `role`."""
    with prefix_errors(source.name if isinstance(source, FileContent) else role):
        yield source.content if isinstance(source, FileContent) else source


def to_relation(source: Any, options: ParseOptions, known_nodes: NodeLabelSet | None) -> Relation:
    if isinstance(source, partial):
        return source(options)
    if isinstance(source, Table):
        return read_table(source, replace(options, layout=options.layout or source.layout), known_nodes)
    # networkx is slow to import, and a caller who has one of its graphs has imported it already.
    if (networkx := sys.modules.get("networkx")) and isinstance(source, networkx.Graph):
        from ergmjax.io.graphs import read_graph

        return read_graph(source, options)
    if isinstance(source, pd.DataFrame):
        table = convert_frame(source)
        # A cross-tabulation names both of its axes, and stays a matrix even if it lacks a row.
        if source.columns.name and source.index.name and not find_endpoint_titles(table.header or []):
            options = replace(options, layout=options.layout or "matrix")
        if "directed" in source.attrs:
            # The frame comes from `to_edge_list` or `to_matrix` of a one-mode network.
            options = replace(options, bipartite=False)
        relation = read_table(table, options, known_nodes)
        return replace(relation, directed=True) if source.attrs.get("directed") is True else relation
    if options.layout in ("edges", "nominations") and not isinstance(source, Relation):
        rows = np.array(source, dtype=object)
        rows = rows if rows.size else rows.reshape(0, 2)
        if rows.ndim != 2:
            raise ValueError(f"With {format_argument('layout', options.layout)}, give rows of equal length.")
        return read_table(Table(pd.DataFrame(rows, range(1, len(rows) + 1)), None), options, known_nodes)
    options.reject_selection("relation", "wave")
    return source if isinstance(source, Relation) else read_array(source)
