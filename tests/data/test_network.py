"""Conversion between networks and in-memory objects."""

import pickle
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from ergmjax import Network
from ergmjax.io.limits import MAX_NODES

NAN = np.nan
PATH_GRAPH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
LABELS = ["a", "b", "c"]


def make_edge_list(*rows, columns=("source", "target")):
    return pd.DataFrame(map(tuple, rows), columns=list(columns))


def assert_same_network(net, other):
    assert (net.labels, net.directed) == (other.labels, other.directed)
    np.testing.assert_array_equal(net.adjacency, other.adjacency)


@st.composite
def draw_network(draw):
    names = ["NA", "007", "7", "1.0", "1", "0", "a b", "é", "source", "target", "id", "V1", "V2"]
    labels = draw(st.lists(st.sampled_from(names), min_size=2, max_size=6, unique=True))
    n, directed, random = len(labels), draw(st.booleans()), np.random.default_rng(draw(st.integers(0, 999)))
    ties = random.choice(draw(st.sampled_from([[0], [0, 1], [0, 1, NAN]])), (n, n))
    ties = np.triu(ties, 1) + (np.tril(ties, -1) if directed else np.triu(ties, 1).T)
    nodes = {
        "id": labels,
        "code": random.choice(["01", "TRUE", "NA"], n),
        "age": random.integers(0, 90, n),
        "score": [NAN, *random.normal(size=n - 1)],
        "smokes": random.random(n) < 0.5,
        "size": pd.Categorical(random.choice(["small", "big"], n), ["small", "medium", "big"], ordered=True),
    }
    return Network(ties, nodes=nodes, directed=directed, covariates={"d": random.normal(size=(n, n))})


@given(draw_network())
def test_every_conversion_round_trips(net):
    assert_same_network(net, Network(net.to_edge_list()))
    assert_same_network(net, Network(net.to_matrix()))
    for ties in (net.to_numpy(), net.to_scipy(), net.to_edge_list(), net.to_matrix()):
        restored = Network(ties, nodes=net.attributes, directed=net.directed)
        assert_same_network(net, restored)
        pd.testing.assert_frame_equal(restored.attributes, net.attributes)
    for restored in (Network(net.to_networkx()), Network(net), pickle.loads(pickle.dumps(net))):
        assert_same_network(net, restored)
        pd.testing.assert_frame_equal(restored.attributes, net.attributes, check_like=True)
        np.testing.assert_array_equal(restored.covariates["d"], net.covariates["d"])
        assert not restored.adjacency.flags.writeable


@given(draw_network(), st.randoms())
def test_the_order_of_labelled_input_does_not_matter(net, random):
    rows, columns = random.sample(net.labels, net.n), random.sample(net.labels, net.n)
    distance = pd.DataFrame(net.covariates["d"], net.labels, net.labels).loc[columns, rows]
    ties = net.to_matrix().loc[rows, columns]
    restored = Network(ties, nodes=net.attributes, directed=net.directed, covariates={"d": distance})
    assert_same_network(net, restored)
    np.testing.assert_array_equal(restored.covariates["d"], net.covariates["d"])


@pytest.mark.parametrize("directed", [False, True])
def test_agrees_with_networkx(directed):
    graph = nx.gnp_random_graph(12, 0.3, seed=1, directed=directed)
    expected = nx.to_numpy_array(graph)
    assert Network(graph).directed == directed
    for ties in (
        graph,
        nx.to_scipy_sparse_array(graph),
        nx.to_pandas_adjacency(graph),
        expected > 0,
        expected.tolist(),
    ):
        np.testing.assert_array_equal(Network(ties, directed=directed).adjacency, expected)
    net = Network(nx.to_pandas_edgelist(graph), nodes=range(12), directed=directed)
    np.testing.assert_array_equal(net.adjacency, expected)
    assert net.to_networkx().adj == nx.relabel_nodes(graph, str).adj


@pytest.mark.parametrize(
    ("nodes", "labels", "columns"),
    [
        ({"g": LABELS, "x": [5, 6, 7]}, ["1", "2", "3"], ["g", "x"]),
        ({"x": [5, 6, 7], "ID": LABELS}, LABELS, ["x"]),
        ({"x": {"a": 5, "b": 6, "c": 7}}, LABELS, ["x"]),
        (pd.DataFrame({"g": ["u", "u", "v"]}), ["1", "2", "3"], ["g"]),
        (pd.DataFrame({"name": LABELS, "x": [5, 6, 7]}), LABELS, ["name", "x"]),
        (pd.DataFrame({"x": [5, 6, 7]}, index=LABELS), LABELS, ["x"]),
        (LABELS, LABELS, []),
        ({}, ["1", "2", "3"], []),
    ],
)
def test_labels_of_an_unlabelled_matrix(nodes, labels, columns):
    net = Network(PATH_GRAPH, nodes=nodes)
    assert (list(net.labels), list(net.attributes)) == (labels, columns)
    np.testing.assert_array_equal(net.adjacency, PATH_GRAPH)


