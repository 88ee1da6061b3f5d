"""Tables that list pairs of nodes."""

import re
from collections.abc import Iterable, Set
from dataclasses import replace

import numpy as np
import pandas as pd

from ergmjax.io.cells import is_number, is_word, map_distinct, parse_numbers, to_text
from ergmjax.io.labels import check_label_spellings, restore_integer_labels, strip_float_suffix
from ergmjax.io.limits import check_size
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Pairs, Relation
from ergmjax.io.table import Table
from ergmjax.io.titles import (
    SELECTOR_TITLES,
    VALUE_TITLES,
    find_endpoint_titles,
    is_endpoint_title,
    is_group_title,
    is_selector_title,
)
from ergmjax.io.two_mode import check_endpoint_columns
from ergmjax.runtime.argument_format import format_argument
from ergmjax.runtime.validation import make_unknown_name_error

_ANSWERS = {"yes": "1", "y": "1", "no": "0", "n": "0", "t": "1", "f": "0", "x": "1", "+": "1", "-": "0"}
_IDENTIFIER_TITLES = {"", "id", "key", "unnamed: 0"}


def could_list_edges(table: Table, known: Set[str]) -> bool:
    """Returns whether a small table with the shape of a matrix is also a valid edge list."""
    if table.width not in (2, 3):
        return False
    pairs = list(zip(table.get_texts(0), table.get_texts(1), strict=True))
    labels = {label for pair in pairs for label in pair}
    are_valid = "" not in labels and (not known or labels <= known)
    return are_valid and len(set(pairs)) == len(pairs) and all(source != target for source, target in pairs)


def read_edge_list(table: Table, options: ParseOptions, known: Set[str]) -> Relation:
    """Returns the listed pairs. `known` holds the labels of the node table, and is empty if there is none."""
    reject_size_line(table)
    table.check_rectangular()
    if table.is_header_undecided:
        table = table.with_header() if _detect_header(table, options, known) else table.without_header()
    table.check_no_row_skipped()
    titles = find_endpoint_titles(table.header or [])
    has_row_numbers = table.width > 2 and table.has_row_numbers()
    if table.width < 2:
        raise ValueError("An edge list needs two columns, source and target, but this table has fewer.")
    endpoints = [table.find_column([title]) or 0 for title in titles] if titles else find_untitled_endpoints(table)
    # Labels come from all rows, so that every wave and relation has the same nodes.
    columns = restore_integer_labels([table.get_texts(column) for column in endpoints], known)
    codes, labels = pd.factorize(np.column_stack(columns).ravel())
    check_size(len(labels))
    # R writes NA for the missing target of an isolate. Among other words, NA can be a label.
    is_na_empty = not known and "NA" not in columns[0] and all(map(str.isdecimal, set(labels) - {"NA"}))
    if empty_labels := [label for label in labels if not label or (is_na_empty and label == "NA")]:
        index = int(np.argmax(codes == list(labels).index(empty_labels[0])))
        raise ValueError(
            f"The edge in {table.locate(index // 2)} has no {('source', 'target')[index % 2]}. "
            f"A node without ties belongs in the node table, {format_argument('nodes')}."
        )
    if not known:
        check_label_spellings(labels, checks_case=table.is_text)
    if options.bipartite is None:
        own_titles = [table.get_title(column) for column in endpoints if table.header]
        check_endpoint_columns(list(labels), codes[0::2], codes[1::2], own_titles)
    others = select_rows(table.drop_columns(endpoints + [0] * has_row_numbers), options)
    sources, targets = codes.reshape(-1, 2)[table.cells.index.get_indexer(others.cells.index)].T
    pairs = Pairs(
        sources,
        targets,
        read_values(others, options, defaults_to_first=not titles),
        others.locate,
        _describe_pooling(others),
    )
    directed = _get_declared_direction(others) if table.directed is None else table.directed
    all_labels = [*labels, *([] if known else _list_declared_isolates(set(labels), table.node_count))]
    return _sort_numeric_labels(Relation(pairs, all_labels, directed, ordered=False))


