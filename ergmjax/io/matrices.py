"""Arrays, and tables that are shaped like a matrix."""

import re
from dataclasses import dataclass
from functools import cached_property
from os.path import commonprefix
from typing import Any

import numpy as np
import scipy.sparse

from ergmjax.io.cells import find_first_cell, parse_numbers, to_text
from ergmjax.io.limits import check_size
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Relation, make_numeric_labels
from ergmjax.io.table import Table
from ergmjax.runtime.argument_format import format_argument

_DIAGONAL_MARKERS = {"-", "--", "–", "—", "x", "X"}


def read_array(data: Any) -> Relation:
    """Returns the relation in a square array, sparse matrix or nested list. Masked entries are missing."""
    if not hasattr(data, "shape"):
        if not isinstance(data, list | tuple) and not hasattr(data, "__array__"):
            raise ValueError(
                f"Expected a matrix, a data frame or a networkx graph, not a {type(data).__name__}. "
                "Use read_network for a file."
            )
        data = np.array(data, dtype=object)
    shape = tuple(data.shape)
    if len(shape) != 2 or shape[0] != shape[1]:
        hint = " Select one graph of the batch." if len(shape) > 2 else ""
        if len(shape) == 2:
            hint = " If its rows and columns are different nodes, it is a two-mode network. Those are not supported."
            if shape[1] in (2, 3) and not scipy.sparse.issparse(data) and not np.isin(data, [0, 1]).all():
                hint += f" Pass {format_argument('layout', 'edges')} if its rows are edges."
        raise ValueError(f"A matrix must be square, but this one has the shape {shape}.{hint}")
    check_size(shape[0])
    cells = data.toarray() if scipy.sparse.issparse(data) else np.asarray(data)
    values, is_invalid = parse_numbers(cells)
    if isinstance(data, np.ma.MaskedArray):
        values[np.ma.getmaskarray(data)] = np.nan
    if is_invalid.any():
        row, column = find_first_cell(is_invalid)
        raise ValueError(f"Row {row + 1}, column {column + 1} holds {to_text(cells[row, column])!r}, not a number.")
    return Relation(values)


def _make_r_name(label: str) -> str:
    """Returns a column label as R's make.names changes it: X101 for 101, and Ann.Lee for Ann Lee."""
    return "X" * (not re.match(r"[^\W\d_]|\.(?!\d)", label)) + re.sub(r"\W", ".", label) + "." * (label == "NA")


