"""Networks from GraphML, GML and Pajek files."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from ergmjax import datasets, read_network
from tests.io.files import get_arcs, read_from_text

VERTICES = '% A comment\n*Vertices 4\n1 "a" 0.1 0.2 0.5\n2 b\n3 "c"\n'


def make_graphml(body):
    return (
        '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">'
        '<key id="n" for="node" attr.name="name" attr.type="string"/>'
        '<key id="a" for="node" attr.name="age" attr.type="int"><default>7</default></key>'
        f'<graph edgedefault="undirected">{body}</graph></graphml>'
    )


def test_gml_numbers_from_igraph():
    net = read_from_text('graph [ node [ id 0 label "a 1e5 b" w 1e-05 ] node [ id 1 label "b" w NaN ] ]', name="g.gml")
    assert net.labels == ("a 1e5 b", "b")
    np.testing.assert_array_equal(net.attributes, [[1e-5], [np.nan]])


def test_graphml_missing_strings_from_igraph():
    key = '<key id="s" for="node" attr.name="sex" attr.type="string"/><graph '
    text = make_graphml('<node id="n0"><data key="n">NA</data><data key="s">NA</data></node>').replace("<graph ", key)
    with pytest.raises(ValueError, match="missing for the node 'NA'"):
        read_from_text(text, name="g.graphml").attribute("sex")


@pytest.mark.filterwarnings("ignore:Node attribute")
@pytest.mark.parametrize("load", [datasets.florentine_marriage, datasets.sampson])
@pytest.mark.parametrize("suffix", ["graphml", "gml", "pajek"])
def test_networkx_files_round_trip(suffix, load):
    ties = load().to_numpy()
    if suffix != "pajek":
        ties[0, 1] = ties[1, 0] = np.nan
    net = load().with_ties(ties)
    getattr(nx, f"write_{suffix}")(net.to_networkx(), f"net.{suffix}")
    restored = read_network(f"net.{suffix}")
    assert (restored.labels, restored.directed) == (net.labels, net.directed)
    np.testing.assert_array_equal(restored.adjacency, ties)
    if suffix != "pajek":
        pd.testing.assert_frame_equal(restored.attributes, net.attributes, check_dtype=False)
        np.testing.assert_equal(dict(restored.covariates), dict(net.covariates))


@pytest.mark.parametrize(
    ("ties", "directed", "expected"),
    [
        ("*Arcs\n*Edges\n1 2 1\n", False, {"ab", "ba"}),
        ("*Arcs\n1 2 c Blue\n*Edges\n", True, {"ab"}),
        ("*Arcs\n1 2\n*Edges\n3 4\n", True, {"ab", "c4", "4c"}),
        ("*Arcslist\n1 2 3 4\n", True, {"ab", "ac", "a4"}),
        ("*Matrix\n0 1 0 0\n0 0 0 0\n0 0 0 0\n0 0 1 0\n", True, {"ab", "4c"}),
    ],
)
def test_pajek_tie_sections(ties, directed, expected):
    net = read_from_text(VERTICES + ties, name="ties.net")
    assert (net.n, net.directed, set(map("".join, get_arcs(net)))) == (4, directed, expected)


def test_gml_graphics_are_not_edge_values():
    text = 'graph [ node [ id 1 label "Zoë" ] node [ id 2 label "Bo" ] edge [ source 1 target 2 graphics [ w 3 ] ] ]'
    assert get_arcs(read_from_text(text, name="g.gml")) == {("Zoë", "Bo"), ("Bo", "Zoë")}


def test_empty_string_attribute_is_missing():
    net = read_from_text('graph [ node [ id 1 job " cook " ] node [ id 2 job "" ] ]', name="g.gml")
    assert net.attributes["job"].dropna().to_dict() == {"1": "cook"}


def test_graphml_names_and_defaults():
    nodes = '<node id="n0"><data key="n">Ann</data><data key="a">3</data></node>'
    nodes += '<node id="n1"><data key="n">Bo</data></node>'
    assert read_from_text(make_graphml(nodes), name="g.graphml").attribute("age").to_dict() == {"Ann": 3, "Bo": 7}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.net", VERTICES + "*Edges\n1 5\n", "Unknown node '5' in line 7"),
        ("g.net", VERTICES + "*Edges\n1 2\n2 1\n", "line 7 and line 8.*duplicates"),
        ("g.net", VERTICES + '*Arcs :1 "x"\n1 2\n*Arcs :2 "y"\n2 3\n', "several relations"),
        ("g.net", "*Vertices 1000000000\n", "at most 2,048"),
        ("g.graphml", make_graphml('<node id="a"/><edge source="a" target="b"/>'), "Unknown node 'b'"),
        ("g.graphml", make_graphml('<node id="a"/><node id="a"/>'), "'a' appears twice"),
        ("g.graphml", make_graphml("</graph><graph>"), "2 graphs"),
        ("g.graphml", "<graphml>", "not valid GraphML"),
        pytest.param("g.graphml", "<node " * 3000, "has 3,000", id="GraphML too large to parse"),
        pytest.param("g.gml", "node [ " * 3000, "has 3,000", id="GML too large to parse"),
        ("g.gml", "graph [ node [ id 1 ] node [ id 2 ]" + " edge [ source 1 target 2 ]" * 2 + " ]", "duplicates="),
        ("g.gml", "graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "undefined target 2"),
    ],
)
def test_invalid_graph_files_raise(name, text, message):
    with pytest.raises(ValueError, match=message):
        read_from_text(text, name=name)
