"""Two-mode input is never read as one-mode."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import ergmjax as ej
from tests.io.files import read_from_text

DAVIS = nx.davis_southern_women_graph()
INCIDENCE = pd.DataFrame(
    nx.bipartite.biadjacency_matrix(DAVIS, DAVIS.graph["top"], DAVIS.graph["bottom"]).toarray(),
    DAVIS.graph["top"],
    DAVIS.graph["bottom"],
)
PAJEK = '*Vertices 5 2\n1 "a"\n2 "b"\n3 "x"\n4 "y"\n5 "z"\n'


@pytest.mark.parametrize(
    "text",
    [
        "% bip unweighted\n% 3 2 2\n1 1\n1 2\n2 1\n",
        PAJEK + "*Edges\n1 3\n2 4\n",
        PAJEK + "*Matrix\n1 0 0\n0 1 1\n",
        "dl nr=2, nc=3\ndata:\n1 0 0\n0 1 1\n",
        "dl nr=2 nc=2 format=edgelist2\ndata:\n1 2\n",
        "dl n=2\nrow labels:\na b\ncolumn labels:\nx y\ndata:\n0 1\n1 0\n",
        "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 3\n",
        INCIDENCE.to_csv(),
        INCIDENCE.T.to_csv(),
        INCIDENCE.iloc[:14].to_csv(),
        INCIDENCE.to_csv(header=False, index=False),
        INCIDENCE.iloc[:, :2].to_csv(),
        nx.to_pandas_edgelist(DAVIS).to_csv(index=False),
        "\n".join(nx.generate_graphml(nx.Graph(DAVIS.edges).subgraph([])))
        .replace("<graph ", '<key id="t" for="node" attr.name="type" attr.type="boolean"/><graph ')
        .replace(
            " />",
            '><node id="a"><data key="t">true</data></node><node id="b"><data key="t">false</data></node>'
            '<edge source="a" target="b"/></graph>',
        ),
        "\n".join(nx.generate_gml(DAVIS)),
        "director,company\n2,1\n3,1\n4,2\n",
        "source,target\n" + "".join(f"p{index},c{index % 3}\n" for index in range(12)),
        "woman,event\nAnn,E1\nAnn,E2\nBo,E2\n",
        "name,club1,club2\nAnn,chess,choir\nBo,choir,\nCy,chess,\n",
        "name,club,choir\nAnn,2,0\nBo,0,3\nCy,1,1\nDi,4,0\n",
    ],
    ids=lambda text: text[:30],
)
def test_a_two_mode_file_is_rejected(text):
    with pytest.raises(ValueError, match="two-mode network"):
        read_from_text(text)


@pytest.mark.parametrize("ties", [DAVIS, INCIDENCE, INCIDENCE.to_numpy(), nx.to_pandas_edgelist(DAVIS)], ids=type)
def test_a_two_mode_object_is_rejected(ties):
    with pytest.raises(ValueError, match="two-mode network"):
        ej.Network(ties)


def test_a_node_table_can_declare_the_modes():
    with pytest.raises(ValueError, match=r"attribute 'mode'.*two-mode"):
        read_from_text("from,to\na,x\nx,b\n", "id,mode\na,1\nb,1\nx,2\n")
    assert read_from_text("from,to\na,x\na,b\n", "id,mode\na,1\nb,1\nx,2\n").n == 3


def test_a_mask_gives_the_two_mode_estimate():
    net = ej.Network(DAVIS, bipartite=False)
    modes = net.attribute("bipartite").to_numpy()
    fit = ej.fit("edges", net, free=modes[:, None] != modes)
    assert fit.coef["edges"] == pytest.approx(np.log(89 / (18 * 14 - 89)))
    fit.save("fit.nc")
    np.testing.assert_array_equal(ej.load("fit.nc").networks[0].adjacency, net.adjacency)
