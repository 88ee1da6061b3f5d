"""Node tables: which column holds the labels, and the attributes in the others."""

import re
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ergmjax.io.cells import is_word, to_text
from ergmjax.io.labels import reject_error_values
from ergmjax.io.limits import check_size
from ergmjax.io.relation import check_labels, make_numeric_labels
from ergmjax.io.table import Table, convert_frame
from ergmjax.io.titles import is_node_title
from ergmjax.runtime.argument_format import format_argument
from ergmjax.runtime.validation import make_unknown_name_error


@dataclass(frozen=True)
class NodeLabelSet:
    """The number of nodes and their candidate labels, which the node table gives before the ties are parsed."""

    size: int
    labels: frozenset[str]


class NodeTable:
    """A table of node attributes. Its label column may be determined only once the ties' labels are known."""

    def __init__(self, nodes: Any, label_column: str | bool | None) -> None:
        self._table = table = _to_table(nodes)
        self._is_mapping = isinstance(nodes, Mapping)
        check_size(len(table.cells))
        self._header = table.header or [f"V{column + 1}" for column in range(table.width)]
        self._has_row_numbers = table.has_row_numbers()
        has_id_index = isinstance(nodes, pd.DataFrame) and nodes.index.name == "id"
        named_column = (
            0 if has_id_index and label_column is None else table.find_column([to_text(label_column or "id")])
        )
        if label_column and named_column is None:
            raise make_unknown_name_error("label_column", label_column, filter(None, self._header))
        self._is_label_column_certain = named_column is not None or (
            self._header[:1] == [""] and not self._has_row_numbers
        )
        self._candidates = [named_column] if named_column is not None else [0, 1] if self._has_row_numbers else [0]
        if label_column is False or not table.width:
            self._candidates = []

    @property
    def known_nodes(self) -> NodeLabelSet:
        size = len(self._table.cells)
        labels = [label for column in self._candidates for label in self._table.get_texts(column)]
        return NodeLabelSet(size, frozenset(labels or make_numeric_labels(size)))

    def build_attributes(self, tie_labels: Sequence[str] | None) -> pd.DataFrame:
        """Returns the attributes, indexed by label, given the labels that the ties use, if any."""
        table = self._table
        column = self._find_label_column(tie_labels)
        labels = make_numeric_labels(len(table.cells)) if column is None else list(table.get_texts(column))
        try:
            check_labels(labels, table.locate)
        except ValueError as error:
            raise ValueError(f"{error}{self.format_label_hint(tie_labels)}") from None
        # If nothing is joined on the first column, it may be an attribute, so it is also kept as one.
        dropped_column = column if self._is_label_column_certain or tie_labels is not None else None
        first_column = int(self._has_row_numbers or self._header[:1] == [""])
        columns = table.parse_attributes(
            [c for c in range(first_column, table.width) if c != dropped_column], self._header
        )
        reject_error_values(labels if table.is_text else ())
        for row, label in enumerate(labels):
            if table.is_text and re.match("[#%] ", label) and label not in (tie_labels or ()):
                raise ValueError(
                    f"{label!r} in {table.locate(row)} may be a comment or a node. Delete it or rename it."
                )
        return pd.DataFrame(columns, index=range(len(labels))).set_axis(pd.Index(labels, name="id"))

    def format_label_hint(self, tie_labels: Sequence[str] | None) -> str:
        """Returns a hint for the case that the labels were taken from the wrong column."""
        column = self._find_label_column(tie_labels)
        for other in self._find_covering_columns(tie_labels or ()):
            if other != column and (name := self._header[other]):
                return (
                    f" The column {name!r} has every label of the ties: pass {format_argument('label_column', name)}."
                )
        if self._is_label_column_certain or column is None:
            return ""
        return (
            f" The node table has no id column, so its labels were taken from {self._header[column]!r}. Pass "
            f"{format_argument('label_column')} with another name, or {format_argument('label_column', False)} if its "
            "rows are in "
            f"the order of the ties' nodes."
        )

    def has_labels(self, tie_labels: Sequence[str] | None) -> bool:
        return self._find_label_column(tie_labels) is not None

    def _find_covering_columns(self, labels: Sequence[str]) -> list[int]:
        """Returns the columns that hold all of these labels."""
        return [
            column
            for column in range(self._table.width)
            if labels and set(labels) <= set(self._table.get_texts(column))
        ]

    def _select_join_column(self, tie_labels: Sequence[str]) -> int:
        """Returns the label column of a table without an id column.

        It is the row numbers or the first column, or else the only column that unambiguously holds `tie_labels`.
        """
        get_texts, covering_columns = self._table.get_texts, self._find_covering_columns(tie_labels)
        overlap_counts = {
            column: len(set(tie_labels) & set(get_texts(column))) for column in reversed(self._candidates)
        }
        if (
            self._has_row_numbers
            and 0 in covering_columns
            and 2 * overlap_counts[1] > overlap_counts[0]
            and len(set(get_texts(1))) == len(get_texts(1))
        ):
            if is_node_title(self._header[1]) or all(get_texts(0) == get_texts(1)):
                return 1
            raise ValueError(
                f"Either the row numbers or the column {self._header[1]!r} could be the labels. Name one of them id."
            )
        unambiguous_columns = [
            column
            for column in covering_columns
            if is_node_title(self._header[column]) or any(map(is_word, tie_labels))
        ]
        if len(unambiguous_columns) == 1 and not any(overlap_counts.values()):
            return unambiguous_columns[0]
        # `max` returns the first maximum, so a data column takes precedence over the row numbers.
        return max(overlap_counts, key=overlap_counts.__getitem__)

    def _find_label_column(self, tie_labels: Sequence[str] | None) -> int | None:
        """Returns the index of the label column, or None if the rows are matched by position."""
        if not self._candidates:
            return None
        column = self._candidates[0]
        if self._is_label_column_certain:
            return column
        if tie_labels is not None:
            if self._is_mapping and self._table.cells.iloc[:, column].dtype.kind in "biuf":
                raise ValueError(
                    'The ties have labels, but the attributes have none. Add the labels under "id", or pass '
                    f"{format_argument('label_column', False)} if the values are in the order of the ties' nodes."
                )
            return self._select_join_column(tie_labels)
        if self._has_row_numbers and (not self._table.is_text or is_node_title(self._header[1])):
            column = 1
        labels = self._table.get_texts(column)
        are_distinct = len(set(labels) - {""}) == len(labels)
        is_measurement = self._table.cells.iloc[:, column].dtype.kind in "fb"
        return column if are_distinct and not is_measurement and not self._is_mapping else None


