"""Conversion of a relation to a matrix in the order of the nodes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ergmjax.io.labels import find_other_spelling, suggest_label
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Pairs, Relation
from ergmjax.runtime.argument_format import format_argument


def describe_pair(labels: Sequence[str], source: int, target: int) -> str:
    return f"({labels[source]!r}, {labels[target]!r})"


def compare_unequal(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Returns the elementwise inequality of two arrays, treating NaN as equal to NaN."""
    return (left != right) & ~(np.isnan(left) & np.isnan(right))


def check_known_labels(relation: Relation, labels: Sequence[str], hint: str = "") -> None:
    """Raises ValueError, ending in `hint`, if `relation` names a node that is not in `labels`."""
    relation_labels = relation.labels or []
    unknown = np.flatnonzero(pd.Index(labels).get_indexer(relation_labels) < 0)
    if not len(unknown):
        return
    first_unknown, location = unknown[0], ""
    if isinstance(pairs := relation.data, Pairs) and pairs.locate:
        rows = np.flatnonzero((pairs.sources == first_unknown) | (pairs.targets == first_unknown))
        location = f" in {pairs.locate(int(rows[0]))}" if len(rows) else ""
    count = f" ({len(unknown):,} labels are unknown in all)" if len(unknown) > 1 else ""
    label = relation_labels[first_unknown]
    # Listing a second spelling in the node table would split one node in two.
    alternative = (
        ""
        if find_other_spelling(label, labels)
        else f", or list the node in the node table, {format_argument('nodes')}"
    )
    raise ValueError(
        f"Unknown node {label!r}{location}{count}.{suggest_label(label, labels)} Correct the label{alternative}.{hint}"
    )


def build_matrix(relation: Relation, labels: Sequence[str], options: ParseOptions, undirected: bool) -> np.ndarray:
    """Returns `relation` as a new (n, n) array in the order of `labels`.

    If `undirected`, each listed pair sets both of its directions.
    """
    if isinstance(relation.data, Pairs):
        check_known_labels(relation, labels)
        node_indices = pd.Index(labels).get_indexer(relation.labels)
        matrix = _fill_matrix(relation.data, node_indices, labels, options, undirected, relation.directed is False)
        if relation.respondents is not None:
            matrix[[label not in relation.respondents for label in labels]] = np.nan
        return matrix
    if relation.labels is None:
        if relation.size != len(labels):
            raise ValueError(f"The matrix has {relation.size:,} rows, but there are {len(labels):,} nodes.")
        return relation.data.copy()
    rows = pd.Index(relation.labels).get_indexer(labels)
    if (rows < 0).any():
        absent = labels[int(np.argmin(rows))]
        raise ValueError(
            f"The matrix has no row for the node {absent!r}.{suggest_label(absent, relation.labels)} "
            "Correct the label, add a row and a column, or remove the node from the node table."
        )
    return relation.data[np.ix_(rows, rows)]


def _fill_matrix(
    pairs: Pairs,
    node_indices: np.ndarray,
    labels: Sequence[str],
    options: ParseOptions,
    undirected: bool,
    is_declared_undirected: bool,
) -> np.ndarray:
    """Returns the matrix of `pairs`, or raises ValueError for a duplicate pair that `options` does not allow."""
    n = len(labels)
    sources, targets = node_indices[pairs.sources], node_indices[pairs.targets]
    keys = sources * n + targets
    # A covariate may list both directions of a pair.
    if undirected and options.covariate is None:
        keys = np.minimum(keys, targets * n + sources)
    rows = np.arange(len(keys))
    first_row_by_key = np.full(n * n, len(keys))
    np.minimum.at(first_row_by_key, keys, rows)
    first_rows = first_row_by_key[keys]
    outcomes = np.where(np.isin(pairs.values, options.missing_numbers), np.nan, pairs.values)
    if options.threshold is not None:
        outcomes = np.where(np.isnan(outcomes), np.nan, outcomes >= options.threshold)
    conflicts = compare_unequal(outcomes, outcomes[first_rows])
    is_invalid = (conflicts if options.duplicates else first_rows != rows) & (sources != targets)
    if is_invalid.any():
        row = int(np.argmax(is_invalid))
        location = f" ({pairs.locate(first_rows[row])} and {pairs.locate(row)})" if pairs.locate else ""
        hint = options.select_hint(f"Pass {format_argument('duplicates', 'merge')} to count it once.", "Keep one.")
        if conflicts[row]:
            hint = f"Its values differ ({pairs.values[first_rows[row]]:g} and {pairs.values[row]:g}), so keep one."
            if options.covariate is None and min(pairs.values[[row, first_rows[row]]]) > 0:
                hint += (
                    f" Or pass a {format_argument('threshold')} that both reach, with "
                    f"{format_argument('duplicates', 'merge')}."
                )
        if sources[row] != sources[first_rows[row]] and not is_declared_undirected:
            hint = (
                f"It is listed both ways, but the network is undirected. Pass {format_argument('directed', True)}, or "
                f"{format_argument('symmetrize', 'mutual')} to keep the pairs listed both ways, or "
                f"{format_argument('symmetrize', 'either')} to keep all."
            )
        if pairs.duplicate_hint:
            hint = f"{pairs.duplicate_hint} If not, pool them with {format_argument('duplicates')}merge."
        pair = describe_pair(labels, sources[row], targets[row])
        raise ValueError(f"Duplicate edge: the pair {pair} appears twice{location}. {hint}")
    matrix = np.zeros((n, n))
    if undirected:
        matrix[targets, sources] = pairs.values
    matrix[sources, targets] = pairs.values
    return matrix
