"""SNAP, KONECT, Matrix Market, UCINET DL, Pajek, GEXF and networkx's edge lists."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from ergmjax import read_network
from tests.io.files import get_arcs, read_from_text, write_file

LAZEGA = Path(__file__).parents[3] / "shared" / "data" / "lazega"
VERTICES = '*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n'
GEXF = """<gexf xmlns="http://www.gexf.net/1.2"><graph defaultedgetype="{}">
<attributes class="node"><attribute id="0" title="boss" type="boolean"><default> false </default></attribute>
</attributes><nodes><node id="0" label="a"><attvalues><attvalue for="0" value="true"/></attvalues></node>
<node id="1" label="b"/><node id="2" label="c"/></nodes><edges>{}</edges></graph></gexf>"""
GRAPHML = """<graphml>{}<graph edgedefault="undirected"><node id="a"><data key="k">\n true\n</data></node><node id="b"/>
<node id="c"/><edge source="a" target="b"><data key="w">1</data></edge><edge source="b" target="c"/>
</graph></graphml>"""
BOOLEAN_KEY = '<key id="k" for="node" attr.name="boss" attr.type="boolean"><default>False</default></key>'


def summarize(net):
    """Returns the labels, and the ties as "a>b" or "a-b"."""
    ties = (f"{i}>{j}" if net.directed else f"{i}-{j}" for i, j in get_arcs(net) if net.directed or i < j)
    return "".join(net.labels), " ".join(sorted(ties))


@pytest.mark.parametrize(
    ("text", "labels", "ties"),
    [
        ("# Directed graph: a.txt\n# Nodes: 4 Edges: 2\n# FromNodeId\tToNodeId\n0\t1\n2\t1\n", "0123", "0>1 2>1"),
        ("#Undirected graph\n#Nodes: 2 Edges: 1\n0 1\n", "01", "0-1"),
        ("# Directed graph\n# Nodes: 2 Edges: 2\n0 1\n1 0\n", "01", "0>1 1>0"),
        ("# Directed Node Graph \n# Nodes: 2 Edges: 1\n# SrcNId\tDstNId\n1\t0\n", "01", "1>0"),
        ("# directed: false\n# Directed by Lee\n1 2\n", "12", "1-2"),
        ("a -> b\nb -> c\n", "abc", "a>b b>c"),
        ("# directed\n0 1 0\n0 0 1\n0 0 0\n", "123", "1>2 2>3"),
        ("# target source\n1 2\n2 3\n", "123", "1-2 2-3"),
        ("% asym unweighted\n% 2 4 4\n1 2 \n3\t2 \n", "1234", "1>2 3>2"),
        ("% sym positive\n1 2 1 1230000\n2 3 1 1240000\n", "123", "1-2 2-3"),
        ("%%MatrixMarket matrix coordinate integer general\n% A comment\n4 4 2\n1 2 1\n2 3 1\n", "1234", "1>2 2>3"),
        ("%MatrixMarket matrix coordinate pattern symmetric\n3 3 1\n2 1", "123", "1-2"),
        ("a b {'color': 'dark red'}\nb c {'weight': np.float64(1.0)}\nc d {'weight': 0}\n", "abcd", "a-b b-c"),
        ("dl n=3\ndata:\n0 1 0\n1 0\n0 0 0 0\n", "123", "1-2"),
        ("DL N = 3 FORMAT = FULLMATRIX DIAGONAL ABSENT\nLABELS:\na,b,c\nDATA:\n1 0\n0 1\n0 0", "abc", "a>b b>c"),
        ("dl n 3\nlabels embedded\ndata:\nC B A\na 0 1 0\nb 1 0 0\nc 0 0 0", "abc", "a>b b>c"),
        ('dl n=3 format=lowerhalf diagonal=absent\nrow labels:\n"a"\nb\nc\ndata:\n1\n0 1', "abc", "a-b b-c"),
        ("dl n=3 format=upperhalf data: 0 0 1 0 0 0", "123", "1-3"),
        ("dl n=3\nlabels:\na b c\nformat=edgelist1\ndata:\n1 2\n3,2,1\n", "abc", "a>b c>b"),
        ("dl n=3 format=edgelist1\nlabels embedded:\ndata:\na b\nB c\n", "abc", "a>b b>c"),
        ("dl n=3 format=nodelist1\ndata:\n1 2 3\n2 1\n3 1\n", "123", "1-2 1-3"),
        ("dl n=3 format=nodelist1b\ndata:\n2 2 3\n0\n1 2\n", "123", "1>2 1>3 3>2"),
        (VERTICES + "*Matrix\n0 1 0\n0 0 1\n1 0 0\n", "abc", "a>b b>c c>a"),
        (VERTICES + "*Matrix\n0 1 0 0\n0 1.0 0.0 0 0\n", "abc", "a>b b>c"),
        ('*vertices 3\n1 "Lee"\n2 "Kim"\n3 "Lee"\n*edges\n1 2\n2 3\n', "123", "1-2 2-3"),
        ('*Vertices 2\n1 "&#233;"\n2 "\\"\n*Edgeslist\n1 2\n', "é\\", "\\-é"),
        (VERTICES + '*Arcs :1 "likes"\n1 2 1 l "x [1]"\n2 3 1 [1-*]\n', "abc", "a>b b>c"),
        (GEXF.format("directed", '<edge source="0" target="1"/><edge source="2" target="1"/>'), "abc", "a>b c>b"),
        (GEXF.format("directed", '<edge source="0" target="1" type="undirected"/>'), "abc", "a-b"),
        (
            GEXF.format("undirected", '<edge source="0" target="1"/><edge source="1" target="2" type="directed"/>'),
            "abc",
            "a>b b>a b>c",
        ),
        (
            GRAPHML.format(BOOLEAN_KEY + '<key id="w" for="all" attr.name="weight"><default>0</default></key>'),
            "abc",
            "a-b",
        ),
        (GRAPHML.format(BOOLEAN_KEY + '<key id="w" attr.name="weight" attr.type="int"/>'), "abc", "a-b b-c"),
    ],
)
def test_a_format_is_recognized_by_its_content(text, labels, ties):
    assert summarize(read_from_text(text, name="network.txt")) == (labels, ties)


def test_spaces_around_a_boolean_are_ignored():
    graphml = GRAPHML.format(BOOLEAN_KEY + '<key id="w" for="edge" attr.name="weight"/>')
    for text in (graphml, GEXF.format("directed", "")):
        assert read_from_text(text, name="g.xml").attribute("boss").tolist() == [True, False, False]


WRITERS = {
    "gexf": nx.write_gexf,
    "edgelist": nx.write_edgelist,
    "csv": lambda graph, path: nx.write_edgelist(graph, path, delimiter=","),
    "weighted": nx.write_weighted_edgelist,
    "net": nx.write_pajek,
    "mtx": lambda graph, path: scipy.io.mmwrite(path, nx.to_scipy_sparse_array(graph)),
}


@pytest.mark.filterwarnings("ignore:Edge attribute")
@pytest.mark.parametrize("suffix", WRITERS)
@given(seed=st.integers(0, 999), directed=st.booleans())
def test_weighted_graph_round_trips(tmp_path_factory, suffix, seed, directed):
    graph, path = nx.gnm_random_graph(7, 12, seed, directed), tmp_path_factory.mktemp("formats") / f"g.{suffix}"
    nx.set_edge_attributes(graph, dict(zip(graph.edges, np.arange(12) % 3 + 1.0, strict=True)), "weight")
    WRITERS[suffix](graph, str(path))
    net = read_network(path, nodes=range(7), directed=directed, threshold=2)
    np.testing.assert_array_equal(net.adjacency, nx.to_numpy_array(graph) >= 2)


PARTITION = "*Partition C:\\data\\team.clu (3)\n*Vertices 3\n1\n1\n2\n"
VECTOR = "*Vector age\n*Vertices 3\n 31.5\n 9999998\n 28\n*Cluster some\n1\n*Partition other\n*Vertices 2\n1\n2\n"
NETWORK = f"*Network staff\n{VERTICES}*Edges\n1 2\n\n"


@pytest.mark.parametrize("text", [NETWORK + PARTITION + VECTOR, PARTITION + VECTOR + NETWORK])
def test_pajek_partitions_and_vectors_are_attributes(text):
    net = read_from_text(text, name="staff.paj")
    assert summarize(net) == ("abc", "a-b")
    np.testing.assert_equal(net.attributes.to_dict("list"), {"team": [1, 1, 2], "age": [31.5, np.nan, 28]})


def test_a_pajek_partition_file_is_a_node_table():
    net = read_network(write_file(NETWORK, "a.net"), nodes=write_file("*Vertices 3\n1\n1\n2\n", "team.clu"))
    assert net.attribute("team").to_dict() == {"a": 1, "b": 1, "c": 2}


@pytest.mark.parametrize("parameters", ["box ic Red x_fact 2", "ic Red box x_fact 2", "X_FACT 2 ic Red box [1-*]"])
def test_pajek_vertex_parameters_come_in_any_order(parameters):
    attributes = read_from_text(f'*Vertices 1\n1 "a" 0.1 0.2 {parameters}\n', name="a.net").attributes
    assert attributes.loc["a"].to_dict() == {"x": 0.1, "y": 0.2, "shape": "box", "ic": "Red", "x_fact": 2}


def test_repeated_pajek_labels_are_kept_as_an_attribute():
    assert read_from_text('*Vertices 2\n1 "Lee"\n2 "Lee"\n', name="a.net").attribute("label").tolist() == ["Lee", "Lee"]


@pytest.mark.parametrize(
    "text",
    [
        VERTICES + '*Arcs :1 "likes"\n1 2\n*Arcs :2 "advice"\n2 3\n*Edges\n',
        VERTICES + '*Arcs :1 "likes"\n*Arcs :2 "advice"\n*Arcs\n2: 2 3 1\n1: 1 2 1\n',
        f"*Network data\\x.dat : likes\n{VERTICES}*Arcs\n1 2\n*Network advice.net\n{VERTICES}*Arcslist\n2 3\n",
        "dl n=3 nm=2\nlabels:\na b c\nmatrix labels:\nlikes advice\ndata:\n" + "0 1 0 0 0 0 0 0 0\n0 0 0 0 0 1 0 0 0",
        "dl n=3 nm=2 format=edgelist1\nlabels:\na b c\nlevel labels:\nLIKES ADVICE\ndata:\n1 2\n!\n2 3\n",
    ],
)
def test_one_of_several_relations_is_selected(text):
    with pytest.raises(ValueError, match=r"(?i)several relations.*likes.*advice.*relation="):
        read_from_text(text)
    net = read_from_text(text, relation="likes", covariates={"advice": "ties.csv"})
    assert summarize(net) == ("abc", "a>b")
    assert np.argwhere(net.covariate("advice")).tolist() == [[1, 2]]
    assert summarize(read_from_text(text, relation=2)) == ("abc", "b>c")
    with pytest.raises(ValueError, match="Unknown relation 'work'"):
        read_from_text(text, relation="work")


@pytest.mark.parametrize(
    "text", [VERTICES + "*Arcs\n1 2 1 [1]\n2 3 1 [3-5,7]\n", "from,to,Wave\na,b,1\nb,c,4\n", "wave,i,j\n1,a,b\n4,b,c\n"]
)
def test_waves_are_not_pooled(text):
    with pytest.raises(ValueError, match=r"waves.*wave="):
        read_from_text(text, directed=True)
    assert summarize(read_from_text(text, wave=1, directed=True)) == ("abc", "a>b")
    assert summarize(read_from_text(text, wave=4, directed=True)) == ("abc", "b>c")
    with pytest.raises(ValueError, match="wave"):
        read_from_text(text, wave=6)


def test_a_pajek_vertex_exists_only_at_its_times():
    text = '*Vertices 3\n1 "a" [1]\n2 "b" [1-*]\n3 "c"\n*Edges\n1 2\n2 3\n'
    assert summarize(read_from_text(text, wave=2)) == ("bc", "b-c")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("# Directed graph\n# Nodes: 9000 Edges: 1\n0 1\n", {}, "has 9,000"),
        ("% sym unweighted\n% 3 4 4\n1 2\n2 3\n", {}, "declare 3 edges, but it lists 2"),
        ("# Nodes: 3 Edges: 1\n10 20\n", {}, "declare 3 nodes, but its edges name 2"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 1\n", {}, "Truncated"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 1\n1 4 1\n", {}, "Line 3"),
        ("%%MatrixMarket matrix array real general\n900000 900000\n1\n", {}, "has 900,000"),
        ("a b {'weight': 1}\nc\n", {}, "Line 2 is not two labels"),
        ("a b {'weight': print(1)}\n", {}, "Line 1 is not two labels"),
        ("dl n=2\ndata:\n0 1 1", {}, "implies 4 values .* there are 3"),
        ("dl n=2 format=blockmatrix\ndata:\n", {}, "'blockmatrix' is not supported"),
        ("dl n=2 format=edgelist1\ndata:\n1 3\n", {}, "Unknown node '3' in line 3"),
        ("dl n=3\nlabels:\nAnn Lee, Bo, Cy\ndata:\n", {}, "must list 3 labels"),
        ("*Vertices 2\n1 New York City\n", {}, "line 2, 'York' .* quotation marks"),
        (NETWORK + "*Vector age\n*Vertices 3\n1\n", {}, "'age' declares 3 vertices, but has 1"),
        (GEXF.format("directed", '<edge source="0" target="1" start="1"/><edge source="1" target="2"/>'), {}, "waves"),
        (GEXF.format("directed", '<edge source="0" target="9"/>'), {}, "Unknown node '9'"),
        ("id,friend1,friend2\n1,2,\n2,1,\nThanks\n", {}, "Line 4, which starts with 'Thanks'"),
        ("id,friend1,friend2\n1,02,\n2,1,\n", {}, "'2' and '02' look like one name"),
        ("from,to,relation\na,b,friend\nb,c,enemy\n", {}, "2 relations: enemy, friend"),
        ("name,Q5,Q6\na,b;c,b\nb,a,c\nc,a,a\n", {}, r"relation=\["),
        ("from,to\n1,2\n3,NA\n", {}, "line 3 has no target"),
        (VERTICES + '*Arcs "likes"\n1 2\n*Arcs "advice"\n2 3\n', {}, "several relations"),
        (NETWORK, {"wave": 1}, "no waves"),
        ("from,to\na,b\n", {"relation": "x"}, "no relations"),
        ("0,1,0,0\n1,0,0,0\n0,0,0,0\n0,0,0,0\n", {"wave": 2}, "no waves"),
    ],
)
def test_invalid_files_are_rejected(text, options, message):
    with pytest.raises(ValueError, match=message):
        read_from_text(text, name="network.txt", **options)


@pytest.mark.skipif(not LAZEGA.is_dir(), reason="../shared/data may not be redistributed, and is absent")
def test_the_published_dl_file():
    net = read_network(LAZEGA / "lazega.dat", relation="co-work", self_ties="drop")
    np.testing.assert_array_equal(net.adjacency, np.loadtxt(LAZEGA / "ELwork.dat"))
