"""GraphML, GEXF and GML, parsed by networkx after the constructs that it misreads are normalized."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import networkx as nx

from ergmjax.io.cells import to_text
from ergmjax.io.limits import check_size
from ergmjax.io.relation import check_labels

# igraph writes NaN, Inf and 1e-05. networkx rejects the first two, and parses the third as 1 and a key "e".
_GML_NUMBER = re.compile(r'"[^"]*"|(?<=\s)([+-]?)(?:(NaN|Inf)|(\d+)([eE][+-]?\d+))(?=[\s\]])')
_GRAPHML_NAMESPACE, _GEXF_NAMESPACE = "{http://graphml.graphdrawing.org/xmlns}", "{http://gexf.net/1.3}"
_GEXF_TIME_ATTRIBUTES = ("start", "end", "startopen", "endopen", "timestamp", "timestamps", "intervals")


def read_xml_graph(data: bytes) -> nx.Graph:
    """Parses GraphML or GEXF, whichever the root element of `data` names."""
    check_size(data.count(b"<node "))
    kind = "GEXF" if b"<gexf" in data[:4096] else "GraphML"
    with _translate_errors(kind):
        root = ElementTree.fromstring(data)
    # networkx knows only some versions' namespaces.
    own_namespace, namespace = root.tag.rpartition("}")[0], _GEXF_NAMESPACE if kind == "GEXF" else _GRAPHML_NAMESPACE
    for element in root.iter():
        prefix, _, name = element.tag.rpartition("}")
        element.tag = namespace + name if prefix == own_namespace else element.tag
    graphs, nodes, edges = (list(root.iter(namespace + name)) for name in ("graph", "node", "edge"))
    # networkx would take the first graph, merge nodes that share an id, and create those that only edges name.
    if len(graphs) != 1:
        raise ValueError(
            f"It holds {len(graphs)} graphs, not one. Save each in a file of its own, without nested groups."
        )
    check_labels(identifiers := [node.get("id", "") for node in nodes])
    if unknown := {edge.attrib.get(end, "") for edge in edges for end in ("source", "target")} - set(identifiers):
        raise ValueError(f"Unknown node {min(unknown)!r}: an edge names it, but no <node> has that id.")
    for edge in edges:
        # Two edges with one id would be merged.
        edge.attrib.pop("id", None)
    if kind == "GEXF":
        return _read_gexf(root, graphs[0], edges)
    return _read_graphml(root, graphs[0], edges, identifiers)


def read_gml(text: str) -> nx.Graph:
    check_size(len(re.findall(r"node\s*\[", text)))
    text = _GML_NUMBER.sub(_normalize_gml_number, text)
    # A multigraph keeps a duplicate edge, which then meets the same validation as in any other file.
    text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    with _translate_errors("GML"):
        return _relabel_nodes(nx.parse_gml(text, label=None), ["label", "name"])


def _read_graphml(root: Element, graph_element: Element, edges: list[Element], identifiers: list[str]) -> nx.Graph:
    default = str(graph_element.get("edgedefault") == "directed").lower()
    is_directed = _unify_direction(
        graph_element, edges, [edge.attrib.pop("directed", default) == "true" for edge in edges]
    )
    graph_element.set("edgedefault", "directed" if is_directed or (not edges and default == "true") else "undirected")
    for key in root.findall(f"{_GRAPHML_NAMESPACE}key"):
        key.attrib = {"attr.name": key.get("id", ""), "attr.type": "string"} | key.attrib
        # networkx ignores the default of a key for="all", which is also what no `for` means.
        if (element := key.find(f"{_GRAPHML_NAMESPACE}default")) is not None:
            key.remove(element)
            for kind in {"node", "edge"} if key.get("for", "all") == "all" else {key.get("for")}:
                for owner in graph_element.iterfind(f"{_GRAPHML_NAMESPACE}{kind}"):
                    if all(child.get("key") != key.get("id") for child in owner):
                        ElementTree.SubElement(
                            owner, f"{_GRAPHML_NAMESPACE}data", key=key.get("id", "")
                        ).text = element.text
    for element in root.iter(f"{_GRAPHML_NAMESPACE}data"):
        element.text = (element.text or "").strip() or None
    with _translate_errors("GraphML"):
        graph = nx.read_graphml(io.BytesIO(ElementTree.tostring(root)))
    # igraph and yEd number the nodes, and keep the labels in an attribute.
    has_generated_ids = identifiers == [f"n{number}" for number in range(len(identifiers))]
    graph = _relabel_nodes(graph, ["name", "label", "id"] if has_generated_ids else [])
    if has_generated_ids:  # R's igraph writes a missing string as NA.
        for _, attributes in graph.nodes(data=True):
            attributes.update({name: None for name, value in attributes.items() if value == "NA"})
    return graph


def _read_gexf(root: Element, graph_element: Element, edges: list[Element]) -> nx.Graph:
    # Edges of a dynamic graph can be pooled only if all exist at the same times.
    times = {
        tuple(element.get(name) for element in edge.iter() for name in _GEXF_TIME_ATTRIBUTES if name in element.attrib)
        for edge in edges
    }
    if len(times) > 1:
        raise ValueError("Its edges exist at different times, so it holds several waves. Export one as a static graph.")
    if len(kinds := {edge.get("kind", "") for edge in edges}) > 1:
        raise ValueError(f"It holds several relations: {', '.join(map(repr, sorted(kinds)))}. Export each on its own.")
    default = graph_element.get("defaultedgetype", "undirected")
    is_directed = _unify_direction(
        graph_element, edges, [edge.attrib.pop("type", default) == "directed" for edge in edges]
    )
    graph_element.set(
        "defaultedgetype", "directed" if is_directed or (not edges and default == "directed") else "undirected"
    )
    for element in root.iter():
        element.text = element.text and element.text.strip()
        if element.tag.endswith("}attvalue"):
            element.attrib = (
                {"for": element.get("id", "")} | element.attrib | {"value": element.get("value", "").strip()}
            )
        element[:] = [
            child for child in element if not child.tag.endswith("}attvalue") or child.get("value", "").strip()
        ]
    with _translate_errors("GEXF"):
        graph = nx.read_gexf(io.BytesIO(ElementTree.tostring(root)), version="1.3")
    for _, attributes in graph.nodes(data=True):
        attributes.pop("viz", None)
    return _relabel_nodes(graph, ["label"])


def _unify_direction(graph_element: Element, edges: list[Element], are_directed: list[bool]) -> bool:
    """Returns whether any edge is directed. If so, adds the reverse of each undirected edge."""
    if not any(are_directed):
        return False
    parent = next(element for element in graph_element.iter() if edges[0] in list(element))
    for edge, is_directed in zip(edges, are_directed, strict=True):
        if not is_directed:
            reverse = edge.attrib | {"source": edge.attrib["target"], "target": edge.attrib["source"]}
            ElementTree.SubElement(parent, edge.tag, reverse).extend(edge)
    return True


def _normalize_gml_number(match: re.Match[str]) -> str:
    sign, word, digits, exponent = match.groups()
    if word:
        return "NAN" if word == "NaN" else f"{sign}INF"
    return f"{sign}{digits}.0{exponent}" if digits else match[0]


@contextmanager
def _translate_errors(kind: str) -> Iterator[None]:
    try:
        yield
    except (nx.NetworkXError, SyntaxError, LookupError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"It is not valid {kind}: {error}.") from None


def _relabel_nodes(graph: nx.Graph, names: list[str]) -> nx.Graph:
    """Normalizes string attributes as table cells, and labels the nodes by the first of `names` that is unique."""
    for _, attributes in graph.nodes(data=True):
        attributes.update(
            {name: to_text(value) or None for name, value in attributes.items() if isinstance(value, str)}
        )
    for name in names:
        labels = {node: to_text(label) for node, label in graph.nodes(data=name)}
        if len(set(labels.values()) - {""}) == len(graph):
            for _, attributes in graph.nodes(data=True):
                del attributes[name]
            return nx.relabel_nodes(graph, labels)
    return graph
