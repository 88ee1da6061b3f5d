"""UCINET's DL format."""

import re
from dataclasses import dataclass

import numpy as np

from ergmjax.io.cells import parse_numbers, to_text
from ergmjax.io.limits import check_size
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Pairs, Relation, make_numeric_labels
from ergmjax.io.two_mode import make_two_mode_error

SIGNATURE = re.compile(r"(?:\s*[#%] .*\n)*\s*dl(?=[\s,]+(?:n[rcm]?|format)\b|[^\S\n]*\n)", re.IGNORECASE)
_TOKEN = re.compile(r'"([^"]*)"|([^\s,]+)')
_LABEL_SECTION = re.compile(r"\b(?:(row|col|column|matrix|level)\s+)?labels\s*:", re.IGNORECASE)
_EMBEDDED = re.compile(r"\b(?:(row|col|column|matrix|level)\s+)?labels[\s=]+embedded\s*:?", re.IGNORECASE)
_SETTING = re.compile(
    r"\b(n[rcm]?|format|diagonal)(?:\s*=\s*|[ \t,]+)"
    r"(\d+|(?:full|upper|lower|edge|node|block|rank|present|absent|el|nl|fm|uh|lh)\w*)",
    re.IGNORECASE,
)
_FORMAT_ABBREVIATIONS = {"fm": "fullmatrix", "full": "fullmatrix", "uh": "upperhalf", "lh": "lowerhalf"}
_FORMAT_ABBREVIATIONS |= {"el1": "edgelist1", "edgelist": "edgelist1", "nl1": "nodelist1", "nodelist": "nodelist1"}
_FORMAT_ABBREVIATIONS |= {"el2": "edgelist2", "nl2": "nodelist2"}


@dataclass(frozen=True)
class _Header:
    node_count: int
    format: str
    has_diagonal: bool
    labels: list[str] | None
    # Which of "row" and "col" have their labels among the data.
    embedded: set[str]
    relation_names: list[str]


def read_dl(text: str, options: ParseOptions) -> Relation:
    """Returns the selected matrix of a DL file. It is directed unless it is symmetric."""
    options.reject_selection("wave")
    head, *data = re.split(r"(?i)\bdata\s*:", SIGNATURE.sub("", text, count=1), maxsplit=1)
    if not data:
        raise ValueError("This file is in UCINET's DL format, but has no 'DATA:' section.")
    header = _parse_header(head, options)
    numbers = make_numeric_labels(len(header.relation_names))
    index = options.select_relation(header.relation_names, [[number] for number in numbers])
    if "list" in header.format:
        return _read_lists(data[0], header, index, first_line=text[: -len(data[0]) or None].count("\n") + 1)
    labels, values = _read_matrix(_tokenize(data[0]), header, index)
    return Relation(values, labels, directed=not np.array_equal(values, values.T, equal_nan=True))


def _tokenize(text: str) -> list[str]:
    if '"' not in text:
        return text.replace(",", " ").split()
    return [quoted or bare for quoted, bare in _TOKEN.findall(text)]


def _parse_header(text: str, options: ParseOptions) -> _Header:
    embedded = {axis for kind in _EMBEDDED.findall(text) for axis in ([kind[:3].lower()] if kind else ["row", "col"])}
    text = _EMBEDDED.sub("", text)
    commands, *sections = _LABEL_SECTION.split(text)
    settings = {name.lower(): value.lower() for name, value in _SETTING.findall(commands)}
    labels = {}
    for kind, section in zip(sections[::2], sections[1::2], strict=True):
        # Commands may follow a list of labels. There, only the equals sign tells them from labels.
        settings |= {m[1].lower(): m[2].lower() for m in _SETTING.finditer(section) if "=" in m[0]}
        section = _SETTING.sub(lambda match: "" if "=" in match[0] else match[0], section)
        labels[(kind or "row")[:3].lower()] = list(map(to_text, _tokenize(section)))
    if unparsed := _tokenize(_SETTING.sub("", commands)):
        raise ValueError(f"The DL header has the unsupported command {unparsed[0]!r}.")
    layout = _FORMAT_ABBREVIATIONS.get(layout := settings.get("format", "fm"), layout)
    sizes = [settings.get(name, settings.get("n", "")) for name in ("nr", "nc")]
    if not all(size.isdecimal() for size in (*sizes, settings.get("nm", "1"))):
        raise ValueError("The DL header must give the number of nodes, as in N=5.")
    if (
        sizes[0] != sizes[1]
        or layout.endswith("2")
        or ("col" in labels and "row" in labels and set(labels["col"]) != set(labels["row"]))
    ):
        raise make_two_mode_error("The rows and columns of its DL header are different nodes")
    if "n" not in settings and not embedded and not labels.keys() >= {"row", "col"} and options.bipartite is None:
        raise make_two_mode_error("Its DL header counts rows and columns separately", is_certain=False)
    check_size(n := int(sizes[0]))
    if layout not in ("fullmatrix", "upperhalf", "lowerhalf", "edgelist1", "nodelist1", "nodelist1b"):
        raise ValueError(f"The DL format {layout!r} is not supported. Export it as FULLMATRIX or EDGELIST1.")
    own = labels.get("row") or labels.get("col")
    if own and (len(own) != n or labels.get("col", own) != own):
        raise ValueError(
            f"The DL header must list {n} labels, in one order, but lists {len(own)}. Quote any with spaces."
        )
    relation_count = min(int(settings.get("nm", "1")), 10**4)
    names = labels.get("mat") or labels.get("lev") or []
    names = names if len(names) == relation_count else make_numeric_labels(relation_count)
    return _Header(n, layout, settings.get("diagonal") != "absent", own, embedded, names)


