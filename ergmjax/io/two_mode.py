"""Detection of two-mode input, which must not be read as one-mode."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ergmjax.io.cells import is_number, is_word
from ergmjax.io.table import Table
from ergmjax.io.titles import find_endpoint_titles, is_endpoint_title, is_group_title, is_node_title, strip_rank
from ergmjax.runtime.argument_format import format_argument

# The node attributes by which networkx, igraph and statnet mark the modes.
_MODE_ATTRIBUTES = {"bipartite", "is_actor", "type", "mode", "kind", "node_type"}
_BINARY_CELLS = {"0", "1", "0.0", "1.0", "", "na", "true", "false", "x", "yes", "no", "y", "n"}


def make_two_mode_error(evidence: str, is_certain: bool = True) -> ValueError:
    """Returns the error for two-mode input. The override is offered only if `evidence` can also fit one mode."""
    message = f"{evidence}, so it {'is' if is_certain else 'seems to be'} a two-mode network. Those are not supported."
    override = f" Only if any two of its nodes could be tied, pass {format_argument('bipartite', False)}."
    return ValueError(message + override * (not is_certain))


def is_incidence_table(table: Table) -> bool:
    """Returns whether every column after the first is binary, as in a table of people by the groups they belong to."""
    first_row = table.header or list(table.get_first_row())
    if (
        table.width < 2
        or len(table.cells) < 2 + (table.is_header_undecided and is_word(first_row[-1]))
        or find_endpoint_titles(first_row)
    ):
        return False
    start = int(table.is_header_undecided)
    for column in reversed(range(1, table.width)):
        if not (values := {text.lower() for text in set(table.get_texts(column)[start:])}) <= _BINARY_CELLS:
            return False
        if column == table.width - 1:
            last_values = values
    if any(map(is_word, set(table.get_texts(0)[start:]))):
        return True
    # Three numeric columns can also be an edge list whose targets are 0 and 1, but then each value is 1.
    return table.width > 3 or (table.width == 3 and (is_word(first_row[1]) or last_values != {"1"}))


def check_endpoint_columns(labels: Sequence[str], sources: np.ndarray, targets: np.ndarray, titles: list[str]) -> None:
    """Raises if an edge list's two columns hold different kinds of nodes.

    `sources` and `targets` are indices into `labels`. `titles` are those of the two columns, or empty.
    """
    source_labels, target_labels = ({labels[index] for index in np.unique(ends)} for ends in (sources, targets))
    numeric = [{is_number(label) for label in own} for own in (source_labels, target_labels)]
    is_disjoint = source_labels.isdisjoint(target_labels)
    # Each mode may be numbered from 1, so common numbers are no evidence of common nodes.
    stems = {strip_rank(title.lower()) for title in titles}
    if len(stems) == 2 and sum(map(is_group_title, stems)) == 1 and (is_disjoint or numeric == [{True}, {True}]):
        is_certain = any(is_node_title(stem) and not is_group_title(stem) for stem in stems)
        raise make_two_mode_error(f"Its edges join the columns {titles[0]!r} and {titles[1]!r}", is_certain)
    if not is_disjoint or min(len(source_labels), len(target_labels)) < 2 or len(sources) < 3:
        return
    titles_differ = len(stems) == 2 and not find_endpoint_titles(titles) and not all(map(is_endpoint_title, titles))
    # A small forest can have disjoint columns by chance. A graph with a cycle, or with several large stars, hardly can.
    edge_count = len(set(zip(sources, targets, strict=True)))
    has_cycle = edge_count >= max(len(labels), 5)
    has_stars = edge_count >= max(10, 2 * min(len(source_labels), len(target_labels)))
    if titles_differ or has_cycle or has_stars or numeric[0].isdisjoint(numeric[1]):
        raise make_two_mode_error("No node is in both of its endpoint columns", is_certain=False)


def check_mode_attributes(adjacency: np.ndarray, attributes: pd.DataFrame) -> None:
    """Raises if a node attribute with a conventional name splits the nodes in two, with no tie inside either part."""
    for name in attributes:
        if name.lower() in _MODE_ATTRIBUTES and attributes[name].nunique(dropna=False) == 2:
            modes = pd.factorize(attributes[name], use_na_sentinel=False)[0]
            sources, targets = np.nonzero(adjacency == 1)
            if len(sources) and (modes[sources] != modes[targets]).all():
                evidence = f"Every tie joins nodes that differ in the attribute {name!r}"
                raise make_two_mode_error(evidence, is_certain=name.lower() in ("bipartite", "is_actor"))
