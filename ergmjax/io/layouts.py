"""Inference of a table's layout: a matrix, an edge list or nominations."""

from collections.abc import Set

import numpy as np

from ergmjax.io.cells import is_number, is_word
from ergmjax.io.edge_lists import could_list_edges, read_edge_list, reject_size_line
from ergmjax.io.limits import check_size
from ergmjax.io.matrices import MatrixCandidate
from ergmjax.io.node_tables import NodeLabelSet
from ergmjax.io.nominations import read_nominations
from ergmjax.io.nominee_columns import find_nominee_columns
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Relation
from ergmjax.io.table import Table
from ergmjax.io.titles import find_endpoint_titles, is_nominee_title
from ergmjax.io.two_mode import is_incidence_table, make_two_mode_error
from ergmjax.runtime.argument_format import format_argument

# A square table with more rows than this is not a nomination sheet, which is costly to rule out.
MAX_SQUARE_SHEET_SIZE = 30


def read_table(table: Table, options: ParseOptions, known_nodes: NodeLabelSet | None) -> Relation:
    """Returns the relation in `table`, or raises if its layout is invalid or ambiguous."""
    known = known_nodes.labels if known_nodes else frozenset()
    tables = [table.with_header(), table.without_header()] if table.is_header_undecided else [table]
    candidates = [MatrixCandidate(each) for each in tables]
    first = candidates[0]
    is_square = not table.ragged_error and not first.find_shape_error()
    is_matrix = is_square and (first.has_row_and_column_labels or first.size > MAX_SQUARE_SHEET_SIZE)
    is_listed = table.ragged_error or find_endpoint_titles(tables[0].header or [])
    if options.layout == "nominations" or (options.layout is None and is_listed and not is_matrix):
        return _read_list(table, options, known)
    table.check_rectangular()
    if options.layout == "edges":
        if table.width > 2 and is_incidence_table(table):
            raise _make_matrix_error(candidates, options)
        return read_edge_list(table, options, known)
    # A small sheet can have the shape of a valued matrix, so its titles take precedence.
    may_be_sheet = options.layout is None and not is_matrix and any(map(is_nominee_title, tables[0].header or []))
    if may_be_sheet and not is_incidence_table(table) and (columns := find_nominee_columns(table, options, known)):
        return read_nominations(columns, options, known)
    if candidate := _find_matrix(candidates, options, known_nodes):
        options.reject_selection("relation", "wave")
        _check_first_row(table, candidate, options, known)
        return candidate.build_relation(options)
    if options.layout == "matrix" or is_incidence_table(table):
        raise _make_matrix_error(candidates, options)
    may_be_edges = table.width <= 3 or _is_numbered_edge_list(tables[0])
    return _read_list(table, options, known, None if may_be_edges else _make_matrix_error(candidates, options))


def _read_list(table: Table, options: ParseOptions, known: Set[str], error: ValueError | None = None) -> Relation:
    """Reads `table` as nominations if it lists them. Otherwise, raises `error` or reads it as an edge list."""
    if options.layout is None:
        reject_size_line(table)
    if columns := find_nominee_columns(table, options, known):
        return read_nominations(columns, options, known)
    if error:
        raise error
    return read_edge_list(table, options, known)


def _find_matrix(
    candidates: list[MatrixCandidate], options: ParseOptions, known_nodes: NodeLabelSet | None
) -> MatrixCandidate | None:
    """Returns the interpretation of the table as a matrix, or None if it is not one."""
    known, width = known_nodes.labels if known_nodes else frozenset(), candidates[0].table.width
    if candidates[0].label_column_count in (0, 1):
        check_size(candidates[0].size)
    # Rows and columns with the same labels make a matrix, even if a cell is invalid.
    matrices = [
        each
        for each in candidates
        if not each.find_shape_error()
        and ((each.has_row_and_column_labels and width > 3) or not each.find_cell_error())
    ]
    if options.layout is None:
        matrices = [each for each in matrices if not _has_column_titles(each)]
    may_be_edges = options.layout is None and width <= 3
    if may_be_edges:
        matrices = [each for each in matrices if not _is_implausible_matrix(each)]
    matching = [each for each in matrices if known_nodes is None or each.size == known_nodes.size]
    if not matrices or (may_be_edges and not matching and any(could_list_edges(c.table, known) for c in candidates)):
        return None
    selected = _select_candidate(matching or matrices, options)
    if may_be_edges and not selected.has_row_and_column_labels and could_list_edges(selected.table, known):
        raise ValueError(
            "The table could be either a matrix or an edge list. "
            + options.select_hint(
                f"Pass {format_argument('layout', 'matrix')} or {format_argument('layout', 'edges')}.",
                "Give it labels, or the header source, target.",
            )
        )
    return selected


