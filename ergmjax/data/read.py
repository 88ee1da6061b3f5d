"""`read_network`, which reads a network from files."""

import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ergmjax.data.network import Network, validate_covariates
from ergmjax.io import excel
from ergmjax.io.files import InputFile
from ergmjax.io.grids import assign_node_header
from ergmjax.io.options import validate_flag
from ergmjax.io.sources import FileContent, prefix_errors
from ergmjax.io.table import Table
from ergmjax.runtime.argument_format import format_argument
from ergmjax.runtime.validation import validate_choice

_TIE_SHEETS = ["edges", "ties", "links"]
_NODE_SHEETS = ["nodes", "vertices", "attributes"]


def read_network(
    path: str | os.PathLike[str],
    *,
    nodes: Any = None,
    directed: bool | None = None,
    covariates: Mapping[str, Any] | None = None,
    header: bool | None = None,
    blanks: str | None = None,
    node_columns: Sequence[str] | None = None,
    sheet: str | None = None,
    node_sheet: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Network:
    """Reads a table (delimited text or Excel), or a GraphML, GEXF, GML, Pajek, UCINET DL or Matrix Market file.

    Args:
        path: the file with the ties. A table can be an edge list, a matrix, a nomination sheet or an adjacency list.
        nodes: the node table's file, a Pajek partition or vector, or anything that `Network` takes.
        directed: by default False, unless the file declares a direction.
        covariates: a mapping from names to files, or to anything that `Network` takes.
        header: whether the ties' first row is a header, where that is unclear.
        blanks: whether an empty cell of a matrix, or the row that a nomination sheet lacks, is "missing" or "zero".
        node_columns: the names of the node table's columns, for a file without a header.
        sheet: the sheet with the ties, in a workbook with several.
        node_sheet: the sheet with the node table.
        encoding: the encoding of the text files, if it is not UTF-8.
        options: the options of `Network`, such as `symmetrize`.
    """
    for option in options:
        validate_choice("option", option, _list_option_names())
    validate_flag("header", header)
    if blanks is not None:
        validate_choice("blanks option", blanks, ["missing", "zero"])
    with _resolve_path(path) as file:
        hint = f"Choose one with {format_argument('sheet')}, and the nodes' with {format_argument('node_sheet')}."
        ties = InputFile(file, encoding, sheet, _TIE_SHEETS, hint).read_ties()
        if isinstance(ties, Table):
            ties = replace(ties, blanks=blanks)
            if header is not None and ties.header is None:
                ties = ties.with_header() if header else ties.without_header()
        is_workbook = file.suffix.lower() in excel.SUFFIXES
        if nodes is None and is_workbook and (node_sheet or excel.find_sheet_names(file, _NODE_SHEETS)):
            nodes = path
    if _is_path(nodes):
        with _resolve_path(nodes) as file:
            hint = f"Choose one with {format_argument('node_sheet')}."
            content = InputFile(file, encoding, node_sheet, _NODE_SHEETS, hint).read_nodes()
            if isinstance(content, Table):
                content = assign_node_header(content, node_columns, options.get("label_column"))
            else:
                options["label_column"] = False
            nodes = FileContent(content, str(nodes))
    elif node_columns is not None or node_sheet is not None:
        raise ValueError(
            f"node_columns and node_sheet describe the node table's file. Pass its path as {format_argument('nodes')}."
        )
    matrices = dict(validate_covariates(covariates))
    for name, source in matrices.items():
        if _is_path(source):
            with _resolve_path(source) as file:
                content = InputFile(file, encoding, None, [name.lower()], f"Name one of them {name!r}.").read_ties()
            matrices[name] = FileContent(content, str(source))
    return Network(FileContent(ties, str(path)), nodes=nodes, directed=directed, covariates=matrices, **options)


def _list_option_names() -> list[str]:
    parameters = {**inspect.signature(read_network).parameters, **inspect.signature(Network).parameters}
    return [name for name, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


@contextmanager
def _resolve_path(path: Any) -> Iterator[Path]:
    """Yields `path` as a `Path`. Errors in the block become a ValueError that names it."""
    if not _is_path(path):
        raise ValueError(f"A path must be text or a Path, not a {type(path).__name__}. Use Network for data in memory.")
    with prefix_errors(str(path)):
        if "://" in str(path):
            raise ValueError("Only local files are read. Download it first.")
        try:
            yield Path(os.path.expanduser(path))
        except OSError as error:
            raise ValueError(f"Cannot read it: {error.strerror or error}.") from None