def test_a_node_table_sets_the_order_and_keeps_isolates():
    nodes = pd.DataFrame({"name": ["c", "z", "a", "b"], "x": [3, 0, 1, 2]})
    net = Network(make_edge_list("ab", "bc"), nodes=nodes)
    assert net.attribute("x").to_dict() == {"c": 3, "z": 0, "a": 1, "b": 2}
    assert net.adjacency.sum(axis=1).tolist() == [1, 0, 1, 2]


def test_missing_tie_is_not_a_networkx_edge():
    net = Network([[0, 1, np.nan], [1, 0, 0], [np.nan, 0, 0]], nodes=LABELS)
    graph = net.to_networkx()
    assert list(graph.edges) == [("a", "b")]
    for converted in (graph, graph.to_directed()):
        np.testing.assert_array_equal(Network(converted).adjacency, net.adjacency)
    np.testing.assert_array_equal(Network(graph.subgraph("ac")).adjacency, [[0, np.nan], [np.nan, 0]])
    with pytest.raises(ValueError, match="missing ties are noted by label"):
        Network(nx.relabel_nodes(graph, str.upper))
    graph.add_edge("c", "a")
    assert Network(graph).adjacency[0, 2] == 1


def test_integer_index_can_hold_labels():
    edge_list = make_edge_list((10, 20), (20, 30))
    by_index = Network(edge_list, nodes=pd.DataFrame({"age": [3, 1, 2]}, [30, 10, 20]))
    assert by_index.attribute("age").to_dict() == {"30": 3, "10": 1, "20": 2}
    with pytest.raises(ValueError, match="row numbers or the column 'age'"):
        Network(edge_list, nodes=pd.DataFrame({"age": [30, 10, 20]}, [10, 20, 30]))


def test_filtered_index_does_not_mask_an_unknown_node():
    nodes = pd.DataFrame({"node": range(1, 7)}).query("node != 5")
    with pytest.raises(ValueError, match="Unknown node '5'"):
        Network(make_edge_list((1, 2), (3, 5)), nodes=nodes)


def test_a_series_is_not_paired_with_other_labels_by_position():
    with pytest.raises(ValueError, match="another order"):
        Network(PATH_GRAPH, nodes={"id": LABELS, "x": pd.Series([1, 2, 3], LABELS[::-1])})


def test_cross_tabulation_is_not_an_edge_list():
    edge_list = make_edge_list((10, 20), (20, 30))
    with pytest.raises(ValueError, match="row '10' but no such column"):
        Network(pd.crosstab(edge_list.iloc[:, 0], edge_list.iloc[:, 1]), directed=True)


def test_a_table_adds_to_a_graph_by_label_or_by_position():
    graph = nx.path_graph(LABELS)
    nx.set_node_attributes(graph, {"a": 1, "b": 2, "c": 3}, "x")
    by_label = Network(graph, nodes={"id": ["c", "b", "a"], "y": [30, 20, 10]})
    by_position = Network(graph, nodes={"y": [10, 20, 30]}, label_column=False)
    for net in (by_label, by_position):
        assert net.attributes.loc["c"].to_dict() == {"x": 3, "y": 30}


def test_attribute_dtypes_are_normalized():
    nodes = {"n": pd.array([1, 2, 3], "Int8"), "b": pd.array([True, False, True]), "x": np.ones(3, "f4"), "s": LABELS}
    net = Network(PATH_GRAPH, nodes=nodes)
    assert [str(net.attribute(name).dtype) for name in nodes] == ["int64", "bool", "float64", "str"]


@pytest.mark.parametrize(("rule", "expected"), [("mutual", [1, 0, 0, NAN, 0, NAN]), ("either", [1, 1, 0, 1, NAN, NAN])])
def test_symmetrizing_propagates_missing_ties(rule, expected):
    upper, ties = np.triu_indices(4, 1), np.zeros((4, 4))
    ties[upper], ties.T[upper] = [1, 1, 0, 1, 0, NAN], [1, 0, 0, NAN, NAN, NAN]
    adjacency = Network(ties, symmetrize=rule).adjacency
    np.testing.assert_array_equal([adjacency[upper], adjacency.T[upper]], [expected, expected])


