"""Adapters for ergmx, the baseline of the benchmarks."""

import numpy as np


def to_networkx(net):
    import networkx as nx

    graph = nx.from_numpy_array(net.adjacency, create_using=nx.DiGraph if net.directed else nx.Graph, edge_attr=None)
    nx.set_node_attributes(graph, dict(enumerate(net.attributes.to_dict("records"))))
    return graph


def simulate_statistics(formula, start, theta, **options):
    """Returns the statistics of one ergmx chain. `start` is a graph, or the node count of an empty graph."""
    import ergmx
    import networkx as nx

    graph = nx.empty_graph(start) if isinstance(start, int) else start
    return np.asarray(ergmx.simulate(graph, formula, list(theta), output="stats", seed=1, **options))
