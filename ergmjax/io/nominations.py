"""Tables with one row for each node, which lists its alters: nomination sheets and adjacency lists."""

import re
from collections.abc import Set
from dataclasses import replace

import numpy as np
import pandas as pd

from ergmjax.io.cells import is_number, to_text
from ergmjax.io.edge_lists import select_rows
from ergmjax.io.labels import (
    check_label_spellings,
    find_other_spelling,
    reject_error_values,
    restore_integer_labels,
    split_labels,
    suggest_label,
)
from ergmjax.io.limits import check_size
from ergmjax.io.nominee_columns import NomineeColumns
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Pairs, Relation, check_labels
from ergmjax.io.titles import find_endpoint_titles, is_selector_title
from ergmjax.io.two_mode import check_endpoint_columns
from ergmjax.runtime.argument_format import format_argument


def read_nominations(columns: NomineeColumns, options: ParseOptions, known: Set[str]) -> Relation:
    """Returns the ties from each row's respondent to its nominees, with the other columns as node attributes."""
    # The rows of the selected wave, with all columns, so that the indices in `columns` stay valid.
    rows = select_rows(columns.table, options, ["wave"]).cells.index
    table = replace(columns.table, cells=columns.table.cells.loc[rows])
    table.check_no_row_skipped()
    if options.threshold is not None or options.value_column:
        raise ValueError("Nominations have no values, so threshold and value_column do not apply.")
    respondents = list(restore_integer_labels([table.get_texts(columns.respondent)], known, is_forced=not known)[0])
    check_labels(respondents, table.locate)
    labels = {*respondents, *known}
    no_nominee_codes = set(map(to_text, np.atleast_1d(options.missing))) - labels
    index_by_label = {label: index for index, label in enumerate(respondents)}
    sources, targets = [], []
    for row, cells in enumerate(zip(*map(table.get_texts, columns.nominees), strict=True)):
        for name in (name for cell in filter(None, cells) for name in split_labels(cell, labels)):
            if name in no_nominee_codes:
                continue
            sources.append(row)
            targets.append(index_by_label.setdefault(name, len(index_by_label)))
        check_size(len(index_by_label))
    is_survey = table.header is not None and not _has_generic_endpoints(table.header)
    if table.header and len(respondents) - 1 not in {*sources, *targets} and not known:
        # A short last line without ties is as likely a note as an isolate.
        table.check_rectangular()
    all_labels = list(index_by_label)
    pairs = Pairs(
        np.array(sources, int), np.array(targets, int), np.ones(len(sources)), lambda k: table.locate(sources[k])
    )
    if not known:
        check_label_spellings(all_labels)
    if options.bipartite is None:
        titles = [table.get_title(column) for column in (columns.respondent, *columns.nominees[:1])]
        check_endpoint_columns(all_labels, pairs.sources, pairs.targets, titles if table.header else [])
    unlisted = [label for label in all_labels if label not in labels]
    reject_error_values(unlisted)
    if not is_survey:
        # In an adjacency list, a node without outgoing ties needs no row. A code such as 0 or -1 is not such a node.
        is_numeric = all(map(is_number, respondents))
        unlisted = [label for label in unlisted if is_number(label) != is_numeric or label[0] in "0-"]
    if unlisted and not table.blanks:
        location = table.locate(sources[targets.index(index_by_label[unlisted[0]])])
        raise _make_unlisted_error(unlisted, location, sorted(labels), options)
    directed = True if is_survey else table.directed
    # An undirected adjacency list names each edge at both of its endpoints.
    if not directed and not options.directed and (folded := pairs.fold_symmetric()):
        pairs, directed = folded, False
    excluded = {columns.respondent, *columns.nominees, *columns.unselected}
    excluded |= {c for c in range(table.width) if is_selector_title(table.get_title(c), "wave")}
    attribute_columns = [c for c in range(table.width) if c not in excluded and (c or table.get_title(c))]
    attributes = pd.DataFrame(table.parse_attributes(attribute_columns), index=range(len(respondents)))
    return Relation(
        pairs,
        all_labels,
        directed,
        ordered=len(all_labels) == len(respondents),
        attributes=attributes.reindex(range(len(all_labels))),
        is_binary=True,
        respondents=frozenset(respondents) if is_survey and table.blanks != "zero" else None,
    )


def _has_generic_endpoints(header: list[str]) -> bool:
    """Returns whether the titles are like source and target, which do not say whether ties are directed."""
    titles = find_endpoint_titles(header)
    return titles is not None and not titles[0].startswith("ego")


def _make_unlisted_error(names: list[str], location: str, labels: list[str], options: ParseOptions) -> ValueError:
    name = names[0]
    if other := find_other_spelling(name, labels):
        return ValueError(f"The nominee {name!r} in {location} is another spelling of {other!r}. Spell it in one way.")
    others = f" Nor have {len(names) - 1:,} more: {', '.join(map(repr, names[1:10]))}." * (len(names) > 1)
    hint = (
        f"Correct any misspelling, and pass any code for no nominee as {format_argument('missing')}. If all such "
        "nominees are "
        f"nodes that did not respond, pass {format_argument('blanks', 'missing')} or list them in the node table."
    )
    if re.fullmatch(r"0|-\d+|99+", name):
        hint = f"Pass {format_argument('missing')}{name} if it is a code for no nominee, or list it in the node table."
    return ValueError(
        f"The nominee {name!r} in {location} has no row of its own.{suggest_label(name, labels)}{others} "
        + options.format_hint(hint)
    )
