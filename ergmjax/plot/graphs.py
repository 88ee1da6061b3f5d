"""Drawings of graphs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from ergmjax.graphs.adjacency import to_real_array, validate_graphs
from ergmjax.model.norms.control import align_to_nodes
from ergmjax.plot.labels import get_or_create_axes

MAX_SMALL_GRAPH_SIZE, ISOLATES_PER_ROW = 20, 30
LEGEND_INCHES = 1.2


def graph(y: Any, *, groups: Any = None, ax: Axes | None = None) -> Axes:
    """Draws one adjacency matrix or Network, with arrows if it is asymmetric.

    Nodes are coloured by degree, or by `groups`: the name of a Network's attribute, or a value for each node.
    """
    if isinstance(groups, str):
        if not hasattr(y, "attribute"):
            raise ValueError(f"The attribute {groups!r} needs a Network. With a matrix, give a value for each node.")
        groups = y.attribute(groups)
    elif groups is not None:
        groups = align_to_nodes(groups, y.labels if hasattr(y, "labels") else range(len(y)))
    y = to_real_array(y, "The graph")
    if y.ndim != 2:
        raise ValueError(f"The graph must be one adjacency matrix, but has shape {y.shape}.")
    y = validate_graphs(y, n := len(y), True, "The graph")
    if groups is not None and np.shape(groups) != (n,):
        raise ValueError(f"groups must have a value for each of the {n} nodes, but has shape {np.shape(groups)}.")
    side_inches = 2.6 if n <= MAX_SMALL_GRAPH_SIZE else 6
    ax = get_or_create_axes(ax, (side_inches + LEGEND_INCHES * (groups is not None), side_inches))
    network, directed = nx.from_numpy_array(np.maximum(y, y.T)), (y != y.T).any()
    positions = _compute_small_layout(network) if n <= MAX_SMALL_GRAPH_SIZE else _compute_large_layout(network)
    node_size = min(130, 1100 / n if n <= MAX_SMALL_GRAPH_SIZE else 400 / n**0.5)
    ties = nx.DiGraph(y) if directed else network
    # Opacity decreases with the number of ties, so that differences in density remain visible.
    edge_style = {
        "edge_color": "0.45",
        "width": min(1.2, 12 / min(n, MAX_SMALL_GRAPH_SIZE)),
        "alpha": min(1, (700 / max(y.sum(), 1)) ** 0.7),
    }
    nx.draw_networkx_edges(ties, positions, ax=ax, node_size=node_size, **edge_style)
    draw_nodes = partial(
        nx.draw_networkx_nodes, network, positions, ax=ax, node_size=node_size, linewidths=0.6, edgecolors="black"
    )
    if groups is None:
        degrees = y.sum(0) / 2 + y.sum(1) / 2
        draw_nodes(
            node_color=degrees,
            cmap="viridis",
            vmin=0,
            vmax=n - 1 if n <= MAX_SMALL_GRAPH_SIZE else max(degrees.max(), 1),
        )
    else:
        codes, levels = pd.factorize(pd.Series(groups), sort=True, use_na_sentinel=False)
        palette = (
            colormaps["tab10"](range(10)) if len(levels) <= 10 else colormaps["turbo"](np.linspace(0, 1, len(levels)))
        )
        handles = [
            draw_nodes(nodelist=np.flatnonzero(codes == k).tolist(), node_color=[palette[k]])
            for k in range(len(levels))
        ]
        legend = ax.legend(handles, list(map(str, levels)), loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        for text in legend.get_texts():
            text.set_parse_math(False)
    ax.set(xlim=(-1.25, 1.25), ylim=(-1.25, 1.25), aspect="equal")
    ax.set_axis_off()
    return ax


def _compute_distance_layout(network: nx.Graph, max_distance: float, component_distance: float) -> dict[int, Any]:
    """Returns the layout of Kamada and Kawai (1989) for geodesic distances capped at `max_distance`.

    Nodes in different components are at `component_distance`, which keeps the components close together.
    """
    distances = np.minimum(
        np.nan_to_num(nx.floyd_warshall_numpy(network, weight=None), posinf=component_distance), max_distance
    )
    return nx.kamada_kawai_layout(
        network, dist={i: dict(zip(network, row, strict=True)) for i, row in zip(network, distances, strict=True)}
    )


def _compute_small_layout(network: nx.Graph) -> dict[int, Any]:
    # In a circular layout no tie passes behind a third node.
    return nx.circular_layout(network) if nx.density(network) > 0.5 else _compute_distance_layout(network, 2.5, 2.5)


def _compute_large_layout(network: nx.Graph) -> dict[int, Any]:
    """Returns node positions, with the isolates in rows below the other nodes."""
    isolates = list(nx.isolates(network))
    column_count = min(len(isolates), max(ISOLATES_PER_ROW, -(-len(isolates) // 4)))
    step = 2 / max(column_count, ISOLATES_PER_ROW)
    isolate_positions = {
        node: (step * (k % column_count - (column_count - 1) / 2), 0.06 * (k // column_count) - 1.2)
        for k, node in enumerate(isolates)
    }
    connected_positions = _compute_distance_layout(network.subgraph(network.nodes - set(isolates)).copy(), 6, 3)
    return {node: (x, height + 0.12) for node, (x, height) in connected_positions.items()} | isolate_positions


def graphs(ys: Any, *, axes: Sequence[Axes] | None = None) -> list[Axes]:
    """Draws adjacency matrices (count, n, n) side by side, and returns a list of their axes."""
    if axes is None:
        import matplotlib.pyplot as plt

        axes = plt.subplots(1, len(ys), figsize=(2.4 * len(ys), 2.4), layout="constrained", squeeze=False)[1][0]
    for y, ax in zip(ys, axes, strict=True):
        # Frames keep adjacent sparse graphs visually separate.
        graph(y, ax=ax).set_axis_on()
        ax.spines[:].set_color("0.8")
    return list(axes)