def select_rows(table: Table, options: ParseOptions, names: Iterable[str] = SELECTOR_TITLES) -> Table:
    """Returns the rows that the options in `names` select, without the columns that they select by."""
    for name in names:
        requested = getattr(options, name)
        column = _find_selector_column(table, name)
        if column is None and (requested is not None or (name == "relation" and options.covariate)):
            column = _find_selector_column(table, name, is_optional=True)
        if column is None:
            options.reject_selection(name)
            continue
        title, texts = table.get_title(column), map_distinct(strip_float_suffix, table.get_texts(column))
        values = sorted(set(texts))
        if name == "relation" and options.covariate in values:
            requested = options.covariate
        if requested is None and len(values) > 1 and is_selector_title(title, name):
            hint = options.format_hint(f"Select one with {format_argument(name)}. To pool them, rename that column.")
            raise ValueError(f"The column {title!r} has {len(values):,} {name}s: {', '.join(values[:10])}. {hint}")
        if requested is not None:
            if to_text(requested) not in values:
                raise make_unknown_name_error(name, requested, values[:50])
            table = replace(table, cells=table.cells[texts == to_text(requested)])
        table = table.drop_columns([column]) if requested is not None or len(values) < 2 else table
    return table


def _find_selector_column(table: Table, option: str, is_optional: bool = False) -> int | None:
    return next((c for c in range(table.width) if is_selector_title(table.get_title(c), option, is_optional)), None)


def _describe_pooling(others: Table) -> str:
    """Returns a hint for a duplicate edge, if some column may separate waves or relations."""
    for name in SELECTOR_TITLES:
        column = _find_selector_column(others, name, is_optional=True)
        if column is not None and len(set(others.get_texts(column))) > 1:
            return (
                f"The column {others.get_title(column)!r} may separate {name}s: select one with "
                f"{format_argument(name)}."
            )
    return ""


def read_values(others: Table, options: ParseOptions, defaults_to_first: bool = False) -> np.ndarray:
    """Returns the value of each edge, given the columns other than its endpoints."""
    column = _find_value_column(others, options, defaults_to_first)
    if column is None:
        threshold = 1 if options.threshold is None else options.threshold
        if threshold > 1 or (threshold < 1 and others.width and options.value_column is None):
            raise ValueError(
                f"{format_argument('threshold', threshold)} needs the edges' values, but no column of numbers was "
                "found. "
                f"Name theirs with {format_argument('value_column')}, or leave threshold out."
            )
        return np.ones(len(others.cells))
    cells = others.cells.iloc[:, column].to_numpy()
    values, is_invalid = _parse_values(cells)
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        # Where other cells are numbers, the column does hold values, and ignoring it would turn zeros into ties.
        hint = " Correct it, or write NA if it is missing."
        if np.isnan(values).all() and options.covariate is None:
            hint = (
                f" Pass {format_argument('value_column', False)} if every listed pair is a tie, whatever that column "
                "says."
            )
        raise ValueError(f"The value {cells[row]!r} in {others.locate(row)} is not a number.{hint}")
    return values


def find_untitled_endpoints(table: Table) -> list[int]:
    """Returns the first two columns, unless the header is like "wave, i, j" or "id, node1, node2"."""
    if table.width > 2 and table.has_row_numbers():
        return [column + 1 for column in find_untitled_endpoints(table.drop_columns([0]))]
    likely = [column for column, title in enumerate(table.header or []) if is_endpoint_title(title)]
    starts_with_id = table.get_title(0).lower() == "id"
    return [1, 2] if likely[starts_with_id:] == [1, 2] else [0, 1]


