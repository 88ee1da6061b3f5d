"""Pajek's networks (.net, .mat), projects (.paj), partitions (.clu) and vectors (.vec).

networkx's parser misreads files that Pajek itself writes: it takes `*Edges` after `*Arcs` for more arcs, keeps one
neighbour of an `*Arcslist`, and merges vertices that share a label.
"""

import html
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ergmjax.io.cells import is_number, parse_column, to_text
from ergmjax.io.limits import check_size
from ergmjax.io.options import ParseOptions
from ergmjax.io.relation import Pairs, Relation, make_numeric_labels
from ergmjax.io.two_mode import make_two_mode_error
from ergmjax.runtime.argument_format import format_argument

SIGNATURE = re.compile(r"(?im)^[ \t]*\*vertices[ \t]+\d+")
_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*)"|"([^"]*)"|(\[[\d\s,*-]*\]|\S+)')
_TIME_MARKS = re.compile(r'"[^"]*"|\[([\d\s,*-]+)\]')
_RELATION_HEADING = re.compile(r'^(?::\s*(\d+))?\s*(?:"([^"]*)")?')
_RELATION_PREFIX = re.compile(r"(\d+)\s*:")
_TIE_SECTIONS = {"arcs", "edges", "arcslist", "edgeslist", "matrix"}
_OBJECT_SECTIONS = {"network", "partition", "vector", "permutation", "cluster", "hierarchy"}
_SHAPES = {"ellipse", "box", "diamond", "triangle", "cross", "empty", "house", "man", "woman"}
_VERTEX_KEYS = {
    "x_fact",
    "y_fact",
    "s_size",
    "phi",
    "r",
    "q",
    "ic",
    "bc",
    "bw",
    "lc",
    "la",
    "lr",
    "lphi",
    "fos",
    "font",
}
_MISSING_CODES = [9_999_998, 999_999_998]

type _Line = tuple[int, str]


@dataclass
class _Section:
    kind: str
    arguments: str
    lines: list[_Line] = field(default_factory=list)


@dataclass
class _PajekObject:
    """A network, a partition or a vector. Its first section is its `*Vertices`."""

    kind: str
    name: str
    sections: list[_Section] = field(default_factory=list)

    def get_sizes(self) -> list[int]:
        """Returns the number of vertices, followed by the size of the first mode if there is one."""
        sizes = re.match(r"(\d+)(?:\s+(\d+))?", self.sections[0].arguments) if self.sections else None
        if not sizes or self.sections[0].kind != "vertices":
            raise ValueError(f"A Pajek {self.kind} must start with *Vertices and their number.")
        return [int(size) for size in sizes.groups() if size]


def read_pajek(text: str, options: ParseOptions) -> Relation:
    """Returns the selected relation, with the file's partitions and vectors of the same size as node attributes."""
    objects = _parse_objects(text)
    network, sections = _select_relation([each for each in objects if each.kind == "network"], options)
    n, *first_mode = network.get_sizes()
    check_size(n)
    if (
        first_mode
        and 0 < first_mode[0] < n
        and (options.bipartite is None or (sections[:1] and sections[0].kind == "matrix"))
    ):
        raise make_two_mode_error(f"Its *Vertices line declares modes of {first_mode[0]} and {n - first_mode[0]} nodes")
    wave = _select_wave([network.sections[0], *sections], options)
    labels, attributes, is_active = _parse_vertices(network.sections[0].lines, n, wave)
    for each in objects:
        if each.kind in ("partition", "vector") and each.get_sizes()[0] == n:
            name = each.name if each.name not in attributes else f"{each.name}.{len(attributes.columns) + 1}"
            attributes[name] = _parse_vertex_values(each)
    kinds = {section.kind for section in sections if section.lines} or {section.kind for section in sections[-1:]}
    directed = any(not kind.startswith("edges") for kind in kinds)
    rows = np.fromiter((tie for section in sections for tie in _parse_ties(section, n, directed, wave)), (float, 4))
    rows = rows[is_active[rows[:, :2].astype(int)].all(axis=1)]
    sources, targets = (np.cumsum(is_active) - 1)[rows[:, :2].astype(int).T]
    pairs = Pairs(sources, targets, rows[:, 3], lambda row: f"line {rows[row, 2]:.0f}")
    labels = [label for label, flag in zip(labels, is_active, strict=True) if flag]
    return Relation(pairs, labels, directed, attributes=attributes[is_active])


def read_pajek_attribute(text: str) -> pd.Series:
    """Returns the values of a partition or a vector file, in the order of the vertices."""
    objects = _parse_objects(text)
    if len(objects) != 1 or len(objects[0].sections) != 1:
        raise ValueError("A Pajek partition or vector must hold one *Vertices section, with a value on each line.")
    return _parse_vertex_values(objects[0])


def _parse_objects(text: str) -> list[_PajekObject]:
    """Splits a file at its asterisk lines. Text before the first of them is a title."""
    objects: list[_PajekObject] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line[0] in "%#" or line.startswith("/*"):
            continue
        if not (heading := re.match(r"\*\s*([a-zA-Z]+)\s*(.*)", line)):
            if objects and objects[-1].sections:
                objects[-1].sections[-1].lines.append((number, line))
            continue
        kind, arguments = heading[1].lower(), heading[2]
        if kind in _OBJECT_SECTIONS:
            # Pajek names an object after the path that it was read from.
            name = re.sub(r"(?i)^.*\\|\.(clu|vec|net|mat)\b.*", "", arguments).strip('" ')
            objects.append(_PajekObject(kind, to_text(name) or kind))
        elif kind == "vertices" or kind in _TIE_SECTIONS:
            if not objects or (kind == "vertices" and objects[-1].sections):
                objects.append(_PajekObject("network", "network"))
            objects[-1].sections.append(_Section(kind, arguments))
        elif objects and objects[-1].sections:
            raise ValueError(f"The Pajek section *{heading[1]} in line {number} is not supported.")
    return objects


def _select_relation(networks: list[_PajekObject], options: ParseOptions) -> tuple[_PajekObject, list[_Section]]:
    """Returns the selected relation's network, and the sections with its ties."""
    if not networks:
        raise ValueError("A Pajek file must hold a network, which starts with *Vertices and their number.")
    choices, names, aliases = [], [], []
    for position, network in enumerate(networks, 1):
        relations, own_names = _group_by_relation(network.sections[1:])
        is_unique = [each.name for each in networks].count(network.name) == 1
        network_name = network.name if is_unique else f"{network.name} {position}"
        for number, sections in relations.items():
            own_name = own_names.get(number, str(number))
            choices.append((network, sections))
            if len(relations) == 1 < len(networks):
                names.append(network_name)
                aliases.append([str(position), network_name.rpartition(":")[2].strip(), own_names.get(number, "")])
            else:
                names.append(own_name if len(networks) == 1 else f"{network_name}: {own_name}")
                aliases.append([own_name, network_name, str(number) * (len(networks) == 1)])
    return choices[options.select_relation(names, aliases)]


def _group_by_relation(sections: list[_Section]) -> tuple[dict[int, list[_Section]], dict[int, str]]:
    """Groups ties by the relation number of their heading, `*Arcs :2 "advice"`, or of their line, `2: 1 3`."""
    relations, names = dict[int, list[_Section]](), dict[int, str]()
    for section in sections:
        number_text, name = _RELATION_HEADING.findall(section.arguments)[0]
        default = int(number_text or 0)
        # Without a number, a name or a second matrix also starts a relation.
        if not number_text and (name or (section.kind == "matrix" and relations)):
            default = next((key for key, own in names.items() if own == name), max(relations, default=0) + 1)
        if name.strip():
            names[default] = to_text(name)
        by_number = {default: _Section(section.kind, "")}
        for line_number, line in section.lines:
            prefix = _RELATION_PREFIX.match(line)
            own = by_number.setdefault(int(prefix[1]) if prefix else default, _Section(section.kind, ""))
            own.lines.append((line_number, line[prefix.end() :] if prefix else line))
        for number, own in by_number.items():
            relations.setdefault(number, []).append(own)
    if len(relations) > 1 and not any(section.lines for section in relations.get(0, [])):
        relations.pop(0, None)
    return relations or {0: []}, names


def _parse_time_marks(line: str) -> list[tuple[float, float]]:
    """Returns the closed intervals of a mark such as [1-3,7,9-*], or none if the line has no mark."""
    marks = ",".join(filter(None, _TIME_MARKS.findall(line))) if "[" in line else ""
    intervals = re.findall(r"(\d+)(?:\s*-\s*(\d+|\*))?", marks)
    return [(int(first), math.inf if last == "*" else int(last or first)) for first, last in intervals]


def _select_wave(sections: list[_Section], options: ParseOptions) -> int | None:
    marks = {tuple(_parse_time_marks(line)) for section in sections for _, line in section.lines} - {()}
    if any("[(" in line for section in sections[1:] for _, line in section.lines):
        raise ValueError("Its ties have temporal quantities, which define several waves. Export one of them.")
    if not marks:
        options.reject_selection("wave")
        return None
    if options.wave is None and len(marks) == 1:
        return None
    intervals = [interval for mark in marks for interval in mark]
    wave = int(text) if (text := to_text(options.wave)).isdecimal() else None
    if wave is None or not any(first <= wave <= last for first, last in intervals):
        times = [time for interval in intervals for time in interval if time < math.inf]
        hint = options.format_hint(f"Select a time that it lists with {format_argument('wave')}.")
        raise ValueError(f"Its time marks, from {min(times)} to {max(times)}, define several waves. {hint}")
    return wave


def _is_active(line: str, wave: int | None) -> bool:
    intervals = [] if wave is None else _parse_time_marks(line)
    return wave is None or not intervals or any(first <= wave <= last for first, last in intervals)


def _tokenize(line: str) -> list[str]:
    """Returns the tokens of `line`, without quotation marks or time marks."""
    if '"' not in line and "[" not in line:
        return line.split()
    return [
        re.sub(r'\\(["\\])', r"\1", escaped) or quoted or bare
        for escaped, quoted, bare in _TOKEN.findall(line)
        if not _TIME_MARKS.fullmatch(bare)
    ]


def _parse_vertex(token: str, n: int, line_number: int) -> int:
    if not token.isdecimal() or not 1 <= int(token) <= n:
        raise ValueError(f"Unknown node {token!r} in line {line_number}: the vertices are numbered from 1 to {n}.")
    return int(token) - 1


def _parse_vertices(lines: list[_Line], n: int, wave: int | None) -> tuple[list[str], pd.DataFrame, np.ndarray]:
    """Returns the labels, the attributes, and whether each vertex exists at `wave`."""
    labels, is_active, parameters = make_numeric_labels(n), np.ones(n, bool), {}
    for number, line in lines:
        first, *tokens = (
            to_text(re.sub(r"&#\w+;", lambda m: html.unescape(m[0]), t)) for t in _tokenize(line) or [line]
        )
        if (vertex := _parse_vertex(first, n, number)) in parameters:
            raise ValueError(f"Vertex {first} is described twice, the second time in line {number}.")
        labels[vertex] = (tokens.pop(0) if tokens else "") or first
        parameters[vertex] = _parse_vertex_parameters(tokens, number, has_quotes='"' in line)
        is_active[vertex] = _is_active(line, wave)
    table = pd.DataFrame([parameters.get(vertex, {}) for vertex in range(n)], dtype=object).fillna("")
    attributes = pd.DataFrame({name: parse_column(table[name].to_numpy()) for name in table}, index=range(n))
    if len(set(labels)) < n:
        # Pajek identifies a vertex by its number, and allows any label.
        return make_numeric_labels(n), attributes.assign(label=labels), is_active
    return labels, attributes, is_active


def _parse_vertex_parameters(tokens: list[str], line_number: int, has_quotes: bool) -> dict[str, str]:
    """Parses the coordinates, followed in any order by a shape and by pairs of a key and a value."""
    parameters = {}
    for axis in "xyz":
        if tokens and is_number(tokens[0]):
            parameters[axis] = tokens.pop(0)
    while tokens:
        key = tokens.pop(0)
        is_known_key = key.lower() in _VERTEX_KEYS
        # networkx writes any shape, and any attribute as a key, after the coordinates.
        is_other_shape = list(parameters) == ["x", "y"] and len(tokens) % 2 == 0 and not is_known_key
        if "shape" not in parameters and (key.lower() in _SHAPES or is_other_shape):
            parameters["shape"] = key
        elif tokens and not is_number(key) and (is_known_key or parameters or has_quotes):
            parameters[key.lower() if is_known_key else key] = tokens.pop(0)
        else:
            raise ValueError(
                f"In line {line_number}, {key!r} is not a coordinate, a shape, or a key with a value. "
                "Put a label that holds spaces in quotation marks."
            )
    return parameters


def _parse_vertex_values(source: _PajekObject) -> pd.Series:
    tokens = [(token, number) for number, line in source.sections[0].lines for token in line.split()]
    if len(tokens) != (n := source.get_sizes()[0]):
        raise ValueError(f"The {source.kind} {source.name!r} declares {n} vertices, but has {len(tokens)} values.")
    values = pd.Series([_parse_value(*token) for token in tokens], dtype=float)
    values = values.mask(values.isin(_MISSING_CODES))
    return values.astype("int64") if source.kind != "vector" and (values % 1 == 0).all() else values


def _parse_ties(section: _Section, n: int, directed: bool, wave: int | None) -> Iterator[tuple[int, int, int, float]]:
    """Yields each tie's source, target, line number and value."""
    if section.kind == "matrix":
        rows = [(number, line.split()) for number, line in section.lines]
        lengths = {len(tokens) for _, tokens in rows}
        if (count := sum(len(tokens) for _, tokens in rows)) != n * n or (len(rows) == n and len(lengths) > 1):
            raise ValueError(
                f"The *Matrix has {count} values in {len(rows)} lines, but {n} vertices need {n} rows of {n}."
            )
        cells = enumerate((token, number) for number, tokens in rows for token in tokens)
        values = ((index, number, _parse_value(token, number)) for index, (token, number) in cells if token != "0")
        yield from ((index // n, index % n, number, value) for index, number, value in values if value)
        return
    for number, line in section.lines:
        tokens, value = _tokenize(line), 1.0
        if not section.kind.endswith("list"):
            if len(tokens) < 2:
                raise ValueError(f"The edge in line {number} has no target.")
            # Without a value, the tokens after the endpoints are pairs such as "c Blue".
            if len(tokens) == 3 or (len(tokens) > 3 and (is_number(tokens[2]) or tokens[2] in ("NA", "nan"))):
                value = _parse_value(tokens[2], number)
            del tokens[2:]
        source, *targets = (_parse_vertex(token, n, number) for token in tokens or [line])
        for target in targets if _is_active(line, wave) else ():
            yield source, target, number, value
            if directed and section.kind.startswith("edges"):
                yield target, source, number, value


def _parse_value(token: str, line_number: int) -> float:
    try:
        return np.nan if token == "NA" else float(token)
    except ValueError:
        raise ValueError(f"The value {token!r} in line {line_number} is not a number.") from None
