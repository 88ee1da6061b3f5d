"""Networks from tables: delimited text and workbooks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ergmjax import read_network
from tests.io.files import get_arcs, read_from_text, write_file

DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(
    not DATA_DIRECTORY.is_dir(), reason="../shared/data may not be redistributed, and is absent"
)

EDGES = "source,target\nAnn,Bo\nBo,Cy\nCy,Ann\nDi,Bo\n"
NODES = "id,age,score,smokes,job\nAnn,31,1.5,TRUE,a b\nBo,45,-2,FALSE,c\nCy,28,0.25,TRUE,c\nDi,50,3,FALSE,d\n"
UNLABELLED = "0,1,0,0\n0,0,1,0\n1,0,0,0\n0,1,0,0\n"
LABELLED = ",Bo,Ann,Cy,Di\nDi,1,0,0,0\nAnn,1,0,0,0\nBo,0,0,1,0\nCy,0,1,0,0\n"
ARCS = {("Ann", "Bo"), ("Bo", "Cy"), ("Cy", "Ann"), ("Di", "Bo")}
ATTRIBUTES = pd.DataFrame(
    {"age": [31, 45, 28, 50], "score": [1.5, -2, 0.25, 3], "smokes": [True, False] * 2, "job": ["a b", "c", "c", "d"]},
    pd.Index(["Ann", "Bo", "Cy", "Di"], name="id"),
)


def make_line_mapper(transform):
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


FORMAT_VARIANTS = {
    "clean": lambda text: text,
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces": make_line_mapper(lambda line: " " + "   ".join(f'"{cell}"' for cell in line.split(",")) + " "),
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "stray spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,\n", 2) + ",,\n",
    "empty margins": make_line_mapper(lambda line: f",{line},"),
    "title": lambda text: "The survey of 2020\n\n" + text,
    "padded title": lambda text: "The survey,,,\n" + text,
    "comments": lambda text: "# From the survey, wave 1\n" + text + "# The end\n",
    "capitals": lambda text: text.replace("source,target", "SOURCE,Target").replace("id,", "ID,"),
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
@pytest.mark.parametrize("ties", [EDGES, EDGES.partition("\n")[2], UNLABELLED, LABELLED], ids=range(4))
def test_formatting_variants_give_the_same_network(ties, variant):
    net = read_from_text(FORMAT_VARIANTS[variant](ties), FORMAT_VARIANTS[variant](NODES), directed=True)
    assert get_arcs(net) == ARCS
    pd.testing.assert_frame_equal(net.attributes, ATTRIBUTES)


def add_row_numbers(text, first=1):
    return "".join(f'"{number}",{line}\n' for number, line in enumerate(text.splitlines(), first))


@pytest.mark.parametrize(
    "ties",
    [
        "to,from,year\nBo,Ann,1999\nCy,Bo,2000\nAnn,Cy,2001\nBo,Di,2002\n",
        EDGES.replace("source,target", "who,whom"),
        EDGES.replace("Cy,Ann", "source,target\nCy,Ann"),
        "Friends, 2020\n" + EDGES,
        '"","from","to"\n' + add_row_numbers(EDGES.partition("\n")[2]),
        '"","V1","V2"\n' + add_row_numbers(EDGES.partition("\n")[2]),
        ",0,1\n" + add_row_numbers(EDGES.partition("\n")[2], first=0),
        '"","V1","V2","V3","V4"\n' + add_row_numbers(UNLABELLED),
        "V1,V2,V3,V4\n" + UNLABELLED,
        '"","X1","X2","X3","X4"\n' + add_row_numbers(UNLABELLED),
        "Ann Bo Cy Di\n" + UNLABELLED.replace(",", " "),
        "target_id,source_id\nBo,Ann\nCy,Bo\nAnn,Cy\nBo,Di\n",
        EDGES.replace("source,target", "person1,person2"),
        EDGES.replace("source,target", "character1,character2"),
        EDGES.replace("source,target", "0,1"),
        "Friends,\n" + EDGES,
        "Ann Bo {}\nBo Cy {}\nCy Ann {}\nDi Bo {}\n",
        "Ann,Bo,Cy,Di\n" + UNLABELLED,
        LABELLED[1:].replace(",", " "),
        '"from" "to"\n' + add_row_numbers(EDGES.partition("\n")[2]).replace(",", " "),
        "Who names whom in the year 2020\n" + UNLABELLED.replace(",", " "),
        LABELLED.replace(",Bo,Ann", "name,BO,ANN"),
        "Di,0,0,1,0\nAnn,0,0,1,0\nBo,0,0,0,1\nCy,0,1,0,0\n",
        UNLABELLED.replace("0", "FALSE").replace("1", "TRUE"),
        "-,1,0,0\n0,-,1,0\n1,0,-,0\n0,1,0,-\n",
        ",1,0,0\n0,,1,0\n1,0,,0\n0,1,0,\n",
    ],
)
def test_layouts_that_r_pandas_and_spreadsheets_write(ties):
    assert get_arcs(read_from_text(ties, NODES, directed=True)) == ARCS


@pytest.mark.parametrize("header", ["id", "name"])
def test_row_numbers_in_a_node_table_are_not_labels(header):
    first, _, rest = NODES.replace("id", header).partition("\n")
    net = read_from_text(EDGES, f'"",{first}\n{add_row_numbers(rest)}')
    pd.testing.assert_frame_equal(net.attributes, ATTRIBUTES)


@given(
    labels=st.lists(
        st.sampled_from(["NA", "007", "7", "1.0", "1", "0", "TRUE", "#tag", "a, b", 'say "x"', "é;", "null"]),
        min_size=2,
        max_size=7,
        unique=True,
    ),
    seed=st.integers(0, 999),
    separator=st.sampled_from(",;\t"),
)
def test_pandas_csv_files_round_trip(tmp_path_factory, labels, seed, separator):
    directory, rng, n = tmp_path_factory.mktemp("files"), np.random.default_rng(seed), len(labels)
    ties = np.where(np.eye(n), 0, rng.choice([0, 1, np.nan], (n, n)))
    distance, score = rng.random((n, n)), rng.normal(size=n)
    pairs = [(labels[i], labels[j], ties[i, j]) for i, j in np.argwhere(ties != 0)]
    pd.DataFrame(pairs, columns=["from", "to", "weight"]).to_csv(directory / "edges", sep=separator, index=False)
    pd.DataFrame(ties, labels, labels).iloc[::-1].to_csv(directory / "matrix", sep=separator)
    pd.DataFrame(distance, labels, labels).iloc[::-1].to_csv(directory / "d", sep=separator)
    pd.DataFrame({"score": score, "id": labels}).to_csv(directory / "nodes", sep=separator, index=False)
    for name in ("edges", "matrix"):
        net = read_network(
            directory / name, nodes=directory / "nodes", directed=True, covariates={"d": directory / "d"}
        )
        assert list(net.labels) == labels
        np.testing.assert_array_equal(net.adjacency, ties)
        np.testing.assert_array_equal(net.covariates["d"], distance)
        np.testing.assert_array_equal(net.attribute("score"), score)


def test_column_labels_mangled_by_r_make_names():
    net = read_from_text('"","X007","Ann.Lee","NA."\n"Ann Lee",1,0,0\n"007",0,0,1\n"NA",0,0,0\n', directed=True)
    assert get_arcs(net) == {("Ann Lee", "007"), ("007", "NA")}


def test_wave_in_the_first_column_is_not_an_endpoint():
    assert get_arcs(read_from_text("wave,i,j\n1,2,3\n1,3,4\n1,4,1\n1,5,2\n", directed=True, threshold=1)) == set(
        zip("2345", "3412", strict=True)
    )


def test_row_names_and_one_attribute():
    assert read_from_text("from,to\nAnn,Bo\n", ",age\nAnn,31\nBo,45\n").attribute("age").to_dict() == {
        "Ann": 31,
        "Bo": 45,
    }


def test_oversized_edge_list_is_rejected_from_its_preview():
    Path("ties.csv").write_bytes(b"from,to\n" + b"".join(b"%d,%d\n" % (k, k + 1) for k in range(400_000)) + b"\xff")
    with pytest.raises(ValueError, match=r"In its first lines.*at most 2,048"):
        read_network("ties.csv")


def test_oversized_node_table_or_sheet_is_rejected_from_its_preview(monkeypatch):
    Path("nodes.csv").write_bytes(b"id,age\n" + b"".join(b"n%d,30\n" % k for k in range(500_000)) + b"\xff")
    with pytest.raises(ValueError, match=r"nodes.csv: In its first lines.*at most 2,048"):
        read_network(write_file(EDGES), nodes="nodes.csv")
    monkeypatch.setattr("ergmjax.io.files.PREVIEW_ROW_COUNT", 2100)
    pd.DataFrame({"from": range(17_000), "to": range(1, 17_001)}).to_excel("ties.xlsx", index=False)
    with pytest.raises(ValueError, match=r"ties.xlsx: In its first lines.*at most 2,048"):
        read_network("ties.xlsx")


def test_first_node_without_attributes_is_not_skipped_as_a_title():
    with pytest.raises(ValueError, match="a title or a node"):
        read_from_text("from,to\nBo,Cy\n", "Ann,,\nBo,1,2\nCy,2,3\n", node_columns=["id", "a", "b"])


def test_labels_after_an_attribute():
    net = read_from_text("from,to\nAnn,Bo\n", "sex,called\nF,Ann\nM,Bo\nF,Cy\n")
    assert net.attribute("sex").to_dict() == {"Ann": "F", "Bo": "M", "Cy": "F"}


def test_labels_are_preserved_without_a_node_table():
    assert read_from_text("from,to\nNA,007\n8,1.0\n2,NA\n").labels == ("NA", "007", "8", "1.0", "2")
    net = read_from_text("10 2\n2 9\n9 1\n", name="ties.txt")
    assert net.labels == ("1", "2", "9", "10")
    assert net.adjacency.sum(axis=0).tolist() == [1, 2, 2, 1]


def test_symmetric_covariate_is_not_parsed_as_labels():
    distance = "0,1,2,3\n1,0,4,5\n2,4,0,6\n3,5,6,0\n"
    net = read_from_text(EDGES, NODES, covariates={"d": write_file(distance, "d.csv")})
    np.testing.assert_array_equal(net.covariate("d"), np.loadtxt("d.csv", delimiter=","))


def test_empty_row_of_an_unlabelled_matrix_has_missing_ties():
    net = read_from_text(UNLABELLED.replace("0,0,1,0", ",,,"), directed=True)
    np.testing.assert_array_equal(net.adjacency[1], [np.nan, 0, np.nan, np.nan])


def test_attribute_dtypes_and_missing_values():
    net = read_from_text("from,to\n", 'id,sex,flag,age,money,land\na,F,T,NA,"1,200",ID\nb,F,F,3,"2,500",\n')
    assert net.attribute("sex").tolist() == ["F", "F"]
    assert net.attribute("flag").tolist() == [True, False]
    assert net.attribute("money").tolist() == ["1,200", "2,500"]
    for name, node in (("age", "a"), ("land", "b")):
        with pytest.raises(ValueError, match=f"missing for the node '{node}'"):
            net.attribute(name)


@pytest.mark.parametrize(
    ("text", "message", "option", "expected"),
    [
        ("0,1\n1,0\n", "either a matrix or an edge list", {"layout": "matrix"}, {"12", "21"}),
        ("0,1\n1,0\n", "either a matrix or an edge list", {"layout": "edges"}, {"01", "10"}),
        ("a,b\nc,d\n", "line 1 .* a header or an edge", {"header": False}, {"ab", "cd"}),
        ("a,b\nc,d\n", "line 1 .* a header or an edge", {"header": True}, {"cd"}),
        (",a,b,c\na,,1,\nb,,,1\nc,,,\n", "empty cells and no zeros", {"blanks": "zero"}, {"ab", "bc"}),
        ("0 9 1\n0 0 0\n1 0 0\n", "missing=9", {"missing": 9}, {"13", "31"}),
        ("a,b,3\nb,c,1\n", "valued", {"threshold": 2}, {"ab"}),
        ("p,q,r,s\na,b,1,x\nb,c,1,x\n", "name two of its columns", {"layout": "edges"}, {"ab", "bc"}),
    ],
)
def test_ambiguous_input_raises_unless_an_option_resolves_it(text, message, option, expected):
    with pytest.raises(ValueError, match=message):
        read_from_text(text, directed=True)
    assert set(map("".join, get_arcs(read_from_text(text, directed=True, **option)))) == expected


@pytest.mark.parametrize(
    ("ties", "nodes", "message"),
    [
        ("Title\n\n" + EDGES + "Ed,Bo\n", NODES, "ties.csv: Unknown node 'Ed' in line 8"),
        (EDGES + "\nAnn,Bo\n", None, "line 2 and line 7"),
        (EDGES + "ANN,Di\n", None, "'Ann' and 'ANN' look like one name"),
        (",3\n1,2\n2,3\n4,1\n", None, "line 1 has no source"),
        ("Ann,\nAnn,Bo\nBo,Cy\nCy,Ann\n", None, "line 1 has no target"),
        (EDGES.replace("source,target", "Xe,Yo"), NODES, "line 1 .* a header or an edge"),
        ("Xe,Yo,1\nAnn,Bo,1\n", NODES, "Unknown node 'Xe' in line 1"),
        ("Zed,\nAnn,Bo\nBo,Cy\n", None, "line 1 .'Zed'. is a title or a node"),
        ("from,to,wt\nAnn,Bo,3\n", None, "valued.*threshold=1"),
        ("V1,V2\nV3,V4\nV4,V5\n", None, "a header or an edge"),
        ("from,to,friend\nAnn,Bo,yes\nBo,Cy,no\n", NODES, "'friend' may say"),
        ("Friends in wave one\n" + UNLABELLED.replace(",", " "), None, "line 1 .* a title or the nodes' labels"),
        ("Friends in wave one\n" + UNLABELLED.replace(",", " "), NODES, "line 1 .* a title or the nodes' labels"),
        ("from,to\n1,2\n2,3\n", '"","rank"\n"1",3\n"2",1\n"3",2\n', "row numbers or the column 'rank'"),
        (",X1,X2,X3,X4\n3,0,1,0,0\n1,0,0,0,0\n2,0,0,0,1\n4,0,0,0,0\n", None, "numbered out of order"),
        (UNLABELLED.replace("0,0,1,0", "0,0,1"), None, "Line 2.*3, not 4"),
        ("source,target\nAnn,Bo,1\nBo,Cy,0\n", None, "Line 1.*2, not 3"),
        ("0,,1,0\n,,,\n1,,0,0\n0,,0,0\n", None, "Line 2 and a column are empty"),
        (EDGES, "Nodes, 2020\nname,sex\nAnn,F\nBo,M\n", "line 2 .name, sex., looks like a header"),
        (UNLABELLED + "0,0,0,0\n", None, "5 rows and 4 columns"),
        (LABELLED.replace("Bo,0,0,1", "Bo,0,0,l"), None, "line 4, column 'Cy' holds 'l'"),
        (EDGES + '"Ed,Bo\n', None, "quotation mark"),
        (EDGES, NODES.partition("\n")[2], "nodes.csv: .*no header.*node_columns"),
        (EDGES, NODES + "Total,154,2.75,,\n", "looks like a total"),
        (EDGES, NODES + "Source: a survey,,,,\n", "looks like a note"),
        (EDGES, NODES.replace("job", "age"), "Two columns are named 'age'"),
        (EDGES, NODES.replace("Di", "Bo"), "'Bo' appears twice .line 3 and line 5"),
        (" \n", None, "empty"),
        pytest.param("0," * 4999 + "0\n", None, "has 5,000", id="too wide"),
    ],
)
def test_errors_name_their_location(ties, nodes, message):
    with pytest.raises(ValueError, match=message):
        read_from_text(ties, nodes)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("absent.csv", {}, "absent.csv: .*No such file"),
        ("absent.xlsx", {}, "absent.xlsx: .*No such file"),
        ("absent.graphml", {}, "absent.graphml: .*No such file"),
        (".", {}, "directory"),
        ("file:///ties.csv", {}, "local files"),
        (np.eye(2), {}, "Use Network"),
        ("ties.csv", {"symetrize": "mutual"}, "Did you mean 'symmetrize'"),
        ("ties.csv", {"sheet": "edges"}, "not a workbook"),
        ("ties.csv", {"nodes": "ties.csv", "node_columns": ["id"]}, "each of its 2 columns"),
    ],
)
def test_invalid_arguments_raise(path, options, message):
    write_file(EDGES)
    with pytest.raises(ValueError, match=message):
        read_network(path, **options)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(encoding):
    Path("ties.csv").write_text("from,to\nZoë,Bo\n", encoding)
    with pytest.raises(ValueError, match="encoding="):
        read_network("ties.csv")
    assert read_network("ties.csv", encoding=encoding).labels == ("Zoë", "Bo")


def test_workbooks():
    edges = pd.DataFrame(sorted(ARCS), columns=["From", "To"])
    with pd.ExcelWriter("study.xlsx") as book:
        edges.to_excel(book, sheet_name="Edges", index=False, startrow=2, startcol=1)
        book.sheets["Edges"]["A1"] = "Who names whom"
        ATTRIBUTES.to_excel(book, sheet_name="Nodes")
        pd.DataFrame([["NA", "007"], [1, "1.0"]], columns=["From", "To"]).to_excel(book, sheet_name="odd", index=False)
    net = read_network("study.xlsx", directed=True)
    assert get_arcs(net) == ARCS
    pd.testing.assert_frame_equal(net.attributes, ATTRIBUTES)
    labels = ["NA", "007", "1", "1.0"]
    assert get_arcs(read_network("study.xlsx", sheet="odd", nodes=labels, directed=True)) == {
        ("NA", "007"),
        ("1", "1.0"),
    }
    with pytest.raises(ValueError, match="several sheets"):
        read_network("study.xlsx", covariates={"cowork": "study.xlsx"})
    with pytest.raises(ValueError, match="not a workbook"):
        read_from_text(EDGES, name="text.xlsx")


@needs_data
@pytest.mark.parametrize(
    "name", ["flomarriage", "flobusiness", "samplk3", "faux.mesa.high", "lazega_friends", "lazega_friends_siena"]
)
def test_published_networks(name):
    directory, directed = DATA_DIRECTORY / name, name == "samplk3"
    matrices = {path.stem: path for path in directory.glob("*.csv") if path.stem not in ("edges", "nodes")}
    net = read_network(directory / "edges.csv", nodes=directory / "nodes.csv", directed=directed, covariates=matrices)
    listed = np.argwhere(net.adjacency if directed else np.triu(net.adjacency)) + 1
    assert listed.tolist() == sorted(pd.read_csv(directory / "edges.csv").to_numpy().tolist())
    expected = pd.read_csv(directory / "nodes.csv").drop(columns="id")
    pd.testing.assert_frame_equal(net.attributes.reset_index(drop=True), expected)
    for name, path in matrices.items():
        np.testing.assert_array_equal(net.covariates[name], np.loadtxt(path, delimiter=","))


@needs_data
def test_siena_files():
    expected = read_network(
        DATA_DIRECTORY / "lazega_friends_siena/edges.csv", nodes=DATA_DIRECTORY / "lazega_friends_siena/nodes.csv"
    )
    net = read_network(
        DATA_DIRECTORY / "lazega/ELfriend.dat",
        nodes=DATA_DIRECTORY / "lazega/ELattr.dat",
        node_columns=["id", *expected.attributes],
        covariates={"advice": DATA_DIRECTORY / "lazega/ELadv.dat"},
        symmetrize="mutual",
    )
    np.testing.assert_array_equal(net.adjacency, expected.adjacency)
    np.testing.assert_array_equal(net.attributes, expected.attributes)
    np.testing.assert_array_equal(net.covariates["advice"], np.loadtxt(DATA_DIRECTORY / "lazega/ELadv.dat"))


@pytest.mark.parametrize("text", [",a,b,c\na,,1,0\nb,,,\nc,,,\n", ",a,b,c\na,0,,\nb,1,0,\nc,0,NA,0\n"])
@pytest.mark.parametrize("symmetrize", [None, "either", "mutual"])
def test_triangular_undirected_matrix_is_mirrored(text, symmetrize):
    expected = [[0, 1, 0], [1, 0, np.nan], [0, np.nan, 0]]
    np.testing.assert_array_equal(read_from_text(text, symmetrize=symmetrize).adjacency, expected)
    assert np.isnan(read_from_text(text, directed=True).adjacency).sum() == 4


def test_a_threshold_needs_values():
    for threshold in (3, 0.5):
        with pytest.raises(ValueError, match="no column of numbers"):
            read_from_text("source,target,Share\nAnn,Bo,10%\nBo,Cy,70%\n", threshold=threshold)
