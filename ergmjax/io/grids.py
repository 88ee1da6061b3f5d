"""Extraction of the table from a file's cells, among titles, empty rows and notes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ergmjax.io.cells import is_number, is_word
from ergmjax.io.table import Table
from ergmjax.io.titles import find_endpoint_titles, is_node_title
from ergmjax.runtime.argument_format import format_argument

HEAD_ROW_COUNT = 50
_TOTAL_PATTERN = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Grid:
    """The cells of a text file or a sheet, before the table among them is located."""

    # Strings, which are "" where a cell is empty.
    cells: np.ndarray
    row_unit: str
    # In a text file, the number of cells in each line.
    lengths: np.ndarray | None = None
    # Whether its rows start with a quotation mark.
    is_quoted: bool = False
    # Whether spaces separate its cells, and nothing is quoted.
    is_spaced: bool = False
    # The cells of a comment directly above the table, if it has the shape of a row.
    last_comment: list[str] = field(default_factory=list)
    # True if arrows separate its sources from its targets.
    directed: bool | None = None


def find_table(grid: Grid, has_titles: bool = True) -> Table:
    """Returns the table in `grid`, with its header undecided. Without `has_titles`, every row is data."""
    is_filled = grid.cells != ""
    rows = np.flatnonzero(is_filled.any(axis=1))
    if not len(rows):
        raise ValueError("The file is empty.")
    titles, rows = np.split(rows, [_count_titles(grid, rows[:HEAD_ROW_COUNT]) if has_titles else 0])
    rows, columns = _restore_empty_rows(grid, rows, np.flatnonzero(is_filled[rows].any(axis=0)))
    cells, ragged_error = grid.cells[np.ix_(rows, columns)], None
    if has_titles:
        _reject_footer(cells, rows, grid.row_unit)
    if grid.lengths is not None:
        lengths = np.minimum(grid.lengths[rows], columns[-1] + 1)
        is_header_short = has_titles and len(rows) > 1 and (lengths[1:] == lengths[0] + 1).all()
        has_row_numbers = all(map(str.isdecimal, cells[1:, 0])) and all(map(is_word, cells[:2, 1:-1].ravel()))
        if is_header_short and (grid.is_quoted or has_row_numbers or set(cells[0, :-1]) == set(cells[1:, 0])):
            # R's write.table puts nothing above the row names.
            cells[0] = np.roll(cells[0], 1)
        else:
            ragged_error = _describe_ragged_row(cells, lengths, rows)
    skipped_row = None
    if rows[0] - 1 in titles:
        words = " ".join(grid.cells[rows[0] - 1]).split()
        has_delimiter = grid.lengths is None or grid.lengths[rows[0] - 1] > 1
        # The first row of an adjacency list can be as short as a title.
        if (len(words) == 1 and has_delimiter) or (ragged_error and (len(words) == 1 or not grid.is_spaced)):
            skipped_row = f"{grid.row_unit} {rows[0]} ({' '.join(words)!r})"
    elif grid.last_comment and grid.last_comment[1] in cells[:, :2] and not find_endpoint_titles(grid.last_comment):
        skipped_row = f"{grid.row_unit} {rows[0]}, which starts like a comment,"
    if len(rows) > 2 and cells[2, 0].startswith('{"ImportId"'):
        # Qualtrics writes each question's text and identifier under the header.
        cells, rows = np.delete(cells, [1, 2], axis=0), np.delete(rows, [1, 2])
    if _is_named_header(cells[0]):
        # Concatenated files repeat their header.
        is_kept = np.append(True, (cells[1:] != cells[0]).any(axis=1))
        cells, rows = cells[is_kept], rows[is_kept]
    frame = pd.DataFrame(cells, rows + 1, dtype=object, copy=False)
    return Table(
        frame, None, grid.row_unit, True, True, grid.is_spaced, skipped_row, ragged_error, directed=grid.directed
    )


def assign_node_header(table: Table, names: Sequence[str] | None, label_column: str | bool | None) -> Table:
    """Returns a node table under its own header, or under `names` for a file without one."""
    table.check_rectangular()
    if names is not None:
        if isinstance(names, str) or not pd.api.types.is_list_like(names) or len(names) != table.width:
            raise ValueError(f"node_columns must list a name for each of its {table.width} columns, not {names!r}.")
        table.check_no_row_skipped()
        table = replace(table.without_header(), header=[str(name) for name in names])
    else:
        location, table = table.locate(0), table.with_header()
        if table.find_column([str(label_column or "id")]) is None and _has_data_like_header(table):
            raise ValueError(
                f"The node table seems to have no header: {location} looks like a node. Name its columns, as in "
                f"{format_argument('node_columns', ['id', 'age'])}. If that is the header, pass "
                f"{format_argument('label_column')} "
                f"with the labels' column."
            )
    _reject_second_header(table)
    return table


def _is_named_header(row: Sequence[str] | np.ndarray) -> bool:
    return find_endpoint_titles(list(row)) is not None or row[0].lower() == "id"


def _restore_empty_rows(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `rows` and `columns`, plus the empty ones that belong to an unlabelled square matrix.

    In such a matrix, an empty row or column is a node whose ties are all missing.
    """
    width = grid.cells.shape[1]
    if grid.lengths is None or width < 4 or len(rows) == len(columns) == width:
        return rows, columns
    full_rows = np.flatnonzero(grid.lengths == width)
    is_square = len(full_rows) == width and np.isin(rows, full_rows).all()
    if not is_square or any(map(is_word, grid.cells[rows[0]])) or any(map(is_word, grid.cells[rows, columns[0]])):
        return rows, columns
    if len(rows) == len(columns):
        raise ValueError(
            f"Line {np.setdiff1d(full_rows, rows)[0] + 1} and a column are empty. If they stand for a node whose "
            "ties are missing, write NA in them; if not, delete them."
        )
    return (full_rows, np.arange(width)) if width in (len(rows), len(columns)) else (rows, columns)


