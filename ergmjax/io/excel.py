"""A sheet of a workbook as a grid of cells."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from ergmjax.io.cells import to_text
from ergmjax.io.grids import HEAD_ROW_COUNT, Grid
from ergmjax.io.limits import MAX_NODES, check_size
from ergmjax.runtime.validation import validate_choice

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_NOTES = re.compile(r"read[ _]?me|notes?|about|info|codebook|description", re.IGNORECASE)
# A formula whose result is the empty string has the type "str". One that was never calculated has no value either.
_UNCALCULATED_CELL = re.compile(
    rb'<c (?![^>]*t="str")[^>]*?r="(\w+)"[^>]*>\s*<f\b[^>]*(?:/>|>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>'
)


def find_sheet_names(path: Path, names: Sequence[str]) -> list[str]:
    """Returns the workbook's sheet names that are among the lowercase `names`."""
    with _open_workbook(path) as workbook:
        return [sheet for sheet in workbook.sheet_names if sheet.strip().lower() in names]


def open_sheet(path: Path, sheet: str | None, default_names: Sequence[str], hint: str) -> CalamineSheet:
    """Returns the sheet named `sheet`, else the one with a default name, else the only one that has data."""
    with _open_workbook(path) as workbook:
        names = workbook.sheet_names
        names = (
            [validate_choice("sheet", sheet, names)]
            if sheet is not None
            else find_sheet_names(path, default_names) or names
        )
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    nonempty = [name for name in names if sheets[name].height]
    nonempty = [name for name in nonempty if not _NOTES.fullmatch(name.strip())] or nonempty
    if len(nonempty) > 1:
        raise ValueError(f"The workbook has several sheets: {', '.join(map(repr, nonempty))}. {hint}")
    if not names:
        raise ValueError("The workbook has no sheets.")
    selected = sheets[(nonempty or names)[0]]
    if min(selected.height, selected.width) > MAX_NODES + HEAD_ROW_COUNT:
        check_size(min(selected.height, selected.width))
    if path.suffix.lower() in (".xlsx", ".xlsm") and zipfile.is_zipfile(path):
        _reject_uncalculated_formulas(path, selected.name)
    return selected


def read_cells(sheet: CalamineSheet, row_count: int | None = None) -> Grid:
    """Returns the cells as a CSV export would write them, so that an error value is text such as "#REF!"."""

    def format_cell(cell: Any) -> str:
        return cell.value if isinstance(cell, CellError) else to_text(cell)

    rows = sheet.to_python(skip_empty_area=False, nrows=row_count, preserve_errors=True)
    return Grid(np.frompyfunc(format_cell, 1, 1)(np.array(rows, dtype=object, ndmin=2)), "row")


@contextmanager
def _open_workbook(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(path.read_bytes())) as workbook:
            yield workbook
    except CalamineError as error:
        raise ValueError(f"It is not a workbook that can be opened ({error}).") from None


def _reject_uncalculated_formulas(path: Path, sheet_name: str) -> None:
    """Raises if a formula has no stored value, as in a file that openpyxl wrote. calamine reads it as empty."""
    try:
        with zipfile.ZipFile(path) as archive:
            sheets, links = (
                ElementTree.parse(archive.open(f"xl/{n}")) for n in ("workbook.xml", "_rels/workbook.xml.rels")
            )
            sheet = next(each for each in sheets.iterfind(".//{*}sheet") if each.get("name") == sheet_name)
            link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
            target = next(link.attrib["Target"] for link in links.getroot() if link.get("Id") == link_id)
            content = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (zipfile.BadZipFile, KeyError, StopIteration, SyntaxError) as error:
        raise ValueError(f"It is not a workbook that can be opened ({error}).") from None
    if b"<f" in content and (cell := _UNCALCULATED_CELL.search(content)):
        raise ValueError(
            f"The cell {cell[1].decode()} of the sheet {sheet_name!r} has a formula but no stored value. Open the "
            "workbook in a spreadsheet program and save it, so that its formulas are calculated."
        )
