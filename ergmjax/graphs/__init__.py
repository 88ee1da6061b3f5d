"""Bit-packed graphs, the views of them that terms read, and functions of adjacency matrices."""