def _parse_values(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, is_invalid = parse_numbers(cells)
    if is_invalid.any():
        answers = parse_numbers(map_distinct(lambda cell: _ANSWERS.get(to_text(cell).lower(), cell), cells))
        return (values, is_invalid) if answers[1].any() else answers
    return values, is_invalid


def _find_value_column(others: Table, options: ParseOptions, defaults_to_first: bool) -> int | None:
    if options.value_column is False or not others.width:
        return None
    header = others.header or []
    if options.value_column is not None:
        if (column := others.find_column([str(options.value_column)])) is None:
            raise make_unknown_name_error("value_column", options.value_column, header)
        return column
    if (column := others.find_column([*filter(None, [options.covariate]), *VALUE_TITLES])) is not None:
        return column
    if defaults_to_first and others.get_title(0).lower() not in _IDENTIFIER_TITLES - {""}:
        return 0
    numeric = {}
    for column, title in enumerate(header):
        if title.lower() not in _IDENTIFIER_TITLES:
            values, is_invalid = _parse_values(others.cells.iloc[:, column].to_numpy())
            # A column of numbers with a few invalid cells is still one.
            if max(is_invalid.sum(), 1) <= np.isfinite(values).sum():
                numeric[column] = values
    if options.covariate is None and options.threshold is None:
        for column, values in numeric.items():
            if (values <= 0).any() or (np.isnan(values).any() and np.nanmax(values) == 1):
                raise ValueError(
                    f"The column {header[column]!r} may say that some listed pairs are not ties. Pass "
                    f"{format_argument('value_column', header[column])} if it does, or "
                    f"{format_argument('value_column', False)} if "
                    f"every listed pair is a tie."
                )
        return None
    if len(numeric) > 1:
        raise ValueError(
            f"Any of the columns {', '.join(header[column] for column in numeric)} could hold the values. "
            + options.select_hint(
                f"Choose one with {format_argument('value_column')}.",
                f"Name one of them {options.covariate!r} or 'value'.",
            )
        )
    return next(iter(numeric), None)


def reject_size_line(table: Table) -> None:
    """Raises if the first row counts the nodes and edges, as in a Matrix Market file without its banner."""
    *node_counts, edge_count = first_row = list(filter(None, table.get_first_row())) or [""]
    if (
        not table.is_header_undecided
        or len(set(node_counts)) != 1
        or edge_count != str(len(table.cells) - 1)
        or len(table.cells) < 4
    ):
        return
    labels = {*table.get_texts(0), *table.get_texts(1)[1:]}
    if all(map(str.isdecimal, labels)) and max(map(int, labels)) == int(node_counts[0]):
        raise ValueError(
            f"The first row ({' '.join(first_row)}) seems to count the nodes and edges. If so, delete it and list "
            f"every node in the node table, {format_argument('nodes')}. If it is an edge, give the table a header row."
        )


def _detect_header(table: Table, options: ParseOptions, known: Set[str]) -> bool:
    first = table.get_first_row()
    if table.width < 2 or find_endpoint_titles(first):
        return True
    if table.width > 2 and table.with_header().has_row_numbers() and (first[1:3] == ["0", "1"] or is_word(first[1])):
        return True
    if first[0].lower() in ("id", "wave") and table.width > 2 and all(map(is_endpoint_title, first[1:3])):
        return True
    if "" in first[:2]:
        return False
    endpoints = set(first[:2])
    below = set(table.get_texts(0)[1:]) | set(table.get_texts(1)[1:])
    if endpoints & below.union(known):
        return False
    stem = first[0][:-1]
    if first[:2] == [f"{stem}1", f"{stem}2"] and stem.isalpha() and len(stem) > 3:
        if below and not any(label.startswith(stem) for label in below):
            return True
    elif first == ["0", "1", "2"][: table.width] and below and all(map(is_word, below)):
        return True  # These are pandas' default column titles.
    if all(map(is_number, endpoints)):
        if not known or {strip_float_suffix(label) for label in endpoints} <= known:
            return False
    elif below and all(map(is_number, below)) and all(map(is_word, endpoints)):
        return True
    elif table.width > 2 and len(table.cells) > 1 and not is_word(table.get_texts(2)[1]):
        return is_word(first[2])
    elif (all(map(is_endpoint_title, endpoints)) and not any(map(is_endpoint_title, below))) or sum(
        map(is_group_title, endpoints)
    ) == 1:
        return True
    raise table.make_header_error("an edge", options)


def _get_declared_direction(others: Table) -> bool | None:
    """Returns the direction that Gephi's edge lists state in the column Type."""
    column = others.find_column(["type"])
    kinds = set() if column is None else {kind.lower() for kind in set(others.get_texts(column))}
    if kinds == {"directed", "undirected"}:
        raise ValueError(
            "The column 'Type' mixes directed and undirected edges. List each undirected one both ways, as directed."
        )
    return kinds == {"directed"} if kinds in ({"directed"}, {"undirected"}) else None


def _list_declared_isolates(labels: set[str], node_count: int | None) -> list[str]:
    """Returns the labels of the nodes that a file's comments count, but that no edge names."""
    if node_count is None or len(labels) >= node_count:
        return []
    first = int("0" not in labels)
    expected = set(map(str, range(first, first + node_count)))
    if not labels <= expected:
        raise ValueError(
            f"Its comments declare {node_count:,} nodes, but its edges name {len(labels):,}. List all of them in "
            f"the node table, {format_argument('nodes')}."
        )
    return list(expected - labels)


def _sort_numeric_labels(relation: Relation) -> Relation:
    labels, pairs = relation.labels or [], relation.data
    if not all(re.fullmatch(r"\d{1,99}", label) for label in labels):
        return relation
    assert isinstance(pairs, Pairs)
    order = sorted(range(len(labels)), key=lambda index: int(labels[index]))
    rank = np.argsort(order)
    pairs = replace(pairs, sources=rank[pairs.sources], targets=rank[pairs.targets])
    return replace(relation, data=pairs, labels=[labels[index] for index in order])
