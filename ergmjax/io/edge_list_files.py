"""The dialects of edge and adjacency lists that SNAP, KONECT and networkx write."""

import ast
import re
from dataclasses import replace

import pandas as pd

from ergmjax.io.cells import to_text
from ergmjax.io.grids import find_table
from ergmjax.io.limits import check_size
from ergmjax.io.table import Table
from ergmjax.io.text import read_grid
from ergmjax.io.titles import find_endpoint_titles
from ergmjax.io.two_mode import make_two_mode_error

_PREAMBLE = re.compile(r"(?:[^\S\n]*(?:[#%].*)?\n)*")
_KONECT_HEADER = re.compile(r"\s*% *(sym|asym|bip)\b.*\n(?:% *(\d+)[ \t]+(\d+)[ \t]+\d+)?")
_KONECT_TITLES = ["source", "target", "weight", "time"]
_SNAP_COUNTS = re.compile(r"(?im)^# *nodes: *(\d+),?\s+edges: *(\d+)")
_DIRECTION = re.compile(
    r"(?im)(?:^[#%]+ *|\bis an? )(un)?directed"
    r"(?:,? (?:[\w-]+,? )?[\w-]*(?:graph|network|edge)|[ .]*$| *[:=] *(?:true|yes|(false|no))\b)"
)
_NETWORKX_TIMESTAMP = re.compile(r"(?m)^# GMT ")
_NETWORKX_EDGE = re.compile(r"(?m)^([^{}#\n][^{}\n]*?)([ ,;\t])(\{(?:['\"].*)?\})[^\S\n]*$")


def read_text_table(text: str, suffix: str, is_complete: bool = True) -> Table:
    """Returns the ties' table in `text`, with what its comments declare. `is_complete` is False for a prefix."""
    preamble = _PREAMBLE.findall(text[: 2**16])[0]
    body = "\n" * preamble.count("\n") + text[len(preamble) :]
    if _NETWORKX_EDGE.match(text, len(preamble)) and not _NETWORKX_TIMESTAMP.search(preamble):
        return _read_networkx_edges(body)
    if suffix in (".adjlist", ".adj") or _NETWORKX_TIMESTAMP.search(preamble):
        if "{" in body:
            raise ValueError("This is networkx's multiline adjacency list. Write the graph as GraphML instead.")
        table = find_table(read_grid(body, next((each for each in "\t;|," if each in body), None)), has_titles=False)
        return replace(table, layout="nominations", is_header_undecided=not preamble.strip())
    if konect := _KONECT_HEADER.match(preamble):
        if konect[1] == "bip":
            raise make_two_mode_error("Its KONECT header says 'bip'")
        check_size(int(konect[3] or 0))
        table = find_table(read_grid(body, " "), has_titles=False).without_header()
        table = replace(table, header=(_KONECT_TITLES + [""] * table.width)[: table.width], layout="edges")
        directed, node_count, edge_count = konect[1] == "asym", konect[3], konect[2]
    else:
        counts, direction = _SNAP_COUNTS.search(preamble), _DIRECTION.search(preamble)
        if not counts and not direction:
            return find_table(read_grid(text))
        if re.search(r"(?i)\b(bipartite|two-mode)\b", preamble):
            raise make_two_mode_error("Its comments say that it is bipartite")
        node_count, edge_count = counts.groups() if counts else (None, None)
        check_size(int(node_count or 0))
        table = find_table(read_grid(re.sub(r"(?m)^(\s*[#%]+)", r"\1 ", preamble) + text[len(preamble) :]))
        directed = bool(direction[1]) == bool(direction[2]) if direction else None
        table = replace(table, layout="edges") if counts else table
    row_count = len(table.cells) - (table.is_header_undecided and bool(find_endpoint_titles(table.get_first_row())))
    if is_complete and edge_count and row_count < int(edge_count):
        raise ValueError(
            f"Its comments declare {int(edge_count):,} edges, but it lists {row_count:,}, so it seems to be truncated. "
            "If it is complete, correct that number."
        )
    return replace(table, directed=directed, node_count=int(node_count) if node_count else None)


def _read_networkx_edges(text: str) -> Table:
    """Parses lines such as "0 1 {'weight': 4}". networkx's own parser skips a line that has no target."""
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.startswith("# "):
            continue
        try:
            endpoints, delimiter, literal = _NETWORKX_EDGE.findall(line)[0]
            source, target = endpoints.split(delimiter)
            # NumPy 2 prints a scalar as np.float64(1.5), which is not a literal.
            attributes = {} if literal == "{}" else ast.literal_eval(re.sub(r"\bnp\.\w+(?=\()", "", literal))
            rows[number] = {"source": "", "target": "", "weight": 1} | attributes | {"source": source, "target": target}
        except (IndexError, ValueError, SyntaxError, TypeError, RecursionError):
            raise ValueError(
                f"Line {number} is not two labels and a dictionary of attributes, as the first edge is. If labels "
                "hold spaces, write the edge list with another delimiter."
            ) from None
    titles = list(dict.fromkeys(title for row in rows.values() for title in row))
    if all(row["weight"] == 1 for row in rows.values()) and "'weight'" not in text:
        titles.remove("weight")
    cells = [[to_text(row.get(title)) for title in titles] for row in rows.values()]
    return Table(pd.DataFrame(cells, list(rows), dtype=object), list(map(str, titles)), "line", True, layout="edges")
