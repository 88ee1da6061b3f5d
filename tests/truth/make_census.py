"""Writes census_10.npz: the density of states of graphs on 10 nodes, computed without any of ergmjax's code.

It needs nauty's `geng` and `countg` on the PATH, and takes a few minutes: python tests/truth/make_census.py
"""

import math
import re
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

N = 10
STATISTIC_NAMES = ["edges", "kstar2", "triangle", "nsp0"]


def list_isomorphism_classes(n):
    """Returns one graph of each isomorphism class as bit rows, and the number of labelled graphs in the class."""
    graph6_output = subprocess.run(["geng", "-q", str(n)], capture_output=True, check=True).stdout
    countg_output = subprocess.run(
        ["countg", "-q", "-V", "--a"], input=graph6_output, capture_output=True, check=True
    ).stdout
    automorphism_counts = np.array(re.findall(rb"Graph +\d+ *: groupsize=(\d+)", countg_output), int)
    graph6_digits = np.array([list(line[1:]) for line in graph6_output.split()], np.uint8) - 63
    ties = np.unpackbits(graph6_digits[..., None], axis=-1)[..., 2:].reshape(len(graph6_digits), -1).astype(np.int32)
    rows = np.zeros((n, len(graph6_digits)), np.int32)
    for dyad_index, (i, j) in enumerate(zip(*np.tril_indices(n, -1), strict=True)):
        rows[i] |= ties[:, dyad_index] << j
        rows[j] |= ties[:, dyad_index] << i
    return rows, math.factorial(n) // automorphism_counts


def count_by_statistics(rows, counts):
    degrees = np.bitwise_count(rows).astype(int)
    shared_partner_sum = nsp0 = 0
    for i in range(N):
        for j in range(i):
            tie, partner_count = rows[i] >> j & 1, np.bitwise_count(rows[i] & rows[j])
            shared_partner_sum, nsp0 = shared_partner_sum + tie * partner_count, nsp0 + (tie + partner_count == 0)
    values = degrees.sum(0) // 2, (degrees * (degrees - 1) // 2).sum(0), shared_partner_sum // 3, nsp0
    table = dict(zip(STATISTIC_NAMES, values, strict=True), count=counts, max_degree_sum=counts * degrees.max(0))
    return pd.DataFrame(table).groupby(STATISTIC_NAMES).sum()


if __name__ == "__main__":
    rows, counts = list_isomorphism_classes(N - 1)
    tables = []
    for last_row in range(2 ** (N - 1)):
        extended_rows = rows | (last_row >> np.arange(N - 1, dtype=np.int32)[:, None] & 1) << N - 1
        tables.append(count_by_statistics(np.vstack([extended_rows, np.full_like(rows[:1], last_row)]), counts))
    state_counts = pd.concat(tables).groupby(STATISTIC_NAMES).sum().reset_index()
    assert state_counts["count"].sum() == 2 ** math.comb(N, 2)
    np.savez_compressed(Path(__file__).with_name(f"census_{N}.npz"), **state_counts)
