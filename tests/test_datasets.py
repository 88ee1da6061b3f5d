"""The networks that ship with the package."""

from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from ergmjax import datasets

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


def test_marriages_are_those_that_networkx_ships():
    graph = datasets.florentine_marriage().to_networkx()
    assert nx.utils.edges_equal(graph.edges, nx.florentine_families_graph().edges)
    assert list(nx.isolates(graph)) == ["Pucci"]


@pytest.mark.skipif(not DATA_DIRECTORY.is_dir(), reason="the export from R, in ../shared/data, is absent")
@pytest.mark.parametrize(
    ("load", "directory", "covariate"),
    [
        (datasets.florentine_marriage, "flomarriage", "business"),
        (datasets.florentine_business, "flobusiness", "marriage"),
        (datasets.sampson, "samplk3", "wave2"),
    ],
)
def test_data_equal_those_in_r(load, directory, covariate):
    net, nodes = load(), pd.read_csv(DATA_DIRECTORY / directory / "nodes.csv", index_col="name").drop(columns="id")
    pd.testing.assert_frame_equal(net.attributes, nodes, check_names=False)
    ties = np.zeros((net.n, net.n))
    ties[tuple(pd.read_csv(DATA_DIRECTORY / directory / "edges.csv").to_numpy().T - 1)] = 1
    np.testing.assert_array_equal(net.adjacency, ties if directory == "samplk3" else ties + ties.T)
    np.testing.assert_array_equal(
        net.covariate(covariate), np.loadtxt(DATA_DIRECTORY / directory / f"{covariate}.csv", delimiter=",")
    )
