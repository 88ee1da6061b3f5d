"""The common representation of data frames and of the tables in files."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ergmjax.io.cells import map_distinct, normalize_dtype, parse_column, to_text
from ergmjax.io.options import ParseOptions
from ergmjax.runtime.argument_format import format_argument


@dataclass(frozen=True)
class Table:
    """Cells under an optional header. The index of `cells` holds the row numbers that the user sees."""

    cells: pd.DataFrame
    header: list[str] | None
    row_unit: str = "row"
    # Whether the table comes from a file, so that every cell is a string.
    is_text: bool = False
    # Whether the first row of `cells` may be a header.
    is_header_undecided: bool = False
    # Whether the first row is unquoted words between spaces, as a title is.
    may_have_title: bool = False
    # The location of a row above the cells that was skipped as a title or comment, but may be data.
    skipped_row: str | None = None
    # The error message for lines of unequal length, which only an adjacency list may have.
    ragged_error: str | None = None
    blanks: str | None = None
    # What a file's comments declare.
    layout: str | None = None
    directed: bool | None = None
    node_count: int | None = None
    _text_cache: dict[int, np.ndarray] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def width(self) -> int:
        return self.cells.shape[1]

    def locate(self, row: int) -> str:
        """Returns the location of the row with index `row`, such as "line 4"."""
        return f"{self.row_unit} {self.cells.index[row]}"

    def get_texts(self, column: int) -> np.ndarray:
        if column not in self._text_cache:
            cells = self.cells.iloc[:, column].to_numpy()
            self._text_cache[column] = cells if self.is_text else map_distinct(to_text, cells)
        return self._text_cache[column]

    def get_title(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def get_first_row(self) -> list[str]:
        return list(map(to_text, self.cells.iloc[0])) if len(self.cells) else [""] * self.width

    def is_key(self, column: int) -> bool:
        """Returns whether every row has its own, nonempty value in `column`."""
        return len(set(self.get_texts(column)) - {""}) == len(self.cells)

    def find_column(self, titles: Iterable[str]) -> int | None:
        """Returns the column with the first of `titles` that the header has, in any letter case."""
        header = self.header or []
        for title in titles:
            matches = [column for column, own in enumerate(header) if own.lower() == title.lower()]
            if len(matches) > 1:
                matches = [column for column in matches if header[column] == title] or matches
            if len(matches) > 1:
                raise ValueError(f"{len(matches)} columns are named {title!r}. Rename or delete all but one.")
            if matches:
                return matches[0]
        return None

    def with_header(self) -> "Table":
        return replace(self, cells=self.cells.iloc[1:], header=self.get_first_row(), is_header_undecided=False)

    def without_header(self) -> "Table":
        return replace(self, is_header_undecided=False)

    def drop_columns(self, columns: Collection[int]) -> "Table":
        kept = [column for column in range(self.width) if column not in columns]
        return replace(self, cells=self.cells.iloc[:, kept], header=self.header and [self.header[k] for k in kept])

    def has_row_numbers(self) -> bool:
        """Returns whether the first column is the untitled one that R's write.csv and pandas' to_csv add."""
        is_untitled = self.header is not None and self.width > 1 and self.header[0] in ("", "Unnamed: 0")
        return is_untitled and all(map(str.isdecimal, self.get_texts(0)))

    def parse_attributes(self, columns: Iterable[int], header: list[str] | None = None) -> dict[str, pd.Series]:
        """Returns `columns` as typed node attributes, by their titles in `header` or in the table's own."""
        attributes = {}
        for column in columns:
            if not (title := header[column] if header else self.get_title(column)):
                raise ValueError(f"Column {column + 1} has no name. Name it or delete it.")
            if title in attributes:
                raise ValueError(f"Two columns are named {title!r}. Rename or delete one.")
            values = self.cells.iloc[:, column].reset_index(drop=True)
            attributes[title] = parse_column(values.to_numpy()) if self.is_text else normalize_dtype(values)
        return attributes

    def check_rectangular(self) -> None:
        if self.ragged_error:
            raise ValueError(self.ragged_error)

    def check_no_row_skipped(self) -> None:
        """Raises if a skipped row may be data. Above a header, it cannot be."""
        if self.header is None and self.skipped_row:
            raise ValueError(
                f"Cannot tell whether {self.skipped_row} is a title or a node. Delete it if it is a title. If it is "
                "data, give the table a header row above it."
            )

    def make_header_error(self, row_kind: str, options: ParseOptions) -> ValueError:
        """Returns the error for a first row that may be a header or `row_kind`, such as "an edge"."""
        cells = ", ".join(map(repr, self.get_first_row()[:2]))
        hint = options.select_hint(
            f"Pass {format_argument('header', True)} or {format_argument('header', False)}.",
            "Give the table a conventional header.",
        )
        return ValueError(f"Cannot tell whether {self.locate(0)} ({cells}) is a header or {row_kind}. {hint}")


def convert_frame(frame: pd.DataFrame) -> Table:
    """Returns a frame as a table. An index that holds labels becomes the first column."""
    if isinstance(frame.columns, pd.MultiIndex):
        raise ValueError("The frame's columns have several levels. Give each column one name.")
    header = [to_text(name) for name in frame.columns]
    index = frame.index
    has_default_columns = frame.columns.equals(pd.RangeIndex(len(header)))
    # Both axes of a matrix hold the same labels, which may be integers.
    mirrors_columns = len(index) == len(header) and set(map(to_text, index)) == set(header)
    is_unlabelled = has_default_columns and isinstance(frame.columns, pd.RangeIndex) and index.equals(frame.columns)
    cells = frame.set_axis(range(len(header)), axis=1).set_axis(range(1, len(frame) + 1))
    if len(index) and (any(index.names) or index.dtype.kind not in "iu" or (mirrors_columns and not is_unlabelled)):
        levels = index.to_frame(name=list(range(index.nlevels)) if index.nlevels > 1 else 0).set_axis(cells.index)
        cells = pd.concat([levels, cells], axis=1, ignore_index=True)
        return Table(cells, [*map(to_text, index.names), *header])
    return Table(cells, None if has_default_columns else header)