def _count_titles(grid: Grid, rows: np.ndarray) -> int:
    """Returns how many of the non-empty `rows` are titles above the table."""
    head = grid.cells[rows]
    counts = (head != "").sum(axis=1)
    width = counts.max()
    for row, cells in enumerate(head):
        texts = [cell for cell in cells if cell]
        is_widest_so_far = (counts[:row] < counts[row]).all() or find_endpoint_titles(texts)
        if _is_named_header(texts) and is_widest_so_far and (counts[row] > 1 or width == 1):
            return row
    is_mismatched = np.zeros(len(rows), bool)
    if grid.lengths is not None and not any(map(is_word, head[-1])):
        # Above numeric rows, a row with too few or too many strings to be their header is a title.
        last_length = grid.lengths[rows[-1]]
        is_mismatched = ~np.isin(counts - last_length, [-1, 0]) & (grid.lengths[rows] != last_length)
    for row, cells in enumerate(head):
        # R and pandas leave the corner empty above row names and one attribute.
        is_single_attribute_header = (
            width == 2 and not cells[np.argmax(head[-1] != "")] and cells[np.flatnonzero(head[-1] != "")[-1]]
        )
        is_narrow = (counts[row] == 1 < width and not is_single_attribute_header) or 2 * counts[row] < width
        is_title = (is_narrow or is_mismatched[row]) and any(map(is_word, cells))
        # An edge that lacks its target, or a short row of an adjacency list, names a node that other rows name.
        other_rows = np.delete(head, row, axis=0)[1:] if is_title else head
        if (
            not is_title
            or not set(filter(is_word, cells)).isdisjoint(other_rows[:, 0])
            or cells[cells != ""][0] in other_rows
        ):
            return row
    return 0


def _reject_footer(cells: np.ndarray, rows: np.ndarray, row_unit: str) -> None:
    """Raises ValueError if the last row looks like a note or a total."""
    if len(rows) < 3:
        return
    texts = [cell for cell in cells[-1] if cell]
    is_separated = rows[-1] - rows[-2] > 1 and rows[-2] - rows[-3] == 1
    is_note = len(texts) == 1 < cells.shape[1] and is_word(texts[0]) and (is_separated or ": " in texts[0])
    is_total = (
        _TOTAL_PATTERN.fullmatch(texts[0]) and not any(map(is_word, texts[1:])) and texts[0] not in cells[:-1, :2]
    )
    if is_note or is_total:
        kind = "note" if is_note else "total"
        raise ValueError(
            f"The last {row_unit}, {rows[-1] + 1} ({texts[0]!r}), looks like a {kind}, not data. "
            "Delete it, or move it up if it is data."
        )


def _describe_ragged_row(cells: np.ndarray, lengths: np.ndarray, rows: np.ndarray) -> str | None:
    expected = np.bincount(lengths).argmax()
    if (lengths == expected).all():
        return None
    index = int(np.argmax(lengths != expected))
    return (
        f"Line {rows[index] + 1}, which starts with {cells[index, 0]!r}, has an unusual number of cells: "
        f"{lengths[index]}, not {expected}. Correct it, and quote any text that holds the separator."
    )


def _is_unambiguous_title(cell: str, below: np.ndarray) -> bool:
    """Returns whether `cell` can only be a column title. "node1" is a label if "node2" is among the cells `below`."""
    return is_node_title(cell) and (cell.isalpha() or not any(map(is_node_title, below)))


def _has_data_like_header(table: Table) -> bool:
    header = table.header or []
    if table.width == 1:
        return not _is_unambiguous_title(header[0], table.get_texts(0))
    if _is_unambiguous_title(header[0], table.get_texts(0)) or not header[0]:
        return False
    return any(is_number(name) or name in table.get_texts(column) for column, name in enumerate(header))


def _reject_second_header(table: Table) -> None:
    if len(table.cells) < 2:
        return
    columns = [table.get_texts(column) for column in range(table.width)]
    # Any string can be a label, so only the attribute columns can reveal a header.
    numeric_columns = [texts for texts in columns[1:] if len(texts) > 2 and all(map(is_number, texts[1:]))]
    first_row = list(table.cells.iloc[0])
    is_repeated_header = [cell.lower() for cell in first_row] == [name.lower() for name in table.header or []]
    has_label_title = _is_unambiguous_title(first_row[0], columns[0][1:]) and table.find_column(["id"]) is None
    if is_repeated_header or has_label_title or (numeric_columns and all(map(is_word, first_row))):
        raise ValueError(
            f"The first node, in {table.locate(0)} ({', '.join(first_row)}), looks like a header. Delete the lines "
            "above it and omit node_columns; or if it is a node, write NA for the numbers that it lacks."
        )