WEIGHT_COLUMNS = ("source", "target", "weight")
FRIEND_COLUMNS = ("source", "target", "friend")


@pytest.mark.parametrize(
    ("ties", "message", "option"),
    [
        (np.triu(PATH_GRAPH), r"asymmetric.*\('1', '2'\).*either", {"symmetrize": "either"}),
        (PATH_GRAPH * 3, r"valued.*\('1', '2'\) has 3.*threshold", {"threshold": 2}),
        (PATH_GRAPH + np.diag([0, 1, 0]), "'2' has a self-tie.*self_ties", {"self_ties": "drop"}),
        (make_edge_list("ab", "bc", "cc"), "'c' has a self-tie in row 3", {"self_ties": "drop"}),
        (make_edge_list("ab", "bc", "ab"), "Duplicate.*row 1 and row 3.*duplicates", {"duplicates": "merge"}),
        (make_edge_list("ab", "bc", "ba", "cb", "ac"), "both ways.*directed=True", {"symmetrize": "mutual"}),
        (nx.MultiGraph(["ab", "bc", "ab"]), "Duplicate", {"duplicates": "merge"}),
        (nx.Graph([("a", "b", {"weight": 4}), "bc"]), "valued", {"value_column": False}),
        (
            make_edge_list(("a", "b", 1), ("b", "c", 1), ("a", "c", 0), columns=FRIEND_COLUMNS),
            "'friend'",
            {"value_column": "friend"},
        ),
        (pd.DataFrame([[1, 2], [2, 3]]), "either a matrix or an edge list", {"layout": "edges"}),
        ([("a", "b"), ("b", "c")], "not a number", {"layout": "edges"}),
    ],
)
def test_error_names_the_option_that_resolves_it(ties, message, option):
    with pytest.raises(ValueError, match=message):
        Network(ties)
    np.testing.assert_array_equal(Network(ties, **option).adjacency, PATH_GRAPH)


@pytest.mark.parametrize(
    ("ties", "options", "message"),
    [
        (make_edge_list(("Ann", "bob")), {"nodes": ["Ann", "Bob"]}, "Unknown node 'bob' in row 1. Did you mean 'Bob'"),
        (make_edge_list("ab"), {"nodes": {"id": [1, 2], "name": ["a", "b"]}}, 'label_column="name"'),
        (make_edge_list(("a", None)), {}, "row 1 has no target"),
        (
            make_edge_list(("a", "b", 1), ("a", "b", 0), columns=WEIGHT_COLUMNS),
            {"duplicates": "merge"},
            "values differ",
        ),
        (pd.DataFrame(PATH_GRAPH, LABELS, LABELS), {"nodes": [*LABELS, "d"]}, "no row for the node 'd'"),
        (pd.DataFrame(PATH_GRAPH, LABELS, ["a", "b", "d"]), {}, "row 'c' but no such column"),
        (nx.DiGraph(["ab"]), {"directed": False}, "asymmetric"),
        (nx.Graph([(1, "1")]), {}, "'1' appears twice"),
        (nx.path_graph(3), {"nodes": {"g": ["u", "u", "v"]}}, "label_column=False"),
        (nx.path_graph(3), {"nodes": {"rank": [2, 0, 1]}}, "attributes have none.*label_column=False"),
        (PATH_GRAPH, {"nodes": ["a", "b"]}, "3 rows, but there are 2 nodes"),
        (PATH_GRAPH, {"nodes": ["a", "b", "a"]}, "'a' appears twice .row 1 and row 3"),
        (PATH_GRAPH, {"nodes": {"x": [1, 2, 3], "y": [1]}}, "lengths"),
        (PATH_GRAPH, {"nodes": "nodes.csv"}, "read_network"),
        (PATH_GRAPH, {"directed": "yes"}, "True or False"),
        (PATH_GRAPH, {"directed": True, "symmetrize": "mutual"}, "cannot go with"),
        (PATH_GRAPH, {"symmetrize": "mutal"}, "Did you mean 'mutual'"),
        (PATH_GRAPH, {"threshold": 0}, "positive"),
        (PATH_GRAPH, {"covariates": [PATH_GRAPH]}, "map names"),
        (PATH_GRAPH, {"covariates": {"d": np.ones((2, 2))}}, "covariate 'd'.*2 rows"),
        (make_edge_list("ab", "bc"), {"covariates": {"d": PATH_GRAPH}}, "no labels.*no order"),
        (np.zeros((4, 3, 3)), {}, "one graph of the batch"),
        (np.zeros((0, 0)), {}, "no nodes"),
        ("edges.csv", {}, "read_network"),
    ],
)
def test_invalid_arguments_raise(ties, options, message):
    with pytest.raises(ValueError, match=message):
        Network(ties, **options)


