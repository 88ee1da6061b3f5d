"""Spellings of labels, comment markers, missing values and spreadsheet errors."""

import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ergmjax import Network, read_network
from tests.io.files import get_arcs, read_from_text


@pytest.mark.parametrize("nodes", [None, "id\n1\n2\n3\n4\n"])
@pytest.mark.parametrize("header", ["", "source,target\n"])
def test_a_column_that_pandas_wrote_as_floats_has_the_same_nodes(header, nodes):
    net = read_from_text(header + "1,2.0\n2,3.0\n3,4.0\n4,1.0\n1,3.0\n", nodes)
    assert (net.labels, net.adjacency.sum()) == (("1", "2", "3", "4"), 10)


@pytest.mark.parametrize(
    ("first", "second"),
    [("2", "2.0"), ("7", "007"), ("100000", "1e+05"), ("1.5", "1.50"), ("3", "+3"), ("Ann", "# Ann")],
)
def test_two_spellings_of_one_label_are_rejected(first, second):
    text = f"from,to\n{first},8\n{second},9\n"
    with pytest.raises(ValueError, match="look like one name") as error:
        read_from_text(text)
    assert f"{first!r} and {second!r}" in str(error.value)
    with pytest.raises(ValueError, match="look like one name"):
        Network(pd.DataFrame({"from": [first, second], "to": ["8", "9"]}))
    assert read_network("ties.csv", nodes=[first, second, "8", "9"]).n == 4


def test_a_row_that_starts_like_a_comment_is_data():
    text = "# Friends,2020\nfrom,to\nAnn,Bo\n# 1 Fan,Bo\n# Added later, by mail\n% Arabica,Cy\n# The end\n"
    assert get_arcs(read_from_text(text, directed=True)) == {("Ann", "Bo"), ("# 1 Fan", "Bo"), ("% Arabica", "Cy")}
    assert read_from_text(text, "id,age\nAnn,1\n# 1 Fan,2\nBo,3\n% Arabica,4\nCy,5\n").attribute("age")["# 1 Fan"] == 2


@pytest.mark.parametrize(
    ("ties", "nodes", "message"),
    [
        ("# 1 Fan,Bo\nAnn,Bo\nBo,Cy\nCy,Ann\n", None, "line 1, which starts like a comment"),
        ("from,to\nAnn,Bo\n", "id,age\nAnn,1\n# Cy,2\nBo,3\n", "'# Cy' in line 3 may be a comment or a node"),
    ],
)
def test_a_comment_that_may_be_data_is_rejected(ties, nodes, message):
    with pytest.raises(ValueError, match=message):
        read_from_text(ties, nodes)


def test_missing_attribute_values():
    net = read_from_text("from,to\n", "id,job,children,ratio\na,#N/A,None,#DIV/0!\nb,cook,1,2\nc,None,2,3\n")
    assert net.attributes["job"].dropna().to_dict() == {"b": "cook", "c": "None"}
    assert net.attribute("children").tolist() == ["None", "1", "2"]
    np.testing.assert_array_equal(net.attributes["ratio"], [np.nan, 2, 3])


def write_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save("ties.xlsx")
    return "ties.xlsx"


def describe_outcome(read_file):
    try:
        return repr(read_file())
    except ValueError as error:
        return str(error).partition(": ")[2].replace("line", "row")


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([["from", "to"], ["a", "b"], ["#REF!", "#REF!"]], "'#REF!' is a spreadsheet's error value"),
        ([["from", "to"], ["a", "b"], ["a", "#N/A"]], "'#N/A' is a spreadsheet's error value"),
        ([["from", "to", "weight"], ["a", "b", 1], ["b", "c", "#DIV/0!"]], "'#DIV/0!' in row 3 is not a number"),
        ([["from", "to", "weight"], ["a", "b", 1], ["b", "c", "#N/A"]], "1 undirected tie, 1 missing"),
        ([["", *"abc"], ["a", 0, 1, "#REF!"], ["b", 1, 0, 0], ["c", 0, 0, 0]], "holds '#REF!'"),
        ([["name", "friend1", "friend2"], ["a", "b", "#REF!"], ["b", "a", None]], "#REF!"),
    ],
)
def test_error_cells_read_as_they_do_in_csv(rows, expected):
    outcome = describe_outcome(lambda: read_network(write_workbook(rows)))
    assert expected in outcome
    assert outcome == describe_outcome(lambda: read_from_text(pd.DataFrame(rows).to_csv(header=False, index=False)))


def rewrite_sheet(path, transform):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, transform(content) if name.endswith("sheet1.xml") else content)


def test_a_formula_needs_a_stored_value():
    path = write_workbook([["from", "to", "weight"], ["a", "b", "=2-1"]])
    with pytest.raises(ValueError, match=r"ties.xlsx: The cell C2 .* no stored value"):
        read_network(path)
    rewrite_sheet(path, lambda xml: xml.replace(b"<v />", b"<v>1</v>").replace(b"<v></v>", b"<v>1</v>"))
    assert get_arcs(read_network(path, directed=True)) == {("a", "b")}


@pytest.mark.parametrize(
    "transform", [lambda xml: xml[: xml.index(b"</row>")], lambda xml: xml.replace(b"</c>", b"</x>")]
)
def test_a_malformed_sheet_is_a_value_error(transform):
    rewrite_sheet(path := write_workbook([["from", "to"], ["a", "b"]]), transform)
    with pytest.raises(ValueError, match=r"ties.xlsx: It is not a workbook that can be opened"):
        read_network(path)
