"""Delimited text as a grid of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from ergmjax.io.cells import is_word, map_distinct, to_text
from ergmjax.io.grids import HEAD_ROW_COUNT, Grid
from ergmjax.io.limits import MAX_NODES, check_size
from ergmjax.io.titles import find_endpoint_titles, is_node_title
from ergmjax.runtime.resources import check_memory

_DELIMITERS = "\t;|,"
_COMMENT = re.compile(r"^[#%]+(?: .*)?$", re.MULTILINE)
_DATA_LINE = re.compile(r"^(?![#%]+(?: |$))[^\S\n]*\S.*", re.MULTILINE)
_QUOTED_CELL = re.compile(r'(?<![^,;|\t\n])"[^"]*"(?![^,;|\t\n])')
# An adjacency list's "Ann: Bo, Cy" or "Ann -> Bo".
_SOURCE_PREFIX = re.compile(r'^([^:,;|\t\n"]+?) *(:|->)(?: +|$)(?!.*(?:: |->))', re.MULTILINE)


def read_grid(text: str, delimiter: str | None = None) -> Grid:
    """Splits `text` into cells. The `delimiter` is inferred by default, and " " stands for any whitespace."""
    head_matches = list(islice(_DATA_LINE.finditer(text), HEAD_ROW_COUNT))
    if head_matches and '"' in text:
        # A line break inside a quoted cell does not end its row.
        unwrapped = _QUOTED_CELL.sub(lambda match: match[0].replace("\n", " "), text[: head_matches[-1].end() + 2**12])
        head_matches = list(islice(_DATA_LINE.finditer(unwrapped), len(head_matches)))
    if not (head := [match[0] for match in head_matches]):
        raise ValueError("The file is empty.")
    if delimiter is None and all(map(_SOURCE_PREFIX.match, head)) and not any("\t" in line for line in head):
        grid = read_grid(_SOURCE_PREFIX.sub("\\1\t", _COMMENT.sub("", text)), "\t")
        return replace(grid, directed=True) if "->" in head[0] else grid
    delimiter = delimiter or _infer_delimiter(head)
    try:
        _check_width(head, delimiter)
        text, last_comment = _remove_comments(text, head_matches, delimiter)
        if delimiter == " ":
            text = "\n".join(line.strip() for line in text.replace("\t", " ").split("\n"))
        # StringIO would take four bytes for each character.
        data = text.encode()
        lengths = np.fromiter(map(len, _split_lines(io.TextIOWrapper(io.BytesIO(data), "utf-8"), delimiter)), int)
        check_memory("The table", 40 * len(lengths) * int(lengths.max()), "Check that its lines have the same length.")
        frame = pd.read_csv(
            io.BytesIO(data),
            sep=delimiter,
            header=None,
            names=range(lengths.max()),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"Cannot split it into cells. Is a quotation mark left open? ({str(error).strip()})") from None
    padding = set(' \t"') - {delimiter}
    is_clean = text.isascii() and not any(character in text for character in padding)
    cells = frame.to_numpy() if is_clean else map_distinct(to_text, frame.to_numpy())
    is_spaced = delimiter == " " and not any('"' in line for line in head)
    return Grid(cells, "line", lengths, head[-1].startswith('"'), is_spaced, last_comment)


def _remove_comments(text: str, head: list[re.Match[str]], delimiter: str) -> tuple[str, list[str]]:
    """Returns `text` with its comment lines emptied, and the cells of the comment directly above the table.

    A line that starts with "# " is data if it is inside the table and has a row's number of cells. Directly above the
    table, it is the header if it names an edge list's endpoints, as SNAP and numpy.savetxt write it.
    """
    if "#" not in text and "%" not in text:
        return text, []

    def split_line(line: str) -> list[str]:
        return line.split() if delimiter == " " else [cell.strip() for cell in next(_split_lines([line], delimiter))]

    head_rows = [split_line(match[0]) for match in head]
    lengths, head_cells = list(map(len, head_rows)), set().union(*head_rows)
    width = Counter(lengths).most_common(1)[0][0]
    first_row = head[lengths.index(width)]
    is_padded = any(f"{delimiter} " in match[0] for match in head)
    last_comment: list[str] = []

    def replace_comment(match: re.Match[str]) -> str:
        content = match[0].lstrip("#% ")
        if not content or width == 1 or len(cells := split_line(content)) < 2:
            return ""
        if match.start() < first_row.start():
            if (
                len(cells) != width
                or match.end() + 1 < first_row.start()
                or find_endpoint_titles(split_line(first_row[0]))
            ):
                return ""
            last_comment.extend(cells * (delimiter != " "))
            return content if find_endpoint_titles(cells) else ""
        # Prose has a space after its commas, which a table without such spaces does not.
        is_prose = f"{delimiter} " in _QUOTED_CELL.sub("", content) and not is_padded
        is_row = (len(cells) == width and not is_prose) or (is_word(cells[1]) and cells[1] in head_cells)
        return match[0] if is_row and delimiter != " " else ""

    return _COMMENT.sub(replace_comment, text), last_comment


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _infer_delimiter(head: list[str]) -> str:
    """Returns the delimiter that splits the most lines equally. Labels may hold spaces, so a space comes last."""
    scores = {}
    for delimiter in _DELIMITERS:
        lengths = [len(re.sub(r'"[^"]*"', "", line).split(delimiter)) for line in head]
        split = [length for length in lengths if length > 1]
        if lengths[-1] > 1 or 2 * len(split) > len(head) or (split and not any(" " in line for line in head)):
            # A delimiter that occurs in every line takes precedence, because the lines of an adjacency list differ.
            scores[delimiter] = len(split) == len(head), max(Counter(split).values())
    if scores:
        return max(scores, key=scores.__getitem__)
    is_list_of_labels = any(is_node_title(line.strip('" ')) and not line[-1].isdigit() for line in head)
    return "," if is_list_of_labels else " "


def _check_width(head: list[str], delimiter: str) -> None:
    """Rejects a matrix above the size limit before it is parsed."""
    row = next(_split_lines([head[-1].strip()], delimiter))
    if len(row) > MAX_NODES + 2:
        check_size(len(row) - (row[0].strip() not in ("", "0", "1", "0.0", "1.0", "NA")))