def test_missing_ties_stay_missing():
    expected = np.array([[0, 1, NAN], [1, 0, 0], [NAN, 0, 0]])
    coded = np.nan_to_num(expected, nan=9)
    for net in (
        Network(coded, missing=9),
        Network(expected * 5, threshold=1),
        Network(np.ma.masked_equal(coded, 9)),
        Network(pd.DataFrame(expected, LABELS, LABELS).astype("Int64")),
        Network(make_edge_list(("a", "b", 1), ("c", "a", None), ("b", "c", 0), columns=WEIGHT_COLUMNS)),
    ):
        np.testing.assert_array_equal(net.adjacency, expected)
        assert repr(net) == "<Network: 3 nodes, 1 undirected tie, 1 missing>"


def test_covariates_from_lists_of_pairs():
    edge_list = make_edge_list(("c", "a", 2.5), columns=("from", "to", "km"))
    covariates = {"far": edge_list, "knows": nx.Graph(["ca"]), "net": Network(PATH_GRAPH, nodes=["b", "a", "c"])}
    undirected, directed = (
        Network(PATH_GRAPH, nodes=LABELS, directed=flag, covariates=covariates) for flag in (False, True)
    )
    assert undirected.covariate("far").tolist() == [[0, 0, 2.5], [0, 0, 0], [2.5, 0, 0]]
    assert directed.covariate("far").tolist() == [[0, 0, 0], [0, 0, 0], [2.5, 0, 0]]
    assert directed.covariate("knows").tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]
    assert directed.covariate("net").tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]


def test_missing_values_raise_only_on_access():
    incomplete, diagonal = np.where(PATH_GRAPH, NAN, 1), np.where(np.eye(3), np.inf, 2)
    net = Network(
        PATH_GRAPH, nodes={"id": LABELS, "age": [1, None, 3]}, covariates={"gap": incomplete, "diagonal": diagonal}
    )
    np.testing.assert_array_equal(net.covariate("diagonal"), 2 - 2 * np.eye(3))
    with pytest.raises(ValueError, match="'age' is missing for the node 'b'"):
        net.attribute("age")
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        net.attribute("Age")
    with pytest.raises(ValueError, match=r"'gap' is missing for the pair \('a', 'b'\)"):
        net.covariate("gap")


def test_network_is_immutable():
    ties, nodes = PATH_GRAPH.astype(float), pd.DataFrame({"id": LABELS, "x": [1, 2, 3]})
    net = Network(ties, nodes=nodes, covariates={"d": ties})
    ties[:], nodes.loc[0, "x"] = 0, 9
    copied = net.attributes
    copied.loc["a", "x"] = 9
    for array in (net.adjacency, net.covariates["d"], np.asarray(net)):
        np.testing.assert_array_equal(array, PATH_GRAPH)
        assert not array.flags.writeable
    assert net.attribute("x").tolist() == [1, 2, 3]
    with pytest.raises(AttributeError):
        net.directed = True


def test_with_ties_changes_only_the_ties():
    net = Network(PATH_GRAPH, nodes={"id": LABELS, "x": [1, 2, 3]}, covariates={"d": PATH_GRAPH})
    other = net.with_ties(np.ones((3, 3), "f4") - np.eye(3, dtype="f4"))
    assert repr(other) == "<Network: 3 nodes, 3 undirected ties; attributes: x; covariates: d>"
    assert other.labels == net.labels
    np.testing.assert_array_equal(net.adjacency, PATH_GRAPH)
    with pytest.raises(ValueError, match="asymmetric"):
        net.with_ties(np.triu(PATH_GRAPH))


def test_the_size_limit():
    assert Network(scipy.sparse.coo_array((MAX_NODES, MAX_NODES))).n == MAX_NODES
    with pytest.raises(ValueError, match=r"has 1,000,000\..* 8,000,000 MB"):
        Network(scipy.sparse.coo_array((10**6, 10**6)))
    for ties in (nx.empty_graph(3000), pd.DataFrame({"from": range(2999), "to": range(1, 3000)})):
        with pytest.raises(ValueError, match="has 3,000"):
            Network(ties)


def test_reading_needs_neither_jax_nor_networkx():
    code = "import sys, ergmjax; ergmjax.datasets.sampson(); assert not {'jax', 'networkx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