def _is_column(values: Any) -> bool:
    is_sequence = pd.api.types.is_list_like(values) and isinstance(values, Sized)
    return is_sequence and not isinstance(values, set | frozenset) and getattr(values, "ndim", 1) == 1


def _to_table(nodes: Any) -> Table:
    if isinstance(nodes, Table):
        return nodes
    if isinstance(nodes, Mapping):
        nodes = _convert_mapping(nodes)
    elif isinstance(nodes, pd.Series):
        nodes = nodes.to_frame()
    elif _is_column(nodes):
        nodes = pd.DataFrame({"id": list(nodes)})
    if not isinstance(nodes, pd.DataFrame):
        raise ValueError(
            "Expected a data frame, a mapping from attribute names to values, or a list of labels, "
            f"not a {type(nodes).__name__}. Use read_network for a file."
        )
    table = convert_frame(nodes)
    if table.header and table.width == nodes.shape[1] and not nodes.index.equals(pd.RangeIndex(len(nodes))):
        # Integers in the index may be labels, or row numbers that sorting has permuted.
        indexed = convert_frame(nodes.set_axis(nodes.index.map(str)))
        if indexed.has_row_numbers() and table.header[0] not in ("", "Unnamed: 0"):
            return indexed
    return table


def _convert_mapping(nodes: Mapping[Any, Any]) -> pd.DataFrame:
    for name, values in nodes.items():
        if not _is_column(values):
            raise ValueError(f"The attribute {name!r} needs one value for each node, not {values!r}.")
    is_keyed = [isinstance(values, Mapping) for values in nodes.values()]
    if any(is_keyed):
        if not all(is_keyed):
            raise ValueError("Give every attribute by label, or every attribute as a list, not some of each.")
        return pd.DataFrame(dict(nodes)).rename_axis("id")
    lengths = {name: len(values) for name, values in nodes.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"Every attribute needs one value for each node, but their lengths are {lengths}.")
    frame = pd.DataFrame(dict(nodes))
    # pandas pairs a list with a labelled Series by position.
    ids = list(frame.get("id", []))
    if frame.index.dtype.kind not in "iu" and set(ids) == set(frame.index) and ids != list(frame.index):
        raise ValueError("The labels under 'id' are in another order than the index of the Series beside them.")
    return frame