@dataclass(frozen=True)
class MatrixCandidate:
    """One interpretation of a table as a matrix. Any header labels the columns, and an extra column the rows."""

    table: Table

    @property
    def size(self) -> int:
        return len(self.table.cells)

    @property
    def label_column_count(self) -> int:
        return self.table.width - self.size

    @cached_property
    def row_labels(self) -> list[str] | None:
        if not self.label_column_count:
            return None
        labels = list(self.table.get_texts(0))
        return None if self._has_default_header and labels == make_numeric_labels(self.size) else labels

    @cached_property
    def column_labels(self) -> list[str] | None:
        if self.table.header is None or self._has_default_header:
            return None
        rows = set(self.row_labels or ())
        label_by_alias = {_make_r_name(label): label for label in rows} | {label.lower(): label for label in rows}
        header = self.table.header[self.label_column_count :]
        if len(header) > 1 and rows.isdisjoint(header):
            # A survey export wraps each label in the same question, as in "friend_1" or "Whom do you like? [Ann]".
            start, end = (len(commonprefix([label[::step] for label in header])) for step in (1, -1))  # noqa: RUF071
            stripped = [label[start : len(label) - end] for label in header]
            header = stripped if set(stripped) == rows and self._has_roster_cells else header
        return [
            label if label in rows else label_by_alias.get(label, label_by_alias.get(label.lower(), label))
            for label in header
        ]

    @property
    def has_row_and_column_labels(self) -> bool:
        return bool(self.label_column_count) and self.table.header is not None

    @property
    def _has_roster_cells(self) -> bool:
        """Whether no cell names a nominee, as the cells under the titles friend_1 and friend_2 otherwise could."""
        cells = set(map(to_text, self.table.cells.iloc[:, self.label_column_count :].to_numpy().ravel()))
        return cells <= {"0", "1", "0.0", "1.0", "", "NA", *_DIAGONAL_MARKERS}

    @cached_property
    def _has_default_header(self) -> bool:
        """Whether the header is R's default for an unlabelled matrix: V1, V2, ... or X1, X2, ..."""
        header = (self.table.header or [])[self.label_column_count :]
        has_default_names = any(
            header == [letter + number for number in make_numeric_labels(self.size)] for letter in "VX"
        )
        return has_default_names and not (self.label_column_count and set(self.table.get_texts(0)) == set(header))

    @cached_property
    def _cells(self) -> np.ndarray:
        cells = self.table.cells.iloc[:, self.label_column_count :].to_numpy()
        if self.row_labels and self.column_labels:
            column_indices = {label: column for column, label in enumerate(self.column_labels)}
            return cells[:, [column_indices[label] for label in self.row_labels]]
        return cells

    @cached_property
    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """The cells as floats, and a mask of those that are not numbers."""
        values, is_invalid = parse_numbers(self._cells)
        diagonal = np.diag_indices(self.size)
        is_invalid[diagonal] &= [to_text(cell) not in _DIAGONAL_MARKERS for cell in self._cells[diagonal]]
        return values, is_invalid

    def find_shape_error(self) -> str | None:
        """Returns the reason why the shape or the labels rule out a square matrix, or None."""
        if self.label_column_count not in (0, 1) or not self.size:
            return f"it has {self.size:,} rows and {self.table.width:,} columns, so it is not square"
        for kind, labels in (("row", self.row_labels), ("column", self.column_labels)):
            if labels and "" in labels:
                return f"{kind} {labels.index('') + 1} has no label"
            if labels and len(set(labels)) < len(labels):
                repeated = next(label for label in labels if labels.count(label) > 1)
                return f"either it is not square, or the {kind} label {repeated!r} appears twice"
        if self._has_default_header and set(self.row_labels or ()) == set(make_numeric_labels(self.size)):
            return "its rows are numbered out of order, and its columns have only R's default names"
        if self.row_labels and self.column_labels and set(self.row_labels) != set(self.column_labels):
            row, column = (
                min(set(labels) - set(other_labels))
                for labels, other_labels in (
                    (self.row_labels, self.column_labels),
                    (self.column_labels, self.row_labels),
                )
            )
            return f"it has a row {row!r} but no such column, and a column {column!r} but no such row"
        return None

    def find_cell_error(self) -> str | None:
        """Returns a description of the first non-numeric cell, or None."""
        if not self.numbers[1].any():
            return None
        row, column = find_first_cell(self.numbers[1])
        labels = self.row_labels or self.column_labels
        name = repr(labels[column]) if labels else column + 1
        cell = self._cells[row, column]
        hint = " (if it marks a tie, replace it with 1)" * (to_text(cell).lower() == "x")
        return f"{self.table.locate(row)}, column {name} holds {cell!r}, which is not a number{hint}"

    def build_relation(self, options: ParseOptions) -> Relation:
        """Returns the matrix as a relation. If only one triangle is filled and it is undirected, that is mirrored."""
        if error_text := self.find_cell_error():
            raise ValueError(f"In the matrix, {error_text}.")
        values = self.numbers[0]
        if self.table.is_text and np.isnan(values).any():
            is_blank = self._cells == ""
            lower_triangle = np.tri(self.size, k=-1, dtype=bool)
            # If the other triangle has empty cells and no zeros, an empty cell may still mean no tie.
            is_half_filled = any(
                is_blank[triangle].all() and (not is_blank[triangle.T].any() or (values[triangle.T] == 0).any())
                for triangle in (lower_triangle, lower_triangle.T)
            )
            if is_half_filled and not (
                options.directed or self.table.directed or options.covariate or self.table.blanks
            ):
                values = np.where(is_blank, values.T, values)
            elif self.table.blanks == "zero":
                values = np.where(is_blank, 0.0, values)
            elif not self.table.blanks and options.covariate is None and is_blank.sum() > self.size and values.all():
                raise ValueError(
                    "The matrix has empty cells and no zeros, so an empty cell may mean no tie or a missing one. "
                    f"Pass {format_argument('blanks', 'zero')} or {format_argument('blanks', 'missing')}."
                )
        return Relation(values, self.row_labels or self.column_labels, self.table.directed)