def _parse_values(tokens: np.ndarray) -> np.ndarray:
    values, is_invalid = parse_numbers(tokens)
    if is_invalid.any():
        raise ValueError(f"The value {tokens[is_invalid][0]!r} in its data is not a number.")
    # UCINET stores a missing value as 1e38.
    return np.where(values > 1e37, np.nan, values)


def _read_matrix(tokens: list[str], header: _Header, index: int) -> tuple[list[str] | None, np.ndarray]:
    """The values of a matrix are one sequence, whatever the line breaks."""
    n, ones = header.node_count, np.ones((header.node_count,) * 2, bool)
    is_stored = {"fullmatrix": ones, "upperhalf": np.triu(ones), "lowerhalf": np.tril(ones)}[header.format]
    np.fill_diagonal(is_stored, header.has_diagonal)
    has_row_labels, column_label_count = "row" in header.embedded, n * ("col" in header.embedded)
    size = int(is_stored.sum()) + n * has_row_labels + column_label_count
    if len(tokens) != size * len(header.relation_names):
        raise ValueError(
            f"Its DL header implies {size * len(header.relation_names):,} values and labels after 'DATA:', but there "
            f"are {len(tokens):,}."
        )
    block = np.array(tokens[index * size : (index + 1) * size], object)
    column_labels, cells = list(map(to_text, block[:column_label_count])), np.full((n, n + 1), "0", object)
    cells[np.c_[np.full(n, has_row_labels), is_stored]] = block[column_label_count:]
    labels = list(map(to_text, cells[:, 0])) if has_row_labels else column_labels or header.labels
    values = _parse_values(cells[:, 1:])
    # UCINET ignores the letter case of labels.
    row_keys, column_keys = ([label.upper() for label in each or ()] for each in (labels, column_labels))
    if column_keys and column_keys != row_keys:
        if set(column_keys) != set(row_keys) or header.format != "fullmatrix":
            raise make_two_mode_error("The rows and columns of its matrix have different labels")
        values = values[:, [column_keys.index(key) for key in row_keys]]
    return labels, values if header.format == "fullmatrix" else np.where(is_stored, values, values.T)


def _read_lists(data: str, header: _Header, index: int, first_line: int) -> Relation:
    """Reads an edge list or a node list. A line with an exclamation mark ends each relation."""
    n, has_labels = header.node_count, bool(header.embedded)
    listed = (header.labels or []) if has_labels else make_numeric_labels(n)
    nodes = {label.upper(): (number, label) for number, label in enumerate(listed)}
    relation_index, row_count, rows = 0, 0, []
    for number, line in enumerate(data.split("\n"), first_line):
        if not (tokens := list(map(to_text, _tokenize(line)))) or tokens == ["!"]:
            relation_index, row_count = relation_index + bool(tokens), 0 if tokens else row_count
            continue
        value, row_count = "1", row_count + 1
        if header.format == "nodelist1b":
            tokens[0] = str((row_count - 1) % n + 1)
        elif header.format == "edgelist1":
            if len(tokens) > 3:
                raise ValueError(f"Line {number} has more than two nodes and a value. Quote any labels with spaces.")
            value = tokens.pop() if len(tokens) == 3 else value
        for token in tokens:
            if nodes.setdefault(token.upper(), (len(nodes), token))[0] >= n:
                raise ValueError(f"Unknown node {token!r} in line {number}: the DL header declares {n} nodes.")
        source, *targets = (nodes[token.upper()][0] for token in tokens)
        rows += [(source, target, number, value) for target in targets if relation_index == index]
    if relation_index + bool(row_count) != len(header.relation_names) and (relation_index or index):
        raise ValueError(
            f"Its DL header declares {len(header.relation_names)} relations, but its data have another number."
        )
    labels = [label for _, label in nodes.values()] if has_labels else header.labels
    if labels and len(labels) < n:
        labels += [f"unnamed {number}" for number in range(1, n - len(labels) + 1)]
    table = np.array(rows, object).reshape(-1, 4)
    sources, targets, numbers = table[:, :3].astype(int).T
    pairs = Pairs(sources, targets, _parse_values(table[:, 3]), lambda row: f"line {numbers[row]}")
    folded = pairs.fold_symmetric()
    return Relation(folded or pairs, labels or make_numeric_labels(n), directed=folded is None)
