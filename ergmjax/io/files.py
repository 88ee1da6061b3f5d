"""Selection of the parser for a file, by its content or its suffix."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ergmjax.io import excel, matrix_market, pajek, ucinet
from ergmjax.io.edge_list_files import read_text_table
from ergmjax.io.edge_lists import read_edge_list
from ergmjax.io.grids import find_table
from ergmjax.io.limits import TooLargeError, check_size
from ergmjax.io.options import ParseOptions
from ergmjax.io.table import Table
from ergmjax.io.text import read_grid
from ergmjax.io.titles import find_endpoint_titles
from ergmjax.runtime.argument_format import format_argument

# A file over eight times this long is first checked against the size limit by this many characters or rows.
PREVIEW_LENGTH, PREVIEW_ROW_COUNT = 2**19, 2**13
_SIGNATURE_LENGTH = 2**16
_UNSUPPORTED_SUFFIXES = {
    ".gz",
    ".bz2",
    ".zip",
    ".rds",
    ".rda",
    ".rdata",
    ".json",
    ".tgf",
    ".npy",
    ".npz",
    ".dta",
    ".sav",
}
_XML_SIGNATURE = re.compile(r"\s*<(\?xml|graphml|gexf|!--)")
_GML_SIGNATURE = re.compile(r"(?m)^\s*graph\s*\[")


@dataclass(frozen=True)
class InputFile:
    """A file, and how to find its table if it is a workbook."""

    path: Path
    encoding: str | None
    sheet: str | None
    default_sheets: Sequence[str]
    # What to do if the workbook has several sheets.
    sheet_hint: str

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    def read_ties(self) -> Any:
        """Returns a `Table`, a `Relation`, a networkx graph, or a function from `ParseOptions` to a `Relation`."""
        if self.suffix in excel.SUFFIXES:
            return self._read_sheet(_check_edge_list_size)
        self._check_text_format()
        is_xml = self.suffix in (".graphml", ".xml", ".gexf")
        head = "" if is_xml else self._read_text(_SIGNATURE_LENGTH)
        if is_xml or _XML_SIGNATURE.match(head):
            from ergmjax.io.graph_files import read_xml_graph

            return read_xml_graph(self.path.read_bytes())
        if self.suffix == ".gml" or _GML_SIGNATURE.search(head):
            from ergmjax.io.graph_files import read_gml

            return read_gml(self._read_text())
        if matrix_market.BANNER.match(head):
            return matrix_market.read_matrix_market(self._read_text())
        if ucinet.SIGNATURE.match(head):
            return partial(ucinet.read_dl, self._read_text())
        if self.suffix in (".net", ".paj", ".pajek") or pajek.SIGNATURE.search(head):
            return partial(pajek.read_pajek, self._read_text())
        if self.path.stat().st_size > 8 * PREVIEW_LENGTH:
            _check_preview(
                lambda: _check_edge_list_size(read_text_table(self._read_text(PREVIEW_LENGTH), self.suffix, False))
            )
        return read_text_table(self._read_text(), self.suffix)

    def read_nodes(self) -> Any:
        """Returns a node table whose header is undecided, or a Pajek partition or vector as a mapping."""
        if self.suffix in excel.SUFFIXES:
            return self._read_sheet(_check_node_table_size)
        self._check_text_format()
        if pajek.SIGNATURE.search(self._read_text(_SIGNATURE_LENGTH)):
            return {self.path.stem: pajek.read_pajek_attribute(self._read_text()).to_numpy()}
        if self.path.stat().st_size > 8 * PREVIEW_LENGTH:
            _check_preview(lambda: _check_node_table_size(find_table(read_grid(self._read_text(PREVIEW_LENGTH)))))
        return find_table(read_grid(self._read_text()))

    def _read_sheet(self, check_table_size: Callable[[Table], None]) -> Table:
        sheet = excel.open_sheet(self.path, self.sheet, self.default_sheets, self.sheet_hint)
        if sheet.height > 8 * PREVIEW_ROW_COUNT:
            _check_preview(lambda: check_table_size(find_table(excel.read_cells(sheet, PREVIEW_ROW_COUNT))))
        return find_table(excel.read_cells(sheet))

    def _check_text_format(self) -> None:
        if self.sheet is not None:
            raise ValueError(f"It is not a workbook, so it has no sheet {self.sheet!r}.")
        if self.suffix in _UNSUPPORTED_SUFFIXES:
            raise ValueError(f"Cannot read a {self.suffix} file. Unpack it, or export it as CSV.")

    def _read_text(self, min_length: int = -1) -> str:
        """Returns the whole text, or complete lines up to `min_length` characters."""
        try:
            with self.path.open(encoding=self.encoding or "utf-8-sig") as stream:
                text = stream.read(min_length) + stream.readline()
        except UnicodeError:
            text = "\0"
        except (LookupError, TypeError) as error:
            raise ValueError(f"Unknown encoding {self.encoding!r}.") from error
        # UTF-16 and binary files decode without an error in an 8-bit encoding, but then hold null characters.
        if "\0" in text:
            raise ValueError(
                f"It is not {self.encoding or 'UTF-8'} text. Save it as UTF-8, or pass its encoding, "
                f"such as {format_argument('encoding', 'cp1252')} or {format_argument('encoding', 'utf-16')}."
            )
        return text


def _check_preview(check_prefix: Callable[[], None]) -> None:
    """Rejects a long file whose first lines name too many nodes. Other errors are left to the complete parse."""
    try:
        check_prefix()
    except TooLargeError as error:
        raise ValueError(f"In its first lines alone: {error}") from None
    except ValueError:
        pass


def _check_edge_list_size(table: Table) -> None:
    if table.width <= 3 or table.layout == "edges" or find_endpoint_titles(table.get_first_row()):
        read_edge_list(table, ParseOptions(value_column=False), frozenset())


def _check_node_table_size(table: Table) -> None:
    check_size(len(table.cells) - 1)
