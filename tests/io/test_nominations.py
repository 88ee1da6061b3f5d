"""Nomination sheets and adjacency lists."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ergmjax import Network, datasets, read_network
from tests.io.files import get_arcs, read_from_text, write_file

ALTERS = {"Ann": ["Bo", "Cy"], "Bo": ["Ann", "Di", "Ed"], "Cy": ["Di"], "Di": [], "Ed": ["Cy", "Ann"]}
ARCS = {(ego, alter) for ego, alters in ALTERS.items() for alter in alters}
NUMBERS = {name: str(number) for number, name in enumerate(ALTERS, 1)}


def format_columns(header, padding=""):
    return (
        header + "\n" + "".join(",".join([ego, *alters, *[padding] * 3][:4]) + "\n" for ego, alters in ALTERS.items())
    )


def format_cells(header, separator, template='{},"{}"'):
    return header + "".join(template.format(ego, separator.join(alters)) + "\n" for ego, alters in ALTERS.items())


def number_labels(text):
    for name, number in NUMBERS.items():
        text = text.replace(name, number)
    return text


SURVEYS = [
    format_columns("name,friend1,friend2,friend3"),
    format_columns("ID,Friend 1,Friend 2,Friend 3", "NA"),
    format_columns("ego,alter,alter2,alter3", "-"),
    format_columns("Student,1st choice,2nd choice,3rd choice", "none"),
    format_columns("id,nom_a,nom_b,nom_c").replace(",", ";"),
    "Class 4b\n\n" + format_columns("pupil,friend1_w1,friend2_w1,friend3_w1"),
    format_cells("name,friends\n", ";", "{},{}"),
    format_cells("name,friends\n", ", "),
    format_columns("id,friends,,"),
    format_cells("friends,name\n", ";", "{1},{0}"),
    format_cells("name,friends\n", " "),
    format_cells("name,friends\n", "\n"),
    format_cells("name;friends\n", ", ", "{};{}"),
    format_cells("name,Who do you like?\n", " and "),
    format_cells("name,friends\n", "', '", "{},\"['{}']\"").replace("['']", "[]"),
]


@pytest.mark.parametrize("text", SURVEYS)
@pytest.mark.parametrize("is_numeric", [False, True])
def test_a_survey_gives_every_nomination_as_a_directed_tie(text, is_numeric):
    net = read_from_text(number_labels(text) if is_numeric else text)
    expected = {(NUMBERS[ego], NUMBERS[alter]) for ego, alter in ARCS} if is_numeric else ARCS
    assert (net.n, net.directed, get_arcs(net), list(net.attributes)) == (5, True, expected, [])
    assert not np.isnan(net.adjacency).any()


@pytest.mark.parametrize(
    "text",
    [
        format_columns("ego,first,second,third"),
        format_columns("name,Q1_1,Q1_2,Q1_3"),
        format_columns("name,Friends,,"),
        format_columns("")[1:],
        format_cells("name,friends\n", ",", "{},{}").replace(",\n", "\n"),
        format_cells("source,target\n", "|"),
        format_cells("", " ", "{} {}"),
        format_cells("", ",", "{},{}").replace(",\n", "\n"),
        format_cells("", ", ", "{}: {}"),
        format_cells("", " ", "{} -> {}"),
        format_cells("", ";", "{},{}"),
    ],
)
def test_other_lists_of_names(text):
    assert get_arcs(read_from_text(text, directed=True)) == ARCS


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize("is_numeric", [False, True])
def test_sampson_as_pandas_writes_his_nominations(is_numeric, in_memory):
    """Columns with gaps are floats, so pandas writes their labels as 2.0."""
    expected = datasets.sampson()
    labels = np.arange(1, 19) if is_numeric else np.array(expected.labels)
    sheet = pd.DataFrame([dict(enumerate(labels[row == 1])) for row in expected.adjacency]).add_prefix("like")
    sheet.insert(0, "monk", labels)
    sheet["group"] = expected.attribute("group").to_numpy()
    net = Network(sheet) if in_memory else read_from_text(sheet.to_csv(index=False))
    np.testing.assert_array_equal(net.adjacency, expected.adjacency)
    assert net.attribute("group").tolist() == expected.attribute("group").tolist()


def test_other_columns_are_attributes_and_need_not_come_last():
    net = read_from_text("Timestamp,id,name,age,friend1,friend2\nt,1,Ann,9,Bo,\nt,2,Bo,10,Ann,Cy\nt,3,Cy,9,,\n")
    assert get_arcs(net) == {("Ann", "Bo"), ("Bo", "Ann"), ("Bo", "Cy")}
    assert net.attribute("age").to_dict() == {"Ann": 9, "Bo": 10, "Cy": 9}


def test_a_name_can_hold_a_comma():
    net = read_from_text('name,friends\n"Lee, Ann","Ray, Bo; Orr, Cy"\n"Ray, Bo","Lee, Ann"\n"Orr, Cy",\n')
    assert get_arcs(net) == {("Lee, Ann", "Ray, Bo"), ("Lee, Ann", "Orr, Cy"), ("Ray, Bo", "Lee, Ann")}
    assert read_from_text('from,to\n"Lee, Ann","Lee, Bo"\n"Lee, Bo","Orr, Ann"\n').n == 3


def test_the_ties_of_a_nonrespondent_are_missing():
    text = "name,friend1,friend2\nAnn,Bo,Cy\nBo,Ann,\n"
    with pytest.raises(ValueError, match="'Cy' in line 2 has no row"):
        read_from_text(text)
    np.testing.assert_array_equal(
        read_from_text(text, blanks="missing").adjacency, [[0, 1, 1], [1, 0, 0], [np.nan, np.nan, 0]]
    )
    np.testing.assert_array_equal(read_from_text(text, blanks="zero").adjacency[2], 0)
    assert np.isnan(read_from_text(text, "id\nAnn\nBo\nCy\nDi\n").adjacency).sum(axis=1).tolist() == [0, 0, 3, 3]


def test_one_of_several_relations_is_selected():
    text = "id,friend1,friend2,advice1,advice2\n1,2,3,3,\n2,1,,3,1\n3,,,2,\n"
    with pytest.raises(ValueError, match="several relations: 'friend', 'advice'"):
        read_from_text(text)
    net = read_from_text(text, relation="friend", covariates={"advice": "ties.csv"})
    assert (get_arcs(net), list(net.attributes)) == ({("1", "2"), ("1", "3"), ("2", "1")}, [])
    assert net.covariate("advice").tolist() == [[0, 0, 1], [1, 0, 1], [0, 1, 0]]


@given(st.integers(0, 999), st.integers(3, 12), st.booleans(), st.sampled_from(["g.adjlist", "g.txt"]))
def test_networkx_adjacency_list_round_trips(tmp_path_factory, seed, n, directed, name):
    graph, path = nx.gnp_random_graph(n, 0.3, seed, directed), tmp_path_factory.mktemp("lists") / name
    nx.write_adjlist(graph, path)
    np.testing.assert_array_equal(read_network(path, directed=directed).adjacency, nx.to_numpy_array(graph))


def test_an_adjacency_list_that_names_each_edge_twice_is_undirected():
    net = read_from_text("1 2 3 4\n2 1 3\n3 1 2\n4 1\n5\n")
    assert repr(net) == "<Network: 5 nodes, 4 undirected ties>"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,node1,node2\n1,1,2\n2,2,3\n3,3,4\n", {"12", "23", "34"}),
        ("source,target,witness1,witness2\na,b,c,\nb,c,a,\n", {"ab", "bc"}),
        ("from;to;weight\n1;2;1,3\n2;3;2,1\n3;1;1,2\n", {"12", "23", "31"}),
        ("1 2 3\n2 3 1\n3 1 2\n4 1 2\n", {"12", "23", "31", "41"}),
    ],
)
def test_edge_list_is_not_parsed_as_nominations(text, expected):
    assert set(map("".join, get_arcs(read_network(write_file(text), directed=True, threshold=1)))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Timestamp,Your name,Who are your friends?\n2024/01/01,a,"b, c"\n2024/01/02,b,a\n2024/01/03,c,\n', "ab ac ba"),
        ("name,age,best_friend\na,9,b\nb,10,c\nc,11,a\nd,9,a\n", "ab bc ca da"),
        ("id,age,friends\n1,20,2;3\n2,21,1\n3,22,\n", "12 13 21"),
        ("Timestamp,id,friends\n2024/01/01,1,2;3\n2024/01/02,2,1\n2024/01/03,3,\n", "12 13 21"),
        ('Q1,Q2_1,Q2_2\nName?,Friend 1,Friend 2\n"{""ImportId"":1}","{}","{}"\na,b,c\nb,a,\nc,,\n', "ab ac ba"),
        ('name,friends\na,"b\nc\nd"\nb,"a\nc\nd"\nc,\nd,\n', "ab ac ad ba bc bd"),
        ("from,to,,\na,b,c,d\nb,c,,\nc,,,\nd,,,\n", "ab ac ad bc"),
        ("# x.py\n# GMT Sun\n# \na,b,d\nb\nc,d\nd\n", "ab ad cd"),
        ('"","V1","V2"\n"1",1,2\n"2",1,3\n"3",1,4\n"4",2,3\n', "12 13 14 23"),
        (",node1,node2\n0,0,1\n1,1,2\n2,2,3\n", "01 12 23"),
        ("from to\n1 a b\n2 b c\n", "ab bc"),
    ],
)
def test_exports_of_survey_tools_and_data_frames(text, expected):
    assert set(map("".join, get_arcs(read_from_text(text, directed=True)))) == set(expected.split())


def test_names_with_commas_that_are_joined_by_commas():
    net = read_from_text('name,friends\n"Lee, Ann","Wu, Bo, Ng, Cy"\n"Wu, Bo","Lee, Ann"\n"Ng, Cy",\n')
    assert get_arcs(net) == {("Lee, Ann", "Wu, Bo"), ("Lee, Ann", "Ng, Cy"), ("Wu, Bo", "Lee, Ann")}


def test_a_word_can_be_the_code_for_no_nominee():
    assert get_arcs(read_from_text("name,friend1,friend2\na,b,dk\nb,dk,\n", missing="dk")) == {("a", "b")}
    with pytest.raises(ValueError, match="missing must be a number"):
        read_from_text("from,to\na,b\n", missing="dk")