def _check_first_row(table: Table, candidate: MatrixCandidate, options: ParseOptions, known: Set[str]) -> None:
    """Raises if n words above an n x n matrix may be a title, and not the column labels."""
    words = [] if candidate.label_column_count else candidate.column_labels or []
    if table.is_header_undecided and table.may_have_title and any(map(is_word, words)) and known.isdisjoint(words):
        raise ValueError(
            f"Cannot tell whether {table.locate(0)} ({' '.join(words[:8])!r}) is a title or the nodes' labels. "
            + options.select_hint(f"Pass {format_argument('header', True)} if it is labels. ", "")
            + "Start it with '# ' if it is a title."
        )


def _has_column_titles(candidate: MatrixCandidate) -> bool:
    """Returns whether n rows of numbers are under n titles such as "id" or "weight", which are not node labels."""
    titles = [] if candidate.label_column_count else [title.lower() for title in candidate.column_labels or ()]
    are_titles = titles and (titles[0] in ("id", "wave") or titles[-1] in ("weight", "value", "count"))
    return bool(are_titles and (candidate.numbers[0] > 1).any())


def _is_implausible_matrix(candidate: MatrixCandidate) -> bool:
    """Three edges between numbered nodes also have the shape of a valued 2 x 2 matrix under a row of labels."""
    labels = candidate.row_labels or candidate.column_labels
    is_one_sided = labels is not None and not candidate.has_row_and_column_labels and all(map(is_number, labels))
    return is_one_sided and bool((candidate.numbers[0] > 1).any())


def _is_numbered_edge_list(table: Table) -> bool:
    """Returns whether the columns are row numbers, two endpoints and a value, as R writes them."""
    return table.width == 4 and (table.header or [])[1:3] in (["V1", "V2"], ["X1", "X2"]) and table.has_row_numbers()


def _select_candidate(candidates: list[MatrixCandidate], options: ParseOptions) -> MatrixCandidate:
    """Numbers along the top and the left are either labels, or the first row and column of a symmetric matrix."""
    if len(candidates) == 1:
        return candidates[0]
    labelled, unlabelled = candidates
    corner = unlabelled.table.get_texts(0)[0]
    if is_number(corner):
        return unlabelled
    values = unlabelled.numbers[0]
    is_binary = np.isin(values, [0, 1]) | np.isnan(values)
    if not np.isnan(values.diagonal()).all() or (is_binary[1:, 1:].all() and not is_binary.all()):
        return labelled
    if corner:
        return unlabelled
    raise ValueError(
        "The first row and column could be either labels or values. "
        + options.select_hint(
            f"Pass {format_argument('header', True)} or {format_argument('header', False)}.",
            "Write id in the corner if they are labels, else 0.",
        )
    )


def _make_matrix_error(candidates: list[MatrixCandidate], options: ParseOptions) -> ValueError:
    """Returns the error for a table that is no matrix. It suggests an edge list only if the table can be one."""
    header = candidates[0].table.header or []
    is_labelled = sum(map(is_word, header)) > len(header) / 2 or header[:1] == [""]
    candidate = candidates[0] if is_labelled else candidates[-1]
    table, shape_error = candidate.table, candidate.find_shape_error()
    message = f"The table is not a matrix: {shape_error or candidate.find_cell_error()}."
    if not shape_error or table.width < 2:
        return ValueError(message)
    first, second = (set(table.get_texts(column)) for column in (0, 1))
    has_value_columns = is_incidence_table(table) or (any(map(is_word, first)) and not any(map(is_word, second)))
    if (
        has_value_columns
        and is_labelled
        and first.isdisjoint(header[1:])
        and table.is_key(0)
        and candidate.column_labels
    ):
        return make_two_mode_error(f"Its {len(first):,} rows and {table.width - 1:,} columns have different labels")
    message += " If its rows and columns are different nodes, it is a two-mode network. Those are not supported."
    if options.layout or has_value_columns:
        return ValueError(message)
    return ValueError(
        f"{message} If it is an edge list, name two of its columns source and target"
        + options.select_hint(f", or pass {format_argument('layout', 'edges')} to use the first two.", ".")
    )
