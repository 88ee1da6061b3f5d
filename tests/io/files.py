"""Helpers that write a string to a file and read it as a network."""

from pathlib import Path

import numpy as np

from ergmjax import read_network


def write_file(text, name="ties.csv"):
    Path(name).write_bytes(text.encode())
    return name


def read_from_text(ties, nodes=None, name="ties.csv", **options):
    return read_network(write_file(ties, name), nodes=nodes and write_file(nodes, "nodes.csv"), **options)


def get_arcs(net):
    return {(net.labels[i], net.labels[j]) for i, j in np.argwhere(net.adjacency == 1)}
