"""Following the options that an error suggests gives the right network or another error."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import ergmjax
from tests.io.files import get_arcs, read_from_text

OPTION = re.compile(r'\b([a-z_]+)=("[^"]*"|\[[^\]]*\]|True|False|-?\d+(?:\.\d+)?)')
SHEET = "1,2,3\n2,1,4\n3,4,1\n4,2,5\n5,3,1\n"
SHEET_ARCS = "12 13 21 24 34 31 42 45 53 51"
WORD_SHEET = SHEET.translate(str.maketrans("12345", "abcde"))
WORD_ARCS = SHEET_ARCS.translate(str.maketrans("12345", "abcde"))
RING = "0 1 0 0\n0 0 1 0\n0 0 0 1\n1 0 0 0\n"

# Each case has the text, its arcs (None if no network is right), and the hints whose stated condition is false for it.
# A case starts with `directed=True`, unless it has options of its own.
CASES = {
    "numeric sheet without a header": (SHEET, SHEET_ARCS, []),
    "numeric sheet with other titles": ("id,q1,q2\n" + SHEET, SHEET_ARCS, []),
    "wide numeric sheet": (
        "id,best,next,last\n" + SHEET.replace("\n", ",\n").replace("3,\n", "3,4\n", 1),
        SHEET_ARCS + " 14",
        [],
    ),
    "sheet with unknown titles": ("kid,best,next\n" + WORD_SHEET, WORD_ARCS, ["header=False"]),
    "sheet with a code for nobody": ("id,friend1,friend2\n1,2,0\n2,3,1\n3,0,0\n", "12 23 21", []),
    "sheet with a self-nomination": ("id,friend1,friend2\n1,2,1\n2,3,3\n3,,\n", "12 23", []),
    "short adjacency list": ("1 2 3\n2 3\n3\n", "12 13 23", []),
    "names in one cell": ("a,b;c\nd,a\ne,d\n", "ab ac da ed", []),
    "size line": ("6 6 4\n1 2 1\n2 3 1\n3 4 1\n4 1 1\n", None, []),
    "node and edge counts": ("5 3\n1 2\n2 3\n3 4\n", None, []),
    "membership table": ("name,club,choir\na,1,0\nb,0,1\nc,1,1\nd,1,0\n", None, []),
    "numbered membership table": ("id,club,choir\n1,1,0\n2,0,1\n3,1,1\n4,1,0\n", None, []),
    "memberships in one cell": ("name,clubs\na,p;q\nb,q\nc,p\n", None, []),
    "one membership": ("name,club\na,1\nb,0\nc,1\n", None, []),
    "wide membership table": ("name,p,q,r,s\na,x,,,x\nb,,x,,\nc,x,x,x,\n", None, []),
    "attendance counts": ("name,p,q,r\na,2,0,1\nb,0,3,4\n", None, []),
    "unlabelled incidence matrix": ("0,1,1\n1,0,0\n1,1,0\n0,0,1\n1,0,1\n", None, []),
    "affiliation list": ("person,club\n1,1\n1,2\n2,2\n3,1\n", None, []),
    "two-mode edge list": ("from,to\na,x\na,y\nb,x\nb,y\nc,x\n", None, ["bipartite=False"]),
    "complete bipartite graph": ("from,to\na,x\na,y\nb,x\nb,y\nc,x\n", "ax ay bx by cx", []),
    "structural codes and a missing tie": (
        "0 1 10 9\n0 0 10 0\n10 10 10 10\n11 0 10 0\n",
        "12 41",
        ["structural=False"],
    ),
    "weights of 10": ("from,to,weight\na,b,10\nb,c,1\n", "ab bc", ["structural=True"]),
    "missing code": (RING.replace("0 1 0 0", "0 1 9 0"), "12 23 34 41", []),
    "ranks as titles": ("monk,1,2\n" + SHEET, SHEET_ARCS, []),
    "nominees beside a group of columns": ("id,best_friend,friend2,friend3\na,b,c,\nb,c,,a\nc,a,,\n", None, []),
    "a wave in each column": (
        "id,friend_w1,friend_w2\na,b,c\nb,c,a\nc,a,b\n",
        None,
        ['relation=["friend_w1", "friend_w2"]'],
    ),
    "a verb between the endpoints": ("a likes b\nb likes c\nc likes d\n", None, []),
    "repeated edge in another year": ("from,to,year\na,b,2001\nb,c,2001\na,b,2002\n", None, []),
    "roster": ("id,friend_1,friend_2,friend_3\n1,,,\n2,1,,\n3,,1,\n", "21 32", []),
    "a word for nobody": ("name,friend1,friend2\na,b,no answer\nb,a,no answer\n", None, ['blanks="missing"']),
    "logical values": ("from,to,friends\na,b,T\na,c,F\n", "ab", ["value_column=False"]),
    "weights": ("a,b,4\nb,c,5\nc,d,1\nd,a,1\n", "ab bc cd da", []),
    "repeated weighted edge": ("from,to,weight\na,b,1\na,b,2\n", "ab", [], {"directed": True, "threshold": 1}),
    "invalid value among zeros": ("from,to,tie\na,b,1\nb,c,0\nc,a,#REF!\n", None, []),
    "text in the third column": ("a,b,note\nb,c,other\n", "ab bc", []),
    "a column of answers": ("from,to,friend\na,b,yes\nb,c,no\n", "ab", ["value_column=False"]),
    "upper triangle": ("0 1 1 0\n0 0 0 0\n0 0 0 1\n0 0 0 0\n", "12 21 13 31 34 43", ["directed=True"], {}),
    "both directions": ("from,to\na,b\nb,a\nb,c\nc,b\n", "ab ba bc cb", [], {}),
    "blank cells": (",a,b,c\na,,1,\nb,,,1\nc,,,\n", "ab bc", []),
    "matrix or edges": ("0,1\n1,0\n", "12 21", ['layout="edges"']),
    "wide edge list": ("p,q,r,s\na,b,1,x\nb,c,1,x\n", "ab bc", ["header=False"]),
    "labels in another column": (
        "from,to\na,b\n",
        "ab",
        ["label_column=False"],
        {"directed": True, "nodes": "id,name\n1,a\n2,b\n"},
    ),
}


def follow_hints(text, options, excluded, messages):
    """Yields the network that each sequence of suggested options ends in."""
    try:
        yield read_from_text(text, **options)
    except ValueError as error:
        messages.append(str(error))
        for match in OPTION.finditer(str(error)):
            if match[0] not in excluded and match[1] not in options:
                value = json.loads(match[2].replace("True", "true").replace("False", "false"))
                yield from follow_hints(text, options | {match[1]: value}, excluded, messages)


@pytest.mark.parametrize("name", CASES)
def test_no_hint_leads_to_a_misread(name):
    text, expected, excluded, options = (*CASES[name], {"directed": True})[:4]
    messages = []
    results = {frozenset(map("".join, get_arcs(net))) for net in follow_hints(text, options, excluded, messages)}
    assert messages
    assert results == (set() if expected is None else {frozenset(expected.split())}), messages


def test_the_cases_cover_every_option_that_the_readers_suggest():
    package = Path(ergmjax.__file__).parent
    source = "".join(path.read_text("utf-8") for name in ("io", "data") for path in (package / name).glob("*.py"))
    messages = []
    for text, _, excluded, options in ((*case, {"directed": True})[:4] for case in CASES.values()):
        list(follow_hints(text, options, excluded, messages))
    suggested = {match[1] for message in messages for match in OPTION.finditer(message)}
    # The next test has the hints that describe the file, and not the network in it.
    assert set(re.findall(r"format_argument\('(\w+)', ", source)) - suggested == {"encoding", "node_columns"}


def test_a_wrong_encoding_or_header_hint_gives_another_error():
    Path("ties.csv").write_text("from,to\nZoë,Bo\n", "utf-16")
    with pytest.raises(ValueError, match="not cp1252 text"):
        ergmjax.read_network("ties.csv", encoding="cp1252")
    with pytest.raises(ValueError, match="looks like a header"):
        read_from_text("from,to\na,b\n", "id,age\na,1\nb,2\n", node_columns=["id", "age"])


def test_a_second_spelling_is_not_to_be_listed_as_a_node():
    with pytest.raises(ValueError, match=r"Did you mean '2'\? Correct the label\.$"):
        read_from_text("from,to\n1,02\n1,3\n", "id\n1\n2\n3\n")


def test_an_array_of_zeros_and_ones_is_not_suggested_to_be_edges():
    with pytest.raises(ValueError, match=r"two-mode network\. Those are not supported\.$"):
        ergmjax.Network(np.eye(4)[:, :3])
