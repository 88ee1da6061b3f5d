"""Histograms of shared partners and of geodesic distances, for NumPy batches of graphs (graph_count, n, n)."""

import numpy as np


def count_shared_partners(graphs: np.ndarray) -> np.ndarray:
    """Returns the histogram (graph_count, n + 1) of ties i → j by their number of paths i → k → j.

    An undirected tie counts twice.
    """
    (graph_count, n, _), (senders, receivers) = graphs.shape, _list_ties(graphs)
    words = zip(_pack_rows(graphs), _pack_rows(np.ascontiguousarray(graphs.swapaxes(1, 2))), strict=True)
    partner_counts = sum(np.bitwise_count(row[senders] & column[receivers]).astype(int) for row, column in words)
    bins = senders // n * (n + 1) + partner_counts
    return np.bincount(bins, minlength=graph_count * (n + 1)).reshape(graph_count, n + 1)


def count_distances(graphs: np.ndarray) -> np.ndarray:
    """Returns the histogram (graph_count, n + 1) of ordered pairs by distance. Bin n holds the unreachable pairs."""
    (graph_count, n, _), (senders, receivers) = graphs.shape, _list_ties(graphs)
    (senders, starts), histogram = np.unique(senders, return_index=True), np.zeros((graph_count, n + 1), int)
    # Each pass is a breadth-first search towards the 64 target nodes of one word.
    for visited in np.tile(_pack_rows(np.eye(n, dtype=bool)[None]), graph_count):
        for distance in range(1, n):
            frontier = np.zeros_like(visited)
            frontier[senders] = np.bitwise_or.reduceat(visited[receivers], starts) & ~visited[senders]
            if not frontier.any():
                break
            visited |= frontier
            histogram[:, distance] += np.bitwise_count(frontier).reshape(graph_count, n).sum(1, dtype=int)
    histogram[:, n] = n * (n - 1) - histogram.sum(1)
    return histogram


def _list_ties(graphs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each tie's sender and receiver. Node i of graph g has the index g · n + i."""
    senders, j = np.divmod(np.flatnonzero(graphs), n := graphs.shape[-1])
    return senders, senders - senders % n + j


def _pack_rows(graphs: np.ndarray) -> np.ndarray:
    """Returns all rows as bitsets of 64-bit words, with shape (word_count, graph_count · n)."""
    octets = np.packbits(graphs, axis=-1).reshape(len(graphs) * graphs.shape[1], -1)
    return np.ascontiguousarray(np.pad(octets, ((0, 0), (0, -octets.shape[1] % 8)))).view(np.uint64).T.copy()
